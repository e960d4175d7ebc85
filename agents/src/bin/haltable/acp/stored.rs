//! Lists, finds and deletes the stored sessions that an editor can load.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use agent_client_protocol::{
    Error, ErrorCode,
    v1::schema::{ListSessionsRequest, ListSessionsResponse, SessionId, SessionInfo},
};
use haltable::{
    __private::format_time,
    Runtime,
    store::{self as stored, Filter},
};

use super::connection::{failure, invalid_params};
use crate::{
    cli::SessionArgs,
    session::{open::PAGE_SIZE, saved::SavedSettings, store},
    ui::wording::millis,
};

/// Returns a page of the sessions in which something was said, the latest first.
pub async fn list(
    which: &SessionArgs,
    request: ListSessionsRequest,
) -> Result<ListSessionsResponse, Error> {
    let mut filter = match &request.cursor {
        Some(cursor) => after_cursor(cursor)
            .ok_or_else(|| invalid_params("`cursor` must be a `nextCursor` of an earlier page"))?,
        None => Filter::new(),
    };
    let mut response = ListSessionsResponse::new(Vec::new());
    let Some(runtime) = open_store(which).await? else { return Ok(response) };
    let cwd = request.cwd.as_deref();
    let wanted_root = cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd.into()));

    loop {
        let page = runtime.list(&filter, PAGE_SIZE).await.map_err(failure)?;
        let Some(last) = page.last() else { return Ok(response) };
        filter = filter.before(last.updated, last.id);

        for info in &page {
            let Some(root) = SavedSettings::read(&info.metadata).ok().and_then(|saved| saved.root)
            else {
                continue;
            };
            if wanted_root.as_ref().is_none_or(|wanted| *wanted == root) {
                response.sessions.extend(describe(&runtime, info, cwd.unwrap_or(&root)).await);
            }
            if response.sessions.len() == PAGE_SIZE {
                response.next_cursor = Some(cursor(info));
                return Ok(response);
            }
        }
    }
}

/// Fails unless the store has this session, and it belongs to this folder or its own is gone.
pub async fn require(which: &SessionArgs, id: &SessionId, cwd: &Path) -> Result<(), Error> {
    let Some(Found { root, .. }) = find(which, id).await? else {
        let message = format!("there is no session `{:.80}` in this store; start a new one", id.0);
        return Err(Error::new(ErrorCode::RESOURCE_NOT_FOUND, message));
    };
    // An undo would change the files of the old folder, which the editor does not show.
    match root.and_then(|root| root.canonicalize().ok()) {
        Some(root) if cwd.canonicalize().is_ok_and(|cwd| cwd != root) => Err(invalid_params(
            format!("this session belongs to {}; open that folder", root.display()),
        )),
        _ => Ok(()),
    }
}

/// Deletes a session with its checkpoints. One that does not exist counts as deleted.
pub async fn delete(which: &SessionArgs, id: &SessionId) -> Result<(), Error> {
    let Some(Found { runtime, id, .. }) = find(which, id).await? else { return Ok(()) };
    store::with_checkpoints(runtime, which.store.as_deref()).delete(id).await.map_err(failure)
}

struct Found {
    runtime: Runtime,
    id: haltable::SessionId,
    root: Option<PathBuf>,
}

/// Finds a session of the command by its id. A service's sessions are not the editor's to touch.
async fn find(which: &SessionArgs, id: &SessionId) -> Result<Option<Found>, Error> {
    let Ok(id) = id.0.parse::<haltable::SessionId>() else { return Ok(None) };
    let Some(runtime) = open_store(which).await? else { return Ok(None) };
    let info = runtime.find(&id.to_string()).await.map_err(failure)?;
    let saved = info.and_then(|info| SavedSettings::require(&info.metadata).ok());
    Ok(saved.map(|saved| Found { runtime, id, root: saved.root }))
}

async fn open_store(which: &SessionArgs) -> Result<Option<Runtime>, Error> {
    if which.no_store {
        return Ok(None);
    }
    store::open_existing(which.store.as_deref()).await.map_err(failure)
}

async fn describe(
    runtime: &Runtime,
    info: &stored::SessionInfo,
    cwd: &Path,
) -> Option<SessionInfo> {
    let title = runtime.summary(info).await.ok()?.title?;
    let updated = format_time(millis(info.updated));
    Some(SessionInfo::new(info.id.to_string(), cwd).title(title).updated_at(updated))
}

fn cursor(last: &stored::SessionInfo) -> String {
    let time = last.updated.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{}:{}", time.as_nanos(), last.id)
}

fn after_cursor(cursor: &str) -> Option<Filter> {
    let (nanos, id) = cursor.split_once(':')?;
    let updated = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.parse().ok()?);
    Some(Filter::new().before(updated, id.parse().ok()?))
}
