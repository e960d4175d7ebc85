//! Declares the local tool for one of a server's listings, which forwards each call to the server.

use std::sync::Arc;

use haltable::{
    DynTool, ExecuteContext, ToolError,
    tool::{Arguments, Output, ToolBuilder},
};
use rmcp::model::{CallToolRequest, CallToolRequestParams};
use serde_json::Value;

use super::{resources::ResourceTool, result};
use crate::{
    mcp::client::{remote::RemoteServer, request},
    operation_log::OperationLog,
};

/// Starts a local tool named `alias`, which calls the tool that `server` has listed as `listing`.
pub(crate) fn declare(
    server: &Arc<RemoteServer>,
    alias: &str,
    listing: &Value,
) -> ToolBuilder<Arguments> {
    let server = server.clone();
    let tool = alias.to_owned();
    let name = listing["name"].as_str().unwrap_or_default().to_owned();
    let resource_tool = ResourceTool::of(listing);

    DynTool::declare(alias, move |arguments: Arguments, cx: ExecuteContext| {
        let mut log = OperationLog::start(&tool, &name, &cx);
        log.details.server = Some(server.name.clone());
        let (server, name) = (server.clone(), name.clone());
        async move {
            log.finish(match resource_tool {
                Some(resource_tool) => resource_tool.call(&server, arguments, &cx).await,
                None => call(&server, name, arguments, &cx).await,
            })
        }
    })
}

async fn call(
    server: &Arc<RemoteServer>,
    name: String,
    arguments: Arguments,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let params = CallToolRequestParams::new(name).with_arguments(arguments);
    let response = request::send(server, CallToolRequest::new(params).into(), cx).await?;
    result::parse(&server.name, response)
}
