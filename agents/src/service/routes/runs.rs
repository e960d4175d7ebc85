//! Lists a session's runs, and shows what one of them has changed in files.

use std::sync::Arc;

use axum::{Extension, extract::State};
use haltable::{RunId, RunSummary};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    host::{error::ApiError, session_host::SessionHost, user::User},
    patch::Patch,
    service::{
        extract::{PathRun, QueryParams, VisibleSession},
        pagination::{PageQuery, unknown_cursor},
        response::JsonResponse,
    },
};

#[derive(Serialize, JsonSchema)]
pub struct Runs {
    /// The latest first.
    runs: Vec<RunSummary>,
    /// For `after`, unless this is the last page.
    next: Option<RunId>,
}

pub async fn list_runs(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: VisibleSession,
    QueryParams(page): QueryParams<PageQuery>,
) -> Result<JsonResponse<Runs>, ApiError> {
    let limit = page.limit()?;
    let account = host.account(&user.name);
    let _guard = account.read_lock.lock().await;
    let mut runs = host.runtime.runs(session.info.id).await?;

    if let Some(cursor) = page.cursor() {
        let position = runs.iter().position(|each| cursor.parse() == Ok(each.run));
        runs.truncate(position.ok_or_else(unknown_cursor)?);
    }
    let has_more = runs.len() > limit;
    let runs: Vec<_> = runs.into_iter().rev().take(limit).collect();
    let next = runs.last().filter(|_| has_more).map(|last| last.run);
    Ok(JsonResponse(Runs { runs, next }))
}

pub async fn get_diff(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: VisibleSession,
    PathRun(run): PathRun,
) -> Result<JsonResponse<Patch>, ApiError> {
    let account = host.account(&user.name);
    let _guard = account.read_lock.lock().await;
    let diffs = host.runtime.diff(session.info.id, run).await?;
    Ok(JsonResponse(Patch::new(diffs).await))
}
