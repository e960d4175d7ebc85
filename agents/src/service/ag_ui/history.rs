//! Compares a request's messages with the session's journal, to find what is new to either side.

use std::{collections::HashSet, ops::Range};

use haltable::{
    Event, EventKind, RunStatus,
    store::{SessionInfo, Snapshot, StoreError},
};

use super::{
    conversation::Conversation,
    ids,
    input::{Message, Role, RunAgentInput},
    progress::{Progress, call_of},
    prompt::{idempotency_key, split_context},
};
use crate::host::{
    backend::CommandOrigin,
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    text_stream::ends_reply,
    user::User,
};

/// How many user messages in a row one request can add.
const MAX_NEW_MESSAGES: usize = 256;

/// A session as a request finds it.
pub struct History {
    pub snapshot: Snapshot,
    /// The events up to the snapshot, each with the journal's cursor after it.
    pub events: Vec<(Event, u64)>,
    pub progress: Progress,
}

impl History {
    pub async fn read(
        host: &SessionHost,
        user: &User,
        info: &SessionInfo,
    ) -> Result<Self, ApiError> {
        let snapshot = host.snapshot(&user.name, info).await?;
        let mut events = read_events(host, user, info, 0..snapshot.cursor()).await?;
        let mut progress = Progress::default();
        events.retain(|(event, _)| {
            let is_in_foreground = progress.is_in_foreground(event);
            if is_in_foreground {
                progress.apply(event);
            }
            is_in_foreground
        });
        Ok(Self { snapshot, events, progress })
    }

    /// Returns the user's latest messages, as far back as the session has not had them.
    pub fn new_messages<'a>(
        &self,
        input: &'a RunAgentInput,
        user: &User,
    ) -> Result<Vec<&'a Message>, ApiError> {
        let mut new = Vec::new();
        for message in input.messages.iter().rev() {
            match message.role {
                Role::User | Role::Assistant if self.progress.has_made(message) => break,
                Role::Assistant if !new.is_empty() => break,
                Role::User if self.received_at(message, user).is_some() => break,
                Role::User if new.len() == MAX_NEW_MESSAGES => {
                    let message = format!("a request may add {MAX_NEW_MESSAGES} messages");
                    return Err(ApiError::new(ErrorCode::TooLarge, message));
                }
                Role::User => new.push(message),
                _ => {}
            }
        }
        new.reverse();
        Ok(new)
    }

    fn received_at(&self, message: &Message, user: &User) -> Option<u64> {
        let key = idempotency_key(message);
        self.snapshot.received_at(&CommandOrigin { user, idempotency_key: Some(&key) }.to_sender())
    }

    /// Returns the context that the model was told last, if it still has it.
    pub fn told_context(&self) -> Option<&str> {
        for (event, _) in self.events.iter().rev().filter(|(event, _)| event.parent.is_none()) {
            match &event.kind {
                EventKind::Prompted { text, .. } | EventKind::Steered { text, .. } => {
                    if let (_, Some(context)) = split_context(text) {
                        return Some(context);
                    }
                }
                // After each of these, the message with the context may not be sent to the model.
                EventKind::Compacted { .. } | EventKind::Withdrawn { .. } => return None,
                EventKind::RunFinished(outcome)
                    if !outcome.unsent.is_empty()
                        || matches!(outcome.status, RunStatus::Failed | RunStatus::Halted) =>
                {
                    return None;
                }
                _ => {}
            }
        }
        None
    }

    /// Returns the cursor up to which the front end has had the events, as far as its request shows.
    pub fn seen_up_to(
        &self,
        input: &RunAgentInput,
        conversation: &Conversation,
        user: &User,
        has_new_message: bool,
    ) -> Option<u64> {
        let last = |role: Role| input.messages.iter().rposition(|message| message.role == role);
        let (last_prompt, last_reply) = (last(Role::User), last(Role::Assistant));

        // A front end that gives replies ids of its own would take every earlier reply for new.
        let has_own_ids = last_reply.is_some_and(|at| !self.progress.has_made(&input.messages[at]));
        if has_own_ids && (has_new_message || last_reply > last_prompt) {
            return Some(self.snapshot.cursor());
        }
        let prompt = last_prompt.and_then(|at| self.received_at(&input.messages[at], user));
        prompt.max(self.last_event_held(input, conversation))
    }

    /// Finds the last event of which the request has a trace.
    fn last_event_held(&self, input: &RunAgentInput, conversation: &Conversation) -> Option<u64> {
        let mut answered: HashSet<&str> =
            input.resume().iter().map(|entry| &*entry.interrupt_id).collect();
        let mut progress = Progress::default();
        let mut last = None;
        for (event, cursor) in &self.events {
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
                EventKind::CallFinished { call, .. } => {
                    conversation.has_message(&ids::result(call.id))
                }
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
}

/// Reads stored events, with the prompts. One text delta holds a whole reply.
pub async fn read_events(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
    cursors: Range<u64>,
) -> Result<Vec<(Event, u64)>, ApiError> {
    let account = host.account(&user.name);
    let _guard = account.read_lock.lock().await;
    let mut replay = host.runtime.replay(info.id, cursors)?.with_prompts();
    let mut events = Vec::new();
    while let Some(event) = replay.next().await {
        if let EventKind::Error { message, .. } = event.kind {
            return Err(StoreError::failed(message).into());
        }
        events.push((event, replay.cursor()));
    }
    Ok(events)
}
