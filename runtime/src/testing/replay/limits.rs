//! Compares where the limits stop a run or a call. Times and usage are the recorded ones.

use super::{
    calls::FollowedCall,
    difference::{DifferenceKind, Finding},
    player::{Place, Player},
};
use crate::{
    journal::EntryKind,
    policy::APPROVAL_EXPIRED,
    protocol::{CallResult, CallStatus, DURATION_KEY, Limit, Outcome, RunStatus},
    sys::clock::to_millis,
    text::truncate::cut,
};

/// How many milliseconds early a recorded time limit may seem to have struck. In format 1 its timer
/// began a little before the run's first request.
const TIMER_SLACK: u64 = 100;
const GOES_ON: &str = "The run goes on.";

impl Player<'_> {
    pub fn compare_limits(&mut self, place: &Place<'_>) {
        match place.fact.kind {
            EntryKind::Requested => {
                let stop = self.probe(place, |probe| {
                    probe.out_of_time().or_else(|| Some(probe.final_outcome()?.text))
                });
                self.report_new_stop(place, stop.flatten());
            }
            EntryKind::ToolRequested(_) => {
                let stop = self.probe(place, |probe| probe.budget_exhausted()).flatten();
                self.report_new_stop(place, stop.map(|outcome| outcome.text));
            }
            // Only the limit on time stops a run in the middle of its work.
            EntryKind::Stopping { status: RunStatus::Limit, text, .. }
                if self.state(place).active_run().is_some() =>
            {
                let time = place.time.saturating_add(TIMER_SLACK);
                if self.probe_at(place, time, |probe| probe.out_of_time()) == Some(None) {
                    self.report_lifted_stop(place, RunStatus::Limit, text);
                }
            }
            EntryKind::RunFinished(outcome) if self.state(place).active_run().is_some() => {
                self.compare_end(place, outcome);
            }
            _ => {}
        }
    }

    fn compare_end(&mut self, place: &Place<'_>, recorded: &Outcome) {
        let is_completed = recorded.status == RunStatus::Completed;
        if is_completed {
            let stop = self.probe(place, |probe| probe.out_of_time()).flatten();
            self.report_new_stop(place, stop);

            if let Some(Some(reminder)) =
                self.probe(place, |probe| probe.reminder().map(String::from))
            {
                let summary = "The answer is in text, and must now be structured.";
                let finding =
                    Finding::new(DifferenceKind::Decision, summary, &*recorded.text, reminder);
                self.report(place, finding.with_statuses(recorded.status, "running"));
            }
        }

        // A quota ends a run in place of a reply, and is taken as it was.
        let is_own_limit = !matches!(recorded.limit, None | Some(Limit::OutputTokens));
        let goes_on = self.probe(place, |probe| {
            (is_completed || (is_own_limit && probe.needs_request()))
                && probe.final_outcome().is_none()
        });
        if goes_on == Some(true) {
            self.report_lifted_stop(place, recorded.status, &recorded.text);
        }
    }

    fn report_new_stop(&mut self, place: &Place<'_>, stop: Option<String>) {
        let Some(text) = stop else { return };
        let ended = self.outline.run_statuses.get(&place.fact.run);
        let old_status = ended.map_or_else(|| "running".into(), ToString::to_string);
        let summary = match ended {
            Some(RunStatus::Limit) => "A limit now stops the run sooner.".into(),
            _ => format!("The run was {old_status}, and a limit now stops it."),
        };
        let finding = Finding::new(DifferenceKind::Limit, summary, GOES_ON, text);
        self.report(place, finding.with_statuses(old_status, RunStatus::Limit));
    }

    fn report_lifted_stop(&mut self, place: &Place<'_>, status: RunStatus, text: &str) {
        let summary = "A limit stopped the run here, and no longer does.";
        let finding = Finding::new(DifferenceKind::Limit, summary, text, GOES_ON);
        self.report(place, finding.with_statuses(status, "running"));
    }

    /// Compares whether a call's approval has expired. `result` is `None` if the call was allowed.
    pub fn compare_expiry(
        &mut self,
        place: &Place<'_>,
        followed: &mut FollowedCall,
        result: Option<&CallResult>,
    ) {
        let expired = CallResult::denied(APPROVAL_EXPIRED).output;
        let (change, old, new) = match (result, followed.expires) {
            _ if followed.differs => return,
            (None, Some(expires)) if expires < place.time => {
                ("now expires before it is given", ("allowed", "approved"), ("denied", &*expired))
            }
            (Some(result), expires)
                if result.output.starts_with(&*expired)
                    && expires.is_none_or(|time| time > place.time.saturating_add(TIMER_SLACK)) =>
            {
                ("expired, and no longer does", ("denied", &*expired), ("waiting", "It waits."))
            }
            _ => return,
        };

        followed.differs = true;
        let summary = format!("The approval of {} {change}.", followed.call.tool);
        let finding = Finding::new(DifferenceKind::Limit, summary, old.1, new.1);
        self.report(place, finding.of_call(&followed.call).with_statuses(old.0, new.0));
    }

    /// Compares the limits on the duration of a call that has started, and on its output.
    pub fn compare_call_limits(
        &mut self,
        place: &Place<'_>,
        followed: &FollowedCall,
        result: &CallResult,
    ) {
        if let Some(finding) = self.compare_timeout(followed, result) {
            self.report(place, finding.of_call(&followed.call));
        }

        let max_bytes = followed.agent.config.policy.limits().call.output_bytes;
        if followed.caller.is_none() && !followed.is_background && result.output.len() > max_bytes {
            let summary = format!("The result of {} is now cut.", followed.call.tool);
            let today = cut(&result.output, max_bytes);
            let finding = Finding::new(DifferenceKind::Limit, summary, &*result.output, today);
            let finding = finding.with_statuses(result.status, result.status);
            self.report(place, finding.of_call(&followed.call));
        }
    }

    /// A call can outlast its timeout and still succeed, so only a timeout that has changed counts.
    fn compare_timeout(&self, followed: &FollowedCall, result: &CallResult) -> Option<Finding> {
        let config = &followed.agent.config;
        let old_timeout = followed.setup.as_ref()?.tool_timeout;
        let timeout = to_millis(config.policy.limits().call.timeout);
        if timeout == old_timeout {
            return None;
        }

        // The time that a call waits for an answer does not count towards its timeout.
        let has_asked = self.outline.calls.get(&followed.call.id)?.has_asked;
        let has_own_timeout = config.tool(&followed.call.tool)?.timeout().is_some();
        if has_asked || has_own_timeout || followed.nature.keep || followed.caller.is_some() {
            return None;
        }

        let duration = result.metadata.get(DURATION_KEY)?.as_u64()?;
        let declared = followed.nature.timeout.map_or(u64::MAX, to_millis);
        let (change, status) = match result.status {
            CallStatus::Ok if timeout < old_timeout && timeout < duration => {
                ("now times out", "timed_out")
            }
            CallStatus::TimedOut if old_timeout < timeout.min(declared) => {
                ("timed out, and now gets more time", "allowed")
            }
            _ => return None,
        };
        let summary = format!("The call of {} {change}.", followed.call.tool);
        let side = |timeout: u64| format!("It took {duration} ms, of at most {timeout} ms.");
        let finding =
            Finding::new(DifferenceKind::Limit, summary, side(old_timeout), side(timeout));
        Some(finding.with_statuses(result.status, status))
    }
}
