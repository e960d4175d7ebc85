//! A session's name, user, metadata and status, and the limits on them.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::summary::Summary;
use crate::{
    error::Error,
    protocol::{SessionId, SessionStatus},
    text::{name::is_valid_name, truncate::json_len},
};

const MAX_NAME_BYTES: usize = 200;
const MAX_METADATA_BYTES: usize = 4 << 20;

/// The facts about a stored session that are known without reading its journal.
///
/// ```
/// let info = haltable::store::SessionInfo::new().name("support-4711").metadata(serde_json::json!({"tenant": 7}));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The session's id.
    pub id: SessionId,
    /// The session's name, which is unique within its store.
    pub name: Option<String>,
    /// The user who owns the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The name of the session's agent, under which its [activity](crate::Runtime::activity) is
    /// counted. That of a session without one is not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The host's own data, such as a tenant. Keep secrets out of it.
    pub metadata: Value,
    /// When the session was created, saved or appended to, whichever was last. A later write to any
    /// session of the store never has an earlier time.
    #[serde(skip, default = "SystemTime::now")]
    pub updated: SystemTime,
    /// The status at the last write. It is `Waiting` if any call waits for approval or an answer,
    /// `Running` if there is a run (even one that a crash has interrupted), and otherwise `Idle`.
    #[serde(skip)]
    pub status: SessionStatus,
    /// When the session next has something to do by itself, such as firing a schedule, taking an
    /// outside event or ending a wait that has expired.
    #[serde(skip)]
    pub wakes: Option<SystemTime>,
    /// The summary of the journal, if the store keeps one. [`Runtime::summary`](crate::Runtime::summary)
    /// gives one for any store.
    #[serde(skip)]
    pub summary: Option<Summary>,
}

impl Default for SessionInfo {
    fn default() -> Self {
        Self::new()
    }
}

impl SessionInfo {
    /// Describes a session with a new id.
    pub fn new() -> Self {
        Self::of(SessionId::new())
    }

    /// Describes the session with this id, with no name, user or metadata.
    pub fn of(id: SessionId) -> Self {
        Self {
            id,
            name: None,
            user: None,
            agent: None,
            metadata: Value::Null,
            updated: SystemTime::now(),
            status: SessionStatus::Idle,
            wakes: None,
            summary: None,
        }
    }

    /// Sets the name, which may take up to 200 bytes and must not look like an id.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the user who owns the session. The user's name may take up to 200 bytes.
    #[must_use]
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Sets the name of the session's agent.
    #[must_use]
    pub fn agent(self, agent: impl Into<String>) -> Self {
        Self { agent: Some(agent.into()), ..self }
    }

    /// Sets the metadata, which may take up to 4 MiB as JSON.
    #[must_use]
    pub fn metadata(self, metadata: Value) -> Self {
        Self { metadata, ..self }
    }

    /// Checks the name, the user and the metadata against their limits, as saving a session does.
    pub fn validate(&self) -> Result<(), Error> {
        if let Some(name) = &self.name {
            validate_name(name)?;
        }
        if self.user.as_ref().is_some_and(|user| user.len() > MAX_NAME_BYTES) {
            let reason = format!("a user's name may take at most {MAX_NAME_BYTES} bytes");
            return Err(Error::Refused(reason));
        }
        // PostgreSQL cannot store a NUL, and a session must be able to move to any store.
        if self.user.iter().chain(&self.agent).any(|name| name.contains('\0')) {
            let reason = "the name of a user or an agent cannot hold a NUL character; leave it out";
            return Err(Error::Refused(reason.into()));
        }
        if json_len(&self.metadata) > MAX_METADATA_BYTES {
            let mebibytes = MAX_METADATA_BYTES >> 20;
            let reason = format!("a session's metadata may take at most {mebibytes} MiB");
            return Err(Error::Refused(reason));
        }
        Ok(())
    }
}

fn validate_name(name: &str) -> Result<(), Error> {
    if !is_valid_name(name, MAX_NAME_BYTES) {
        let reason = format!("a session's name must be one line of 1 to {MAX_NAME_BYTES} bytes");
        return Err(Error::Refused(reason));
    }
    if name.parse::<SessionId>().is_ok() {
        let reason = format!("there is no session {name}, and an id cannot be a name");
        return Err(Error::Refused(reason));
    }
    Ok(())
}
