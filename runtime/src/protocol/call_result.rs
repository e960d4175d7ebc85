//! How a tool call ends: its status, its result, and why it was cancelled.

use std::{borrow::Cow, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    display_by_name,
    image::Image,
    undo::{CallChanges, FileChange, is_zero},
};
use crate::{
    error::Halt,
    text::{
        secret::{mask_json, masked},
        truncate::is_truncated,
    },
};

/// The key in a result's metadata that says how long the call ran.
pub(crate) const DURATION_KEY: &str = "duration_ms";

/// The key in a result's metadata whose value is a [`Transaction`].
pub(crate) const TRANSACTION_KEY: &str = "transaction";

/// The output of a call that a crash cut off.
pub(crate) const INTERRUPTED_OUTPUT: &str =
    "The call was interrupted before its result was known. It may or may not have taken effect.";

/// How the output of a call begins if the hooks have not let its own pass.
const WITHHELD: &str = "The call ran, but its result was withheld.";

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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

display_by_name!(CallStatus);

/// The one result of a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallResult {
    /// How the call ended.
    pub status: CallStatus,
    /// The text that the model is shown.
    pub output: Arc<str>,
    /// The structured result, or null.
    pub data: Value,
    /// Images that the model is shown with the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// For the host alone: `duration_ms` if the call ran, `transaction` if it left one `open` or
    /// `rolled_back`, and whatever the tool added.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    /// The first 200 of the files that changed while the call ran. It is absent if the call had no
    /// checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Arc<[FileChange]>>,
    /// How many more files changed than `changes` lists.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted_changes: u32,
    /// Whether another call worked in the same root meanwhile, so that some changes may be its.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overlapped: bool,
}

impl CallResult {
    /// Whether the tool did its work.
    pub fn is_ok(&self) -> bool {
        self.status == CallStatus::Ok
    }

    /// Returns the call's failure as an error, unless its status is `ok`.
    pub fn error(&self) -> Option<CallError> {
        let message = self.output.clone();
        match self.status {
            CallStatus::Ok => None,
            CallStatus::Halted => Some(CallError::Halted(Halt::new(&*message))),
            status => Some(CallError::Failed { status, message }),
        }
    }

    /// Returns the data as a `T`. This fails if the call did, if the data was truncated, or if the
    /// data is not a `T`.
    ///
    /// ```
    /// use haltable::{DynTool, tool::Arguments};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let primes = DynTool::declare("primes", async |_: Arguments| Ok([2, 3, 5])).build()?;
    /// let result = primes.call(serde_json::json!({})).await;
    /// assert_eq!(result.data_as::<Vec<u32>>()?, [2, 3, 5]);
    /// # Ok(()) }
    /// ```
    pub fn data_as<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        if let Some(error) = self.error() {
            return Err(error);
        }
        if is_truncated(&self.data) {
            return Err(CallError::Truncated);
        }
        T::deserialize(&self.data).map_err(|error| CallError::WrongType(error.into()))
    }

    pub(crate) fn new(status: CallStatus, output: impl Into<Arc<str>>) -> Self {
        Self {
            status,
            output: output.into(),
            data: Value::Null,
            images: Vec::new(),
            metadata: Map::new(),
            changes: None,
            unlisted_changes: 0,
            overlapped: false,
        }
    }

    /// Records what the call has changed. If it did not reach its end, the model is told too.
    pub(crate) fn set_changes(&mut self, changes: CallChanges) {
        if matches!(self.status, CallStatus::Cancelled | CallStatus::TimedOut | CallStatus::Unknown)
        {
            self.output = format!("{}\n{}", self.output.trim_end(), changes.describe()).into();
        }
        self.changes = Some(changes.files);
        self.unlisted_changes = changes.unlisted;
        self.overlapped = changes.overlapped;
    }

    /// Whether the result comes from a tool that ran, since only such a result has a duration.
    pub(crate) fn has_started(&self) -> bool {
        self.metadata.contains_key(DURATION_KEY)
    }

    /// Returns the output as the message of a halt, if the call halted its run.
    pub(crate) fn halt_message(&self) -> Option<String> {
        (self.status == CallStatus::Halted).then(|| self.output.to_string())
    }

    pub(crate) fn mask_secrets(&mut self) {
        if let Cow::Owned(output) = masked(&self.output) {
            self.output = output.into();
        }
        mask_json(&mut self.data);
        for value in self.metadata.values_mut() {
            mask_json(value);
        }
    }

    /// Returns the state in which the call left its tool's transaction, if there was one.
    pub(crate) fn transaction(&self) -> Option<Transaction> {
        Transaction::deserialize(self.metadata.get(TRANSACTION_KEY)?).ok()
    }

    /// The result of a call that was cancelled before it started.
    pub(crate) fn never_started(reason: CancelReason) -> Self {
        Self::new(reason.status(), format!("{reason} before it started. Nothing was done."))
    }

    /// The result of a call that a rule, a hook or an approver refused. `message` may be empty.
    pub(crate) fn denied(message: &str) -> Self {
        let output = format!("The call was denied, and did not run. {message}");
        Self::new(CallStatus::Denied, output.trim_end())
    }

    /// The result of a call that did not run, because the named things have changed since its
    /// approval was requested.
    pub(crate) fn stale(names: &[&str]) -> Self {
        let names = names.join("`, `");
        let output = format!(
            "Error: `{names}` changed after the approval was asked for, so the call did not run. Look at it again, and make a new call."
        );
        Self::new(CallStatus::Error, output)
    }

    /// The result of a call that did not run, because its tool could not tell whether anything has
    /// changed since the approval was requested.
    pub(crate) fn unverified() -> Self {
        let output = "Error: the tool could not check that nothing has changed since the approval was asked for, so the call did not run. Make a new call.";
        Self::new(CallStatus::Error, output)
    }

    /// The result of a call that ran, but whose own result has not passed the hooks.
    pub(crate) fn withheld(status: CallStatus, reason: &str) -> Self {
        Self::new(status, format!("{WITHHELD} {reason}"))
    }

    pub(crate) fn is_withheld(&self) -> bool {
        self.output.starts_with(WITHHELD)
    }

    /// The result of a call that a crash cut off.
    pub(crate) fn interrupted() -> Self {
        Self::new(CallStatus::Unknown, INTERRUPTED_OUTPUT)
    }

    /// The result of a call whose supervising task is gone, as when its tokio runtime shuts down.
    pub(crate) fn lost() -> Self {
        Self::new(CallStatus::Unknown, "The call was lost. It may or may not have taken effect.")
    }
}

/// Why a [`CallResult`] does not have the data that its caller wants.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The call ended with a status other than `ok` and `halted`.
    #[error("{message}")]
    #[non_exhaustive]
    Failed {
        /// How the call ended.
        status: CallStatus,
        /// The result's output.
        message: Arc<str>,
    },
    /// The call halted. A tool that returns this error halts too.
    #[error(transparent)]
    Halted(Halt),
    /// The call succeeded, but a part of its data was left out to fit the limit on a result's size.
    #[error("the call's data was truncated; ask for less, or raise `max_output_bytes`")]
    Truncated,
    /// The call succeeded, but its data cannot be deserialised into the type that was asked for.
    #[error("the call's data has another type than was asked for: {0}")]
    WrongType(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// The state in which a call left its tool's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Transaction {
    Open,
    /// The transaction has ended without a commit, although no statement asked for a rollback.
    RolledBack,
}

/// Why a call's token was cancelled.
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
    /// Returns the status of a call that was cancelled for this reason.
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
