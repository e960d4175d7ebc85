//! How calls and runs end.

use std::{fmt, ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The tool did its work.
    Ok,
    /// The tool failed or panicked, or the call named no tool or had invalid arguments.
    Error,
    /// A rule or a person refused the call. It never ran.
    Denied,
    /// The call was cancelled. Its output says whether it had started.
    Cancelled,
    /// The call ran out of time, and was stopped.
    TimedOut,
    /// The call halted the run.
    Halted,
    /// The end of the call's work could not be confirmed. It may have taken effect.
    Unknown,
}

/// The one result of a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallResult {
    /// How the call ended.
    pub status: CallStatus,
    /// The text that the model is shown.
    pub output: Arc<str>,
    /// The structured result, or null.
    pub data: Value,
    /// For the host alone: `duration_ms` if the call ran, and whatever the tool added.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

impl CallResult {
    pub(crate) fn new(status: CallStatus, output: impl Into<Arc<str>>) -> Self {
        Self { status, output: output.into(), data: Value::Null, metadata: Map::new() }
    }

    pub(crate) fn never_started(reason: CancelReason) -> Self {
        Self::new(reason.status(), format!("{reason} before it started. Nothing was done."))
    }

    /// The task that watched over the call is gone, as when its tokio runtime shuts down.
    pub(crate) fn vanished() -> Self {
        Self::new(CallStatus::Unknown, "The call was lost. It may or may not have taken effect.")
    }
}

/// Why a call's token fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelReason {
    /// The call, its run, its session or the runtime was cancelled.
    Cancelled,
    /// The call ran out of time.
    TimedOut,
    /// Another call halted the run.
    Halted,
    /// The tool has returned, so whatever it left running must end.
    Returned,
}

impl CancelReason {
    pub(crate) fn status(self) -> CallStatus {
        match self {
            Self::TimedOut => CallStatus::TimedOut,
            Self::Cancelled | Self::Halted | Self::Returned => CallStatus::Cancelled,
        }
    }
}

impl fmt::Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancelled | Self::Returned => "The call was cancelled",
            Self::TimedOut => "The call timed out",
            Self::Halted => "The run was halted, so this call was cancelled",
        })
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// Something went wrong. Only events carry this: an awaited run gives the error itself.
    Failed,
}

/// What a run came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// How the run ended.
    pub status: RunStatus,
    /// The answer as far as it got, the halt message, the limit that was met, or the error.
    pub text: String,
    /// The structured answer, or null.
    pub data: Value,
    /// The tokens that the run used.
    pub usage: Usage,
    /// Steers and queued prompts that the model never saw.
    pub unsent: Vec<String>,
}

impl Outcome {
    pub(crate) fn new(status: RunStatus, text: String) -> Self {
        Self { status, text, data: Value::Null, usage: Usage::default(), unsent: Vec::new() }
    }
}

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to the model.
    pub input_tokens: u64,
    /// Tokens that the model made.
    pub output_tokens: u64,
    /// A request was cut off or came without a count, so the true figures are higher.
    pub incomplete: bool,
}

impl Usage {
    /// The usage of a request that nobody counted.
    pub(crate) const UNKNOWN: Self = Self { incomplete: true, ..Self::new(0, 0) };

    /// A full count.
    pub const fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, incomplete: false }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.incomplete = self.incomplete.max(other.incomplete);
    }
}
