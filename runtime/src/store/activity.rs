//! Counts of runs, failures, waits, tokens and cost, which a store adds to as journals grow.

use std::{
    collections::BTreeMap,
    ops::AddAssign,
    time::{Duration, SystemTime},
};

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    journal::{Entry, EntryKind, Wait},
    protocol::RunStatus,
};

const HOUR: Duration = Duration::from_secs(3600);
/// The most tokens, and the most cost, that one reply adds. A server's wild figure must not make a
/// store's sum overflow, which would fail the write.
const MAX_AMOUNT: u32 = u32::MAX;

/// What some sessions have done in some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Activity {
    /// The runs that ended. Those of sub-agents are part of their parents' runs.
    pub runs: u64,
    /// How many of the runs failed or reached a limit.
    pub failures: u64,
    /// How often a person was asked for an approval or an answer.
    pub waits: u64,
    /// The tokens that were sent to models, those of sub-agents and tools included.
    pub input_tokens: u64,
    /// The tokens that the models made.
    pub output_tokens: u64,
    /// The cost of the tokens whose price is known.
    pub cost: f64,
}

/// The same [`Activity`], divided in three ways.
///
/// ```
/// use std::time::SystemTime;
/// use haltable::{Agent, Runtime, model::{ScriptedModel, Turn}, store::{MemoryStore, SessionInfo}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let agent = Agent::builder(ScriptedModel::new([Turn::text("Hello.")])).build()?;
/// let runtime = Runtime::with_store(MemoryStore::default());
/// let start = SystemTime::now();
/// let info = SessionInfo::new().name("ticket-7").agent("support");
/// runtime.open_or_create(agent, info).await?.run("Hello.").await?;
///
/// assert_eq!(runtime.activity(None, start).await?.by_agent["support"].runs, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ActivityReport {
    /// By the start of each hour in which something happened.
    pub by_hour: BTreeMap<SystemTime, Activity>,
    /// By the sessions' [agents](super::SessionInfo::agent).
    pub by_agent: BTreeMap<String, Activity>,
    /// By the sessions' users. The name is empty for sessions that have none.
    pub by_user: BTreeMap<String, Activity>,
}

/// What a store counts activity under: the hours since 1970, the user and the agent.
pub(super) type ActivityKey = (i64, String, String);

/// Turns consecutive entries of a journal into activity.
#[derive(Default)]
pub(super) struct ActivityCounter {
    /// A run that is resumed asks again for what it was waiting for, which is no new wait.
    is_resuming: bool,
}

impl Activity {
    /// Returns what one [append](super::Store::append) of these entries adds, with the start of the
    /// hour in which it counts. Most entries add nothing.
    ///
    /// ```
    /// use haltable::store::{Activity, Entry};
    ///
    /// assert_eq!(Activity::of(&[Entry::message("Hello.")]), None);
    /// ```
    pub fn of(entries: &[Entry]) -> Option<(SystemTime, Self)> {
        ActivityCounter::count_write(entries).map(|(hour, activity)| (start_of(hour), activity))
    }
}

impl ActivityCounter {
    /// Returns the hour and the activity of one write, unless it has none.
    pub fn count_write(entries: &[Entry]) -> Option<(i64, Activity)> {
        let mut counter = Self::default();
        let mut total = Activity::default();
        for entry in entries {
            total += counter.count(entry);
        }
        let last = entries.last().filter(|_| total != Activity::default())?;
        Some((hour_of_entry(last), total))
    }

    pub fn count(&mut self, entry: &Entry) -> Activity {
        match entry.kind() {
            EntryKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                let has_failed = matches!(outcome.status, RunStatus::Failed | RunStatus::Limit);
                Activity { runs: 1, failures: has_failed.into(), ..Activity::default() }
            }
            fact => self.count_work(fact),
        }
    }

    /// Counts a fact of the session, of a sub-agent or of a nested call. Tokens are counted reply by
    /// reply, because an outcome repeats those of the run's sub-agents.
    fn count_work(&mut self, fact: &EntryKind) -> Activity {
        let wait = Activity { waits: (!self.is_resuming).into(), ..Activity::default() };
        match fact {
            EntryKind::Child { entry, .. } => self.count_work(entry.kind()),
            EntryKind::Nested { fact, .. } | EntryKind::Deferred(fact) => self.count_work(fact),
            EntryKind::ApprovalRequested { .. } | EntryKind::QuestionOpened { .. } => wait,
            EntryKind::Awaiting { wait: kind, .. } if matches!(**kind, Wait::Question(_)) => wait,
            EntryKind::Resumed => {
                self.is_resuming = true;
                Activity::default()
            }
            EntryKind::Replied { usage, .. }
            | EntryKind::ToolReplied { usage, .. }
            | EntryKind::Compacted { usage, .. } => {
                self.is_resuming = false;
                let cost = usage.cost.filter(|cost| *cost > 0.0).unwrap_or_default();
                Activity {
                    input_tokens: usage.input_tokens.min(MAX_AMOUNT.into()),
                    output_tokens: usage.output_tokens.min(MAX_AMOUNT.into()),
                    cost: cost.min(MAX_AMOUNT.into()),
                    ..Activity::default()
                }
            }
            _ => Activity::default(),
        }
    }
}

impl AddAssign for Activity {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.failures += other.failures;
        self.waits += other.waits;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost += other.cost;
    }
}

impl ActivityReport {
    /// Adds activity to the divisions for which it has a key.
    pub(super) fn add(
        &mut self,
        hour: Option<i64>,
        user: Option<String>,
        agent: Option<String>,
        activity: Activity,
    ) {
        if let Some(hour) = hour {
            *self.by_hour.entry(start_of(hour)).or_default() += activity;
        }
        if let Some(user) = user {
            *self.by_user.entry(user).or_default() += activity;
        }
        if let Some(agent) = agent {
            *self.by_agent.entry(agent).or_default() += activity;
        }
    }
}

/// Returns the number of whole hours from 1970 to `time`.
pub(super) fn hour_of(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (since_epoch.as_secs() / HOUR.as_secs()) as i64
}

fn start_of(hour: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + HOUR * u32::try_from(hour).unwrap_or_default()
}

pub(super) fn hour_of_entry(entry: &Entry) -> i64 {
    (entry.time() / 1000 / HOUR.as_secs()) as i64
}
