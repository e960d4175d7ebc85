//! Changes the journals of sessions that are not open, and delivers their outboxes. None of this
//! needs an agent, and none of it starts a run.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};

use super::{Runtime, hub::Hub};
use crate::{
    error::{Error, StoreError},
    journal::{Delivery, Entry, Envelope},
    machine::{self, Input, State},
    protocol::SessionId,
    store::{display_name, read_state},
    sys::clock::from_system_time,
};

/// How many of the sessions that are due are listed at a time.
const PAGE_SESSIONS: usize = 256;
/// How many reports on envelopes are written together.
const REPORTS_PER_WRITE: usize = 64;

/// For haltable's other crates. Each of these leaves a session alone while a process has it open.
#[doc(hidden)]
impl Runtime {
    /// How long a session's agent can be missing before those who wait for it get an error.
    pub const MISSING_AGENT_GRACE: Duration = Duration::from_secs(30);

    /// Stores an envelope in its receiver's journal.
    pub async fn deliver_offline(&self, envelope: Envelope) -> Result<Delivery, Error> {
        Ok(self.hub.deliver_offline(envelope).await?.ok_or(StoreError::Busy)?)
    }

    /// Ends a schedule, as the host's command would.
    pub async fn unschedule_offline(&self, id: SessionId, schedule: String) -> Result<(), Error> {
        let change = |state: &mut State, now| {
            record(state, now, Input::Unschedule(schedule)).map(|entries| (entries, ()))
        };
        Ok(self.hub.amend(id, change).await?.ok_or(StoreError::Busy)?)
    }

    /// Gives a session another name. Its journal is not read, so a damaged session can be renamed.
    pub async fn rename_offline(&self, id: SessionId, name: &str) -> Result<(), Error> {
        let store = self.store()?;
        // A claim would create a session that has been deleted.
        self.info(id).await?;
        let epoch = store.claim(id).await?;
        // The session's last writer may have changed its metadata until the claim.
        let renamed = async { self.save(self.info(id).await?.name(name)).await }.await;
        let _ = store.release(id, epoch).await;
        renamed.map(drop)
    }

    /// Delivers the outbox of a session that has no agent. With a `cause`, those who wait for the
    /// session first get that as an error. Returns whether another session still waits for it.
    pub async fn stand_in(&self, id: SessionId, cause: Option<String>) -> Result<bool, Error> {
        let (state, _) = read_state(&**self.store()?, id).await?;
        let mut is_awaited = state.inbox.is_awaited();
        if let Some(cause) = cause.filter(|_| is_awaited) {
            let change = move |state: &mut State, now| {
                Ok((machine::turn_away_senders(state, now, &cause), ()))
            };
            is_awaited = self.hub.amend(id, change).await?.is_none();
        } else if state.outbox.envelopes().next().is_none() {
            return Ok(is_awaited);
        }

        let sent = self.hub.deliver_outbox(id).await?;
        Ok(is_awaited || !sent.failures.is_empty())
    }

    /// Delivers what this user's sessions have left in their outboxes, as far as that is possible
    /// now. A program that wakes no sessions calls this before it opens one.
    pub async fn deliver_outboxes(&self, user: Option<&str>) -> Result<(), Error> {
        // A recall can stop a run that has messages of its own to recall.
        while self.deliver_due_outboxes(user).await? {}
        Ok(())
    }

    /// Names the sessions for which a session has undelivered envelopes.
    pub async fn unreached_sessions(&self, id: SessionId) -> Result<Vec<String>, Error> {
        if self.info(id).await?.wakes.is_none() {
            return Ok(Vec::new());
        }
        let mut receivers = self.hub.peek_outbox(id).await?;
        receivers.sort_unstable();
        receivers.dedup();

        let mut names = Vec::new();
        for receiver in receivers {
            names.push(self.name_of(receiver).await);
        }
        Ok(names)
    }
}

impl Runtime {
    /// Returns whether any envelope was delivered.
    async fn deliver_due_outboxes(&self, user: Option<&str>) -> Result<bool, Error> {
        let now = self.hub.clock().millis();
        let mut has_delivered = false;
        let mut after = None;
        loop {
            let mut due = self.store()?.list_wakeups(after, PAGE_SESSIONS).await?;
            due.retain(|info| info.wakes.is_some_and(|time| from_system_time(time) <= now));
            for info in due.iter().filter(|info| info.user.as_deref() == user) {
                if self.hub.peek_outbox(info.id).await.is_ok_and(|outbox| !outbox.is_empty()) {
                    let sent = self.hub.deliver_outbox(info.id).await;
                    has_delivered |= sent.is_ok_and(|sent| sent.has_delivered);
                }
            }

            if due.len() < PAGE_SESSIONS {
                return Ok(has_delivered);
            }
            after = due.last().and_then(|last| Some((last.wakes?, last.id)));
        }
    }

    /// Returns the name by which its user knows a session, or else its id.
    pub(super) async fn name_of(&self, id: SessionId) -> String {
        let info = self.info(id).await.ok();
        info.as_ref().and_then(display_name).map_or_else(|| id.to_string(), String::from)
    }
}

/// Yields a session's new state, the entries that have led to it, and a value for the caller.
type Amendment<T> = BoxFuture<'static, Result<(State, Vec<Entry>, T), Error>>;

/// What has come of an attempt to deliver a session's envelopes.
#[derive(Default)]
pub(super) struct Sent {
    has_delivered: bool,
    /// The receivers that did not take all of theirs, each with the cause.
    pub failures: Vec<(SessionId, &'static str)>,
}

impl Hub {
    /// Returns `None` if this runtime has the receiver open.
    pub async fn deliver_offline(
        self: &Arc<Self>,
        envelope: Envelope,
    ) -> Result<Option<Delivery>, Error> {
        self.amend(envelope.to, |state, now| {
            let delivery = state.delivery_of(&envelope, now);
            Ok((record(state, now, Input::Receive(Box::new(envelope)))?, delivery))
        })
        .await
    }

    /// Delivers envelopes from the outbox of `sender`, and records the reports on them.
    pub async fn deliver_for(
        self: &Arc<Self>,
        sender: SessionId,
        envelopes: Vec<Envelope>,
    ) -> Result<Sent, Error> {
        let mut sent = Sent::default();
        for batch in envelopes.chunks(REPORTS_PER_WRITE) {
            let mut reports = Vec::new();
            for envelope in batch {
                // No envelope may overtake one that has failed.
                if sent.failures.iter().any(|(receiver, _)| *receiver == envelope.to) {
                    continue;
                }
                let result = self.route(envelope.clone()).await;
                match failure_of(&result) {
                    Some(cause) => sent.failures.push((envelope.to, cause)),
                    None => sent.has_delivered = true,
                }
                reports.extend(result.map(|delivery| Input::Delivered(envelope.key(), delivery)));
            }
            if reports.is_empty() {
                continue;
            }

            let change = |state: &mut State, now| {
                let mut entries = Vec::new();
                for report in reports {
                    entries.extend(record(state, now, report)?);
                }
                Ok((entries, ()))
            };
            // A sender that has been opened in the meantime delivers its outbox itself.
            if self.amend(sender, change).await?.is_none() {
                break;
            }
        }
        Ok(sent)
    }

    async fn deliver_outbox(self: &Arc<Self>, id: SessionId) -> Result<Sent, Error> {
        // The claim shows that no process is delivering these envelopes.
        let read =
            |state: &mut State, _| Ok((Vec::new(), state.outbox.envelopes().cloned().collect()));
        let envelopes = self.amend(id, read).await?;
        self.deliver_for(id, envelopes.unwrap_or_default()).await
    }

    /// Returns the receiver of each envelope in an outbox. This takes no claim, which would keep
    /// other processes from opening the session.
    async fn peek_outbox(&self, id: SessionId) -> Result<Vec<SessionId>, Error> {
        let (state, _) = read_state(&**self.store()?, id).await?;
        Ok(state.outbox.envelopes().map(|envelope| envelope.to).collect())
    }

    /// Claims a session, appends the entries that `change` returns, and releases the session.
    /// Returns the value from `change`, or `None` if this runtime has the session open.
    async fn amend<T: Send + 'static>(
        self: &Arc<Self>,
        id: SessionId,
        change: impl FnOnce(&mut State, Duration) -> Result<(Vec<Entry>, T), Error> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let clock = self.clock();
        self.amend_with(id, move |mut state| {
            let changed = change(&mut state, clock.since_epoch());
            future::ready(changed.map(|(entries, value)| (state, entries, value))).boxed()
        })
        .await
    }

    /// Like [`amend`](Self::amend), for a change that has to wait. It gives the state back.
    pub async fn amend_with<T: Send + 'static>(
        self: &Arc<Self>,
        id: SessionId,
        change: impl FnOnce(State) -> Amendment<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let hub = self.clone();
        // The write has a task of its own, because dropping it halfway would leave a claim.
        let task = tokio::spawn(async move {
            let _lock = hub.locks.lock(id).await;
            if hub.sessions.contains_key(&id) {
                return Ok(None);
            }

            // A claim would create a session that has been deleted.
            let store = hub.store()?;
            store.find(&id.to_string()).await?.ok_or(StoreError::NotFound)?;
            let epoch = store.claim(id).await?;
            let write = async {
                let (mut state, length) = read_state(&**store, id).await?;
                state.interrupt();
                let (state, entries, value) = change(state).await?;
                if entries.is_empty() {
                    return Ok((value, None));
                }
                store.append(id, epoch, length, &entries, state.listed_status()).await?;
                Ok::<_, Error>((value, state.wake_at))
            };
            let result = write.await;
            let _ = store.release(id, epoch).await;

            let (value, wake_at) = result?;
            if let Some(time) = wake_at {
                hub.alarm.ring_by(time);
            }
            Ok::<_, Error>(Some(value))
        });
        task.await.map_err(StoreError::failed)?
    }
}

fn record(state: &mut State, now: Duration, input: Input) -> Result<Vec<Entry>, Error> {
    machine::record(state, now, input).map_err(|error| Error::Refused(error.to_string()))
}

/// Says why a receiver has not taken an envelope, if it has not.
fn failure_of(result: &Result<Delivery, Error>) -> Option<&'static str> {
    match result {
        Ok(Delivery::Full) => Some("has a full inbox"),
        Ok(_) => None,
        Err(Error::Store(StoreError::Busy)) => Some("is open in another process"),
        Err(error) => {
            // The cause goes only to the log, because it may name the operator's files.
            tracing::warn!(%error, "a delivery failed");
            Some("cannot be reached")
        }
    }
}
