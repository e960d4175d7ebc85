//! What a store and its tests can do with entries without knowing what they hold.

use std::time::SystemTime;

use super::format;
use crate::{
    error::StoreError,
    journal::{Entry, EntryKind},
    protocol::{Message, RunId},
    sys::clock,
};

impl Entry {
    /// Creates an entry that adds a message to the conversation, as a test of a store needs.
    ///
    /// ```
    /// use haltable::{SessionStatus, store::{Entry, MemoryStore, SessionInfo, Store}};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let store = MemoryStore::default();
    /// let session = SessionInfo::new().id;
    /// let entries = [Entry::message("One."), Entry::message("Two.")];
    ///
    /// let epoch = store.claim(session).await?;
    /// store.append(session, epoch, 0, &entries, SessionStatus::Idle).await?;
    /// assert_eq!(store.read(session, 1, 10).await?, entries[1..]);
    /// # Ok(()) }
    /// ```
    pub fn message(message: impl Into<Message>) -> Self {
        Self::new(RunId::new(), EntryKind::Imported(vec![message.into()]), clock::now())
    }

    /// Returns the text that a store keeps for the entry. Two entries are equal if this text is, so
    /// a store must not reorder its keys or round its numbers.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an entry has only keys that are text")
    }

    /// Reads the text that [`to_json`](Self::to_json) has made. Unlike `serde_json::from_str`, this
    /// accepts an entry whose call has very deeply nested arguments.
    ///
    /// ```
    /// use haltable::store::{Entry, StoreError};
    ///
    /// let entry = Entry::message("Hello.");
    /// assert_eq!(Entry::from_json(&entry.to_json())?, entry);
    /// assert!(matches!(Entry::from_json("[]"), Err(StoreError::Damaged(_))));
    /// # Ok::<(), StoreError>(())
    /// ```
    pub fn from_json(json: &str) -> Result<Self, StoreError> {
        format::parse(json)
            .map_err(|error| StoreError::Damaged(format!("an entry cannot be read: {error}")))
    }

    /// Returns the session's new [wake-up](super::SessionInfo::wakes), if this entry changes it.
    /// `Some(None)` means that the session no longer has one.
    pub fn wakes(&self) -> Option<Option<SystemTime>> {
        match self.kind() {
            EntryKind::WakeAt(time) => Some(time.map(clock::to_system_time)),
            _ => None,
        }
    }

    /// Like [`wakes`](Self::wakes), for the last of these entries that changes the wake-up.
    pub(super) fn last_wakes(entries: &[Self]) -> Option<Option<SystemTime>> {
        entries.iter().rev().find_map(Self::wakes)
    }
}

/// Two entries are equal if they are stored as the same JSON, as an entry and its copy are.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        serde_json::to_string(self).ok() == serde_json::to_string(other).ok()
    }
}
