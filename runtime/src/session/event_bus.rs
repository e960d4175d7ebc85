//! Delivers a session's events to its subscribers.
//!
//! Most events are projections of journal entries, so a subscriber is mainly a cursor in the
//! journal. Only the events that are never stored, such as deltas, are buffered for it. The session
//! never waits for a subscriber, and a slow one costs no more memory than its buffer.

use std::{
    collections::VecDeque,
    fmt,
    ops::Range,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
};

use futures::Stream;
use parking_lot::Mutex;

use super::{
    call_tails::CallTails,
    messages::{Recipient, SessionAddr, SessionMsg},
};
use crate::{
    error::StoreError,
    journal::{Entry, EntryKind},
    protocol::{CallId, Chunk, Event, EventKind, RunId, RunStatus, SessionId},
    store::{DynStore, StoreFuture},
};

/// The maximum size of one subscriber's unread deltas.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// How many entries are read from the store at a time.
const PAGE_SIZE: usize = 64;

/// The state that a session shares with its subscribers.
pub(super) struct EventBus {
    pub session: SessionId,
    pub store: Arc<dyn DynStore>,
    state: Mutex<BusState>,
}

#[derive(Default)]
struct BusState {
    /// The number of entries that the store has acknowledged.
    position: u64,
    /// The entries of the last write, so that a subscriber that keeps up never reads the store.
    latest: Vec<Entry>,
    /// The reply that is streaming now, for subscribers that join in the middle of it.
    streaming: Option<StreamingReply>,
    tails: CallTails,
    is_closed: bool,
    next_key: u64,
    subscribers: Vec<Subscriber>,
    /// The session, if it wants to be told when its last subscriber has gone.
    watcher: Option<Weak<dyn Recipient>>,
}

struct StreamingReply {
    run: RunId,
    text: String,
}

/// The bus's side of an [`Events`] stream.
struct Subscriber {
    key: u64,
    /// The only run whose events are wanted, or `None` for all runs.
    run_filter: Option<RunId>,
    buffer: VecDeque<BufferedEvent>,
    /// The size of the buffered events that could have been dropped.
    buffered_bytes: usize,
    /// The journal position at which the subscription ends, once that is known.
    end: Option<u64>,
    waker: Option<Waker>,
}

/// An event that is not in the journal.
struct BufferedEvent {
    /// The journal's length when the event happened. It is delivered after those entries.
    position: u64,
    event: Event,
}

impl EventBus {
    pub fn new(session: SessionId, store: Arc<dyn DynStore>) -> Self {
        Self { session, store, state: Mutex::default() }
    }

    /// Subscribes to the events of all runs, from now on.
    pub fn subscribe(self: &Arc<Self>) -> Events {
        self.add_subscriber(None, None)
    }

    /// Subscribes to the events of all runs, from a position in the journal on.
    pub fn subscribe_from(self: &Arc<Self>, cursor: u64) -> Events {
        self.add_subscriber(None, Some(cursor))
    }

    /// Subscribes to the events of one run, from now on.
    pub fn subscribe_to_run(self: &Arc<Self>, run: RunId) -> Events {
        self.add_subscriber(Some(run), None)
    }

    /// Returns whether there are subscribers. If so, `session` is told when the last has gone.
    pub fn watch_subscribers(&self, session: Weak<dyn Recipient>) -> bool {
        let mut state = self.state.lock();
        state.watcher = (!state.subscribers.is_empty()).then_some(session);
        state.watcher.is_some()
    }

    fn add_subscriber(self: &Arc<Self>, run_filter: Option<RunId>, from: Option<u64>) -> Events {
        let mut state = self.state.lock();
        let position = state.position;
        let key = state.next_key;
        state.next_key += 1;

        let mut subscriber = Subscriber {
            key,
            run_filter,
            buffer: VecDeque::new(),
            buffered_bytes: 0,
            end: state.is_closed.then_some(position),
            waker: None,
        };
        if from.is_some()
            && let Some(reply) = &state.streaming
        {
            let text_so_far = EventKind::TextDelta { text: reply.text.clone(), offset: 0 };
            subscriber.push(position, &Event::new(reply.run, text_so_far));
        }
        if from.is_some() {
            state.tails.events().iter().for_each(|tail| subscriber.push(position, tail));
        }
        // Most sessions have at most one subscriber, and `push` alone would allocate room for four.
        state.subscribers.reserve_exact(1);
        state.subscribers.push(subscriber);

        Events {
            event_bus: self.clone(),
            key,
            run_filter,
            cursor: from.map_or(position, |from| from.min(position)),
            replay_before: if from.is_some() { position } else { 0 },
            with_prompts: false,
            failed_runs: Vec::new(),
            page: Vec::new().into_iter(),
            page_read: None,
        }
    }

    /// Tells the subscribers that the journal has grown to `position` entries. `latest` holds the
    /// last of them, and is empty if those are not at hand.
    pub fn advance(&self, position: u64, latest: Vec<Entry>) {
        let mut state = self.state.lock();
        let is_reply = |entry: &Entry| matches!(entry.kind(), EntryKind::Replied { .. });
        if latest.is_empty() || latest.iter().any(is_reply) {
            state.streaming = None;
        }

        state.position = position;
        state.latest = if state.subscribers.is_empty() { Vec::new() } else { latest };
        for subscriber in &mut state.subscribers {
            subscriber.wake();
        }
    }

    /// Publishes an event that is not in the journal, to the subscribers of all runs and of `root`.
    pub fn publish(&self, root: RunId, event: Event) {
        let mut state = self.state.lock();
        state.track_streaming_reply(&event);
        state.tails.add(&event);

        let position = state.position;
        for subscriber in &mut state.subscribers {
            if subscriber.end.is_none() && subscriber.run_filter.is_none_or(|run| run == root) {
                subscriber.push(position, &event);
            }
        }
    }

    /// Forgets the output of a call that has ended.
    pub fn drop_tail(&self, call: CallId) {
        self.state.lock().tails.remove(call);
    }

    /// Ends the subscriptions to one run, once they have caught up.
    pub fn end_run(&self, run: RunId) {
        let mut state = self.state.lock();
        let position = state.position;
        for subscriber in &mut state.subscribers {
            if subscriber.run_filter == Some(run) {
                subscriber.end_at(position);
            }
        }
    }

    /// Ends all subscriptions, including later ones, once they have caught up.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let position = state.position;
        for subscriber in &mut state.subscribers {
            subscriber.end_at(position);
        }
    }
}

impl BusState {
    /// Keeps `streaming` up to date. It follows only the root session's replies.
    fn track_streaming_reply(&mut self, event: &Event) {
        let Some(run) = event.run else { return };
        if event.parent.is_some() {
            return;
        }

        match &event.kind {
            EventKind::TextDelta { text, .. } => {
                let reply =
                    self.streaming.get_or_insert(StreamingReply { run, text: String::new() });
                reply.text.push_str(text);
            }
            EventKind::AttemptDiscarded { .. } => self.streaming = None,
            _ => {}
        }
    }
}

impl Subscriber {
    /// Buffers an event or, if the buffer is full and the event may be dropped, counts it as
    /// missed.
    fn push(&mut self, position: u64, event: &Event) {
        let size = droppable_size(event);
        let fits = self.buffered_bytes == 0 || self.buffered_bytes + size <= MAX_BUFFERED_BYTES;
        if size == 0 || fits {
            self.buffered_bytes += size;
            self.buffer.push_back(BufferedEvent { position, event: event.clone() });
        } else if let Some(last) = self.buffer.back_mut()
            && let EventKind::Lagged { missed } = &mut last.event.kind
        {
            *missed += 1;
        } else {
            let kind = EventKind::Lagged { missed: 1 };
            let notice = Event { kind, time: None, ..*event };
            self.buffer.push_back(BufferedEvent { position, event: notice });
        }
        self.wake();
    }

    /// Takes the next buffered event, if all entries that precede it are before `cursor`.
    fn pop(&mut self, cursor: u64) -> Option<Event> {
        let event = self.buffer.pop_front_if(|buffered| buffered.position <= cursor)?.event;
        self.buffered_bytes -= droppable_size(&event);
        Some(event)
    }

    fn end_at(&mut self, position: u64) {
        self.end.get_or_insert(position);
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// Returns how much of a subscriber's buffer an event takes, or 0 if it must never be dropped.
fn droppable_size(event: &Event) -> usize {
    let text_bytes = match &event.kind {
        EventKind::TextDelta { text, .. }
        | EventKind::ReasoningDelta { text }
        | EventKind::CallOutput { chunk: Chunk::Stdout(text) | Chunk::Stderr(text), .. } => {
            text.len()
        }
        EventKind::CallOutput { chunk: Chunk::Progress(progress), .. } => {
            progress.message.len() + progress.phase.as_ref().map_or(0, String::len)
        }
        _ => return 0,
    };
    size_of::<Event>() + text_bytes
}

/// A stream of a session's events, which ends when the session does.
///
/// Reading it slowly delays nothing. A reader that falls behind by 1 MiB of deltas and call output
/// misses further ones, and is told so by [`EventKind::Lagged`]. It never misses any other event.
#[must_use = "events are lost if nothing reads them"]
pub struct Events {
    event_bus: Arc<EventBus>,
    /// The key of this stream's [`Subscriber`].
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

/// Where a subscriber's next event comes from.
#[allow(clippy::large_enum_variant, reason = "it is only ever returned")]
enum NextItem {
    Buffered(Event),
    Journal,
    End,
}

impl Events {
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
        let BusState { position, tails, subscribers, .. } = &mut *self.event_bus.state.lock();
        if let Some(subscriber) = subscribers.iter_mut().find(|each| each.key == self.key) {
            tails.events().iter().for_each(|tail| subscriber.push(*position, tail));
        }
    }

    fn poll_subscriber(&self, context: &Context<'_>) -> Poll<NextItem> {
        let mut state = self.event_bus.state.lock();
        let position = state.position;
        let Some(subscriber) =
            state.subscribers.iter_mut().find(|subscriber| subscriber.key == self.key)
        else {
            return Poll::Ready(NextItem::End);
        };

        if let Some(event) = subscriber.pop(self.cursor) {
            Poll::Ready(NextItem::Buffered(event))
        } else if self.cursor < subscriber.end.unwrap_or(position) {
            Poll::Ready(NextItem::Journal)
        } else if subscriber.end.is_some() {
            Poll::Ready(NextItem::End)
        } else {
            subscriber.waker = Some(context.waker().clone());
            Poll::Pending
        }
    }

    /// Reads the entry at the cursor, from memory if possible and otherwise from the store.
    fn poll_entry(&mut self, context: &mut Context<'_>) -> Poll<Result<Entry, StoreError>> {
        if self.page.len() == 0 && self.page_read.is_none() {
            self.page = self.unread_entries_in_memory().into_iter();
        }
        if self.page.len() == 0 {
            self.page = ready!(self.poll_page(context))?.into_iter();
        }

        self.cursor += 1;
        let entry = self.page.next();
        Poll::Ready(entry.ok_or_else(|| StoreError::failed("an entry that it took is missing")))
    }

    /// Returns the entries from the cursor on if the bus still has them all, and otherwise none.
    fn unread_entries_in_memory(&self) -> Vec<Entry> {
        let state = self.event_bus.state.lock();
        let unread = (state.position - self.cursor) as usize;
        match state.latest.len().checked_sub(unread) {
            Some(start) => state.latest[start..].to_vec(),
            None => Vec::new(),
        }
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

    fn unsubscribe(&self) {
        let mut state = self.event_bus.state.lock();
        state.subscribers.retain(|subscriber| subscriber.key != self.key);
        let watcher = if state.subscribers.is_empty() { state.watcher.take() } else { None };
        drop(state);

        if let Some(session) = watcher {
            SessionAddr::new(&session).send(SessionMsg::CheckShutdown);
        }
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            match ready!(self.poll_subscriber(context)) {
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
                        self.unsubscribe();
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
        self.unsubscribe();
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("session", &self.event_bus.session).finish_non_exhaustive()
    }
}
