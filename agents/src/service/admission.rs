//! Checks a user's limits and rights before a session, a run, a stream or an approval.

use std::{sync::Arc, time::Duration};

use haltable::{
    OpenCall, SessionId, SessionStatus,
    store::{Filter, SessionInfo},
};
use tokio::sync::{OwnedRwLockReadGuard, OwnedSemaphorePermit};

use super::extract::AnySession;
use crate::host::{
    account::Account,
    backend::Backend,
    client_tool::OversizedSchema,
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    user::User,
};

const TOO_MANY_SESSIONS_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Counts a run against its user's limit until the store has the run.
pub type RunPermit = OwnedRwLockReadGuard<()>;

/// Counts an event stream against its user's limit, and in the metrics.
pub struct SubscriberPermit {
    host: Arc<SessionHost>,
    /// Holding the account keeps it from being pruned, which would forget the permit.
    _account: Arc<Account>,
    _permit: OwnedSemaphorePermit,
}

impl SubscriberPermit {
    pub fn take(host: &Arc<SessionHost>, user: &User) -> Result<Self, ApiError> {
        let account = host.account(&user.name);
        let permit = account.subscriber_permits.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("you have {} event streams open already", host.limits.subscribers);
            ApiError::new(ErrorCode::TooManySubscribers, message)
        })?;
        host.metrics.subscribers.inc();
        Ok(Self { host: host.clone(), _account: account, _permit: permit })
    }
}

impl Drop for SubscriberPermit {
    fn drop(&mut self) {
        self.host.metrics.subscribers.dec();
    }
}

/// Builds the agent of a session that is not stored yet, which checks its name and the client's tools.
pub async fn check_agent(host: &Arc<SessionHost>, info: &SessionInfo) -> Result<(), ApiError> {
    let Err(error) = host.build_agent(info, OversizedSchema::Reject).await else { return Ok(()) };
    let mut message = error.to_string();
    // An error about two tools of one name gives their source locations, which no client can use.
    if let Some((clash, _locations)) = message.split_once(": one declared at ") {
        message = format!("{clash}; rename yours");
    }
    Err(ApiError::new(ErrorCode::Refused, message))
}

/// Checks that a session's owner has the roles that an approval requires, if it requires any.
pub fn check_may_approve(owner: &User, waiting: &OpenCall) -> Result<(), ApiError> {
    if waiting.roles.is_empty() || owner.is_approver_for(&waiting.roles) {
        return Ok(());
    }
    let roles = waiting.roles.join("` and `");
    Err(ApiError::forbidden(format!("only a holder of the role `{roles}` can approve that")))
}

/// Checks that the service is not draining, and that the user may have another session. Returns how
/// many the user has. `session_count` is the locked count in the user's account.
pub async fn admit_session(
    host: &SessionHost,
    backend: &dyn Backend,
    user: &User,
    session_count: &mut Option<usize>,
) -> Result<usize, ApiError> {
    if host.draining.is_cancelled() {
        return Err(ApiError::draining());
    }

    let count = match *session_count {
        Some(count) if !backend.is_shared() => count,
        _ => host.runtime.count(&Filter::new().user(&user.name)).await?,
    };
    *session_count = Some(count);
    if count >= host.limits.sessions {
        let message = format!("you have {count} sessions already; delete one");
        let error = ApiError::new(ErrorCode::TooManySessions, message);
        return Err(error.retry_after(TOO_MANY_SESSIONS_RETRY_DELAY));
    }
    Ok(count)
}

/// Checks that the service is not draining, and that the user's limits allow another run.
pub async fn admit_run(
    host: &SessionHost,
    user: &User,
    id: SessionId,
) -> Result<RunPermit, ApiError> {
    if host.draining.is_cancelled() {
        return Err(ApiError::draining());
    }
    let account = host.account(&user.name);
    account.check_tokens().await?;

    let _guard = account.session_count.lock().await;
    let unfinished = Filter::new().user(&user.name).unfinished();
    let starting = account.count_starting_runs();
    if host.runtime.count(&unfinished).await? + starting >= host.limits.runs {
        // A starting run may have been counted twice, or may yet be refused. Wait for all of them,
        // and count again.
        drop(account.starting_runs.write().await);
        let runs = host.runtime.count(&unfinished).await?;
        // A session that already has a run adds nothing to the count.
        if runs >= host.limits.runs
            && AnySession::load(host, id).await?.info.status == SessionStatus::Idle
        {
            let message = format!("you have {runs} runs already; wait for one, or cancel it");
            return Err(ApiError::new(ErrorCode::TooManyRuns, message));
        }
    }
    Ok(account.starting_runs.clone().read_owned().await)
}
