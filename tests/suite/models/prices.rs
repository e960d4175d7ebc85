//! Where a model's prices come from.

use std::time::Duration;

use haltable::{
    Agent, Limit, Runtime,
    model::{Dialect, DynModel, ModelBuilder, OpenAi, Prices},
};
use serde_json::{Value, json};

use crate::support::{KEY, assert_has, probe::*, server::*};

fn reply_with(usage: Value) -> Response {
    let usage = json!({"choices": [], "usage": usage});
    Response::events([delta(json!({"content": "Done."})), finish("stop"), usage, done()])
}

fn tokens(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output})
}

fn named(name: &str, server: &Server) -> OpenAi {
    OpenAi::builder(name).base_url(&server.url).build().unwrap()
}

/// The cost of a run of one request under a limit, in millionths of a dollar.
async fn cost_of(model: ModelBuilder<OpenAi>, usage: Value) -> f64 {
    let server = Server::new([reply_with(usage)]);
    let agent = agent_on(model.base_url(&server.url)).max_cost(100.0);
    (start_run(agent).await.unwrap().usage.cost.unwrap() * 1e6).round()
}

#[tokio::test]
async fn the_table_prices_caches_and_tiers() {
    let cached = |input: u64, read: u64, written: u64| {
        let details = json!({"cached_tokens": read, "cache_write_tokens": written});
        json!({"prompt_tokens": input, "completion_tokens": 100, "prompt_tokens_details": details})
    };
    let gpt = || OpenAi::builder("gpt-4o");
    let claude = || OpenAi::builder("anthropic/claude-sonnet-4-5");

    assert_eq!(cost_of(gpt(), cached(1000, 400, 0)).await, 1500.0 + 500.0 + 1000.0);
    assert_eq!(cost_of(gpt(), cached(1000, 5000, 0)).await, 1250.0 + 1000.0);
    assert_eq!(
        cost_of(gpt().body_field("service_tier", "priority"), tokens(1000, 0)).await,
        4250.0
    );
    assert_eq!(cost_of(claude(), cached(3000, 1000, 1000)).await, 3000.0 + 300.0 + 3750.0 + 1500.0);
    assert_eq!(cost_of(claude(), tokens(300_000, 100)).await, 1_800_000.0 + 2250.0);

    let for_an_hour = claude().body_field("cache_control", json!({"ttl": "1h"}));
    assert_eq!(cost_of(for_an_hour, cached(1000, 0, 1000)).await, 6000.0 + 1500.0);
}

#[tokio::test]
async fn the_user_comes_before_the_server_and_the_server_before_the_table() {
    let billed = json!({"prompt_tokens": 1000, "completion_tokens": 0, "cost": 0.25});
    let router = || OpenAi::builder("openai/gpt-5").dialect(Dialect::OpenRouter);
    assert_eq!(cost_of(router(), tokens(1000, 0)).await, 1250.0);
    assert_eq!(cost_of(router(), billed.clone()).await, 250_000.0);

    let mut with_own_key = billed.clone();
    with_own_key["is_byok"] = true.into();
    with_own_key["cost_details"] = json!({"upstream_inference_cost": 1});
    assert_eq!(cost_of(router(), with_own_key).await, 1_250_000.0);

    let mut negative = billed.clone();
    negative["cost"] = (-1).into();
    assert_eq!(cost_of(router(), negative).await, 1250.0);

    let server = Server::new([reply_with(billed)]);
    let model = DynModel::new(named("gpt-4o", &server)).prices(Prices::per_million(1000.0, 0.0));
    assert_eq!(start_run(Agent::builder(model).max_cost(9.0)).await.unwrap().usage.cost, Some(1.0));
}

#[tokio::test]
async fn a_run_without_a_limit_on_cost_does_not_use_the_table() {
    let server = Server::new([text_reply("Done.")]);
    let outcome = start_run(Agent::builder(named("gpt-4o", &server))).await.unwrap();
    assert_eq!(outcome.usage.cost, None);
}

#[test]
fn a_price_is_known_only_where_it_holds() {
    let local = "http://127.0.0.1:8000/v1";
    let vertex = "https://aiplatform.googleapis.com/v1/projects/p/locations/global";
    for (url, name, dialect, is_known) in [
        (local, "gpt-4o", None, true),
        (local, "gpt-4o", Some(Dialect::OpenAi), true),
        (local, "deepseek-chat", Some(Dialect::DeepSeek), true),
        ("https://gateway.example/v1", "claude-haiku-4-5", None, true),
        ("https://api.deepseek.com/v1", "deepseek-chat", None, true),
        ("https://api.cerebras.ai/v1", "gpt-oss-120b", None, true),
        ("https://mine.openai.azure.com/openai/v1", "gpt-4o", None, true),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "anthropic.claude-opus-4-7", None, true),
        (vertex, "google/gemini-2.5-flash", None, true),
        (vertex, "claude-sonnet-4-5@20250929", None, true),
        (local, "gpt-4o", Some(Dialect::LlamaCpp), false),
        ("http://localhost:11434/v1", "gpt-4o", None, false),
        (local, "gpt-oss-120b", Some(Dialect::OpenAi), false),
        (local, "deepseek-chat", None, false),
        (local, "qwen3-claude-sonnet-4-5-distill", None, false),
        ("https://gateway.example/v1", "mistral-nemo", None, false),
        ("https://api.openai.com/v1", "gpt-unheard-of", None, false),
    ] {
        // No request is sent. The client only saves loading the system's certificates each time.
        let client = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
        let mut model = OpenAi::builder(name).base_url(url).api_key(KEY).http_client(client);
        if let Some(dialect) = dialect {
            model = model.dialect(dialect);
        }
        let built = agent_on(model).max_cost(1.0).build();
        assert_eq!(built.is_ok(), is_known, "{name} at {url}");
    }
}

#[tokio::test]
async fn fallbacks_and_quotas_use_each_models_own_price() {
    let server =
        Server::new([error_reply(404, "No such model."), reply_with(tokens(1_000_000, 0))]);
    let with_fallback =
        |name| DynModel::new(named("gpt-4o", &server)).fallback(named(name, &server));

    let error = Agent::builder(with_fallback("mine")).max_cost(1.0).build().unwrap_err();
    assert_has(&error.to_string(), "`mine` has no prices");

    let runtime = Runtime::new();
    let quota = runtime.cost_quota("ann", 0.1, Duration::from_secs(3600));
    let session =
        Agent::builder(with_fallback("gpt-4o-mini")).quota(quota).build().unwrap().spawn();
    assert_eq!(session.run("Go.").await.unwrap().usage.cost, Some(0.15));
    assert_eq!(session.run("Go.").await.unwrap().limit, Some(Limit::Cost));
}
