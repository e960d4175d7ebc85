//! A question that an agent asks its user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A question for the session's user. See [`ask_user`](crate::ExecuteContext::ask_user).
///
/// ```
/// let question = haltable::Question::new("Which size?").choices(["small", "large"]);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[must_use]
pub struct Question {
    /// What the user is asked.
    #[serde(rename = "question")]
    pub text: String,
    /// If there are any, the answer must be one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// If there is one, the answer must match this JSON Schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// Which of its call's questions this is, from 1 on, if a running tool asks it. The session sets
    /// this, and [an answer](crate::Command::answer_question) repeats it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
}

impl Question {
    /// Creates a question that takes any answer.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), choices: Vec::new(), schema: None, number: None }
    }

    /// Accepts only these answers.
    pub fn choices(self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { choices: choices.into_iter().map(Into::into).collect(), ..self }
    }

    /// Accepts only an answer that matches this JSON Schema.
    pub fn schema(self, schema: Value) -> Self {
        Self { schema: Some(schema), ..self }
    }
}
