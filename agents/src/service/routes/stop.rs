//! Stops all the work of one session or of many: runs, queued prompts and background calls.

use std::collections::BTreeMap;

use axum::{Extension, extract::State};
use futures::{StreamExt, stream};
use haltable::{CallStage, Command, SessionId, SessionStatus, store::SessionInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    host::{
        backend::CommandOrigin,
        error::{ApiError, ErrorCode},
        session_meta::SessionMeta,
        user::User,
    },
    listing::{ListQuery, ListStatus, Listed},
    service::{
        extract::{AnySession, JsonBody, VisibleSession},
        response::JsonResponse,
        state::AppState,
    },
};

/// How many sessions are being stopped at once.
const MAX_STOPPING: usize = 16;
const PAGE_SIZE: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopAll {
    /// Only the sessions of this user. Only an admin can name another user.
    user: Option<String>,
    /// Only the sessions of this agent.
    agent: Option<String>,
}

/// It has no fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopOne {}

/// The cancels are durable. The events of each session say when its work is over.
#[derive(Default, Serialize, JsonSchema)]
pub struct Stopped {
    /// How many sessions had work, and were told to stop it.
    stopped: usize,
    /// The sessions that could not be told. Repeat the request for them.
    not_stopped: Vec<NotStopped>,
}

#[derive(Serialize, JsonSchema)]
struct NotStopped {
    session: SessionId,
    message: String,
}

pub async fn stop_session(
    State(state): State<AppState>,
    Extension(user): Extension<User>,
    session: VisibleSession,
    // Reading the body turns away a form on another site.
    JsonBody(StopOne {}): JsonBody<StopOne>,
) -> Result<JsonResponse<Stopped, 202>, ApiError> {
    let Listed { info, summary } = Listed::load(&state.host.runtime, session.info).await?;
    let has_work = info.status != SessionStatus::Idle || !summary.background_calls.is_empty();
    if has_work {
        stop(&state, &user, &info).await?;
    }
    Ok(JsonResponse(Stopped { stopped: has_work.into(), ..Stopped::default() }))
}

pub async fn stop_all(
    State(state): State<AppState>,
    Extension(user): Extension<User>,
    JsonBody(request): JsonBody<StopAll>,
) -> Result<JsonResponse<Stopped, 202>, ApiError> {
    let owner = user.scope(request.user)?;
    let (state, user) = (&state, &user);
    let sessions = sessions_at_work(state, owner, request.agent.as_deref()).await?;

    let stop_one = |info: SessionInfo| async move { (info.id, stop(state, user, &info).await) };
    let mut results = stream::iter(sessions).map(stop_one).buffer_unordered(MAX_STOPPING);
    let mut report = Stopped::default();
    while let Some((session, result)) = results.next().await {
        match result {
            Ok(()) => report.stopped += 1,
            // The session has been deleted meanwhile, which has stopped it too.
            Err(error) if matches!(error.code(), ErrorCode::NotFound) => {}
            Err(error) => {
                report.not_stopped.push(NotStopped { session, message: error.to_string() })
            }
        }
    }
    Ok(JsonResponse(report))
}

async fn sessions_at_work(
    state: &AppState,
    user: Option<String>,
    agent: Option<&str>,
) -> Result<Vec<SessionInfo>, ApiError> {
    let is_wanted = |session: &Listed| {
        SessionMeta::read(&session.info).is_some_and(|meta| agent.is_none_or(|it| it == meta.agent))
    };
    let mut sessions = BTreeMap::new();
    // A session that is written to moves ahead of the page that is being read, or to another status.
    // The second round finds those that have done so during the first.
    let statuses = [ListStatus::Running, ListStatus::Waiting, ListStatus::Background];
    for status in [statuses; 2].concat() {
        let mut query =
            ListQuery { user: user.clone(), status: Some(status), ..ListQuery::default() };
        loop {
            let page = query.page(&state.host.runtime, PAGE_SIZE, is_wanted).await?;
            sessions.extend(page.sessions.into_iter().map(|it| (it.info.id, it.info)));
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
    }
    Ok(sessions.into_values().collect())
}

async fn stop(state: &AppState, user: &User, info: &SessionInfo) -> Result<(), ApiError> {
    let AppState { host, backend } = state;
    let origin = CommandOrigin { user, idempotency_key: None };
    // The run is cancelled first, so that it cannot start a background call that would be missed.
    backend.send(info, origin, Command::cancel()).await?;
    log_stop(user, info);

    let current = AnySession::load(host, info.id).await?.info;
    let Listed { info: current, summary } = Listed::load(&host.runtime, current).await?;
    let mut calls = summary.background_calls;
    // Only the journal has the calls that wait in the background for their approval or their start.
    if current.status != SessionStatus::Idle {
        let open = host.runtime.snapshot(info.id).await?.open_calls().into_iter();
        let in_background = open.filter(|it| it.background || it.stage == CallStage::Background);
        calls = in_background.map(|open| open.call.id).collect();
    }
    for call in &calls {
        backend.send(info, origin, Command::cancel_call(*call)).await?;
    }
    // One of those calls may have ended by itself meanwhile, and so have started another run.
    if !calls.is_empty() {
        backend.send(info, origin, Command::cancel()).await?;
    }
    Ok(())
}

/// Records who has stopped work in a session.
pub fn log_stop(by: &User, info: &SessionInfo) {
    let (user, by) = (info.user.as_deref(), by.name.as_str());
    tracing::info!(session = %info.id, user, by, "work was stopped");
}
