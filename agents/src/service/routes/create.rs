//! Creates a session, once for each idempotency key.

use axum::{Extension, extract::State};
use haltable::{
    Error, SessionId,
    store::{SessionInfo, StoreError, Summary},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sessions::Session;
use crate::{
    host::{
        client_tool::{self, ClientTool},
        digest::{sha256_hex, uuid_from},
        error::{ApiError, ErrorCode},
        session_host::SessionHost,
        session_meta::SessionMeta,
        session_name,
        user::User,
    },
    service::{
        admission::{admit_session, check_agent},
        extract::{IdempotencyKey, JsonBody},
        response::JsonResponse,
        state::AppState,
    },
};

const MAX_METADATA_BYTES: usize = 16 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// By which the user's other sessions can send it messages. It is unique for its user, and is
    /// one line of up to 100 bytes, without `/`.
    name: Option<String>,
    /// By default the first.
    agent: Option<String>,
    /// The client's own, up to 16 KiB.
    #[serde(default)]
    metadata: Value,
    /// Up to 128, in 256 KiB.
    tools: Option<Vec<ClientTool>>,
}

impl NewSession {
    /// Checks the request's sizes, masks its secrets and fills in the default agent.
    fn into_meta(self, host: &SessionHost) -> Result<SessionMeta, ApiError> {
        let mut metadata = self.metadata;
        haltable::__private::mask_json(&mut metadata);
        if metadata.to_string().len() > MAX_METADATA_BYTES {
            let message = format!("`metadata` may take {MAX_METADATA_BYTES} bytes");
            return Err(ApiError::new(ErrorCode::TooLarge, message));
        }

        let tools = self.tools.unwrap_or_default();
        client_tool::check_size(&tools)?;

        let default_agent = || host.agents.first().map(|agent| agent.name.clone());
        let agent = self.agent.or_else(default_agent).unwrap_or_default();
        Ok(SessionMeta { tools, ..SessionMeta::new(agent, metadata) })
    }
}

pub async fn create_session(
    State(AppState { host, backend }): State<AppState>,
    Extension(user): Extension<User>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(mut request): JsonBody<NewSession>,
) -> Result<JsonResponse<Session, 201>, ApiError> {
    let mut info = SessionInfo::new().user(&user.name);
    if let Some(name) = request.name.take() {
        session_name::check(&name).map_err(ApiError::invalid_request)?;
        info.name = Some(session_name::scoped(&user.name, &name));
    }
    // The key decides the id, so a retry finds the first attempt's session at any frontend.
    let key = key.map(|key| json!([user.name, key]).to_string());
    if let Some(key) = &key {
        info.id = SessionId::from(uuid_from(key));
    }
    let meta = request.into_meta(&host)?;
    let info = meta.write_into(info);
    check_agent(&host, &info).await?;

    let account = host.account(&user.name);
    let mut session_count = account.session_count.lock().await;
    if let Some(key) = &key
        && let Some(session) = find_earlier_attempt(&host, key, &info, &meta).await?
    {
        return Ok(JsonResponse(session));
    }
    let count = admit_session(&host, &*backend, &user, &mut session_count).await?;

    match host.runtime.save(info.clone()).await {
        Ok(_) => {}
        Err(Error::Store(StoreError::NameTaken)) => return Err(session_name::taken(&info)),
        Err(error) => return Err(error.into()),
    }
    *session_count = Some(count + 1);
    Ok(JsonResponse(Session::new(&info, meta, Summary::default())))
}

/// Finds the session that an earlier request with the same idempotency key has created.
async fn find_earlier_attempt(
    host: &SessionHost,
    key: &str,
    info: &SessionInfo,
    meta: &SessionMeta,
) -> Result<Option<Session>, ApiError> {
    let found = match host.runtime.find(&info.id.to_string()).await? {
        // A store of format 1 has the key's digest as the session's name.
        None => host.runtime.find(&sha256_hex(key)).await?,
        found => found,
    };
    let Some(earlier) = found else { return Ok(None) };

    let requested = |info: &SessionInfo, meta: &SessionMeta| {
        json!([session_name::bare(info), meta.agent, meta.metadata, meta.tools])
    };
    match SessionMeta::read(&earlier) {
        Some(earlier_meta) if requested(&earlier, &earlier_meta) == requested(info, meta) => {
            Ok(Some(Session::load(host, earlier, earlier_meta).await?))
        }
        _ => {
            let message = "the idempotency key was used for another session";
            Err(ApiError::new(ErrorCode::Refused, message))
        }
    }
}
