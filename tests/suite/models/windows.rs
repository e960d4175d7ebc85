//! Where a model's context window comes from.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Router, http::StatusCode, routing};
use haltable::{
    Agent, DynTool,
    model::{Anthropic, Deltas, Dialect, DynModel, Model, ModelError, OpenAi, Reply, Request},
    tool::Arguments,
};
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{probe::*, server::*};

const RESULT_BYTES: usize = 50_000;

/// The length to which a large result is cut, which shows the window, in a new session.
async fn result_length(model: &DynModel) -> usize {
    let big = DynTool::declare("big", async |_: Arguments| Ok("x".repeat(RESULT_BYTES)));
    let agent = Agent::builder(model.clone()).tool(big).max_steps(1);
    results_of(agent).await.1[0].len()
}

/// A model whose list of models fails with `status` so many times, and the count of the lists.
async fn flaky(name: &str, status: StatusCode, failures: usize) -> (DynModel, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let list = json!({"data": [{"id": name, "max_model_len": 4000}]}).to_string();
    let list_models = move || {
        let status = if count.fetch_add(1, SeqCst) < failures { status } else { StatusCode::OK };
        std::future::ready((status, list.clone()))
    };
    let reply = async || call_reply(&[("big", no_arguments())]).body;
    let router = Router::new()
        .route("/v1/models", routing::get(list_models))
        .route("/v1/chat/completions", routing::post(reply));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    (OpenAi::builder(name).base_url(url).build().unwrap().into(), asked)
}

#[tokio::test]
async fn a_window_that_could_not_be_asked_for_is_asked_for_again() {
    let (model, asked) = flaky("m", StatusCode::SERVICE_UNAVAILABLE, 1).await;
    assert_eq!(result_length(&model).await, RESULT_BYTES);
    for _ in 0..2 {
        assert!(result_length(&model).await <= 4000);
    }
    assert_eq!(asked.load(SeqCst), 2);
}

#[tokio::test]
async fn a_server_that_does_not_know_is_not_asked_again() {
    let (model, asked) = flaky("m", StatusCode::NOT_FOUND, 1).await;
    for _ in 0..2 {
        assert_eq!(result_length(&model).await, RESULT_BYTES);
    }
    assert_eq!(asked.load(SeqCst), 1);
}

#[tokio::test]
async fn the_table_stands_in_until_the_server_answers_and_the_user_comes_first() {
    let (model, _) = flaky("gpt-4", StatusCode::SERVICE_UNAVAILABLE, 1).await;
    assert!((8000..=8192).contains(&result_length(&model).await));
    assert!(result_length(&model).await <= 4000);
    assert!((9900..=10_000).contains(&result_length(&model.context_window(10_000)).await));
}

/// A model whose server never says how large its window is.
struct Silent(Arc<AtomicUsize>);

impl Model for Silent {
    fn name(&self) -> &str {
        "silent"
    }

    async fn context_window(&self) -> Option<usize> {
        self.0.fetch_add(1, SeqCst);
        std::future::pending().await
    }

    async fn respond(&self, _: Request<'_>, _: &mut Deltas<'_>) -> Result<Reply, ModelError> {
        Ok(Reply::new().with_call("big", no_arguments()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_endpoint_is_asked_only_after_a_backoff() {
    let asked = Arc::new(AtomicUsize::new(0));
    let model = DynModel::new(Silent(asked.clone()));
    for _ in 0..10 {
        result_length(&model).await;
    }
    assert_eq!(asked.load(SeqCst), 2);

    tokio::time::advance(Duration::from_secs(600)).await;
    result_length(&model).await;
    assert_eq!(asked.load(SeqCst), 3);
}

#[tokio::test]
async fn anthropics_list_is_paged_and_an_alias_is_asked_for_by_name() {
    let first = json!({"data": [{"id": "a"}], "has_more": true, "last_id": "a"});
    let second = json!({"data": [{"id": "b", "max_input_tokens": 5000}], "has_more": false});
    let server = Server::new([])
        .with_page("/v1/models", first)
        .with_page("/v1/models?after_id=a", second)
        .with_page("/v1/models/alias", json!({"id": "c", "max_input_tokens": 6000}));

    for (name, window) in [("b", Some(5000)), ("alias", Some(6000)), ("other", None)] {
        let model = Anthropic::builder(name).base_url(&server.url).build().unwrap();
        assert_eq!(model.context_window().await, window, "{name}");
    }
}

#[tokio::test]
async fn the_tables_window_is_what_the_input_may_take() {
    let server = Server::new([]);
    for (name, dialect, window) in [
        ("gpt-5", Dialect::OpenAi, Some(272_000)),
        ("gpt-5", Dialect::Azure, Some(272_000)),
        ("gpt-4o", Dialect::Generic, Some(128_000)),
        ("gpt-4.1", Dialect::OpenAi, Some(1_000_000)),
        ("claude-haiku-4-5", Dialect::Anthropic, Some(200_000)),
        ("gpt-4o", Dialect::Ollama, None),
    ] {
        let model = OpenAi::builder(name).base_url(&server.url).dialect(dialect).build().unwrap();
        assert_eq!(model.context_window().await, window, "{name}");
    }
}
