//! The server in the revision 2026-07-28, where a call asks for approval by `input_required`.

use std::time::Duration;

use haltable::{
    Agent, DynTool, Rule,
    model::{ScriptedModel, Turn},
    tool::Arguments,
};
use haltable_tools::mcp::McpServer;

use super::{
    server::{Pipe, text},
    *,
};
use crate::support::{assert_has, probe::*};

/// A request to call a tool, from a client that can ask its user.
pub fn stateless_call(tool: &str, arguments: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    });
    let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
}

/// The request again, with the state of `asked` and a yes to each of its questions.
pub fn approving(request: &Value, asked: &Value) -> Value {
    let mut retry = request.clone();
    retry["id"] = json!(fastrand::u32(2..));
    retry["params"]["requestState"] = asked["result"]["requestState"].clone();
    for key in asked["result"]["inputRequests"].as_object().unwrap().keys() {
        retry["params"]["inputResponses"][key] =
            json!({"action": "accept", "content": {"approve": true}});
    }
    retry
}

impl Pipe {
    async fn exchange(&mut self, request: &Value) -> Value {
        self.send(request.clone()).await;
        self.reply().await
    }
}

fn probe_server() -> (Pipe, Log) {
    let (agent, _, log) = probe_agent(json!([]));
    (Pipe::open(McpServer::new().tools(agent.build().unwrap().toolbox())), log)
}

#[tokio::test]
async fn an_approval_cannot_be_forged_moved_to_another_call_or_used_twice() {
    let (mut client, log) = probe_server();
    let request = stateless_call("probe", json!({"name": "a", "changes": true}));
    let asked = client.exchange(&request).await;
    assert_eq!(asked["result"]["resultType"], "input_required");
    let retry = approving(&request, &asked);
    let with = |pointer: &str, value: Value| {
        let mut changed = retry.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        changed
    };

    let foreign = probe_server().0.exchange(&request).await["result"]["requestState"].take();
    for forged in [
        with("/params/requestState", json!("approved")),
        with("/params/requestState", foreign),
        with("/params/arguments/name", json!("b")),
        with("/params/name", json!("other")),
    ] {
        assert_eq!(client.exchange(&forged).await["error"]["code"], -32602);
    }
    let mut unasked = retry.clone();
    unasked["params"].as_object_mut().unwrap().remove("requestState");
    assert_eq!(client.exchange(&unasked).await["result"]["resultType"], "input_required");
    assert_eq!(log.read(), "");

    // A missing answer is asked for again, and the order of the arguments does not matter.
    let asked = client.exchange(&with("/params/inputResponses", json!({}))).await;
    assert_eq!(client.exchange(&retry).await["error"]["code"], -32602);
    let retry = approving(&stateless_call("probe", json!({"changes": true, "name": "a"})), &asked);
    assert_eq!(text(&client.exchange(&retry).await["result"]), "a");
    assert_eq!(client.exchange(&retry).await["error"]["code"], -32602);
    assert_eq!(log.read(), "+a a");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_its_answer_expires_or_is_cancelled() {
    let (mut client, log) = probe_server();
    let request = stateless_call("probe", json!({"name": "a", "changes": true}));
    for is_cancelled in [true, false] {
        let asked = client.exchange(&request).await;
        if is_cancelled {
            client.cancel(1).await;
        }
        tokio::time::sleep(Duration::from_secs(if is_cancelled { 1 } else { 601 })).await;
        assert_eq!(client.exchange(&approving(&request, &asked)).await["error"]["code"], -32602);
    }
    assert_eq!(log.read(), "");
}

#[tokio::test]
async fn an_agent_goes_on_from_where_it_asked_and_repeats_nothing() {
    for approves_all in [false, true] {
        let turns = ["read", "first", "second"].map(|name| {
            batch(
                "probe",
                json!([{"name": name, "action": if name == "read" { "" } else { "ask" }}]),
            )
        });
        let model = ScriptedModel::new(turns.into_iter().chain([Turn::text("Done.")]));
        let log = Log::default();
        let agent = Agent::builder(model).tool(probe()).value(log.clone());
        let agent = agent.rule(Rule::ask("probe").action("ask").role("manager"));
        let agent = if approves_all { agent.approve_all() } else { agent };
        let mut client =
            Pipe::open(McpServer::new().agent("agent", "Works.", agent.build().unwrap()));

        let request = stateless_call("agent", json!({"task": "Go."}));
        let mut reply = client.exchange(&request).await;
        for name in ["first", "second"] {
            assert_has(&reply["result"]["inputRequests"].to_string(), name);
            assert!(!log.read().contains(name));
            reply = client.exchange(&approving(&request, &reply)).await;
        }
        assert_eq!(text(&reply["result"]), "Done.");
        assert_eq!(log.read(), "+read read +first first +second second");
    }
}

#[tokio::test]
async fn a_client_that_cannot_ask_is_told_so_and_gets_no_question() {
    let (mut client, log) = probe_server();
    let mut request = stateless_call("probe", json!({"changes": true}));
    request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    assert_has(text(&client.exchange(&request).await["result"]), "this client cannot ask");
    assert_eq!(log.read(), "");
}

#[tokio::test]
async fn structured_content_fits_the_output_schema_or_is_left_out() {
    let count = async |args: Arguments| Ok((0..args["to"].as_u64().unwrap()).collect::<Vec<_>>());
    let count =
        DynTool::declare("count", count).parameters(json!({"type": "object"})).output::<Vec<u64>>();
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let agent = Agent::builder(ScriptedModel::new([Turn::text(r#"{"n": 7}"#)]))
        .output_schema(schema.clone());
    let agent = agent.tool(count).max_output_bytes(1024).build().unwrap();
    let mut client =
        Pipe::open(McpServer::new().tools(agent.toolbox()).agent("agent", "Counts.", agent));

    let mut list = stateless_call("", json!({}));
    list["method"] = json!("tools/list");
    let tools = client.exchange(&list).await["result"]["tools"].take();
    assert_eq!(
        (&tools[0]["outputSchema"], &tools[1]["outputSchema"]["type"]),
        (&schema, &json!("array"))
    );

    let mut call = async |tool, arguments| {
        client.exchange(&stateless_call(tool, arguments)).await["result"].take()
    };
    assert_eq!(call("agent", json!({"task": "Go."})).await["structuredContent"], json!({"n": 7}));
    assert_eq!(call("count", json!({"to": 2})).await["structuredContent"], json!([0, 1]));
    let truncated = call("count", json!({"to": 9000})).await;
    let placeholder = json!([{"haltable/omitted": true}]);
    assert_eq!(
        (&truncated["isError"], &truncated["structuredContent"]),
        (&json!(false), &placeholder)
    );
    assert_eq!(tools[1]["outputSchema"]["anyOf"][1], json!({"const": placeholder}));
    assert_has(&truncated["content"].to_string(), "The call has succeeded");
}
