//! What one user may have.

use haltable::{Usage, model::Reply, store::MemoryStore};
use haltable_agents::service::Limits;
use reqwest::Method;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::*;

async fn limited(agent: AgentBuilder, set: impl FnOnce(&mut Limits)) -> Client {
    let mut limits = Limits::default();
    set(&mut limits);
    host(builder(&MemoryStore::default(), agent).limits(limits).build().unwrap().router()).await
}

#[track_caller]
fn assert_limited(answer: Answer, code: &str) {
    assert_eq!(answer.refusal(), (429, code));
    assert!(answer.headers["retry-after"].to_str().unwrap().parse::<u64>().unwrap() > 0);
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused() {
    let ann = limited(prober(), |limits| limits.body_bytes = 1000).await;
    let session = ann.session().await;
    assert_eq!(
        ann.command(&session, prompt("x".repeat(8 << 20))).await.refusal(),
        (413, "too_large")
    );
    ann.send(&session, prompt("x".repeat(900))).await;
}

#[tokio::test]
async fn sessions_and_subscribers_are_limited_for_each_user() {
    let ann = limited(prober(), |limits| (limits.sessions, limits.subscribers) = (2, 1)).await;
    let tries =
        futures::future::join_all((0..6).map(|_| ann.post("/v1/sessions", json!({})))).await;
    let (made, refused): (Vec<_>, Vec<_>) =
        tries.into_iter().partition(|answer| answer.status == 201);
    assert_eq!(made.len(), 2);
    refused.into_iter().for_each(|answer| assert_limited(answer, "too_many_sessions"));

    let session = format!("/v1/sessions/{}", made[0].body["id"].as_str().unwrap());
    let mut events = ann.events(&session, "").await;
    assert_limited(ann.get(&format!("{session}/events")).await, "too_many_subscribers");
    ann.of("bob").run("Hello.").await;
    Answer::to(ann.request(Method::DELETE, &session)).await;
    assert_eq!(events.next().await, None);
    ann.run("Hello.").await;
}

#[tokio::test]
async fn runs_are_limited_and_a_cancel_makes_room() {
    let ann = limited(prober(), |limits| limits.runs = 1).await;
    let ((busy, mut events), other) =
        (ann.run(json!([{"seconds": 600}])).await, ann.session().await);
    assert_limited(ann.command(&other, prompt("Hello.")).await, "too_many_runs");
    assert_limited(
        ann.command(&other, json!({"type": "steer", "text": "Hello."})).await,
        "too_many_runs",
    );
    ann.send(&busy, prompt("And then this.")).await;
    ann.of("bob").run("Hello.").await.1.event("run_finished").await;

    ann.send(&busy, json!({"type": "cancel"})).await;
    events.event("run_finished").await;
    ann.send(&other, prompt("Hello.")).await;
}

#[tokio::test]
async fn tokens_are_limited_for_each_user() {
    let model =
        ScriptedModel::from_fn(|_| Reply::new().text("Done.").usage(Usage::new(50, 10)).into());
    let ann = limited(Agent::builder(model), |limits| limits.tokens_a_day = Some(100)).await;
    for _ in 0..2 {
        ann.run("Hello.").await.1.event("run_finished").await;
    }
    assert_limited(ann.command(&ann.session().await, prompt("Hello.")).await, "too_many_tokens");
    ann.of("bob").run("Hello.").await.1.event("run_finished").await;
}

#[tokio::test]
async fn a_flood_holds_up_neither_another_user_nor_a_cancel() {
    let ann = limited(prober(), |limits| limits.requests = 2).await;
    let (session, mut events) = ann.run(json!([{"seconds": 600}])).await;
    events.event("call_started").await;

    let head = format!(
        "POST /v1/sessions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\nContent-Length: 9\r\n\r\n",
        ann.token
    );
    let mut stalled = Vec::new();
    while ann.get("/v1/me").await.status == 200 {
        let mut connection =
            TcpStream::connect(ann.url.trim_start_matches("http://")).await.unwrap();
        connection.write_all(head.as_bytes()).await.unwrap();
        stalled.push(connection);
    }
    assert_limited(ann.command(&session, prompt("More.")).await, "too_many_requests");
    ann.of("bob").run("Hello.").await.1.event("run_finished").await;
    ann.send(&session, json!({"type": "cancel"})).await;
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
}
