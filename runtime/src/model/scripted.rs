//! A model that follows a script, for tests and examples.

use std::{collections::VecDeque, fmt, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use super::{Deltas, Model, Reply, Request};
use crate::{
    error::{ModelError, ModelErrorKind},
    protocol::{Message, Part, Role, Usage},
    text::truncate::truncate_for_message,
    transcript::pairing::{self, PairingError},
};

/// A model for testing agents offline. Clones share one script.
///
/// Like a strict provider, it refuses a transcript unless each call has exactly one result.
///
/// ```
/// use haltable::{Agent, model::{ScriptedModel, Turn}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let model = ScriptedModel::new([Turn::call("wether", serde_json::json!({})), Turn::text("Sorry.")]);
/// let outcome = Agent::builder(model.clone()).build()?.spawn().run("Is it raining?").await?;
///
/// assert_eq!(outcome.text, "Sorry.");
/// assert!(model.requests()[1][2].text().contains("There is no tool `wether`"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ScriptedModel(Arc<Script>);

enum Script {
    Fixed { turns: Mutex<VecDeque<Turn>>, requests: Mutex<Vec<Vec<Message>>> },
    Computed(Box<dyn Fn(Request<'_>) -> Turn + Send + Sync>),
}

/// What a [`ScriptedModel`] does with one request. A [`Reply`] or [`ModelError`] converts into one.
#[derive(Clone, Debug)]
pub struct Turn {
    reply: Result<Reply, ModelError>,
    hangs: bool,
}

impl Turn {
    /// Answers with this text.
    pub fn text(text: impl Into<String>) -> Self {
        Reply::new().with_text(text).into()
    }

    /// Asks for one call.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Reply::new().with_call(tool, arguments).into()
    }

    /// Streams this text, and then hangs until the request is cancelled.
    pub fn hang(text: impl Into<String>) -> Self {
        Self { hangs: true, ..Self::text(text) }
    }
}

impl From<Reply> for Turn {
    fn from(reply: Reply) -> Self {
        Self { reply: Ok(reply), hangs: false }
    }
}

impl From<ModelError> for Turn {
    fn from(error: ModelError) -> Self {
        Self { reply: Err(error), hangs: false }
    }
}

impl ScriptedModel {
    /// Creates a model that takes these turns in order. A request after the last turn fails.
    pub fn new(turns: impl IntoIterator<Item = Turn>) -> Self {
        let turns = Mutex::new(turns.into_iter().collect());
        Self(Arc::new(Script::Fixed { turns, requests: Mutex::default() }))
    }

    /// Creates a model that computes each turn from its request, which suits many sessions.
    pub fn from_fn(turn: impl Fn(Request<'_>) -> Turn + Send + Sync + 'static) -> Self {
        Self(Arc::new(Script::Computed(Box::new(turn))))
    }

    /// Creates a model with a list of turns for each prompt. It goes by the conversation alone, so it
    /// suits many sessions, and answers a request that is repeated after a crash as it did before.
    ///
    /// Each list comes with words to look for. The latest user message that has the words of any
    /// list chooses the first such list, and the replies since that message count as its turns so
    /// far. A sub-agent's task, a schedule's text and an outside event are user messages too. So is
    /// the note on a background call's end, which quotes the call's arguments.
    ///
    /// ```
    /// use haltable::{Agent, model::{ScriptedModel, Turn}};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let model = ScriptedModel::by_prompt([
    ///     ("weather", vec![Turn::call("forecast", serde_json::json!({})), Turn::text("Rain.")]),
    ///     ("Thanks", vec![Turn::text("You are welcome.")]),
    /// ]);
    /// let session = Agent::builder(model).build()?.spawn();
    /// assert_eq!(session.run("Thanks in advance.").await?.text, "You are welcome.");
    /// assert_eq!(session.run("How is the weather?").await?.text, "Rain.");
    /// # Ok(()) }
    /// ```
    pub fn by_prompt<'a>(
        scripts: impl IntoIterator<Item = (&'a str, impl IntoIterator<Item = Turn>)>,
    ) -> Self {
        let scripts: Vec<(String, Vec<Turn>)> = scripts
            .into_iter()
            .map(|(words, turns)| (words.to_owned(), turns.into_iter().collect()))
            .collect();
        Self::from_fn(move |request| {
            turn_for(&scripts, request.messages).unwrap_or_else(|| no_turn(request.messages).into())
        })
    }

    /// Returns the messages of each request so far. Only a model made with `new` keeps them.
    pub fn requests(&self) -> Vec<Vec<Message>> {
        match &*self.0 {
            Script::Fixed { requests, .. } => requests.lock().clone(),
            Script::Computed(_) => Vec::new(),
        }
    }

    fn next_turn(&self, request: Request<'_>) -> Result<Turn, ModelError> {
        if pairing::open_calls(request.messages).map_err(rejected)? > 0 {
            return Err(rejected(PairingError::MissingResult));
        }

        match &*self.0 {
            Script::Computed(compute_turn) => Ok(compute_turn(request)),
            #[cfg(feature = "test-util")]
            Script::Fixed { .. } if crate::context::probe::current().is_some() => Err(rejected(
                "a script made with `ScriptedModel::new` loses its place in a crash or a cancel; \
                 use `ScriptedModel::by_prompt` in a crash test",
            )),
            Script::Fixed { turns, requests } => {
                requests.lock().push(request.messages.to_vec());
                let turn = turns.lock().pop_front();
                turn.ok_or_else(|| rejected("the script has no more turns; add one"))
            }
        }
    }
}

/// Finds the next turn of a model that was made with [`ScriptedModel::by_prompt`].
fn turn_for(scripts: &[(String, Vec<Turn>)], messages: &[Message]) -> Option<Turn> {
    let mut replies = 0;
    for message in messages.iter().rev() {
        match message.role() {
            Role::Assistant => replies += 1,
            Role::Tool => {}
            Role::User => {
                let text = message.text();
                if let Some((_, turns)) = scripts.iter().find(|(words, _)| text.contains(words)) {
                    return turns.get(replies).cloned();
                }
            }
        }
    }
    None
}

fn no_turn(messages: &[Message]) -> ModelError {
    let last = messages.last().map(Message::text).unwrap_or_default();
    rejected(format!("the script has no turn for {:?}; add one", truncate_for_message(&last)))
}

fn rejected(reason: impl fmt::Display) -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, reason.to_string())
}

impl Model for ScriptedModel {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let turn = self.next_turn(request)?;
        let mut reply = turn.reply?;

        for part in &reply.parts {
            match part {
                Part::Text(text) => {
                    for word in text.split_inclusive(' ') {
                        deltas.text(word);
                    }
                }
                Part::Reasoning(text) => deltas.reasoning(text),
                _ => {}
            }
        }
        if turn.hangs {
            std::future::pending::<()>().await;
        }

        reply.usage.get_or_insert(Usage::new(0, 0));
        Ok(reply)
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel").finish_non_exhaustive()
    }
}
