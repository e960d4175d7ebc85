//! The facts that a store indexes: whether a session's last run has failed, and when it wakes. A
//! store that has no index finds them by reading journals.

use std::time::SystemTime;

use super::{Entry, Filter, SessionInfo, Store, dyn_store::PAGE_ENTRIES};
use crate::{
    error::StoreError,
    journal::EntryKind,
    protocol::{RunStatus, SessionId},
};

/// How many sessions are listed at a time.
const PAGE_SESSIONS: usize = 200;

/// How some entries change the indexed facts. A field is `None` if they leave it as it is.
#[derive(Clone, Copy, Default)]
pub(super) struct IndexChange {
    /// Whether the last run has failed or reached a limit.
    pub failed: Option<bool>,
    pub wakes: Option<Option<SystemTime>>,
}

impl IndexChange {
    pub fn of(entries: &[Entry]) -> Self {
        let failed = entries.iter().rev().find_map(|entry| match entry.kind() {
            EntryKind::RunFinished(outcome) => {
                Some(matches!(outcome.status, RunStatus::Failed | RunStatus::Limit))
            }
            EntryKind::RunStarted
            | EntryKind::Resumed
            | EntryKind::Woken
            | EntryKind::WokenBy { .. } => Some(false),
            _ => None,
        });
        Self { failed, wakes: entries.iter().rev().find_map(Entry::wakes) }
    }
}

pub(super) async fn scan_for_failed(
    store: &(impl Store + ?Sized),
    filter: &Filter,
    limit: usize,
) -> Result<Vec<SessionInfo>, StoreError> {
    scan(store, filter.clone(), limit, |info, change| change.failed?.then_some(info)).await
}

pub(super) async fn scan_for_wakeups(
    store: &(impl Store + ?Sized),
    after: Option<(SystemTime, SessionId)>,
    limit: usize,
) -> Result<Vec<SessionInfo>, StoreError> {
    let select = |info: SessionInfo, change: IndexChange| {
        let wakes = change.wakes??;
        (Some((wakes, info.id)) > after).then_some(SessionInfo { wakes: Some(wakes), ..info })
    };
    let mut sessions = scan(store, Filter::new(), usize::MAX, select).await?;
    sessions.sort_by_key(|info| (info.wakes, info.id));
    sessions.truncate(limit);
    Ok(sessions)
}

/// Reads the journals of the sessions that match the filter, until `select` has taken `limit`.
async fn scan(
    store: &(impl Store + ?Sized),
    mut filter: Filter,
    limit: usize,
    select: impl Fn(SessionInfo, IndexChange) -> Option<SessionInfo>,
) -> Result<Vec<SessionInfo>, StoreError> {
    let mut selected = Vec::new();
    loop {
        let page = store.list(&filter, PAGE_SESSIONS).await?;
        let Some(last) = page.last() else { return Ok(selected) };
        filter.before = Some((last.updated, last.id));

        for info in page {
            if selected.len() == limit {
                return Ok(selected);
            }
            match read_journal(store, info.id).await {
                Ok(change) => selected.extend(select(info, change)),
                // One damaged session must not hide the others.
                Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

async fn read_journal(
    store: &(impl Store + ?Sized),
    session: SessionId,
) -> Result<IndexChange, StoreError> {
    let mut total = IndexChange::default();
    let mut position = 0;
    loop {
        let page = store.read(session, position, PAGE_ENTRIES).await?;
        let change = IndexChange::of(&page);
        total.failed = change.failed.or(total.failed);
        total.wakes = change.wakes.or(total.wakes);
        position += page.len() as u64;
        if page.len() < PAGE_ENTRIES {
            return Ok(total);
        }
    }
}
