//! The data that callers, models and clients exchange with a session.
//!
//! The doc comments of the types that derive `JsonSchema` are also their descriptions in the
//! service's OpenAPI document.

mod approval;
mod call_result;
mod command;
mod event;
mod id;
mod image;
mod message;
mod outcome;
mod question;
mod schedule;
mod sender;
mod undo;
mod usage;

pub use approval::{ApprovalRequest, Decision};
pub use call_result::{CallError, CallResult, CallStatus, CancelReason};
pub(crate) use call_result::{DURATION_KEY, INTERRUPTED_OUTPUT, TRANSACTION_KEY, Transaction};
pub use command::Command;
pub use event::{Chunk, Event, EventKind, Progress};
pub(crate) use id::RequestId;
pub use id::{CallId, MessageId, RunId, SessionId};
pub(crate) use image::Shrunk;
pub use image::{Image, InvalidImage};
pub(crate) use message::Encoding;
pub use message::{Message, Opaque, Part, Role, ToolCall, ToolResult};
pub use outcome::{Limit, Outcome, RunCause, RunStatus, SessionStatus};
pub use question::Question;
pub use schedule::{NewSchedule, Schedule, UnscheduleReason, format_time, parse_past_time};
pub use sender::Sender;
pub(crate) use undo::CallChanges;
pub use undo::{
    ChangeKind, FileChange, FileDiff, RunSummary, SkipReason, SkippedFile, Undo, Undone,
};
pub(crate) use usage::Charge;
pub use usage::Usage;

/// Implements `Display` for enums through their serde names, so that each variant has one spelling.
macro_rules! display_by_name {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
pub(crate) use display_by_name;
