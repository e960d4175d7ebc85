//! Reads and deletes a session.

use std::{sync::Arc, time::SystemTime};

use axum::{Extension, extract::State, response::NoContent};
use haltable::{
    OpenCall, Schedule, SessionId, SessionStatus, Usage,
    model::Message,
    store::{Failure, SessionInfo, Summary},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{
    host::{
        clock::since_epoch, error::ApiError, session_host::SessionHost, session_meta::SessionMeta,
        session_name, user::User,
    },
    listing::Listed,
    service::{
        extract::{OwnedSession, VisibleSession},
        response::JsonResponse,
        state::AppState,
    },
};

#[derive(Serialize, JsonSchema)]
pub struct Session {
    id: SessionId,
    name: Option<String>,
    /// Whose session it is.
    user: String,
    agent: String,
    /// The title that it was given, or else the start of its first prompt.
    title: Option<String>,
    /// `waiting` if any call waits for approval or an answer, `running` if there is a run, and
    /// otherwise `idle`.
    status: SessionStatus,
    /// Why its last run failed or reached a limit, until another run starts.
    failure: Option<Failure>,
    /// How many of its background calls are running.
    background_calls: usize,
    /// Milliseconds since 1970.
    updated: u64,
    /// When it next has something to do by itself, in milliseconds since 1970.
    wakes: Option<u64>,
    metadata: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Transcript {
    messages: Vec<Message>,
}

#[derive(Serialize, JsonSchema)]
pub struct Calls {
    calls: Vec<OpenCall>,
    /// What the run has used so far, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

#[derive(Serialize, JsonSchema)]
pub struct Schedules {
    /// The next to fire first.
    schedules: Vec<Schedule>,
}

impl Session {
    pub fn new(info: &SessionInfo, meta: SessionMeta, summary: Summary) -> Self {
        let millis = |time: SystemTime| since_epoch(time).as_millis() as u64;
        Self {
            id: info.id,
            name: session_name::bare(info).map(String::from),
            user: info.user.clone().unwrap_or_default(),
            agent: meta.agent,
            title: meta.title.or(summary.title),
            status: info.status,
            failure: summary.failure,
            background_calls: summary.background_calls.len(),
            updated: millis(info.updated),
            wakes: info.wakes.map(millis),
            metadata: meta.metadata,
        }
    }

    pub async fn load(
        host: &SessionHost,
        info: SessionInfo,
        meta: SessionMeta,
    ) -> Result<Self, ApiError> {
        let Listed { info, summary } = Listed::load(&host.runtime, info).await?;
        Ok(Self::new(&info, meta, summary))
    }
}

pub async fn get_session(
    State(host): State<Arc<SessionHost>>,
    session: VisibleSession,
) -> Result<JsonResponse<Session>, ApiError> {
    Ok(JsonResponse(Session::load(&host, session.info, session.meta).await?))
}

pub async fn delete_session(
    State(AppState { host, backend }): State<AppState>,
    session: OwnedSession,
) -> Result<NoContent, ApiError> {
    host.delete(&*backend, &session.info).await?;
    Ok(NoContent)
}

pub async fn get_transcript(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: VisibleSession,
) -> Result<JsonResponse<Transcript>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Transcript { messages: snapshot.transcript() }))
}

pub async fn get_calls(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: VisibleSession,
) -> Result<JsonResponse<Calls>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Calls { calls: snapshot.open_calls(), usage: snapshot.open_usage() }))
}

pub async fn get_schedules(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: VisibleSession,
) -> Result<JsonResponse<Schedules>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Schedules { schedules: snapshot.schedules() }))
}
