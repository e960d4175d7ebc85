//! A copy of a whole session that is independent of any store, and its export format.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{
    format::{self, VERSION},
    info::SessionInfo,
};
use crate::{
    error::{Error, StoreError},
    journal::{Entry, EntryKind},
    machine::{self, CallStage, OpenCall, State},
    protocol::{Message, RunId, Schedule, Sender, SessionStatus, Usage},
    sys::clock,
    text::secret::masked,
};

/// A copy of a session, to look at, to keep in a file, or to restore as a new session.
///
/// ```
/// use haltable::{Agent, Runtime, model::{ScriptedModel, Turn}, store::{Snapshot, MemoryStore}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let agent = Agent::builder(ScriptedModel::new([Turn::text("Hello.")])).build()?;
/// let runtime = Runtime::with_store(MemoryStore::default());
/// let session = runtime.spawn(&agent);
/// session.run("Hello.").await?;
///
/// let json = runtime.snapshot(session.id()).await?.to_json();
/// let copy = runtime.restore(Snapshot::from_json(&json)?.fork(), None).await?;
/// assert_eq!(runtime.open(agent, copy).await?.transcript().await?.len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) contents: Contents,
}

/// The JSON document of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    #[serde(rename = "haltable_session")]
    version: u32,
    pub info: SessionInfo,
    pub entries: Vec<Entry>,
}

impl Snapshot {
    pub(crate) fn new(info: SessionInfo, entries: Vec<Entry>) -> Result<Self, StoreError> {
        let snapshot = Self { contents: Contents { version: VERSION, info, entries } };
        snapshot.fold().check().map_err(|error| StoreError::Damaged(error.to_string()))?;
        Ok(snapshot)
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(json: &str) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(rename = "haltable_session")]
            version: u32,
        }

        let unreadable =
            |error| StoreError::Unusable(format!("it is no whole export of a session: {error}"));
        // The version is read first, because the rest of a newer export may not parse.
        let header: Header = format::parse(json).map_err(unreadable)?;
        if header.version > VERSION {
            return Err(StoreError::Unusable(
                "it was exported by a newer haltable; upgrade to read it".into(),
            ));
        }

        let Contents { mut info, entries, .. } =
            format::parse(&masked(json)).map_err(unreadable)?;
        if header.version == 1 {
            info.agent = format::agent_in_format_1(&info.metadata);
        }
        Self::new(info, entries)
    }

    /// Exports the whole session as JSON, with the format's version.
    pub fn to_json(&self) -> String {
        // The contents are only strings, numbers and JSON values, so this cannot fail.
        serde_json::to_string(&self.contents).unwrap_or_default()
    }

    /// The session's id, name and metadata.
    pub fn info(&self) -> &SessionInfo {
        &self.contents.info
    }

    /// Like [`info`](Self::info), but for changing the metadata that a restored copy gets.
    pub fn info_mut(&mut self) -> &mut SessionInfo {
        &mut self.contents.info
    }

    /// The session's status when the snapshot was taken. A run that was under way counts as
    /// interrupted.
    pub fn status(&self) -> SessionStatus {
        self.fold().status()
    }

    /// The conversation. The calls of its last reply may have no results yet. In a
    /// [`fork`](Self::fork), every call has its result.
    pub fn transcript(&self) -> Vec<Message> {
        self.fold().history().transcript().to_vec()
    }

    /// The tree of calls that were open.
    pub fn open_calls(&self) -> Vec<OpenCall> {
        self.fold().open_calls()
    }

    /// The calls that were waiting for approval, including those of sub-agents.
    pub fn approvals(&self) -> Vec<OpenCall> {
        OpenCall::at_stage(self.open_calls(), CallStage::Waiting)
    }

    /// The calls that were waiting for the user's answer, including those of sub-agents.
    pub fn questions(&self) -> Vec<OpenCall> {
        OpenCall::at_stage(self.open_calls(), CallStage::Question)
    }

    /// The schedules, the next to fire first.
    pub fn schedules(&self) -> Vec<Schedule> {
        self.fold().schedules.list()
    }

    /// The usage of the run that was open, including that of its sub-agents.
    pub fn open_usage(&self) -> Option<Usage> {
        self.fold().run_usage()
    }

    /// Whether the session had accepted a command with this sender's idempotency key.
    pub fn has_received(&self, by: &Sender) -> bool {
        // Most keys are new, and finding that out takes no fold.
        self.received_at(by).is_some() && self.fold().receipts.find(by).is_some()
    }

    /// Returns the [cursor](crate::Events::cursor) at which the session last accepted a command with
    /// this sender's idempotency key, even if the key has since been freed or forgotten.
    pub fn received_at(&self, by: &Sender) -> Option<u64> {
        let is_receipt = |entry: &Entry| {
            matches!(entry.kind(), EntryKind::Received(receipt)
                if receipt.by == by.name && Some(&receipt.key) == by.key.as_ref())
        };
        self.contents.entries.iter().rposition(is_receipt).map(|position| position as u64)
    }

    /// The [cursor](crate::Events::cursor) from which the events after this snapshot can be read.
    pub fn cursor(&self) -> u64 {
        self.contents.entries.len() as u64
    }

    /// Ends the open run, and drops the schedules, the inbox and the remembered approvals, so that
    /// a restored copy repeats nothing that the original does.
    #[must_use]
    pub fn fork(mut self) -> Self {
        let closing = machine::fork(&mut self.fold(), clock::now());
        self.contents.entries.extend(closing);
        self
    }

    /// Like [`fork`](Self::fork), but the copy ends just before this run, with the agent that was in
    /// charge then. It has neither the run's prompt nor any other that was queued at the time.
    ///
    /// This changes no files. To rewind those too, [undo](crate::Runtime::undo) the run.
    pub fn fork_before(mut self, run: RunId) -> Result<Self, Error> {
        let entries = &mut self.contents.entries;
        let has_started =
            entries.iter().any(|entry| entry.run() == run && entry.kind().starts_run());
        let is_queued = |entry: &Entry| matches!(entry.kind(), EntryKind::Queued(_));
        let start = entries.iter().position(|entry| entry.run() == run && !is_queued(entry));
        let later = entries.split_off(start.filter(|_| has_started).ok_or_else(|| {
            Error::Refused(format!(
                "this session has no run {run}; copy its id from a list of runs or a `run_started` event"
            ))
        })?);

        // A later undo of an earlier run has changed the files that the copy goes on with.
        let undoable = |entry: &Entry| match entry.kind() {
            EntryKind::Undone(undone) => Some(undone.id),
            kind => kind.starts_run().then(|| entry.run()),
        };
        let mut kept: HashSet<_> = entries.iter().filter_map(undoable).collect();
        for entry in later {
            if let EntryKind::Undone(undone) = entry.kind()
                && kept.contains(&undone.before)
            {
                kept.insert(undone.id);
                entries.push(entry);
            }
        }

        let queued: Vec<_> = self.fold().runs().collect();
        self.contents.entries.retain(|entry| match entry.kind() {
            EntryKind::Queued(_) => !queued.contains(&entry.run()),
            EntryKind::Received(receipt) => receipt.run.is_none_or(|run| !queued.contains(&run)),
            _ => true,
        });
        Ok(self.fork())
    }

    /// Replays the journal, as a load after a crash would.
    pub(crate) fn fold(&self) -> State {
        let mut state = State::default();
        for entry in &self.contents.entries {
            state.apply(entry);
        }
        state.interrupt();
        state
    }
}
