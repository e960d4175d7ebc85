//! Finds the sessions to replay, and reads them one at a time.

use std::{
    collections::{HashSet, VecDeque},
    path::{Path, PathBuf},
};

use haltable::{
    Error, Runtime, SessionId,
    store::{Filter, Snapshot, StoreError},
};
use haltable_agents::__private::{ListOrder, ListQuery, Listed, ROSTER_NAME};
use tokio::task::spawn_blocking;

use crate::{
    cli::ReplayArgs,
    exit::CliError,
    files,
    session::{
        open::{PAGE_SIZE, no_such_session, session_error},
        saved::agent_of,
        store,
    },
};

/// A session, or why it cannot be read.
pub struct Recording {
    pub file: Option<PathBuf>,
    /// The id under which a store has the session.
    pub stored_as: Option<SessionId>,
    pub snapshot: Result<Snapshot, CliError>,
}

/// The sessions that are yet to be read.
pub enum Recordings {
    Files(VecDeque<PathBuf>),
    Stored { runtime: Runtime, ids: VecDeque<SessionId> },
}

impl Recordings {
    pub async fn find(args: &ReplayArgs) -> Result<Self, CliError> {
        if !args.files.is_empty() {
            return Ok(Self::Files(args.files.iter().cloned().collect()));
        }
        let location = args.store.as_deref();
        let runtime = store::open_read_only(location).await?;
        let runtime = runtime.ok_or_else(|| store::no_such_store(location))?;
        let ids = match &args.session {
            Some(key) => {
                let found = runtime.find(key).await.map_err(session_error(key))?;
                [found.ok_or_else(|| no_such_session(key))?.id].into()
            }
            None => list(&runtime, args).await?,
        };
        Ok(Self::Stored { runtime, ids })
    }

    /// Reads the next session. It fails only if the store as a whole can no longer be read.
    pub async fn next(&mut self) -> Result<Option<Recording>, CliError> {
        match self {
            Self::Files(paths) => {
                let Some(path) = paths.pop_front() else { return Ok(None) };
                let file = Some(path.clone());
                // A large file, or a pipe, must not delay Ctrl-C.
                let read = spawn_blocking(move || read_export(&path)).await;
                let snapshot = read.map_err(|error| CliError::failed(error.to_string()))?;
                Ok(Some(Recording { file, stored_as: None, snapshot }))
            }
            Self::Stored { runtime, ids } => {
                while let Some(id) = ids.pop_front() {
                    let snapshot = runtime.snapshot(id).await;
                    match snapshot {
                        // The session has been deleted since it was listed.
                        Err(Error::Store(StoreError::NotFound)) => continue,
                        // If the fault is not this session's alone, the list fails too.
                        Err(Error::Store(StoreError::Failed(_))) => {
                            runtime.list(&Filter::new(), 1).await?;
                        }
                        _ => {}
                    }
                    let snapshot = snapshot.map_err(Into::into);
                    return Ok(Some(Recording { file: None, stored_as: Some(id), snapshot }));
                }
                Ok(None)
            }
        }
    }
}

fn read_export(path: &Path) -> Result<Snapshot, CliError> {
    let may_be_name = path.extension().is_none() && !path.exists();
    let hint = if may_be_name { "; name a stored session with --session" } else { "" };
    files::read_snapshot(path).map_err(|error| CliError::usage(format!("{error}{hint}")))
}

/// Returns the ids of the sessions that pass the filters, the latest first. They are taken before
/// anything is replayed, so that a live service changes little in the meantime.
async fn list(runtime: &Runtime, args: &ReplayArgs) -> Result<VecDeque<SessionId>, CliError> {
    let is_wanted = |Listed { info, .. }: &Listed| {
        args.since.is_none_or(|since| info.updated >= since)
            && (args.agent_name.is_none() || args.agent_name == agent_of(info))
            && info.name.as_deref() != Some(ROSTER_NAME)
    };
    let mut query =
        ListQuery { user: args.user.clone(), order: ListOrder::Recent, ..ListQuery::default() };
    let (mut ids, mut seen) = (VecDeque::new(), HashSet::new());
    loop {
        let page = query.page(runtime, PAGE_SIZE, is_wanted).await?;
        ids.extend(page.sessions.iter().map(|it| it.info.id).filter(|id| seen.insert(*id)));
        query.after = page.next;
        if query.after.is_none() {
            return Ok(ids);
        }
    }
}
