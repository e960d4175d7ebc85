//! Handles a client's requests to list and call tools.

use std::sync::Arc;

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CancelledNotificationParam, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::{NotificationContext, RequestContext},
};
use tokio_util::sync::DropGuard;

use super::{
    arguments,
    exchange::{self, Ending},
    results::not_started,
    state::{ServerState, Start},
    suspended::Binding,
};
use crate::mcp::transport::identity;

#[derive(Clone)]
pub(super) struct RequestHandler {
    state: Arc<ServerState>,
    _stop_on_drop: Option<Arc<DropGuard>>,
}

impl RequestHandler {
    pub fn new(state: Arc<ServerState>) -> Self {
        Self { state, _stop_on_drop: None }
    }

    /// Creates a handler that stops its state when it is dropped, as rmcp does at a session's end.
    pub fn for_session(state: Arc<ServerState>) -> Self {
        let guard = state.stop.clone().drop_guard();
        Self { state, _stop_on_drop: Some(Arc::new(guard)) }
    }
}

impl ServerHandler for RequestHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(identity())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.state.list()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        request: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let CallToolRequestParams { name, input_responses, request_state, .. } = params;
        let arguments = arguments::restore(params.arguments.unwrap_or_default());
        let binding = Binding::new(&name, &arguments);
        let state = &self.state;

        let (call, unanswered) = match request_state {
            Some(token) => state.suspended.resume(
                &token,
                &binding,
                input_responses.unwrap_or_default(),
                &request,
            )?,
            None if request.ct.is_cancelled() => return Ok(not_started().into()),
            None => match state.start(&name, arguments, exchange::is_stateless(&request))? {
                Start::Started(call) => (call, Vec::new()),
                Start::Refused(result) => return Ok(result.into()),
            },
        };
        let ending = if unanswered.is_empty() {
            exchange::follow(call, &request).await
        } else {
            Ending::NeedsInput(call, unanswered)
        };

        state.mark_used();
        Ok(match ending {
            Ending::Finished(result) => result.into(),
            Ending::NeedsInput(call, questions) => {
                state.suspended.suspend(call, questions, &binding, &request).into()
            }
        })
    }

    /// rmcp cancels a request that is open. One that has just ended with questions is found here.
    async fn on_cancelled(
        &self,
        cancel: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(request) = &cancel.request_id {
            self.state.suspended.cancel(request);
        }
    }
}
