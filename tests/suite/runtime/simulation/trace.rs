//! The trace of a seed: everything that happened, as seen from outside the runtime.

use std::{collections::HashMap, fmt::Write, ops::Range, time::Duration};

use haltable::{CallId, CallStatus, Error, Event, Outcome, RunId};
use serde_json::Value;

/// The position of a session among those of the seed.
pub type SessionIndex = usize;

/// A unique number in a call's arguments. It identifies the call to the model, which does not know
/// the call's id, and to tools that have no context.
pub type Tag = u64;

/// An agent of the team. `Root` is above `Middle` and `Other`, and each of those is above a `Leaf`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Member {
    Root,
    /// The target of the root's handoff.
    Other,
    Middle,
    Leaf,
}

/// One line of the trace.
pub struct Line {
    pub time: Duration,
    pub session: SessionIndex,
    pub record: Record,
}

/// What a line of the trace says.
#[derive(Debug)]
pub enum Record {
    /// The journal has this event from now on.
    Stored(Event),
    /// The store has appended the entries at these positions. When the seed is over, this is
    /// replaced by a [`Self::Stored`] for each of their events.
    Appended(Range<u64>),
    /// A subscriber was told that the work of this call is over.
    ResultReceived(CallId, CallStatus),
    /// The work item with this id has started.
    WorkStarted(u64, WorkKind),
    /// The work item with this id has ended.
    WorkEnded(u64, Exit),
    /// A halt was raised with this message.
    Halt(HaltSource, String),
    /// A model or the user has seen a transcript with these results. An error says that the
    /// transcript was invalid, or that the session could not be opened.
    TranscriptSeen(Result<Vec<(CallId, CallStatus)>, String>),
    /// A member's model got a request with these instructions, in which each hook leaves its name.
    RequestSeen {
        member: Member,
        task: Option<Tag>,
        instructions: String,
    },
    /// A member's model has made the call with this tag.
    CallMade(Member, Tag),
    /// A member's hook has let this call pass with these arguments.
    CallPassed(Member, CallId, Value),
    /// A member's hook has let the result of this call pass.
    ResultPassed(Member, CallId),
    /// The quota has set an estimate aside.
    Reserved,
    /// The quota was told what a request that it had reserved for has used.
    Settled,
    /// A tool's own model request has reached its model.
    ToolRequested,
    /// A running tool has asked a question that names this tag, and has got this answer or none.
    AnswerReceived(Tag, Option<Value>),
    /// A tool whose every call needs approval has started without one.
    RanUnapproved,
    /// The session has started the compaction that the user asked for.
    CompactionAccepted,
    /// The user has sent a prompt, a steer, a resume or a compaction.
    InputSent,
    /// The user was told that a keyed prompt is stored, as this run.
    PromptAccepted(RunId),
    /// The final transcript has the prompt with this idempotency key this many times.
    PromptCount {
        key: u64,
        times: usize,
    },
    /// The user has cancelled the target.
    Cancel(Target),
    /// The user was told that the cancel is stored.
    CancelAcknowledged(Target),
    /// Awaiting this run gave the user this result.
    RunAwaited(RunId, Result<Outcome, Error>),
    /// A close, a shutdown or a drain has returned.
    Closed,
    /// The process has exited normally.
    Exited,
    /// An operation of the store has failed or panicked.
    StoreFailed,
    /// The runtime has begun to drain.
    Draining,
    /// The process has crashed.
    Crashed,
    /// The process did not exit within its deadline.
    Hung,
    /// The process left this many tasks running.
    Leaked(usize),
    Standing(Fact),
}

/// What only the simulation of standing agents records. Each schedule, event and message has a tag.
#[derive(Debug, PartialEq)]
pub enum Fact {
    ScheduleAccepted(Tag),
    EventAccepted(Tag),
    /// A message whose sender does not wait is stored.
    MessageAccepted(Tag),
    /// This number is stored as the answer to the call's question.
    AnswerAccepted(CallId, u64),
    ApprovalSent(CallId),
    /// The user has sent a cancel, or is closing the session.
    StopSent,
    /// The tool that needs approval has started.
    Paying(Tag),
    /// The model has got a request, in which this is the latest thing that it was told.
    WorkingOn(Tag),
    /// What the model has been told by the time that all sessions have come to rest.
    HeardUnprompted(Vec<Tag>),
    /// The same, after one more prompt.
    Heard(Vec<Tag>),
}

/// The kinds of work whose start and end are recorded.
#[derive(Debug)]
pub enum WorkKind {
    /// A model request. The tag is that of the sub-agent's task, and is absent for the top level.
    Request(Option<Tag>),
    /// A tool's own code.
    Tool(Execution),
    /// A task or a clean-up that the call with this tag has registered with its context.
    ScopedTask(Tag),
    /// The instance of a per-session tool, whose first call has this tag.
    Instance(Tag),
}

/// One execution of a tool. A call that is repeated after a crash has several.
#[derive(Debug)]
pub struct Execution {
    pub tag: Tag,
    /// Whether the tool ignores its cancellation token.
    pub ignores_cancel: bool,
    /// The id of the tool's instance, if the tool has state.
    pub instance: Option<u64>,
    /// The call's idempotency key, if the tool has a context.
    pub key: Option<String>,
}

/// How a work item ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done,
    Failed,
    Panicked,
    Halted,
    /// The work saw that its token was cancelled, and returned.
    Cancelled,
    /// The work was dropped before its end.
    Dropped,
    /// The work was running when its process crashed.
    Killed,
}

/// Who raised a halt.
#[derive(Clone, Copy, Debug)]
pub enum HaltSource {
    Tool(Tag),
    /// A hook, on the result of this call.
    AfterCallHook(CallId),
    /// A hook, on a request, a reply or a call that has not started.
    Hook(RunId),
    /// An approver or a client, whose answer may come too late to count.
    User(CallId),
}

/// What a cancel or a halt applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Call(CallId),
    Run(RunId),
    CurrentRun,
    /// The whole session, which is closed alone or with its runtime.
    Session,
}

/// Renders a trace as text that is the same each time for a seed. Events lose their wall-clock
/// times, and UUIDs are numbered in the order in which they appear.
pub fn render(lines: &[Line]) -> String {
    let mut text = String::new();
    let mut ids = HashMap::new();
    for (at, Line { time, session, record }) in lines.iter().enumerate() {
        let record = match record {
            Record::Stored(event) => {
                let mut event = event.clone();
                event.time = None;
                serde_json::json!(event).to_string()
            }
            record => format!("{record:?}"),
        };
        let record = number_uuids(&record, &mut ids);
        writeln!(text, "{at:4} {:8.3} s, session {session}: {record}", time.as_secs_f64()).unwrap();
    }
    text
}

/// Replaces each UUID by `@N`, where N is its number in `ids`.
fn number_uuids(text: &str, ids: &mut HashMap<String, usize>) -> String {
    const UUID_LENGTH: usize = 36;
    let is_separator = |c: char| !c.is_ascii_hexdigit() && c != '-';

    let mut numbered = String::new();
    for piece in text.split_inclusive(is_separator) {
        let (id, rest) = piece.split_at(piece.trim_end_matches(is_separator).len());
        if id.len() == UUID_LENGTH {
            let next = ids.len();
            write!(numbered, "@{}{rest}", ids.entry(id.to_owned()).or_insert(next)).unwrap();
        } else {
            numbered.push_str(piece);
        }
    }
    numbered
}
