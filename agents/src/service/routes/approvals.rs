//! Lists the calls that wait for a user: those in their own sessions, and any that need their roles.

use std::sync::Arc;

use axum::{Extension, extract::State};
use haltable::{
    Error, OpenCall, RunId, SessionId,
    model::ToolCall,
    store::{Filter, SessionInfo, Snapshot, StoreError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    host::{
        client_tool::OversizedSchema, error::ApiError, session_host::SessionHost,
        session_meta::SessionMeta, session_name, user::User,
    },
    listing::Listed,
    service::{
        extract::{AnySession, QueryParams},
        pagination::{PageQuery, cursor_after},
        response::JsonResponse,
    },
};

/// How many sessions are read from the store at a time.
const BATCH_SIZE: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct ApprovalsQuery {
    /// Only those of this session.
    session: Option<SessionId>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Approvals {
    /// A page ends with the last of a session's, and so may have more than `limit`.
    approvals: Vec<Approval>,
    /// Those in the caller's own sessions. They count towards `limit` too.
    questions: Vec<OpenQuestion>,
    /// For `after`, if there may be more.
    next: Option<String>,
}

/// The session that a call waits in.
#[derive(Clone, Serialize, JsonSchema)]
struct Origin {
    session: SessionId,
    /// Whose session it is.
    user: String,
    /// The session's agent.
    agent: String,
    /// The session's name.
    name: Option<String>,
    /// The session's title. It may quote a prompt, so only the session's owner and admins get it.
    title: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Approval {
    #[serde(flatten)]
    origin: Origin,
    run: RunId,
    #[serde(flatten)]
    call: ToolCall,
    /// What a running tool asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    /// The roles that its approver needs.
    roles: Vec<String>,
    /// What an approval with `always` and no pattern would allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    always: Option<String>,
    /// What the call would do, such as a diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<String>,
    /// Whether the agent goes on while the call waits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    background: bool,
}

/// A question that an agent asks its user. The command `result` answers it, and `deny` declines to.
#[derive(Serialize, JsonSchema)]
struct OpenQuestion {
    #[serde(flatten)]
    origin: Origin,
    run: RunId,
    #[serde(flatten)]
    call: ToolCall,
    question: String,
    /// If there are any, the answer must be one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    choices: Vec<String>,
    /// The JSON Schema that the answer must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<Value>,
    /// Which of its call's questions it is, if the call can ask again. `result` repeats it.
    #[serde(skip_serializing_if = "Option::is_none")]
    number: Option<u32>,
}

impl Origin {
    async fn load(host: &SessionHost, viewer: &User, info: &SessionInfo) -> Result<Self, ApiError> {
        let user = info.user.clone().unwrap_or_default();
        let (agent, title) = SessionMeta::read(info).map(|meta| (meta.agent, meta.title)).unzip();
        let summary = Listed::load(&host.runtime, info.clone()).await?.summary;
        Ok(Self {
            session: info.id,
            agent: agent.unwrap_or_default(),
            name: session_name::bare(info).map(String::from),
            title: title
                .flatten()
                .or(summary.title)
                .filter(|_| viewer.admin || viewer.name == user),
            user,
        })
    }
}

impl Approvals {
    fn len(&self) -> usize {
        self.approvals.len() + self.questions.len()
    }

    /// Adds those of a session's calls that wait for `user`.
    async fn add_session(
        &mut self,
        host: &Arc<SessionHost>,
        user: &User,
        info: &SessionInfo,
    ) -> Result<(), ApiError> {
        let Some(snapshot) = read_snapshot(host, user, info).await? else { return Ok(()) };
        let origin = Origin::load(host, user, info).await?;
        if origin.user == user.name {
            for OpenCall { call, run, question, choices, schema, number, .. } in
                snapshot.questions()
            {
                let (origin, question) = (origin.clone(), question.unwrap_or_default());
                self.questions.push(OpenQuestion {
                    origin,
                    run,
                    call,
                    question,
                    choices,
                    schema,
                    number,
                });
            }
        }
        let calls = snapshot.approvals();
        self.approvals.extend(visible_approvals(host, user, info, &origin, calls).await);
        Ok(())
    }
}

pub async fn list_approvals(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    QueryParams(query): QueryParams<ApprovalsQuery>,
    QueryParams(page): QueryParams<PageQuery>,
) -> Result<JsonResponse<Approvals>, ApiError> {
    let limit = page.limit()?;
    let filter = page.filter()?;
    let approvals = match query.session {
        Some(id) => list_for_session(&host, &user, id).await?,
        None => list_page(&host, &user, filter, limit).await?,
    };
    Ok(JsonResponse(approvals))
}

async fn list_for_session(
    host: &Arc<SessionHost>,
    user: &User,
    id: SessionId,
) -> Result<Approvals, ApiError> {
    let session = AnySession::load(host, id).await?;
    let mut page = Approvals::default();
    page.add_session(host, user, &session.info).await?;
    // An empty list would reveal that another user's session exists.
    if page.approvals.is_empty() && !session.is_visible_to(user) {
        return Err(ApiError::session_not_found());
    }
    Ok(page)
}

async fn list_page(
    host: &Arc<SessionHost>,
    user: &User,
    filter: Filter,
    limit: usize,
) -> Result<Approvals, ApiError> {
    let mut filter = filter.waiting();
    if user.roles.is_empty() {
        filter = filter.user(&user.name);
    }

    let mut page = Approvals::default();
    loop {
        let sessions = host.runtime.list(&filter, BATCH_SIZE).await?;
        let Some(last) = sessions.last() else { return Ok(page) };
        filter = filter.before(last.updated, last.id);

        for info in sessions.iter().filter(|info| info.user.is_some()) {
            page.add_session(host, user, info).await?;
            // Stopping here means that the cursor only ever names a session that the caller is shown.
            if page.len() >= limit {
                return Ok(Approvals { next: Some(cursor_after(info)), ..page });
            }
        }
    }
}

/// Returns a session's calls that wait for approval, including those of its sub-agents.
pub async fn waiting_calls(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
) -> Result<Vec<OpenCall>, ApiError> {
    let snapshot = read_snapshot(host, user, info).await?;
    Ok(snapshot.map(|snapshot| snapshot.approvals()).unwrap_or_default())
}

async fn read_snapshot(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
) -> Result<Option<Snapshot>, ApiError> {
    match host.snapshot(&user.name, info).await {
        Ok(snapshot) => Ok(Some(snapshot)),
        // One session that is deleted or damaged must not hide the approvals of the others.
        Err(Error::Store(StoreError::NotFound | StoreError::Damaged(_))) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Returns those of a session's approvals that `user` may see, each with its preview.
async fn visible_approvals(
    host: &Arc<SessionHost>,
    user: &User,
    info: &SessionInfo,
    origin: &Origin,
    mut calls: Vec<OpenCall>,
) -> Vec<Approval> {
    calls.retain(|call| origin.user == user.name || user.is_approver_for(&call.roles));
    if calls.is_empty() {
        return Vec::new();
    }

    let agent = host.build_agent(info, OversizedSchema::DisableTool).await.ok();
    let mut approvals = Vec::new();
    for OpenCall { call, run, question, roles, always, nested, background, .. } in calls {
        // A nested call brings its own tool, which may not be the agent's of the same name.
        let preview = match &agent {
            Some(agent) if question.is_none() && !nested => agent.preview(&call).await,
            _ => None,
        };
        approvals.push(Approval {
            origin: origin.clone(),
            run,
            call,
            question,
            roles,
            always,
            preview,
            background,
        });
    }
    approvals
}
