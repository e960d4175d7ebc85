//! Turns checkpoints on, and undoes and reviews the runs of stored sessions without their agents.

use std::{io, path::PathBuf, sync::Arc};

use futures::FutureExt;

use super::Runtime;
use crate::{
    checkpoint::{self, CheckpointFolder, RunHistory, SessionCheckpoints, UndoError},
    error::{Error, StoreError},
    machine::{self, Input, State},
    protocol::{FileDiff, RunId, RunSummary, SessionId, Undo, Undone},
    store::SessionInfo,
};

/// Checkpoints and undo.
impl Runtime {
    /// Takes a checkpoint before each call that can change the files in its tool's
    /// [root](crate::tool::ToolBuilder::changes_files), and keeps the copies in `folder`.
    ///
    /// Such a call's result then lists its [`changes`](crate::CallResult::changes), and a run can
    /// be [undone](crate::Session::undo). Set this before the runtime opens any session.
    ///
    /// ```
    /// use haltable::{Runtime, store::MemoryStore};
    ///
    /// let runtime = Runtime::with_store(MemoryStore::default()).checkpoints("checkpoints");
    /// ```
    #[must_use]
    pub fn checkpoints(self, folder: impl Into<PathBuf>) -> Self {
        *self.hub.link.checkpoints.lock() = Some(Arc::new(CheckpointFolder::new(folder.into())));
        self
    }

    /// Like [`Session::undo`](crate::Session::undo), for a stored session that need not be open,
    /// such as one that a crash has cut off. This fails while another process has it open.
    pub async fn undo(&self, id: SessionId, request: Undo) -> Result<Undone, Error> {
        let folder = self.checkpoint_folder().ok_or(UndoError::Off)?;
        loop {
            if let Some(session) = self.hub.acquire(id).await {
                return session.undo(request).await;
            }

            let checkpoints = SessionCheckpoints::new(folder.clone(), id, self.store()?.clone());
            let clock = self.hub.clock();
            let change = move |mut state: State| {
                async move {
                    state.recovered_changes = checkpoints.recover(state.running_call_ids()).await;
                    let undone = checkpoints.undo(request).await?;
                    let input = Input::Undone(Box::new(undone.clone()));
                    let entries = machine::record(&mut state, clock.since_epoch(), input)
                        .map_err(|error| Error::Refused(error.to_string()))?;
                    Ok((state, entries, undone))
                }
                .boxed()
            };
            if let Some(undone) = self.hub.amend_with(id, change).await? {
                return Ok(undone);
            }
        }
    }

    /// Lists a stored session's runs in order, even if another process has it open.
    pub async fn runs(&self, id: SessionId) -> Result<Vec<RunSummary>, Error> {
        let history = self.run_history(id).await?;
        let folder = self.checkpoint_folder();
        Ok(blocking(move || checkpoint::list_runs(folder.as_deref(), id, &history)).await?)
    }

    /// Returns what a run or an undo of a stored session has changed, in the order of the paths.
    /// Another process may have the session open.
    pub async fn diff(&self, id: SessionId, run: RunId) -> Result<Vec<FileDiff>, Error> {
        let folder = self.checkpoint_folder().ok_or(UndoError::Off)?;
        let history = self.run_history(id).await?;
        Ok(blocking(move || Ok(checkpoint::diff_run(&folder, id, &history, run))).await??)
    }

    /// Gives a new session the checkpoints of the stored one that it is a copy of.
    pub(super) async fn copy_checkpoints(&self, original: SessionId, copy: &SessionInfo) {
        let Some(folder) = self.checkpoint_folder() else { return };
        // An export can name any id, and must not reach another user's files by that.
        if !self.info(original).await.is_ok_and(|original| original.user == copy.user) {
            return;
        }
        let copy = copy.id;
        if let Err(error) = blocking(move || folder.copy_session(original, &folder, copy)).await {
            tracing::warn!(%error, "a session's copy has no checkpoints of the earlier runs");
        }
    }

    /// Takes the checkpoints of a session that has moved to another runtime's store after it.
    pub(super) async fn move_checkpoints(&self, info: SessionInfo, to: &Self) {
        let target = to.checkpoint_folder();
        let Some(source) = self.checkpoint_folder().filter(|own| Some(own) != target.as_ref())
        else {
            return;
        };
        let moved = blocking(move || {
            if let Some(target) = target {
                source.copy_session(info.id, &target, info.id)?;
            }
            source.remove_session(info.id, info.user.as_deref())
        });
        if let Err(error) = moved.await {
            tracing::warn!(%error, "a session has moved without its checkpoints");
        }
    }

    /// Removes the checkpoints of a session that the caller has claimed.
    pub(super) async fn remove_checkpoints(&self, id: SessionId) -> Result<(), Error> {
        let Some(folder) = self.checkpoint_folder() else { return Ok(()) };
        let user = self.info(id).await.ok().and_then(|info| info.user);
        Ok(blocking(move || folder.remove_session(id, user.as_deref())).await?)
    }

    async fn run_history(&self, id: SessionId) -> Result<RunHistory, Error> {
        self.info(id).await?;
        Ok(RunHistory::read(&**self.store()?, id).await?)
    }

    fn checkpoint_folder(&self) -> Option<Arc<CheckpointFolder>> {
        self.hub.link.checkpoints.lock().clone()
    }
}

/// Runs work on the checkpoints' folder, which counts as a part of the store.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    let result = tokio::task::spawn_blocking(work).await.map_err(StoreError::failed)?;
    result.map_err(|error| StoreError::failed(format!("its checkpoints cannot be used: {error}")))
}
