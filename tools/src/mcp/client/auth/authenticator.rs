//! Supplies the access token for each request to a server, and renews it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use haltable::__private::RotatingSecret;
use parking_lot::Mutex;
use reqwest::Url;

use super::{
    discovery::{ProtectedServer, explain, quote},
    grant::{REFRESHES, Tokens},
    store::{Grant, TokenFile},
};
use crate::mcp::client::{
    config::{Endpoint, McpConfig},
    error::ServerError,
};

/// With one of these headers, an entry has its own credentials, or would have tokens sent to
/// another site at the same address.
const HEADERS_WITHOUT_OAUTH: [&str; 2] = ["authorization", "host"];

/// Whose sign-in a connection uses.
#[derive(Clone, Copy)]
pub(crate) enum Account<'a> {
    /// The person who runs the host.
    Owner,
    /// A user of a service.
    User(&'a str),
    /// Nobody's, as when a service lists the tools for all of its users.
    Nobody,
}

pub(crate) struct Authenticator {
    pub(super) name: String,
    pub(super) server: ProtectedServer,
    source: TokenSource,
    /// How the person signs in, as a phrase.
    remedy: String,
    /// The tokens that were used last, which stay masked.
    masked: Mutex<Option<(Tokens, Vec<RotatingSecret>)>>,
    has_asked_for_login: AtomicBool,
}

enum TokenSource {
    /// The file is read for each request, because any process may sign in or out, or refresh.
    File(TokenFile),
    ClientCredentials(Box<tokio::sync::Mutex<Option<Tokens>>>),
    None,
}

impl Authenticator {
    /// Returns `None` if OAuth does not apply to the server.
    pub fn new(name: &str, config: &McpConfig, account: Account<'_>) -> Option<Arc<Self>> {
        let Endpoint::Http(url) = &config.endpoint else { return None };
        let url = Url::parse(url).ok().filter(|url| url.username().is_empty())?;
        let mut headers = config.headers.iter().map(|(name, _)| name.to_lowercase());
        if config.oauth.is_disabled || headers.any(|name| HEADERS_WITHOUT_OAUTH.contains(&&*name)) {
            return None;
        }

        let source = if config.oauth.uses_client_credentials {
            TokenSource::ClientCredentials(Box::default())
        } else {
            let folder = config.token_folder.as_deref()?;
            match account {
                Account::Owner => TokenSource::File(TokenFile::new(folder, &url, None)),
                Account::User(user) => TokenSource::File(TokenFile::new(folder, &url, Some(user))),
                Account::Nobody => TokenSource::None,
            }
        };
        let remedy = match account {
            Account::Owner => {
                format!(
                    "sign in with `haltable mcp login {name}` and the same --mcp-config or --agent"
                )
            }
            _ => format!(
                "sign in under MCP servers in the console, or with `POST /v1/mcp-servers/{name}/login`"
            ),
        };

        let (headers, settings) = (config.headers.clone(), config.oauth.clone());
        Some(Arc::new(Self {
            name: name.into(),
            server: ProtectedServer { url, headers, settings },
            source,
            remedy,
            masked: Mutex::default(),
            has_asked_for_login: AtomicBool::new(false),
        }))
    }

    /// Returns the file of the person who signs in, if anybody does.
    pub fn file(&self) -> Option<&TokenFile> {
        match &self.source {
            TokenSource::File(file) => Some(file),
            _ => None,
        }
    }

    /// Whether the server has refused a request that a sign-in would help.
    pub fn has_asked_for_login(&self) -> bool {
        self.has_asked_for_login.load(Ordering::Relaxed)
    }

    /// Returns the token for a request, or `None` if there is none. `rejected` is a token that the
    /// server has just refused.
    pub(super) async fn token(
        &self,
        rejected: Option<&str>,
    ) -> Result<Option<String>, ServerError> {
        let is_usable = |tokens: &Tokens| rejected != Some(tokens.access_token());
        let is_fresh = |tokens: &Tokens| is_usable(tokens) && !tokens.is_due_for_renewal();

        let tokens = match &self.source {
            TokenSource::None => None,
            TokenSource::ClientCredentials(current) => {
                let mut current = current.lock().await;
                if !current.as_ref().is_some_and(is_fresh) {
                    *current = Some(Tokens::for_client(&self.server).await?);
                }
                current.clone()
            }
            // A folder that cannot be read must not stop a server that needs no token.
            TokenSource::File(file) => match file.read().await.unwrap_or_default().grant {
                None => None,
                Some(Grant { tokens, .. }) if is_fresh(&tokens) => Some(tokens),
                Some(Grant { tokens, .. }) if tokens.refresh_token().is_none() => {
                    Some(tokens).filter(is_usable)
                }
                Some(grant) => match self.refresh(file, &grant).await {
                    Err(_) if is_usable(&grant.tokens) && !grant.tokens.has_expired() => {
                        Some(grant.tokens)
                    }
                    result => result?,
                },
            },
        };
        Ok(tokens.map(|tokens| {
            self.mask(&tokens);
            tokens.access_token().into()
        }))
    }

    /// Explains a 401 that no new token has helped.
    pub(super) fn explain_unauthorized(&self) -> ServerError {
        if matches!(self.source, TokenSource::ClientCredentials(_)) {
            return ServerError::new(
                "refused its client's token; check the entry's OAuth settings",
            );
        }
        self.has_asked_for_login.store(true, Ordering::Relaxed);
        ServerError::new(format!(
            "refused access; {}, or give it a token in an `Authorization` header",
            self.remedy
        ))
    }

    /// Explains a 403 for lack of these scopes, and has the next sign-in ask for them.
    pub(super) async fn explain_missing_scopes(&self, scopes: &str) -> ServerError {
        let lack = match scopes.trim() {
            "" => "needs more rights than its token has".into(),
            scopes => format!("needs the scopes `{}` for this", quote(scopes)),
        };
        let remedy = match (&self.source, self.server.settings.scopes.as_slice()) {
            (TokenSource::ClientCredentials(_), _) => "add them to `oauth.scopes`".into(),
            (_, [_, ..]) => format!("add them to `oauth.scopes`, and {}", self.remedy),
            (_, []) => format!("to grant them, {}", self.remedy),
        };

        if let Some(file) = self.file() {
            let wanting = file.update(|record| {
                let granted = record.grant.iter().flat_map(|grant| grant.tokens.scopes()).cloned();
                let wanted = granted.chain(scopes.split_whitespace().map(String::from));
                record.wanted_scopes = wanted.collect();
            });
            if let Err(error) = wanting.await {
                return error;
            }
        }
        ServerError::new(format!("{lack}; {remedy}"))
    }

    /// Keeps these tokens out of all results, events and journals.
    pub(super) fn mask(&self, tokens: &Tokens) {
        let mut masked = self.masked.lock();
        if !masked.as_ref().is_some_and(|(known, _)| known.is_same_as(tokens)) {
            let values = [tokens.access_token()].into_iter().chain(tokens.refresh_token());
            *masked = Some((tokens.clone(), values.map(RotatingSecret::new).collect()));
        }
    }

    /// Replaces the tokens of `old`, unless somebody else has done so. Returns `None` if the person
    /// is no longer signed in.
    ///
    /// A refresh token may work only once, so the request is made under the file's lock.
    async fn refresh(&self, file: &TokenFile, old: &Grant) -> Result<Option<Tokens>, ServerError> {
        self.mask(&old.tokens);
        let manager = old.registration.manager(&self.server).await?;
        let locked = file.lock().await?;
        let mut record = file.read().await?;
        let Some(grant) = record.grant.take_if(|grant| grant.tokens.is_same_as(&old.tokens)) else {
            return Ok(record.grant.map(|grant| grant.tokens));
        };

        // The task outlives a cancelled call, since the answer is the only copy of the new tokens.
        let refreshing = REFRESHES.spawn(async move {
            let Grant { registration, tokens } = grant;
            let tokens = tokens.refresh(manager).await.map_err(explain)?;
            record.grant = tokens.clone().map(|tokens| Grant { registration, tokens });
            locked.write(record).await.map(|()| tokens)
        });
        let result = refreshing.await.unwrap_or_else(|_| Err(ServerError::broke_off()));
        result.map_err(|error| ServerError::new(format!("{error}; or {}", self.remedy)))
    }
}
