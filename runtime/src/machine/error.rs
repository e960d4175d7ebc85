//! The reasons for which the machine refuses an input.

use crate::{
    protocol::{CallId, RunId},
    timing::TimingError,
};

/// Why an input was refused. The text goes to whoever sent the command.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InputError {
    // Prompts and steers.
    #[error("a prompt must be a user's message; make one with `Message::user`")]
    NotUserMessage,
    #[error("the text is empty; say what the agent should do")]
    EmptyText,
    #[error("the text is over {max_mib} MiB; put it in a file instead")]
    TextTooLong { max_mib: usize },
    #[error("the images take over {max_mib} MiB together; send fewer")]
    ImagesTooLarge { max_mib: usize },
    #[error("{max_messages} messages are waiting already; send this one again later")]
    QueueFull { max_messages: usize },

    // Runs.
    #[error("run {0} is not under way; send the text as a prompt")]
    RunNotUnderWay(RunId),
    #[error("the session has a run; wait for its end, or cancel it")]
    SessionBusy,
    #[error("there is nothing to summarise until the model has answered again")]
    NothingToCompact,
    #[error("The run is ending.")]
    RunEnding,

    // Calls.
    #[error("this session has no call {0}")]
    UnknownCall(CallId),
    #[error("call {0} is not waiting for a client's result, or for the answer to a question")]
    NotAwaitingClient(CallId),
    #[error("The call that made it has ended.")]
    CallerEnded,

    // Approvals.
    #[error("call {0} is not waiting for an answer")]
    NotAwaitingDecision(CallId),
    #[error("the approval of call {0} has expired, so it is denied; have the agent ask again")]
    ApprovalExpired(CallId),
    #[error("call {0} has started, so its arguments cannot change")]
    CallAlreadyStarted(CallId),
    /// The approver's arguments failed validation, with these errors.
    #[error("{0}")]
    InvalidArguments(String),
    #[error("only a holder of the role `{0}` can approve that")]
    MissingRole(String),
    #[error(
        "a session remembers {max_rules} approvals of {max_bytes} bytes each; approve this call alone"
    )]
    AllowRuleLimit { max_rules: usize, max_bytes: usize },
    #[error(
        "the pattern does not cover this call; give a glob for its paths, or the start of its one simple command"
    )]
    PatternMismatch,

    // Questions.
    #[error("that does not answer the question: {0}")]
    InvalidAnswer(String),
    #[error(
        "call {0} was cut off while it waited for the answer; resume the session, or cancel its run"
    )]
    AskerHasEnded(CallId),

    // Schedules, outside events and messages.
    #[error(transparent)]
    Timing(#[from] TimingError),
    #[error("{what} must be one line of 1 to {max_bytes} bytes")]
    InvalidName { what: &'static str, max_bytes: usize },
    #[error("{what} is over {max_kib} KiB; make it shorter")]
    TooLarge { what: &'static str, max_kib: usize },
    #[error("the session has {max_schedules} such schedules already; cancel one first")]
    TooManySchedules { max_schedules: usize },
    #[error("there is no schedule `{0:.80}`; it may have fired, so list the schedules")]
    UnknownSchedule(String),
    #[error("the schedule `{0:.80}` is the host's, so only the host can change it")]
    HostSchedule(String),
    #[error("the session's inbox is full; send this again once the session has caught up")]
    InboxFull,
    #[error("{max_messages} messages have yet to be delivered; send this one again later")]
    OutboxFull { max_messages: usize },
    #[error("a run can send {max_messages} messages, and this one has")]
    TooManyMessages { max_messages: usize },
}
