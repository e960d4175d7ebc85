//! Turns journal entries into the events that subscribers see.

use super::{
    entry::{Entry, EntryKind},
    standing::{Delivery, EnvelopeKey, InboxContent, Wait},
};
use crate::{
    policy::RememberedApproval,
    protocol::{CallId, CallResult, Event, EventKind, Outcome, RunCause, SessionId},
};

const BLOCKED_WARNING: &str = "The provider's usage policy blocked a request, so the prompts and \
    results since the model's last reply are left out of later requests.";

impl Event {
    /// Returns all of a reply's text as one delta, for a subscriber that missed the live deltas.
    pub(crate) fn replay(entry: &Entry) -> Option<Self> {
        match entry.kind() {
            EntryKind::Child { call, entry, .. } => Some(Self::replay(entry)?.with_parent(*call)),
            EntryKind::Replied { message: Some(message), .. } => {
                let text = message.text();
                if text.is_empty() {
                    return None;
                }
                Some(Self::new(entry.run(), EventKind::TextDelta { text, offset: 0 }))
            }
            _ => None,
        }
    }

    /// Returns the event for a prompt, a steer or a withdrawn prompt, if the entry is one.
    pub(crate) fn user_input(entry: &Entry) -> Option<Self> {
        let kind = match entry.kind() {
            EntryKind::Queued(prompt) => EventKind::Prompted {
                text: prompt.text(),
                images: prompt.images().cloned().collect(),
            },
            EntryKind::Steered(steer) => EventKind::Steered { text: steer.text() },
            EntryKind::Withdrawn => EventKind::Withdrawn {},
            _ => return None,
        };
        Some(Self::from_entry(entry, kind))
    }

    /// Returns the event that every subscriber gets for an entry, if there is one.
    pub(crate) fn project(session: SessionId, entry: &Entry) -> Option<Self> {
        Self::project_fact(session, entry, entry.kind())
    }

    /// Returns the event for `fact`, which is the entry's own or one that it wraps.
    fn project_fact(session: SessionId, entry: &Entry, fact: &EntryKind) -> Option<Self> {
        let started = |cause: Option<RunCause>| EventKind::RunStarted {
            session,
            resumed: cause.is_none(),
            cause,
        };
        let kind = match fact {
            EntryKind::BackgroundFinished { call, result, .. } => {
                EventKind::BackgroundFinished { call: *call, result: CallResult::clone(result) }
            }
            EntryKind::RunStarted => started(Some(RunCause::Prompt)),
            EntryKind::Woken => started(Some(RunCause::Background)),
            EntryKind::WokenBy { cause, .. } => started(Some(*cause)),
            EntryKind::CompactionStarted => started(Some(RunCause::Compaction)),
            EntryKind::Resumed => started(None),
            EntryKind::ApprovalRequested { call, question, roles, .. } => {
                EventKind::ApprovalRequested {
                    call: call.clone(),
                    question: question.clone(),
                    roles: roles.clone(),
                    always: RememberedApproval::describe(call),
                    background: matches!(entry.kind(), EntryKind::Deferred(_)),
                }
            }
            EntryKind::Decided { call, by, approved } => {
                EventKind::ApprovalAnswered { call: *call, by: by.clone(), approved: *approved }
            }
            EntryKind::Compacted { compaction, .. } | EntryKind::CompactedToFit(compaction) => {
                EventKind::Compacted { summarised: compaction.keep_from }
            }
            EntryKind::Child { call, session, entry } => {
                return Some(Self::project(*session, entry)?.with_parent(*call));
            }
            EntryKind::Nested { parent, fact } => {
                let event = Self::project_fact(session, entry, fact)?;
                return Some(Self { parent: Some(*parent), nested: true, ..event });
            }
            EntryKind::Deferred(fact) => return Self::project_fact(session, entry, fact),
            EntryKind::HandedOff(agent) => EventKind::HandedOff { agent: agent.clone() },
            EntryKind::Blocked => EventKind::Warning { message: BLOCKED_WARNING.into() },
            EntryKind::Repaired { warning, .. } => EventKind::Warning { message: warning.clone()? },
            EntryKind::RolledBack { message, .. } => {
                EventKind::Warning { message: message.clone() }
            }
            EntryKind::CallStarted(call) => EventKind::CallStarted { call: call.clone() },
            EntryKind::CallFinished { call, result } => {
                EventKind::CallFinished { call: call.clone(), result: CallResult::clone(result) }
            }
            EntryKind::RunFinished(outcome) => EventKind::RunFinished(Outcome::clone(outcome)),
            EntryKind::Undone(undone) => EventKind::Undone(undone.clone()),
            fact => standing_event(fact)?,
        };
        Some(Self::from_entry(entry, kind))
    }

    fn from_entry(entry: &Entry, kind: EventKind) -> Self {
        Self { time: Some(entry.time()), ..Self::new(entry.run(), kind) }
    }

    /// Marks the event as a sub-agent's. In nested sub-agents, the innermost call stays the parent.
    fn with_parent(self, call: CallId) -> Self {
        Self { parent: self.parent.or(Some(call)), ..self }
    }
}

/// Returns the event for a fact about a question, a schedule, an outside event or a message.
fn standing_event(fact: &EntryKind) -> Option<EventKind> {
    Some(match fact {
        EntryKind::Awaiting { call, wait } => {
            let Wait::Question(question) = &**wait else { return None };
            EventKind::QuestionAsked { call: *call, question: question.clone(), running: false }
        }
        EntryKind::QuestionOpened { call, question } => {
            EventKind::QuestionAsked { call: *call, question: (**question).clone(), running: true }
        }
        EntryKind::QuestionClosed(call) => EventKind::QuestionClosed { call: *call },
        EntryKind::Scheduled(record) => EventKind::Scheduled(record.schedule.clone()),
        EntryKind::ScheduleFired { id, text, next } => {
            EventKind::ScheduleFired { id: id.clone(), text: text.clone(), next: *next }
        }
        EntryKind::Unscheduled { id, reason } => {
            EventKind::Unscheduled { id: id.clone(), reason: *reason }
        }
        EntryKind::Arrived(item) => match item.content.clone() {
            InboxContent::Event { name, data } => EventKind::EventReceived { name, data },
            InboxContent::Message(message) => EventKind::MessageReceived {
                from: message.from_name,
                text: message.text,
                waits: message.waits,
            },
        },
        EntryKind::Postponed { warning, .. } => EventKind::Warning { message: warning.clone()? },
        EntryKind::Delivered {
            envelope: EnvelopeKey::Message(_),
            delivery: Delivery::Refused(reason),
        } => EventKind::Warning { message: format!("A message was not delivered: {reason}.") },
        _ => return None,
    })
}
