//! Runs that start without a prompt, the chains that pay for them, and how a stop reaches them.

use jiff::tz::TimeZone;

use crate::{
    journal::{Chain, ChainLimits, EntryKind, PeerMessage},
    machine::{Machine, state::WakeSource},
    protocol::{RunCause, RunId, UnscheduleReason},
};

impl Machine<'_> {
    /// Starts `run` for the next wake-up, if that is due and belongs to the chain that was checked.
    pub fn wake_up(&mut self, run: RunId, checked_chain: Option<RunId>, zone: Option<&TimeZone>) {
        let Some(wakeup) = self.state.next_wakeup() else { return };
        if wakeup.time > self.now_millis() || wakeup.chain.map(|chain| chain.id) != checked_chain {
            return;
        }

        let chain = wakeup.chain.copied().map(Box::new);
        match wakeup.source {
            WakeSource::Schedule(schedule) => {
                let schedule = schedule.clone();
                self.record_for(run, EntryKind::WokenBy { cause: RunCause::Schedule, chain });
                self.take_held_items(run);
                self.fire_schedule(schedule, zone);
            }
            WakeSource::Inbox(item) => {
                let cause =
                    if item.message().is_some() { RunCause::Message } else { RunCause::Event };
                let items = self.items_for_run(Some(item));
                self.record_for(run, EntryKind::WokenBy { cause, chain });
                self.record(EntryKind::Taken(items));
            }
        }
    }

    /// Keeps the runs of a chain, or else all runs, from starting by themselves before `until`.
    pub fn postpone(&mut self, chain: Option<RunId>, until: u64, reason: &str) {
        // A quota is looked at again and again, and the user is told only the first time.
        let postponements = &self.state.postponements;
        let was_told = chain.is_none() && postponements.iter().any(|known| known.chain.is_none());
        let warning =
            (!was_told).then(|| format!("The session's next wake-up has to wait. {reason}"));
        self.record_for(RunId::NONE, EntryKind::Postponed { chain, until, warning });

        let is_affected =
            |message: &PeerMessage| chain.is_none_or(|chain| message.chain.id == chain);
        self.reject_waiting_senders(is_affected, reason);
    }

    /// Returns the chain that pays for what `run` sets up. If there is none, one begins with `run`.
    pub fn current_chain(&mut self, run: RunId) -> Chain {
        if let Some(chain) = &self.state.chain {
            return **chain;
        }

        let limits = self.agent().limits();
        let spent = self.state.spent;
        let tokens = Some(limits.tokens).filter(|tokens| *tokens != u64::MAX);
        let chain = Chain {
            id: run,
            began: self.now_millis(),
            budget: ChainLimits { steps: limits.steps, tokens, cost: limits.cost },
            first_day: ChainLimits {
                steps: limits.steps.saturating_sub(spent.steps),
                tokens: tokens.map(|tokens| tokens.saturating_sub(spent.tokens)),
                cost: limits.cost.map(|cost| (cost - spent.cost).max(0.0)),
            },
        };
        self.record_for(run, EntryKind::ChainBegan(Box::new(chain)));
        chain
    }

    /// Ends what a cancelled run, which may be a sub-agent's, has set in motion.
    pub fn withdraw_plans_of(&mut self, run: RunId) {
        self.end_schedules(UnscheduleReason::Withdrawn, |record| record.made_by.contains(&run));
        self.recall_messages(|outgoing| outgoing.message.made_by.contains(&run));
    }

    /// Ends all schedules that tools have made, as a halt does.
    pub fn withdraw_all_schedules(&mut self) {
        self.end_schedules(UnscheduleReason::Withdrawn, |record| !record.schedule.by_host);
    }
}
