//! The axum extractors that the handlers take. Each rejects a request with an [`ApiError`].

use std::{collections::HashMap, str::FromStr};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{HeaderMap, HeaderName, header, request::Parts},
};
use haltable::{RunId, SessionId, store::SessionInfo};
use serde::de::DeserializeOwned;

use super::state::AppState;
use crate::host::{
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    session_meta::SessionMeta,
    user::User,
};

/// The longest value that `Idempotency-Key` and `Last-Event-ID` can have.
pub const MAX_HEADER_BYTES: usize = 200;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The session that the path names, whoever owns it. The handler must check the caller's rights.
pub struct AnySession {
    pub info: SessionInfo,
    pub meta: SessionMeta,
}

impl AnySession {
    pub async fn load(host: &SessionHost, id: SessionId) -> Result<Self, ApiError> {
        let found = host.runtime.find(&id.to_string()).await?;
        let info = found.ok_or_else(ApiError::session_not_found)?;
        let meta = SessionMeta::read(&info).ok_or_else(ApiError::session_not_found)?;
        Ok(Self { info, meta })
    }

    pub fn is_owned_by(&self, user: &User) -> bool {
        self.info.user.as_ref() == Some(&user.name)
    }

    pub fn is_visible_to(&self, user: &User) -> bool {
        user.admin || self.is_owned_by(user)
    }
}

impl FromRequestParts<AppState> for AnySession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let id = path_parameter(parts, "id").await;
        Self::load(&state.host, id.ok_or_else(ApiError::session_not_found)?).await
    }
}

/// The session that the path names, which the caller owns.
pub struct OwnedSession {
    pub info: SessionInfo,
    pub meta: SessionMeta,
}

impl FromRequestParts<AppState> for OwnedSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let AnySession { info, meta } = load_if(parts, state, AnySession::is_owned_by).await?;
        Ok(Self { info, meta })
    }
}

/// The session that the path names, which the caller owns or, as an admin, may see and stop.
pub struct VisibleSession {
    pub info: SessionInfo,
    pub meta: SessionMeta,
}

impl FromRequestParts<AppState> for VisibleSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let AnySession { info, meta } = load_if(parts, state, AnySession::is_visible_to).await?;
        Ok(Self { info, meta })
    }
}

/// Loads the session that the path names. Unless the caller `has_right`, it seems not to exist.
async fn load_if(
    parts: &mut Parts,
    state: &AppState,
    has_right: fn(&AnySession, &User) -> bool,
) -> Result<AnySession, ApiError> {
    let session = AnySession::from_request_parts(parts, state).await?;
    if !parts.extensions.get::<User>().is_some_and(|user| has_right(&session, user)) {
        return Err(ApiError::session_not_found());
    }
    Ok(session)
}

/// The run that the path names. The session may have no such run.
pub struct PathRun(pub RunId);

impl<S: Sync> FromRequestParts<S> for PathRun {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let run = path_parameter(parts, "run").await;
        run.map(Self).ok_or_else(|| ApiError::new(ErrorCode::NotFound, "there is no such run"))
    }
}

/// Reads a parameter by its name, because the router may be nested under others.
pub async fn path_parameter<T: FromStr>(parts: &mut Parts, name: &str) -> Option<T> {
    let path = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    path.ok()?.get(name)?.parse().ok()
}

/// A body that holds a JSON object. An empty body counts as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        if may_be_cross_site_form(request.headers()) {
            let message = "send it as application/json";
            return Err(ApiError::new(ErrorCode::UnsupportedMediaType, message));
        }
        // The middleware has already buffered the body, and limited its size.
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
        parse_json_object(&body).map(Self)
    }
}

/// Guards against cross-site request forgery. A form on another site can send the cookies that an
/// embedder authenticates with, but it can send neither JSON's content type nor a bearer token.
fn may_be_cross_site_form(headers: &HeaderMap) -> bool {
    let starts_with = |name: HeaderName, prefix: &str| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.is_some_and(|value| value.to_lowercase().starts_with(prefix))
    };
    !starts_with(header::CONTENT_TYPE, "application/json")
        && !starts_with(header::AUTHORIZATION, "bearer ")
}

fn parse_json_object<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = body.trim_ascii();
    let json = if body.is_empty() { b"{}" } else { body };
    let json = json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(json);

    if !json.starts_with(b"{") {
        return Err(invalid_body("it is no JSON object"));
    }
    haltable::__private::require_exact_arguments(json).map_err(invalid_body)?;
    serde_json::from_slice(json).map_err(invalid_body)
}

fn invalid_body(cause: impl ToString) -> ApiError {
    // The cause may quote the body, so it is truncated.
    let cause = cause.to_string();
    ApiError::invalid_request(format!("the body cannot be used: {cause:.500}"))
}

pub struct QueryParams<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(parameters) = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError::invalid_request(error.body_text()))?;
        Ok(Self(parameters))
    }
}

pub struct IdempotencyKey(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        optional_header(parts, "Idempotency-Key").map(Self)
    }
}

pub struct LastEventId(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for LastEventId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        optional_header(parts, "Last-Event-ID").map(Self)
    }
}

/// Reads a header of up to [`MAX_HEADER_BYTES`]. An empty header counts as absent.
fn optional_header(parts: &Parts, name: &str) -> Result<Option<String>, ApiError> {
    let Some(value) = parts.headers.get(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    match value.to_str() {
        Ok(text) if text.len() <= MAX_HEADER_BYTES => Ok(Some(text.into())),
        _ => Err(ApiError::invalid_request(format!(
            "{name} takes up to {MAX_HEADER_BYTES} ASCII characters"
        ))),
    }
}
