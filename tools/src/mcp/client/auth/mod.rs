//! OAuth for servers on HTTP.
//!
//! An [`McpLogin`] signs a person in, and keeps the *grant* that results in a file. An
//! [`Authenticator`] supplies the access token for each request, and renews it. rmcp makes the
//! requests of both.

mod authenticator;
mod discovery;
mod grant;
mod http_client;
mod login;
mod store;

pub(super) use authenticator::{Account, Authenticator};
pub use grant::finish_token_refreshes;
pub(super) use http_client::{AuthorizedClient, as_refusal};
pub use login::McpLogin;
