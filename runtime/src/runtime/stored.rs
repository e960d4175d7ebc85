//! Finds, copies, moves and deletes the sessions in a runtime's store.

use std::{ops::Range, slice, sync::Arc, time::SystemTime};

use super::Runtime;
use crate::{
    error::{Error, StoreError},
    journal::Envelope,
    machine,
    protocol::{SessionId, SessionStatus},
    recording::saved,
    session::Events,
    store::{
        ActivityReport, DynStore, Filter, SessionInfo, Snapshot, Summary, read_all, read_state,
        transfer,
    },
};

/// Stored sessions. Each of these methods fails on a runtime with no store.
impl Runtime {
    /// Stores a session, which can then be [opened](Self::open).
    ///
    /// If the session exists, this updates its name, user, agent and metadata. Its agent is made
    /// from those the next time that it is loaded.
    pub async fn save(&self, info: SessionInfo) -> Result<SessionId, Error> {
        info.validate()?;
        let info = SessionInfo { summary: None, ..info };
        self.store()?.save(&info).await?;
        Ok(info.id)
    }

    /// Looks a session up by its name or its id.
    pub async fn find(&self, key: &str) -> Result<Option<SessionInfo>, Error> {
        Ok(self.store()?.find(key).await?.map(|info| self.with_known_status(info)))
    }

    /// Lists at most `limit` sessions that match the filter, the most recently written first.
    pub async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, Error> {
        let stored = self.store()?.list(filter, limit).await?;
        Ok(stored.into_iter().map(|info| self.with_known_status(info)).collect())
    }

    /// Like [`list`](Self::list), but lists only the sessions whose last run failed or reached a
    /// limit. A session leaves this list when it is resumed or starts another run.
    pub async fn list_failed(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, Error> {
        Ok(self.store()?.list_failed(filter, limit).await?)
    }

    /// Like [`list`](Self::list), but lists only the sessions that may have a background call
    /// running. Their [summaries](Self::summary) say whether they do.
    pub async fn list_in_background(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, Error> {
        Ok(self.store()?.list_in_background(filter, limit).await?)
    }

    /// Returns the summary of a session that has been listed or found.
    ///
    /// If the store keeps none, this reads the journal. Background calls then count as running only
    /// if this runtime has the session open.
    pub async fn summary(&self, info: &SessionInfo) -> Result<Summary, Error> {
        if let Some(summary) = &info.summary {
            return Ok(summary.clone());
        }
        let mut summary = Summary::default();
        read_all(&**self.store()?, info.id, |entry| summary.update(slice::from_ref(&entry)))
            .await?;
        if !self.hub.sessions.contains_key(&info.id) {
            summary.background_calls.clear();
        }
        Ok(summary)
    }

    /// Reports what the sessions that name their [agent](SessionInfo::agent) have done, from the
    /// hour of `since` on. With a `user`, only that user's sessions count.
    ///
    /// Work is counted once, when it is stored. A copy of a session adds nothing, and a delete takes
    /// nothing away.
    pub async fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> Result<ActivityReport, Error> {
        Ok(self.store()?.activity(user, since).await?)
    }

    /// Counts the sessions that match the filter.
    pub async fn count(&self, filter: &Filter) -> Result<usize, Error> {
        Ok(self.store()?.count(filter).await?)
    }

    /// Returns a copy of a session as it is now, even if another process has it open.
    pub async fn snapshot(&self, id: SessionId) -> Result<Snapshot, Error> {
        let info = self.info(id).await?;
        let mut entries = Vec::new();
        read_all(&**self.store()?, id, |entry| entries.push(entry)).await?;
        Ok(Snapshot::new(info, entries)?)
    }

    /// Returns the events between two [cursors](Events::cursor) of a session, even if another
    /// process has it open. They take the same form as the past events of
    /// [`subscribe_from`](crate::Session::subscribe_from).
    pub fn replay(&self, id: SessionId, cursors: Range<u64>) -> Result<Events, Error> {
        Ok(Events::replay(id, self.store()?.clone(), cursors))
    }

    /// Stores a snapshot as a new session, with a new id and this name.
    ///
    /// The messages that the original has under way remain the original's. So a call of the copy that
    /// waits for another session ends with an error.
    pub async fn restore(
        &self,
        snapshot: Snapshot,
        name: Option<&str>,
    ) -> Result<SessionId, Error> {
        let store = self.store()?;
        let mut state = snapshot.fold();
        let mut contents = snapshot.contents;
        contents.entries.extend(machine::detach_copy(&mut state, self.hub.clock().since_epoch()));
        let status = state.listed_status();
        let info = SessionInfo {
            name: name.map(String::from),
            user: contents.info.user,
            agent: contents.info.agent,
            ..SessionInfo::new().metadata(contents.info.metadata)
        };
        info.validate()?;

        // The name is saved last, so that a crash cannot leave it on an incomplete session. So is
        // the agent, so that the copied journal is not counted as new activity.
        let epoch = store.claim(info.id).await?;
        let write = async {
            store.append(info.id, epoch, 0, &contents.entries, status).await?;
            store.save(&info).await
        };
        if let Err(error) = write.await {
            let _ = store.delete(info.id, epoch).await;
            return Err(error.into());
        }
        self.copy_checkpoints(contents.info.id, &info).await;
        store.release(info.id, epoch).await?;
        Ok(info.id)
    }

    /// Closes a session and moves it, with its id, to another runtime's store.
    ///
    /// A move that is interrupted loses nothing, and can be repeated. This fails while another
    /// process has the session open.
    pub async fn transfer(&self, id: SessionId, to: &Self) -> Result<(), Error> {
        self.close(id).await;
        let info = self.info(id).await?;
        transfer(&**self.store()?, &**to.store()?, id).await?;
        self.move_checkpoints(info, to).await;
        Ok(())
    }

    /// Closes a session and deletes it permanently, with its checkpoints. This fails while another
    /// process has it open.
    ///
    /// A session that waits for this one's answer gets an error, and a run that this one waits for
    /// is cancelled. If such a session cannot be reached, this one is stopped but kept. The error,
    /// [`Error::Refused`], then names the other session, and the delete can be repeated.
    pub async fn delete(&self, id: SessionId) -> Result<(), Error> {
        let store = self.store()?;
        loop {
            let lock = self.hub.locks.lock(id).await;
            self.close(id).await;
            saved::forget(id);
            let epoch = store.claim(id).await?;
            let result = self.wind_up_or_delete(id, epoch).await;
            if result.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(());
            }
            let _ = store.release(id, epoch).await;
            // Two sessions that are deleted at once may have envelopes for each other.
            drop(lock);

            let sent = match self.hub.deliver_for(id, result?).await {
                // Somebody else has deleted the session in the meantime.
                Err(Error::Store(StoreError::NotFound)) => return Ok(()),
                sent => sent?,
            };
            if let Some(&(receiver, cause)) = sent.failures.first() {
                let name = self.name_of(receiver).await;
                return Err(Error::Refused(format!(
                    "the session's work has been stopped, but the session is not deleted, because \
                    `{name}` must hear from it first and {cause}; repeat the delete later"
                )));
            }
        }
    }

    /// Ends all that a claimed session is doing. Returns the envelopes that other sessions must get
    /// first, or deletes the session if there are none.
    async fn wind_up_or_delete(&self, id: SessionId, epoch: u64) -> Result<Vec<Envelope>, Error> {
        let store = self.store()?;
        let (mut state, length) = match read_state(&**store, id).await {
            // A damaged session must still be deletable.
            Err(StoreError::Damaged(_)) => Default::default(),
            result => result?,
        };
        state.interrupt();

        let entries = machine::wind_up(&mut state, self.hub.clock().since_epoch());
        let envelopes: Vec<_> = state.outbox.envelopes().cloned().collect();
        if envelopes.is_empty() {
            // The copies go first, so that a crash cannot leave them without their session.
            self.remove_checkpoints(id).await?;
            store.delete(id, epoch).await?;
        } else if !entries.is_empty() {
            store.append(id, epoch, length, &entries, state.listed_status()).await?;
        }
        Ok(envelopes)
    }

    /// Corrects the status of a session in an outage. Its run has failed, but the store could not
    /// be told.
    fn with_known_status(&self, mut info: SessionInfo) -> SessionInfo {
        if info.status == SessionStatus::Running
            && self.hub.sessions.get(&info.id).is_some_and(|shared| shared.is_in_outage())
        {
            info.status = SessionStatus::Idle;
        }
        info
    }

    pub(super) async fn info(&self, id: SessionId) -> Result<SessionInfo, Error> {
        Ok(self.find(&id.to_string()).await?.ok_or(StoreError::NotFound)?)
    }

    pub(super) fn store(&self) -> Result<&Arc<dyn DynStore>, Error> {
        self.hub.store()
    }
}
