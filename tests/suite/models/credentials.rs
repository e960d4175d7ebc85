//! Keys and headers that change, the clouds that need them, and a client of the user's.

use std::{
    future::{pending, ready},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use haltable::{
    Agent, Error, RunStatus,
    model::{
        Anthropic, Credentials,
        CredentialsReason::{self, Needed, Refused},
        Dialect, Model, ModelBuilder, ModelError, ModelErrorKind, OpenAi,
    },
};
use serde_json::json;
use tokio::sync::{Barrier, mpsc};

use crate::support::{KEY, assert_has, probe::*, server::*, socks::SocksProxy};

type Reasons = Arc<Mutex<Vec<CredentialsReason>>>;

fn token(number: usize) -> String {
    format!("rotating-token-{number:04}")
}

/// Credentials whose tokens count up from 1, and why each was asked for.
fn counting() -> (Credentials, Reasons) {
    let reasons = Reasons::default();
    let seen = reasons.clone();
    let credentials = Credentials::key(move |reason| {
        let mut seen = seen.lock().unwrap();
        seen.push(reason);
        ready(Ok::<_, String>(token(seen.len())))
    });
    (credentials, reasons)
}

async fn failure_of(model: ModelBuilder<impl Model>) -> ModelError {
    match start_run(agent_on(model)).await {
        Err(Error::Model(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_refused_key_is_replaced_once_and_every_key_is_masked() {
    let echo = text_reply(&format!("{} {}", token(1), token(2)));
    let refusal = error_reply(401, &format!("{} is wrong.", token(3)));
    let server = Server::new([error_reply(401, "Expired."), echo, refusal.clone(), refusal]);
    let (credentials, reasons) = counting();
    let model = server.openai().credentials(credentials);

    let outcome = start_run(agent_on(model.clone())).await.unwrap();
    assert_eq!(outcome.text, "[secret masked by haltable] [secret masked by haltable]");
    let error = failure_of(model).await;
    assert_eq!(error.kind(), ModelErrorKind::Unauthorized);
    assert!(!format!("{error:?}").contains("rotating"), "{error:?}");

    assert_eq!(*reasons.lock().unwrap(), [Needed, Refused, Refused]);
    let requests = server.requests();
    assert_eq!(requests.len(), 4);
    for (request, number) in requests.iter().zip([1, 2, 2, 3]) {
        assert_has(&request.head, &format!("authorization: bearer {}\r", token(number)));
        assert!(!request.head.contains(KEY) && request.bytes == requests[0].bytes);
    }
}

#[tokio::test]
async fn many_sessions_that_are_refused_at_once_ask_once() {
    const SESSIONS: usize = 20;
    let all_refused = Arc::new(Barrier::new(SESSIONS));
    let answer = async move |headers: axum::http::HeaderMap| {
        if headers["authorization"] == format!("Bearer {}", token(1)) {
            all_refused.wait().await;
            return (axum::http::StatusCode::UNAUTHORIZED, Vec::new());
        }
        (axum::http::StatusCode::OK, text_reply("Done.").body)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await });

    let (credentials, reasons) = counting();
    let model = || OpenAi::builder("m").base_url(&url).credentials(credentials.clone());
    let runs = (0..SESSIONS).map(|_| start_run(agent_on(model())).into_future());
    assert!(join_all(runs).await.iter().all(Result::is_ok));
    assert_eq!(*reasons.lock().unwrap(), [Needed, Refused]);
}

#[tokio::test]
async fn headers_replace_others_and_are_asked_for_again_at_their_age() {
    let server = Server::from_fn(|_| Some(text_reply("Done.")));
    let count = Mutex::new(0);
    let headers = Credentials::headers(move |_| {
        let mut count = count.lock().unwrap();
        *count += 1;
        ready(Ok::<_, String>(vec![("X-Ticket".to_owned(), count.to_string())]))
    });
    for max_age in [Duration::MAX, Duration::MAX, Duration::ZERO] {
        let headers = headers.clone().max_age(max_age);
        let model = server.openai().header("x-ticket", "fixed").credentials(headers);
        start_run(agent_on(model)).await.unwrap();
    }
    for (request, ticket) in server.requests().iter().zip([1, 1, 2]) {
        assert_has(&request.head, &format!("x-ticket: {ticket}\r"));
        assert!(request.head.contains(KEY) && !request.head.contains("fixed"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_gives_no_key_fails_the_request_with_the_cause() {
    async fn panics(_: CredentialsReason) -> Result<String, String> {
        std::panic::resume_unwind(Box::new("no vault"))
    }
    let gives = |key: Result<&str, &'static str>| {
        let key = key.map(String::from);
        Credentials::key(move |_| ready(key.clone()))
    };

    let server = Server::new([]);
    for (credentials, cause) in [
        (gives(Err("please sign in")), "please sign in"),
        (gives(Ok(" ")), "the key is empty"),
        (gives(Ok("two\nlines")), "a line break"),
        (Credentials::key(panics), "panicked: no vault"),
        (Credentials::key(|_| pending::<Result<String, String>>()), "no answer within 30s"),
    ] {
        let error = failure_of(server.openai().credentials(credentials)).await;
        assert_eq!(error.kind(), ModelErrorKind::Unauthorized);
        assert_has(&error.to_string(), cause);
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_cancel_drops_the_function_and_the_next_request_asks_again() {
    let (started, mut calls) = mpsc::unbounded_channel();
    let credentials = Credentials::key(move |_| {
        let (answer, key) = tokio::sync::oneshot::channel::<String>();
        started.send(answer).unwrap();
        key
    });
    let server = Server::new([text_reply("Done.")]);
    let model = server.openai().credentials(credentials).build().unwrap();
    let session = Agent::builder(model).build().unwrap().spawn();

    let run = session.run("Go.");
    let mut answer = calls.recv().await.unwrap();
    session.cancel();
    assert_eq!(run.await.unwrap().status, RunStatus::Cancelled);
    answer.closed().await;

    let run = session.run("Go.");
    calls.recv().await.unwrap().send(token(9)).unwrap();
    assert_eq!(run.await.unwrap().text, "Done.");
}

/// Sends a request with changing credentials to a mock at this path, which first refuses it.
async fn sent_to_cloud(model: ModelBuilder<impl Model>, path: &str, refusal: Response) -> Request {
    let server = Server::new([refusal, error_reply(404, "That is all.")]);
    let model = model.base_url(server.url.replace("/v1", path)).credentials(counting().0);
    assert_eq!(failure_of(model).await.http_status(), Some(404));
    server.requests().remove(1)
}

#[track_caller]
fn assert_sent(request: &Request, path: &str, key_header: &str) {
    assert_has(&request.head, &format!("post {path} http"));
    let with_token: Vec<_> =
        request.head.lines().filter(|line| line.contains("rotating")).collect();
    assert_eq!(with_token, [format!("{key_header} {}", token(2))]);
}

#[tokio::test]
async fn azure_gets_entras_token_as_a_bearer_token() {
    let refusal = || error_reply(401, "Access token is missing, invalid or expired.");
    let gpt = OpenAi::builder("mine").dialect(Dialect::Azure).api_key(KEY);
    let sent = sent_to_cloud(gpt, "/openai/v1", refusal()).await;
    assert_sent(&sent, "/openai/v1/chat/completions", "authorization: bearer");
    assert!(!sent.head.contains("api-key"));

    let claude = Anthropic::builder("mine").dialect(Dialect::Azure);
    let sent = sent_to_cloud(claude, "/anthropic/v1", refusal()).await;
    assert_sent(&sent, "/anthropic/v1/messages", "authorization: bearer");
}

#[tokio::test]
async fn bedrock_gets_a_new_token_when_it_says_that_one_has_expired() {
    let refusal = || Response::raw(403, json!({"Message": "Bearer Token has expired"}).to_string());
    let sent =
        sent_to_cloud(OpenAi::builder("openai.gpt-oss-20b-1:0"), "/openai/v1", refusal()).await;
    assert_sent(&sent, "/openai/v1/chat/completions", "authorization: bearer");

    let claude = Anthropic::builder("us.anthropic.claude-sonnet-4-6");
    let sent = sent_to_cloud(claude, "/anthropic/v1", refusal()).await;
    assert_sent(&sent, "/anthropic/v1/messages", "x-api-key:");
    assert_has(&sent.head, "anthropic-version: 2023-06-01");
    assert_eq!(sent.body["model"], "us.anthropic.claude-sonnet-4-6");
}

#[tokio::test]
async fn vertex_gets_claudes_name_in_the_url_and_its_version_in_the_body() {
    let location = "/v1/projects/mine/locations/global";
    let refusal = || error_reply(401, "Request had invalid authentication credentials.");
    for base in [location.into(), format!("{location}/publishers/anthropic/models/")] {
        let claude = Anthropic::builder("claude-sonnet-4-5@20250929");
        let sent = sent_to_cloud(claude, &base, refusal()).await;
        let model = "publishers/anthropic/models/claude-sonnet-4-5@20250929";
        assert_sent(
            &sent,
            &format!("{location}/{model}:streamrawpredict"),
            "authorization: bearer",
        );
        assert_eq!(sent.body["anthropic_version"], "vertex-2023-10-16");
        assert_eq!((sent.body.get("model"), &sent.body["stream"]), (None, &json!(true)));
    }

    let base = format!("{location}/endpoints/openapi");
    let gemini = OpenAi::builder("google/gemini-2.5-flash");
    let sent = sent_to_cloud(gemini.clone(), &base, refusal()).await;
    assert_sent(&sent, &format!("{base}/chat/completions"), "authorization: bearer");
    assert_eq!(sent.body["model"], "google/gemini-2.5-flash");
    let gemini = gemini.base_url(format!("http://localhost{base}")).build().unwrap();
    assert_eq!(gemini.provider(), "gcp.gemini");
}

#[tokio::test]
async fn the_users_client_is_used_with_its_socks_proxy() {
    let server = Server::new([text_reply("Done.")]);
    let proxy = SocksProxy::to(&server);
    let client = reqwest::Client::builder().proxy(reqwest::Proxy::all(&proxy.url).unwrap());
    let model = server.openai().base_url(&proxy.server_url).http_client(client.build().unwrap());
    assert_eq!(start_run(agent_on(model)).await.unwrap().text, "Done.");
    assert_eq!(proxy.hosts(), ["model.localhost"]);
}
