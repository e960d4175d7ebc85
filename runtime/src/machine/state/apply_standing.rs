//! How the entries about schedules, outside events and messages change a root session's state.

use super::{AllowRules, Inbox, Outbox, Postponement, Run, Schedules, Spent, State};
use crate::{
    journal::{Entry, EntryKind},
    protocol::UnscheduleReason,
    transcript::ModelRecords,
};

impl State {
    pub(super) fn apply_to_standing(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::WakeAt(time) => self.wake_at = *time,
            EntryKind::WokenBy { chain, .. } => {
                self.history.start_task();
                self.spent = Spent::default();
                self.run = Some(Box::new(Run::new(entry.run())));
                self.chain = chain.clone();
                self.forget_past_postponements(entry.time());
            }
            EntryKind::RunStarted => self.forget_past_postponements(entry.time()),
            EntryKind::ChainBegan(chain) => self.chain = Some(chain.clone()),
            EntryKind::Postponed { chain, until, .. } => {
                self.postponements.retain(|earlier| earlier.chain != *chain);
                self.postponements.push(Postponement { chain: *chain, until: *until });
            }
            EntryKind::Unscheduled { id, reason: UnscheduleReason::Withdrawn } => {
                // A run that goes on has only had one of its sub-agents stopped.
                if let Some(run) = self.run.as_mut().filter(|run| run.stopping.is_some()) {
                    run.withdrawn.extend(self.schedules.find(id).cloned());
                }
            }
            EntryKind::Requested => self.history.extend(self.outbox.take_notes()),
            EntryKind::Forked => {
                self.schedules = Schedules::default();
                self.inbox = Inbox::default();
                self.outbox = Outbox::default();
                self.allow_rules = AllowRules::default();
                self.postponements.clear();
                self.models = ModelRecords::default();
            }
            _ => {}
        }

        self.outbox.apply(entry);
        for message in self.schedules.apply(entry).into_iter().chain(self.inbox.apply(entry)) {
            self.history.push_to_task(message);
        }
    }

    fn forget_past_postponements(&mut self, now: u64) {
        self.postponements.retain(|postponement| postponement.until > now);
    }
}
