//! Receiving outside events and other sessions' messages, and answering those messages.

use std::time::Duration;

use serde_json::Value;

use crate::{
    journal::{Delivery, EntryKind, Envelope, EnvelopeBody, InboxContent, InboxItem, PeerMessage},
    machine::{
        InputError, Machine, State,
        state::{Fate, content_bytes},
    },
    protocol::{CallResult, CallStatus, MessageId, Outcome, RunId, RunStatus, SessionId},
    sys::clock::to_millis,
    text::{
        name::is_valid_name,
        truncate::{shorten, shrink},
    },
};

const MAX_NAME_BYTES: usize = 200;
/// The most that an event's data, a message or an answer can take.
pub(super) const MAX_ITEM_KIB: usize = 1024;
const MAX_ITEMS: usize = 1024;
const MAX_INBOX_BYTES: usize = 16 << 20;
/// How much of the inbox one run is given, so that a backlog does not overflow the model's context.
const BYTES_PER_RUN: usize = 64 * 1024;
/// What the line that introduces an item to the model takes, roughly.
const INTRODUCTION_BYTES: usize = 128;

impl State {
    /// Says what receiving an envelope at `now` comes to. The session reports that to the sender.
    pub fn delivery_of(&self, envelope: &Envelope, now: Duration) -> Delivery {
        match &envelope.body {
            EnvelopeBody::Message(_) if self.inbox.knows(envelope.id) => Delivery::Accepted,
            EnvelopeBody::Message(message) => {
                let is_postponed = self.postponed_until(Some(&message.chain)) > to_millis(now);
                if message.waits && is_postponed {
                    Delivery::Refused("the budget for its run is spent; try again tomorrow".into())
                } else if self.inbox_has_room(message.text.len()) {
                    Delivery::Accepted
                } else {
                    Delivery::Full
                }
            }
            EnvelopeBody::Recall if self.inbox.fate(envelope.id) == Some(Fate::Taken) => {
                Delivery::TooLate
            }
            EnvelopeBody::Recall | EnvelopeBody::Answer(_) => Delivery::Accepted,
        }
    }

    fn inbox_has_room(&self, bytes: usize) -> bool {
        let items = self.inbox.items();
        let used: usize = items.iter().map(|waiting| waiting.bytes).sum();
        items.len() < MAX_ITEMS && used + bytes <= MAX_INBOX_BYTES
    }
}

/// What comes in.
impl Machine<'_> {
    pub fn receive_event(
        &mut self,
        id: MessageId,
        name: String,
        data: Value,
    ) -> Result<(), InputError> {
        check_name(&name, "an event's name")?;
        let content = InboxContent::Event { name, data };
        let bytes = content_bytes(&content);
        if bytes > MAX_ITEM_KIB * 1024 {
            return Err(InputError::TooLarge { what: "the event's data", max_kib: MAX_ITEM_KIB });
        }
        if !self.state.inbox_has_room(bytes) {
            return Err(InputError::InboxFull);
        }

        self.record_for(RunId::NONE, EntryKind::Arrived(Box::new(InboxItem { id, content })));
        Ok(())
    }

    /// Takes an envelope from another session. One that has been received before changes nothing.
    pub fn receive(&mut self, envelope: Envelope) {
        let id = envelope.id;
        let is_accepted = self.state.delivery_of(&envelope, self.now) == Delivery::Accepted;
        match envelope.body {
            EnvelopeBody::Message(message) => {
                if is_accepted && !self.state.inbox.knows(id) {
                    let item = InboxItem { id, content: InboxContent::Message(message) };
                    self.record_for(RunId::NONE, EntryKind::Arrived(Box::new(item)));
                }
            }
            EnvelopeBody::Answer(result) => self.on_answer(id, result),
            EnvelopeBody::Recall => self.on_recall(id),
        }
    }

    /// Discards a message that its sender calls back. If the sender waited, its run is cancelled.
    fn on_recall(&mut self, id: MessageId) {
        let Some(answering) =
            self.state.inbox.answering.filter(|answering| answering.message == id)
        else {
            if self.state.inbox.fate(id).is_none() {
                self.record_for(RunId::NONE, EntryKind::Discarded(id));
            }
            return;
        };

        if !answering.is_recalled {
            self.record(EntryKind::Discarded(id));
            // Only this sender wants a stop, so the rest of the inbox is not held.
            self.stop_run_alone(RunStatus::Cancelled, String::new());
        }
        if self.state.is_interrupted() {
            self.abandon_run();
        }
    }
}

/// From the inbox to a run.
impl Machine<'_> {
    /// Gives `run` the items that have been held since a stop.
    pub fn take_held_items(&mut self, run: RunId) {
        let items = self.items_for_run(None);
        if !items.is_empty() {
            self.record_for(run, EntryKind::Taken(items));
        }
    }

    /// Chooses what a run is given: the held items, and then the item that is its `cause`. Events
    /// share a run, but each message has its own, because it has its own chain and answer.
    pub fn items_for_run(&self, cause: Option<&InboxItem>) -> Vec<MessageId> {
        let takes_events = cause.is_some_and(|item| item.message().is_none());
        let mut items = Vec::new();
        let mut bytes = 0;
        for waiting in self.state.inbox.items() {
            if waiting.is_held || (takes_events && waiting.item.message().is_none()) {
                bytes += waiting.bytes + INTRODUCTION_BYTES;
                if bytes > BYTES_PER_RUN && !items.is_empty() {
                    break;
                }
                items.push(waiting.item.id);
            }
        }

        items.extend(cause.filter(|_| !takes_events).map(|message| message.id));
        items
    }

    /// Keeps the inbox from starting a run after a cancel or a halt.
    pub fn hold_inbox(&mut self) {
        let reason = "The other session was stopped before it had seen the message.";
        self.reject_waiting_senders(|_| true, reason);
        if self.state.inbox.items().iter().any(|waiting| !waiting.is_held) {
            self.record_always(EntryKind::InboxHeld);
        }
    }

    /// Discards the messages in the inbox whose senders wait and that `applies` holds for. Each of
    /// those senders gets an error.
    pub fn reject_waiting_senders(&mut self, applies: impl Fn(&PeerMessage) -> bool, reason: &str) {
        let items = self.state.inbox.items().iter();
        let rejected: Vec<_> = items
            .filter_map(|waiting| Some((waiting.item.id, waiting.item.message()?)))
            .filter(|(_, message)| message.waits && applies(message))
            .map(|(id, message)| (id, message.from))
            .collect();
        for (id, sender) in rejected {
            self.record_always(EntryKind::Discarded(id));
            let text = format!("Error: The message gets no answer. {reason}");
            self.post_answer(id, sender, CallResult::new(CallStatus::Error, text));
        }
    }

    /// Gives an error to every sender that waits, because nothing can run the session. A run that
    /// has begun is kept, and its answer goes to nobody.
    pub fn turn_away_senders(&mut self, cause: &str) {
        let reason = format!("The other session cannot run, because {cause}.");
        self.reject_waiting_senders(|_| true, &reason);

        let answering = self.state.inbox.answering;
        let Some(answering) = answering.filter(|answering| !answering.is_recalled) else { return };
        self.record_always(EntryKind::Discarded(answering.message));
        let text = format!(
            "Error: The message gets no answer. {reason} It may have had effects, and may go on later."
        );
        let result = CallResult::new(CallStatus::Error, text);
        self.post_answer(answering.message, answering.sender, result);
    }

    /// Sends the outcome of the run that is ending to the session that waits for it, if one does.
    pub fn answer_sender(&mut self, outcome: &Outcome) {
        let answering = self.state.inbox.answering;
        let Some(answering) = answering.filter(|answering| !answering.is_recalled) else { return };

        let max_bytes = MAX_ITEM_KIB * 1024;
        let text = shorten(&outcome.text, max_bytes);
        let result = if outcome.status == RunStatus::Completed {
            let mut data =
                if outcome.data.is_null() { (*text).into() } else { outcome.data.clone() };
            shrink(&mut data, max_bytes);
            let output = if text.is_empty() { "(no answer)" } else { &text };
            CallResult { data, ..CallResult::new(CallStatus::Ok, output) }
        } else {
            let status = outcome.status;
            let output = format!(
                "Error: The other session's run ended as \"{status}\", and may have had effects. {text}"
            );
            CallResult::new(CallStatus::Error, output.trim_end())
        };
        self.post_answer(answering.message, answering.sender, result);
    }

    fn post_answer(&mut self, id: MessageId, to: SessionId, result: CallResult) {
        self.post(Envelope { id, to, body: EnvelopeBody::Answer(result) });
    }
}

/// Checks a name that is shown to the model and to people. `what` says whose name it is.
pub(super) fn check_name(name: &str, what: &'static str) -> Result<(), InputError> {
    if !is_valid_name(name, MAX_NAME_BYTES) {
        return Err(InputError::InvalidName { what, max_bytes: MAX_NAME_BYTES });
    }
    Ok(())
}
