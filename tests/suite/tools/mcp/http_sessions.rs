//! What ends an HTTP session and what does not, and how a lost stream of changes is renewed.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::pending,
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, stream};
use haltable::CallStatus;
use tokio::time::timeout;

use super::*;
use crate::support::{TEST_TIMEOUT, assert_has};

/// A server whose tools answer with the number of their session.
pub struct Web {
    url: String,
    state: Arc<Mutex<WebState>>,
}

#[derive(Default)]
struct WebState {
    /// It speaks only version 2026-07-28, behind a gateway that refuses others with a bare 400.
    is_modern: bool,
    sessions: usize,
    tools: Vec<Value>,
    resources: Option<usize>,
    /// The status and the body for the next call. In the body, `ID` stands for the request's id.
    trouble: Option<(u16, String)>,
    /// The statuses for the next requests of a stream of changes. Such a stream ends at once. The
    /// one after them stays open, and a tool is added unannounced just before that.
    streams: Option<VecDeque<u16>>,
}

impl Web {
    pub fn new() -> Self {
        Self::start(WebState::default())
    }

    pub fn with_resources(count: usize) -> Self {
        Self::start(WebState { resources: Some(count), ..WebState::default() })
    }

    fn start(state: WebState) -> Self {
        let state =
            Arc::new(Mutex::new(WebState { tools: vec![json!({"name": "echo"})], ..state }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());

        let get = async |State(state): State<Arc<Mutex<WebState>>>| {
            state.lock().unwrap().stream(String::new())
        };
        let router = Router::new().route("/", post(respond).get(get)).with_state(state.clone());
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, state }
    }

    pub fn config(&self) -> McpConfig {
        McpConfig::http(&self.url)
    }

    pub async fn connect(&self) -> McpClient {
        McpClient::connect("s", self.config()).await.unwrap()
    }

    pub fn add_tool(&self, name: &str) {
        self.state.lock().unwrap().tools.push(json!({"name": name}));
    }

    async fn troubled_call(&self, client: &McpClient, status: u16, body: &str) -> CallResult {
        self.state.lock().unwrap().trouble = Some((status, body.into()));
        call(client, "s_echo", json!({})).await
    }
}

impl WebState {
    fn stream(&mut self, events: String) -> Response {
        let Some(streams) = &mut self.streams else { return StatusCode::NOT_FOUND.into_response() };
        let event_stream = [("content-type", "text/event-stream")];
        if let Some(status) = streams.pop_front() {
            return (StatusCode::from_u16(status).unwrap(), event_stream, events).into_response();
        }
        self.tools.push(json!({"name": "added"}));
        let events = stream::iter([Ok::<_, Infallible>(events)]).chain(stream::once(pending()));
        (event_stream, Body::from_stream(events)).into_response()
    }
}

async fn respond(
    State(state): State<Arc<Mutex<WebState>>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let mut web = state.lock().unwrap();
    let mut capabilities = json!({"tools": {"listChanged": web.streams.is_some()}});
    if web.resources.is_some() {
        capabilities["resources"] = json!({});
    }

    let mut result = match request["method"].as_str().unwrap_or_default() {
        "initialize" if web.is_modern => return StatusCode::BAD_REQUEST.into_response(),
        "initialize" => {
            web.sessions += 1;
            let about = json!({"name": "web", "version": "1"});
            let advice = format!("This is session {}.", web.sessions);
            json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": about, "instructions": advice})
        }
        "server/discover" => {
            json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private"})
        }
        "subscriptions/listen" => {
            let meta = json!({"io.modelcontextprotocol/subscriptionId": request["id"]});
            let params = json!({"_meta": meta, "notifications": {"toolsListChanged": true}});
            let method = "notifications/subscriptions/acknowledged";
            let acknowledgement = json!({"jsonrpc": "2.0", "method": method, "params": params});
            return web.stream(format!("data: {acknowledgement}\n\n"));
        }
        "tools/list" => json!({"tools": web.tools}),
        "resources/list" => {
            let start = request["params"]["cursor"].as_str().map_or(0, |at| at.parse().unwrap());
            let end = web.resources.unwrap().min(start + 70);
            let page = (start..end).map(|n| json!({"uri": format!("n:{n}"), "name": "n"}));
            let next = (Some(end) != web.resources).then(|| end.to_string());
            json!({"resources": page.collect::<Value>(), "nextCursor": next})
        }
        "tools/call" => {
            if let Some((status, body)) = web.trouble.take() {
                let body = body.replace("\"ID\"", &request["id"].to_string());
                let json = [("content-type", "application/json")];
                return (StatusCode::from_u16(status).unwrap(), json, body).into_response();
            }
            let session = headers.get("mcp-session-id").map(|id| id.to_str().unwrap());
            json!({"content": [{"type": "text", "text": session.unwrap_or("none")}]})
        }
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        _ => {
            let error = json!({"code": -32601, "message": "No such method."});
            return Json(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}))
                .into_response();
        }
    };
    if web.is_modern {
        result["resultType"] = "complete".into();
    }
    let session = [("mcp-session-id", format!("session-{}", web.sessions))];
    (session, Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})))
        .into_response()
}

fn error(id: Value, code: i32, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}).to_string()
}

#[tokio::test]
async fn a_failed_request_keeps_the_session_and_is_an_error_if_it_was_not_applied() {
    let web = Web::new();
    let client = web.connect().await;
    let not_applied = [302, 401, 403, 405, 408, 409, 413, 415, 422, 429, 501];
    let statuses = not_applied.map(|status| (status, CallStatus::Error));
    let statuses =
        statuses.into_iter().chain([500, 502, 503, 504].map(|n| (n, CallStatus::Unknown)));
    for (status, expected) in statuses {
        for body in [String::new(), error(json!(null), -32000, "Not for this session.")] {
            let result = web.troubled_call(&client, status, &body).await;
            assert_eq!(result.status, expected, "{status} {body}: {}", result.output);
        }
    }

    let about_something_else = [
        (400, error(json!(null), -32700, "Parse error")),
        (400, error(json!("ID"), -32602, "`session` must be a number")),
        (200, error(json!("ID"), -32000, "The browser's session has ended.")),
    ];
    for (status, body) in about_something_else {
        assert_eq!(web.troubled_call(&client, status, &body).await.status, CallStatus::Error);
    }
    assert_has(&web.troubled_call(&client, 413, "Too big.").await.output, "(Too big.); send less");
    assert_eq!(web.troubled_call(&client, 200, "{").await.status, CallStatus::Unknown);
    assert_eq!(&*call(&client, "s_echo", json!({})).await.output, "session-1");
}

#[tokio::test]
async fn an_ended_session_is_replaced_and_its_tools_are_listed_again() {
    let web = Web::new();
    let client = web.connect().await;
    let endings = [
        (404, String::new()),
        (400, "Invalid or missing session ID".into()),
        (400, error(json!(null), -32000, "Bad Request: Server not initialized")),
        (400, error(json!("ID"), -32000, "Bad Request: No valid session ID provided")),
    ];
    for (session, (status, body)) in (2..).zip(endings) {
        web.add_tool(&format!("new{session}"));
        let result = web.troubled_call(&client, status, &body).await;
        assert_eq!(*result.output, format!("session-{session}"));
        assert_eq!(names(&client).len(), session);
    }
}

#[tokio::test]
async fn a_new_session_brings_its_own_capabilities_and_instructions() {
    let web = Web::new();
    let client = web.connect().await;
    web.state.lock().unwrap().resources = Some(1);
    web.troubled_call(&client, 404, "").await;
    assert_eq!(names(&client), ["s_echo", "s_list_resources", "s_read_resource"]);
    assert_eq!(client.resources().await.unwrap().len(), 1);
    assert_has(&offering::instructions(&client.tools()).await, "This is session 2.");
}

#[tokio::test]
async fn a_lost_stream_of_changes_is_renewed_and_the_tools_are_listed_again() {
    let renewed = async |is_modern| {
        let streams = Some([503, 200].into());
        let client =
            Web::start(WebState { is_modern, streams, ..WebState::default() }).connect().await;
        // A registry has no event to wait on.
        while client.tools().get("s_added").is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    timeout(TEST_TIMEOUT, futures::future::join(renewed(false), renewed(true))).await.unwrap();
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn the_sdks_session_outlasts_a_413_and_is_replaced_when_it_is_deleted() {
    let (_server, url) = sdk_over_http(&[]);
    let client = McpClient::connect("s", McpConfig::http(&url)).await.unwrap();
    let header = async |name: String| call(&client, "s_header", json!({"name": name})).await;
    let session = header("mcp-session-id".into()).await.output;

    let too_large = header("x".repeat(5 << 20)).await;
    assert_eq!(too_large.status, CallStatus::Error, "{}", too_large.output);
    assert_eq!(header("mcp-session-id".into()).await.output, session);

    let deleting = reqwest::Client::new().delete(url).header("mcp-session-id", &*session);
    deleting.send().await.unwrap().error_for_status().unwrap();
    let renewed = header("mcp-session-id".into()).await;
    assert!(renewed.status == CallStatus::Ok && renewed.output != session, "{}", renewed.output);
}
