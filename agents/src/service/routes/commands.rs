//! Sends a command to a session, once the user's rights and limits have been checked.

use axum::{Extension, extract::State};
use haltable::{CallId, Command, OpenCall, RunId, store::SessionInfo};
use schemars::JsonSchema;
use serde::Serialize;

use super::{approvals::waiting_calls, stop::log_stop};
use crate::{
    host::{
        backend::CommandOrigin,
        error::{ApiError, ErrorCode},
        session_host::SessionHost,
        user::User,
    },
    service::{
        admission::{admit_run, check_may_approve},
        extract::{AnySession, IdempotencyKey, JsonBody},
        response::JsonResponse,
        state::AppState,
    },
};

/// The command is durable.
#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    /// The run that it started, queued or resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
}

pub async fn send_command(
    State(AppState { host, backend }): State<AppState>,
    Extension(user): Extension<User>,
    IdempotencyKey(key): IdempotencyKey,
    // A missing session is reported only after the body is parsed. Otherwise a bad body would get
    // different errors for another user's session and for one that does not exist.
    session: Result<AnySession, ApiError>,
    JsonBody(command): JsonBody<Command>,
) -> Result<JsonResponse<Accepted, 202>, ApiError> {
    let session = session?;
    let info = &session.info;
    let origin = CommandOrigin { user: &user, idempotency_key: key.as_deref() };

    if let Err(error) = authorize(&host, &user, &session, &command).await {
        // An approver's retry fails the check, because the first attempt has answered the call.
        let may_be_approver = !user.roles.is_empty() && answered_call(&command).is_some();
        if !(may_be_approver && is_retry(&host, origin, info).await) {
            return Err(error);
        }
    }

    let mut permit = None;
    if may_start_run(&command) {
        match admit_run(&host, &user, info.id).await {
            Ok(admitted) => permit = Some(admitted),
            // A retry starts nothing, so no limit applies to it.
            Err(_) if is_retry(&host, origin, info).await => {}
            Err(error) => return Err(error),
        }
    }

    let is_cancel = matches!(command, Command::Cancel { .. });
    let run = backend.send(info, origin, command).await?;
    drop(permit);
    if is_cancel {
        log_stop(&user, info);
    }
    Ok(JsonResponse(Accepted { run }))
}

/// An outside event does not count. It waits in the session's inbox while the user has no tokens,
/// where a refusal might lose it.
fn may_start_run(command: &Command) -> bool {
    matches!(command, Command::Prompt { .. } | Command::Steer { .. } | Command::Resume { .. })
}

/// Returns the call whose approval the command answers, if it answers one.
fn answered_call(command: &Command) -> Option<CallId> {
    match command {
        Command::Approve { call, .. } | Command::Deny { call, .. } | Command::Halt { call, .. } => {
            Some(*call)
        }
        _ => None,
    }
}

/// Whether the session has already received a command from this user with this idempotency key.
async fn is_retry(host: &SessionHost, origin: CommandOrigin<'_>, info: &SessionInfo) -> bool {
    if origin.idempotency_key.is_none() {
        return false;
    }
    let snapshot = host.snapshot(&origin.user.name, info).await;
    snapshot.is_ok_and(|snapshot| snapshot.has_received(&origin.to_sender()))
}

async fn authorize(
    host: &SessionHost,
    user: &User,
    session: &AnySession,
    command: &Command,
) -> Result<(), ApiError> {
    if session.is_owned_by(user) {
        return authorize_owner(host, user, &session.info, command).await;
    }
    if user.admin && matches!(command, Command::Cancel { .. }) {
        return Ok(());
    }
    match authorize_approver(host, user, &session.info, command).await {
        // An admin knows that the session exists.
        Err(error) if user.admin && matches!(error.code(), ErrorCode::NotFound) => {
            Err(ApiError::forbidden("an admin can only see and stop another user's session"))
        }
        result => result,
    }
}

/// A session's owner may send any command, except to approve a call without the roles it requires.
async fn authorize_owner(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
    command: &Command,
) -> Result<(), ApiError> {
    if let Command::Approve { call, .. } = command
        && let Some(waiting) = find_waiting_call(host, user, info, *call).await?
    {
        check_may_approve(user, &waiting)?;
    }
    Ok(())
}

/// Any other user may only answer an approval that requires roles which that user has.
async fn authorize_approver(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
    command: &Command,
) -> Result<(), ApiError> {
    if user.roles.is_empty() {
        return Err(ApiError::session_not_found());
    }
    let call = answered_call(command).ok_or_else(ApiError::session_not_found)?;
    let waiting = find_waiting_call(host, user, info, call)
        .await?
        .filter(|waiting| user.is_approver_for(&waiting.roles))
        .ok_or_else(ApiError::session_not_found)?;

    match command {
        Command::Approve { always: true, .. } => {
            Err(ApiError::forbidden("only the session's owner can approve `always`"))
        }
        // The right to approve a refund must not give access to the tool's other actions.
        Command::Approve { arguments: Some(edited), .. }
            if edited["action"] != waiting.call.arguments["action"] =>
        {
            Err(ApiError::forbidden("only the session's owner can change a call's `action`"))
        }
        _ => Ok(()),
    }
}

async fn find_waiting_call(
    host: &SessionHost,
    user: &User,
    info: &SessionInfo,
    id: CallId,
) -> Result<Option<OpenCall>, ApiError> {
    let calls = waiting_calls(host, user, info).await?;
    Ok(calls.into_iter().find(|waiting| waiting.call.id == id))
}
