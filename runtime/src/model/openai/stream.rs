//! Puts a reply together from its chunks. Servers differ, so nearly every field is optional.

use serde::Deserialize;
use serde_json::Value;

use super::super::protocol::{Deltas, Reply};
use crate::{
    error::{ModelError, ModelErrorKind},
    message::{Part, ToolCall},
    outcome::Usage,
};

/// One event of the stream.
#[derive(Deserialize)]
pub(super) struct Frame {
    choices: Option<Vec<Choice>>,
    usage: Option<WireUsage>,
    error: Option<Value>,
    /// Added by the transport, where the body ends. It is not reached if `[DONE]` came first.
    haltable_end: Option<End>,
}

/// How a body ended.
#[derive(serde::Serialize, Deserialize)]
pub(super) enum End {
    Closed,
    Broke(String),
    Unusable(String),
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    /// In place of `delta`, from a server that does not stream.
    message: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Fragment>>,
}

#[derive(Deserialize)]
struct Fragment {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionFragment>,
}

#[derive(Default, Deserialize)]
struct FunctionFragment {
    name: Option<String>,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct WireUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Default)]
pub(super) struct Assembler {
    text: String,
    reasoning: String,
    calls: Vec<OpenCall>,
    usage: Option<Usage>,
    finish_reason: Option<String>,
}

#[derive(Default)]
struct OpenCall {
    index: Option<i64>,
    id: Option<String>,
    name: String,
    arguments: String,
}

impl Assembler {
    pub fn add(&mut self, frame: Frame, deltas: &mut Deltas<'_>) -> Result<(), ModelError> {
        if let Some(error) = frame.error {
            let message = format!("the model server failed in mid-reply: {}", error_text(&error));
            return Err(ModelError::new(ModelErrorKind::Unavailable, message));
        }
        let broke = |how| {
            Err(ModelError::new(
                ModelErrorKind::Interrupted,
                format!("the model's reply broke off: {how}"),
            ))
        };
        match frame.haltable_end {
            Some(End::Unusable(fault)) => {
                return Err(ModelError::new(ModelErrorKind::Malformed, fault));
            }
            Some(End::Closed) if self.finish_reason.is_none() => {
                return broke("the server ended it early".into());
            }
            Some(End::Broke(how)) if self.finish_reason.is_none() => return broke(how),
            _ => {}
        }
        // Counts are totals so far, so the last one stands.
        if let Some(WireUsage { prompt_tokens, completion_tokens }) = frame.usage {
            self.usage =
                Some(Usage::new(prompt_tokens.unwrap_or(0), completion_tokens.unwrap_or(0)));
        }
        let Some(choice) = frame.choices.into_iter().flatten().next() else { return Ok(()) };
        self.finish_reason = filled(choice.finish_reason).or(self.finish_reason.take());
        let Some(delta) = choice.delta.or(choice.message) else { return Ok(()) };
        if let Some(text) = filled(delta.reasoning_content).or(delta.reasoning) {
            deltas.reasoning(&text);
            self.reasoning.push_str(&text);
        }
        if let Some(text) = filled(delta.content).or(delta.refusal) {
            deltas.text(&text);
            self.text.push_str(&text);
        }
        delta.tool_calls.into_iter().flatten().for_each(|fragment| self.add_fragment(fragment));
        Ok(())
    }

    fn add_fragment(&mut self, Fragment { index, id, function }: Fragment) {
        let (id, function) = (filled(id), function.unwrap_or_default());
        let name = filled(function.name);
        // Some servers give no index, or the same to all. There a new id with a name opens a call.
        let open = self.calls.iter().rposition(|call| {
            (index.is_none() || call.index == index)
                && (name.is_none() || id.is_none() || call.id.is_none() || call.id == id)
        });
        let position = open.unwrap_or_else(|| {
            self.calls.push(OpenCall { index, id, ..OpenCall::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[position];
        if let Some(name) = name.filter(|_| call.name.is_empty()) {
            call.name = name;
        }
        match function.arguments {
            Some(Value::String(text)) => call.arguments.push_str(&text),
            Some(whole) => call.arguments = whole.to_string(),
            None => {}
        }
    }

    pub fn finish(self) -> Result<Reply, ModelError> {
        let texts = [
            filled(Some(self.reasoning)).map(Part::Reasoning),
            filled(Some(self.text)).map(Part::Text),
        ];
        let calls =
            self.calls.iter().map(|call| Part::Call(ToolCall::parse(&call.name, &call.arguments)));
        let parts = texts.into_iter().flatten().chain(calls).collect();
        Ok(Reply { parts, usage: self.usage, cut: self.finish_reason.as_deref() == Some("length") })
    }
}

/// An empty string means nothing new, as null does.
fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// The provider's own words, wherever in an error it put them.
pub(super) fn error_text(error: &Value) -> String {
    let inner = [&error["error"], &error["message"], &error["detail"], &error[0]];
    match (error, inner.into_iter().find(|inner| !inner.is_null())) {
        (Value::String(text), _) => text.clone(),
        (_, Some(inner)) => error_text(inner),
        (_, None) => error.to_string(),
    }
}
