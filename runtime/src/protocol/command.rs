//! The commands that a session accepts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    approval::Decision,
    id::{CallId, RunId},
    image::Image,
    schedule::NewSchedule,
    undo::Undo,
};
use crate::text::digest::{FNV_OFFSET_BASIS, fnv1a};

/// An instruction to a session. Its JSON is what `haltable --json` reads.
///
/// ```
/// use haltable::Command;
///
/// let command: Command = serde_json::from_str(r#"{"type": "prompt", "text": "Hello."}"#)?;
/// assert_eq!(command, Command::prompt("Hello."));
/// # Ok::<(), serde_json::Error>(())
/// ```
// Unknown fields are refused, because a misspelt key must not turn the cancel of one call into that
// of the run, or drop the amended arguments from an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Command {
    /// Starts a run, after the current one if there is one.
    #[non_exhaustive]
    Prompt {
        /// What the user says.
        text: String,
        /// What the user shows.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    /// Adds to the model's next request. A run that is stopping hands it back as unsent.
    #[non_exhaustive]
    Steer {
        /// What the user says.
        text: String,
        /// The run, which must be under way: the session's own, or a sub-agent's. Without it, a steer that finds none starts one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<RunId>,
    },
    /// Cancels a call or a run. Naming one that is over does nothing.
    #[non_exhaustive]
    Cancel {
        /// The call. Without it, the run is cancelled.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<CallId>,
        /// The run. Without it, the current one is cancelled, and the queued ones with it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<RunId>,
    },
    /// Lets a waiting call go ahead.
    #[non_exhaustive]
    Approve {
        /// The call.
        call: CallId,
        /// Arguments to run in place of the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<Value>,
        /// Allows what the request's `always` says for the rest of the session.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        always: bool,
        /// Allows the calls with this action within a [pattern](crate::Rule::pattern) instead.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pattern: Option<String>,
    },
    /// Refuses a waiting call, or declines to answer a question. The model goes on.
    #[non_exhaustive]
    Deny {
        /// The call.
        call: CallId,
        /// What the model is told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    },
    /// Answers a question, or a call of a [client's tool](crate::DynTool::client).
    #[non_exhaustive]
    Result {
        /// The call.
        call: CallId,
        /// What it gave.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
        /// Or else why it failed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// The `number` of the question, if it has one. The answer is refused once that is closed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        number: Option<u32>,
    },
    /// Refuses a waiting call, or answers a client's, and halts the run.
    #[non_exhaustive]
    Halt {
        /// The call.
        call: CallId,
        /// The run's text.
        message: String,
    },
    /// Goes on with a run that was interrupted, waits for approval, failed or met a limit.
    #[non_exhaustive]
    Resume {},
    /// Adds a schedule of the host's, which no stop withdraws.
    Schedule(NewSchedule),
    /// Ends a schedule, whoever made it.
    #[non_exhaustive]
    Unschedule {
        /// The schedule's id.
        id: String,
    },
    /// Tells the session of an outside event. It starts a run, after the current one if there is one.
    #[non_exhaustive]
    Event {
        /// What the model is told is the source, such as `payment`.
        name: String,
        /// What the source has sent.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
    },
    /// Brings the files back to how they were before a run. The event `undone` reports on it.
    Undo(Undo),
}

impl Command {
    /// Starts a run. It has no [`Run`](crate::Run) handle to drop, so only a cancel stops it.
    pub fn prompt(text: impl Into<String>) -> Self {
        Self::prompt_with(text, [])
    }

    /// Starts a run as [`prompt`](Self::prompt) does, with images.
    pub fn prompt_with(text: impl Into<String>, images: impl IntoIterator<Item = Image>) -> Self {
        Self::Prompt { text: text.into(), images: images.into_iter().collect() }
    }

    /// Adds text to the model's next request, or starts a run if there is none.
    pub fn steer(text: impl Into<String>) -> Self {
        Self::Steer { text: text.into(), run: None }
    }

    /// Adds text to this run's next request. The command is refused if the run is over.
    pub fn steer_run(run: RunId, text: impl Into<String>) -> Self {
        Self::Steer { text: text.into(), run: Some(run) }
    }

    /// Resumes the last run, if it was interrupted, waits for approval, failed or reached a limit.
    pub fn resume() -> Self {
        Self::Resume {}
    }

    /// Cancels the current run, and drops the prompts queued behind it.
    pub fn cancel() -> Self {
        Self::Cancel { call: None, run: None }
    }

    /// Cancels this run alone, whether it is under way or queued.
    pub fn cancel_run(run: RunId) -> Self {
        Self::Cancel { call: None, run: Some(run) }
    }

    /// Cancels one call. Its siblings and the run go on.
    pub fn cancel_call(call: CallId) -> Self {
        Self::Cancel { call: Some(call), run: None }
    }

    /// Adds a schedule of the host's.
    pub fn schedule(schedule: NewSchedule) -> Self {
        Self::Schedule(schedule)
    }

    /// Ends the schedule with this id.
    pub fn unschedule(id: impl Into<String>) -> Self {
        Self::Unschedule { id: id.into() }
    }

    /// Tells the session of an outside event, which the model sees as data from the source `name`.
    pub fn event(name: impl Into<String>, data: Value) -> Self {
        Self::Event { name: name.into(), data }
    }

    /// Answers a question, or a call of a client's tool.
    pub fn result(call: CallId, result: Result<Value, String>) -> Self {
        Self::answer_question(call, None, result)
    }

    /// Like [`result`](Self::result), with the question's [`number`](crate::Question::number). A
    /// running tool can ask several times, and this answer is never taken for a later question's.
    pub fn answer_question(
        call: CallId,
        number: Option<u32>,
        answer: Result<Value, String>,
    ) -> Self {
        match answer {
            Ok(data) => Self::Result { call, data, error: None, number },
            Err(error) => Self::Result { call, data: Value::Null, error: Some(error), number },
        }
    }

    /// Answers a call that waits for approval.
    #[doc(alias = "approve", alias = "deny", alias = "halt")]
    pub fn answer(call: CallId, decision: Decision) -> Self {
        match decision {
            Decision::Approve => {
                Self::Approve { call, arguments: None, always: false, pattern: None }
            }
            Decision::ApproveWith(arguments) => {
                Self::Approve { call, arguments: Some(arguments), always: false, pattern: None }
            }
            Decision::ApproveAlways(pattern) => {
                Self::Approve { call, arguments: None, always: true, pattern }
            }
            Decision::Deny(message) => Self::Deny { call, message: Some(message) },
            Decision::Halt(message) => Self::Halt { call, message },
        }
    }

    /// Hashes the command, so that a retry can be told from another command with the same key.
    pub(crate) fn digest(&self) -> u32 {
        fnv1a(FNV_OFFSET_BASIS, &serde_json::to_vec(self).unwrap_or_default())
    }
}
