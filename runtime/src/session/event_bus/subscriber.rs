//! One subscriber's buffer of the events that are not in the journal.

use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
};

use crate::protocol::{Chunk, Event, EventKind, RunId};

/// The maximum size of one subscriber's unread deltas.
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// The bus's side of an [`Events`](super::Events) stream.
pub(super) struct Subscriber {
    pub key: u64,
    /// The only run whose events are wanted, or `None` for all runs.
    pub run_filter: Option<RunId>,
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

/// Where a subscriber's next event comes from.
#[allow(clippy::large_enum_variant, reason = "it is only ever returned")]
pub(super) enum NextItem {
    Buffered(Event),
    Journal,
    End,
}

impl Subscriber {
    pub fn new(key: u64, run_filter: Option<RunId>, end: Option<u64>) -> Self {
        Self { key, run_filter, buffer: VecDeque::new(), buffered_bytes: 0, end, waker: None }
    }

    /// Whether an event of the root session's run `root` is for this subscriber.
    pub fn wants(&self, root: RunId) -> bool {
        self.end.is_none() && self.run_filter.is_none_or(|run| run == root)
    }

    /// Says what comes next for a stream that is at `cursor` in a journal of `length` entries.
    pub fn poll_next(&mut self, cursor: u64, length: u64, context: &Context<'_>) -> Poll<NextItem> {
        if let Some(event) = self.pop(cursor) {
            Poll::Ready(NextItem::Buffered(event))
        } else if cursor < self.end.unwrap_or(length) {
            Poll::Ready(NextItem::Journal)
        } else if self.end.is_some() {
            Poll::Ready(NextItem::End)
        } else {
            self.waker = Some(context.waker().clone());
            Poll::Pending
        }
    }

    /// Buffers an event or, if the buffer is full and the event may be dropped, counts it as
    /// missed.
    pub fn push(&mut self, position: u64, event: &Event) {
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

    pub fn end_at(&mut self, position: u64) {
        self.end.get_or_insert(position);
        self.wake();
    }

    pub fn wake(&mut self) {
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
