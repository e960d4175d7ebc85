//! Refusals in unknown words, for which the repair has to be guessed.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use haltable::{
    Agent, Runtime,
    model::{DynModel, ScriptedModel, Turn},
    store::MemoryStore,
};

use super::*;
use crate::support::assert_has;

fn unknown() -> Response {
    error_reply(400, "Computer says no.")
}

fn without_vision() -> Server {
    refusing(|body| (!image_widths(body).is_empty()).then(unknown))
}

fn spawn(server: &Server) -> Session {
    agent_on(server.openai()).build().unwrap().spawn()
}

fn long_prompt(word: &str) -> String {
    format!("{word} ").repeat(12_000 / (word.len() + 1))
}

#[tokio::test]
async fn a_first_plain_request_just_fails() {
    let server = refusing(|_| Some(unknown()));
    let prompted = prompt(&server, &spawn(&server), long_prompt("first")).await;
    assert_eq!((server.requests().len(), prompted.end.is_ok()), (1, false));
}

#[tokio::test]
async fn a_passing_fault_costs_nothing_of_the_history() {
    let mut refusals = vec![unknown()];
    let server = refusing(move |_| refusals.pop());
    let prompted = prompt(&server, &spawn(&server), with_image(3000)).await;
    assert_eq!(prompted.tries, [prompted.accepted().clone(), prompted.accepted().clone()]);
    assert_eq!(prompted.warnings(), "[]");
}

#[tokio::test]
async fn a_large_image_is_scaled_down_and_the_reasoning_stays() {
    let server = refusing(|body| image_widths(body).contains(&3136).then(unknown));
    let session = spawn(&server);
    prompt(&server, &session, with_image(5)).await.accepted();

    let prompted = prompt(&server, &session, with_image(3136)).await;
    assert_eq!(image_widths(prompted.accepted()), [5, 1568]);
    assert!(has_reasoning(prompted.accepted()));
    assert_has(&prompted.accepted().to_string(), "3136 by 1 pixels is shown as 1568 by 1");
    assert_has(&prompted.warnings(), "scaled down");
}

#[tokio::test]
async fn one_refused_image_does_not_keep_later_ones_from_a_model_that_sees() {
    let server = refusing(|body| image_widths(body).contains(&7).then(unknown));
    let session = spawn(&server);
    prompt(&server, &session, with_image(5)).await.accepted();
    let refused = prompt(&server, &session, with_image(7)).await;
    assert_has(&refused.accepted().to_string(), "An image is left out here");

    let later = prompt(&server, &session, with_image(9)).await;
    assert_eq!((later.tries.len(), image_widths(later.accepted())), (1, vec![5, 9]));
}

#[tokio::test]
async fn a_repair_outlasts_a_restart_and_holds_for_its_model_alone() {
    let server = without_vision();
    let agent = agent_on(server.openai()).build().unwrap();
    let runtime = Runtime::with_store(MemoryStore::default());
    let session = runtime.open_named(agent.clone(), "s").await.unwrap();
    assert_has(&prompt(&server, &session, with_image(5)).await.warnings(), "without images");
    session.close().await;

    let session = runtime.open_named(agent, "s").await.unwrap();
    let later = prompt(&server, &session, with_image(6)).await;
    assert_eq!((later.tries.len(), later.end.is_ok(), &*later.warnings()), (1, true, "[]"));

    let seeing = refusing(|_| None);
    let other = seeing.openai().build().unwrap();
    session.set_model(other).await.unwrap();
    assert_eq!(image_widths(prompt(&seeing, &session, "Now?").await.accepted()), [5, 6]);
}

#[tokio::test]
async fn a_repair_comes_before_a_fallback() {
    let server = without_vision();
    let fallback = ScriptedModel::new([Turn::text("From the fallback.")]);
    let model = DynModel::new(server.openai().build().unwrap()).fallback(fallback);
    let session = Agent::builder(model).build().unwrap().spawn();
    assert_eq!(prompt(&server, &session, with_image(5)).await.end.unwrap().text, "Done.");
}

#[tokio::test]
async fn a_refusal_that_no_repair_mends_leaves_the_session_as_it_was() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let server = refusing({
        let is_broken = is_broken.clone();
        move |body| (is_broken.load(Relaxed) && !is_summary(body)).then(unknown)
    });
    let session = spawn(&server);
    prompt(&server, &session, long_prompt("first")).await.accepted();
    prompt(&server, &session, with_image(5)).await.accepted();

    is_broken.store(true, Relaxed);
    let failed = prompt(&server, &session, "Next.").await;
    assert_has(&failed.end.unwrap_err().to_string(), "Computer says no.");
    assert!(server.requests().iter().any(|request| is_summary(&request.body)));

    is_broken.store(false, Relaxed);
    let later = prompt(&server, &session, "Again.").await;
    assert_has(&later.accepted().to_string(), &long_prompt("first"));
    assert_eq!((has_reasoning(later.accepted()), image_widths(later.accepted())), (true, vec![5]));
}

#[tokio::test]
async fn a_request_no_larger_than_an_accepted_one_is_compacted_only_after_a_failure() {
    let server = refusing(|body| {
        let text = body.to_string();
        let has_word = text.contains("Shibboleth") && !is_summary(body);
        (text.len() > 30_000 || has_word).then(unknown)
    });
    let session = spawn(&server);
    prompt(&server, &session, long_prompt("first")).await.accepted();
    prompt(&server, &session, long_prompt("second")).await.accepted();
    let compacted = prompt(&server, &session, long_prompt("third")).await;
    assert_eq!(event_fields(&compacted.events, "compacted", "summarised"), [json!(4)]);
    assert_has(&compacted.warnings(), "Set its context window");

    let earlier = server.requests().len();
    assert!(prompt(&server, &session, "Shibboleth ".repeat(700)).await.end.is_err());
    assert!(!server.requests()[earlier..].iter().any(|request| is_summary(&request.body)));
    prompt(&server, &session, "Never mind.").await.accepted();
}

#[tokio::test]
async fn a_first_prompt_that_is_too_long_does_not_fail_the_next() {
    let server = refusing(|body| (body.to_string().len() > 10_000).then(unknown));
    let session = spawn(&server);
    assert!(prompt(&server, &session, long_prompt("first")).await.end.is_err());
    prompt(&server, &session, "Never mind.").await.accepted();
}

#[tokio::test]
async fn an_overflow_that_was_blamed_on_images_gives_them_back_with_the_compaction() {
    let server = refusing(|body| {
        let size = body.to_string().len() + 10_000 * image_widths(body).len();
        (size > 30_000).then(unknown)
    });
    let session = spawn(&server);
    prompt(&server, &session, with_image(5)).await.accepted();
    prompt(&server, &session, long_prompt("first")).await.accepted();
    let blamed = prompt(&server, &session, long_prompt("second")).await;
    assert_has(&blamed.warnings(), "without images");

    prompt(&server, &session, long_prompt("third")).await.accepted();
    assert_eq!(image_widths(prompt(&server, &session, with_image(6)).await.accepted()), [6]);
}

#[tokio::test]
async fn a_model_that_always_fails_is_not_paid_for_summaries_in_every_turn() {
    let server = refusing(|body| (!is_summary(body)).then(unknown));
    let fallback = ScriptedModel::from_fn(|_| Turn::text("From the fallback."));
    let model = DynModel::new(server.openai().build().unwrap()).fallback(fallback);
    let session = Agent::builder(model).build().unwrap().spawn();
    for word in ["first", "second", "third"] {
        prompt(&server, &session, long_prompt(word)).await.end.unwrap();
    }
    assert_eq!(server.requests().len(), 3);
}
