//! The task that opens stored sessions when the store's index says that they are due.
//!
//! All times are milliseconds since the Unix epoch, by the runtime's clock.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Runtime, hub::Hub};
use crate::{
    agent::{AgentSource, DynAgentSource},
    error::{Error, StoreError},
    protocol::{SessionId, SessionStatus},
    store::{Filter, SessionInfo},
    sys::{
        backoff::backoff,
        clock::{from_system_time, to_millis},
    },
};

/// How often the index is read for what other processes have added to it.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A store that is slow to list is polled less often, so that it spends one part in this many on it.
const POLL_SHARE: u32 = 20;
const PAGE_SESSIONS: usize = 256;
/// How many sessions are being opened at once.
const MAX_OPENING: usize = 16;
/// How long one session can keep others waiting.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

impl Runtime {
    /// Keeps the store's sessions going, from now until the runtime is shut down or dropped.
    ///
    /// This resumes the runs that a crash or a drain has interrupted. It then opens each session when
    /// it is due, for instance for a schedule or a message. A session that sleeps takes no memory.
    /// `source` gives each session its agent. If it fails to for 30 seconds, the sessions that wait
    /// for that session's answer get an error.
    ///
    /// This fails on a runtime that has no store, or that wakes its sessions already.
    ///
    /// ```
    /// use haltable::{Agent, Command, NewSchedule, Runtime, model::ScriptedModel, store::MemoryStore};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let agent = Agent::builder(ScriptedModel::new([])).build()?;
    /// let runtime = Runtime::with_store(MemoryStore::default());
    /// runtime.wake_sessions(agent.clone())?;
    ///
    /// let digest = NewSchedule::cron("0 9 * * *", "Write the digest.").id("digest");
    /// runtime.open_named(agent, "desk").await?.send(Command::schedule(digest)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a tokio runtime.
    pub fn wake_sessions(&self, source: impl AgentSource) -> Result<(), Error> {
        self.store()?;
        let waker = Waker {
            hub: Arc::downgrade(&self.hub),
            idle_timeout: self.idle_timeout,
            source: Arc::new(source),
            unfinished: None,
            attempts: HashMap::new(),
            agentless: HashMap::new(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(waker.run()));
        let is_first = self.hub.waker.set(task);
        is_first.map_err(|_| Error::Refused("this runtime wakes its sessions already".into()))
    }
}

/// Interrupts the waker's sleep when a session becomes due before that sleep would end.
#[derive(Default)]
pub(super) struct Alarm {
    sleeps_until: AtomicU64,
    rung: Notify,
}

impl Alarm {
    /// Sees to it that the waker reads the index no later than `time`.
    pub fn ring_by(&self, time: u64) {
        if time < self.sleeps_until.load(Ordering::SeqCst) {
            self.rung.notify_one();
        }
    }
}

struct Waker {
    /// This is weak, so that dropping the runtime ends the waker.
    hub: Weak<Hub>,
    idle_timeout: Duration,
    source: Arc<dyn DynAgentSource>,
    /// The interrupted sessions that have yet to be resumed, once they have been listed.
    unfinished: Option<Vec<SessionId>>,
    /// The sessions that have been woken and are still listed as due.
    attempts: HashMap<SessionId, Attempt>,
    /// The due or unfinished sessions for which the source has given no agent at the last attempt.
    agentless: HashMap<SessionId, Agentless>,
}

struct Agentless {
    since: u64,
    last_tried: u64,
}

/// What has come of waking a session.
enum Waking {
    /// The session is awake, or no later attempt can succeed.
    Over,
    MaySucceedLater,
    NoAgent,
}

/// Spaces out the attempts to wake a session that makes no progress.
struct Attempt {
    /// When the session was last written. A later write shows progress.
    updated: SystemTime,
    count: u32,
    retry_at: u64,
}

impl Waker {
    /// Runs until the runtime ends.
    async fn run(mut self) {
        while let Some(hub) = self.hub.upgrade() {
            let runtime = Runtime { hub, idle_timeout: self.idle_timeout };
            let hub = &runtime.hub;
            if hub.cancel_scope.is_cancelled() || hub.link.draining.is_cancelled() {
                return;
            }

            // A session that becomes due during the pass may be missed by it, so any time rings.
            let (alarm, clock) = (hub.alarm.clone(), hub.clock());
            alarm.sleeps_until.store(u64::MAX, Ordering::SeqCst);
            let next = self.pass(&runtime).await.unwrap_or_else(|error| {
                tracing::error!(%error, "the sessions that are due cannot be listed");
                clock.millis() + to_millis(POLL_INTERVAL)
            });
            drop(runtime);

            alarm.sleeps_until.store(next, Ordering::SeqCst);
            tokio::select! {
                biased;
                () = alarm.rung.notified() => {}
                () = clock.sleep_until(next) => {}
            }
        }
    }

    /// Wakes what is due, and returns when to look again.
    async fn pass(&mut self, runtime: &Runtime) -> Result<u64, Error> {
        if runtime.hub.link.are_wakeups_paused.load(Ordering::Relaxed) {
            return Ok(u64::MAX);
        }
        self.resume_unfinished(runtime).await?;

        let clock = runtime.hub.clock();
        let mut earlier_attempts = mem::take(&mut self.attempts);
        let mut next = u64::MAX;
        let mut after = None;
        loop {
            let started = Instant::now();
            let page = runtime.store()?.list_wakeups(after, PAGE_SESSIONS).await?;
            let now = clock.millis();
            next = next.min(now + to_millis(POLL_INTERVAL.max(started.elapsed() * POLL_SHARE)));

            let due_time = |info: &SessionInfo| info.wakes.map_or(u64::MAX, from_system_time);
            let (due, later) = page.split_at(page.partition_point(|info| due_time(info) <= now));
            let mut to_wake = Vec::new();
            for info in due.iter().filter(|info| self.source.serves(info)) {
                let earlier = earlier_attempts.remove(&info.id);
                let attempt = match earlier.filter(|earlier| earlier.updated == info.updated) {
                    Some(earlier) if earlier.retry_at > now => earlier,
                    earlier => {
                        to_wake.push(info.id);
                        Attempt::after(earlier, info, now)
                    }
                };
                next = next.min(attempt.retry_at);
                self.attempts.insert(info.id, attempt);
            }
            self.wake_all(runtime, to_wake).await;

            if due.len() < PAGE_SESSIONS {
                let unfinished: HashSet<_> = self.unfinished.iter().flatten().collect();
                self.agentless
                    .retain(|id, _| self.attempts.contains_key(id) || unfinished.contains(id));
                return Ok(later.first().map_or(next, |info| next.min(due_time(info))));
            }
            after = due.last().and_then(|last| Some((last.wakes?, last.id)));
        }
    }

    /// Resumes the sessions that were unfinished when the waker started. One that another process
    /// has open is tried again for as long as it is unfinished, because that process may be draining.
    /// So is one that has no agent, because another session may begin to wait for it.
    async fn resume_unfinished(&mut self, runtime: &Runtime) -> Result<(), Error> {
        let now = runtime.hub.clock().millis();
        let (mut resting, unfinished) = match self.unfinished.take() {
            Some(earlier) => {
                let (resting, others): (Vec<_>, _) = earlier.into_iter().partition(|id| {
                    self.agentless.get(id).is_some_and(|it| !is_grace_over(it.last_tried, now))
                });
                (resting, still_unfinished(runtime, others).await)
            }
            None => (Vec::new(), self.list_unfinished(runtime).await?),
        };
        resting.extend(self.wake_all(runtime, unfinished).await);
        self.unfinished = Some(resting);
        Ok(())
    }

    async fn list_unfinished(&self, runtime: &Runtime) -> Result<Vec<SessionId>, Error> {
        let mut filter = Filter::new().unfinished();
        let mut unfinished = Vec::new();
        loop {
            let page = runtime.store()?.list(&filter, PAGE_SESSIONS).await?;
            let Some(last) = page.last() else { return Ok(unfinished) };
            filter = filter.before(last.updated, last.id);
            let served = page.iter().filter(|info| self.source.serves(info));
            unfinished.extend(served.map(|info| info.id));
        }
    }

    /// Wakes sessions, and returns those for which a later attempt may succeed.
    async fn wake_all(&mut self, runtime: &Runtime, sessions: Vec<SessionId>) -> Vec<SessionId> {
        let now = runtime.hub.clock().millis();
        let waker = &*self;
        let wake = |id| async move { (id, waker.wake(runtime, id, now).await) };
        let results = stream::iter(sessions).map(wake).buffer_unordered(MAX_OPENING);

        let mut to_retry = Vec::new();
        for (id, waking) in results.collect::<Vec<_>>().await {
            let since = self.agentless.remove(&id).map_or(now, |earlier| earlier.since);
            if matches!(waking, Waking::NoAgent) {
                self.agentless.insert(id, Agentless { since, last_tried: now });
            }
            if !matches!(waking, Waking::Over) {
                to_retry.push(id);
            }
        }
        to_retry
    }

    async fn wake(&self, runtime: &Runtime, id: SessionId, now: u64) -> Waking {
        let open = async {
            match runtime.open_from(self.source.clone(), id).await {
                Err(Error::Refused(cause)) => Ok(Some(cause)),
                opened => opened?.wake().await.map(|()| None),
            }
        };
        let timed_out = |_| Err(StoreError::failed("opening it took too long").into());
        match timeout(OPEN_TIMEOUT, open).await.unwrap_or_else(timed_out) {
            Ok(None) | Err(Error::Store(StoreError::NotFound)) => Waking::Over,
            Ok(Some(cause)) => {
                let earlier = self.agentless.get(&id);
                if earlier.is_none() {
                    tracing::warn!(error = cause, session = %id, "a session cannot be woken");
                }
                let cause = earlier.is_some_and(|it| is_grace_over(it.since, now)).then_some(cause);
                // Whatever fails here is done again at the next attempt.
                let _ = timeout(OPEN_TIMEOUT, runtime.stand_in(id, cause)).await;
                Waking::NoAgent
            }
            // Another process has the session open, or the host has just closed it.
            Err(Error::Closed | Error::Store(StoreError::Busy)) => Waking::MaySucceedLater,
            Err(error) => {
                tracing::warn!(%error, session = %id, "a session cannot be woken");
                match error {
                    Error::Store(StoreError::Failed(_)) => Waking::MaySucceedLater,
                    _ => Waking::Over,
                }
            }
        }
    }
}

fn is_grace_over(since: u64, now: u64) -> bool {
    now >= since + to_millis(Runtime::MISSING_AGENT_GRACE)
}

/// Leaves out the sessions that are known to have become idle, or to be gone.
async fn still_unfinished(runtime: &Runtime, sessions: Vec<SessionId>) -> Vec<SessionId> {
    let mut unfinished = Vec::new();
    for id in sessions {
        match runtime.info(id).await {
            Ok(info) if info.status == SessionStatus::Idle => {}
            Err(Error::Store(StoreError::NotFound)) => {}
            _ => unfinished.push(id),
        }
    }
    unfinished
}

impl Attempt {
    fn after(earlier: Option<Self>, info: &SessionInfo, now: u64) -> Self {
        let count = earlier.map_or(0, |earlier| earlier.count.saturating_add(1));
        let delay = backoff(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, count);
        Self { updated: info.updated, count, retry_at: now + to_millis(delay) }
    }
}
