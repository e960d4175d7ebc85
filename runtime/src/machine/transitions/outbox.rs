//! Sending messages to other sessions, recalling them, and taking their answers.
//!
//! An envelope is in the journal before the driver delivers it, and stays in the outbox until its
//! receiver has stored it. The receiver ignores a repeat, so a crash on either side loses nothing
//! and repeats nothing.

use super::inbox::MAX_ITEM_KIB;
use crate::{
    journal::{Delivery, EntryKind, Envelope, EnvelopeBody, EnvelopeKey, PeerMessage, SentMessage},
    machine::{
        InputError, Machine, NewMessage, Target,
        state::{Outgoing, Recall},
    },
    protocol::{CallId, CallResult, CallStatus, MessageId, RunId, SessionId},
};

const MAX_UNDELIVERED: usize = 1024;
const MAX_MESSAGES_PER_RUN: usize = 4096;

impl Machine<'_> {
    /// Sends a message for a tool that works for the runs `made_by`. `call` waits for the answer.
    pub fn send_message(
        &mut self,
        message: NewMessage,
        mut made_by: Vec<RunId>,
        call: Option<CallId>,
    ) -> Result<(), InputError> {
        let NewMessage { id, from, from_name, to, to_name, text } = message;
        // A call that is repeated after a crash sends its message again.
        if self.state.outbox.find(id).is_some() {
            return Ok(());
        }
        self.check_message_to_send(&text)?;

        let chain = self.current_chain(made_by.first().copied().unwrap_or(RunId::NONE));
        // A background call can send when its run is over, and nothing can then recall the message.
        made_by.retain(|run| self.state.owner(Target::Run(*run)).is_some());
        if !made_by.is_empty() {
            let sent = SentMessage { id, to, to_name: to_name.clone(), made_by, call };
            self.record_always(EntryKind::Sent(Box::new(sent)));
        }

        let message = PeerMessage { from, from_name, to_name, text, waits: call.is_some(), chain };
        self.post(Envelope { id, to, body: EnvelopeBody::Message(message) });
        Ok(())
    }

    fn check_message_to_send(&self, text: &str) -> Result<(), InputError> {
        if text.trim().is_empty() {
            Err(InputError::EmptyText)
        } else if text.len() > MAX_ITEM_KIB * 1024 {
            Err(InputError::TooLarge { what: "the message", max_kib: MAX_ITEM_KIB })
        } else if self.state.outbox.envelopes().count() >= MAX_UNDELIVERED {
            Err(InputError::OutboxFull { max_messages: MAX_UNDELIVERED })
        } else if self.state.outbox.sent().len() >= MAX_MESSAGES_PER_RUN {
            Err(InputError::TooManyMessages { max_messages: MAX_MESSAGES_PER_RUN })
        } else {
            Ok(())
        }
    }

    pub fn post(&mut self, envelope: Envelope) {
        self.record_always(EntryKind::Posted(Box::new(envelope)));
    }

    pub fn on_delivered(&mut self, envelope: EnvelopeKey, delivery: Delivery) {
        // A message that was recalled while it was on its way has left the outbox already.
        let posted = self.state.outbox.envelopes().find(|posted| posted.key() == envelope);
        let Some(receiver) = posted.map(|posted| posted.to) else { return };
        match delivery {
            Delivery::Full => self.refuse_waits_for(receiver),
            delivery => self.record_always(EntryKind::Delivered { envelope, delivery }),
        }
    }

    /// Ends the waits whose messages have yet to reach a full inbox. The other messages stay in the
    /// outbox. A wait must not queue behind them, because there no check would see it close a cycle.
    fn refuse_waits_for(&mut self, receiver: SessionId) {
        let is_refused = |envelope: &&Envelope| {
            envelope.to == receiver
                && matches!(&envelope.body, EnvelopeBody::Message(message) if message.waits)
        };
        let refused = self.state.outbox.envelopes().filter(is_refused).map(Envelope::key);
        for envelope in refused.collect::<Vec<_>>() {
            let delivery = Delivery::Refused(InputError::InboxFull.to_string());
            self.record_always(EntryKind::Delivered { envelope, delivery });
        }
    }

    pub fn on_answer(&mut self, id: MessageId, result: CallResult) {
        if self.state.outbox.find(id).is_some_and(|outgoing| outgoing.answer.is_none()) {
            self.record_always(EntryKind::AnswerArrived { id, result: Box::new(result) });
        }
    }

    /// Calls back the messages that `applies` holds for, unless they have been answered.
    pub fn recall_messages(&mut self, applies: impl Fn(&Outgoing) -> bool) {
        let sent = self.state.outbox.sent().iter();
        let recalls: Vec<_> = sent
            .filter(|outgoing| outgoing.recall.is_none() && outgoing.answer.is_none())
            .filter(|outgoing| applies(outgoing))
            .map(|Outgoing { message, .. }| Envelope {
                id: message.id,
                to: message.to,
                body: EnvelopeBody::Recall,
            })
            .collect();
        for recall in recalls {
            self.post(recall);
        }
    }

    /// Calls back the messages whose answers `run` was waiting for.
    pub fn recall_awaited_messages(&mut self, run: RunId) {
        self.recall_messages(|Outgoing { message, .. }| {
            message.call.is_some() && message.made_by.contains(&run)
        });
    }

    /// Stops waiting for the report on a recall.
    pub fn give_up_recall(&mut self, id: MessageId) {
        if self.state.outbox.pending_recalls().any(|(pending, _)| pending == id) {
            self.record_always(EntryKind::RecallUnconfirmed(id));
        }
    }

    /// Brings the calls that wait for answers, in this session and its sub-agents, in line with
    /// their messages. Returns whether any call has got its result.
    pub fn settle_messages(&mut self) -> bool {
        let mut unwanted = Vec::new();
        let mut results = Vec::new();
        for outgoing in self.state.outbox.sent() {
            let Some(call) = outgoing.message.call else { continue };
            let pending = self.state.pending_call_in_tree(call);
            if pending.is_none_or(|pending| pending.is_cancelled || pending.is_done()) {
                unwanted.push(outgoing.message.id);
            }
            // An interrupted run gets its answers when it is resumed.
            let is_live = !self.state.is_interrupted() || self.is_in_background(Target::Call(call));
            if is_live && self.state.awaits_result(call) {
                results.extend(result_of(outgoing).map(|result| (call, result)));
            }
        }

        self.recall_messages(|outgoing| unwanted.contains(&outgoing.message.id));
        for (call, result) in &results {
            self.in_owner_of(*call, &|owner| owner.end_wait(*call, result.clone()));
        }
        !results.is_empty()
    }

    /// Whether `run` has recalled a message whose receiver has yet to report.
    pub fn awaits_recalls(&self, run: RunId) -> bool {
        self.state.outbox.sent().iter().any(|outgoing| {
            matches!(outgoing.recall, Some(Recall::Pending { .. }))
                && outgoing.message.made_by.contains(&run)
        })
    }

    /// Names the sessions that may be acting on a message which `run` has tried to call back.
    pub fn not_recalled(&self, run: RunId) -> Vec<String> {
        let is_unstopped = |outgoing: &&Outgoing| match outgoing.recall {
            None | Some(Recall::InTime) => false,
            // The run for a message whose sender waited has been stopped.
            Some(Recall::TooLate) => outgoing.message.call.is_none(),
            Some(Recall::Pending { .. } | Recall::Unconfirmed) => true,
        };
        let sent = self.state.outbox.sent().iter().filter(is_unstopped);
        let mut names: Vec<_> = sent
            .filter(|outgoing| outgoing.message.made_by.contains(&run))
            .map(|outgoing| outgoing.message.to_name.clone())
            .collect();
        names.sort();
        names.dedup();
        names
    }
}

/// Returns the result for the call that waits on a message, once there is one.
fn result_of(outgoing: &Outgoing) -> Option<CallResult> {
    if let Some(answer) = &outgoing.answer {
        return Some(answer.result.clone());
    }

    let (status, text) = match outgoing.recall? {
        Recall::Pending { .. } => return None,
        Recall::InTime => (CallStatus::Cancelled, "The other session never saw the message."),
        Recall::TooLate => {
            (CallStatus::Cancelled, "The other session was stopped, and may have had effects.")
        }
        Recall::Unconfirmed => (
            CallStatus::Unknown,
            "The other session could not be reached, and may go on until it learns of the cancel.",
        ),
    };
    Some(CallResult::new(status, format!("The wait was cancelled. {text}")))
}
