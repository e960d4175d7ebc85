//! Users, their roles, and the bearer tokens that identify them.

use std::collections::HashMap;

use haltable::BuildError;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::error::ApiError;

const MIN_TOKEN_BYTES: usize = 16;

/// The user who makes a request. Your own middleware can put one into the request's extensions.
///
/// ```
/// let user = haltable_agents::service::User::new("mia").role("manager");
/// ```
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(description = "Who makes a request.")]
#[non_exhaustive]
pub struct User {
    /// What its sessions are stored under.
    pub name: String,
    /// What it may approve in others' sessions. The role `operator` reads `/metrics`.
    pub roles: Vec<String>,
    /// Whether it can see and stop the work of every user.
    pub admin: bool,
}

/// The owner of a session. A tool gets it from `cx.value::<Owner>()`, even after a restart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Owner {
    /// The name of the [`User`] who created the session.
    pub name: String,
    /// The metadata that the user sent when creating the session. Nothing has checked it.
    pub metadata: Value,
}

impl User {
    /// Creates a user with no roles. The name can be up to 200 bytes long.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), roles: Vec::new(), admin: false }
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Lets the user see and stop the work of every user. It gives no other right in their sessions.
    #[must_use]
    pub fn admin(self) -> Self {
        Self { admin: true, ..self }
    }

    /// Returns whose sessions a request covers if it asks for those of `requested`. `None` means
    /// everybody's.
    pub(crate) fn scope(&self, requested: Option<String>) -> Result<Option<String>, ApiError> {
        match requested {
            Some(name) if name.contains('\0') => Err(ApiError::invalid_request("`user` has a NUL")),
            requested if self.admin => Ok(requested),
            Some(name) if name != self.name => {
                Err(ApiError::forbidden("only an admin can name another `user`"))
            }
            _ => Ok(Some(self.name.clone())),
        }
    }

    /// Whether this user can answer, in anybody's session, an approval that requires `roles`.
    /// An approval that requires no role is for the session's owner alone.
    pub(crate) fn is_approver_for(&self, roles: &[String]) -> bool {
        !roles.is_empty() && roles.iter().all(|role| self.roles.contains(role))
    }
}

/// Maps bearer tokens to users.
#[derive(Default)]
pub struct BearerTokens {
    /// The keys are digests, so that the time a look-up takes reveals nothing about a token.
    users: HashMap<[u8; 32], User>,
}

impl BearerTokens {
    pub fn insert(&mut self, token: &str, user: User) -> Result<(), BuildError> {
        let name = user.name.clone();
        let error = |problem| Err(BuildError::new(format!("the token of `{name}` {problem}")));

        if token.len() < MIN_TOKEN_BYTES {
            return error("is too short; give at least 16 random characters");
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return error("has a space, or a character that is not ASCII; leave it out");
        }
        if self.users.insert(token_digest(token), user).is_some() {
            return error("is also another's; give each user their own");
        }
        Ok(())
    }

    pub fn user(&self, token: &str) -> Option<&User> {
        self.users.get(&token_digest(token))
    }
}

fn token_digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}
