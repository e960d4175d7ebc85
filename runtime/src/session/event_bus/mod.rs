//! Delivers a session's events to its subscribers.
//!
//! Most events are projections of journal entries, so a subscriber is mainly a cursor in the
//! journal. Only the events that are never stored, such as deltas, are buffered for it. The session
//! never waits for a subscriber, and a slow one costs no more memory than its buffer.
//!
//! This file has the state that a session shares with its subscribers. `subscriber` has the buffer
//! of one of them, and `events` the stream that it reads.

mod events;
mod subscriber;

use std::{
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use parking_lot::Mutex;

use super::{
    call_tails::CallTails,
    messages::{Recipient, SessionAddr, SessionMsg},
};
use crate::{
    journal::{Entry, EntryKind},
    protocol::{CallId, Event, EventKind, RunId, SessionId},
    store::DynStore,
};
use subscriber::{NextItem, Subscriber};

pub use events::Events;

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

        let mut subscriber = Subscriber::new(key, run_filter, state.is_closed.then_some(position));
        if from.is_some()
            && let Some(reply) = &state.streaming
        {
            let text_so_far = EventKind::TextDelta { text: reply.text.clone(), offset: 0 };
            subscriber.push(position, &Event::new(reply.run, text_so_far));
        }
        // Most sessions have at most one subscriber, and `push` alone would allocate room for four.
        state.subscribers.reserve_exact(1);
        state.subscribers.push(subscriber);
        if from.is_some() {
            state.push_tails(key);
        }
        Events::new(self.clone(), key, run_filter, from, position)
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
            if subscriber.wants(root) {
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

/// The methods that a stream calls, with the key of its subscriber.
impl EventBus {
    fn poll_subscriber(&self, key: u64, cursor: u64, context: &Context<'_>) -> Poll<NextItem> {
        let BusState { position, subscribers, .. } = &mut *self.state.lock();
        match subscribers.iter_mut().find(|subscriber| subscriber.key == key) {
            Some(subscriber) => subscriber.poll_next(cursor, *position, context),
            None => Poll::Ready(NextItem::End),
        }
    }

    /// Returns the entries from `cursor` on if the bus still has them all, and otherwise none.
    fn entries_in_memory(&self, cursor: u64) -> Vec<Entry> {
        let state = self.state.lock();
        let unread = (state.position - cursor) as usize;
        match state.latest.len().checked_sub(unread) {
            Some(start) => state.latest[start..].to_vec(),
            None => Vec::new(),
        }
    }

    fn push_tails(&self, key: u64) {
        self.state.lock().push_tails(key);
    }

    fn unsubscribe(&self, key: u64) {
        let mut state = self.state.lock();
        state.subscribers.retain(|subscriber| subscriber.key != key);
        let watcher = if state.subscribers.is_empty() { state.watcher.take() } else { None };
        drop(state);

        if let Some(session) = watcher {
            SessionAddr::new(&session).send(SessionMsg::CheckShutdown);
        }
    }
}

impl BusState {
    /// Gives one subscriber the tail of each running call.
    fn push_tails(&mut self, key: u64) {
        if let Some(subscriber) = self.subscribers.iter_mut().rfind(|each| each.key == key) {
            for tail in self.tails.events() {
                subscriber.push(self.position, &tail);
            }
        }
    }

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
