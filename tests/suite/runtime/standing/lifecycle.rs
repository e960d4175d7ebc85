//! Where a standing session lives: out of memory, in any store, and not in its forks.

use std::time::Duration;

use haltable::{
    Agent, AgentSource, BuildError, CallStatus, Command, Decision, DynTool, ExecuteContext,
    NewSchedule, Runtime, ToolError, add_secret,
    store::{SessionInfo, Store},
    tool::Arguments,
};
use serde_json::json;
use tokio::time::sleep;

use super::desk::*;
use crate::support::{assert_has, store::GatedStore};

#[tokio::test(start_paused = true)]
async fn a_session_that_sleeps_or_waits_is_out_of_memory_and_free_for_another_process() {
    for desk in [Desk::new(clerk()), Desk::without_waker(clerk())] {
        desk.prompt("sleeps", [remind("Wake.", DAY)]).await;
        desk.prompt("asks", [ask("Well?")]).await;
        desk.prompt("consults", [consult("asks", "Hello.")]).await;
        for _ in 0..2 {
            assert_eq!(desk.runtime.loaded_sessions(), 0);
            for name in ["sleeps", "asks", "consults"] {
                let id = desk.id(name).await;
                desk.store.release(id, desk.store.claim(id).await.unwrap()).await.unwrap();
            }
            sleep(10 * MINUTE).await;
        }

        desk.pass(DAY).await;
        assert_eq!(desk.causes("sleeps").await, ["prompt", "schedule"]);
        desk.send("asks", Command::result(desk.open_call("asks").await, Ok(json!("Yes.")))).await;
        desk.assert_result("consults", CallStatus::Ok, "Seen: Hello.").await;
        assert_eq!(desk.runtime.loaded_sessions(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_with_no_store_keeps_its_schedules_while_it_has_a_handle() {
    let session = clerk().build().unwrap().spawn();
    session.run(order([remind("Wake.", HOUR), tell("stock", "Hello.")])).await.unwrap();
    sleep(2 * HOUR).await;
    let transcript = session.transcript().await.unwrap();
    assert_eq!(transcript.last().unwrap().text(), "Seen: Wake.");
    assert_eq!(transcript[4].result().unwrap().status, CallStatus::Error);
}

#[tokio::test(start_paused = true)]
async fn a_store_with_only_the_required_methods_wakes_sessions_and_says_that_it_has_no_notes() {
    let mut desk = Desk::without_waker(clerk().max_steps(9));
    let plain_runtime = |desk: &Desk| {
        let store = GatedStore { memory: desk.store.clone(), gate: async || Ok(()) };
        Runtime::with_store(store).clock(desk.clock.clone())
    };
    desk.runtime = plain_runtime(&desk);
    desk.create(&["stock"]).await;
    desk.prompt("sales", [remind(&order([consult("stock", "Hello.")]), HOUR)]).await;
    desk.runtime.shutdown().await;

    desk.runtime = plain_runtime(&desk);
    desk.runtime.wake_sessions(desk.agent.clone()).unwrap();
    desk.pass(HOUR).await;
    desk.assert_result("sales", CallStatus::Ok, "Seen: Hello.").await;
    let error = desk.runtime.notes(None).write("a", "b").await.unwrap_err();
    assert_has(&error.to_string(), "implement `Store::write_note`");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_a_draining_process_lets_go_of_is_resumed_by_the_one_that_started_meanwhile() {
    let mut desk = Desk::new(clerk());
    desk.prompt("desk", [work("first", 30), work("second", 0)]).await;
    let next = Runtime::with_store(desk.store.clone()).clock(desk.clock.clone());
    next.wake_sessions(desk.agent.clone()).unwrap();
    std::mem::replace(&mut desk.runtime, next).drain(MINUTE).await;
    sleep(MINUTE).await;
    assert_eq!(desk.log.read(), "+first first +second second");
}

#[tokio::test(start_paused = true)]
async fn two_processes_that_wake_one_store_fire_each_schedule_once() {
    let desk = Desk::new(clerk());
    let other = Runtime::with_store(desk.store.clone()).clock(desk.clock.clone());
    desk.runtime.pause_wakeups();
    // More sessions are due than one page of the index holds.
    let names: Vec<_> = (0..300).map(|index| format!("desk-{index}")).collect();
    for name in &names {
        desk.try_send(name, Command::schedule(NewSchedule::after(HOUR, "Wake."))).await.unwrap();
    }
    settle().await;
    other.wake_sessions(desk.agent.clone()).unwrap();
    desk.runtime.resume_wakeups();
    desk.pass(HOUR).await;
    for name in &names {
        assert_eq!(desk.endings(name).await, ["completed"]);
    }
}

/// Takes ten seconds to make an agent, and serves all sessions but one.
struct SlowSource(Agent);

impl AgentSource for SlowSource {
    async fn agent(&self, _: SessionInfo) -> Result<Agent, BuildError> {
        sleep(Duration::from_secs(10)).await;
        Ok(self.0.clone())
    }

    fn serves(&self, session: &SessionInfo) -> bool {
        session.name.as_deref() != Some("foreign")
    }
}

#[tokio::test(start_paused = true)]
async fn waking_leaves_foreign_sessions_alone_and_brings_no_deleted_one_back() {
    let desk = Desk::without_waker(clerk());
    desk.runtime.wake_sessions(SlowSource(desk.agent.clone())).unwrap();
    for name in ["own", "foreign", "deleted"] {
        desk.send(name, Command::schedule(NewSchedule::after(HOUR, "Wake."))).await;
    }
    desk.pass(HOUR).await;
    desk.runtime.delete(desk.id("deleted").await).await.unwrap();
    sleep(MINUTE).await;

    assert_eq!(desk.causes("own").await, ["schedule"]);
    assert!(desk.causes("foreign").await.is_empty());
    assert_eq!(desk.runtime.count(&Default::default()).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_fork_has_no_schedules_no_inbox_and_no_remembered_approvals() {
    let desk = Desk::new(clerk().approve_by_command());
    desk.create(&["stock"]).await;
    let change = json!(["probe", {"changes": true}]);
    desk.send("desk", Command::schedule(NewSchedule::after(HOUR, "Host's."))).await;
    let wait = consult("stock", &order([ask("Well?")]));
    desk.prompt("desk", [remind("Model's.", HOUR), change.clone(), wait]).await;
    let call = desk.open_call("desk").await;
    desk.send("desk", Command::answer(call, Decision::ApproveAlways(None))).await;
    desk.send("desk", Command::event("mail", json!(7731))).await;

    desk.runtime.restore(desk.snapshot("desk").await.fork(), Some("fork")).await.unwrap();
    assert_eq!(desk.runtime.find("fork").await.unwrap().unwrap().wakes, None);
    desk.pass(DAY).await;
    desk.prompt("fork", [change]).await;
    assert_eq!(desk.heard("fork").await.len(), 2);
    assert_eq!(desk.snapshot("fork").await.approvals().len(), 1);

    // The original still waits for the run that it has caused.
    assert_eq!(desk.schedules("desk").await.len(), 2);
    assert_eq!(desk.snapshot("stock").await.questions().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_masked_in_all_that_outlasts_a_call() {
    const SECRET: &str = "whsec_standing_0123456789";
    add_secret(SECRET);
    let leak = DynTool::declare("leak", async |_: Arguments, cx: ExecuteContext| {
        cx.schedule(NewSchedule::after(HOUR, SECRET).id(SECRET)).await?;
        cx.send_message("stock", SECRET).await?;
        cx.notes().await?.write(SECRET, SECRET).await?;
        cx.ask_user(haltable::Question::new(SECRET).choices([SECRET]))?;
        Ok::<_, ToolError>(())
    });
    let desk = Desk::new(clerk().tool(leak));
    desk.create(&["stock"]).await;
    desk.prompt("desk", [json!(["leak", {}])]).await;
    desk.send("desk", Command::result(desk.open_call("desk").await, Ok(json!(SECRET)))).await;
    desk.send("desk", Command::event(SECRET, json!({SECRET: SECRET}))).await;
    desk.send("desk", Command::schedule(NewSchedule::after(HOUR, SECRET))).await;
    desk.pass(HOUR).await;

    assert_eq!(desk.causes("desk").await, ["prompt", "event", "schedule", "schedule"]);
    let notes = desk.runtime.notes(None).search("", 9).await.unwrap();
    let journals = [desk.snapshot("desk").await.to_json(), desk.snapshot("stock").await.to_json()];
    for stored in journals.into_iter().chain([json!(notes).to_string()]) {
        assert!(stored.contains("masked") && !stored.contains(SECRET), "{stored}");
    }
}
