//! What a run's stream holds.

use haltable::{
    SubAgent,
    hook::{Hook, HookContext, Veto},
    model::Part,
};
use tokio::sync::Semaphore;

use super::*;
use crate::support::{
    probe::{agent_on, delegate_to, outer, probe_sub_agent},
    server::{End, Response, Server, call_reply, delta, done, error_reply, finish, text_reply},
};

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_run_has_reasoning_text_calls_and_results() {
    let first = Reply::new()
        .with_part(Part::Reasoning("Hm.".into()))
        .with_text("Looking.")
        .with_call("probe", json!({"name": "a"}))
        .with_call("nothing", json!({}));
    let (agent, ..) = scripted([first.into(), Turn::text("Done.")]);
    let mut page = FrontEnd::new(&start(agent).await);

    let events = page.say("Go.").await;
    assert_eq!(events.last()["outcome"], json!({"type": "success"}));
    assert_eq!(events.statuses(), ["error", "ok"]);
    assert_eq!(page.texts("reasoning"), ["Hm."]);
    assert_eq!(page.texts("assistant"), ["Looking.", "Done."]);
    assert_eq!(page.texts("tool")[1], "a");
    let call = events.all("TOOL_CALL_ARGS")[1]["delta"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(call).unwrap()["name"], "a");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn sub_agents_are_announced_attributed_and_closed() {
    let inner = probe_sub_agent("inner", json!([{"name": "deep"}]));
    let middle = Agent::builder(ScriptedModel::new([delegate_to("inner"), Turn::text("Relayed.")]));
    let middle = SubAgent::new("middle", "Helps.", middle.sub_agent(inner).build().unwrap());
    let broken = Agent::builder(ScriptedModel::new([])).build().unwrap();
    let task = json!({"task": "Go."});
    let both = Reply::new().with_call("middle", task.clone()).with_call("broken", task);
    let (agent, ..) = scripted([both.into(), Turn::text("All done.")]);
    let agent = agent.sub_agent(middle).sub_agent(SubAgent::new("broken", "Fails.", broken));
    let mut page = FrontEnd::new(&start(agent).await);

    let events = page.say("Go.").await;
    let started = events.all("SUBAGENT_STARTED");
    let named = |name: &str| *started.iter().find(|event| event["name"] == name).unwrap();
    assert_eq!(named("inner")["parentSubagentRunId"], named("middle")["subagentRunId"]);
    assert_eq!(events.all("SUBAGENT_ERROR")[0]["subagentRunId"], named("broken")["subagentRunId"]);
    assert_eq!(events.all("SUBAGENT_FINISHED").len(), 2);
    let owner = |text: &str| {
        let message = page.messages.iter().find(|message| message["content"] == text);
        &message.unwrap()["subagentRunId"]
    };
    assert_eq!(owner("deep"), &named("inner")["subagentRunId"]);
    assert_eq!(owner("Relayed."), &named("middle")["subagentRunId"]);
    assert!(owner("All done.").is_null());
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_tools_own_calls_show_only_if_they_ask() {
    let calls = json!({"calls": [{"name": "a"}, {"name": "b", "changes": true}]});
    let model = ScriptedModel::new([Turn::call("outer", calls), Turn::text("Done.")]);
    let agent = Agent::builder(model).tool(outer(probe())).approve_by_command();
    let mut page = FrontEnd::new(&start(agent).await);

    let asked = page.say("Go.").await;
    assert_eq!(asked.all("TOOL_CALL_START").len(), 2);
    page.resume(json!([approved(&asked.interrupts()[0])])).await;
    assert_eq!(page.texts("tool"), ["b", "ok: a\nok: b"]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_discarded_attempt_is_taken_back() {
    let broken = Response::events([delta(json!({"content": "Wrong"}))]).then(End::Drop);
    let server = Server::new([call_reply(&[("probe", json!({}))]), broken, text_reply("Right.")]);
    let mut page =
        FrontEnd::new(&start(Agent::builder(server.openai().build().unwrap()).tool(probe())).await);

    let events = page.say("Go.").await;
    assert_eq!(events.text(), "WrongRight.");
    assert_eq!(page.texts("assistant"), ["Right."]);
    assert_eq!((page.texts("user").len(), page.texts("tool").len()), (1, 1));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_slow_reader_gets_the_whole_text() {
    // This is more than the session's buffer and the socket's together.
    let pieces: Vec<_> = (0..1500).map(|index| format!("{index:>8000}")).collect();
    let chunks = pieces.iter().map(|piece| delta(json!({"content": piece})));
    let server = Server::new([Response::events(chunks.chain([finish("stop"), done()]))]);
    let ann = start(agent_on(server.openai())).await;
    let mut page = FrontEnd::new(&ann);

    let (body, head, stream) = page.begin("Go.", "RUN_STARTED").await;
    ann.events(&session_of(&head), "").await.event("run_finished").await;
    let events = page.finish(&body, head, stream).await;
    assert!(events.all("TEXT_MESSAGE_CONTENT").len() < pieces.len(), "no delta was dropped");
    assert!(page.texts("assistant") == [pieces.concat()]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_failure_is_an_error_and_the_same_request_tries_again() {
    let server = Server::new([error_reply(400, "No such model."), text_reply("Here.")]);
    let agent = agent_on(server.openai());
    let mut page = FrontEnd::new(&start(agent).await);

    let failed = page.say("Go.").await;
    assert_eq!(failed.last()["code"], "failed");
    assert_has(failed.last()["message"].as_str().unwrap(), "No such model.");
    assert_eq!(page.run().await.text(), "Here.");
    assert_eq!(server.last_messages("user"), ["Go."]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_limit_is_an_error_and_a_halt_is_a_stop() {
    let (agent, model, _) = scripted([batch("probe", json!([{}])), Turn::text("Never.")]);
    let mut page = FrontEnd::new(&start(agent.max_steps(1)).await);
    assert_eq!(page.say("Go.").await.last()["code"], "limit");
    assert_eq!(page.run().await.last()["code"], "limit");
    assert_eq!(model.requests().len(), 1);

    let mut page = FrontEnd::new(&start(prober()).await);
    let halted = page.say(json!([{"name": "a", "action": "halt"}])).await;
    assert_eq!(halted.outcome(), "cancelled");
    assert_eq!(halted.last()["metadata"], json!({"halted": "a halts"}));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_structured_answer_is_the_result() {
    let (agent, ..) = scripted([Turn::call("final_answer", json!({"price": 3}))]);
    let schema = json!({"type": "object", "properties": {"price": {"type": "integer"}}});
    let mut page = FrontEnd::new(&start(agent.output_schema(schema)).await);
    assert_eq!(page.say("Go.").await.last()["result"], json!({"price": 3}));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn the_checker_finds_each_kind_of_fault() {
    let mut page = FrontEnd::new(&start(prober()).await);
    page.add(user("Go."));
    let body = page.body(Value::Null);
    let good = page.send(&body).await.0;
    let faults: [fn(&mut Vec<Value>); 5] = [
        |events| events[1]["colour"] = json!("red"),
        |events| events[1]["subagentRunId"] = Value::Null,
        |events| events[2]["delta"] = json!(7),
        |events| events.swap(1, 2),
        |events| events.retain(|event| event["type"] != "TEXT_MESSAGE_END"),
    ];
    for spoil in faults {
        let mut events = good.clone();
        spoil(&mut events);
        page.checker.send(json!({"input": body, "events": events}));
        assert_has(&page.checker.line(), "fault");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn two_replies_around_a_steer_are_two_paragraphs() {
    /// Holds each reply back until it gets a permit.
    struct Gate(Arc<Semaphore>);
    impl Hook for Gate {
        async fn after_request(&self, _: &mut Reply, _: &HookContext) -> Result<(), Veto> {
            self.0.acquire().await.map(drop).map_err(|error| error.to_string().into())
        }
    }
    let gate = Arc::new(Semaphore::new(0));
    let (agent, ..) = scripted([Turn::text("One."), Turn::text("Two.")]);
    let ann = start(agent.hook(Gate(gate.clone()))).await;
    let mut page = FrontEnd::new(&ann);
    let (body, head, stream) = page.begin("Go.", "TEXT_MESSAGE_CONTENT").await;
    ann.send(&session_of(&head), json!({"type": "steer", "text": "Also this."})).await;
    gate.add_permits(1);
    assert_eq!(page.finish(&body, head, stream).await.text(), "One.\n\nTwo.");

    page.messages.clear();
    page.run().await;
    assert_eq!(page.texts("assistant"), ["One.\n\nTwo."]);
}
