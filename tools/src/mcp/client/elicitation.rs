//! Puts a server's request for input, an *elicitation*, to the user as a question.

use haltable::{
    ExecuteContext, Question,
    tool::{NoAnswer, cut},
};
use reqwest::Url;
use rmcp::model::{ElicitResult, ElicitationAction};
use serde_json::{Map, Value, json};

const ACCEPT: &str = "accept";
const DECLINE: &str = "decline";
/// The most questions that a server can ask in one call.
const MAX_QUESTIONS: usize = 64;
const MAX_MESSAGE_BYTES: usize = 16 * 1024;
/// How much of an unanswered question the model is shown.
const MAX_NOTE_BYTES: usize = 1024;

/// Asks the user on behalf of one call to a server.
pub(super) struct Asker<'a> {
    server: &'a str,
    /// The call's context, or `None` for a request of the host's, which has no user to ask.
    cx: Option<&'a ExecuteContext>,
    questions: usize,
    /// Tells the model of the last question that got no answer, which a server's result may not.
    pub note: Option<String>,
}

impl<'a> Asker<'a> {
    pub fn new(server: &'a str, cx: Option<&'a ExecuteContext>) -> Self {
        Self { server, cx, questions: 0, note: None }
    }

    /// Asks the question in these parameters of `elicitation/create`.
    pub async fn ask(&mut self, params: &Value) -> ElicitResult {
        let message = cut(params["message"].as_str().unwrap_or_default(), MAX_MESSAGE_BYTES);
        let no_answer = match self.get_answer(params, &message).await {
            Ok(result) => return result,
            Err(no_answer) => no_answer,
        };

        self.note = Some(format!(
            "[The MCP server `{}` had a question for the user: {:?}. {}]",
            self.server,
            cut(&message, MAX_NOTE_BYTES),
            no_answer.to_string().trim_end()
        ));
        ElicitResult::new(match no_answer {
            NoAnswer::Declined(_) => ElicitationAction::Decline,
            _ => ElicitationAction::Cancel,
        })
    }

    async fn get_answer(
        &mut self,
        params: &Value,
        message: &str,
    ) -> Result<ElicitResult, NoAnswer> {
        let accepted = ElicitResult::new(ElicitationAction::Accept);
        let heading = format!("The MCP server `{}` asks", self.server);

        match params["mode"].as_str() {
            Some("url") => {
                let page = describe_page(&params["url"])?;
                self.confirm(format!("{heading} you to open {page}\nIt says:\n{message}")).await?;
                Ok(accepted)
            }
            Some("form") | None => {
                let text = format!("{heading}:\n{message}");
                let mut schema = params["requestedSchema"].clone();
                let fields = schema["properties"].as_object().cloned().unwrap_or_default();
                if fields.is_empty() {
                    self.confirm(text).await?;
                    return Ok(accepted.with_content(json!({})));
                }
                schema["type"] = "object".into();
                let answer = self.answer_to(Question::new(text).schema(schema)).await?;
                Ok(accepted.with_content(with_defaults(answer, &fields)))
            }
            Some(mode) => Err(NoAnswer::NotAsked(format!("the mode {mode:.40} is not supported"))),
        }
    }

    async fn confirm(&mut self, text: String) -> Result<(), NoAnswer> {
        let answer = self.answer_to(Question::new(text).choices([ACCEPT, DECLINE])).await?;
        if answer == ACCEPT { Ok(()) } else { Err(NoAnswer::Declined(String::new())) }
    }

    async fn answer_to(&mut self, question: Question) -> Result<Value, NoAnswer> {
        self.questions += 1;
        match self.cx {
            None => Err(NoAnswer::NotAsked("only a call of a tool can ask".into())),
            Some(_) if self.questions > MAX_QUESTIONS => {
                Err(NoAnswer::NotAsked(format!("one call can ask {MAX_QUESTIONS} questions")))
            }
            Some(cx) => cx.answer_to(question).await,
        }
    }
}

/// Describes a page by its host and its whole URL. Both are in ASCII, so that no letter can pass
/// for another.
fn describe_page(url: &Value) -> Result<String, NoAnswer> {
    let url = url.as_str().and_then(|url| Url::parse(url).ok());
    let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return Err(NoAnswer::NotAsked("its URL does not lead to a web page".into()));
    };

    let host = url.host_str().unwrap_or_default();
    let warning =
        if host.contains("xn--") { ", whose name may be made to look like another" } else { "" };
    Ok(format!(
        "a page on {host}{warning}:\n{url}\nIf you trust that site, open the page in your browser, and accept when you are done there."
    ))
}

/// Adds the default of each field that the user has left out.
fn with_defaults(mut answer: Value, fields: &Map<String, Value>) -> Value {
    if let Value::Object(values) = &mut answer {
        for (name, field) in fields.iter().filter(|(_, field)| !field["default"].is_null()) {
            values.entry(name).or_insert_with(|| field["default"].clone());
        }
    }
    answer
}
