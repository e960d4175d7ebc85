//! The client, against a server on the official SDK.

use haltable::{CallStatus, tool::Chunk, tool::Progress};

use super::*;
use crate::support::{KEY, PNG_BASE64, TEST_TIMEOUT, assert_has, program::PipedChild};

pub async fn over_stdio(args: &[&str]) -> McpClient {
    let command = Command::new(sdk_python()).args([fixture("sdk_server.py")]).args(args);
    McpClient::connect("s", McpConfig::stdio(command).startup_timeout(TEST_TIMEOUT)).await.unwrap()
}

pub async fn over_http(args: &[&str]) -> (McpClient, PipedChild) {
    let (server, url) = sdk_over_http(args);
    let entry = json!({"url": format!("{url}?key={KEY}"), "headers": {"X-Team": "blue"}});
    let config = McpConfig::from_json(&entry).unwrap().unwrap();
    (McpClient::connect("s", config).await.unwrap(), server)
}

/// Connects in each way that there is: over stdio and HTTP, with and without the handshake.
pub async fn every_way() -> [(McpClient, Option<PipedChild>); 4] {
    let (old, new, old_http, new_http) = tokio::join!(
        over_stdio(&[]),
        over_stdio(&["modern"]),
        over_http(&[]),
        over_http(&["modern"])
    );
    [(old, None), (new, None), (old_http.0, Some(old_http.1)), (new_http.0, Some(new_http.1))]
}

async fn assert_structured_content_is_shown_once(client: &McpClient) {
    let sum = call(client, "s_add", json!({"a": 2, "b": 3})).await;
    assert_eq!(sum.output.parse::<Value>().unwrap(), json!({"total": 5}));
    assert_eq!(&*call(client, "s_colours", json!({})).await.output, "red\ngreen");
    assert_eq!(
        &*call(client, "s_find", json!({})).await.output,
        "Found 1 order.\n[menu: notes://menu] Today's food.\n\
         [Structured content from the MCP server `s`]\n{\"id\":4471}"
    );
}

async fn assert_calls_work(client: &McpClient) {
    let add = client.tools().get("s_add").unwrap();
    assert_eq!(add.description(), "Adds two numbers.");
    assert_eq!(add.call(json!({"a": 2, "b": "3"})).await.data, json!({"total": 5}));
    assert_has(&add.call(json!({"a": 2})).await.output, "Invalid arguments for s_add");

    let failed = call(client, "s_fail", json!({})).await;
    assert_eq!(failed.status, CallStatus::Error);
    assert_has(&failed.output, "The disk is full.");

    let mut draw = client.tools().get("s_draw").unwrap().execution(json!({})).unwrap();
    let mut output = draw.output();
    let drawn = draw.run().await;
    assert_eq!((&*drawn.output, drawn.images[0].base64()), ("A picture.", PNG_BASE64));
    for (message, percent) in [("step 1", 25), ("step 2", 50), ("step 4", 100)] {
        assert_eq!(
            output.next().await,
            Some(Chunk::Progress(Progress::new(message).percent(percent)))
        );
    }
}

async fn assert_a_cancel_arrives(client: &McpClient) {
    let (token, hanging) = hang(client, json!({"name": "a"})).await;
    token.cancel();
    assert_eq!(hanging.await.unwrap().status, CallStatus::Unknown);
    let stopped = call(client, "s_wait_until_stopped", json!({"name": "a"}));
    assert_eq!(&*tokio::time::timeout(TEST_TIMEOUT, stopped).await.unwrap().output, "stopped");
}

async fn assert_the_list_is_followed(client: &McpClient) {
    let unapproved = client.tools().get("s_grow").unwrap().call(json!({})).await;
    assert_eq!(unapproved.status, CallStatus::Denied);
    assert_eq!(&*call(client, "s_grow", json!({})).await.output, "grown");
    // The news may come on another stream than the result, and a registry has no event to wait on.
    let listed = async {
        while client.tools().get("s_grown").is_err() {
            call(client, "s_add", json!({"a": 0, "b": 0})).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, listed).await.unwrap();
    assert!(client.tools().get("s_fail").is_err());
    assert_eq!(&*call(client, "s_grown", json!({})).await.output, "new");
}

async fn assert_all_works(client: &McpClient) {
    assert_calls_work(client).await;
    assert_structured_content_is_shown_once(client).await;
    assert_a_cancel_arrives(client).await;
    assert_the_list_is_followed(client).await;
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn over_stdio_all_works_and_a_dead_server_comes_back() {
    let client = over_stdio(&[]).await;
    assert_all_works(&client).await;
    assert_has(&call(&client, "s_die", json!({})).await.output, "exited with code 3");
    assert_eq!(call(&client, "s_add", json!({"a": 1, "b": 1})).await.data["total"], 2);
    assert!(client.tools().get("s_grown").is_err());
    client.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn over_http_all_works_and_a_dead_server_is_reported() {
    let (client, mut server) = over_http(&[]).await;
    assert_all_works(&client).await;
    assert_eq!(&*call(&client, "s_header", json!({"name": "x-team"})).await.output, "blue");

    assert_eq!(call(&client, "s_die", json!({})).await.status, CallStatus::Unknown);
    assert_eq!(server.program.finish(), Some(3));
    let later = call(&client, "s_add", json!({"a": 1, "b": 1})).await;
    assert_eq!(later.status, CallStatus::Error);
    assert_has(&later.output, "cannot be reached");
    assert!(!later.output.contains(KEY));
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_server_without_the_handshake_works_over_stdio() {
    let client = over_stdio(&["modern"]).await;
    assert_all_works(&client).await;
    client.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_server_without_the_handshake_works_over_http() {
    let (client, _server) = over_http(&["modern"]).await;
    assert_all_works(&client).await;
    client.close().await;
}
