//! Streams a session's events at a frontend, from the journal and from the worker's live updates.
//!
//! Updates can be lost, but text cannot. The worker resends the start of a reply on request, and
//! the journal has every finished reply in full. Of a running call's output, the worker resends the
//! tail.

use std::{mem, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use haltable::{Error, Event, EventKind, Events, Runtime, SessionId, store::StoreError};
use tokio::time::Instant;

use super::delivered::{Delivered, TextStatus};
use crate::{
    cluster::{
        notice::{SessionUpdate, WorkerSignal},
        pubsub::{PubSub, Received, Subscription},
        session_table::SessionTable,
    },
    host::backend::{EventStream, SubscribeOptions},
};

/// The least time between two requests for what a subscriber has missed.
const RESEND_INTERVAL: Duration = Duration::from_secs(1);

/// A subscription to a session that runs on a worker.
pub struct RemoteSubscription {
    session: SessionId,
    options: SubscribeOptions,
    runtime: Runtime,
    sessions: SessionTable,
    pubsub: Arc<PubSub>,
    updates: Subscription,
    /// The journal's length when the subscription started. Entries before that are past events.
    backlog_end: u64,
    /// The journal entries that are known to exist, and have not been read yet.
    replay: Option<Events>,
    /// The update that is applied once `replay` has been read.
    pending_update: Option<SessionUpdate>,
    resend_requested_at: Option<Instant>,
    delivered: Delivered,
}

impl RemoteSubscription {
    pub async fn start(
        session: SessionId,
        options: SubscribeOptions,
        runtime: Runtime,
        sessions: SessionTable,
        pubsub: Arc<PubSub>,
    ) -> Result<Self, Error> {
        // Subscribing comes before the journal's length is read, so that nothing falls in between.
        let updates = pubsub.subscribe(session.uuid());
        let mut subscription = Self {
            session,
            options,
            runtime,
            sessions,
            pubsub,
            updates,
            backlog_end: 0,
            replay: None,
            pending_update: None,
            resend_requested_at: None,
            delivered: Delivered::default(),
        };

        let journal_len = subscription.resync().await?;
        subscription.backlog_end = journal_len;
        subscription.delivered.cursor = subscription.options.cursor.min(journal_len);
        subscription.replay_up_to(journal_len)?;
        Ok(subscription)
    }

    /// Returns the events as a stream. An error ends the stream, and the client then reconnects.
    pub fn into_stream(self) -> EventStream {
        let next =
            async |mut subscription: Self| Some((subscription.next().await.ok()?, subscription));
        stream::unfold(self, next).boxed()
    }

    async fn next(&mut self) -> Result<(Event, u64), Error> {
        loop {
            if let Some(ready) = self.delivered.pop() {
                return Ok(ready);
            }
            if let Some(replay) = self.replay.take() {
                self.read_journal_event(replay).await?;
            } else if let Some(update) = self.pending_update.take() {
                self.apply_update(update).await;
            } else {
                self.wait_for_update().await?;
            }
        }
    }

    /// Reads one event from `replay`, which is put back unless it has ended.
    async fn read_journal_event(&mut self, mut replay: Events) -> Result<(), Error> {
        let is_in_backlog = replay.cursor() < self.backlog_end;
        let _guard = if is_in_backlog { Some(self.options.read_lock.lock().await) } else { None };

        match replay.next().await {
            Some(Event { kind: EventKind::Error { message, .. }, .. }) => {
                return Err(StoreError::failed(message).into());
            }
            Some(event) => {
                if let EventKind::CallStarted { call, .. } = &event.kind
                    && replay.cursor() > self.backlog_end
                {
                    self.delivered.follow_call(call.id);
                }
                self.delivered.push_journal_event(event, replay.cursor());
                self.replay = Some(replay);
            }
            None => self.delivered.cursor = replay.cursor(),
        }
        Ok(())
    }

    async fn apply_update(&mut self, update: SessionUpdate) {
        let status = self.delivered.push_update(update);
        let may_request = self.resend_requested_at.is_none_or(|at| at.elapsed() > RESEND_INTERVAL);
        if (status == TextStatus::StartMissing || self.delivered.needs_tails) && may_request {
            self.resend_requested_at = Some(Instant::now());
            self.request_resend().await;
        }
    }

    async fn wait_for_update(&mut self) -> Result<(), Error> {
        let journal_len = match self.updates.next::<SessionUpdate>().await {
            Received::Notice(update) => self.pending_update.insert(update).journal_len,
            Received::Gap => self.resync().await?,
        };
        self.replay_up_to(journal_len)
    }

    /// Makes up for updates that were not received: asks the worker, if there is one, for the
    /// replies that are streaming and the calls' tails, and returns the journal's length.
    async fn resync(&mut self) -> Result<u64, Error> {
        let row = self.sessions.get(self.session).await?.ok_or(StoreError::NotFound)?;
        if row.has_owner {
            self.delivered.lose_output();
            self.request_resend().await;
        }
        Ok(row.journal_len)
    }

    async fn request_resend(&mut self) {
        self.pubsub.publish(self.session.uuid(), &WorkerSignal::ResendText).await;
        if mem::take(&mut self.delivered.needs_tails) {
            self.pubsub.publish(self.session.uuid(), &WorkerSignal::SendTails).await;
        }
    }

    fn replay_up_to(&mut self, journal_len: u64) -> Result<(), Error> {
        let cursor = self.delivered.cursor;
        if journal_len > cursor {
            let mut replay = self.runtime.replay(self.session, cursor..journal_len)?;
            if self.options.with_prompts {
                replay = replay.with_prompts();
            }
            self.replay = Some(replay);
        }
        Ok(())
    }
}
