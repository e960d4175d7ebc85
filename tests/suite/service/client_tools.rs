//! Tools that the client runs.

use std::time::Duration;

use haltable::store::MemoryStore;
use serde_json::json;

use super::*;
use crate::support::{assert_has, program::*, server::*};

/// It asks for the weather once, and says what it was told.
fn forecaster() -> AgentBuilder {
    Agent::builder(ScriptedModel::from_fn(|request| match request.messages.last().unwrap() {
        last if last.result().is_some() => Turn::text(last.text()),
        last => Turn::call("weather", json!({"days": last.text()})),
    }))
}

async fn ask(client: &Client, days: &str) -> (String, Stream) {
    let schema = json!({"type": "object", "properties": {"days": {"type": "integer"}}});
    let session =
        client.session_with(json!({"tools": [{"name": "weather", "parameters": schema}]})).await;
    client.send(&session, prompt(days)).await;
    let events = client.events(&session, "").await;
    (session, events)
}

#[tokio::test]
async fn a_client_answers_with_data_an_error_or_a_halt() {
    let ann = start(forecaster()).await;
    for (mut answer, call_status, run_status, text) in [
        (json!({"type": "result", "data": {"rain": true}}), "ok", "completed", r#"{"rain":true}"#),
        (
            json!({"type": "result", "error": "No signal."}),
            "error",
            "completed",
            "Error: No signal.",
        ),
        (json!({"type": "halt", "message": "Storm."}), "halted", "halted", "Storm."),
    ] {
        let (session, mut events) = ask(&ann, "3").await;
        let call = events.event("call_started").await;
        assert_eq!(call["arguments"], json!({"days": 3}));
        answer["call"] = call["call"].clone();
        ann.send(&session, answer.clone()).await;
        assert_eq!(events.event("call_finished").await["status"], call_status);
        let end = events.event("run_finished").await;
        assert_eq!(json!([end["status"], end["text"]]), json!([run_status, text]));
        assert_eq!(ann.command(&session, answer).await.refusal(), (422, "refused"));
    }
}

#[tokio::test]
async fn the_client_learns_of_a_cancel_or_a_timeout_and_sees_no_bad_call() {
    let ann = start(forecaster()).await;
    let (session, mut events) = ask(&ann, "3").await;
    let call = events.event("call_started").await["call"].clone();
    ann.send(&session, json!({"type": "cancel", "call": call})).await;
    assert_eq!(ann.command(&session, json!({"type": "result", "call": call})).await.status, 422);
    assert_eq!(events.event("call_finished").await["status"], "cancelled");

    let invalid = ask(&ann, "many").await.1.until("call_finished").await;
    assert!(invalid.iter().all(|event| event["type"] != "call_started"));
    let hasty = start(forecaster().tool_timeout(Duration::from_millis(1))).await;
    assert_eq!(ask(&hasty, "3").await.1.event("call_finished").await["status"], "timed_out");
}

#[tokio::test]
async fn a_clients_call_outlasts_a_restart() {
    let store = MemoryStore::default();
    let first = builder(&store, forecaster()).build().unwrap();
    let (session, mut events) = ask(&host(first.router()).await, "3").await;
    let call = events.event("call_started").await["call"].clone();
    first.drain(TEST_TIMEOUT).await;

    let ann = host(builder(&store, forecaster()).build().unwrap().router()).await;
    ann.send(&session, json!({"type": "result", "call": call, "data": "Sun."})).await;
    let rest = ann.events(&session, &events.id).await.until("run_finished").await;
    assert!(rest.iter().all(|event| event["type"] != "call_started"));
    assert_eq!(rest.last().unwrap()["text"], "Sun.");
}

#[tokio::test]
async fn a_bad_declaration_is_refused_with_its_error() {
    let ann = start(prober()).await;
    for (tool, expected_error) in [
        (json!({"name": "probe"}), "two tools are named `probe`; rename yours"),
        (json!({"name": "a b"}), "ASCII letters"),
        (json!({"name": "a", "parameters": {"type": "string"}}), "must take an object"),
        (json!({"name": "a", "parameters": {"type": "object", "properties": 7}}), "not valid"),
    ] {
        let answer = ann.post("/v1/sessions", json!({"tools": [tool]})).await;
        assert_eq!(answer.status, 422);
        assert_has(answer.body["error"]["message"].as_str().unwrap(), expected_error);
    }
}

#[tokio::test]
async fn a_schema_whose_references_could_end_the_service_is_refused() {
    let chain = |length: usize, link: fn(Value) -> Value| {
        let to = |at: usize| json!({"$ref": format!("#/$defs/{at}")});
        let links = (0..length).map(|at| (at.to_string(), link(to(at + 1))));
        let end = (length.to_string(), json!({"type": "integer"}));
        json!({"type": "object", "properties": {"days": to(0)}, "$defs": links.chain([end]).collect::<Value>()})
    };
    let declare = |schema| json!({"tools": [{"name": "weather", "parameters": schema}]});
    let ann = start(forecaster()).await;
    for (schema, expected_error) in [
        (chain(5000, |next| next), "over 64 levels"),
        (chain(18, |next| json!({"allOf": [next, next]})), "over 10000 subschemas"),
    ] {
        let answer = ann.post("/v1/sessions", declare(schema)).await;
        assert_eq!(answer.refusal(), (422, "refused"));
        assert_has(answer.body["error"]["message"].as_str().unwrap(), expected_error);
    }

    let session = ann.session_with(declare(chain(60, |next| next))).await;
    ann.send(&session, prompt("many")).await;
    let result = ann.events(&session, "").await.event("call_finished").await;
    assert_has(result["output"].as_str().unwrap(), "integer");
}

#[tokio::test]
async fn schemas_that_are_too_large_together_are_refused_but_a_stored_session_opens() {
    let tool = |name: &str| {
        // Each of the values counts with its long path.
        let examples = json!([{"k".repeat(5400): vec![0; 2700]}]);
        json!({"name": name, "parameters": {"type": "object", "examples": examples}})
    };
    let tools = json!([tool("first"), tool("weather")]);
    let store = MemoryStore::default();
    let ann = host(builder(&store, forecaster()).build().unwrap().router()).await;
    let answer = ann.post("/v1/sessions", json!({"tools": tools})).await;
    assert_eq!(answer.refusal(), (422, "refused"));
    assert_has(answer.body["error"]["message"].as_str().unwrap(), "`weather` has a schema");

    let record =
        json!({"service": {"agent": "main", "title": null, "metadata": null, "tools": tools}});
    let stored = haltable::store::SessionInfo::new().user("ann").metadata(record);
    let session =
        format!("/v1/sessions/{}", Runtime::with_store(store).save(stored).await.unwrap());
    ann.send(&session, prompt("3")).await;
    let result = ann.events(&session, "").await.event("call_finished").await;
    assert_has(result["output"].as_str().unwrap(), "over 16 MiB once compiled");
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn the_python_example_runs_its_tools_and_stops_one_that_is_cancelled() {
    let home = TestHome::new();
    let asks =
        [("count_words", json!({"text": "one two three"})), ("wait", json!({"seconds": 600}))];
    let server = Server::new([call_reply(&asks), text_reply("Three.")]);
    let mut command =
        home.haltable_with(&server, &["serve", "--tools", "none", "--tool-timeout", "5"]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);

    let mut client = Command::new("python3");
    client
        .arg(repository().join("examples/client_tools.py"))
        .args([&format!("http://{}", served.address), "Count."]);
    client.env("HALTABLE_TOKEN", token("ann")).env("no_proxy", "*");
    assert_eq!(run_to_exit(client), (0, "The wait was stopped.\nThree.\n".into(), "".into()));
    assert_eq!(server.last_messages("tool")[0], r#"{"words":3}"#);
}
