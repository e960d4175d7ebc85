//! Takes an envelope to its receiver, whether or not that session is open.

use std::{collections::HashSet, sync::Arc};

use futures::future::BoxFuture;

use super::{Runtime, hub::Hub};
use crate::{
    error::{Error, StoreError},
    journal::{Delivery, Envelope, EnvelopeBody},
    machine::State,
    protocol::{SessionId, SessionStatus},
    store::read_state,
};

/// Carries envelopes between the processes of a cluster.
pub trait Courier: Send + Sync + 'static {
    /// Passes the envelope to [`Session::deliver`](crate::Session::deliver) in the process that
    /// works on the receiver. After an error, the envelope is sent again.
    fn deliver(&self, envelope: Envelope) -> BoxFuture<'_, Result<Delivery, Error>>;
}

impl Runtime {
    /// Leaves the delivery of envelopes to a courier, and the waking of sessions to its cluster.
    #[doc(hidden)]
    #[must_use]
    pub fn with_courier(self, courier: impl Courier) -> Self {
        let _ = self.hub.courier.set(Box::new(courier));
        self
    }
}

impl Hub {
    pub async fn route(self: &Arc<Self>, envelope: Envelope) -> Result<Delivery, Error> {
        if let EnvelopeBody::Message(message) = &envelope.body
            && message.waits
            && self.closes_cycle(&envelope, message.from).await?
        {
            let reason = "that session is waiting for this one, so both would wait for ever; \
                answer first, or send without waiting";
            return Ok(Delivery::Refused(reason.into()));
        }

        let result = match self.courier.get() {
            Some(courier) => courier.deliver(envelope).await,
            None => self.deliver_here(envelope).await,
        };
        match result {
            Err(Error::Store(StoreError::NotFound)) => {
                Ok(Delivery::Refused("that session has been deleted".into()))
            }
            Err(Error::Store(StoreError::Damaged(_))) => {
                Ok(Delivery::Refused("that session is damaged".into()))
            }
            result => result,
        }
    }

    /// Whether the envelope's receiver waits for its sender, directly or through other sessions.
    ///
    /// A wait is in its sender's journal before it is checked. So of two waits that close a cycle
    /// at the same time, at least one sees the other.
    async fn closes_cycle(&self, envelope: &Envelope, sender: SessionId) -> Result<bool, Error> {
        let mut seen = HashSet::new();
        let mut waits = vec![(envelope.id, envelope.to)];
        while let Some((message, receiver)) = waits.pop() {
            let Some(state) = self.state_if_waiting(receiver).await? else { continue };
            // The first message is a repeat if it is known. A later one may have been answered.
            let is_over = if message == envelope.id {
                state.inbox.knows(message)
            } else {
                state.inbox.is_settled(message)
            };
            if is_over {
                continue;
            }
            if receiver == sender {
                return Ok(true);
            }
            if seen.insert(receiver) {
                waits.extend(state.outbox.awaited());
            }
        }
        Ok(false)
    }

    async fn state_if_waiting(&self, id: SessionId) -> Result<Option<State>, Error> {
        let store = self.store()?;
        let read = async {
            match store.find(&id.to_string()).await? {
                Some(info) if info.status == SessionStatus::Waiting => {
                    Ok(Some(read_state(&**store, id).await?.0))
                }
                _ => Ok(None),
            }
        };
        match read.await {
            Err(StoreError::Damaged(_)) => Ok(None),
            result => Ok(result?),
        }
    }

    async fn deliver_here(self: &Arc<Self>, envelope: Envelope) -> Result<Delivery, Error> {
        loop {
            if let Some(session) = self.acquire(envelope.to).await {
                match session.deliver(envelope.clone()).await {
                    Err(Error::Closed) => continue,
                    result => return result,
                }
            }

            if let Some(delivery) = self.deliver_offline(envelope.clone()).await? {
                return Ok(delivery);
            }
        }
    }
}
