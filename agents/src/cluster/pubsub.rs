//! Publishes notices between frontends and workers, through PostgreSQL's NOTIFY.
//!
//! A notice is one line: a topic, a space and JSON. Queued notices are sent as one batch in one
//! transaction, so that its notifications arrive together and in order. Delivery is not guaranteed.
//! A subscriber that may have missed a notice is told so, and reads the tables instead.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::Arc,
};

use haltable::__private::{ListenEvent, PostgresPool};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

const FRONTEND_CHANNEL: &str = "haltable_fronts";
const WORKER_CHANNEL: &str = "haltable_workers";

/// Batches are split into chunks of this size, because a NOTIFY payload must be under 8,000 bytes.
const CHUNK_BYTES: usize = 7900;
/// A notice that is longer than this is dropped.
const MAX_NOTICE_BYTES: usize = 256 << 10;
/// The most memory that one subscriber's unread notices may take.
const MAX_INBOX_BYTES: usize = 1 << 20;
/// The most notices that can wait to be sent.
const OUTBOX_CAPACITY: usize = 1024;

/// One process's connection to the notices. Frontends publish to workers, and workers to frontends.
pub struct PubSub {
    database: PostgresPool,
    listen_channel: &'static str,
    topics: Arc<Mutex<Topics>>,
    outbox: mpsc::Sender<OutgoingLine>,
    _listener: AbortOnDropHandle<()>,
}

/// The inboxes of this process's subscribers, by topic.
type Topics = HashMap<Uuid, Vec<Arc<Inbox>>>;

struct OutgoingLine {
    text: String,
    /// This sender is dropped once the line has been sent, which wakes [`PubSub::flush`].
    _flush_waiter: Option<oneshot::Sender<()>>,
}

impl From<String> for OutgoingLine {
    fn from(text: String) -> Self {
        Self { text, _flush_waiter: None }
    }
}

impl PubSub {
    pub fn for_frontend(database: &PostgresPool) -> Self {
        Self::new(database, FRONTEND_CHANNEL, WORKER_CHANNEL)
    }

    pub fn for_worker(database: &PostgresPool) -> Self {
        Self::new(database, WORKER_CHANNEL, FRONTEND_CHANNEL)
    }

    fn new(
        database: &PostgresPool,
        listen_channel: &'static str,
        send_channel: &'static str,
    ) -> Self {
        let (outbox, outgoing) = mpsc::channel(OUTBOX_CAPACITY);
        tokio::spawn(send_batches(database.clone(), send_channel, outgoing));

        let topics = Arc::default();
        let listener = tokio::spawn(listen(database.clone(), listen_channel, Arc::clone(&topics)));
        Self {
            database: database.clone(),
            listen_channel,
            topics,
            outbox,
            _listener: AbortOnDropHandle::new(listener),
        }
    }

    pub fn subscribe(&self, topic: Uuid) -> Subscription {
        let inbox = Arc::<Inbox>::default();
        self.topics.lock().entry(topic).or_default().push(inbox.clone());
        Subscription { topics: self.topics.clone(), topic, inbox }
    }

    /// Queues a notice for the other side. It waits only if the queue is full.
    pub async fn publish(&self, topic: Uuid, notice: &(impl Serialize + Sync)) {
        let line = notice_line(topic, notice);
        if line.len() <= MAX_NOTICE_BYTES {
            let _ = self.outbox.send(line.into()).await;
        }
    }

    /// Publishes a short notice to the workers, whichever side this process is on.
    pub async fn publish_to_workers(&self, topic: Uuid, notice: &(impl Serialize + Sync)) {
        if self.listen_channel == WORKER_CHANNEL {
            send_batch(&self.database, WORKER_CHANNEL, &notice_line(topic, notice)).await;
        } else {
            self.publish(topic, notice).await;
        }
    }

    /// Tells the topic's subscribers on the other side to read the tables. If the queue is full
    /// it does nothing, so those subscribers must also poll.
    pub fn notify(&self, topic: Uuid) {
        let _ = self.outbox.try_send(empty_notice(topic).into());
    }

    /// Tells the topic's subscribers on our own side, in all processes, to read the tables.
    pub async fn notify_peers(&self, topic: Uuid) {
        send_batch(&self.database, self.listen_channel, &empty_notice(topic)).await;
    }

    /// Waits until every queued notice has been sent, or has failed to be.
    pub async fn flush(&self) {
        let (waiter, flushed) = oneshot::channel();
        let marker = OutgoingLine { text: String::new(), _flush_waiter: Some(waiter) };
        let _ = self.outbox.send(marker).await;
        let _ = flushed.await;
    }
}

fn notice_line(topic: Uuid, notice: &impl Serialize) -> String {
    format!("{topic} {}\n", serde_json::json!(notice))
}

/// Makes a line with no content, which a subscriber that expects content receives as a gap.
fn empty_notice(topic: Uuid) -> String {
    format!("{topic} null\n")
}

async fn send_batches(
    database: PostgresPool,
    channel: &str,
    mut outgoing: mpsc::Receiver<OutgoingLine>,
) {
    let mut lines = Vec::new();
    while outgoing.recv_many(&mut lines, OUTBOX_CAPACITY).await > 0 {
        let batch: String = lines.iter().map(|line| line.text.as_str()).collect();
        send_batch(&database, channel, &batch).await;
        lines.clear();
    }
}

async fn send_batch(database: &PostgresPool, channel: &str, batch: &str) {
    let sql = "SELECT pg_notify($1, piece) FROM unnest($2::text[]) AS piece";
    if let Err(error) = database.query(sql, &[&channel, &split_into_chunks(batch)]).await {
        tracing::warn!(%error, "notices cannot be sent");
    }
}

/// Splits a batch into payloads of the form `INDEX:TEXT`. Without the index, PostgreSQL would
/// deliver equal payloads only once.
fn split_into_chunks(mut batch: &str) -> Vec<String> {
    let mut chunks = Vec::new();
    while !batch.is_empty() {
        let (text, rest) = batch.split_at(batch.floor_char_boundary(CHUNK_BYTES));
        chunks.push(format!("{}:{text}", chunks.len()));
        batch = rest;
    }
    chunks
}

async fn listen(database: PostgresPool, channel: &str, topics: Arc<Mutex<Topics>>) {
    let mut decoder = ChunkDecoder::default();
    let on_event = |event: ListenEvent<'_>| {
        let topics = topics.lock();
        match event {
            ListenEvent::Notification(chunk) => decoder.push(chunk, |topic, notice| {
                let Some(inboxes) = topics.get(&topic) else { return };
                let notice = Arc::<str>::from(notice);
                for inbox in inboxes {
                    inbox.push(notice.clone());
                }
            }),
            ListenEvent::Connected | ListenEvent::Disconnected => {
                for inbox in topics.values().flatten() {
                    inbox.mark_gap();
                }
            }
        }
    };
    database.listen(&format!("LISTEN {channel}"), on_event).await;
}

/// Reassembles lines from the chunks that [`split_into_chunks`] makes.
#[derive(Default)]
struct ChunkDecoder {
    /// The start of a line whose end has not arrived yet.
    buffer: String,
}

impl ChunkDecoder {
    /// Adds a chunk, and passes the topic and JSON of each line that it completes to `deliver`.
    fn push(&mut self, chunk: &str, mut deliver: impl FnMut(Uuid, &str)) {
        let Some((index, text)) = chunk.split_once(':') else { return };
        let starts_batch = index == "0";
        if starts_batch || self.buffer.len() > MAX_NOTICE_BYTES {
            self.buffer.clear();
        }

        let text_start = self.buffer.len();
        self.buffer.push_str(text);
        let Some(last_newline) = text.rfind('\n') else { return };
        let complete_len = text_start + last_newline + 1;

        for line in self.buffer[..complete_len].lines() {
            if let Some((topic, notice)) = line.split_once(' ')
                && let Ok(topic) = topic.parse()
            {
                deliver(topic, notice);
            }
        }
        self.buffer.drain(..complete_len);
    }
}

/// One subscriber's unread notices.
#[derive(Default)]
struct Inbox {
    state: Mutex<InboxState>,
    changed: Notify,
}

#[derive(Default)]
struct InboxState {
    notices: VecDeque<Arc<str>>,
    bytes: usize,
    /// Whether a notice may have been missed. The gap is reported after the unread notices.
    has_gap: bool,
}

impl Inbox {
    /// Adds a notice, or records a gap if the inbox is full.
    fn push(&self, notice: Arc<str>) {
        let mut state = self.state.lock();
        if state.bytes + notice.len() <= MAX_INBOX_BYTES {
            state.bytes += notice.len();
            state.notices.push_back(notice);
        } else {
            state.has_gap = true;
        }
        self.changed.notify_one();
    }

    fn mark_gap(&self) {
        self.state.lock().has_gap = true;
        self.changed.notify_one();
    }

    fn pop<T: DeserializeOwned>(&self) -> Option<Received<T>> {
        let mut state = self.state.lock();
        let Some(notice) = state.notices.pop_front() else {
            return mem::take(&mut state.has_gap).then_some(Received::Gap);
        };
        state.bytes -= notice.len();
        Some(serde_json::from_str(&notice).map_or(Received::Gap, Received::Notice))
    }
}

/// Receives the notices of one topic until it is dropped.
pub struct Subscription {
    topics: Arc<Mutex<Topics>>,
    topic: Uuid,
    inbox: Arc<Inbox>,
}

pub enum Received<T> {
    Notice(T),
    /// Notices may have been missed, or one could not be parsed.
    Gap,
}

impl Subscription {
    /// Waits for the next notice or gap. This method is cancel safe.
    pub async fn next<T: DeserializeOwned>(&self) -> Received<T> {
        loop {
            if let Some(received) = self.inbox.pop() {
                return received;
            }
            self.inbox.changed.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.topics.lock();
        let inboxes = topics.entry(self.topic).or_default();
        inboxes.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
        if inboxes.is_empty() {
            topics.remove(&self.topic);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_any_length_arrive_whole_and_a_truncated_batch_spoils_no_other() {
        let topic = Uuid::nil();
        let long = "é€".repeat(CHUNK_BYTES);
        let chunks = split_into_chunks(&format!("{topic} a\n{topic} {long}\n{topic} b c\n"));
        assert!(chunks.iter().all(|chunk| chunk.len() < 8000));

        let mut decoder = ChunkDecoder::default();
        let mut notices = Vec::new();
        for chunk in chunks[..2].iter().chain(&chunks) {
            decoder.push(chunk, |_, notice| notices.push(notice.to_owned()));
        }
        assert_eq!(notices, ["a", "a", &long, "b c"]);
    }
}
