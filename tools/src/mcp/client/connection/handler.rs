//! Handles the requests that a server of a version before 2026-07-28 sends to its client.

use std::sync::Arc;

use rmcp::{
    ClientHandler, RoleClient,
    model::{
        ClientCapabilities, ClientConfig, CustomRequest, CustomResult, ElicitRequestParams,
        ElicitResult, ElicitationAction, ElicitationCapability, ErrorCode, ErrorData,
        FormElicitationCapability, ProtocolVersion, UrlElicitationCapability,
    },
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::open_requests::{Elicitation, OpenRequests};
use crate::mcp::transport::identity;

pub(crate) const ELICITATION_METHOD: &str = "elicitation/create";

pub(super) struct Handler {
    pub open_requests: Arc<OpenRequests>,
}

impl Handler {
    /// Hands an elicitation to the call that has caused it, and waits for the user's answer.
    async fn elicit(
        &self,
        params: Value,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        // If a call ends while its question is open, the question was another call's.
        for call in self.open_requests.possible_causes(context.extensions.get()).await? {
            let (reply, replied) = oneshot::channel();
            let _ = call.try_send(Elicitation { params: params.clone(), reply });
            match context.ct.run_until_cancelled(replied).await {
                Some(Ok(result)) => return Ok(result),
                Some(Err(_)) => {}
                None => break,
            }
        }
        Ok(ElicitResult::new(ElicitationAction::Cancel))
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = Some(
            ElicitationCapability::new()
                .with_form(FormElicitationCapability::new())
                .with_url(UrlElicitationCapability::new()),
        );
        ClientConfig::new(capabilities, identity())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        self.elicit(json!(request), context).await
    }

    /// rmcp takes an elicitation for a custom request if its schema has more than MCP allows.
    async fn on_custom_request(
        &self,
        CustomRequest { method, params, .. }: CustomRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<CustomResult, ErrorData> {
        if method != ELICITATION_METHOD {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, method, None));
        }
        let result = self.elicit(params.unwrap_or_default(), context).await?;
        Ok(CustomResult::new(json!(result)))
    }
}
