//! A failure stays where it happened.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use haltable::{
    Agent,
    CallStatus::{Error, Ok as Fine},
    ExecuteContext, SessionTool, Tool, ToolError,
    model::{ModelError, ModelErrorKind, ScriptedModel, Turn},
};
use serde_json::json;

use crate::support::{assert_has, probe::*};

/// Runs a probe, and gives the number of calls that this instance had started by its end.
#[derive(Default)]
struct Shared(AtomicU32);

impl Tool for Shared {
    type Args = Probe;
    type Output = u32;

    async fn call(&self, probe: Probe, cx: ExecuteContext) -> Result<u32, ToolError> {
        self.0.fetch_add(1, Ordering::Relaxed);
        probe.run(cx).await.map(|_| self.0.load(Ordering::Relaxed))
    }
}

struct Own(u32, Log);

impl SessionTool for Own {
    type Args = Probe;
    type Output = u32;

    async fn call(&mut self, probe: Probe, cx: ExecuteContext) -> Result<u32, ToolError> {
        self.0 += 1;
        probe.run(cx).await.map(|_| self.0)
    }

    async fn close(self) {
        self.1.add(format!("closed at {}", self.0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_the_state_and_a_panic_spares_running_calls() {
    let model = ScriptedModel::new([
        batch("probe", json!([{"name": "x", "action": "fail"}])),
        batch("probe", json!([{"seconds": 5}, {"name": "y", "action": "panic"}])),
        batch("probe", json!([{}])),
        Turn::text("Done."),
    ]);
    let (statuses, texts) = results_of(Agent::builder(model).tool(Shared::default)).await;
    assert_eq!(statuses, [Error, Fine, Error, Fine]);
    assert_has(&texts[0], "x failed");
    assert_has(&texts[2], "y blew up");
    assert_has(&texts[2], "lost its state");
    assert_eq!((&*texts[1], &*texts[3]), ("3", "1"));
}

#[tokio::test(start_paused = true)]
async fn each_session_has_its_own_instance_which_is_closed_when_lost_or_done() {
    let calls = json!([{"seconds": 2}, {}, {"seconds": 99, "deaf": true}, {}]);
    let model = ScriptedModel::from_fn(move |request| match request.messages.len() {
        1 => batch("probe", calls.clone()),
        _ => Turn::text("Done."),
    });
    let log = Log::default();
    let closed = log.clone();
    let agent = Agent::builder(model)
        .tool(move || Own(0, closed.clone()))
        .tool_timeout(Duration::from_secs(10));
    let agent = agent.build().unwrap();

    let sessions = [agent.spawn(), agent.spawn()];
    for session in &sessions {
        session.run("Go.").detach();
    }
    for session in &sessions {
        let (_, texts) = results(session).await;
        assert_eq!([&texts[0], &texts[1], &texts[3]], ["1", "2", "1"]);
        assert_has(&texts[2], "lost its state");
    }
    sessions[0].close().await;
    assert_eq!(log.read(), "closed at 3 closed at 3 closed at 1");
}

#[tokio::test(start_paused = true)]
async fn a_factory_or_a_check_that_panics_is_an_error_for_the_model() {
    let model = || ScriptedModel::new([Turn::call("probe", no_arguments()), Turn::text("Done.")]);
    let unmakeable = || -> Shared { std::panic::resume_unwind(Box::new("no database")) };
    assert_has(&results_of(Agent::builder(model()).tool(unmakeable)).await.1[0], "no database");

    let unsound = probe().validate(|_| std::panic::resume_unwind(Box::new("bad check")));
    assert_has(&results_of(Agent::builder(model()).tool(unsound)).await.1[0], "bad check");
}

#[tokio::test(start_paused = true)]
async fn a_failed_request_is_a_typed_error_and_the_session_goes_on() {
    let refusal = ModelError::new(ModelErrorKind::Rejected, "refusal");
    let session = Agent::builder(ScriptedModel::new([refusal.into(), Turn::text("Back.")]))
        .build()
        .unwrap()
        .spawn();
    let failed = session.run("Go.").await;
    assert!(
        matches!(failed, Err(haltable::Error::Model(error)) if error.kind() == ModelErrorKind::Rejected)
    );
    assert_eq!(session.run("Again.").await.unwrap().text, "Back.");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_panicked_gets_no_call_during_the_clean_up() {
    let calls = json!([{"action": "panic", "cleanup": 4}, {"seconds": 1}, {}]);
    let model = ScriptedModel::new([batch("probe", calls), Turn::text("Done.")]);
    let agent = Agent::builder(model).tool(Shared::default).max_parallel_calls(2);
    assert_eq!(results_of(agent).await.1[1..], ["2", "1"]);
}
