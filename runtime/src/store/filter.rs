//! The filter with which sessions are listed and counted.

use std::time::SystemTime;

use super::info::SessionInfo;
use crate::protocol::{SessionId, SessionStatus};

/// Selects sessions from a store. The default filter matches every session.
///
/// ```
/// let filter = haltable::store::Filter::new().user("ann").unfinished();
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Filter {
    /// If set, only this user's sessions match.
    pub user: Option<String>,
    /// If true, only sessions that are not idle match.
    pub unfinished: bool,
    /// If true, only sessions in which a call waits for approval or an answer match.
    pub waiting: bool,
    /// If set, only sessions whose `(updated, id)` is less than this match.
    pub before: Option<(SystemTime, SessionId)>,
}

impl Filter {
    /// Creates a filter that matches every session.
    pub fn new() -> Self {
        Self::default()
    }

    /// Matches only this user's sessions.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Matches only sessions that are not idle.
    pub fn unfinished(self) -> Self {
        Self { unfinished: true, ..self }
    }

    /// Matches only sessions in which a call waits for approval or an answer.
    pub fn waiting(self) -> Self {
        Self { waiting: true, ..self }
    }

    /// Matches only sessions that are listed after the one with this time and id. Pass those of a
    /// page's last session to get the next page.
    pub fn before(self, updated: SystemTime, id: SessionId) -> Self {
        Self { before: Some((updated, id)), ..self }
    }

    /// Whether the filter matches this session.
    pub fn matches(&self, info: &SessionInfo) -> bool {
        (self.user.is_none() || self.user == info.user)
            && (!self.unfinished || info.status != SessionStatus::Idle)
            && (!self.waiting || info.status == SessionStatus::Waiting)
            && self.before.is_none_or(|before| (info.updated, info.id) < before)
    }
}
