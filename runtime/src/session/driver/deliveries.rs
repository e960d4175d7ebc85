//! Delivers the envelopes in the session's outbox, and takes those that other sessions deliver.
//!
//! One envelope at a time is on its way to each receiver, so that messages keep their order.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Driver;
use crate::{
    journal::{Delivery, Envelope, EnvelopeKey},
    machine::{Input, RECALL_TIMEOUT},
    protocol::{MessageId, SessionId},
    session::messages::{ReplyTx, SessionMsg},
    sys::{backoff::backoff, clock::to_millis},
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// How long a closing session waits for a message or an answer to arrive. One that has not arrived
/// stays in the outbox.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Deliveries {
    /// The receivers to which an envelope is on its way, or is to be sent again.
    routes: Vec<Route>,
    /// The replies to senders that have recalled a message, which wait for the end of its run.
    held_recalls: Vec<(MessageId, ReplyTx<Delivery>)>,
}

struct Route {
    receiver: SessionId,
    /// The attempt that is in progress.
    task: Option<AbortOnDropHandle<()>>,
    /// How many attempts in a row have failed.
    failures: u32,
    /// When the next attempt is due, in milliseconds since the Unix epoch.
    retry_at: u64,
}

impl Deliveries {
    /// Whether no envelope is on its way.
    pub fn is_idle(&self) -> bool {
        self.routes.iter().all(|route| route.task.is_none())
    }

    pub fn next_retry(&self) -> Option<u64> {
        self.routes.iter().filter(|route| route.task.is_none()).map(|route| route.retry_at).min()
    }

    pub fn end_attempt(&mut self, receiver: SessionId, has_succeeded: bool, now: u64) {
        if has_succeeded {
            self.routes.retain(|route| route.receiver != receiver);
        } else if let Some(route) = self.routes.iter_mut().find(|route| route.receiver == receiver)
        {
            let delay = backoff(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, route.failures);
            route.task = None;
            route.failures = route.failures.saturating_add(1);
            route.retry_at = now + to_millis(delay);
        }
    }

    /// Removes a receiver's route if an attempt may start on it, and returns its failures so far.
    fn take_route(&mut self, envelope: &Envelope, now: u64) -> Option<u32> {
        let Some(index) = self.routes.iter().position(|route| route.receiver == envelope.to) else {
            return Some(0);
        };
        let route = &self.routes[index];
        (route.task.is_none() && route.retry_at <= now)
            .then(|| self.routes.swap_remove(index).failures)
    }
}

/// Sending.
impl Driver {
    /// Starts to deliver the envelopes that the store has.
    pub(super) fn start_deliveries(&mut self) {
        if !self.is_loaded() || !self.journal.is_idle() || self.journal.failure().is_some() {
            return;
        }
        let outbox = &self.state.outbox;
        self.deliveries.routes.retain(|route| {
            route.task.is_some() || outbox.envelopes().any(|envelope| envelope.to == route.receiver)
        });

        for envelope in outbox.envelopes() {
            let Some(router) = self.effects.router() else { return };
            let now = self.effects.clock.millis();
            let Some(failures) = self.deliveries.take_route(envelope, now) else { continue };

            let (receiver, key) = (envelope.to, envelope.key());
            let attempt = router.deliver(envelope.clone());
            let cancel_scope = self.cancel_scope.clone();
            let addr = self.effects.addr();
            let task = tokio::spawn(async move {
                let closing_timeout = async {
                    cancel_scope.cancelled().await;
                    let is_recall = matches!(key, EnvelopeKey::Recall(_));
                    sleep(if is_recall { RECALL_TIMEOUT } else { CLOSING_TIMEOUT }).await;
                };
                let mut report = tokio::select! {
                    biased;
                    result = attempt => result
                        .inspect_err(|error| tracing::debug!(%error, %receiver, "a delivery failed"))
                        .ok(),
                    () = closing_timeout => None,
                };
                // A full inbox ends the waits for its session, and is otherwise a failed attempt.
                if let Some(full) = report.take_if(|report| *report == Delivery::Full) {
                    addr.send(SessionMsg::Input(Input::Delivered(key, full)));
                }
                addr.send(SessionMsg::DeliveryEnded(receiver, key, report));
            });

            let task = Some(AbortOnDropHandle::new(task));
            self.deliveries.routes.push(Route { receiver, task, failures, retry_at: now });
        }
    }

    pub(super) fn on_delivery_ended(&mut self, key: EnvelopeKey, report: Option<Delivery>) {
        let input = match (key, report) {
            (key, Some(delivery)) => Input::Delivered(key, delivery),
            // The recall is sent again, but the stop does not wait for that.
            (EnvelopeKey::Recall(message), None) => Input::RecallUnconfirmed(message),
            (_, None) => return,
        };
        let _ = self.step(input);
    }

    /// After a failed write no recall can be sent, so stopping work must not wait for its reports.
    pub(super) fn give_up_recalls_if_failed(&mut self) {
        if self.journal.failure().is_none() {
            return;
        }
        let recalls: Vec<_> = self.state.outbox.pending_recalls().collect();
        for (message, _) in recalls {
            let _ = self.step(Input::RecallUnconfirmed(message));
        }
    }
}

/// Receiving.
impl Driver {
    pub(super) fn receive_envelope(&mut self, envelope: Box<Envelope>, reply: ReplyTx<Delivery>) {
        let key = envelope.key();
        let delivery = self.state.delivery_of(&envelope, self.now());
        let result = self.check_accepts_work().and_then(|()| self.step(Input::Receive(envelope)));
        match key {
            EnvelopeKey::Recall(id) if result.is_ok() && self.state.inbox.is_answering(id) => {
                self.deliveries.held_recalls.retain(|(_, reply)| !reply.is_closed());
                self.deliveries.held_recalls.push((id, reply));
            }
            _ => self.reply_when_written(reply, result.map(|()| delivery)),
        }
    }

    /// Reports on the recalls whose runs have now stopped.
    pub(super) fn answer_recalls(&mut self) {
        let inbox = &self.state.inbox;
        let held = &mut self.deliveries.held_recalls;
        let answered: Vec<_> = held.extract_if(.., |(id, _)| !inbox.is_answering(*id)).collect();
        for (_, reply) in answered {
            self.reply_when_written(reply, Ok(Delivery::TooLate));
        }
    }
}
