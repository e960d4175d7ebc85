//! The errors that no repair is for: waits, quotas, policy blocks, malformed calls and pauses.

use haltable::{
    Agent, EventKind,
    model::{DynModel, ScriptedModel, Turn},
};

use super::*;
use crate::support::assert_has;

fn with_fallback(server: &Server) -> Session {
    let fallback = ScriptedModel::new([Turn::text("From the fallback.")]);
    let model = DynModel::new(server.openai().build().unwrap()).fallback(fallback);
    Agent::builder(model).build().unwrap().spawn()
}

#[tokio::test]
async fn the_wait_is_read_from_the_errors_body() {
    let message = |text: &str| json!({"message": text});
    for (error, least) in [
        (json!({"details": [{"@type": "other"}, {"retryDelay": "61.5s"}]}), 61_500),
        (json!({"metadata": {"retry_after_seconds": 70}}), 70_000),
        (message("Rate limit reached. Please try again in 1m2.5s. Need more?"), 62_500),
        (message("Please try again in 60020ms."), 60_020),
        (message("Please wait 66 seconds before retrying."), 66_000),
        (json!({"message": "Please retry in 90ms.", "details": [{"retryDelay": "0s"}]}), 1000),
        (message("Please retry after 80 seconds. Go to the portal."), 80_000),
    ] {
        let in_stream = Response::events([json!({"error": error})]);
        for response in [error_object(429, error.clone()), in_stream] {
            let server = Server::new([response]);
            let mut run = start_run(Agent::builder(server.openai().build().unwrap()));
            let wait = next_matching(&mut run, |event| match event {
                EventKind::AttemptDiscarded { wait_ms, .. } => Some(wait_ms),
                _ => None,
            });
            let wait = wait.await;
            assert!((least..=least + 250).contains(&wait), "{error}: {wait}");
        }
    }
}

#[tokio::test]
async fn a_bad_key_or_a_spent_quota_goes_straight_to_the_fallback() {
    let daily = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]);
    for refusal in [
        error_reply(401, "Who are you?"),
        error_reply(400, "API key not valid. Please pass a valid API key."),
        error_reply(400, "You have reached your specified API usage limits."),
        error_reply(400, "Your credit balance is too low."),
        error_object(429, json!({"message": "Over the quota.", "details": daily})),
    ] {
        let server = refusing(move |_| Some(refusal.clone()));
        let prompted = prompt(&server, &with_fallback(&server), with_image(5)).await;
        assert_eq!((prompted.tries.len(), &*prompted.end.unwrap().text), (1, "From the fallback."));
    }
}

#[tokio::test]
async fn a_policy_block_is_neither_tried_again_nor_given_to_a_fallback() {
    let block = |code: &str| json!({"message": "Blocked.", "code": code});
    for refusal in [
        error_object(403, block("misalignment_policy_violation")),
        error_object(400, block("content_filter")),
        Response::events([json!({"error": block("cyber_policy")})]),
        Response::events([finish("content_filter"), done()]),
    ] {
        let server = refusing(move |_| Some(refusal.clone()));
        let prompted = prompt(&server, &with_fallback(&server), with_image(5)).await;
        assert_eq!(prompted.tries.len(), 1);
        assert!(!prompted.end.unwrap_err().to_string().contains("API key"));
    }
}

#[tokio::test]
async fn what_a_policy_has_blocked_is_not_sent_again() {
    let mut replies = vec![call_reply(&[("probe", json!({"name": "Taboo"}))])];
    let server = refusing(move |body| {
        let is_taboo = |message: &Value| message["content"] == "Taboo";
        let is_blocked = body["messages"].as_array().unwrap().iter().any(is_taboo);
        is_blocked.then(|| error_reply(400, "Content Exists Risk")).or_else(|| replies.pop())
    });
    let session = agent_on(server.openai()).build().unwrap().spawn();
    for blocked in ["Call the tool.", "Taboo"] {
        let prompted = prompt(&server, &session, blocked).await;
        assert!(prompted.end.is_err());
        assert_has(&prompted.warnings(), "left out of later requests");
        assert_eq!(prompt(&server, &session, "Never mind.").await.end.unwrap().text, "Done.");
    }
    assert_eq!(results(&session).await.1, ["Taboo"]);
}

#[tokio::test]
async fn a_request_above_the_minutes_budget_is_compacted() {
    let words = "Request too large for m on tokens per min (TPM): Limit 9000, Requested 12000.";
    let server =
        refusing(move |body| (body.to_string().len() > 20_000).then(|| error_reply(429, words)));
    let session = agent_on(server.openai()).build().unwrap().spawn();
    prompt(&server, &session, "a ".repeat(7000)).await.accepted();
    let prompted = prompt(&server, &session, "b ".repeat(4000)).await;
    assert_eq!((prompted.tries.len(), prompted.end.is_ok()), (2, true));

    let too_long = prompt(&server, &with_fallback(&server), "c ".repeat(11_000)).await;
    assert_eq!(too_long.end.unwrap().text, "From the fallback.");
}

#[tokio::test]
async fn a_malformed_call_goes_back_to_the_model_three_times_in_a_row() {
    let slip = || error_object(400, json!({"message": "No `action`.", "code": "tool_use_failed"}));
    let gemini_slip = Response::events([finish("function_call_filter: MALFORMED_FUNCTION_CALL")]);
    let call = call_reply(&[("probe", no_arguments())]);
    let server =
        Server::new([slip(), slip(), gemini_slip, call, slip(), slip(), slip(), text_reply("Ok.")]);
    assert_eq!(start_run(agent_on(server.openai())).await.unwrap().text, "Ok.");
    assert_has(&server.last_messages("user")[1], "No `action`.");

    let server = refusing(move |_| Some(slip()));
    let error = start_run(agent_on(server.openai())).await.unwrap_err();
    assert_has(&error.to_string(), "No `action`.");
    assert_eq!(server.requests().len(), 4);
}

#[tokio::test]
async fn a_paused_turn_is_sent_back_and_goes_on() {
    let text = |text: &str| [json!({"type": "text", "text": text})];
    let server = Server::new([
        claude_reply(text("Let me search."), "pause_turn"),
        claude_reply(text("Found it."), "end_turn"),
    ]);
    assert_eq!(start_run(agent_on(server.anthropic())).await.unwrap().text, "Found it.");
    let sent_back = json!({"role": "assistant", "content": text("Let me search.")});
    assert_eq!(server.requests()[1].body["messages"][1], sent_back);
}
