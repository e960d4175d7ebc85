//! The names of a user's sessions.
//!
//! A store keeps names unique among all users, so a name is stored as `USER/NAME`.

use haltable::{SessionId, store::SessionInfo};

use super::error::{ApiError, ErrorCode};

/// Of the 200 bytes that a stored name can have, this leaves the rest for the user's name.
const MAX_NAME_BYTES: usize = 100;

/// Says what is wrong with a name, if anything is.
pub fn check(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        Err(format!("a session's name must be one line of 1 to {MAX_NAME_BYTES} bytes"))
    } else if name.contains('/') {
        Err("a session's name cannot contain `/`; use `-` in its place".into())
    } else if name.parse::<SessionId>().is_ok() {
        Err("a session's name cannot be a UUID, which would be taken for an id; add a word".into())
    } else {
        Ok(())
    }
}

/// Returns the name under which the store keeps a user's session.
pub fn scoped(user: &str, name: &str) -> String {
    format!("{user}/{name}")
}

/// Returns the name by which a session's user knows it, if it has one.
pub fn bare(info: &SessionInfo) -> Option<&str> {
    info.name.as_deref()?.strip_prefix(info.user.as_deref()?)?.strip_prefix('/')
}

/// Returns the error for a session whose name another of its user's sessions has.
pub fn taken(info: &SessionInfo) -> ApiError {
    let name = bare(info).unwrap_or_default();
    let message =
        format!("you have a session named `{name}` already; use it, or choose another name");
    ApiError::new(ErrorCode::Refused, message)
}
