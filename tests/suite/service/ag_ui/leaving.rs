//! Clients that leave, stops from elsewhere, and requests that overlap.

use std::time::Duration;

use super::*;

fn long_call() -> Value {
    json!([{"name": "a", "seconds": 3600}])
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_client_that_leaves_cancels_its_run() {
    for (turn, last_read) in [
        (batch("probe", long_call()), "TOOL_CALL_END"),
        (Turn::hang("Let me"), "TEXT_MESSAGE_CONTENT"),
    ] {
        let (agent, model, _) = scripted([turn, Turn::text("Here.")]);
        let ann = start(agent).await;
        let mut page = FrontEnd::new(&ann);
        let (_, head, stream) = page.begin("Go.", last_read).await;
        drop(stream);

        let end = ann.events(&session_of(&head), "").await.event("run_finished").await;
        assert_eq!(end["status"], "cancelled");
        assert_eq!(page.run().await.outcome(), "cancelled");
        assert_eq!(page.say("Hello?").await.text(), "Here.");
        assert_eq!(told(&model, Role::User), ["Go.", "Hello?"]);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_client_that_leaves_after_its_answer_cancels_the_run_too() {
    let ann = start(prober().rule(Rule::ask("probe"))).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say(long_call()).await;
    drop(page.open(&page.body(json!([approved(&asked.interrupts()[0])]))).await);
    let end = ann.events(&asked.session(), "").await.event("run_finished").await;
    assert_eq!(end["status"], "cancelled");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_stop_from_elsewhere_ends_the_stream_and_those_behind_it() {
    let ann = start(prober()).await;
    let (mut page, mut other) = (FrontEnd::new(&ann), FrontEnd::new(&ann));
    let (body, head, stream) = page.begin(long_call(), "TOOL_CALL_END").await;
    let (other_body, other_head, other_stream) = other.begin("Next.", "RUN_STARTED").await;

    ann.post(&format!("{}/stop", session_of(&head)), json!({})).await;
    let events = page.finish(&body, head, stream).await;
    assert_eq!((events.outcome(), events.statuses()), ("cancelled", vec!["cancelled"]));
    let queued = other.finish(&other_body, other_head, other_stream).await;
    assert_eq!((queued.outcome(), queued.0.len()), ("cancelled", 2));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_second_message_waits_its_turn_and_outlasts_the_first_client() {
    let ann = start(prober()).await;
    let (mut page, mut other) = (FrontEnd::new(&ann), FrontEnd::new(&ann));
    let (.., first) = page.begin(long_call(), "TOOL_CALL_END").await;
    let (body, head, stream) = other.begin("Next.", "RUN_STARTED").await;
    drop(first);

    let events = other.finish(&body, head, stream).await;
    assert_eq!((events.text().as_str(), events.statuses().len()), ("Done.", 0));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_run_goes_on_while_a_retry_follows_it_and_whoever_only_watches() {
    let ann = start(prober()).await;
    let mut page = FrontEnd::new(&ann);
    let (body, head, first) = page.begin(long_call(), "TOOL_CALL_END").await;
    let mut retry = page.open(&body).await;
    let retry_head = retry.until("TOOL_CALL_END").await;
    page.messages.clear();
    drop((page.open(&page.body(Value::Null)).await, first));
    let metrics = async || ann.of("mia").get("/metrics").await.body;
    while !metrics().await.as_str().unwrap().contains("haltable_subscribers 1\n") {}

    let call = &head.last().unwrap()["toolCallId"];
    ann.send(&session_of(&head), json!({"type": "cancel", "call": call})).await;
    let events = page.finish(&body, retry_head, retry).await;
    assert_eq!((events.outcome(), events.text().as_str()), ("success", "Done."));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_drain_ends_the_stream_and_the_same_request_gets_the_rest() {
    let (agent, model, _) = scripted([Turn::hang("Let me"), Turn::text("Here it is.")]);
    let store = MemoryStore::default();
    let (first, ann) = serve(&store, &agent).await;
    let mut page = FrontEnd::new(&ann);
    let (body, head, stream) = page.begin("Go.", "TEXT_MESSAGE_CONTENT").await;
    first.drain(Duration::ZERO).await;
    assert_eq!(page.finish(&body, head, stream).await.last()["code"], "draining");
    assert_eq!(page.refused(Value::Null).await.refusal(), (503, "draining"));

    page.client = serve(&store, &agent).await.1;
    assert_eq!(page.run().await.outcome(), "success");
    assert_eq!(page.texts("assistant"), ["Here it is."]);
    assert_eq!(told(&model, Role::User), ["Go."]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_stopped_message_is_not_sent_with_the_next_one() {
    let (agent, model, _) = scripted([batch("probe", long_call()), Turn::text("Hello.")]);
    let ann = start(agent).await;
    let (mut page, mut other) = (FrontEnd::new(&ann), FrontEnd::new(&ann));
    let (body, head, stream) = page.begin("Go.", "TOOL_CALL_END").await;
    let (other_body, other_head, other_stream) = other.begin("Delete all.", "RUN_STARTED").await;
    ann.post(&format!("{}/stop", session_of(&head)), json!({})).await;
    page.finish(&body, head, stream).await;
    other.finish(&other_body, other_head, other_stream).await;

    assert_eq!(other.say("Hello?").await.text(), "Hello.");
    assert_eq!(told(&model, Role::User), ["Go.", "Hello?"]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_client_that_leaves_spares_a_run_that_is_not_its_own() {
    let ann = start(prober()).await;
    let mut page = FrontEnd::new(&ann);
    let session = page.say("Hello.").await.session();
    ann.send(&session, json!({"type": "prompt", "text": long_call().to_string()})).await;
    let mut stream = page.open(&page.body(Value::Null)).await;
    let call = stream.until("TOOL_CALL_END").await.pop().unwrap()["toolCallId"].take();
    // A retry of a message that waits behind that run does not make it the client's either.
    let (body, _, queued) = page.begin("Next.", "RUN_STARTED").await;
    drop((page.open(&body).await, queued, stream));
    let metrics = async || ann.of("mia").get("/metrics").await.body;
    while !metrics().await.as_str().unwrap().contains("haltable_subscribers 0\n") {}

    ann.send(&session, json!({"type": "cancel", "call": call})).await;
    let mut events = ann.events(&session, "").await;
    events.event("run_finished").await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
}
