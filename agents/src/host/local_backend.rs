//! The backend of a service on one machine, whose sessions run in its own process.

use std::{future::poll_fn, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};
use haltable::{Command, Error, Event, Events, RunId, Session, SessionId, store::SessionInfo};
use tokio::sync::Mutex;

use super::{
    backend::{Backend, CommandOrigin, EventStream, SubscribeOptions},
    error::ApiError,
    session_host::SessionHost,
};

pub struct LocalBackend {
    host: Arc<SessionHost>,
}

impl LocalBackend {
    pub fn new(host: Arc<SessionHost>) -> Self {
        Self { host }
    }

    async fn open(&self, info: &SessionInfo) -> Result<Session, Error> {
        self.host.open(&self.host.runtime, info).await
    }
}

impl Backend for LocalBackend {
    fn send<'a>(
        &'a self,
        info: &'a SessionInfo,
        origin: CommandOrigin<'a>,
        command: Command,
    ) -> BoxFuture<'a, Result<Option<RunId>, ApiError>> {
        Box::pin(async move {
            let session = self.open(info).await?;
            // A cancel must not wait for the store.
            if !matches!(command, Command::Cancel { .. }) {
                self.host.varying_tools.refresh(&self.host.runtime, info.id).await;
            }
            Ok(session.send_as(origin.to_sender(), command).await?)
        })
    }

    fn subscribe<'a>(
        &'a self,
        info: &'a SessionInfo,
        options: SubscribeOptions,
    ) -> BoxFuture<'a, Result<EventStream, ApiError>> {
        Box::pin(async move {
            let session = self.open(info).await?;
            Ok(LocalSubscription::new(session, options).into_stream())
        })
    }

    fn update_info(&self, info: SessionInfo) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            self.host.runtime.save(info).await?;
            Ok(())
        })
    }

    fn close(&self, session: SessionId) -> BoxFuture<'_, Result<(), ApiError>> {
        Box::pin(async move {
            self.host.runtime.close(session).await;
            Ok(())
        })
    }

    /// Does nothing, because closing the session has already ended its streams.
    fn on_deleted(&self, _: SessionId) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn drain(&self, timeout: Duration) -> BoxFuture<'_, ()> {
        Box::pin(self.host.runtime.drain(timeout))
    }

    fn is_shared(&self) -> bool {
        false
    }
}

/// A subscription to a session in this process.
struct LocalSubscription {
    /// The handle keeps the session open for as long as it has this subscriber.
    _session: Session,
    events: Events,
    /// The journal's length when the subscription started. Entries before that are past events.
    backlog_end: u64,
    read_lock: Arc<Mutex<()>>,
}

impl LocalSubscription {
    fn new(session: Session, options: SubscribeOptions) -> Self {
        let backlog_end = session.subscribe().cursor();
        let mut events = session.subscribe_from(options.cursor);
        if options.with_prompts {
            events = events.with_prompts();
        }
        Self { _session: session, events, backlog_end, read_lock: options.read_lock }
    }

    fn into_stream(self) -> EventStream {
        let next = async |mut subscription: Self| Some((subscription.next().await?, subscription));
        stream::unfold(self, next).boxed()
    }

    async fn next(&mut self) -> Option<(Event, u64)> {
        let is_in_backlog = self.events.cursor() < self.backlog_end;
        let mut guard = if is_in_backlog { Some(self.read_lock.lock().await) } else { None };

        let event = poll_fn(|context| {
            let polled = self.events.poll_next_unpin(context);
            // The backlog's last entries may yield no event, and the next event may be hours away,
            // so the lock is released as soon as the cursor has passed them.
            if self.events.cursor() >= self.backlog_end {
                drop(guard.take());
            }
            polled
        })
        .await?;
        Some((event, self.events.cursor()))
    }
}
