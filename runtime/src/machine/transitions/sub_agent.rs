//! Sub-agents, each of which runs as a child session inside its parent's state.
//!
//! The same machine decides for a child, and the child's entries are wrapped into its parent's
//! journal. Waiting for a child is therefore state too, and survives a crash.

use serde_json::{Map, Value, json};

use crate::{
    journal::{Entry, EntryKind},
    machine::{Effect, Machine, NoAgent, OnInterrupted, Target, Transition, state::Child},
    protocol::{CallId, CallResult, CallStatus, Outcome, RunId, RunStatus, SessionId, ToolCall},
};

/// The most named conversations that one session keeps with its sub-agents.
const MAX_CONVERSATIONS: usize = 64;

pub(super) const UNSEEN_RESULT: &str = "The run ended before the hooks had seen it.";

/// Starting, advancing and stopping children.
impl Machine<'_> {
    /// Gives a started call's task to a child: a new one, or the one whose conversation it names.
    pub fn delegate(&mut self, call: &ToolCall) {
        let task = match self.agent().task(call) {
            Ok(task) => task,
            Err(error) => {
                return self.on_call_ended(call.id, CallResult::new(CallStatus::Error, error));
            }
        };
        let name = task.conversation.as_deref();
        if let Some(refusal) = name.and_then(|name| self.refusal_of_conversation(call, name)) {
            self.on_call_ended(call.id, CallResult::new(CallStatus::Error, refusal));
            return;
        }

        // The machine has no randomness, so new ids are derived from the call's, which is unique.
        let existing = name.and_then(|name| self.conversation(call, name));
        let session = existing.map_or(SessionId::for_call(call.id), |child| child.session);
        let run = RunId::for_call(call.id);
        self.record(EntryKind::Delegated { call: call.id, session, name: name.map(String::from) });
        self.emit_start_sub_agent(call.id, run);

        let queued = self.in_child(call.id, |child| {
            // The child's tools were closed at the end of its last run, if it has had one.
            child.on_reloaded();
            child.queue_prompt(run, task.text.into(), OnInterrupted::End)
        });
        if let Some(Err(error)) = queued {
            self.emit(Effect::Finish(run, Outcome::new(RunStatus::Cancelled, String::new())));
            self.on_call_ended(call.id, CallResult::new(CallStatus::Error, error.to_string()));
        }
    }

    /// Returns the child that holds the active agent's conversation of this name with the call's
    /// tool.
    fn conversation(&self, call: &ToolCall, name: &str) -> Option<&Child> {
        self.state.children().iter().find(|child| {
            child.name.as_deref() == Some(name)
                && child.tool == call.tool
                && child.parent_agent.as_deref() == self.state.active_agent()
        })
    }

    /// Returns the error for a call that can neither continue nor start the conversation it names.
    fn refusal_of_conversation(&self, call: &ToolCall, name: &str) -> Option<String> {
        let count = self.state.children().iter().filter(|child| child.name.is_some()).count();
        match self.conversation(call, name) {
            Some(child) if child.call.is_some() => {
                Some("That conversation is busy with another call. Wait for its answer.".into())
            }
            None if count >= MAX_CONVERSATIONS => Some(format!(
                "There are {count} conversations already. Continue one, or name none."
            )),
            _ => None,
        }
    }

    fn emit_start_sub_agent(&mut self, call: CallId, run: RunId) {
        let Some(parent_run) = self.state.current_run() else { return };
        let Some(child) = self.state.child(call) else { return };
        self.emit(Effect::StartSubAgent {
            run,
            session: child.session,
            parent_run,
            agent: child.parent_agent.clone(),
            background: self.state.background.is_running(call),
            call,
            tool: child.tool.clone(),
        });
    }

    /// Lets each child do whatever comes next, and returns whether any of them has finished.
    pub fn advance_children(&mut self) -> bool {
        let calls = self.state.delegated_calls();
        for &call in &calls {
            self.in_child(call, |child| child.advance());
        }
        self.state.delegated_calls().len() < calls.len()
    }

    pub fn stop_foreground_children(&mut self) {
        for call in self.state.delegated_calls() {
            if !self.state.background.is_running(call) {
                self.stop_child(call);
            }
        }
    }

    pub fn stop_child(&mut self, call: CallId) {
        // The child has finished, and only the hooks on its result are left to be stopped.
        if let Some(unchecked) = self.state.unchecked.get(call) {
            if unchecked.is_being_checked && self.state.background.is_running(call) {
                self.emit(Effect::CancelBackground(call));
            } else if unchecked.is_being_checked {
                self.emit(Effect::CancelCall(unchecked.run, call));
            }
            return;
        }

        self.in_child(call, |child| {
            // A child that got its task in this very transition has no run yet to be stopped.
            if child.state.current_run().is_none()
                && let Some(queued) = child.state.queue().front()
            {
                child.record_for(queued.run, EntryKind::RunStarted);
            }
            child.stop_run(RunStatus::Cancelled, String::new());
        });
    }

    /// Resumes a child that was at work when the process ended. It is abandoned instead if the
    /// agent no longer has that sub-agent, or if the parent's run is stopping.
    pub fn resume_child(&mut self, call: &ToolCall) {
        let child_run = self.state.child(call.id).and_then(|child| child.state.runs().next());
        if let Some(run) = child_run
            && self.agent().sub_agent(&call.tool).is_some()
            && self.state.active_run().is_some()
        {
            self.emit_start_sub_agent(call.id, run);
            self.in_child(call.id, |child| {
                child.on_reloaded();
                child.resume_interrupted();
            });
        } else {
            self.abandon_child(call.id);
        }
    }

    pub fn abandon_child(&mut self, call: CallId) {
        self.in_child(call, |child| child.abandon_run_and_queue());
        let result = match self.state.unchecked.get(call) {
            Some(unchecked) => CallResult::withheld(unchecked.result.status, UNSEEN_RESULT),
            None => CallResult::interrupted(),
        };
        self.finish_call(call, result);
    }
}

/// Deciding on behalf of a child.
impl Machine<'_> {
    /// Returns the delegated call whose child, or a descendant of that child, owns `target`.
    pub fn route_to_child(&self, target: Target) -> Option<CallId> {
        self.state.child_towards(target)?.call
    }

    /// Runs `work` on a machine for the child of `call`, adopts the child's entries and effects,
    /// and reacts if the child has finished or halted. It returns `None` if the call has no child.
    pub fn in_child<T>(
        &mut self,
        call: CallId,
        work: impl FnOnce(&mut Machine<'_>) -> T,
    ) -> Option<T> {
        let parent_run = match self.state.background.find_running(call) {
            Some(background) => background.run,
            None => self.state.current_run()?,
        };
        let ancestors = self.budgets_above(call);

        let child = self.state.child_mut(call)?;
        let session = child.session;
        let parent_agent = self.initial_agent.handoff_target_or_self(child.parent_agent.as_deref());
        let no_agent = NoAgent::default();
        let agent = parent_agent.sub_agent(&child.tool).unwrap_or(&no_agent);

        let mut machine = Machine {
            ancestors,
            is_paused: self.is_paused,
            recovered_changes: self.recovered_changes.clone(),
            allow_rules: self.allow_rules.clone(),
            ..Machine::new(&mut child.state, agent, self.now)
        };
        let output = work(&mut machine);

        let end = ChildEnd::of(&machine);
        let halt_message = uncontained_halt(&machine, end.as_ref());
        let transition = machine.transition;
        self.adopt_transition(parent_run, call, session, transition);

        if let Some(end) = end {
            let result = end.into_result(self.who_cancelled(call));
            if parent_agent.has_hooks() {
                self.record_for(
                    parent_run,
                    EntryKind::ChildFinished { call, result: result.into() },
                );
            } else {
                self.on_call_ended(call, result);
            }
        }
        // A halt spreads at once, so that the child's siblings do not wait for its clean-up.
        if let Some(message) = halt_message {
            self.on_child_halted(call, message);
        }
        Some(output)
    }

    /// Runs `work` on the machine of the session, this one or a descendant, that has made `call`.
    pub fn in_owner_of(&mut self, call: CallId, work: &dyn Fn(&mut Machine<'_>)) {
        match self.route_to_child(Target::Call(call)) {
            Some(delegated) => _ = self.in_child(delegated, |child| child.in_owner_of(call, work)),
            None => work(self),
        }
    }

    /// Adds a child's transition to this one. The child has already applied its entries to its own
    /// state, so the parent applies only its share of them.
    fn adopt_transition(
        &mut self,
        parent_run: RunId,
        call: CallId,
        session: SessionId,
        transition: Transition,
    ) {
        for entry in transition.entries {
            self.state.apply_from_child(&entry);
            self.charge_ancestors(entry.kind());
            let stopped_run = stopped_run(&entry);
            let wrapped = EntryKind::Child { call, session, entry };
            self.transition.entries.push(Entry::new(parent_run, wrapped, self.now));

            // A crash, a failure or a limit cancels children too, but what they have set up stays.
            let keeps_plans = self.state.stopping().is_some_and(|stopping| {
                matches!(stopping.status, RunStatus::Failed | RunStatus::Limit)
            });
            match stopped_run {
                Some(run) if keeps_plans || self.is_recovering => self.recall_awaited_messages(run),
                Some(run) => self.withdraw_plans_of(run),
                None => {}
            }
        }
        self.transition.effects.extend(transition.effects);
    }

    /// Works out who cancelled the child of `call`, supposing that it was cancelled.
    fn who_cancelled(&self, call: CallId) -> CancelledBy {
        let waiting_calls = self.calls_waiting_for(call);
        let is_by_model = waiting_calls.iter().any(|call| call.arguments["action"] == "cancel");
        if is_by_model || self.state.is_stopping() {
            CancelledBy::Parent
        } else {
            CancelledBy::User
        }
    }

    fn on_child_halted(&mut self, call: CallId, message: String) {
        let background = self.state.background.find_running(call);
        if background.is_some_and(|background| !background.is_cancelled) {
            self.halt_from_background(message);
        } else if self.state.active_run().is_some() {
            self.stop_run(RunStatus::Halted, message);
        }
    }
}

/// Returns the run of a descendant that this entry cancels or halts, if it does.
fn stopped_run(entry: &Entry) -> Option<RunId> {
    match entry.kind() {
        EntryKind::Child { entry, .. } => stopped_run(entry),
        EntryKind::Stopping { status: RunStatus::Cancelled | RunStatus::Halted, .. } => {
            Some(entry.run())
        }
        _ => None,
    }
}

/// Returns the message of a child that is halting or has just halted, if that halts its parent too.
fn uncontained_halt(child: &Machine<'_>, end: Option<&ChildEnd>) -> Option<String> {
    if child.initial_agent.contains_halt() {
        return None;
    }

    if let Some(stopping) = child.state.stopping()
        && stopping.status == RunStatus::Halted
    {
        return Some(stopping.text.clone());
    }
    let outcome = &end?.outcome;
    (outcome.status == RunStatus::Halted).then(|| outcome.text.clone())
}

enum CancelledBy {
    /// The user cancelled this one sub-agent.
    User,
    /// The parent's model cancelled the sub-agent, or the parent's whole run is stopping.
    Parent,
}

/// How a child's run ended, with all else that goes into the result of the parent's call.
struct ChildEnd {
    outcome: Outcome,
    /// All that the child's model said during the run.
    text_so_far: Option<String>,
    /// The rollbacks that the child's model was never told of.
    rollback_notes: Vec<String>,
    /// Whether a halt of the child is only an error for the parent.
    contains_halt: bool,
}

impl ChildEnd {
    /// Returns the end of the child's run, if the run has finished in the child's transition.
    fn of(child: &Machine<'_>) -> Option<Self> {
        let outcome = child.transition.entries.iter().find_map(|entry| match entry.kind() {
            EntryKind::RunFinished(outcome) => Some(Outcome::clone(outcome)),
            _ => None,
        })?;

        Some(Self {
            outcome,
            text_so_far: child.state.history().assistant_text_since_prompt(),
            rollback_notes: child.state.transactions.notes().map(String::from).collect(),
            contains_halt: child.initial_agent.contains_halt(),
        })
    }

    /// Builds the result that the parent's model is shown.
    fn into_result(mut self, cancelled_by: CancelledBy) -> CallResult {
        // Models often give their findings beside a last call, and then have nothing to add.
        if self.outcome.status == RunStatus::Completed && self.outcome.text.trim().is_empty() {
            self.outcome.text = self.text_so_far.clone().unwrap_or_default();
        }

        let (status, mut output) = self.status_and_output(cancelled_by);
        for note in &self.rollback_notes {
            output.push_str(&format!("\n[{note}]"));
        }

        let Outcome { text, data, usage, .. } = self.outcome;
        let data =
            if status == CallStatus::Ok && data.is_null() { Value::String(text) } else { data };
        let mut metadata = Map::new();
        metadata.insert("usage".into(), json!(usage));
        CallResult { data, metadata, ..CallResult::new(status, output) }
    }

    fn status_and_output(&self, cancelled_by: CancelledBy) -> (CallStatus, String) {
        let text = &self.outcome.text;
        let so_far = match &self.text_so_far {
            Some(said) => format!("\nIt had said: {said}"),
            None => String::new(),
        };

        match self.outcome.status {
            RunStatus::Completed if text.is_empty() => (CallStatus::Ok, "(no answer)".into()),
            RunStatus::Completed => (CallStatus::Ok, text.clone()),
            RunStatus::Halted if self.contains_halt => (
                CallStatus::Error,
                format!("The agent was halted, and may have had effects: {text}"),
            ),
            RunStatus::Halted => (CallStatus::Halted, text.clone()),
            RunStatus::Cancelled => {
                let explanation = match cancelled_by {
                    CancelledBy::User => {
                        "The user stopped this agent midway, and it may have had effects. Do not start it again unasked."
                    }
                    CancelledBy::Parent => {
                        "The agent was stopped midway, and may have had effects."
                    }
                };
                (CallStatus::Cancelled, format!("{explanation}{so_far}"))
            }
            RunStatus::Limit | RunStatus::Waiting | RunStatus::Failed => (
                CallStatus::Error,
                format!("The agent did not finish, and may have had effects: {text}{so_far}"),
            ),
        }
    }
}
