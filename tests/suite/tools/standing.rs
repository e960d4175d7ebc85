//! The tools that schedule, ask, send messages and keep notes.

use std::time::{Duration, SystemTime};

use haltable::{
    Agent, AgentBuilder, CallResult, CallStatus, Clock, Command, EventKind, NewSchedule, Runtime,
    Session,
    model::{Role, ScriptedModel, Turn},
    store::MemoryStore,
    tool::IntoTool,
};
use haltable_tools::{
    ask::AskTool, memory::MemoryTool, message::MessageTool, schedule::ScheduleTool,
};
use serde_json::{Value, json};

use crate::support::{assert_has, probe::*};

/// An agent that makes the call which its prompt gives as `[tool, arguments]`.
fn agent() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let last = request.messages.last().unwrap();
        match serde_json::from_str::<(String, Value)>(&last.text()) {
            Ok((tool, arguments)) if last.role() == Role::User => Turn::call(&tool, arguments),
            _ => Turn::text("There are 4471."),
        }
    });
    Agent::builder(model)
        .tool(ScheduleTool::new())
        .tool(AskTool::new())
        .tool(MessageTool::new())
        .tool(MemoryTool::new())
}

async fn open(runtime: &Runtime, name: &str) -> Session {
    runtime.open_named(agent().build().unwrap(), name).await.unwrap()
}

async fn call(session: &Session, tool: &str, arguments: Value) -> CallResult {
    let mut run = session.run(json!([tool, arguments]).to_string());
    let result = next_result(&mut run).await;
    run.await.unwrap();
    result
}

#[tokio::test(start_paused = true)]
async fn a_model_learns_the_time_and_manages_only_its_own_schedules() {
    let monday = SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_704_000);
    let runtime = Runtime::new().clock(Clock::starting_at(monday));
    let session = runtime.spawn(&agent().build().unwrap());
    let digest = NewSchedule::cron("0 9 * * FRI", "Digest.").zone("Europe/Oslo").id("digest");
    session.send(Command::schedule(digest)).await.unwrap();

    let at = "2100-01-05T10:00:00+01:00";
    let create = json!({"action": "create", "text": "Call Ann.", "at": at, "cron": "", "zone": ""});
    let created = call(&session, "schedule_tool", create).await;
    assert_has(&created.output, "will wake you on Tuesday, 2100-01-05T09:00:00Z");
    assert_eq!(created.data["due"], 4_102_822_800_000u64);

    let listed = call(&session, "schedule_tool", json!({"action": "list"})).await;
    assert_has(&listed.output, "It is now Monday, 2100-01-04T00:00:00Z");
    assert_has(&listed.output, r#"repeats by "0 9 * * FRI" in Europe/Oslo (the host set it"#);
    assert_eq!(listed.data["schedules"][0]["text"], "Call Ann.");

    let cancel = |id| call(&session, "schedule_tool", json!({"action": "cancel", "id": id}));
    assert_eq!(cancel(json!("digest")).await.status, CallStatus::Error);
    let cancelled = cancel(created.data["id"].clone()).await;
    assert_eq!(cancelled.data["schedules"].as_array().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bad_call_is_told_its_remedy() {
    let session = open(&Runtime::with_store(MemoryStore::default()), "desk").await;
    let create = |key: &str, value| json!({"action": "create", "text": "Go.", key: value});
    for (tool, arguments, remedy) in [
        ("schedule_tool", json!({"action": "create", "after": 5}), "needs `text`"),
        ("schedule_tool", create("at", ""), "exactly one of `after`, `at` and `cron`"),
        ("schedule_tool", create("at", "tomorrow"), "`tomorrow` cannot be read"),
        ("schedule_tool", create("cron", "0 9 *"), "it has 3 fields"),
        ("schedule_tool", json!({"action": "cancel"}), "needs `id`"),
        ("ask_tool", json!({"question": " "}), "the question is empty"),
        ("message_tool", json!({"action": "send", "text": "Hi."}), "needs `to`"),
        ("message_tool", json!({"action": "send", "to": "x", "text": "Hi."}), r#"named "x""#),
        ("memory_tool", json!({"action": "write", "name": "a"}), "needs `name` and `text`"),
        ("memory_tool", json!({"action": "read", "name": "a"}), r#"no note named "a""#),
        ("memory_tool", json!({"action": "delete", "name": "a"}), r#"no note named "a""#),
    ] {
        let result = call(&session, tool, arguments).await;
        assert_eq!(result.status, CallStatus::Error);
        assert_has(&result.output, remedy);
    }

    let alone = MemoryTool::new().into_tool().unwrap().call(json!({"action": "search"})).await;
    assert_has(&alone.output, "only in a session");
}

#[tokio::test(start_paused = true)]
async fn a_question_takes_only_one_of_its_choices() {
    let session = agent().build().unwrap().spawn();
    let ask = json!({"question": "Which size?", "choices": ["small", "large"], "schema": {}});
    let mut run = session.run(json!(["ask_tool", ask]).to_string());
    let call = next_matching(&mut run, |kind| match kind {
        EventKind::QuestionAsked { call, .. } => Some(call),
        _ => None,
    })
    .await;

    assert!(session.send(Command::result(call, Ok(json!("huge")))).await.is_err());
    session.send(Command::result(call, Ok(json!("large")))).await.unwrap();
    assert_eq!(next_result(&mut run).await.data, "large");
}

#[tokio::test(start_paused = true)]
async fn a_message_gets_an_answer_only_if_it_waits() {
    let runtime = Runtime::with_store(MemoryStore::default());
    let (sales, stock) = (open(&runtime, "sales").await, open(&runtime, "stock").await);
    let listed = call(&sales, "message_tool", json!({"action": "list"})).await;
    assert_eq!(listed.data, json!({"sessions": ["stock"]}));

    let send = |text, wait| json!({"action": "send", "to": "stock", "text": text, "wait": wait});
    let sent = call(&sales, "message_tool", send("Hello.", false)).await;
    assert_has(&sent.output, "you get no answer");
    assert_eq!(call(&sales, "message_tool", send("Count.", true)).await.data, "There are 4471.");
    let heard = prompts(&stock).await;
    assert!(heard[0].ends_with("Hello.") && heard[1].ends_with("Count."), "{heard:?}");
}

#[tokio::test(start_paused = true)]
async fn a_note_outlasts_its_session_until_it_is_deleted() {
    let runtime = Runtime::with_store(MemoryStore::default());
    let write = json!({"action": "write", "name": "delivery", "text": "Parcels go to door 8."});
    call(&open(&runtime, "first").await, "memory_tool", write).await;

    let later = open(&runtime, "later").await;
    let memory = |arguments| call(&later, "memory_tool", arguments);
    let search = json!({"action": "search", "query": "parcels"});
    assert_eq!(&*memory(search.clone()).await.output, r#"- "delivery": "Parcels go to door 8.""#);
    let read = memory(json!({"action": "read", "name": "delivery"})).await;
    assert_eq!(&*read.output, "Parcels go to door 8.");
    memory(json!({"action": "delete", "name": "delivery"})).await;
    assert_eq!(memory(search).await.data, json!({"notes": []}));
}

#[tokio::test(start_paused = true)]
async fn a_search_fits_the_limit_on_output() {
    let runtime = Runtime::new();
    for number in 0..12 {
        let text = "parcel \"é\"\n".repeat(1000);
        runtime.notes(None).write(&format!("note {number}"), &text).await.unwrap();
    }

    for limit in [1024, 6000, 30_000] {
        let session = runtime.spawn(&agent().max_output_bytes(limit).build().unwrap());
        let search = json!({"action": "search", "query": "parcel"});
        let found = call(&session, "memory_tool", search).await;
        let notes = found.data["notes"].as_array().unwrap();
        assert!(found.output.len() <= limit && notes[0]["truncated"] == true);
        assert_eq!(found.output.matches("for the rest").count(), notes.len());
        assert!(found.output.ends_with("Search for rarer words to find them."));
    }
}
