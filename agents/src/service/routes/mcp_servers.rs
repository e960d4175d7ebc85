//! Signs users in to MCP servers.
//!
//! A sign-in is finished by a request of the user who started it, and not by the browser's redirect
//! itself. Otherwise one user could pass their authorization URL to another, and get that one's tokens.

use std::sync::Arc;

use aide::{
    OperationInput,
    axum::{
        ApiRouter,
        routing::{delete_with, get_with, post_with},
    },
    generate::GenContext,
    openapi::Operation,
    operation::ParamLocation,
};
use axum::{
    Extension,
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use haltable_tools::mcp::{McpError, McpLogin};
use schemars::{JsonSchema, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    host::{
        error::{ApiError, ErrorCode},
        session_host::SessionHost,
        user::User,
    },
    service::{
        extract::{JsonBody, path_parameter},
        openapi::{add_properties, describe},
        response::JsonResponse,
        state::AppState,
    },
};

const MAX_REDIRECT_URI_BYTES: usize = 2048;

pub fn routes() -> ApiRouter<AppState> {
    ApiRouter::new()
        .api_route(
            "/v1/mcp-servers",
            get_with(list, describe("list_mcp_servers", "The MCP servers to sign in to")),
        )
        .api_route(
            "/v1/mcp-servers/{server}/login",
            post_with(start_login, describe("start_mcp_login", "Starts the caller's sign-in")),
        )
        .api_route(
            "/v1/mcp-servers/{server}/callback",
            post_with(finish_login, describe("finish_mcp_login", "Finishes the caller's sign-in")),
        )
        .api_route(
            "/v1/mcp-servers/{server}/login",
            delete_with(logout, describe("mcp_logout", "Deletes the caller's tokens")),
        )
}

#[derive(Serialize, JsonSchema)]
struct McpServers {
    servers: Vec<McpServer>,
}

#[derive(Serialize, JsonSchema)]
struct McpServer {
    name: String,
    /// Whether the server has tools only for those who are signed in.
    login_required: bool,
    /// Whether the caller is signed in.
    signed_in: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewMcpLogin {
    /// Where the browser is sent afterwards, unless the server's entry says where.
    #[schemars(length(max = MAX_REDIRECT_URI_BYTES))]
    redirect_uri: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct StartedMcpLogin {
    /// The page on which the caller consents.
    authorization_url: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct McpCallback {
    /// The whole URL that the browser was sent to.
    url: String,
}

/// The caller's sign-in to the server that the path names.
struct CallerLogin {
    name: String,
    login_required: bool,
    login: McpLogin,
}

impl CallerLogin {
    fn all<'a>(host: &'a SessionHost, user: &'a User) -> impl Iterator<Item = Self> + 'a {
        host.mcp_servers.iter().filter_map(|(name, client)| {
            let login = client.login_for(&user.name)?;
            Some(Self { name: name.clone(), login_required: client.requires_login(), login })
        })
    }

    async fn status(self) -> Result<McpServer, ApiError> {
        let signed_in = self.login.is_signed_in().await.map_err(refused)?;
        Ok(McpServer { name: self.name, login_required: self.login_required, signed_in })
    }
}

impl FromRequestParts<AppState> for CallerLogin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let name: Option<String> = path_parameter(parts, "server").await;
        let found = parts.extensions.get::<User>().zip(name).and_then(|(user, name)| {
            Self::all(&state.host, user).find(|server| server.name == name)
        });
        found.ok_or_else(|| {
            let message = "there is no such server to sign in to; see /v1/mcp-servers";
            ApiError::new(ErrorCode::NotFound, message)
        })
    }
}

impl OperationInput for CallerLogin {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema =
            json_schema!({"properties": {"server": {"type": "string"}}, "required": ["server"]});
        add_properties(context, operation, ParamLocation::Path, schema);
    }
}

async fn list(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
) -> Result<JsonResponse<McpServers>, ApiError> {
    let statuses: Vec<_> = CallerLogin::all(&host, &user).map(CallerLogin::status).collect();
    Ok(JsonResponse(McpServers { servers: futures::future::try_join_all(statuses).await? }))
}

async fn start_login(
    CallerLogin { login, .. }: CallerLogin,
    JsonBody(request): JsonBody<NewMcpLogin>,
) -> Result<JsonResponse<StartedMcpLogin>, ApiError> {
    let given = request.redirect_uri.as_deref().filter(|uri| uri.len() <= MAX_REDIRECT_URI_BYTES);
    let redirect_uri = login.redirect_uri().or(given).ok_or_else(|| {
        let message = format!("send a `redirect_uri` of up to {MAX_REDIRECT_URI_BYTES} bytes");
        ApiError::new(ErrorCode::Refused, message)
    })?;
    let authorization_url = login.start(redirect_uri).await.map_err(refused)?;
    Ok(JsonResponse(StartedMcpLogin { authorization_url }))
}

async fn finish_login(
    server: CallerLogin,
    JsonBody(callback): JsonBody<McpCallback>,
) -> Result<JsonResponse<McpServer>, ApiError> {
    server.login.finish(&callback.url).await.map_err(refused)?;
    server.status().await.map(JsonResponse)
}

async fn logout(server: CallerLogin) -> Result<JsonResponse<McpServer>, ApiError> {
    server.login.logout().await.map_err(refused)?;
    server.status().await.map(JsonResponse)
}

fn refused(error: McpError) -> ApiError {
    ApiError::new(ErrorCode::Refused, error.to_string())
}
