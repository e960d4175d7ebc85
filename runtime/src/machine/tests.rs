//! Examples of the machine at work. Each feeds it inputs, and shows the entries and effects.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    AgentView, Approval, CallFacts, CallReviewer, CallVerdict, Effect, Input, InputError,
    ModelResponse, OnInterrupted, ReplyEnd, State, Task, ToolRoute, decide,
};
use crate::{
    journal::{Entry, EntryKind, Receipt},
    policy::{Fingerprints, Footprint, Limits, Nature},
    protocol::{
        CallResult, CallStatus, Charge, DURATION_KEY, Decision, Message, Part, Role, RunId, Sender,
        SessionStatus, ToolCall, Usage,
    },
};

#[test]
fn a_reply_without_calls_completes_the_run() {
    let mut session = TestSession::default();
    let run = RunId::new();

    let step = session.feed(prompt(run));
    assert_eq!(step.entries, ["Queued", "RunStarted", "Requested"]);
    assert_eq!(step.effects, ["Request"]);

    let step = session.feed(text_reply(run, "Hello."));
    assert_eq!(step.entries, ["Replied", "RunFinished(completed)"]);
    assert_eq!(step.effects, ["Finish(completed)"]);
    assert_eq!(session.state.status(), SessionStatus::Idle);
}

#[test]
fn an_allowed_call_starts_and_its_result_leads_to_the_next_request() {
    let (mut session, run) = TestSession::awaiting_reply();
    let read = call("read");

    let step = session.feed(call_reply(run, &[&read]));
    assert_eq!(step.entries, ["Replied", "Allowed", "CallStarted"]);
    assert_eq!(step.effects, ["StartCall"]);

    let step = session.feed(call_ended(&read, CallStatus::Ok));
    assert_eq!(step.entries, ["CallFinished(ok)", "Requested"]);
    assert_eq!(step.effects, ["Request"]);

    let step = session.feed(text_reply(run, "Done."));
    assert_eq!(step.entries, ["Replied", "RunFinished(completed)"]);
    assert_eq!(step.effects, ["Finish(completed)"]);
}

#[test]
fn a_call_that_needs_approval_starts_only_when_it_is_approved() {
    let (mut session, run) = TestSession::awaiting_reply();
    let write = call("write");

    let step = session.feed(call_reply(run, &[&write]));
    assert_eq!(step.entries, ["Replied", "ApprovalRequested"]);
    assert_eq!(step.effects, ["RequestApproval"]);
    assert_eq!(session.state.status(), SessionStatus::Waiting);

    let step = session.feed(decision(&write, Decision::Approve));
    assert_eq!(step.entries, ["Allowed", "CallStarted"]);
    assert_eq!(step.effects, ["ResolveApproval", "StartCall"]);
}

#[test]
fn a_denied_call_never_starts_and_the_run_goes_on() {
    let (mut session, run) = TestSession::awaiting_reply();
    let write = call("write");
    session.feed(call_reply(run, &[&write]));

    let step = session.feed(decision(&write, Decision::Deny("Not today.".into())));
    assert_eq!(step.entries, ["CallFinished(denied)", "Requested"]);
    assert_eq!(step.effects, ["ResolveApproval", "Request"]);
}

#[test]
fn a_decision_on_a_call_that_is_not_waiting_is_refused() {
    let (mut session, run) = TestSession::awaiting_reply();
    let read = call("read");
    session.feed(call_reply(run, &[&read]));
    let state_before = format!("{:?}", session.state);

    let refusal = session.try_feed(decision(&read, Decision::Approve), None).err();
    assert_eq!(refusal, Some(InputError::NotAwaitingDecision(read.id)));
    assert_eq!(format!("{:?}", session.state), state_before);
}

#[test]
fn a_cancelled_run_finishes_only_when_its_call_has_ended() {
    let (mut session, run) = TestSession::awaiting_reply();
    let read = call("read");
    session.feed(call_reply(run, &[&read]));

    let step = session.feed(Input::CancelRun(run));
    assert_eq!(step.entries, ["Stopping(cancelled)"]);
    assert_eq!(step.effects, ["CancelRun"]);

    let step = session.feed(call_ended(&read, CallStatus::Cancelled));
    assert_eq!(step.entries, ["CallFinished(cancelled)", "RunFinished(cancelled)"]);
    assert_eq!(step.effects, ["Finish(cancelled)"]);
}

#[test]
fn a_halt_in_the_review_keeps_the_whole_batch_from_starting() {
    let (mut session, run) = TestSession::awaiting_reply();

    let step = session.feed(call_reply(run, &[&call("read"), &call("self_destruct")]));
    assert_eq!(
        step.entries,
        [
            "Replied",
            "CallFinished(halted)",
            "Stopping(halted)",
            "CallFinished(cancelled)",
            "RunFinished(halted)",
        ]
    );
    assert_eq!(step.effects, ["CancelRun", "Finish(halted)"]);
}

#[test]
fn a_sub_agent_runs_inside_its_parents_journal() {
    let (mut session, run) = TestSession::awaiting_reply();
    let helper = helper_call();
    let helper_run = RunId::for_call(helper.id);

    let step = session.feed(call_reply(run, &[&helper]));
    assert_eq!(
        step.entries,
        [
            "Replied",
            "Allowed",
            "CallStarted",
            "Delegated",
            "Child(Queued)",
            "Child(RunStarted)",
            "Child(Requested)",
        ]
    );
    assert_eq!(step.effects, ["StartSubAgent", "Request"]);

    let step = session.feed(text_reply(helper_run, "Found it."));
    assert_eq!(
        step.entries,
        ["Child(Replied)", "Child(RunFinished(completed))", "CallFinished(ok)", "Requested"]
    );
    assert_eq!(step.effects, ["Finish(completed)", "Request"]);

    let last_message = session.state.history().transcript().last().map(Message::text);
    assert_eq!(last_message.as_deref(), Some("Found it."));
}

#[test]
fn a_nested_call_is_reviewed_and_approved_like_any_other() {
    let (mut session, run) = TestSession::awaiting_reply();
    let read = call("read");
    let write = call("write");
    session.feed(call_reply(run, &[&read]));

    let reviewer = Arc::new(FakeAgent::default());
    let step = session.feed(Input::NestedCall {
        parent: read.id,
        call: write.clone(),
        veto: None,
        reviewer,
    });
    assert_eq!(step.entries, ["Nested(ApprovalRequested)"]);
    assert_eq!(step.effects, ["RequestApproval"]);

    let step = session.feed(decision(&write, Decision::Approve));
    assert_eq!(step.entries, ["Nested(Allowed)", "Nested(CallStarted)"]);
    assert_eq!(step.effects, ["ResolveApproval", "StartNestedCall"]);

    let step = session.feed(call_ended(&write, CallStatus::Ok));
    assert_eq!(step.entries, ["Nested(CallFinished)"]);
    assert!(step.effects.is_empty());
}

#[test]
fn after_a_crash_only_a_repeatable_call_is_started_again() {
    let (mut session, run) = TestSession::awaiting_reply();
    let read = call("read");
    let write = call("write");
    session.feed(call_reply(run, &[&read, &write]));
    session.feed(decision(&write, Decision::Approve));

    // Both calls are running when the process dies. The next one has only the journal.
    session.state = session.replay();
    session.state.interrupt();
    assert_eq!(session.state.status(), SessionStatus::Interrupted);

    let step = session.feed(Input::Resume(RunId::new()));
    assert_eq!(step.entries, ["Resumed", "Allowed", "CallFinished(unknown)", "CallStarted"]);
    assert_eq!(step.effects, ["StartCall"]);

    let open_calls: Vec<_> = session.state.open_calls().into_iter().map(|open| open.call).collect();
    assert_eq!(open_calls, [read]);
}

#[test]
fn replaying_the_entries_gives_the_same_state() {
    let mut session = TestSession::default();
    let run = RunId::new();
    let read = call("read");
    let write = call("write");
    let helper = helper_call();
    let inputs = [
        prompt(run),
        call_reply(run, &[&read, &write, &helper]),
        Input::Steer(run, Message::user("Be brief.")),
        decision(&write, Decision::Approve),
        call_ended(&write, CallStatus::Error),
        text_reply(RunId::for_call(helper.id), "Found it."),
        prompt(RunId::new()),
        call_ended(&read, CallStatus::Ok),
        text_reply(run, "Done."),
        Input::CancelAll,
    ];

    for input in inputs {
        session.feed(input);
        assert_eq!(format!("{:#?}", session.replay()), format!("{:#?}", session.state));
    }
}

#[test]
fn the_key_of_a_steer_that_a_sub_agent_never_saw_is_free_again() {
    let (mut session, run) = TestSession::awaiting_reply();
    let helper = helper_call();
    let helper_run = RunId::for_call(helper.id);
    session.feed(call_reply(run, &[&helper]));

    let sender = Sender::new("ann").idempotency_key("key");
    let receipt = Receipt {
        by: "ann".into(),
        key: "key".into(),
        digest: 0,
        run: None,
        steered: Some(helper_run),
    };
    session.try_feed(Input::Steer(helper_run, Message::user("Hurry.")), Some(receipt)).unwrap();
    assert!(session.state.receipts.find(&sender).is_some());

    session.feed(Input::CancelCall(helper.id));
    session.feed(text_reply(helper_run, "I was about to"));
    assert!(session.state.receipts.find(&sender).is_none());
    assert!(session.replay().receipts.find(&sender).is_none());
}

/// An agent with four tools:
///
/// - `read` is allowed, and may be repeated after a crash.
/// - `write` needs approval.
/// - `self_destruct` halts the run.
/// - `helper` is a sub-agent with the same tools.
#[derive(Default)]
struct FakeAgent {
    limits: Limits,
}

impl CallReviewer for FakeAgent {
    fn review(&self, call: &ToolCall, approval: Approval, _: CallFacts<'_>) -> CallVerdict {
        let call = call.clone();
        match (&*call.tool, approval) {
            ("read", _) => CallVerdict::Allow(call, Nature::reads().repeatable()),
            ("write", Approval::Granted) => CallVerdict::Allow(call, Nature::changes()),
            ("write", _) => CallVerdict::Ask(call, Nature::changes()),
            ("self_destruct", _) => CallVerdict::Halt("That is forbidden.".into()),
            ("helper", _) => CallVerdict::Allow(call, Nature::default()),
            _ => CallVerdict::Invalid("There is no such tool.".into()),
        }
    }

    fn roles(&self, _: &ToolCall, _: Option<&Footprint>) -> Vec<String> {
        Vec::new()
    }

    fn has_hooks(&self) -> bool {
        false
    }
}

impl AgentView for FakeAgent {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn task(&self, _: &ToolCall) -> Result<Task, String> {
        Ok(Task { text: "Look it up.".into(), conversation: None })
    }

    fn sub_agent(&self, tool: &str) -> Option<&dyn AgentView> {
        if tool == "helper" { Some(self) } else { None }
    }

    fn handoff_target(&self, _: Option<&str>) -> Option<&dyn AgentView> {
        None
    }

    fn route(&self, tool: &str) -> ToolRoute {
        if tool == "helper" { ToolRoute::SubAgent } else { ToolRoute::Tool }
    }

    fn reminder(&self) -> Option<&str> {
        None
    }
}

/// Stands in for the driver. It keeps the journal, and leaves the effects to the test.
#[derive(Default)]
struct TestSession {
    agent: FakeAgent,
    state: State,
    journal: Vec<Entry>,
}

/// The names of the entries and effects of one transition.
struct Step {
    entries: Vec<String>,
    effects: Vec<String>,
}

impl TestSession {
    /// Returns a session whose first request is in flight, and the id of its run.
    fn awaiting_reply() -> (Self, RunId) {
        let mut session = Self::default();
        let run = RunId::new();
        session.feed(prompt(run));
        (session, run)
    }

    fn feed(&mut self, input: Input) -> Step {
        self.try_feed(input, None).expect("the input should be accepted")
    }

    fn try_feed(&mut self, input: Input, receipt: Option<Receipt>) -> Result<Step, InputError> {
        let transition = decide(&mut self.state, &self.agent, Duration::ZERO, input, receipt)?;

        let step = Step {
            entries: transition.entries.iter().map(entry_name).collect(),
            effects: transition.effects.iter().map(effect_name).collect(),
        };
        self.journal.extend(transition.entries);
        Ok(step)
    }

    /// Rebuilds the state from the journal, as loading a session does.
    fn replay(&self) -> State {
        let mut state = State::default();
        for entry in &self.journal {
            state.apply(entry);
        }
        state
    }
}

fn entry_name(entry: &Entry) -> String {
    match entry.kind() {
        EntryKind::Child { entry, .. } => format!("Child({})", entry_name(entry)),
        EntryKind::Nested { fact, .. } => format!("Nested({})", variant_name(fact)),
        EntryKind::CallFinished { result, .. } => format!("CallFinished({})", result.status),
        EntryKind::Stopping { status, .. } => format!("Stopping({status})"),
        EntryKind::RunFinished(outcome) => format!("RunFinished({})", outcome.status),
        other => variant_name(other),
    }
}

fn effect_name(effect: &Effect) -> String {
    match effect {
        Effect::Finish(_, outcome) => format!("Finish({})", outcome.status),
        other => variant_name(other),
    }
}

fn variant_name(value: &impl fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

fn call(tool: &str) -> ToolCall {
    ToolCall::new(tool, json!({}))
}

fn helper_call() -> ToolCall {
    ToolCall::new("helper", json!({"task": "Look it up."}))
}

fn prompt(run: RunId) -> Input {
    Input::Prompt { run, message: Message::user("Go."), on_interrupted: OnInterrupted::End }
}

fn text_reply(run: RunId, text: &str) -> Input {
    reply(run, vec![Part::Text(text.into())])
}

fn call_reply(run: RunId, calls: &[&ToolCall]) -> Input {
    reply(run, calls.iter().map(|&call| Part::Call(call.clone())).collect())
}

fn reply(run: RunId, parts: Vec<Part>) -> Input {
    let response = ModelResponse {
        message: Some(Message::new(Role::Assistant, parts)),
        charge: Charge { usage: Usage::new(10, 5), ..Charge::default() },
        size: 15,
        end: ReplyEnd::Complete,
        acceptance: None,
        hook_results: Vec::new(),
        footprints: Vec::new(),
        fingerprints: Fingerprints::new(),
    };
    Input::Replied(run, response)
}

fn decision(call: &ToolCall, decision: Decision) -> Input {
    Input::Decision { call: call.id, decision, by: None }
}

fn call_ended(call: &ToolCall, status: CallStatus) -> Input {
    let mut result = CallResult::new(status, "The tool's output.");
    result.metadata.insert(DURATION_KEY.into(), json!(1));
    Input::CallEnded { call: call.id, result }
}
