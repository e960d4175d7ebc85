//! Finds or creates the session behind a thread, and keeps the front end's tools in it.

use haltable::{__private::masked, SessionId, store::SessionInfo};
use serde_json::json;

use super::input::RunAgentInput;
use crate::{
    host::{
        client_tool::{self, ClientTool},
        digest::uuid_from,
        error::{ApiError, ErrorCode},
        session_meta::SessionMeta,
        user::User,
    },
    service::{
        admission::{admit_session, check_agent},
        extract::AnySession,
        state::AppState,
    },
};

const MAX_THREAD_ID_BYTES: usize = 4096;
/// The tools that the runtime offers when they are needed, and that any other of the name replaces.
const BUILT_IN_TOOLS: [&str; 2] = ["read_output", "tool_search"];

/// A thread of one user, with one agent.
pub struct Thread<'a> {
    state: &'a AppState,
    user: &'a User,
    agent: &'a str,
    thread_id: &'a str,
    session: SessionId,
}

impl<'a> Thread<'a> {
    pub fn new(
        state: &'a AppState,
        user: &'a User,
        agent: &'a str,
        input: &'a RunAgentInput,
    ) -> Result<Self, ApiError> {
        let thread_id = input.thread_id.as_str();
        if !(1..=MAX_THREAD_ID_BYTES).contains(&thread_id.len()) {
            let message = format!("`threadId` must have 1 to {MAX_THREAD_ID_BYTES} bytes");
            return Err(ApiError::invalid_request(message));
        }
        // The user and the thread decide the id, so any frontend of a cluster finds the session.
        let session = uuid_from(&json!(["ag-ui", user.name, thread_id]).to_string()).into();
        Ok(Self { state, user, agent, thread_id, session })
    }

    pub async fn find(&self) -> Result<Option<AnySession>, ApiError> {
        let session = match AnySession::load(&self.state.host, self.session).await {
            Err(error) if matches!(error.code(), ErrorCode::NotFound) => return Ok(None),
            result => result?,
        };
        if !session.is_owned_by(self.user) {
            return Err(ApiError::session_not_found());
        }
        if session.meta.agent != self.agent {
            let message = format!(
                "the thread is with the agent `{}`; send it there, or use a new `threadId`",
                session.meta.agent
            );
            return Err(ApiError::new(ErrorCode::Refused, message));
        }
        Ok(Some(session))
    }

    /// Gives the thread's session these tools, and creates the session if there is none.
    pub async fn save(&self, tools: Vec<ClientTool>) -> Result<AnySession, ApiError> {
        let AppState { host, backend } = self.state;
        self.check_tools(&tools).await?;

        // The lock excludes a delete, and another request that would create the same session.
        let account = host.account(&self.user.name);
        let mut session_count = account.session_count.lock().await;
        if let Some(AnySession { info, meta }) = self.find().await? {
            let meta = SessionMeta { tools, ..meta };
            let info = meta.write_into(info);
            backend.update_info(info.clone()).await?;
            return Ok(AnySession { info, meta });
        }

        let count = admit_session(host, &**backend, self.user, &mut session_count).await?;
        let session = self.new_session(tools, true);
        host.runtime.save(session.info.clone()).await?;
        *session_count = Some(count + 1);
        Ok(session)
    }

    async fn check_tools(&self, tools: &[ClientTool]) -> Result<(), ApiError> {
        client_tool::check_size(tools)?;
        if let Some(tool) = tools.iter().find(|tool| BUILT_IN_TOOLS.contains(&&*tool.name)) {
            let message = format!("two tools are named `{}`; rename yours", tool.name);
            return Err(ApiError::new(ErrorCode::Refused, message));
        }
        // As fixed tools, they are refused if one has the name of one of the agent's.
        check_agent(&self.state.host, &self.new_session(tools.to_vec(), false).info).await
    }

    fn new_session(&self, tools: Vec<ClientTool>, tools_vary: bool) -> AnySession {
        let metadata = json!({"threadId": masked(self.thread_id)});
        let meta = SessionMeta { tools, tools_vary, ..SessionMeta::new(self.agent, metadata) };
        let mut info = SessionInfo::new().user(&self.user.name);
        info.id = self.session;
        AnySession { info: meta.write_into(info), meta }
    }
}
