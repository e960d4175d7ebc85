//! When a session next has something to do. All times are milliseconds since the Unix epoch.
//!
//! A session has *expiries*, which end a wait or a run, and *wake-ups*, which start a run.

use super::{PendingCall, State};
use crate::{
    journal::{Chain, InboxItem, Wait},
    protocol::{RunId, Schedule},
    sys::clock::{END_OF_TIME, to_millis},
};

/// The next thing that starts a run by itself.
pub(crate) struct Wakeup<'a> {
    /// When it may start. That is later than it was due if it has been postponed.
    pub time: u64,
    pub source: WakeSource<'a>,
    /// The chain that pays for the run.
    pub chain: Option<&'a Chain>,
}

impl Wakeup<'_> {
    /// Returns the name of the time zone, if this is a schedule that has one.
    pub fn zone(&self) -> Option<&str> {
        match self.source {
            WakeSource::Schedule(schedule) => schedule.zone.as_deref(),
            WakeSource::Inbox(_) => None,
        }
    }
}

pub(crate) enum WakeSource<'a> {
    Schedule(&'a Schedule),
    Inbox(&'a InboxItem),
}

/// No run of this chain, or else no run at all, starts by itself before `until`.
#[derive(Debug)]
pub(crate) struct Postponement {
    pub chain: Option<RunId>,
    pub until: u64,
}

impl State {
    /// Returns the time at which the session must be loaded, which is the one that stores index.
    pub(in crate::machine) fn next_deadline(&self) -> Option<u64> {
        // An interrupted session can also have work that could go on at once.
        let unused_answers = self.outbox.sent().iter().filter_map(|outgoing| {
            let arrived = outgoing.answer.as_ref()?.arrived;
            self.awaits_result(outgoing.message.call?).then_some(arrived)
        });
        let unstarted_prompt = self.queue.front().filter(|_| self.run.is_none());
        // Nothing else may ever resume a run that was cut off, and a wake-up must not wait for that.
        let is_cut_off = self.is_interrupted && !self.is_waiting();
        let wakeup = if is_cut_off { self.earliest_wakeup() } else { self.next_wakeup() };

        let deadlines = [
            self.next_expiry(),
            wakeup.map(|wakeup| wakeup.time),
            self.outbox.posted_since(),
            unused_answers.min(),
            unstarted_prompt.map(|queued| queued.time),
        ];
        deadlines.into_iter().flatten().min().filter(|time| *time < END_OF_TIME)
    }

    /// Returns the next expiry of this session or of a descendant.
    pub fn next_expiry(&self) -> Option<u64> {
        let time_limit =
            self.run().filter(|run| run.stopping.is_none()).and_then(|run| run.time_limit);
        let calls = self.pending_calls().filter_map(|pending| self.expiry_of(pending));
        let recalls = self.outbox.pending_recalls().map(|(_, expires)| expires);
        let children = self.children.iter().filter_map(|child| child.state.next_expiry());
        calls.chain(time_limit.map(|limit| limit.ends)).chain(recalls).chain(children).min()
    }

    /// Returns when a call stops waiting for its approver or its client.
    pub(in crate::machine) fn expiry_of(&self, pending: &PendingCall) -> Option<u64> {
        if pending.is_asking() {
            pending.expires.map(to_millis)
        } else if let Some(Wait::Client { expires }) = self.wait_of(pending) {
            Some(*expires)
        } else {
            None
        }
    }

    /// Returns the next wake-up. There is none while the session has a run or a prompt.
    pub fn next_wakeup(&self) -> Option<Wakeup<'_>> {
        if self.runs().next().is_some() { None } else { self.earliest_wakeup() }
    }

    fn earliest_wakeup(&self) -> Option<Wakeup<'_>> {
        let schedules = self.schedules.iter().map(|record| Wakeup {
            time: record.schedule.due,
            source: WakeSource::Schedule(&record.schedule),
            chain: record.chain.as_ref(),
        });
        let unheld = self.inbox.items().iter().filter(|waiting| !waiting.is_held);
        let items = unheld.map(|waiting| Wakeup {
            time: waiting.arrived,
            source: WakeSource::Inbox(&waiting.item),
            chain: waiting.item.message().map(|message| &message.chain),
        });

        let start = |wakeup: &Wakeup<'_>| wakeup.time.max(self.postponed_until(wakeup.chain));
        let next = schedules.chain(items).min_by_key(|wakeup| (start(wakeup), wakeup.time))?;
        Some(Wakeup { time: start(&next), ..next })
    }

    /// Returns the time before which no run of this chain starts, or 0 if there is none.
    pub(in crate::machine) fn postponed_until(&self, chain: Option<&Chain>) -> u64 {
        let chain = chain.map(|chain| chain.id);
        let applies = |postponement: &&Postponement| {
            postponement.chain.is_none() || postponement.chain == chain
        };
        let postponements = self.postponements.iter().filter(applies);
        postponements.map(|postponement| postponement.until).max().unwrap_or_default()
    }
}
