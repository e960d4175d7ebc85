//! Lists sessions: the caller's own or, for an admin, every user's.

use std::sync::Arc;

use axum::{Extension, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sessions::Session;
use crate::{
    host::{
        error::ApiError, session_host::SessionHost, session_meta::SessionMeta, session_name,
        user::User,
    },
    listing::{ListOrder, ListPage, ListQuery, ListStatus, Listed, has_words},
    service::{
        extract::QueryParams,
        pagination::{PageQuery, encode_list_cursor},
        response::JsonResponse,
    },
};

const MAX_TEXT_BYTES: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct SessionsQuery {
    /// Only those in this state, the latest first.
    status: Option<ListStatus>,
    /// Only those of this agent.
    agent: Option<String>,
    /// Only those whose title or name has each of these words in any case, or the one with this id.
    text: Option<String>,
    /// Only those of this user. Only an admin can name another user.
    user: Option<String>,
    /// Only the one with this name, which is the caller's unless `user` is given.
    name: Option<String>,
    /// By default `attention`.
    order: Option<ListOrder>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sessions {
    /// A search of very many sessions may give fewer than `limit`, or none, before the last page.
    sessions: Vec<Session>,
    /// For `after`, unless this is the last page.
    next: Option<String>,
}

impl SessionsQuery {
    /// Checks what the store's indexes do not. Another program's session never matches.
    fn matches(&self, Listed { info, summary }: &Listed) -> bool {
        let Some(meta) = SessionMeta::read(info) else { return false };
        let has_text = |text: &String| {
            let title = meta.title.as_ref().or(summary.title.as_ref()).map(String::as_str);
            has_words(text, &[title, session_name::bare(info)])
                || text.trim().parse() == Ok(info.id)
        };
        self.agent.as_ref().is_none_or(|agent| *agent == meta.agent)
            && self.text.as_ref().is_none_or(has_text)
    }
}

pub async fn list_sessions(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    QueryParams(query): QueryParams<SessionsQuery>,
    QueryParams(page): QueryParams<PageQuery>,
) -> Result<JsonResponse<Sessions>, ApiError> {
    let limit = page.limit()?;
    if query.text.as_ref().is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(ApiError::invalid_request(format!("`text` may take {MAX_TEXT_BYTES} bytes")));
    }
    let list = ListQuery {
        user: user.scope(query.user.clone())?,
        status: query.status,
        order: query.order.unwrap_or_default(),
        after: page.list_cursor()?,
    };

    let ListPage { sessions, next } = match &query.name {
        Some(name) => {
            let owner = list.user.as_ref().unwrap_or(&user.name);
            let found = find_named(&host, owner, name).await?.filter(|session| {
                query.matches(session) && list.status.is_none_or(|status| status.matches(session))
            });
            ListPage { sessions: found.into_iter().collect(), next: None }
        }
        None => list.page(&host.runtime, limit, |session| query.matches(session)).await?,
    };

    let to_session =
        |Listed { info, summary }| Some(Session::new(&info, SessionMeta::read(&info)?, summary));
    let sessions = sessions.into_iter().filter_map(to_session).collect();
    Ok(JsonResponse(Sessions { sessions, next: next.map(encode_list_cursor) }))
}

async fn find_named(
    host: &SessionHost,
    owner: &str,
    name: &str,
) -> Result<Option<Listed>, ApiError> {
    session_name::check(name).map_err(ApiError::invalid_request)?;
    let found = host.runtime.find(&session_name::scoped(owner, name)).await?;
    match found.filter(|info| info.user.as_deref() == Some(owner)) {
        Some(info) => Ok(Some(Listed::load(&host.runtime, info).await?)),
        None => Ok(None),
    }
}
