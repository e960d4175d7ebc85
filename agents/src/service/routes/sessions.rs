//! Lists, reads and deletes sessions.

use std::{sync::Arc, time::SystemTime};

use axum::{Extension, extract::State, response::NoContent};
use haltable::{
    OpenCall, Schedule, SessionId, SessionStatus, Usage,
    model::Message,
    store::{Filter, SessionInfo},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    host::{
        clock::since_epoch, error::ApiError, session_host::SessionHost, session_meta::SessionMeta,
        session_name, user::User,
    },
    service::{
        extract::{OwnedSession, QueryParams},
        pagination::{PageQuery, cursor_after},
        response::JsonResponse,
        state::AppState,
    },
};

/// How many sessions are read at a time when the store cannot select them by itself.
const BATCH_SIZE: usize = 256;

#[derive(Deserialize, JsonSchema)]
pub struct SessionsQuery {
    /// Only those with this status.
    status: Option<ListedStatus>,
    /// Only the one with this name.
    name: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum ListedStatus {
    Idle,
    Running,
    Waiting,
}

#[derive(Serialize, JsonSchema)]
pub struct Session {
    id: SessionId,
    name: Option<String>,
    agent: String,
    /// The start of its first prompt.
    title: Option<String>,
    /// `waiting` if any call waits for approval or an answer, `running` if there is a run, and
    /// otherwise `idle`.
    status: SessionStatus,
    /// Milliseconds since 1970.
    updated: u64,
    /// When it next has something to do by itself, in milliseconds since 1970.
    wakes: Option<u64>,
    metadata: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Sessions {
    /// The one that was written last first.
    sessions: Vec<Session>,
    /// For `after`, unless this is the last page.
    next: Option<String>,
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
    pub fn new(info: &SessionInfo, meta: SessionMeta) -> Self {
        let millis = |time: SystemTime| since_epoch(time).as_millis() as u64;
        Self {
            id: info.id,
            name: session_name::bare(info).map(String::from),
            agent: meta.agent,
            title: meta.title,
            status: info.status,
            updated: millis(info.updated),
            wakes: info.wakes.map(millis),
            metadata: meta.metadata,
        }
    }
}

impl ListedStatus {
    fn matches(self, info: &SessionInfo) -> bool {
        info.status
            == match self {
                Self::Idle => SessionStatus::Idle,
                Self::Running => SessionStatus::Running,
                Self::Waiting => SessionStatus::Waiting,
            }
    }
}

pub async fn list_sessions(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    QueryParams(query): QueryParams<SessionsQuery>,
    QueryParams(page): QueryParams<PageQuery>,
) -> Result<JsonResponse<Sessions>, ApiError> {
    let limit = page.limit()?;
    let filter = page.filter()?.user(&user.name);

    // Reading one extra session shows whether there is another page.
    let mut infos = match (&query.name, query.status) {
        (Some(name), status) => {
            session_name::check(name).map_err(ApiError::invalid_request)?;
            let found = host.runtime.find(&session_name::scoped(&user.name, name)).await?;
            let has_status = |info: &SessionInfo| status.is_none_or(|status| status.matches(info));
            found.into_iter().filter(|info| filter.matches(info) && has_status(info)).collect()
        }
        (None, Some(status)) => list_with_status(&host, filter, status, limit + 1).await?,
        (None, None) => host.runtime.list(&filter, limit + 1).await?,
    };
    let has_more = infos.len() > limit;
    infos.truncate(limit);
    let next = if has_more { infos.last().map(cursor_after) } else { None };

    let to_session = |info| Some(Session::new(info, SessionMeta::read(info)?));
    let sessions = infos.iter().filter_map(to_session).collect();
    Ok(JsonResponse(Sessions { sessions, next }))
}

/// Lists at least `count` sessions with this status, or all of them if there are fewer.
async fn list_with_status(
    host: &SessionHost,
    filter: Filter,
    status: ListedStatus,
    count: usize,
) -> Result<Vec<SessionInfo>, ApiError> {
    let mut filter = match status {
        ListedStatus::Idle => filter,
        ListedStatus::Running => filter.unfinished(),
        ListedStatus::Waiting => filter.waiting(),
    };
    let mut found = Vec::new();
    while found.len() < count {
        let batch = host.runtime.list(&filter, BATCH_SIZE).await?;
        let Some(last) = batch.last() else { break };
        filter = filter.before(last.updated, last.id);
        found.extend(batch.into_iter().filter(|info| status.matches(info)));
    }
    Ok(found)
}

pub async fn get_session(session: OwnedSession) -> JsonResponse<Session> {
    JsonResponse(Session::new(&session.info, session.meta))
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
    session: OwnedSession,
) -> Result<JsonResponse<Transcript>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Transcript { messages: snapshot.transcript() }))
}

pub async fn get_calls(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: OwnedSession,
) -> Result<JsonResponse<Calls>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Calls { calls: snapshot.open_calls(), usage: snapshot.open_usage() }))
}

pub async fn get_schedules(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    session: OwnedSession,
) -> Result<JsonResponse<Schedules>, ApiError> {
    let snapshot = host.snapshot(&user.name, &session.info).await?;
    Ok(JsonResponse(Schedules { schedules: snapshot.schedules() }))
}
