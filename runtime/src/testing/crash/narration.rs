//! Puts the log of a trial into words.

use super::{
    log::{Fact, Log, Record},
    points::{Moment, Point},
};
use crate::{
    journal::{Entry, EntryKind},
    protocol::{Message, SessionId},
    text::truncate::truncate_for_message,
};

/// How many records are shown before the fault, and how many after it.
const CONTEXT_RECORDS: usize = 40;

/// Says what a point is.
pub(super) fn place(point: Point, moment: &Moment) -> String {
    let (fault, outline) = (point.fault, &moment.outline);
    match (moment.is_write, point.loses_write) {
        (true, true) => format!("a {fault} just before this is stored: {outline}"),
        (true, false) => format!("a {fault} just after this is stored: {outline}"),
        (false, _) => format!("a {fault} while {outline}"),
    }
}

/// Says what a write is about, without its arguments and texts.
pub(super) fn outline(log: &Log, session: SessionId, entries: &[Entry]) -> String {
    Narrator { log, quotes: false }.write(session, entries)
}

/// Returns the steps around the fault, or else the last ones, each on a line.
pub(super) fn steps(log: &Log) -> String {
    let narrator = Narrator { log, quotes: true };
    let count = log.records.len();
    let centre = log.strike().unwrap_or(count);
    let shown = centre.saturating_sub(CONTEXT_RECORDS)..count.min(centre + CONTEXT_RECORDS);

    let mut lines = Vec::new();
    if shown.start > 0 {
        lines.push(format!("    ({} earlier steps)", shown.start));
    }
    lines.extend(log.records[shown.clone()].iter().filter_map(|record| narrator.line(record)));
    if shown.end < count {
        lines.push(format!("    ({} later steps)", count - shown.end));
    }
    lines.join("\n")
}

struct Narrator<'a> {
    log: &'a Log,
    /// Whether texts and arguments are shown.
    quotes: bool,
}

impl Narrator<'_> {
    fn line(&self, record: &Record) -> Option<String> {
        let text = match record {
            Record::Stored(session, entries) => {
                format!("stored: {}", self.write(*session, entries))
            }
            Record::Lost(session, entries) => format!("lost: {}", self.write(*session, entries)),
            Record::Ran(call, _) => format!("the code of {} runs", call.tool),
            Record::Waited(call) => format!("the code of {} waits", call.tool),
            Record::Panicked(call, _) => format!("the code of {} panics", call.tool),
            Record::Survived(call, work) => format!("{} leaves behind: {work}", call.tool),
            Record::Struck(fault) => {
                return Some(format!("--> {}", fault.to_string().to_uppercase()));
            }
            Record::Restarted => "a new process starts".into(),
            Record::Remark(text) => text.clone(),
            Record::Exited(_) => return None,
        };
        Some(format!("    {text}"))
    }

    fn write(&self, session: SessionId, entries: &[Entry]) -> String {
        let facts: Vec<_> = entries.iter().filter_map(|entry| self.fact(Fact::of(entry))).collect();
        let text = if facts.is_empty() { "bookkeeping".into() } else { facts.join("; ") };

        let sessions = &self.log.sessions;
        match sessions.iter().position(|logged| logged.info.id == session) {
            Some(index) if sessions.len() > 1 => match &sessions[index].info.name {
                Some(name) => format!("[{name}] {text}"),
                None => format!("[session {}] {text}", index + 1),
            },
            _ => text,
        }
    }

    fn fact(&self, fact: Fact<'_>) -> Option<String> {
        let (model, run) = match fact.in_sub_agent {
            true => ("the sub-agent's model", "the sub-agent's run"),
            false => ("the model", "the run"),
        };
        Some(match fact.kind {
            EntryKind::Queued(task) if fact.in_sub_agent => self.quote("a task", &task.text()),
            EntryKind::Queued(prompt) => self.quote("a prompt", &prompt.text()),
            EntryKind::ScheduleFired { text, .. } => self.quote("a schedule fires", text),
            EntryKind::Scheduled(_) => "a schedule is made".into(),
            EntryKind::Sent(_) => "a message is sent".into(),
            EntryKind::Arrived(_) => "an event or a message arrives".into(),
            EntryKind::Resumed => format!("{run} resumes"),
            EntryKind::Requested => format!("{model} is asked"),
            EntryKind::Replied { message: Some(reply), .. } => self.reply(model, reply),
            EntryKind::ApprovalRequested { call, .. } => {
                format!("{} waits for approval", call.tool)
            }
            EntryKind::Decided { approved: true, .. } => "the call is approved".into(),
            EntryKind::Decided { .. } => "the call is refused".into(),
            EntryKind::Awaiting { .. } | EntryKind::QuestionOpened { .. } => {
                "the call waits for an answer".into()
            }
            EntryKind::CallStarted(call) => format!("{} may start", call.tool),
            EntryKind::Backgrounded { call, .. } => format!("{} goes to the background", call.tool),
            EntryKind::CallFinished { call, result } => {
                self.quote(&format!("{} ends as {}", call.tool, result.status), &result.output)
            }
            EntryKind::BackgroundFinished { result, .. } => {
                self.quote(&format!("a background call ends as {}", result.status), &result.output)
            }
            EntryKind::Stopping { drops_queue: false, .. } => format!("{run} is stopping"),
            EntryKind::RunFinished(outcome) => format!("{run} ends as {}", outcome.status),
            _ => return None,
        })
    }

    fn reply(&self, model: &str, reply: &Message) -> String {
        let calls = reply.calls().map(|call| match self.quotes {
            true => format!("{} {}", call.tool, truncate_for_message(&call.arguments.to_string())),
            false => call.tool.to_string(),
        });
        match calls.collect::<Vec<_>>().join(" and ") {
            calls if calls.is_empty() => self.quote(&format!("{model} answers"), &reply.text()),
            calls => format!("{model} calls {calls}"),
        }
    }

    fn quote(&self, words: &str, text: &str) -> String {
        if self.quotes { format!("{words} {:?}", truncate_for_message(text)) } else { words.into() }
    }
}
