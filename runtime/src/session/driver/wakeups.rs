//! Keeps the session's deadlines, and starts the runs that need no prompt.
//!
//! A session has one timer, for the earliest of its deadlines. The timer outlasts an unload. Once
//! the session has ended, the store's index and the runtime's waker take its place. All times are
//! milliseconds since the Unix epoch.

use std::sync::atomic::Ordering;

use tokio_util::task::AbortOnDropHandle;

use super::Driver;
use crate::{
    error::{Error, StoreError},
    machine::Input,
    policy::{QuotaError, Quotas},
    protocol::{RunId, Usage},
    session::messages::SessionMsg,
    store::ChainBudget,
    timing::find_zone,
};

/// How long a wake-up waits after the store has failed.
const RETRY_MILLIS: u64 = 8000;
/// How long a wake-up waits when a quota is used up. A quota does not say when it is renewed.
const QUOTA_RECHECK_MILLIS: u64 = 15 * 60 * 1000;

#[derive(Default)]
pub(super) struct Wakeups {
    /// The timer, with its time. It is kept when it has fired, so that it fires once for each time.
    timer: Option<(u64, AbortOnDropHandle<()>)>,
    /// The task that checks the budgets for the wake-up that is due.
    check: Option<AbortOnDropHandle<()>>,
    /// No wake-up starts before this time.
    not_before: u64,
    /// The deadline that the store lists, as far as the runtime has been told.
    pub announced: Option<u64>,
    /// Whether the session waits for a deadline or for another session's answer.
    is_expecting: bool,
}

/// Whether the budgets have room for the next wake-up.
pub(in crate::session) enum BudgetVerdict {
    /// A run of this chain may start.
    Room { chain: Option<RunId> },
    /// No run of this chain, or else none at all, may start before `until`.
    Spent { chain: Option<RunId>, until: u64, reason: String },
}

impl Wakeups {
    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    pub fn end_check(&mut self, has_succeeded: bool, now: u64) {
        self.check = None;
        if !has_succeeded {
            self.not_before = now + RETRY_MILLIS;
        }
    }
}

impl Driver {
    /// Whether a run may start by itself now.
    pub(super) fn may_wake_up(&self) -> bool {
        let is_allowed_by_runtime = self.effects.runtime.as_ref().is_none_or(|runtime| {
            // Once the runtime and all handles are gone, nobody could stop a run.
            runtime.router.strong_count() > 0 && !runtime.are_wakeups_paused.load(Ordering::Relaxed)
        });
        is_allowed_by_runtime
            && !self.is_draining()
            && !self.is_in_outage()
            && self.check_accepts_work().is_ok()
            && self.hook_queue.is_empty()
            && !self.state.is_rolling_back()
    }

    /// Starts the run for a wake-up that is due, or first has its budgets checked.
    pub(super) fn start_due_wakeup(&mut self) {
        let Some(wakeup) = self.state.next_wakeup() else { return };
        let now = self.effects.clock.millis();
        let is_due = wakeup.time.max(self.wakeups.not_before) <= now;
        if !is_due || self.wakeups.is_checking() || !self.may_wake_up() {
            return;
        }

        let chain = wakeup.chain.map(|chain| (chain.id, self.effects.chain_budget(chain)));
        let root = &self.effects.agent;
        let agent = root.config.handoff_target(self.state.next_agent()).unwrap_or(root);
        let quotas = agent.config.policy.quotas();
        if chain.is_none() && quotas.is_empty() {
            return self.on_budgets_checked(BudgetVerdict::Room { chain: None });
        }

        let addr = self.effects.addr();
        self.wakeups.check = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            addr.send(SessionMsg::BudgetsChecked(check_budgets(chain, quotas, now).await));
        })));
    }

    /// Starts or postpones the next wake-up.
    pub(super) fn on_budgets_checked(&mut self, verdict: BudgetVerdict) {
        let input = match verdict {
            BudgetVerdict::Room { chain } => {
                let zone = self.state.next_wakeup().and_then(|wakeup| find_zone(wakeup.zone()));
                Input::WakeUp { run: RunId::new(), chain, zone }
            }
            BudgetVerdict::Spent { chain, until, reason } => {
                Input::Postpone { chain, until, reason }
            }
        };
        let _ = self.step(input);
    }

    /// Sets the timer to the session's next deadline, and tells the runtime if that has changed.
    pub(super) fn set_wake_timer(&mut self) {
        if !self.is_loaded() {
            return;
        }
        if self.cancel_scope.is_cancelled() {
            self.wakeups.check = None;
        }

        let time = self.next_timer();
        self.wakeups.is_expecting = time.is_some()
            || self.state.wake_at.is_some()
            || self.state.outbox.awaited().next().is_some();
        self.start_wake_timer(time);

        let is_stored = self.journal.is_idle() && self.journal.failure().is_none();
        if is_stored && self.wakeups.announced != self.state.wake_at {
            self.wakeups.announced = self.state.wake_at;
            if let Some((router, time)) = self.effects.router().zip(self.state.wake_at) {
                router.announce_wakeup(time);
            }
        }
    }

    /// Has a session that could not be loaded try again, if only it can keep its deadlines.
    pub(super) fn retry_wakeup(&mut self, error: &Error) {
        let may_pass = matches!(error, Error::Store(StoreError::Busy | StoreError::Failed(_)));
        self.wakeups.is_expecting &= may_pass;
        let retry = self.effects.clock.millis() + RETRY_MILLIS;
        self.start_wake_timer(self.must_wake_itself().then_some(retry));
    }

    /// Whether the session expects something, and nothing would open it again for that.
    pub(super) fn must_wake_itself(&self) -> bool {
        self.wakeups.is_expecting && self.effects.router().is_some_and(|router| !router.has_waker())
    }

    fn next_timer(&self) -> Option<u64> {
        if self.journal.failure().is_some() {
            return None;
        }
        if self.is_draining() {
            // A run that is stopping waits for its recalls, and the shutdown waits for that run.
            let expiries = self.state.outbox.pending_recalls().map(|(_, expires)| expires);
            return expiries.min().filter(|_| !self.state.is_interrupted());
        }
        let expiry = self.state.next_expiry().filter(|_| !self.state.is_interrupted());
        let wakeup = self.state.next_wakeup();
        let wakeup = wakeup.filter(|_| self.may_wake_up() && !self.wakeups.is_checking());
        let wakeup = wakeup.map(|wakeup| wakeup.time.max(self.wakeups.not_before));
        [expiry, wakeup, self.deliveries.next_retry()].into_iter().flatten().min()
    }

    fn start_wake_timer(&mut self, time: Option<u64>) {
        // A timer has fired too early if the system's clock has been set back since.
        let is_valid = |(time, task): &&(u64, AbortOnDropHandle<()>)| {
            !task.is_finished() || *time <= self.effects.clock.millis()
        };
        if time.is_some()
            && time == self.wakeups.timer.as_ref().filter(is_valid).map(|(time, _)| *time)
        {
            return;
        }
        self.wakeups.timer = time.map(|time| {
            let addr = self.effects.addr();
            let clock = self.effects.clock.clone();
            let task = tokio::spawn(async move {
                clock.sleep_until(time).await;
                addr.send(SessionMsg::Input(Input::Tick));
            });
            (time, AbortOnDropHandle::new(task))
        });
    }
}

/// Returns whether a wake-up may start, or `None` if a count cannot be read.
async fn check_budgets(
    chain: Option<(RunId, ChainBudget)>,
    quotas: Quotas,
    now: u64,
) -> Option<BudgetVerdict> {
    let postpone = |error, chain, until| match error {
        QuotaError::Store(_) => None,
        error => Some(BudgetVerdict::Spent { chain, until, reason: error.to_string() }),
    };

    if let Some((id, budget)) = &chain
        && let Err(error) = budget.quotas.reserve(Usage::default()).await
    {
        return postpone(error, Some(*id), budget.renews);
    }
    if let Err(error) = quotas.reserve(Usage::default()).await {
        return postpone(error, None, now + QUOTA_RECHECK_MILLIS);
    }
    Some(BudgetVerdict::Room { chain: chain.map(|(id, _)| id) })
}
