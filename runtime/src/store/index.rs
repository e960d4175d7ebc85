//! Finds sessions by what a store indexes, for a store that has no index, by reading journals.

use std::time::SystemTime;

use super::{Entry, Filter, SessionInfo, Store, Summary, dyn_store::PAGE_ENTRIES};
use crate::{error::StoreError, protocol::SessionId};

/// How many sessions are listed at a time.
const PAGE_SESSIONS: usize = 200;

pub(super) async fn scan_for_failed(
    store: &(impl Store + ?Sized),
    filter: &Filter,
    limit: usize,
) -> Result<Vec<SessionInfo>, StoreError> {
    scan_summaries(store, filter, limit, |summary| summary.failure.is_some()).await
}

pub(super) async fn scan_for_background(
    store: &(impl Store + ?Sized),
    filter: &Filter,
    limit: usize,
) -> Result<Vec<SessionInfo>, StoreError> {
    scan_summaries(store, filter, limit, |summary| !summary.background_calls.is_empty()).await
}

pub(super) async fn scan_for_wakeups(
    store: &(impl Store + ?Sized),
    after: Option<(SystemTime, SessionId)>,
    limit: usize,
) -> Result<Vec<SessionInfo>, StoreError> {
    let select = |info: SessionInfo| async move {
        let mut wakes = None;
        let note = |page: &[Entry]| wakes = Entry::last_wakes(page).unwrap_or(wakes);
        read_pages(store, info.id, note).await?;
        let is_listed = wakes.is_some_and(|time| Some((time, info.id)) > after);
        Ok(is_listed.then_some(SessionInfo { wakes, ..info }))
    };
    let mut sessions = scan(store, Filter::new(), usize::MAX, select).await?;
    sessions.sort_by_key(|info| (info.wakes, info.id));
    sessions.truncate(limit);
    Ok(sessions)
}

/// Reads a journal only if the store has no summary of it.
async fn scan_summaries(
    store: &(impl Store + ?Sized),
    filter: &Filter,
    limit: usize,
    is_wanted: fn(&Summary) -> bool,
) -> Result<Vec<SessionInfo>, StoreError> {
    let select = |info: SessionInfo| async move {
        let mut summary = info.summary.clone().unwrap_or_default();
        if info.summary.is_none() {
            read_pages(store, info.id, |page| summary.update(page)).await?;
        }
        Ok(is_wanted(&summary).then_some(info))
    };
    scan(store, filter.clone(), limit, select).await
}

/// Goes through the sessions that match the filter, until `select` has taken `limit`.
async fn scan<Selected: Future<Output = Result<Option<SessionInfo>, StoreError>>>(
    store: &(impl Store + ?Sized),
    mut filter: Filter,
    limit: usize,
    select: impl Fn(SessionInfo) -> Selected,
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
            match select(info).await {
                Ok(info) => selected.extend(info),
                // One damaged session must not hide the others.
                Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

async fn read_pages(
    store: &(impl Store + ?Sized),
    session: SessionId,
    mut visit: impl FnMut(&[Entry]),
) -> Result<(), StoreError> {
    let mut position = 0;
    loop {
        let page = store.read(session, position, PAGE_ENTRIES).await?;
        visit(&page);
        position += page.len() as u64;
        if page.len() < PAGE_ENTRIES {
            return Ok(());
        }
    }
}
