//! Keeps the fingerprints of what approvers were shown, so that a call runs on nothing else.

use crate::{
    journal::EntryKind,
    machine::Machine,
    policy::{ExpectedFingerprints, Fingerprints},
    protocol::CallId,
};

/// How many later calls have their fingerprints taken around a call. It keeps the cost linear.
const MAX_LATER_CALLS: usize = 32;

impl Machine<'_> {
    /// Records fingerprints, in place of any that are known of the same things.
    pub fn record_fingerprints(&mut self, call: CallId, fingerprints: Fingerprints) {
        let is_in_batch =
            self.state.pending_call(call).is_some() && !self.state.background.is_deferred(call);
        if !fingerprints.is_empty() && is_in_batch {
            self.record(EntryKind::Fingerprinted(fingerprints));
        }
    }

    /// Records the fingerprints of things that have none yet. A known one stays, because it is of
    /// what an approver was shown first.
    pub fn record_new_fingerprints(&mut self, call: CallId, mut fingerprints: Fingerprints) {
        if let Some(known) = self.state.run().and_then(|run| run.fingerprints.as_ref()) {
            fingerprints.retain(|name, _| !known.contains_key(name));
        }
        self.record_fingerprints(call, fingerprints);
    }

    /// Returns what a call that has just been started should find, if there is anything to check.
    pub fn expected_fingerprints(&self, call: CallId) -> Option<ExpectedFingerprints> {
        let fingerprints = self.state.run()?.fingerprints.clone()?;
        let pending = self.state.pending_call(call).filter(|pending| pending.nature.approved)?;

        // A call that is repeated after a crash may have made the change itself.
        let is_binding = pending.approval_details.is_some() && pending.starts == 1;
        let later_calls = self
            .state
            .batch()
            .iter()
            .skip_while(|other| other.call.id != call)
            .skip(1)
            .filter(|later| later.approval_details.is_some() && later.starts == 0)
            .map(|later| later.call.clone())
            .take(MAX_LATER_CALLS)
            .collect();
        Some(ExpectedFingerprints { fingerprints, is_binding, later_calls })
    }
}
