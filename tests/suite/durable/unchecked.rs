//! A background sub-agent has finished, and the hooks are still looking at its answer.

use std::time::Duration;

use haltable::{
    Agent, CallResult, Command, Runtime, Session, SubAgent,
    hook::{Hook, HookContext, Veto},
    model::{ScriptedModel, ToolCall, Turn},
    store::MemoryStore,
};
use serde_json::json;
use tokio::time::sleep;

use crate::support::{assert_has, probe::*, store::*};

const SECOND: Duration = Duration::from_secs(1);

/// Takes ten seconds over a result, and then marks it.
struct SlowHook;

impl Hook for SlowHook {
    async fn after_call(
        &self,
        _: &ToolCall,
        result: &mut CallResult,
        _: &HookContext,
    ) -> Result<(), Veto> {
        sleep(10 * SECOND).await;
        result.output = format!("Checked: {}", result.output).into();
        Ok(())
    }
}

fn agent() -> Agent {
    let helper = Agent::builder(ScriptedModel::new([Turn::text("It is 42.")])).build().unwrap();
    let model = ScriptedModel::from_fn(|request| match request.messages.len() {
        1 => Turn::call("helper", json!({"task": "Look it up.", "background": true})),
        _ => Turn::text("Noted."),
    });
    let agent = Agent::builder(model).sub_agent(SubAgent::new("helper", "Helps.", helper));
    agent.hook(SlowHook).build().unwrap()
}

async fn start(runtime: &Runtime) -> Session {
    let session = runtime.spawn(&agent());
    session.run("Go.").await.unwrap();
    sleep(SECOND).await;
    session
}

/// Waits for the end of the background call, and returns its status and its text.
async fn background_result(session: &Session) -> (String, String) {
    sleep(60 * SECOND).await;
    let events = past_events(session).await;
    let field = |name| match &event_fields(&events, "background_finished", name)[..] {
        [value] => value.as_str().unwrap().to_owned(),
        values => panic!("the call has ended {} times", values.len()),
    };
    (field("status"), field("output"))
}

#[tokio::test(start_paused = true)]
async fn the_answer_survives_a_crash_and_passes_the_hooks() {
    let store = MemoryStore::default();
    let id = start(&Runtime::with_store(store.clone())).await.id();

    let later = Runtime::with_store(crash_snapshot(&store, id).await);
    let session = later.open(agent(), id).await.unwrap();
    session.send(Command::resume()).await.unwrap();
    assert_eq!(background_result(&session).await, ("ok".into(), "Checked: It is 42.".into()));
    assert_has(prompts(&session).await.last().unwrap(), "Checked: It is 42.");
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_session_has_the_status_but_not_the_unchecked_answer() {
    let runtime = Runtime::with_store(MemoryStore::default());
    let snapshot = runtime.snapshot(start(&runtime).await.id()).await.unwrap();
    let copy = runtime.restore(snapshot.fork(), None).await.unwrap();

    let (status, output) = background_result(&runtime.open(agent(), copy).await.unwrap()).await;
    assert_eq!(status, "ok");
    assert_has(&output, "withheld");
}
