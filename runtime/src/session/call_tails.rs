//! Keeps the end of each running call's output, for subscribers that join late.

use crate::protocol::{CallId, Chunk, Event, EventKind, Progress, RunId};

/// How much of a call's output a late subscriber gets.
const TAIL_BYTES: usize = 16 << 10;

/// The tails of those of a session's running calls that have shown anything.
#[derive(Default)]
pub(super) struct CallTails(Vec<CallTail>);

struct CallTail {
    call: CallId,
    run: Option<RunId>,
    parent: Option<CallId>,
    nested: bool,
    /// This grows to twice the tail's size before it is cut, so that most chunks move no text.
    text: String,
    /// How many bytes have been cut from the start of `text`.
    omitted: usize,
    progress: Option<Progress>,
}

impl CallTails {
    /// Adds the output that an event has, if it has any.
    pub fn add(&mut self, event: &Event) {
        let EventKind::CallOutput { call, chunk } = &event.kind else { return };
        let index = self.0.iter().position(|tail| tail.call == *call).unwrap_or(self.0.len());
        if index == self.0.len() {
            let Event { run, parent, nested, .. } = *event;
            let (call, text) = (*call, String::new());
            self.0.reserve_exact(1);
            self.0.push(CallTail { call, run, parent, nested, text, omitted: 0, progress: None });
        }

        let tail = &mut self.0[index];
        match chunk {
            Chunk::Stdout(text) | Chunk::Stderr(text) => tail.text.push_str(text),
            Chunk::Progress(progress) => tail.progress = Some(progress.clone()),
        }
        if tail.text.len() > 2 * TAIL_BYTES {
            let start = tail.start();
            tail.text.drain(..start);
            tail.omitted += start;
        }
    }

    pub fn remove(&mut self, call: CallId) {
        self.0.retain(|tail| tail.call != call);
    }

    pub fn events(&self) -> Vec<Event> {
        self.0.iter().map(CallTail::to_event).collect()
    }
}

impl CallTail {
    /// Returns where the tail begins in `text`.
    fn start(&self) -> usize {
        self.text.ceil_char_boundary(self.text.len().saturating_sub(TAIL_BYTES))
    }

    fn to_event(&self) -> Event {
        let start = self.start();
        let kind = EventKind::CallTail {
            call: self.call,
            text: self.text[start..].to_owned(),
            omitted: (self.omitted + start) as u64,
            progress: self.progress.clone(),
        };
        Event { kind, run: self.run, parent: self.parent, nested: self.nested, time: None }
    }
}
