//! Merges a session's journal events with its worker's updates, so that no text is sent twice.

use std::collections::{HashMap, HashSet, VecDeque};

use haltable::{CallId, Event, EventKind, RunId};
use serde_json::json;

use crate::{
    cluster::notice::SessionUpdate,
    host::text_stream::{attempt_discarded, ends_reply, event_in_same_run},
};

/// What one subscriber has been sent, and the events that are ready to be sent next.
#[derive(Default)]
pub struct Delivered {
    /// How far the journal has been read.
    pub cursor: u64,
    /// The events to send, each with the journal's cursor after it.
    ready: VecDeque<(Event, u64)>,
    /// The text so far of each reply that is streaming.
    replies: HashMap<Option<RunId>, String>,
    /// The running calls whose tail has been sent with all the output after it. A worker sends tails
    /// to all subscribers, and this one does not need those again.
    followed_calls: HashSet<CallId>,
    /// Whether output may have been missed since the worker was last asked for tails.
    pub needs_tails: bool,
    /// The newest worker that an update has come from.
    worker: Option<WorkerProgress>,
}

#[derive(Clone, Copy)]
struct WorkerProgress {
    fencing_token: u64,
    ephemeral_count: u64,
}

#[derive(Debug, PartialEq)]
pub enum TextStatus {
    UpToDate,
    /// A delta was dropped, because the text before it never arrived.
    StartMissing,
}

impl Delivered {
    pub fn pop(&mut self) -> Option<(Event, u64)> {
        self.ready.pop_front()
    }

    /// Adds an event from the journal, in which one text delta holds a whole reply.
    pub fn push_journal_event(&mut self, event: Event, cursor: u64) {
        let run = event.run;
        if matches!(event.kind, EventKind::RunStarted { .. }) && self.replies.contains_key(&run) {
            self.discard_reply(&event, "Its worker was lost.");
        }

        if is_text(&event) {
            self.push_text(event, 0, cursor);
            self.replies.remove(&run);
        } else {
            self.cursor = cursor;
            self.push(event);
        }
    }

    /// Notes that a call has started after the subscription did, so that all its output will come.
    pub fn follow_call(&mut self, call: CallId) {
        self.followed_calls.insert(call);
    }

    /// Notes that some updates may not have arrived.
    pub fn lose_output(&mut self) {
        self.followed_calls.clear();
        self.needs_tails = true;
    }

    /// Adds a worker's update. The journal must have been read up to the update's `journal_len`.
    pub fn push_update(&mut self, update: SessionUpdate) -> TextStatus {
        if self.worker.is_some_and(|newest| update.fencing_token < newest.fencing_token) {
            return TextStatus::UpToDate;
        }

        // An event is too late to send if the journal has already been read past it.
        let is_tail = |event: &Event| matches!(event.kind, EventKind::CallTail { .. });
        self.needs_tails |= update.journal_len < self.cursor && update.event.iter().any(is_tail);
        let event = update.event.filter(|_| update.journal_len >= self.cursor);
        // The number of ephemeral events that this update carries, which is one or none.
        let carried = u64::from(event.as_ref().is_some_and(|event| !is_text(event)));
        let progress = WorkerProgress {
            fencing_token: update.fencing_token,
            ephemeral_count: update.ephemeral_count,
        };
        // What was published before the first update that a subscriber gets was not meant for it.
        let unseen = self.record_progress(progress).unwrap_or(carried);
        if unseen > carried {
            self.push_lagged(unseen - carried);
            self.lose_output();
        }

        match event {
            Some(event) if is_text(&event) => {
                return self.push_text(event, update.text_offset, self.cursor);
            }
            Some(event) if unseen > 0 => self.push(event),
            _ => {}
        }
        TextStatus::UpToDate
    }

    /// Returns how many ephemeral events are new since the previous update, if there was one.
    fn record_progress(&mut self, mut progress: WorkerProgress) -> Option<u64> {
        let unseen = match self.worker {
            Some(previous) if previous.fencing_token == progress.fencing_token => {
                progress.ephemeral_count = progress.ephemeral_count.max(previous.ephemeral_count);
                Some(progress.ephemeral_count - previous.ephemeral_count)
            }
            // Each worker counts from zero.
            Some(_) => Some(progress.ephemeral_count),
            None => None,
        };
        self.worker = Some(progress);
        unseen
    }

    /// Adds the unsent part of a text delta that starts at byte `offset` of its reply.
    fn push_text(&mut self, event: Event, offset: usize, cursor: u64) -> TextStatus {
        let EventKind::TextDelta { text, .. } = &event.kind else { return TextStatus::UpToDate };
        let sent = self.replies.get(&event.run).map_or("", String::as_str);
        let unsent = match sent.get(offset..).and_then(|overlap| text.strip_prefix(overlap)) {
            Some(unsent) => unsent,
            None if offset > 0 => return TextStatus::StartMissing,
            None => {
                self.discard_reply(&event, "The reply was begun again.");
                text
            }
        };

        self.cursor = cursor;
        if !unsent.is_empty() {
            self.replies.entry(event.run).or_default().push_str(unsent);
            let delta = json!({"type": "text_delta", "text": unsent});
            if let Some(delta) = event_in_same_run(&event, delta) {
                self.push(delta);
            }
        }
        TextStatus::UpToDate
    }

    /// Tells the subscriber to drop the reply that is streaming in the run of `event`.
    fn discard_reply(&mut self, event: &Event, reason: &str) {
        if let Some(discarded) = attempt_discarded(event, reason) {
            self.push(discarded);
        }
    }

    fn push_lagged(&mut self, missed: u64) {
        if let Ok(lagged) = serde_json::from_value(json!({"type": "lagged", "missed": missed})) {
            self.push(lagged);
        }
    }

    fn push(&mut self, event: Event) {
        match &event.kind {
            EventKind::CallTail { call, .. } if self.followed_calls.contains(call) => return,
            EventKind::CallTail { call, .. } => self.follow_call(*call),
            EventKind::BackgroundFinished { call, .. } => _ = self.followed_calls.remove(call),
            // The result of a background call is only its handle, and its output goes on.
            EventKind::CallFinished { call, result, .. } if result.data.get("handle").is_none() => {
                self.followed_calls.remove(&call.id);
            }
            _ => {}
        }
        if ends_reply(&event) {
            self.replies.remove(&event.run);
        }
        self.ready.push_back((event, self.cursor));
    }
}

fn is_text(event: &Event) -> bool {
    matches!(event.kind, EventKind::TextDelta { .. })
}

#[cfg(test)]
mod tests {
    use super::{
        TextStatus::{StartMissing, UpToDate},
        *,
    };

    fn delta(kind: &str, text: &str) -> Event {
        serde_json::from_value(json!({"type": kind, "text": text})).unwrap()
    }

    fn text_update(text_offset: usize, text: &str) -> SessionUpdate {
        let event = Some(delta("text_delta", text));
        SessionUpdate { fencing_token: 1, journal_len: 0, ephemeral_count: 0, event, text_offset }
    }

    fn reasoning_update(fencing_token: u64, ephemeral_count: u64, text: &str) -> SessionUpdate {
        let event = Some(delta("reasoning_delta", text));
        SessionUpdate { fencing_token, journal_len: 0, ephemeral_count, event, text_offset: 0 }
    }

    /// Lists each ready event by its text, or by its type if it has none.
    fn ready_events(delivered: Delivered) -> Vec<String> {
        let label = |(event, _): (Event, u64)| {
            let json = json!(event);
            json["text"].as_str().or(json["type"].as_str()).map(String::from)
        };
        delivered.ready.into_iter().filter_map(label).collect()
    }

    #[test]
    fn missed_text_comes_from_a_resend_or_the_journal_and_none_comes_twice() {
        let mut delivered = Delivered::default();
        assert_eq!(delivered.push_update(text_update(0, "Grü")), UpToDate);
        assert_eq!(delivered.push_update(text_update(8, "an")), StartMissing);
        assert_eq!(delivered.push_update(text_update(0, "Grüße an")), UpToDate);
        delivered.push_journal_event(delta("text_delta", "Grüße an alle"), 1);
        assert_eq!(delivered.push_update(text_update(10, " alle")), UpToDate);
        assert_eq!(ready_events(delivered), ["Grü", "ße an", " alle"]);
    }

    #[test]
    fn a_reply_whose_restart_was_missed_is_discarded() {
        let mut delivered = Delivered::default();
        delivered.push_update(text_update(0, "Hello"));
        delivered.push_journal_event(delta("text_delta", "Bye"), 1);
        assert_eq!(ready_events(delivered), ["Hello", "attempt_discarded", "Bye"]);
    }

    #[test]
    fn ephemeral_events_are_counted_if_missed_and_ignored_if_repeated_or_from_an_old_worker() {
        let mut delivered = Delivered::default();
        delivered.push_update(reasoning_update(1, 7, "a"));
        delivered.push_update(reasoning_update(1, 7, "b"));
        delivered.push_update(reasoning_update(1, 9, "c"));
        delivered.push_update(reasoning_update(2, 1, "d"));
        delivered.push_update(reasoning_update(1, 10, "e"));
        assert_eq!(ready_events(delivered), ["a", "lagged", "c", "d"]);
    }
}
