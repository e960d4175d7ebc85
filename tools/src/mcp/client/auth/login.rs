//! Signs a person in to a server, with OAuth's authorization code flow.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use rmcp::transport::auth::{
    AuthorizationManager, AuthorizationMetadata, InMemoryStateStore, OAuthClientConfig, StateStore,
};

use super::{
    Account, Authenticator,
    discovery::{explain, parameter, quote, require_secure},
    grant::{OFFLINE_ACCESS, Registration, Tokens, age_of},
    store::{Grant, PendingLogin, TokenFile},
};
use crate::mcp::{
    McpError,
    client::{McpClient, config::McpConfig, error::ServerError},
};

/// The name that the page of consent shows.
const CLIENT_NAME: &str = "haltable";

/// One person's sign-in to one server. The tokens are kept in the
/// [token folder](McpConfig::token_folder), where every client of that server finds them.
///
/// ```
/// use haltable_tools::mcp::{McpConfig, McpError, McpLogin};
///
/// async fn sign_in(show: impl AsyncFn(String) -> String) -> Result<(), McpError> {
///     let config = McpConfig::http("https://tracker.example/mcp").token_folder("tokens");
///     let login = McpLogin::new("tracker", &config)?;
///     let authorization_url = login.start("http://127.0.0.1:8976/callback").await?;
///     let redirected_to = show(authorization_url).await;
///     login.finish(&redirected_to).await
/// }
/// ```
#[derive(Clone)]
pub struct McpLogin {
    auth: Arc<Authenticator>,
    file: TokenFile,
    /// For a user of a service, the configuration with which their tools are listed.
    user_config: Option<McpConfig>,
}

impl McpLogin {
    /// How long a person has between [`start`](Self::start) and [`finish`](Self::finish).
    pub const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

    /// Returns the sign-in that [`McpClient::connect`] uses. For the users of a service, see
    /// [`McpClient::login_for`].
    ///
    /// It fails unless the server is on HTTP, has a token folder and has no other credentials.
    pub fn new(name: &str, config: &McpConfig) -> Result<Self, McpError> {
        Self::of(name, config, Account::Owner).ok_or_else(|| {
            McpError(format!(
                "the MCP server `{name}` takes no sign-in: it is a program, has other credentials, has `oauth` turned off, or has no valid URL or token folder; use it as it is, or correct its entry"
            ))
        })
    }

    pub(crate) fn of(name: &str, config: &McpConfig, account: Account<'_>) -> Option<Self> {
        let auth = Authenticator::new(name, config, account)?;
        let user_config = matches!(account, Account::User(_)).then(|| config.clone());
        Some(Self { file: auth.file()?.clone(), auth, user_config })
    }

    /// Returns the redirect URI that the server's entry asks for, if it does.
    pub fn redirect_uri(&self) -> Option<&str> {
        self.auth.server.settings.redirect_uri.as_deref()
    }

    /// Finds the authorization server, registers with it if the entry names no client, and returns
    /// the URL that the person must open. Their browser is then sent to `redirect_uri`.
    ///
    /// This replaces an earlier sign-in that was not finished, and leaves any tokens as they are.
    pub async fn start(&self, redirect_uri: &str) -> Result<String, McpError> {
        self.try_start(redirect_uri).await.map_err(|error| self.error(error))
    }

    /// Gets the tokens, given the whole URL that the person's browser was sent to.
    pub async fn finish(&self, redirected_to: &str) -> Result<(), McpError> {
        self.try_finish(redirected_to.trim()).await.map_err(|error| self.error(error))?;

        if let Some(config) = &self.user_config {
            let listings = McpClient::list_all_tools(&self.auth.name, config, self.auth.clone());
            self.file.write_tools(listings.await?).await.map_err(|error| self.error(error))?;
        }
        Ok(())
    }

    /// Whether there are tokens that have not expired, or that can be renewed.
    pub async fn is_signed_in(&self) -> Result<bool, McpError> {
        let grant = self.file.read().await.map_err(|error| self.error(error))?.grant;
        Ok(grant.is_some_and(|Grant { tokens, .. }| {
            tokens.refresh_token().is_some() || !tokens.has_expired()
        }))
    }

    /// Deletes the tokens, and returns whether there were any. They are not revoked at the server.
    pub async fn logout(&self) -> Result<bool, McpError> {
        self.file.remove().await.map_err(|error| self.error(error))
    }

    async fn try_start(&self, redirect_uri: &str) -> Result<String, ServerError> {
        require_secure(redirect_uri)?;
        let (mut manager, metadata) = self.auth.server.discover().await?;
        let scopes = self.scopes(&manager, &metadata).await?;
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = self.register(&mut manager, redirect_uri, &scopes).await?;

        let states = InMemoryStateStore::new();
        manager.set_state_store(states.clone());
        let url = manager.get_authorization_url(&scopes).await.map_err(explain)?;
        let state = states.load(&parameter(&url, "state").unwrap_or_default()).await;
        let state = state.map_err(explain)?.ok_or_else(|| {
            ServerError::new(
                "has a `state` in its authorization endpoint; ask its owner to remove it",
            )
        })?;

        let registration = Registration {
            client_id: client.client_id,
            client_secret: client.client_secret,
            redirect_uri: redirect_uri.into(),
            resource: parameter(&url, "resource").unwrap_or_default(),
            metadata,
        };
        let pending = Some(PendingLogin { registration, state });
        self.file.update(|record| record.pending = pending).await?;
        Ok(url)
    }

    /// Returns the entry's scopes, or else those that the server has asked for.
    async fn scopes(
        &self,
        manager: &AuthorizationManager,
        metadata: &AuthorizationMetadata,
    ) -> Result<Vec<String>, ServerError> {
        let mut scopes = self.auth.server.settings.scopes.clone();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
            scopes.extend(self.file.read().await?.wanted_scopes);
        } else if metadata.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE_ACCESS) {
            scopes.push(OFFLINE_ACCESS.into());
        }
        let mut seen = HashSet::new();
        scopes.retain(|scope| seen.insert(scope.clone()));
        Ok(scopes)
    }

    /// Gives `manager` the client that the entry names, or else registers a new one.
    async fn register(
        &self,
        manager: &mut AuthorizationManager,
        redirect_uri: &str,
        scopes: &[&str],
    ) -> Result<OAuthClientConfig, ServerError> {
        let settings = &self.auth.server.settings;
        let kind = if redirect_uri.starts_with("https:") { "web" } else { "native" };
        let client_id = settings.client_id.clone().unwrap_or_default();
        let mut client =
            OAuthClientConfig::new(client_id, redirect_uri).with_application_type(kind);
        client.client_secret = settings.client_secret.clone();
        // This is also how rmcp is told which kind of application to register.
        manager.configure_client(client.clone()).map_err(explain)?;

        match settings.client_id {
            Some(_) => Ok(client),
            None => {
                manager.register_client(CLIENT_NAME, redirect_uri, scopes).await.map_err(explain)
            }
        }
    }

    async fn try_finish(&self, url: &str) -> Result<(), ServerError> {
        let PendingLogin { registration, state } = self.take_pending(url).await?;
        let Some(code) = parameter(url, "code") else {
            let reason = parameter(url, "error_description").or_else(|| parameter(url, "error"));
            let reason = quote(reason.as_deref().unwrap_or("the URL has no `code`"));
            return Err(ServerError::new(format!("gave no access ({reason}); sign in again")));
        };
        // Endpoints that only the entry names have no issuer to compare with.
        let issuer = parameter(url, "iss").filter(|_| registration.metadata.issuer.is_some());

        let mut manager = registration.manager(&self.auth.server).await?;
        let (states, key) = (InMemoryStateStore::new(), state.csrf_token.clone());
        states.save(&key, state).await.map_err(explain)?;
        manager.set_state_store(states);
        let store = Tokens::collect(&mut manager);
        let exchanging =
            manager.exchange_code_for_token_with_issuer(&code, &key, issuer.as_deref());
        exchanging.await.map_err(explain)?;

        let tokens = Tokens::collected(&store).await.map_err(explain)?;
        self.auth.mask(&tokens);
        let saving = self.file.update(|record| {
            record.grant = Some(Grant { registration, tokens });
            record.wanted_scopes.clear();
        });
        saving.await
    }

    /// Removes the sign-in that `url` answers from the file, so that it is finished only once.
    async fn take_pending(&self, url: &str) -> Result<PendingLogin, ServerError> {
        let state = parameter(url, "state");
        let is_answered =
            |pending: &mut PendingLogin| Some(&pending.state.csrf_token) == state.as_ref();
        let pending = self.file.update(|record| record.pending.take_if(is_answered)).await?;
        pending.filter(|pending| age_of(pending.state.created_at) <= Self::TIME_LIMIT).ok_or_else(
            || ServerError::new("has no sign-in under way that this URL answers; start a new one"),
        )
    }

    fn error(&self, error: ServerError) -> McpError {
        McpError(format!("the MCP server `{}` {error}", self.auth.name))
    }
}

impl fmt::Debug for McpLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpLogin").field("server", &self.auth.name).finish_non_exhaustive()
    }
}
