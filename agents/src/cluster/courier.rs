//! Carries the envelopes that sessions exchange, through the command queue.

use std::time::Duration;

use futures::future::BoxFuture;
use haltable::{
    __private::{Courier, Delivery, Envelope},
    Error,
    store::StoreError,
};
use serde_json::json;
use tokio_util::task::TaskTracker;

use super::{
    command_queue::{CommandAck, QueuedCommand},
    command_sender::CommandSender,
};
use crate::host::digest::uuid_from;

/// How long one attempt lasts. It is much shorter than the envelope's time in the queue, so that a
/// sender can give up its slot to a receiver that finds no other.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct QueueCourier {
    sender: CommandSender,
    attempts: TaskTracker,
}

impl QueueCourier {
    pub fn new(sender: CommandSender) -> Self {
        Self { sender, attempts: TaskTracker::new() }
    }

    /// Whether an envelope is on its way.
    pub fn is_busy(&self) -> bool {
        !self.attempts.is_empty()
    }

    async fn attempt(&self, envelope: Envelope) -> Result<Delivery, StoreError> {
        let Self { sender, attempts } = self;
        let _attempt = attempts.token();
        let receiver = envelope.to;
        // A deleted session needs no worker to say so.
        sender.cluster.sessions.get(receiver).await?.ok_or(StoreError::NotFound)?;

        // Each attempt has the same id, so it finds an acknowledgement that came after the last.
        let envelope = json!(envelope).to_string();
        let id = uuid_from(&envelope);
        let command = QueuedCommand::Deliver { envelope };
        let ack = sender.send(id, receiver, &command, ATTEMPT_TIMEOUT).await?;
        let ack = ack.ok_or_else(|| StoreError::failed("no worker took the envelope in time"))?;
        sender.cluster.commands.remove(id).await?;

        match ack {
            CommandAck::Delivered(delivery) => Ok(delivery),
            CommandAck::SessionNotFound => Err(StoreError::NotFound),
            CommandAck::Failed => Err(StoreError::Damaged("its worker cannot read it".into())),
            CommandAck::Refused(_) | CommandAck::Accepted(_) => {
                Err(StoreError::failed("the receiver's worker did not take the envelope"))
            }
        }
    }
}

impl Courier for QueueCourier {
    fn deliver(&self, envelope: Envelope) -> BoxFuture<'_, Result<Delivery, Error>> {
        Box::pin(async move { Ok(self.attempt(envelope).await?) })
    }
}
