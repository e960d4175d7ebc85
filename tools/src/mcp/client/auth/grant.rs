//! The tokens that an authorization server has granted, and the requests that get new ones.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use oauth2::TokenResponse;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::discovery::{ProtectedServer, explain, parameter};
use crate::mcp::client::error::ServerError;

/// The scope that asks for a refresh token.
pub(super) const OFFLINE_ACCESS: &str = "offline_access";
/// A token is renewed this long before it expires, or halfway through its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// How long closing a client or ending the program waits for the refreshes that are under way.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// The refreshes of the whole process. It is closed so that it can be waited for, and takes tasks
/// all the same.
pub(super) static REFRESHES: LazyLock<TaskTracker> = LazyLock::new(|| {
    let tasks = TaskTracker::new();
    tasks.close();
    tasks
});

/// Waits a few seconds for the refreshes that are under way. The authorization server may have
/// replaced a refresh token already, and the new one would be lost if the program ended.
pub async fn finish_token_refreshes() {
    if !REFRESHES.is_empty() {
        let _ = timeout(FINISH_TIMEOUT, REFRESHES.wait()).await;
    }
}

/// The OAuth client that a person signs in with. It is kept with the tokens, so that no later
/// configuration can have them sent to another endpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub redirect_uri: String,
    pub resource: String,
    pub metadata: AuthorizationMetadata,
}

impl Registration {
    /// Returns a manager that makes its requests as this client.
    pub async fn manager(
        &self,
        server: &ProtectedServer,
    ) -> Result<AuthorizationManager, ServerError> {
        let mut manager = server.manager().await?;
        // rmcp learns of any other resource only by discovery.
        if self.resource != server.default_resource().as_str() {
            server.resolve(&manager).await?;
        }

        // The entry's secret may have been changed since the sign-in.
        let settings = &server.settings;
        let is_configured = settings.client_id.as_ref() == Some(&self.client_id)
            && settings.token_url.as_ref().is_none_or(|url| *url == self.metadata.token_endpoint);
        let configured_secret = settings.client_secret.clone().filter(|_| is_configured);

        let mut client = OAuthClientConfig::new(&self.client_id, &self.redirect_uri);
        client.client_secret = configured_secret.or(self.client_secret.clone());
        manager.set_metadata(self.metadata.clone());
        manager.configure_client(client).map_err(explain)?;
        Ok(manager)
    }
}

/// An access token, with its lifetime and any refresh token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Tokens(StoredCredentials);

impl Tokens {
    /// Gets tokens in the name of the client that the server's settings name.
    pub async fn for_client(server: &ProtectedServer) -> Result<Self, ServerError> {
        let settings = &server.settings;
        let (mut manager, _) = server.discover().await?;
        let mut scopes = settings.scopes.clone();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
            scopes.retain(|scope| scope != OFFLINE_ACCESS);
        }
        let client = |resource| ClientCredentialsConfig::ClientSecret {
            client_id: settings.client_id.clone().unwrap_or_default(),
            client_secret: settings.client_secret.clone().unwrap_or_default(),
            scopes: scopes.clone(),
            resource,
        };
        manager.configure_client_credentials(&client(None)).map_err(explain)?;

        // rmcp shows the resource that it has discovered only in an authorization URL.
        let url = manager.get_authorization_url(&[]).await.unwrap_or_default();
        let resource = parameter(&url, "resource").unwrap_or(server.default_resource().into());

        let store = Self::collect(&mut manager);
        manager.exchange_client_credentials(&client(Some(resource))).await.map_err(explain)?;
        Self::collected(&store).await.map_err(explain)
    }

    /// Returns new tokens, or `None` if the authorization server has ended the grant.
    pub async fn refresh(
        self,
        mut manager: AuthorizationManager,
    ) -> Result<Option<Self>, AuthError> {
        let store = Self::collect(&mut manager);
        store.save(self.0).await?;
        match manager.refresh_token().await {
            Ok(_) => Self::collected(&store).await.map(Some),
            Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the store into which `manager` will put the tokens that it gets.
    pub fn collect(manager: &mut AuthorizationManager) -> InMemoryCredentialStore {
        let store = InMemoryCredentialStore::new();
        manager.set_credential_store(store.clone());
        store
    }

    pub async fn collected(store: &InMemoryCredentialStore) -> Result<Self, AuthError> {
        store.load().await?.map(Self).ok_or(AuthError::AuthorizationRequired)
    }

    pub fn access_token(&self) -> &str {
        self.0.token_response.as_ref().map_or("", |tokens| tokens.access_token().secret())
    }

    pub fn refresh_token(&self) -> Option<&str> {
        Some(self.0.token_response.as_ref()?.refresh_token()?.secret())
    }

    pub fn scopes(&self) -> &[String] {
        &self.0.granted_scopes
    }

    /// Whether these are the same tokens from the same response.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.access_token() == other.access_token()
            && self.refresh_token() == other.refresh_token()
            && self.0.token_received_at == other.0.token_received_at
    }

    pub fn is_due_for_renewal(&self) -> bool {
        self.age_and_lifetime()
            .is_some_and(|(age, lifetime)| age >= lifetime - RENEWAL_MARGIN.min(lifetime / 2))
    }

    pub fn has_expired(&self) -> bool {
        self.age_and_lifetime().is_some_and(|(age, lifetime)| age >= lifetime)
    }

    fn age_and_lifetime(&self) -> Option<(Duration, Duration)> {
        let lifetime = self.0.token_response.as_ref()?.expires_in()?;
        Some((age_of(self.0.token_received_at?), lifetime))
    }
}

/// Returns the time since a moment that is given in seconds since 1970.
pub(super) fn age_of(seconds: u64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_secs(seconds))
}
