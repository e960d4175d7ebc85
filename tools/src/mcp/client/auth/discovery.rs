//! Finds a server's authorization server, and explains its errors.

use std::{net::IpAddr, time::Duration};

use haltable::{
    __private::{masked, root_cause},
    tool::cut,
};
use reqwest::{
    Client, StatusCode, Url,
    header::{ACCEPT, WWW_AUTHENTICATE},
    redirect::Policy,
};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, OAuthAddressPolicy,
};
use serde_json::json;
use tokio::net::lookup_host;

use crate::mcp::client::{config::oauth::OAuthSettings, error::ServerError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_METADATA_BYTES: usize = 1 << 20;
const MAX_QUOTED_BYTES: usize = 1024;

/// An MCP server that takes OAuth tokens.
pub(super) struct ProtectedServer {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub settings: OAuthSettings,
}

impl ProtectedServer {
    /// Returns the URL that tokens are asked for, unless the server's metadata names another. It
    /// has no query, which may hold a secret.
    pub fn default_resource(&self) -> Url {
        let mut url = self.url.clone();
        url.set_query(None);
        url.set_fragment(None);
        url
    }

    /// Returns a manager that knows nothing yet. It reaches a private network only for a server
    /// that is in one, so that a public server cannot direct it there.
    pub async fn manager(&self) -> Result<AuthorizationManager, ServerError> {
        let url = self.default_resource();
        let policy = OAuthAddressPolicy::new(&url);
        let is_private = match url.domain() {
            Some(domain) => lookup_host((domain, 0))
                .await
                .is_ok_and(|mut found| found.all(|found| !policy.allows_resolved_ip(found.ip()))),
            None => false,
        };

        let mut manager = if is_private {
            AuthorizationManager::new_allowing_private_addresses(url).await.map_err(explain)?
        } else {
            AuthorizationManager::new(url).await.map_err(explain)?
        };
        // Only an endpoint that the server has named needs `iss` to vouch for it.
        manager.set_allow_missing_response_issuer(self.settings.authorization_url.is_some());
        Ok(manager)
    }

    /// Returns a manager that is ready to get tokens, and the metadata that it has.
    pub async fn discover(
        &self,
    ) -> Result<(AuthorizationManager, AuthorizationMetadata), ServerError> {
        let settings = &self.settings;
        let mut manager = self.manager().await?;
        if let Some(issuer) = &settings.issuer {
            manager.set_expected_issuer(issuer).map_err(explain)?;
        }

        // Even if the entry names the endpoints, this finds the resource and its scopes.
        let resolved = self.resolve(&manager).await;
        // Metadata that rmcp has only guessed names no issuer.
        let published = resolved.as_ref().ok().filter(|found| found.issuer.is_some()).cloned();
        let has_endpoints = settings.token_url.is_some()
            && (settings.authorization_url.is_some() || settings.uses_client_credentials);
        let metadata = match &settings.metadata_url {
            Some(url) => fetch_metadata(url).await?,
            None if has_endpoints => resolved.unwrap_or_default(),
            None => resolved?,
        };

        let metadata = self.with_configured_endpoints(metadata);
        let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint];
        for endpoint in endpoints.into_iter().chain(&metadata.registration_endpoint) {
            require_secure(endpoint)?;
        }
        if let Some(published) = published.filter(|_| !settings.uses_client_credentials) {
            require_own_token_endpoint(&metadata.token_endpoint, &published)?;
        }
        manager.set_metadata(metadata.clone());
        Ok((manager, metadata))
    }

    /// Asks the server for its metadata. From that, `manager` also learns the resource and its scopes.
    pub async fn resolve(
        &self,
        manager: &AuthorizationManager,
    ) -> Result<AuthorizationMetadata, ServerError> {
        let challenge = self.challenge().await?;
        let resolving = manager.resolve_metadata_from_challenge(challenge.as_deref());
        let found = resolving.await.map_err(explain)?;
        // rmcp guesses the endpoints of an older server, which publishes no metadata.
        if !found.source.is_discovered() && challenge.is_none() {
            return Err(ServerError::new("does not ask for a sign-in; use it as it is"));
        }
        Ok(found.metadata)
    }

    /// Sends a request without a token, and returns the server's challenge if it refuses that. It
    /// is a POST, because many servers answer a GET with 405 before they look for a token.
    async fn challenge(&self) -> Result<Option<String>, ServerError> {
        let mut request = plain_client()?
            .post(self.url.clone())
            .header(ACCEPT, "application/json, text/event-stream")
            .json(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}));
        for (name, value) in &self.headers {
            request = request.header(name.as_str(), value.trim());
        }
        let response = request.send().await.map_err(unreachable)?;

        let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenges: Vec<_> = challenges.filter_map(|value| value.to_str().ok()).collect();
        Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| challenges.join(", ")))
    }

    fn with_configured_endpoints(&self, mut found: AuthorizationMetadata) -> AuthorizationMetadata {
        let settings = &self.settings;
        if let Some(url) = settings.token_url.as_ref().filter(|url| **url != found.token_endpoint) {
            // The rest of what was found describes another authorization server.
            let mut configured = AuthorizationMetadata::default();
            configured.authorization_endpoint = if settings.uses_client_credentials {
                url.clone()
            } else {
                found.authorization_endpoint
            };
            configured.token_endpoint = url.clone();
            configured.issuer = settings.issuer.clone();
            found = configured;
        }
        if let Some(url) = &settings.authorization_url {
            found.authorization_endpoint = url.clone();
        }
        if let Some(method) = &settings.auth_method {
            let key = "token_endpoint_auth_methods_supported".into();
            found.additional_fields.insert(key, json!([method]));
        }
        found
    }
}

/// Explains an error as a phrase that follows the server's name.
pub(super) fn explain(error: AuthError) -> ServerError {
    let remedy = match &error {
        AuthError::RegistrationFailed(_) => {
            "register a client with its provider, and give the entry its `oauth.clientId`"
        }
        AuthError::AuthorizationServerMissingIssuer { .. } => {
            "if you trust its endpoints, name them in `oauth.authorizationUrl` and `oauth.tokenUrl`"
        }
        AuthError::ClientCredentialsError(_) => "check the client's ID, secret and scopes",
        _ => "try again, or check its URL and OAuth settings",
    };
    let cause = root_cause(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
    ServerError::new(format!("gave no token ({}); {remedy}", quote(&format!("{error}{cause}"))))
}

/// Makes a server's text fit for a message.
pub(super) fn quote(text: &str) -> String {
    cut(&masked(text), MAX_QUOTED_BYTES).into_owned()
}

/// Returns the value of a parameter in a URL's query.
pub(super) fn parameter(url: &str, name: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Fails unless what is sent to `url` is encrypted, or stays on this machine.
pub(super) fn require_secure(url: &str) -> Result<Url, ServerError> {
    let is_loopback = |url: &Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    Url::parse(url)
        .ok()
        .filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
        .ok_or_else(|| {
            let url = quote(url.split('?').next().unwrap_or_default());
            ServerError::new(format!(
                "cannot use `{url}` for OAuth; give a URL that starts with https://, or one on localhost"
            ))
        })
}

/// Fails unless `endpoint` is at the authorization server that the server has named. The token endpoint
/// is sent all that it takes to get the tokens, so a project's file could otherwise collect them.
fn require_own_token_endpoint(
    endpoint: &str,
    published: &AuthorizationMetadata,
) -> Result<(), ServerError> {
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    let mut own = published.issuer.iter().chain([&published.token_endpoint]);
    if own.any(|url| origin(url) == origin(endpoint)) {
        return Ok(());
    }
    Err(ServerError::new(format!(
        "gets its tokens from `{}`, but its entry would send your sign-in to another site; remove `oauth.tokenUrl` and `oauth.authServerMetadataUrl`",
        quote(&published.token_endpoint)
    )))
}

async fn fetch_metadata(url: &str) -> Result<AuthorizationMetadata, ServerError> {
    let request = plain_client()?.get(require_secure(url)?);
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while body.len() <= MAX_METADATA_BYTES
        && let Some(chunk) = response.chunk().await.map_err(unreachable)?
    {
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body).map_err(|_| {
        ServerError::new(format!(
            "has an `oauth.authServerMetadataUrl` that answers HTTP {} without metadata; correct it",
            response.status()
        ))
    })
}

fn plain_client() -> Result<Client, ServerError> {
    Client::builder().timeout(REQUEST_TIMEOUT).redirect(Policy::none()).build().map_err(unreachable)
}

/// Gives only the root cause, because the error's own message has the URL.
fn unreachable(error: reqwest::Error) -> ServerError {
    let cause = root_cause(&error).unwrap_or_else(|| "the request failed".into());
    ServerError::new(format!("cannot be reached ({cause}); check that it runs, and its URL"))
}
