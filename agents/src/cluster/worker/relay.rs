//! Tells the frontends how long a session's journal is, and sends them the events that it omits.

use std::collections::HashMap;

use haltable::{Event, EventKind, Events, RunId, SessionId};
use uuid::Uuid;

use crate::{
    cluster::{
        notice::{SessionUpdate, WorkerSignal},
        pubsub::{PubSub, Received},
    },
    host::text_stream::ends_reply,
};

/// Publishes an update for each of the session's `events`, until the session ends.
pub async fn relay(pubsub: &PubSub, session: SessionId, fencing_token: u64, mut events: Events) {
    let topic = session.uuid();
    let signals = pubsub.subscribe(topic);
    let mut relay =
        Relay { pubsub, topic, fencing_token, ephemeral_count: 0, replies: HashMap::new() };

    // The previous worker may have been lost before it reported its last entries.
    relay.publish(events.cursor(), None, 0).await;
    loop {
        tokio::select! {
            event = events.next() => match event {
                Some(event) => relay.forward(event, events.cursor()).await,
                None => break,
            },
            signal = signals.next() => match signal {
                Received::Notice(WorkerSignal::PollCommands) => {}
                Received::Notice(WorkerSignal::ResendText) => relay.resend_replies().await,
                Received::Notice(WorkerSignal::SendTails) => events.request_tails(),
                Received::Gap => {
                    relay.resend_replies().await;
                    events.request_tails();
                }
            },
        }
    }
    relay.publish(events.cursor(), None, 0).await;
    pubsub.flush().await;
}

struct Relay<'a> {
    pubsub: &'a PubSub,
    topic: Uuid,
    fencing_token: u64,
    ephemeral_count: u64,
    replies: HashMap<Option<RunId>, StreamingReply>,
}

/// A reply that is streaming, which is remembered for subscribers that have missed its start.
struct StreamingReply {
    /// One text delta that holds all of the reply's text so far.
    merged_delta: Event,
    /// The journal's length at the reply's latest delta.
    journal_len: u64,
}

impl Relay<'_> {
    async fn forward(&mut self, event: Event, journal_len: u64) {
        // Only events from the journal have a time, and frontends read those there.
        let is_live = event.time.is_none();
        let mut text_offset = 0;

        if let EventKind::TextDelta { text, offset, .. } = &event.kind {
            text_offset = *offset;
            self.remember_text(&event, text, text_offset, journal_len);
        } else {
            if is_live {
                self.ephemeral_count += 1;
            }
            if ends_reply(&event) {
                self.replies.remove(&event.run);
            }
        }
        self.publish(journal_len, is_live.then_some(event), text_offset).await;
    }

    /// Adds the `text` of the delta `event` to its reply.
    fn remember_text(&mut self, event: &Event, text: &str, offset: usize, journal_len: u64) {
        if offset == 0 {
            let reply = StreamingReply { merged_delta: event.clone(), journal_len };
            self.replies.insert(event.run, reply);
        } else if let Some(reply) = self.replies.get_mut(&event.run)
            && let EventKind::TextDelta { text: merged, .. } = &mut reply.merged_delta.kind
            && merged.len() == offset
        {
            merged.push_str(text);
            reply.journal_len = journal_len;
        } else {
            // The relay has missed a delta itself, so only the journal can supply this reply.
            self.replies.remove(&event.run);
        }
    }

    async fn resend_replies(&self) {
        for reply in self.replies.values() {
            self.publish(reply.journal_len, Some(reply.merged_delta.clone()), 0).await;
        }
    }

    async fn publish(&self, journal_len: u64, event: Option<Event>, text_offset: usize) {
        let update = SessionUpdate {
            fencing_token: self.fencing_token,
            journal_len,
            ephemeral_count: self.ephemeral_count,
            event,
            text_offset,
        };
        self.pubsub.publish(self.topic, &update).await;
    }
}
