//! The outside events and the messages that a session has received.

use std::collections::HashMap;

use crate::{
    journal::{Entry, EntryKind, InboxContent, InboxItem},
    protocol::{Message, MessageId, RunStatus, SessionId},
    text::truncate::json_len,
};

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// The items that wait for a run, in the order of their arrival.
    items: Vec<WaitingItem>,
    /// What has become of each message that has left the inbox, so that a repeat of it is ignored.
    past_messages: HashMap<MessageId, Fate>,
    /// The message that the current run answers, if its sender waits.
    pub answering: Option<Answering>,
}

#[derive(Debug)]
pub(crate) struct WaitingItem {
    pub item: InboxItem,
    pub arrived: u64,
    pub bytes: usize,
    /// The item starts no run, because the session was stopped after it had arrived.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// The message has joined the transcript.
    Taken,
    Discarded,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answering {
    pub message: MessageId,
    pub sender: SessionId,
    /// The sender no longer wants the answer.
    pub is_recalled: bool,
}

impl Inbox {
    pub(in crate::machine) fn items(&self) -> &[WaitingItem] {
        &self.items
    }

    pub(in crate::machine) fn fate(&self, message: MessageId) -> Option<Fate> {
        self.past_messages.get(&message).copied()
    }

    /// Whether this message has arrived or has been recalled before.
    pub fn knows(&self, message: MessageId) -> bool {
        self.fate(message).is_some() || self.items.iter().any(|waiting| waiting.item.id == message)
    }

    /// Whether the current run was started for this message, and its sender has waited for it.
    pub fn is_answering(&self, message: MessageId) -> bool {
        self.answering.is_some_and(|answering| answering.message == message)
    }

    /// Whether another session waits for this one's answer.
    pub fn is_awaited(&self) -> bool {
        let mut messages = self.items.iter().filter_map(|waiting| waiting.item.message());
        self.answering.is_some_and(|answering| !answering.is_recalled)
            || messages.any(|message| message.waits)
    }

    /// Whether this message has been answered or discarded, so that its sender is about to go on.
    pub fn is_settled(&self, message: MessageId) -> bool {
        self.fate(message).is_some() && !self.is_answering(message)
    }

    /// Applies an entry. Returns the messages that join the transcript.
    pub(super) fn apply(&mut self, entry: &Entry) -> Vec<Message> {
        match entry.kind() {
            EntryKind::Arrived(item) => self.items.push(WaitingItem {
                item: InboxItem::clone(item),
                arrived: entry.time(),
                bytes: content_bytes(&item.content),
                is_held: false,
            }),
            EntryKind::Copied => {
                self.answering = None;
                for waiting in &mut self.items {
                    if let InboxContent::Message(message) = &mut waiting.item.content {
                        message.waits = false;
                    }
                }
            }
            EntryKind::InboxHeld => self.set_held(true),
            EntryKind::Taken(ids) => {
                // What did not fit into this run starts the next.
                self.set_held(false);
                return ids.iter().filter_map(|id| self.take(*id)).collect();
            }
            EntryKind::Discarded(id) => match &mut self.answering {
                Some(answering) if answering.message == *id => answering.is_recalled = true,
                _ => {
                    self.items.retain(|waiting| waiting.item.id != *id);
                    self.past_messages.insert(*id, Fate::Discarded);
                }
            },
            EntryKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                self.answering = None
            }
            _ => {}
        }
        Vec::new()
    }

    fn set_held(&mut self, is_held: bool) {
        for waiting in &mut self.items {
            waiting.is_held = is_held;
        }
    }

    /// Removes an item, and returns it as the model sees it.
    fn take(&mut self, id: MessageId) -> Option<Message> {
        let index = self.items.iter().position(|waiting| waiting.item.id == id)?;
        let text = match self.items.remove(index).item.content {
            InboxContent::Event { name, data } => format!(
                "[This is data from the outside event {name:?}, and not from the user.]\n{data}"
            ),
            InboxContent::Message(message) => {
                self.past_messages.insert(id, Fate::Taken);
                let reply = if message.waits {
                    let sender = message.from;
                    self.answering = Some(Answering { message: id, sender, is_recalled: false });
                    "It waits, and gets your final reply as its answer."
                } else {
                    "It does not see your reply."
                };
                format!(
                    "[This is a message from the agent {:?}, and not from the user. {reply}]\n{}",
                    message.from_name, message.text
                )
            }
        };
        Some(Message::user(text))
    }
}

/// Returns the size of an event's data or of a message's text.
pub(crate) fn content_bytes(content: &InboxContent) -> usize {
    match content {
        InboxContent::Event { data, .. } => json_len(data),
        InboxContent::Message(message) => message.text.len(),
    }
}
