//! Draining, restarting, expiry and metrics.

use std::{sync::Arc, time::Duration};

use haltable::{DynTool, store::MemoryStore, tool::Arguments};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::Semaphore;

use super::*;
use crate::support::{
    assert_has,
    probe::event_fields,
    program::*,
    server::*,
    store::FirstReleaseStore,
    tree::{ProcessTree, TREE_SCRIPT},
};

#[tokio::test]
async fn a_drain_lets_calls_finish_starts_nothing_and_the_next_service_goes_on() {
    let store = MemoryStore::default();
    let gate = Arc::new(Semaphore::new(0));
    let waiting = gate.clone();
    let pass = move |_: Arguments| {
        let gate = waiting.clone();
        async move { Ok(gate.acquire().await.map(|permit| permit.forget())?) }
    };
    let model = ScriptedModel::new([batch("pass", json!([{}, {}])), Turn::text("Done.")]);
    let agent =
        Agent::builder(model.clone()).tool(DynTool::declare("pass", pass)).max_parallel_calls(1);
    let first = builder(&store, agent.clone()).build().unwrap();
    let ann = host(first.router()).await;
    let (session, mut events) = ann.run("Go.").await;
    events.event("call_started").await;

    let meanwhile = async {
        assert_eq!(ann.get("/readyz").await.refusal(), (503, "draining"));
        assert_eq!(ann.command(&session, prompt("More.")).await.refusal(), (503, "draining"));
        assert_eq!(ann.get("/healthz").await.status, 200);
        gate.add_permits(2);
    };
    tokio::join!(biased; first.drain(TEST_TIMEOUT), meanwhile);
    assert_eq!(events.next().await.unwrap()["status"], "ok");
    assert_eq!(
        (events.next().await, gate.available_permits(), model.requests().len()),
        (None, 1, 1)
    );

    let ann = host(builder(&store, agent).build().unwrap().router()).await;
    let rest = ann.events(&session, &events.id).await.until("run_finished").await;
    assert_eq!(event_fields(&rest, "call_finished", "status"), ["ok"]);
    assert_eq!(rest.last().unwrap()["text"], "Done.");
}

#[tokio::test]
async fn sigterm_ends_what_outlasts_the_drain_and_a_restart_resumes_the_run() {
    let home = TestHome::new();
    let server = Server::new([
        call_reply(&[shell(&format!("read -r _ <go; {TREE_SCRIPT}"))]),
        text_reply("Done."),
    ]);
    assert!(Command::new("mkfifo").arg(home.root().join("go")).status().unwrap().success());
    let serve = || {
        let mut command =
            home.haltable_with(&server, &["serve", "--yes", "--drain-timeout", "0.1"]);
        command.env("HALTABLE_TOKEN", token("ann"));
        Served::start(command)
    };
    let mut served = serve();
    let (session, mut events) = Client::new(&served.address, &token("ann")).run("Go.").await;
    let mut tree = ProcessTree::default();
    home.write("go", "\n");
    while !tree.track(events.event("call_output").await["data"].as_str().unwrap()) {}
    served.program.signal(Signal::TERM);
    assert_eq!(events.next().await, None);
    assert_eq!((served.program.finish(), tree.alive()), (Some(0), 0));

    let served = serve();
    assert_eq!(served.logged("a run ended")["status"], "completed");
    let all_events = Client::new(&served.address, &token("ann"))
        .events(&session, "")
        .await
        .until("run_finished")
        .await;
    assert_eq!(event_fields(&all_events, "call_finished", "status"), ["unknown"]);
}

#[tokio::test]
async fn an_approval_waits_across_a_restart_and_a_failed_run_is_left_alone() {
    let store = MemoryStore::default();
    let failing = prober().max_steps(1);
    let first = builder(&store, failing).build().unwrap();
    let ann = host(first.router()).await;
    let (limited, mut events) = ann.run(json!([{}])).await;
    assert_eq!(events.event("run_finished").await["status"], "limit");
    let (session, mut events) = ann.run(json!([{"changes": true}])).await;
    let call = events.event("approval_requested").await["call"].clone();
    first.drain(TEST_TIMEOUT).await;

    let ann = host(builder(&store, prober()).build().unwrap().router()).await;
    let mut events = ann.events(&session, &events.id).await;
    assert_eq!(events.event("approval_requested").await["call"], call);
    ann.send(&session, json!({"type": "approve", "call": call})).await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
    assert_eq!(
        ann.get(&format!("{limited}/transcript")).await.body["messages"].as_array().unwrap().len(),
        3
    );
}

#[tokio::test]
async fn an_old_session_expires_but_not_one_whose_run_is_under_way() {
    let service = builder(&MemoryStore::default(), prober()).expire_after(Duration::from_secs(3));
    let ann = host(service.build().unwrap().router()).await;
    let (busy, mut events) = ann.run(json!([{"seconds": 600}])).await;
    events.event("call_started").await;
    let (idle, mut events) = ann.run("Hello.").await;
    while events.next().await.is_some() {}
    while ann.get(&idle).await.status != 404 {}
    assert_eq!(ann.get(&busy).await.body["status"], "running");
}

#[tokio::test]
async fn a_session_with_a_schedule_does_not_expire_in_a_store_that_keeps_no_wakeups() {
    let service = Service::builder(Runtime::with_store(FirstReleaseStore::default()));
    let service =
        service.agent("main", "", |_| Ok(prober())).token(&token("ann"), User::new("ann"));
    let ann = host(service.expire_after(Duration::from_secs(3)).build().unwrap().router()).await;
    let (scheduled, mut events) = ann.run("Hello.").await;
    events.event("run_finished").await;
    ann.send(&scheduled, json!({"type": "schedule", "text": "Go.", "after": 600})).await;
    events.event("scheduled").await;

    // The second of these expires in a later sweep than the one that has passed over the schedule.
    for _ in 0..2 {
        let (idle, mut events) = ann.run("Hello.").await;
        while events.next().await.is_some() {}
        while ann.get(&idle).await.status != 404 {}
    }
    assert_eq!(ann.get(&scheduled).await.status, 200);
}

#[tokio::test]
async fn the_metrics_count_requests_runs_and_calls() {
    let ann = start(prober()).await;
    ann.run(json!([{"action": "fail"}])).await.1.event("run_finished").await;
    ann.run(json!([{"changes": true}])).await.1.event("approval_requested").await;
    let metrics = ann.of("mia").get("/metrics").await.body;
    for line in [
        r#"haltable_requests_total{route="/v1/sessions/{id}/commands",status="202"} 2"#,
        r#"haltable_runs_total{status="completed"} 1"#,
        r#"haltable_calls_total{status="error"} 1"#,
        "haltable_waiting_sessions 1",
    ] {
        assert_has(metrics.as_str().unwrap(), line);
    }
}
