//! Changes a session's title and its name.

use axum::{Extension, extract::State};
use haltable::{__private::masked, Error, store::StoreError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::sessions::Session;
use crate::{
    host::{
        error::{ApiError, ErrorCode},
        session_name,
        user::User,
    },
    service::{
        extract::{AnySession, JsonBody, OwnedSession},
        response::JsonResponse,
        state::AppState,
    },
};

const MAX_TITLE_CHARS: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renaming {
    /// What lists show: one line of up to 200 characters. If it is empty, the start of the first
    /// prompt is shown again.
    title: Option<String>,
    /// By which the user's other sessions can send it messages, as for a new session.
    name: Option<String>,
}

pub async fn rename_session(
    State(AppState { host, backend }): State<AppState>,
    Extension(user): Extension<User>,
    session: OwnedSession,
    JsonBody(request): JsonBody<Renaming>,
) -> Result<JsonResponse<Session>, ApiError> {
    // The lock excludes a concurrent delete, which the write below would otherwise undo.
    let account = host.account(&user.name);
    let guard = account.session_count.lock().await;
    let id = session.info.id;
    let AnySession { mut info, mut meta } = AnySession::load(&host, id).await?;

    if let Some(title) = &request.title {
        meta.title = checked_title(title)?;
    }
    if let Some(name) = &request.name {
        session_name::check(name).map_err(ApiError::invalid_request)?;
        if host.is_standing(&info) && session_name::bare(&info) != Some(name) {
            let message = "the service declares this session by its name; change the declaration";
            return Err(ApiError::new(ErrorCode::Refused, message));
        }
        info.name = Some(session_name::scoped(&user.name, name));
    }

    let info = meta.write_into(info);
    info.validate()?;
    match backend.update_info(info.clone()).await {
        Err(Error::Store(StoreError::NameTaken)) => return Err(session_name::taken(&info)),
        result => result?,
    }
    drop(guard);

    let AnySession { info, meta } = AnySession::load(&host, id).await?;
    Ok(JsonResponse(Session::load(&host, info, meta).await?))
}

fn checked_title(title: &str) -> Result<Option<String>, ApiError> {
    let title = title.trim();
    if title.chars().count() > MAX_TITLE_CHARS || title.contains(char::is_control) {
        let message = format!("a title must be one line of up to {MAX_TITLE_CHARS} characters");
        return Err(ApiError::invalid_request(message));
    }
    Ok((!title.is_empty()).then(|| masked(title).into_owned()))
}
