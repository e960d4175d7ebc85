//! Forks a session from before one of its runs, once for each idempotency key.

use axum::{Extension, extract::State};
use haltable::{Command, EventKind, RunId, SessionId, Undo, Undone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sessions::Session;
use crate::{
    host::{
        backend::CommandOrigin, digest::sha256_hex, error::ApiError, session_host::SessionHost,
        user::User,
    },
    service::{
        admission::admit_session,
        extract::{AnySession, IdempotencyKey, JsonBody, OwnedSession},
        response::JsonResponse,
        state::AppState,
    },
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFork {
    /// The run that the fork ends just before.
    before: RunId,
    /// Also undoes what that run and the later ones have changed in files.
    #[serde(default)]
    undo: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Fork {
    session: Session,
    /// The report on the undo, which is part of the original session.
    #[serde(skip_serializing_if = "Option::is_none")]
    undone: Option<Undone>,
}

pub async fn fork_session(
    State(state): State<AppState>,
    Extension(user): Extension<User>,
    IdempotencyKey(key): IdempotencyKey,
    original: OwnedSession,
    JsonBody(request): JsonBody<NewFork>,
) -> Result<JsonResponse<Fork, 201>, ApiError> {
    let host = &state.host;
    let original_id = original.info.id;
    // The key's digest is the fork's stored name, so a retry finds the fork at any frontend.
    let digest = key.map(|key| {
        sha256_hex(&json!([user.name, key, original_id, request.before, request.undo]).to_string())
    });
    let id = match find_earlier_attempt(host, digest.as_deref()).await? {
        Some(id) => id,
        None => create_fork(&state, &user, original, &request, digest.as_deref()).await?,
    };

    let AnySession { info, meta } = AnySession::load(host, id).await?;
    let undone = if request.undo {
        last_undo(host, &user, original_id, request.before).await?
    } else {
        None
    };
    Ok(JsonResponse(Fork { session: Session::load(host, info, meta).await?, undone }))
}

async fn create_fork(
    AppState { host, backend }: &AppState,
    user: &User,
    OwnedSession { info, mut meta }: OwnedSession,
    request: &NewFork,
    digest: Option<&str>,
) -> Result<SessionId, ApiError> {
    let mut snapshot = host.snapshot(&user.name, &info).await?.fork_before(request.before)?;
    if snapshot.transcript().is_empty() {
        meta.title = None;
        *snapshot.info_mut() = meta.write_into(info.clone());
    }

    // The undo comes before the copy, whose checkpoints then know the files as they are. No file is
    // touched for a fork that would be refused.
    let account = host.account(&user.name);
    if request.undo {
        admit_session(host, &**backend, user, &mut *account.session_count.lock().await).await?;
        let origin = CommandOrigin { user, idempotency_key: digest };
        backend.send(&info, origin, Command::Undo(Undo::run(request.before))).await?;
    }

    let mut session_count = account.session_count.lock().await;
    if let Some(id) = find_earlier_attempt(host, digest).await? {
        return Ok(id);
    }
    let count = admit_session(host, &**backend, user, &mut session_count).await?;
    let id = host.runtime.restore(snapshot, digest).await?;
    *session_count = Some(count + 1);
    Ok(id)
}

async fn find_earlier_attempt(
    host: &SessionHost,
    digest: Option<&str>,
) -> Result<Option<SessionId>, ApiError> {
    let Some(digest) = digest else { return Ok(None) };
    Ok(host.runtime.find(digest).await?.map(|info| info.id))
}

/// Reads the report on the last undo that went back to the start of `run`.
async fn last_undo(
    host: &SessionHost,
    user: &User,
    session: SessionId,
    run: RunId,
) -> Result<Option<Undone>, ApiError> {
    let account = host.account(&user.name);
    let _guard = account.read_lock.lock().await;
    let mut events = host.runtime.replay(session, 0..u64::MAX)?;
    let mut last = None;
    while let Some(event) = events.next().await {
        if let EventKind::Undone(undone) = event.kind
            && undone.before == run
        {
            last = Some(*undone);
        }
    }
    Ok(last)
}
