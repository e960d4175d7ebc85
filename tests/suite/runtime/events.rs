//! What subscribers hear.

use futures::StreamExt;
use haltable::{
    Agent, Command, DynTool, Event, EventKind, ExecuteContext,
    model::{ModelError, ModelErrorKind, ScriptedModel, Turn},
    tool::{Arguments, Progress},
};
use serde_json::{Value, json};

use crate::support::probe::*;

/// All events of a run that calls `tool`, read only after its end.
async fn events_of(tool: haltable::tool::ToolBuilder<Arguments>) -> Vec<Event> {
    let model = ScriptedModel::new([Turn::call("tool", no_arguments()), Turn::text("Done.")]);
    let session = Agent::builder(model).tool(tool).build().unwrap().spawn();
    let events = session.subscribe();
    let abandoned = session.subscribe();
    drop(abandoned);
    session.run("Go.").await.unwrap();
    session.close().await;
    events.collect().await
}

#[tokio::test(start_paused = true)]
async fn events_come_in_order_in_the_documented_shape() {
    let events = events_of(DynTool::declare("tool", async |_: Arguments, cx: ExecuteContext| {
        cx.stderr("careful");
        cx.progress(Progress::new("half").phase("copy").percent(50));
        Ok(7)
    }))
    .await;
    let json: Vec<_> = events.iter().map(|event| json!(event)).collect();
    let run = &json[0]["run"];
    let session = &json[0]["session"];
    let call = &json[1]["call"];
    let usage = json!({"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0, "incomplete": false});
    let mut expected = json!([
        {"type": "run_started", "run": run, "session": session, "cause": "prompt"},
        {"type": "call_started", "run": run, "call": call, "tool": "tool", "arguments": {}},
        {"type": "call_output", "run": run, "call": call, "kind": "stderr", "data": "careful"},
        {"type": "call_output", "run": run, "call": call, "kind": "status", "data": {"message": "half", "phase": "copy", "percent": 50}},
        {"type": "call_finished", "run": run, "call": call, "tool": "tool", "arguments": {},
            "status": "ok", "output": "7", "data": 7, "metadata": {"duration_ms": 0}},
        {"type": "text_delta", "run": run, "text": "Done."},
        {"type": "run_finished", "run": run, "status": "completed", "text": "Done.", "data": null, "usage": usage, "unsent": [], "withdrawn": []},
    ]);
    for lasting in [0, 1, 4, 6] {
        expected[lasting]["time"] = events[lasting].time.unwrap().into();
    }
    assert_eq!(Value::from(json), expected);
    assert_eq!(serde_json::from_value::<Vec<Event>>(expected).unwrap(), events);
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_holds_up_nothing_and_is_told_what_it_missed() {
    let events = events_of(DynTool::declare("tool", async |_: Arguments, cx: ExecuteContext| {
        for _ in 0..5000 {
            cx.stdout(&"x".repeat(1000));
        }
        Ok(())
    }))
    .await;
    let mut heard = 0;
    let mut lost = 0;
    let mut lasting = 0;
    for event in events {
        match event.kind {
            EventKind::CallOutput { .. } | EventKind::TextDelta { .. } => heard += 1,
            EventKind::Lagged { missed, .. } => lost += missed,
            _ => lasting += 1,
        }
    }
    assert!(heard <= 1050, "{heard} chunks were kept");
    assert_eq!((heard + lost, lasting), (5001, 4));
}

#[tokio::test(start_paused = true)]
async fn a_steer_follows_the_results_of_the_batch() {
    let (agent, model, _) = probe_agent(json!([{"name": "x", "seconds": 5}]));
    let mut run = start_run(agent);
    next_running_call(&mut run).await;
    assert_eq!(run.session().send(Command::steer("In metres.")).await.unwrap(), None);
    run.await.unwrap();
    assert_eq!(
        model.requests()[1].iter().map(|message| message.text()).collect::<Vec<_>>(),
        ["Go.", "", "x", "In metres."]
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_is_a_stream_that_can_be_awaited_afterwards() {
    let mut run = start_run(probe_agent(json!([{"name": "a"}])).0);
    let first = run.next_event().await.unwrap();
    let rest: Vec<Event> = run.by_ref().collect().await;
    assert!(matches!(first.kind, EventKind::RunStarted { .. }));
    assert!(matches!(rest.last().unwrap().kind, EventKind::RunFinished(_)));
    assert_eq!((&mut run).await.unwrap().text, "Done.");
    assert!(run.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_that_was_only_streamed_can_be_resumed() {
    let refusal = ModelError::new(ModelErrorKind::Rejected, "no");
    let run = start_run(Agent::builder(ScriptedModel::new([refusal.into(), Turn::text("Done.")])));
    let session = run.session().clone();
    run.count().await;
    assert_eq!(session.resume().await.unwrap().unwrap().await.unwrap().text, "Done.");
}
