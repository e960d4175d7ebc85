//! Chat Completions against a server.

use haltable::{
    Agent, Error, EventKind, Outcome, RunStatus,
    model::{ModelErrorKind, OpenAi},
};
use serde_json::json;

use crate::support::{assert_has, probe::*, program::KEY, server::*};

fn agent(server: &Server) -> haltable::AgentBuilder {
    Agent::builder(OpenAi::builder("m").base_url(&server.url).api_key(KEY).build().unwrap())
        .tool(probe())
}

async fn outcome(response: Response) -> Result<Outcome, Error> {
    go(agent(&Server::new([response]))).await
}

#[tokio::test]
async fn a_round_trip_pairs_calls_with_results_and_adds_up_usage() {
    let server = Server::new([
        calls(&[("probe", json!({"name": "a"})), ("no such", json!("{"))]),
        says("Grüße, 世界"),
    ]);
    let outcome = go(agent(&server).instructions("Be brief.")).await.unwrap();
    assert_eq!(
        (&*outcome.text, outcome.usage.input_tokens, outcome.usage.output_tokens),
        ("Grüße, 世界", 20, 4)
    );

    let request = &server.requests()[1];
    assert_has(&request.head, "post /v1/chat/completions");
    assert_has(&request.head, &format!("authorization: bearer {KEY}"));
    let messages = &request.body["messages"];
    let (first, second) = (&messages[2]["tool_calls"][0], &messages[2]["tool_calls"][1]);
    assert_eq!(messages[0], json!({"role": "system", "content": "Be brief."}));
    assert_eq!(messages[3], json!({"role": "tool", "tool_call_id": first["id"], "content": "a"}));
    assert_eq!(second["function"], json!({"name": "invalid_tool_name", "arguments": "{}"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_closes_the_connection() {
    let server =
        Server::new([Response::events([delta(json!({"content": "Once"}))]).then(End::Hold)]);
    let mut run = go(agent(&server));
    next(&mut run, |event| matches!(event, EventKind::TextDelta { .. }).then_some(())).await;
    let session = run.session().clone();
    session.cancel();
    assert_eq!(run.await.unwrap().status, RunStatus::Cancelled);
    server.wait_for_hang_up();
}

#[tokio::test]
async fn failures_have_a_kind_and_the_providers_words_without_the_key() {
    let half = || Response::events([delta(json!({"content": "Half"}))]);
    for (response, kind, words) in [
        (
            refuses(401, &format!("{KEY} was\nrevoked")),
            ModelErrorKind::Unauthorized,
            "[key] was revoked",
        ),
        (refuses(404, "no model m"), ModelErrorKind::Rejected, "no model m"),
        (
            Response::raw(200, "<html>Sign in</html>"),
            ModelErrorKind::Malformed,
            "check the base URL",
        ),
        (half(), ModelErrorKind::Interrupted, "broke off"),
        (half().then(End::Drop), ModelErrorKind::Interrupted, "broke off"),
    ] {
        let Err(Error::Model(error)) = outcome(response).await else {
            panic!("no error for {words}")
        };
        assert_eq!(error.kind(), kind);
        assert_has(&error.to_string(), words);
    }
}

#[test]
fn settings_that_cannot_work_are_refused_without_being_quoted() {
    let local = || OpenAi::builder("m").base_url("http://127.0.0.1/v1");
    for (model, words) in [
        (OpenAi::builder("m"), "set OPENAI_API_KEY"),
        (local().api_key("secret\nkey"), "line break"),
        (local().base_url("localhost:80/secret"), "not an http or https URL"),
        (local().base_url("http://me:secret@127.0.0.1/v1"), "credentials"),
    ] {
        let error = model.build().unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("secret"), "{error}");
    }
}
