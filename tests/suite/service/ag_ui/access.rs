//! Users, limits and origins.

use haltable_agents::service::Limits;

use super::*;
use crate::support::{
    program::TestHome,
    server::{Server, obey},
};

const ROUTE: &str = "/v1/ag-ui/main";
const APP: &str = "https://app.example.com";

fn hello(thread: &str) -> Value {
    let messages = [json!({"id": "m1", "role": "user", "content": "Hello."})];
    json!({"threadId": thread, "runId": "r1", "messages": messages})
}

async fn preflight(client: &Client, path: &str, origin: &str) -> Answer {
    let request = client.http.request(Method::OPTIONS, format!("{}{path}", client.url));
    let request = request.header("Origin", origin).header("Access-Control-Request-Method", "POST");
    Answer::to(request.header("Access-Control-Request-Headers", "authorization")).await
}

async fn post_from(client: &Client, path: &str, origin: &str) -> Answer {
    Answer::to(client.request(Method::POST, path).header("Origin", origin).json(&hello("t"))).await
}

fn allowed_origin(answer: &Answer) -> Option<&str> {
    answer.headers.get("access-control-allow-origin").map(|origin| origin.to_str().unwrap())
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_thread_is_one_users_with_one_agent() {
    let service = builder(&MemoryStore::default(), prober()).agent("other", "", |_| Ok(prober()));
    let ann = host(service.build().unwrap().router()).await;
    let (mut page, mut bobs) = (FrontEnd::new(&ann), FrontEnd::new(&ann.of("bob")));
    let asked = page.say(json!([{"changes": true}])).await;

    bobs.add(user("Hello."));
    let other = bobs.resume(json!([approved(&asked.interrupts()[0])])).await;
    assert!(other.text() == "Done." && other.session() != asked.session());
    assert_eq!(ann.get(&asked.session()).await.body["status"], "waiting");

    page.path = "/v1/ag-ui/other";
    assert_eq!(page.refused(Value::Null).await.refusal(), (422, "refused"));
    assert_eq!(ann.post("/v1/ag-ui/none", hello("t")).await.refusal(), (404, "not_found"));
    assert_eq!(ann.of("nobody").post(ROUTE, hello("t")).await.status, 401);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn bad_input_is_refused_before_any_stream() {
    let ann = start(prober()).await;
    for (pointer, value) in [
        ("/threadId", json!("")),
        ("/threadId", json!("x".repeat(4097))),
        ("/runId", json!(7)),
        ("/messages/0/role", json!("king")),
        ("/messages/0/content", json!(" ")),
        ("/messages/0/content", json!(7)),
    ] {
        let mut body = hello("t");
        *body.pointer_mut(pointer).unwrap() = value;
        assert_eq!(ann.post(ROUTE, body).await.refusal(), (400, "invalid_request"), "{pointer}");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_users_limits_apply() {
    type Tighten = fn(&mut Limits);
    let cases: [(Tighten, &str); 3] = [
        (|limits| limits.sessions = 1, "too_many_sessions"),
        (|limits| limits.runs = 1, "too_many_runs"),
        (|limits| limits.subscribers = 1, "too_many_subscribers"),
    ];
    for (tighten, code) in cases {
        let mut limits = Limits::default();
        tighten(&mut limits);
        let service = builder(&MemoryStore::default(), prober()).limits(limits);
        let ann = host(service.build().unwrap().router()).await;
        let _open = FrontEnd::new(&ann).begin(json!([{"seconds": 3600}]), "TOOL_CALL_END").await;
        assert_eq!(ann.post(ROUTE, hello("t")).await.refusal(), (429, code));
        assert_eq!(ann.of("bob").post(ROUTE, hello("t")).await.status, 200);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn by_default_only_the_services_own_origin_is_allowed() {
    let ann = start(prober()).await;
    for answer in [preflight(&ann, ROUTE, APP).await, post_from(&ann, ROUTE, "null").await] {
        assert_eq!((answer.status, allowed_origin(&answer)), (403, None));
    }
    assert_eq!(ann.get("/v1/sessions").await.body["sessions"], json!([]));
    assert_eq!(post_from(&ann, ROUTE, &ann.url).await.status, 200);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_allowed_origin_can_use_this_route_of_a_mounted_router() {
    let service =
        builder(&MemoryStore::default(), prober()).allow_origin("HTTPS://App.example.com:443");
    let ann = host(axum::Router::new().nest("/agents", service.build().unwrap().router())).await;
    let route = "/agents/v1/ag-ui/main";

    let asked = preflight(&ann, route, APP).await;
    assert_eq!((asked.status, allowed_origin(&asked)), (204, Some(APP)));
    assert_eq!(asked.headers["access-control-allow-headers"], "authorization");
    for (client, status) in [(ann.clone(), 200), (ann.of("nobody"), 401)] {
        let answer = post_from(&client, route, APP).await;
        assert_eq!((answer.status, allowed_origin(&answer)), (status, Some(APP)));
    }
    assert_eq!(preflight(&ann, route, "https://app.example.com.example.org").await.status, 403);
    assert_eq!(allowed_origin(&preflight(&ann, "/agents/v1/sessions", APP).await), None);

    let error = builder(&MemoryStore::default(), prober()).allow_origin("*").build().unwrap_err();
    assert_has(&error.to_string(), "is no origin");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn the_command_takes_origins_and_serves_the_route() {
    let (home, model) = (TestHome::new(), Server::from_fn(obey));
    let mut command = home.haltable_with(&model, &["serve", "--allow-origin", APP]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);
    let ann = Client::new(&served.address, &token("ann"));
    assert_eq!(preflight(&ann, "/v1/ag-ui/default", APP).await.status, 204);

    let mut page = FrontEnd::at(&ann, "/v1/ag-ui/default");
    let asked = page.say("$ echo $((40+2))").await;
    page.resume(json!([approved(&asked.interrupts()[0])])).await;
    assert_has(page.texts("tool")[0], "42");
}
