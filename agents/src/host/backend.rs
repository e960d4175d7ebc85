//! The interface through which a service reaches its sessions, wherever they run.

use std::{sync::Arc, time::Duration};

use futures::{future::BoxFuture, stream::BoxStream};
use haltable::{Command, Error, Event, RunId, Sender, SessionId, store::SessionInfo};
use tokio::sync::Mutex;

use super::{error::ApiError, user::User};

/// A session's events, each paired with the journal's cursor after that event.
pub type EventStream = BoxStream<'static, (Event, u64)>;

/// Where a command comes from.
#[derive(Clone, Copy)]
pub struct CommandOrigin<'a> {
    pub user: &'a User,
    pub idempotency_key: Option<&'a str>,
}

impl CommandOrigin<'_> {
    pub fn to_sender(self) -> Sender {
        let mut sender = Sender::new(self.user.name.as_str());
        for role in &self.user.roles {
            sender = sender.role(role);
        }
        if let Some(key) = self.idempotency_key {
            sender = sender.idempotency_key(key);
        }
        sender
    }
}

pub struct SubscribeOptions {
    /// The position in the journal at which the stream starts.
    pub cursor: u64,
    /// Whether the stream includes the user's prompts and steers.
    pub with_prompts: bool,
    /// The user's read lock, which is held while past events are read. Live events do not take it.
    pub read_lock: Arc<Mutex<()>>,
}

/// Runs sessions, either in this process or on the workers of a cluster.
pub trait Backend: Send + Sync {
    /// Sends a command, and waits until the session's journal has it.
    fn send<'a>(
        &'a self,
        info: &'a SessionInfo,
        origin: CommandOrigin<'a>,
        command: Command,
    ) -> BoxFuture<'a, Result<Option<RunId>, ApiError>>;

    /// Streams a session's past events, and then its live ones.
    fn subscribe<'a>(
        &'a self,
        info: &'a SessionInfo,
        options: SubscribeOptions,
    ) -> BoxFuture<'a, Result<EventStream, ApiError>>;

    /// Stores a session's new name, agent and metadata.
    ///
    /// The caller keeps this process from deleting the session meanwhile. If another process may
    /// delete it, the backend must not bring it back.
    fn update_info(&self, info: SessionInfo) -> BoxFuture<'_, Result<(), Error>>;

    /// Stops a session's work, and waits until no process owns the session.
    fn close(&self, session: SessionId) -> BoxFuture<'_, Result<(), ApiError>>;

    /// Ends whatever still follows a session that has been deleted, such as its event streams.
    fn on_deleted(&self, session: SessionId) -> BoxFuture<'_, ()>;

    /// Gives the work that is under way in this process up to `timeout` to finish.
    fn drain(&self, timeout: Duration) -> BoxFuture<'_, ()>;

    /// Whether other processes create and delete sessions too, so that no count can be cached.
    fn is_shared(&self) -> bool;
}
