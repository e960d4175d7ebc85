//! A call ends when its answer comes, however little of that can be read.

use axum::{Json, Router, http::StatusCode, response::IntoResponse, routing::post};
use haltable::CallStatus;
use tokio::{net::TcpListener, time::timeout};

use super::*;
use crate::support::{TEST_TIMEOUT, assert_has};

/// In an answer, `ID` stands for the request's id, and `~` for a byte that is not UTF-8.
fn answer(rest: &str) -> String {
    format!(r#"{{"jsonrpc": "2.0", {rest}}}"#)
}

fn saying(text: &str) -> String {
    answer(&format!(r#""result": {{"content": [{{"type": "text", "text": "{text}"}}]}}, "id": ID"#))
}

/// Answers that are of no use on any transport.
fn useless() -> Vec<String> {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    vec![
        answer(&format!(r#""result": {{"structuredContent": {deep}}}, "id": ID"#)),
        answer(r#""result": {"structuredContent": {"id": 77, "n": NaN}}, "id": ID"#),
        answer(r#""id": ID"#),
        answer(r#""id": ID, "error": "No.""#),
        answer(r#""id": ID, "result": 7"#),
        answer(r#""id": ID, "result": {"content": "Text."}"#),
        answer(r#""id": ID, "result": {"text": "Text."}"#),
        answer(r#""result": {"content": []}"#),
        r#"{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"ty"#.into(),
    ]
}

async fn settled(client: &McpClient, arguments: Value) -> CallResult {
    timeout(TEST_TIMEOUT, call(client, "s_raw", arguments)).await.unwrap()
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn on_stdio_text_is_mended_and_the_rest_fails_only_its_call() {
    let client = raw().await;
    let pid = call(&client, "s_pid", json!({})).await.output;
    let mended =
        settled(&client, json!({"answer": saying(r"\ud83d \ud83d\ude00 \\ud83d ~")})).await;
    assert_eq!(&*mended.output, "\u{fffd} 😀 \\ud83d \u{fffd}");

    let no_id = answer(r#""id": null, "error": {"code": -32700, "message": "Parse error"}"#);
    for answer in useless().into_iter().chain([no_id]) {
        let result = settled(&client, json!({"answer": answer})).await;
        assert_eq!(result.status, CallStatus::Unknown, "{answer:.80}: {}", result.output);
    }
    let logged = format!("{}\n{}", r#"{"level": "warn", "error": "Slow."}"#, saying("Fine."));
    assert_eq!(&*settled(&client, json!({"answer": logged})).await.output, "Fine.");
    assert_eq!(call(&client, "s_pid", json!({})).await.output, pid);
}

/// A server whose one tool answers with the `status`, content `type` and `answer` that it is given.
async fn over_http() -> McpClient {
    async fn respond(Json(request): Json<Value>) -> axum::response::Response {
        let result = match request["method"].as_str().unwrap_or_default() {
            "initialize" => {
                let about = json!({"name": "raw", "version": "1"});
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about})
            }
            "tools/list" => json!({"tools": [{"name": "raw"}]}),
            "tools/call" => {
                let wish = &request["params"]["arguments"];
                let status = StatusCode::from_u16(wish["status"].as_u64().unwrap() as u16).unwrap();
                let body =
                    wish["answer"].as_str().unwrap().replace("ID", &request["id"].to_string());
                let body: Vec<_> =
                    body.bytes().map(|byte| if byte == b'~' { 0xFF } else { byte }).collect();
                return (status, [("content-type", wish["type"].as_str().unwrap())], body)
                    .into_response();
            }
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(respond))).into_future());
    McpClient::connect("s", McpConfig::http(url)).await.unwrap()
}

#[tokio::test]
async fn over_http_whatever_comes_back_settles_the_call() {
    let client = over_http().await;
    let plain = |status: u16, answer: &str| json!({"status": status, "type": "application/json", "answer": answer});
    let stream =
        |events: &str| json!({"status": 200, "type": "text/event-stream", "answer": events});
    let event = |answer: &str| stream(&format!("id: 1\ndata: {answer}\n\n"));

    assert_eq!(settled(&client, plain(200, &saying("~"))).await.status, CallStatus::Unknown);
    for answer in useless().into_iter().chain([saying("Other.").replace("ID", "999")]) {
        for wish in [plain(200, &answer), event(&answer)] {
            let result = settled(&client, wish).await;
            assert_eq!(result.status, CallStatus::Unknown, "{answer:.80}: {}", result.output);
        }
    }
    for id in ["null", "999", r#""server-error""#] {
        let refusal =
            answer(&format!(r#""id": {id}, "error": {{"code": -32000, "message": "Not now."}}"#));
        for wish in [plain(400, &refusal), plain(500, &refusal), event(&refusal)] {
            assert_has(&settled(&client, wish).await.output, "Not now.");
        }
    }
    for wish in [plain(202, ""), stream(""), stream("id: 1\ndata:\n\n")] {
        assert_eq!(settled(&client, wish).await.status, CallStatus::Unknown);
    }
    let mended = settled(&client, event(&saying(r"Cut \ud83d ~"))).await;
    assert_eq!(&*mended.output, "Cut \u{fffd} \u{fffd}");
}
