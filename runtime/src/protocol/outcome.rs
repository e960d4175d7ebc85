//! How a run ends, and where a session stands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{display_by_name, schedule::Schedule, usage::Usage};

display_by_name!(RunCause, RunStatus, SessionStatus, Limit);

/// What has started a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunCause {
    /// A prompt, or a sub-agent's task.
    Prompt,
    /// A schedule that was due.
    Schedule,
    /// An outside event.
    Event,
    /// A message from another session.
    Message,
    /// The end of a background call.
    Background,
    /// The host's request to summarise the conversation.
    Compaction,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// The model gave its answer.
    Completed,
    /// The run, its session or the runtime was cancelled.
    Cancelled,
    /// A tool, a rule or an approver halted the run.
    Halted,
    /// The run reached a limit, or the model's token limit cut its answer.
    Limit,
    /// The session was closed while the run waited for an approval or an answer. The run is kept,
    /// and can be resumed.
    Waiting,
    /// Something went wrong. Only events carry this: an awaited run gives the error itself.
    Failed,
}

/// Where a session stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionStatus {
    /// It has no run.
    #[default]
    Idle,
    /// A request or a call is under way.
    Running,
    /// Its run can do nothing until a call is approved or denied, or gets its answer.
    Waiting,
    /// Its run was cut off, failed or met a limit, and can be resumed.
    Interrupted,
}

/// The limits that can end a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The budget of model requests.
    Steps,
    /// The budget of tokens.
    Tokens,
    /// The budget of cost.
    Cost,
    /// The budget of time.
    Time,
    /// The model kept making the same failing call.
    Repeats,
    /// The model's own limit cut its answer. The outcome's text is the answer as far as it got.
    OutputTokens,
}

/// What a run came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// How the run ended.
    pub status: RunStatus,
    /// Which limit it met, if that is how it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The answer as far as it got, the halt message, the limit that was met, or the error.
    pub text: String,
    /// The structured answer, or null.
    pub data: Value,
    /// The tokens that the run used.
    pub usage: Usage,
    /// Steers and queued prompts that the model never saw.
    pub unsent: Vec<String>,
    /// The schedules that the run's cancel or halt has ended.
    #[serde(default)]
    pub withdrawn: Vec<Schedule>,
    /// The sessions to which the run had sent a message that its cancel or halt could not call
    /// back, because their work on it had begun or because they could not be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_recalled: Vec<String>,
}

impl Outcome {
    /// The structured answer, as the type given to [`output`](crate::AgentBuilder::output).
    /// It is `None` unless the run completed.
    pub fn output<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        if self.status != RunStatus::Completed {
            return None;
        }
        T::deserialize(&self.data).ok()
    }

    pub(crate) fn new(status: RunStatus, text: String) -> Self {
        Self {
            status,
            limit: None,
            text,
            data: Value::Null,
            usage: Usage::default(),
            unsent: Vec::new(),
            withdrawn: Vec::new(),
            not_recalled: Vec::new(),
        }
    }

    /// The outcome of a run that has reached `limit`.
    pub(crate) fn at_limit(limit: Limit, text: String) -> Self {
        Self { limit: Some(limit), ..Self::new(RunStatus::Limit, text) }
    }
}
