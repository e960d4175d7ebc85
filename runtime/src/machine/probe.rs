//! Asks the machine what it would decide in a recorded state, without letting it act.

use std::time::Duration;

use super::{AgentView, CallVerdict, Machine, State, state::Phase};
use crate::{
    policy::{Nature, RememberedRule},
    protocol::{CallId, CallResult, Outcome, RunId, ToolCall},
};

/// The machine of one session in a tree, for a replay to question.
pub(crate) struct Probe<'a>(Machine<'a>);

impl<'a> Probe<'a> {
    /// Finds the session that works on the last of the delegated calls in `path`. There is none if
    /// the agent lacks one of those sub-agents.
    pub fn new(
        state: &'a mut State,
        agent: &'a dyn AgentView,
        now: Duration,
        path: &[CallId],
    ) -> Option<Self> {
        let mut machine = Machine::new(state, agent, now);
        for &call in path {
            let ancestors = machine.budgets_above(call);
            let Machine { state, initial_agent, allow_rules, .. } = machine;
            let child = state.child_mut(call)?;
            let parent = initial_agent.handoff_target_or_self(child.parent_agent.as_deref());
            let agent = parent.sub_agent(&child.tool)?;
            machine =
                Machine { ancestors, allow_rules, ..Machine::new(&mut child.state, agent, now) };
        }
        Some(Self(machine))
    }

    /// Returns the approvals that the root session remembers.
    pub fn remembered(&self) -> &[RememberedRule] {
        self.0.allow_rules.rules()
    }

    /// Opens a nested call, as the machine does before it reviews one.
    pub fn open_nested_call(&mut self, parent: CallId, run: RunId, call: &ToolCall) {
        self.0.state.nested.add(parent, run, call, None);
    }

    /// Turns a request for approval into a denial if nobody can be asked.
    pub fn deny_if_unanswerable(&self, call: CallId, verdict: CallVerdict) -> CallVerdict {
        self.0.deny_if_unanswerable(call, verdict)
    }

    /// Whether a call would wait for its approval in the background.
    pub fn defers(&self, call: &ToolCall, nature: Nature) -> bool {
        self.0.defers(call, nature)
    }

    /// Whether the machine has added a warning about repeats to this result.
    pub fn has_warned(&self, call: &ToolCall, result: &CallResult) -> bool {
        self.0.repeat_warning(call, result.status).is_some()
            || result.output.ends_with(super::state::SAME_RESULT_WARNING)
    }

    /// Returns how the run would end now. `None` means that it would make another request.
    pub fn final_outcome(&self) -> Option<Outcome> {
        self.0.final_outcome(self.0.state.run()?)
    }

    /// Returns the outcome for a run that has exhausted its own budget or an ancestor's.
    pub fn budget_exhausted(&self) -> Option<Outcome> {
        self.0.budget_exhausted()
    }

    /// Gives the run the agent's limit on time, in place of the recorded one.
    pub fn start_time_limit(&mut self) {
        self.0.start_time_limit();
    }

    /// Returns the text with which the run would be stopped now, if its time is up.
    pub fn out_of_time(&self) -> Option<String> {
        self.0.out_of_time()
    }

    /// Whether the model has yet to see the latest prompt or results.
    pub fn needs_request(&self) -> bool {
        self.0.state.run().is_some_and(|run| run.phase == Phase::RequestNeeded)
    }

    /// Returns the reminder that the model would get, if it has answered in text and must not.
    pub fn reminder(&self) -> Option<&str> {
        let run = self.0.state.run()?;
        self.0.agent().reminder().filter(|_| matches!(run.phase, Phase::Answered(Some(_))))
    }
}
