//! The background task that expires old sessions and prunes unused accounts.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use haltable::{
    Error, SessionId, SessionStatus,
    store::{Filter, SessionInfo, StoreError},
};
use tokio::time::sleep;

use super::{backend::Backend, session_host::SessionHost, session_meta::SessionMeta};

const PAGE_SIZE: usize = 200;
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Prunes accounts and expires sessions periodically, until the service is drained or dropped.
pub fn spawn_sweep(host: &Arc<SessionHost>, backend: &Arc<dyn Backend>, expiry: Option<Duration>) {
    let task = sweep(Arc::downgrade(host), Arc::downgrade(backend), expiry);
    tokio::spawn(host.draining.clone().run_until_cancelled_owned(task));
}

async fn sweep(host: Weak<SessionHost>, backend: Weak<dyn Backend>, expiry: Option<Duration>) {
    let interval = match expiry {
        Some(expiry) => expiry.clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL),
        None => MAX_SWEEP_INTERVAL,
    };
    loop {
        // The strong references end with the match, so that the sleep keeps nothing alive.
        match host.upgrade().zip(backend.upgrade()) {
            Some((host, backend)) => sweep_once(&host, &*backend, expiry).await,
            None => return,
        }
        sleep(interval).await;
    }
}

async fn sweep_once(host: &SessionHost, backend: &dyn Backend, expiry: Option<Duration>) {
    host.accounts.prune();
    host.varying_tools.prune();
    if let Some(cutoff) = expiry.and_then(|expiry| SystemTime::now().checked_sub(expiry))
        && let Err(error) = expire_sessions(host, backend, cutoff).await
    {
        tracing::error!(%error, "the old sessions cannot be listed");
    }
}

/// Deletes the sessions that were last written before `cutoff`. A session that is running is
/// spared, however long its call takes, and so are standing agents and sessions with a wake-up.
async fn expire_sessions(
    host: &SessionHost,
    backend: &dyn Backend,
    cutoff: SystemTime,
) -> Result<(), Error> {
    let is_expired = |info: &SessionInfo| {
        let is_spared =
            info.status == SessionStatus::Running || info.wakes.is_some() || host.is_standing(info);
        info.updated < cutoff && !is_spared
    };

    let mut filter = Filter::new().before(cutoff, SessionInfo::new().id);
    while let Some(page) = next_page(host, &mut filter).await? {
        for SessionInfo { id: session, .. } in page.into_iter().filter(is_expired) {
            // The session may have been used since the page was read.
            let current = host.runtime.find(&session.to_string()).await?;
            let Some(info) = current.filter(is_expired) else { continue };
            if may_have_schedules(host, session).await {
                continue;
            }
            match host.delete(backend, &info).await {
                Ok(()) => tracing::info!(%session, "a session expired"),
                Err(error) => tracing::warn!(%session, %error, "a session cannot expire"),
            }
        }
    }
    Ok(())
}

/// Asks the journal, because a store need not keep [`SessionInfo::wakes`]. A damaged session has no
/// schedule that could fire.
async fn may_have_schedules(host: &SessionHost, session: SessionId) -> bool {
    match host.runtime.snapshot(session).await {
        Ok(snapshot) => !snapshot.schedules().is_empty(),
        Err(error) => !matches!(error, Error::Store(StoreError::Damaged(_))),
    }
}

/// Reads the next page, without other programs' sessions, and moves `filter` past it.
/// Returns `None` after the last page.
async fn next_page(
    host: &SessionHost,
    filter: &mut Filter,
) -> Result<Option<Vec<SessionInfo>>, Error> {
    let mut page = host.runtime.list(filter, PAGE_SIZE).await?;
    let Some(last) = page.last() else { return Ok(None) };
    filter.before = Some((last.updated, last.id));
    page.retain(|info| SessionMeta::read(info).is_some());
    Ok(Some(page))
}
