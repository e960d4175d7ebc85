//! The messages that a session has sent, and the envelopes that it has yet to deliver.

use std::{mem, time::Duration};

use crate::{
    journal::{Delivery, Entry, EntryKind, Envelope, EnvelopeBody, EnvelopeKey, SentMessage},
    protocol::{CallResult, CallStatus, Message, MessageId, RunStatus, SessionId},
    sys::clock::to_millis,
};

/// How long a stopping run waits for its recalls. It covers the default time that the receiver's
/// calls get to stop.
pub(crate) const RECALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// The envelopes that no receiver has confirmed, in the order in which they were posted.
    posted: Vec<Posted>,
    /// The messages of the runs that are still open.
    sent: Vec<Outgoing>,
    /// Notes on messages that were refused, which the model gets with its next request.
    notes: Vec<Message>,
}

#[derive(Debug)]
struct Posted {
    envelope: Envelope,
    time: u64,
}

/// A message that an open run has sent, and what has come of it.
#[derive(Debug)]
pub(crate) struct Outgoing {
    pub message: SentMessage,
    pub recall: Option<Recall>,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Recall {
    /// The receiver has until this time to report.
    Pending {
        expires: u64,
    },
    /// The receiver's model will never see the message.
    InTime,
    TooLate,
    Unconfirmed,
}

/// The result for the call that waits for a message's answer.
#[derive(Debug)]
pub(crate) struct Answer {
    pub result: CallResult,
    pub arrived: u64,
}

impl Outbox {
    /// Returns the envelopes in the order of their delivery.
    ///
    /// Answers and recalls come first. They end a wait, which a later message to the same session
    /// would otherwise take for a cycle.
    pub fn envelopes(&self) -> impl Iterator<Item = &Envelope> {
        let is_message = |envelope: &&Envelope| matches!(envelope.key(), EnvelopeKey::Message(_));
        let all = || self.posted.iter().map(|posted| &posted.envelope);
        all().filter(move |envelope| !is_message(envelope)).chain(all().filter(is_message))
    }

    pub(in crate::machine) fn is_empty(&self) -> bool {
        self.posted.is_empty() && self.sent.is_empty()
    }

    /// Returns when the oldest envelope was posted.
    pub(super) fn posted_since(&self) -> Option<u64> {
        self.posted.first().map(|posted| posted.time)
    }

    pub(in crate::machine) fn sent(&self) -> &[Outgoing] {
        &self.sent
    }

    pub(in crate::machine) fn find(&self, id: MessageId) -> Option<&Outgoing> {
        self.sent.iter().find(|outgoing| outgoing.message.id == id)
    }

    /// Returns the messages whose answers are awaited, each with its receiver.
    pub fn awaited(&self) -> impl Iterator<Item = (MessageId, SessionId)> {
        let is_awaited = |outgoing: &&Outgoing| {
            outgoing.message.call.is_some()
                && outgoing.answer.is_none()
                && outgoing.recall.is_none()
        };
        let awaited = self.sent.iter().filter(is_awaited);
        awaited.map(|outgoing| (outgoing.message.id, outgoing.message.to))
    }

    /// Returns the messages whose recalls have not been reported on, each with its expiry.
    pub fn pending_recalls(&self) -> impl Iterator<Item = (MessageId, u64)> {
        self.sent.iter().filter_map(|outgoing| match outgoing.recall? {
            Recall::Pending { expires } => Some((outgoing.message.id, expires)),
            _ => None,
        })
    }

    pub(super) fn take_notes(&mut self) -> Vec<Message> {
        mem::take(&mut self.notes)
    }

    /// Applies an entry of the session or of a descendant.
    pub(super) fn apply(&mut self, entry: &Entry) {
        let time = entry.time();
        match entry.kind() {
            EntryKind::Child { entry, .. } => self.apply(entry),
            EntryKind::Sent(message) => {
                let message = SentMessage::clone(message);
                self.sent.push(Outgoing { message, recall: None, answer: None });
            }
            EntryKind::Posted(envelope) => {
                // A recall holds even if its message never arrives, so that need not be sent.
                if let EnvelopeKey::Recall(id) = envelope.key() {
                    self.remove(EnvelopeKey::Message(id));
                    let expires = time.saturating_add(to_millis(RECALL_TIMEOUT));
                    self.set_recall(id, Recall::Pending { expires });
                }
                self.posted.push(Posted { envelope: Envelope::clone(envelope), time });
            }
            EntryKind::Delivered { envelope, delivery } => {
                match (*envelope, delivery) {
                    (EnvelopeKey::Message(id), Delivery::Refused(reason)) => {
                        self.refuse(id, reason, time)
                    }
                    (EnvelopeKey::Recall(id), Delivery::Accepted) => {
                        self.set_recall(id, Recall::InTime)
                    }
                    (EnvelopeKey::Recall(id), _) => self.set_recall(id, Recall::TooLate),
                    _ => {}
                }
                self.remove(*envelope);
            }
            EntryKind::Copied => self.leave_to_original(time),
            EntryKind::RecallUnconfirmed(id) => self.set_recall(*id, Recall::Unconfirmed),
            EntryKind::AnswerArrived { id, result } => {
                if let Some(outgoing) = self.find_mut(*id) {
                    let result = CallResult::clone(result);
                    outgoing.answer = Some(Answer { result, arrived: time });
                }
            }
            EntryKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                self.sent.retain_mut(|outgoing| {
                    outgoing.message.made_by.retain(|run| *run != entry.run());
                    !outgoing.message.made_by.is_empty()
                });
            }
            _ => {}
        }
    }

    /// Sees to it that the model learns that a message was refused.
    fn refuse(&mut self, id: MessageId, reason: &str, arrived: u64) {
        let text = format!("The message was not delivered: {reason}.");
        match self.find_mut(id) {
            Some(outgoing) if outgoing.message.call.is_some() => {
                let result = CallResult::new(CallStatus::Error, format!("Error: {text}"));
                outgoing.answer = Some(Answer { result, arrived });
            }
            _ => {
                let to_name = self.envelopes().find_map(|envelope| match &envelope.body {
                    EnvelopeBody::Message(message) if envelope.id == id => Some(&message.to_name),
                    _ => None,
                });
                let Some(to_name) = to_name else { return };
                let note = format!(
                    "[This is a note on your message to {to_name:?}, and not from the user.]\n{text}"
                );
                self.notes.push(Message::user(note));
            }
        }
    }

    /// Forgets a copy's messages, and ends its waits, since their answers go to the original.
    fn leave_to_original(&mut self, arrived: u64) {
        self.posted.clear();
        self.sent.retain(|outgoing| outgoing.message.call.is_some());
        for outgoing in &mut self.sent {
            let text = "Error: This session is a copy, and the answer goes to its original. \
                The other session may have acted on the message.";
            let result = CallResult::new(CallStatus::Error, text);
            outgoing.answer.get_or_insert(Answer { result, arrived });
            outgoing.recall = None;
        }
    }

    fn set_recall(&mut self, id: MessageId, recall: Recall) {
        if let Some(outgoing) = self.find_mut(id) {
            outgoing.recall = Some(recall);
        }
    }

    fn find_mut(&mut self, id: MessageId) -> Option<&mut Outgoing> {
        self.sent.iter_mut().find(|outgoing| outgoing.message.id == id)
    }

    fn remove(&mut self, key: EnvelopeKey) {
        self.posted.retain(|posted| posted.envelope.key() != key);
    }
}
