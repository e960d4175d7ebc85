//! Works out from a request's messages how much of the session the front end has had.

use std::collections::HashSet;

use haltable::{EventKind, RunId};

use super::{
    conversation::Conversation,
    history::{History, MAX_NEW_MESSAGES},
    ids,
    input::{Message, ResumeEntry, Role, RunAgentInput},
    progress::{Progress, call_of},
};
use crate::host::{text_stream::ends_reply, user::User};

pub struct Seen {
    /// The cursor up to which the front end has had the events, if its request has a trace of any.
    pub cursor: Option<u64>,
    /// The runs that its user's last message has caused.
    pub own_runs: HashSet<RunId>,
    /// The finished runs whose prompts it lacks, because its user has removed them or they were sent
    /// from elsewhere. Their answers would make no sense to it.
    pub foreign_runs: HashSet<RunId>,
    /// Whether the request starts where the thread does, and so can be taken for all that the front
    /// end shows.
    pub has_whole_thread: bool,
}

impl Seen {
    pub fn new(history: &History, input: &RunAgentInput, new: &[&Message], user: &User) -> Self {
        let new_ids: HashSet<&str> = new.iter().map(|message| &*message.id).collect();
        let old = input.messages.iter().filter(|message| !new_ids.contains(&*message.id));
        let old: Vec<&Message> = old.collect();

        let last = |role: Role| old.iter().rposition(|message| message.role == role);
        let (last_prompt, last_reply) = (last(Role::User), last(Role::Assistant));
        let received = last_prompt.and_then(|at| history.received_at(old[at], user));
        // A front end that gives replies ids of its own would take every earlier reply for new.
        let has_own_ids = last_reply.is_some_and(|at| !history.progress.has_made(old[at]));
        let cursor = if has_own_ids && (!new.is_empty() || last_reply > last_prompt) {
            Some(history.snapshot.cursor())
        } else {
            received.max(last_event_held(history, &old, input.resume()))
        };

        let is_foreign =
            |run, at| cursor.is_some_and(|seen| at > seen) && history.progress.is_over(run);
        Self {
            cursor,
            own_runs: with_retries(history, received.and_then(|at| run_told_at(history, at))),
            foreign_runs: with_retries(
                history,
                prompts(history).filter(|&(run, at)| is_foreign(run, at)).map(|(run, _)| run),
            ),
            has_whole_thread: input.only_watches() || has_first_prompt(history, &old, user),
        }
    }

    /// Returns the session's latest run that the front end is to know of.
    pub fn latest_run(&self, history: &History) -> Option<RunId> {
        own_events(history).rev().find_map(|(kind, run, _)| {
            let is_start = matches!(kind, EventKind::RunStarted { .. });
            (is_start && !self.foreign_runs.contains(&run)).then_some(run)
        })
    }
}

/// Returns the events of the session's own runs, each with its run and the cursor after it.
fn own_events(history: &History) -> impl DoubleEndedIterator<Item = (&EventKind, RunId, u64)> {
    let events = history.events.iter().filter(|(event, _)| event.parent.is_none());
    events.filter_map(|(event, cursor)| Some((&event.kind, event.run?, *cursor)))
}

fn prompts(history: &History) -> impl Iterator<Item = (RunId, u64)> {
    let prompts =
        own_events(history).filter(|(kind, ..)| matches!(kind, EventKind::Prompted { .. }));
    prompts.map(|(_, run, cursor)| (run, cursor))
}

/// Returns the run for the prompt or the steer that the session accepted at this cursor.
fn run_told_at(history: &History, received: u64) -> Option<RunId> {
    own_events(history).rev().find_map(|(kind, run, cursor)| {
        let is_told = matches!(kind, EventKind::Prompted { .. } | EventKind::Steered { .. });
        (is_told && cursor <= received).then_some(run)
    })
}

/// Adds to some runs those that have tried one of them again after a failure.
fn with_retries(history: &History, runs: impl IntoIterator<Item = RunId>) -> HashSet<RunId> {
    let mut runs: HashSet<RunId> = runs.into_iter().collect();
    let mut previous = None;
    for (kind, run, _) in own_events(history) {
        if let EventKind::RunStarted { resumed, .. } = *kind {
            if resumed && previous.is_some_and(|previous| runs.contains(&previous)) {
                runs.insert(run);
            }
            previous = Some(run);
        }
    }
    runs
}

/// Whether the user's first messages are the session's first prompt, or the session has none.
fn has_first_prompt(history: &History, messages: &[&Message], user: &User) -> bool {
    let mut prompts = prompts(history);
    let Some((run, cursor)) = prompts.next() else { return true };
    let first_id = ids::prompt(run, cursor);
    let second_cursor = prompts.next().map_or(u64::MAX, |(_, cursor)| cursor);

    // Of several messages that were sent as one, only the last has a key.
    let is_users = |message: &&&Message| message.role == Role::User;
    let opening = messages.iter().skip_while(|it| !is_users(it)).take_while(is_users);
    opening.take(MAX_NEW_MESSAGES).any(|message| {
        message.id == first_id
            || history.received_at(message, user).is_some_and(|at| at < second_cursor)
    })
}

/// Finds the last event of which the messages or the answers have a trace.
fn last_event_held(
    history: &History,
    messages: &[&Message],
    resume: &[ResumeEntry],
) -> Option<u64> {
    let conversation = Conversation::new(messages.iter().copied().cloned());
    let mut answered: HashSet<&str> = resume.iter().map(|entry| &*entry.interrupt_id).collect();
    let mut progress = Progress::default();
    let mut last = None;
    for (event, cursor) in &history.events {
        let Some(run) = event.run else { continue };
        let has_new_call = call_of(event)
            .is_some_and(|call| !progress.has_call(call.id) && conversation.has_call(call.id));
        progress.apply(event);

        let has_trace = match &event.kind {
            EventKind::Prompted { .. } | EventKind::Steered { .. } => {
                conversation.has_message(&ids::prompt(run, *cursor))
            }
            EventKind::ApprovalRequested { call, .. } => {
                answered.remove(&*progress.interrupt_id(call.id))
            }
            EventKind::QuestionAsked { call, .. } => {
                answered.remove(&*progress.interrupt_id(*call))
            }
            EventKind::CallFinished { call, .. } => conversation.has_message(&ids::result(call.id)),
            _ => false,
        };
        // A reply vouches only for what came before it, as the front end may have a part of it.
        let precedes_held_reply = ends_reply(event)
            && !matches!(event.kind, EventKind::RunFinished(_))
            && conversation.reply(&progress.reply_key(run)).is_some();
        if has_new_call || has_trace || precedes_held_reply {
            last = Some(*cursor);
        }
    }
    last
}
