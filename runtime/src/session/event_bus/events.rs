//! The stream that a subscriber reads, which merges the journal's entries with the buffered events.

use std::{
    fmt,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::Stream;
use parking_lot::Mutex;

use super::{EventBus, subscriber::NextItem};
use crate::{
    error::StoreError,
    journal::{Entry, EntryKind},
    protocol::{Event, EventKind, RunId, RunStatus, SessionId},
    store::{DynStore, StoreFuture},
};

/// How many entries are read from the store at a time.
const PAGE_SIZE: usize = 64;

/// A stream of a session's events, which ends when the session does.
///
/// Reading it slowly delays nothing. A reader that falls behind by 1 MiB of deltas and call output
/// misses further ones, and is told so by [`EventKind::Lagged`]. It never misses any other event.
#[must_use = "events are lost if nothing reads them"]
pub struct Events {
    event_bus: Arc<EventBus>,
    /// The key of this stream's subscriber in the bus.
    key: u64,
    run_filter: Option<RunId>,
    /// The position of the next entry to read.
    cursor: u64,
    /// Replies before this position streamed before the subscription began, so they are replayed.
    replay_before: u64,
    with_prompts: bool,
    /// The runs whose failure was delivered during an outage, and must not be delivered again when
    /// it reaches the journal.
    failed_runs: Vec<RunId>,
    /// The entries from `cursor` on that have been fetched already.
    page: std::vec::IntoIter<Entry>,
    /// The read of the next page. The mutex only makes `Events`, and with it `Run`, `Sync`.
    page_read: Option<Mutex<StoreFuture<'static, Vec<Entry>>>>,
}

impl Events {
    /// Creates the stream of a subscriber that has joined when the journal had `length` entries.
    /// With `from`, it starts at that earlier position.
    pub(super) fn new(
        event_bus: Arc<EventBus>,
        key: u64,
        run_filter: Option<RunId>,
        from: Option<u64>,
        length: u64,
    ) -> Self {
        Self {
            event_bus,
            key,
            run_filter,
            cursor: from.map_or(length, |from| from.min(length)),
            replay_before: if from.is_some() { length } else { 0 },
            with_prompts: false,
            failed_runs: Vec::new(),
            page: Vec::new().into_iter(),
            page_read: None,
        }
    }

    /// Returns a stream of the events of a range of stored entries, which ends after the last.
    pub(crate) fn replay(session: SessionId, store: Arc<dyn DynStore>, range: Range<u64>) -> Self {
        let event_bus = Arc::new(EventBus::new(session, store));
        event_bus.advance(range.end, Vec::new());
        event_bus.close();
        event_bus.subscribe_from(range.start)
    }

    /// Returns the next event, or `None` at the end. This method is cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        futures::StreamExt::next(self).await
    }

    /// Also delivers the user's prompts and steers, for a reader who did not send them.
    pub fn with_prompts(mut self) -> Self {
        self.with_prompts = true;
        self
    }

    /// Returns how far the stream has been read. [`subscribe_from`](crate::Session::subscribe_from)
    /// continues from there, even in another process.
    ///
    /// Deltas do not move the cursor, so those of an unfinished reply are delivered again.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Adds the tail of each running call to the stream, in its place among the calls' output.
    ///
    /// This is for a cluster's relay.
    #[doc(hidden)]
    pub fn request_tails(&self) {
        self.event_bus.push_tails(self.key);
    }

    /// Reads the entry at the cursor, from memory if possible and otherwise from the store.
    fn poll_entry(&mut self, context: &mut Context<'_>) -> Poll<Result<Entry, StoreError>> {
        if self.page.len() == 0 && self.page_read.is_none() {
            self.page = self.event_bus.entries_in_memory(self.cursor).into_iter();
        }
        if self.page.len() == 0 {
            self.page = ready!(self.poll_page(context))?.into_iter();
        }

        self.cursor += 1;
        let entry = self.page.next();
        Poll::Ready(entry.ok_or_else(|| StoreError::failed("an entry that it took is missing")))
    }

    fn poll_page(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<Entry>, StoreError>> {
        let read = self.page_read.get_or_insert_with(|| {
            let event_bus = self.event_bus.clone();
            let cursor = self.cursor;
            Mutex::new(Box::pin(async move {
                event_bus.store.read(event_bus.session, cursor, PAGE_SIZE).await
            }))
        });
        let page = ready!(read.get_mut().as_mut().poll(context));
        self.page_read = None;
        Poll::Ready(page)
    }

    /// Returns the event for the entry that has just been read, if this subscriber gets one.
    fn event_for(&mut self, entry: &Entry) -> Option<Event> {
        if self.run_filter.is_some_and(|run| run != entry.run()) || self.is_known_failure(entry) {
            return None;
        }

        if let Some(event) = Event::project(self.event_bus.session, entry) {
            return Some(event);
        }
        if self.cursor <= self.replay_before
            && let Some(event) = Event::replay(entry)
        {
            return Some(event);
        }
        if self.with_prompts { Event::user_input(entry) } else { None }
    }

    /// Whether the entry records a failure that has been delivered to this subscriber already.
    fn is_known_failure(&mut self, entry: &Entry) -> bool {
        let known = self.failed_runs.iter().position(|run| *run == entry.run());
        match (entry.kind(), known) {
            (EntryKind::RunFinished(outcome), Some(index)) => {
                self.failed_runs.swap_remove(index);
                outcome.status == RunStatus::Failed
            }
            // The run continues, so its next end must be delivered.
            (EntryKind::RunStarted | EntryKind::Resumed, Some(index)) => {
                self.failed_runs.swap_remove(index);
                false
            }
            _ => false,
        }
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            match ready!(self.event_bus.poll_subscriber(self.key, self.cursor, context)) {
                NextItem::Buffered(event) => {
                    // A run's end is buffered only if it could not be written to the journal.
                    if let EventKind::RunFinished(_) = event.kind
                        && let Some(run) = event.run
                    {
                        self.failed_runs.push(run);
                    }
                    return Poll::Ready(Some(event));
                }
                NextItem::Journal => match ready!(self.poll_entry(context)) {
                    Ok(entry) => {
                        if let Some(event) = self.event_for(&entry) {
                            return Poll::Ready(Some(event));
                        }
                    }
                    Err(error) => {
                        self.event_bus.unsubscribe(self.key);
                        let event = Event::error(format!("events cannot be read: {error}"));
                        return Poll::Ready(Some(event));
                    }
                },
                NextItem::End => return Poll::Ready(None),
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.event_bus.unsubscribe(self.key);
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("session", &self.event_bus.session).finish_non_exhaustive()
    }
}
