//! Compares a request's messages with the session's journal, to find those that are new.

use std::ops::Range;

use haltable::{
    Event, EventKind, RunStatus, Sender,
    store::{SessionInfo, Snapshot, StoreError},
};

use super::{
    ids,
    input::{Message, Role, RunAgentInput},
    progress::Progress,
    prompt::{Content, idempotency_key, split_context},
};
use crate::host::{
    backend::CommandOrigin,
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    user::User,
};

/// How many user messages in a row one request can add.
pub const MAX_NEW_MESSAGES: usize = 256;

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
                // Such a reply may also be from a session of this thread that has been deleted.
                Role::Assistant if ids::is_made_by_service(&message.id) => break,
                Role::Assistant if !new.is_empty() || self.progress.has_made(message) => break,
                Role::User if self.is_unedited_prompt(message) => break,
                Role::User if self.snapshot.has_received(&sender_of(message, user)) => break,
                // A message that its user has stopped is sent again only if it is the last.
                Role::User if !new.is_empty() && self.was_stopped(message, user) => break,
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

    /// Returns the cursor at which the session last accepted a message.
    pub fn received_at(&self, message: &Message, user: &User) -> Option<u64> {
        self.snapshot.received_at(&sender_of(message, user))
    }

    /// Whether a message is a prompt that the service has sent the front end, with the same words.
    fn is_unedited_prompt(&self, message: &Message) -> bool {
        let is_same = |(event, cursor): &(Event, u64)| match (&event.kind, event.run) {
            (EventKind::Prompted { text, .. } | EventKind::Steered { text, .. }, Some(run)) => {
                message.id == ids::prompt(run, *cursor)
                    && Content::of(&[message]).is_ok_and(|it| it.text == split_context(text).0)
            }
            _ => false,
        };
        self.progress.has_made(message) && self.events.iter().any(is_same)
    }

    /// Whether a cancel or a halt dropped a message before the model got it, and not a failure.
    fn was_stopped(&self, message: &Message, user: &User) -> bool {
        let Some(received) = self.received_at(message, user) else { return false };
        let mut later = self.events.iter().filter(|(_, cursor)| *cursor > received);
        let is_stop = later.find_map(|(event, _)| match &event.kind {
            EventKind::Withdrawn { .. } => Some(true),
            EventKind::RunFinished(outcome) if !outcome.unsent.is_empty() => {
                Some(matches!(outcome.status, RunStatus::Cancelled | RunStatus::Halted))
            }
            _ => None,
        });
        // Otherwise the message is so old that the session has forgotten its key.
        is_stop.unwrap_or(true)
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
}

fn sender_of(message: &Message, user: &User) -> Sender {
    CommandOrigin { user, idempotency_key: Some(&idempotency_key(message)) }.to_sender()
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
