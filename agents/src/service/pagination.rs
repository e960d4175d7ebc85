//! Pages through lists. A session's cursor is `NANOS.ID`: when it was last written, and its id.
//! In a list of sessions, `BEGAN-SECTION-` comes before that.

use std::time::{Duration, SystemTime};

use haltable::{
    SessionId,
    store::{Filter, SessionInfo},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    host::{clock::since_epoch, error::ApiError},
    listing::ListCursor,
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct PageQuery {
    /// How many at most: 50 by default.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

impl PageQuery {
    pub fn limit(&self) -> Result<usize, ApiError> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            let message = format!("`limit` must be from 1 to {MAX_PAGE_SIZE}");
            return Err(ApiError::invalid_request(message));
        }
        Ok(limit)
    }

    pub fn cursor(&self) -> Option<&str> {
        self.after.as_deref().filter(|cursor| !cursor.is_empty())
    }

    /// Returns a filter that skips the sessions of the earlier pages.
    pub fn filter(&self) -> Result<Filter, ApiError> {
        let Some(cursor) = self.cursor() else { return Ok(Filter::new()) };
        let (updated, id) = parse_cursor(cursor).ok_or_else(unknown_cursor)?;
        Ok(Filter::new().before(updated, id))
    }

    pub fn list_cursor(&self) -> Result<Option<ListCursor>, ApiError> {
        let parse = |cursor: &str| {
            let (began, rest) = cursor.split_once('-')?;
            let (section, rest) = rest.split_once('-')?;
            let (updated, id) = parse_cursor(rest)?;
            Some(ListCursor {
                began: parse_time(began)?,
                section: section.parse().ok()?,
                updated,
                id,
            })
        };
        self.cursor().map(|cursor| parse(cursor).ok_or_else(unknown_cursor)).transpose()
    }
}

/// Returns the cursor of the page that follows the session `last`.
pub fn cursor_after(last: &SessionInfo) -> String {
    format!("{}.{}", since_epoch(last.updated).as_nanos(), last.id)
}

pub fn encode_list_cursor(ListCursor { began, section, updated, id }: ListCursor) -> String {
    let [began, updated] = [began, updated].map(|time| since_epoch(time).as_nanos());
    format!("{began}-{section}-{updated}.{id}")
}

pub fn unknown_cursor() -> ApiError {
    ApiError::invalid_request("`after` must be the `next` of an earlier page")
}

fn parse_cursor(cursor: &str) -> Option<(SystemTime, SessionId)> {
    let (nanos, id) = cursor.split_once('.')?;
    Some((parse_time(nanos)?, id.parse().ok()?))
}

fn parse_time(nanos: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(nanos.parse().ok()?))
}
