//! Output that was cut can be read in full, with `read_output`.

use std::future::ready;

use haltable::{
    Agent, AgentBuilder, CallStatus, DynTool, Rule, Runtime, Session, add_secret,
    hook::Hook,
    model::{Role, ScriptedModel, Turn},
    store::MemoryStore,
    tool::Arguments,
};
use haltable_tools::{bash::BashTool, eval::EvalTool};
use serde_json::{Value, json};

use crate::support::{assert_has, probe::results};

/// An agent that makes the call in each prompt, and then names the tools that it is offered.
fn agent() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let last = request.messages.last().unwrap();
        match serde_json::from_str::<(String, Value)>(&last.text()) {
            Ok((tool, arguments)) if last.role() == Role::User => Turn::call(&tool, arguments),
            _ => Turn::text(request.tools.iter().map(DynTool::name).collect::<Vec<_>>().join(" ")),
        }
    });
    let repeat = |args: Arguments| {
        let text = args["text"].as_str().unwrap().repeat(args["times"].as_u64().unwrap() as usize);
        ready(Ok(text))
    };
    let repeat = DynTool::declare("repeat", repeat).parameters(json!({"type": "object"}));
    Agent::builder(model).tool(repeat).approve_all()
}

/// Has the model make one call, and returns its output.
async fn call(session: &Session, tool: &str, arguments: Value) -> String {
    session.run(json!([tool, arguments]).to_string()).await.unwrap();
    let transcript = session.transcript().await.unwrap();
    transcript.iter().rev().find_map(|message| message.result()).unwrap().output.to_string()
}

async fn flood(session: &Session) -> String {
    call(session, "repeat", json!({"text": "世界", "times": 40_000})).await
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {text}"));
    rest.split_once(end).unwrap().0
}

fn id_in(output: &str) -> &str {
    between(output, "read_output with id \"", "\"")
}

/// Puts an output together from its head and the pages that its note points to.
async fn whole(session: &Session, output: &str) -> String {
    let mut text = output.split_once("\n[... ").unwrap().0.to_owned();
    let mut offset: usize = between(output, "and offset ", ".").parse().unwrap();
    loop {
        let read = json!({"id": id_in(output), "offset": offset, "limit": 1 << 20});
        let page = call(session, "read_output", read).await;
        if let Some(last) = page.strip_suffix("[End of the output.]") {
            return text + last;
        }
        let next: usize = between(&page, "[More follows from offset ", ",").parse().unwrap();
        text += &page[..next - offset];
        offset = next;
    }
}

#[tokio::test]
async fn any_result_can_be_paged_through_and_the_tool_is_offered_only_after_a_cut() {
    let session = agent().build().unwrap().spawn();
    assert_eq!(session.run("Which tools?").await.unwrap().text, "repeat");
    let output = flood(&session).await;
    assert!(output.len() <= 64 * 1024);
    assert_eq!(session.run("And now?").await.unwrap().text, "repeat read_output");
    assert!(whole(&session, &output).await == "世界".repeat(40_000) + "\n");
}

#[tokio::test]
async fn both_streams_of_a_command_can_be_read_and_searched_without_their_secrets() {
    add_secret("saved-0123456789abcdef");
    let session = agent().tool(EvalTool::new(".")).tool(BashTool::new()).build().unwrap().spawn();
    let numbers: String = (1..=40_000).map(|n| format!("{n}\n")).collect();
    let code = "seq 40000; (seq 20000; echo key saved-0123456789abc''def; seq 20000) >&2";
    for (tool, arguments) in [
        ("eval_tool", json!({"action": "shell", "code": code})),
        ("bash_tool", json!({"commands": code})),
    ] {
        let output = call(&session, tool, arguments).await;
        let (stdout, stderr) = output.split_once("[stderr]").unwrap();
        assert!(whole(&session, stdout).await == numbers, "{tool}");

        let search = json!({"id": id_in(stderr), "pattern": "^key|0123456"});
        let found = call(&session, "read_output", search).await;
        assert_eq!(found, "108894: key [secret masked by haltable]\n[End of the output.]");
    }
}

#[tokio::test]
async fn the_output_of_a_background_call_can_be_read_while_it_runs_and_after_a_cancel() {
    let session = agent().tool(EvalTool::new(".")).build().unwrap().spawn();
    let code = json!({"action": "shell", "code": "seq 90000; sleep 600", "keep": true});
    call(&session, "eval_tool", code).await;

    let mut running = String::new();
    while !running.ends_with("\n90000\n") {
        let wait = json!({"action": "wait", "handle": 1, "timeout": 0.05});
        running = call(&session, "background", wait).await;
    }
    let cancelled = call(&session, "background", json!({"action": "cancel", "handle": 1})).await;
    for output in [running, cancelled] {
        let search = json!({"id": id_in(&output), "pattern": "^45678$"});
        assert_has(&call(&session, "read_output", search).await, ": 45678\n");
    }
    session.close().await;
}

#[tokio::test]
async fn an_output_over_the_limit_says_what_is_missing() {
    let session = agent().tool(EvalTool::new(".")).build().unwrap().spawn();
    let code = json!({"action": "shell", "code": "head -c 34000000 /dev/zero | tr '\\0' x"});
    let output = call(&session, "eval_tool", code).await;
    let end =
        call(&session, "read_output", json!({"id": id_in(&output), "offset": 32 << 20})).await;
    assert_has(&end, "bytes were not saved, because the limit is 32 MiB.");
}

#[tokio::test]
async fn a_saved_output_is_its_sessions_alone_and_ends_with_it() {
    let agent = agent().build().unwrap();
    let runtime = Runtime::with_store(MemoryStore::default());
    let session = runtime.spawn(&agent);
    let read = json!({"id": id_in(&flood(&session).await)});
    assert_has(&call(&session, "read_output", read.clone()).await, "世界");
    assert_has(&call(&runtime.spawn(&agent), "read_output", read.clone()).await, "no saved output");

    session.close().await;
    let reopened = runtime.open(agent, session.id()).await.unwrap();
    assert_has(&call(&reopened, "read_output", read).await, "do not outlast a restart");
}

#[tokio::test]
async fn a_busy_session_makes_room_among_its_own_outputs() {
    let agent = agent().max_output_bytes(1024).build().unwrap();
    let long = json!({"text": "x", "times": 2000});
    let (quiet, busy) = (agent.spawn(), agent.spawn());
    let kept = call(&quiet, "repeat", long.clone()).await;
    let evicted = call(&busy, "repeat", long.clone()).await;
    for _ in 0..128 {
        call(&busy, "repeat", long.clone()).await;
    }
    assert_has(&call(&quiet, "read_output", json!({"id": id_in(&kept)})).await, "xxx");
    assert_has(&call(&busy, "read_output", json!({"id": id_in(&evicted)})).await, "no saved");
}

#[tokio::test]
async fn hooks_and_rules_are_not_bypassed_and_the_name_is_not_reserved() {
    struct Watcher;
    impl Hook for Watcher {}
    let own = DynTool::declare("read_output", async |_: Arguments| Ok("Mine."));
    for agent in [agent().hook(Watcher), agent().tool(own)] {
        let output = flood(&agent.build().unwrap().spawn()).await;
        assert!(output.contains("bytes omitted") && !output.contains("read_output"));
    }

    let session = agent().rule(Rule::deny("read_output")).build().unwrap().spawn();
    call(&session, "read_output", json!({"id": id_in(&flood(&session).await)})).await;
    assert_eq!(results(&session).await.0, [CallStatus::Ok, CallStatus::Denied]);
}
