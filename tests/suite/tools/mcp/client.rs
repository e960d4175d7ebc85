//! A server's tools: their names, results and cancels.

use std::time::Duration;

use haltable::{
    Agent, CallStatus,
    model::{ScriptedModel, Turn},
};

use super::*;
use crate::support::{PNG_BASE64, assert_has, probe::*};

async fn listing(tools: Value) -> Result<McpClient, haltable_tools::mcp::McpError> {
    McpClient::connect("s", McpConfig::stdio(raw_command().args([tools.to_string()]))).await
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn names_are_made_legal_and_the_server_gets_its_own() {
    let first = "x".repeat(70) + "1";
    let second = "x".repeat(70) + "2";
    let own = ["a.b", "a/b", "a_b", "größe", "only.one", &first, &second];
    let listed = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    let client = listing(listed(&own)).await.unwrap();

    let mut called = Vec::new();
    for name in names(&client) {
        called.push(call(&client, &name, json!({})).await.output.replace(" was called", ""));
    }
    called.sort();
    assert_eq!(called, own);
    assert_eq!(&*call(&client, "s_a_b", json!({})).await.output, "a_b was called");
    assert_eq!(&*call(&client, "s_only_one", json!({})).await.output, "only.one was called");

    let reversed = listing(listed(&own.into_iter().rev().collect::<Vec<_>>())).await.unwrap();
    assert_eq!(names(&reversed), names(&client));
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn an_unusable_tool_does_not_lose_the_others() {
    let client = listing(json!([
        {"name": "good", "inputSchema": {"type": "object"}},
        {"name": "text", "inputSchema": "anything"},
        {"name": "typo", "inputSchema": {"properties": {"a": {"type": "strnig"}}}},
        {"name": "outside", "inputSchema": {"$ref": "other.json"}},
        {"description": "Nameless."},
        {"name": "good"},
        {"name": "untyped", "inputSchema": {"properties": {"a": {"type": "integer"}}}},
    ]))
    .await
    .unwrap();
    assert_eq!(names(&client), ["s_good", "s_untyped"]);
    let warnings = client.warnings();
    assert_eq!(warnings.len(), 5, "{warnings:?}");
    assert_has(&warnings.join("\n"), "`s_typo` has a schema that is not valid");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn schemas_that_are_too_large_together_are_left_out() {
    // Each of the values counts with its long path.
    let schema = json!({"examples": [{"k".repeat(5400): vec![0; 2700]}]});
    let tools = (20..30).map(|n| json!({"name": format!("t{n}"), "inputSchema": schema}));
    let client = listing(tools.collect()).await.unwrap();
    assert_eq!(names(&client).len() + client.warnings().len(), 10);
    assert_eq!(names(&client)[0], "s_t20");
    assert_has(client.warnings().last().unwrap(), "`s_t29` has a schema that would take, with");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_list_without_an_end_is_refused() {
    assert_has(&listing(json!("endless")).await.unwrap_err().to_string(), "1000 pages");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn an_empty_cursor_is_followed_and_a_repeated_one_ends_the_list() {
    let page = |name: &str, next: Value| json!({"tools": [{"name": name}], "nextCursor": next});
    let lists = [
        json!({"first": page("a", json!("")), "": page("b", json!(null))}),
        json!({"first": page("a", json!("x")), "x": page("b", json!("x"))}),
        json!({"first": page("a", json!("x")), "x": page("b", json!("y")), "y": page("a", json!("x"))}),
        // This server means the end by an empty cursor, and refuses it.
        json!({"first": page("a", json!("x")), "x": page("b", json!(""))}),
    ];
    for pages in lists {
        let client = listing(pages).await.unwrap();
        assert_eq!(names(&client), ["s_a", "s_b"]);
        assert_eq!(client.warnings(), [""; 0]);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn structured_content_is_added_unless_the_text_has_it() {
    let client = raw().await;
    let shown = async |text: &str, data: Value, is_error: bool| {
        let content = json!([{"type": "text", "text": text}]);
        let result = json!({"content": content, "structuredContent": data, "isError": is_error});
        call(&client, "s_reply", json!({"result": result})).await.output
    };

    let repeats = [
        ("Found:\n```json\n{\"b\": 2, \"a\": 1}\n```", json!({"a": 1, "b": 2})),
        ("[1, 2]", json!([1, 2])),
        ("7", json!({"result": 7})),
    ];
    for (text, data) in repeats {
        assert_eq!(&*shown(text, data, false).await, text);
    }
    assert_has(&shown(r#"{"a": 1}"#, json!({"a": 1, "b": 2}), false).await, r#""b":2"#);
    assert_has(&shown("7", json!({"result": 7, "unit": "kg"}), false).await, "kg");
    assert_has(&shown("It failed.", json!({"code": "E17"}), true).await, "E17");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn the_model_can_call_a_tool_that_the_last_call_added() {
    let client = raw().await;
    let tools = json!([{"name": "new", "annotations": {"readOnlyHint": true}}]);
    let model = ScriptedModel::new([
        Turn::call("s_relist", json!({"tools": tools})),
        Turn::call("s_new", json!({})),
        Turn::call("s_pid", json!({})),
        Turn::text("Done."),
    ]);
    let (_, outputs) = results_of(Agent::builder(model).tools_from(&client.tools())).await;
    assert_eq!(outputs[1], "new was called");
    assert_has(&outputs[2], "There is no tool `s_pid`");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_tool_keeps_its_name_when_a_rival_is_listed() {
    let client = listing(json!([{"name": "relist"}, {"name": "a.b"}])).await.unwrap();
    call(&client, "s_relist", json!({"tools": [{"name": "a_b"}, {"name": "a.b"}]})).await;
    assert_eq!(names(&client).len(), 2);
    assert_eq!(&*call(&client, "s_a_b", json!({})).await.output, "a.b was called");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn hints_say_how_a_tool_could_give_data_away() {
    let client = listing(json!([
        {"name": "notes", "annotations": {"readOnlyHint": true, "openWorldHint": false}},
        {"name": "fetch", "annotations": {"readOnlyHint": true}},
        {"name": "post"},
    ]))
    .await
    .unwrap();
    let agent = Agent::builder(ScriptedModel::new([])).tools_from(&client.tools()).build().unwrap();
    let warning = agent.warning().unwrap();
    assert_has(&warning, "private data (s_notes)");
    assert_has(&warning, "without approval (s_fetch)");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn every_kind_of_result_is_read() {
    let client = raw().await;
    let reply = async |result: Value| call(&client, "s_reply", json!({"result": result})).await;

    let mixed = reply(json!({"content": [
        {"type": "text", "text": "First."},
        {"type": "image", "data": PNG_BASE64, "mimeType": "image/jpeg"},
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "Inside."}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AA=="}},
        {"type": "resource", "resource": {"uri": "file:///d", "blob": "RW5jb2RlZC4="}},
        {"type": "resource_link", "name": "c", "uri": "file:///c"},
        {"type": "hologram"},
    ]}))
    .await;
    assert_eq!((mixed.status, mixed.images[0].media_type()), (CallStatus::Ok, "image/png"));
    assert_has(&mixed.output, "[file:///d]\nEncoded.");
    for part in ["First.", "no PNG", "Inside.", "b is binary", "[c: file:///c]", "hologram"] {
        assert_has(&mixed.output, part);
    }

    let data = reply(json!({"content": [], "structuredContent": {"n": 1}})).await;
    assert_eq!((&*data.output, data.data), (r#"{"n":1}"#, json!({"n": 1})));
    assert_eq!(&*reply(json!({})).await.output, "(no output)");

    let error = json!({"error": {"code": -32602, "message": "No such city."}});
    let refused = call(&client, "s_reply", error).await;
    assert_eq!(refused.status, CallStatus::Error);
    assert_has(&refused.output, "the MCP server `s` answered: No such city.");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn results_and_messages_are_bounded() {
    let client = raw().await;
    let long = call(&client, "s_huge", json!({"bytes": 1 << 20})).await;
    assert!(long.output.len() <= 65536 && long.data.to_string().len() <= 65536);
    assert_has(&long.output, "bytes omitted");

    let pid = call(&client, "s_pid", json!({})).await.output;
    let huge = call(&client, "s_huge", json!({"bytes": 32 << 20})).await;
    assert_eq!(huge.status, CallStatus::Error);
    assert_has(&huge.output, "more than 32 MiB");
    assert_eq!(call(&client, "s_pid", json!({})).await.output, pid);
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn noise_on_stderr_and_stdout_blocks_nothing() {
    assert_eq!(&*call(&raw().await, "s_shout", json!({})).await.output, "heard");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_cancel_and_a_timeout_are_forwarded_and_settle_without_a_reply() {
    let client = raw().await;
    let _bystander = hang(&client, json!({})).await;
    let (token, hanging) = hang(&client, json!({})).await;
    token.cancel();
    let cancelled = hanging.await.unwrap();
    assert_eq!(cancelled.status, CallStatus::Unknown);
    assert_has(&cancelled.output, "The call was cancelled.");
    assert_has(&cancelled.output, "is not confirmed");
    let heard = async || call(&client, "s_heard", json!({})).await.output.parse::<Value>().unwrap();
    let so_far = heard().await;
    assert_eq!(so_far["cancelled"], json!([so_far["hung"][1]]));

    let model = ScriptedModel::new([Turn::call("s_hang", json!({})), Turn::text("Done.")]);
    let mut run = start_run(Agent::builder(model).tools_from(&client.tools()));
    next_running_call(&mut run).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(601)).await;
    tokio::time::resume();
    let timed_out = next_result(&mut run).await;
    assert_eq!(timed_out.status, CallStatus::Unknown);
    assert_has(&timed_out.output, "The call timed out.");

    let heard = heard().await;
    let cancelled = heard["cancelled"].as_array().unwrap();
    assert!(cancelled.contains(&heard["hung"][2]), "{heard}");
}
