//! What a model is told of a server: its instructions, and tools whose patterns cannot be used.

use std::time::Duration;

use haltable::{
    Agent, CallStatus,
    model::{ScriptedModel, Turn},
    tool::Registry,
};

use super::*;
use crate::support::{assert_has, program::*, server::*};

/// Returns the instructions that a model with these tools is sent.
pub async fn instructions(tools: &Registry) -> String {
    let model = ScriptedModel::from_fn(|request| Turn::text(request.instructions));
    Agent::builder(model).tools_from(tools).build().unwrap().spawn().run("Go.").await.unwrap().text
}

/// The entry of a server whose instructions are in the root's file `advice`.
fn advising(home: &TestHome, advice: &str) -> Value {
    home.write("advice", advice);
    let env = json!({"INSTRUCTIONS": home.root().join("advice"), "TOKEN": "made-up-7731"});
    json!({"command": "python3", "args": [fixture("raw_server.py")], "env": env})
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn each_user_gets_the_instructions_of_their_latest_connection() {
    let home = TestHome::new();
    let config =
        McpConfig::from_json(&advising(&home, "Knock with made-up-7731.")).unwrap().unwrap();
    let client = McpClient::connect_per_user("s", config, Duration::from_secs(300)).await.unwrap();
    let tools = client.tools_for("ann", home.root());
    let first = instructions(&tools).await;
    assert_has(&first, "<server_instructions server=\"s\">\nKnock with");
    assert!(!first.contains("made-up-7731"));

    tools.get("s_die").unwrap().call(json!({"log": home.root().join("log")})).await;
    home.write("advice", "Ring.");
    assert_eq!(tools.get("s_pid").unwrap().call(json!({})).await.status, CallStatus::Ok);
    assert_has(&instructions(&tools).await, "\nRing.\n");
    assert_has(&instructions(&client.tools_for("bob", home.root())).await, "Knock");
    client.close().await;
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn the_command_searches_a_servers_tools_and_a_session_keeps_what_it_found() {
    let home = TestHome::new();
    let mut entry = advising(&home, "Knock.");
    entry["excludeTools"] = json!(["shout"]);
    home.write("mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    let search = call_reply(&[("tool_search", json!({"query": "pid shout"}))]);
    let server = Server::new([search, text_reply("One."), text_reply("Two.")]);

    let options = "--tools none --mcp-config mcp.json --tool-search always --ask s";
    for options in [options.split(' ').collect(), Vec::new()] {
        let args = [&["run", "Go.", "--session", "a"], &options[..]].concat();
        let (code, _, stderr) = run_to_exit(home.haltable_with(&server, &args));
        assert_eq!(code, 0, "{stderr}");

        let tools = server.requests().pop().unwrap().body["tools"].take();
        let names = tools.as_array().unwrap().iter().map(|tool| &tool["function"]["name"]);
        assert_eq!(names.collect::<Vec<_>>(), ["tool_search", "s_pid"]);
        assert_has(&server.last_messages("system")[0], "\nKnock.\n");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_pattern_that_cannot_be_used_is_left_to_the_server() {
    let huge = r"^\p{L}{5000}b$";
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {
            "flagged": {"pattern": "(?i)^a"},
            "checked": {"pattern": "^a"},
            "broken": {"pattern": "(", "description": "A name."},
            "inverted": {"not": {"pattern": r"\p{Nonsense}"}},
            "either": {"oneOf": [{"pattern": huge}, {"pattern": "^x"}]},
        },
        "patternProperties": {"^n(": {"type": "string"}},
        "additionalProperties": false,
    });
    let tools = (10..30).map(|n| json!({"name": format!("t{n}"), "inputSchema": schema}));
    let command = raw_command().args([tools.collect::<Value>().to_string()]);
    let client = McpClient::connect("s", McpConfig::stdio(command)).await.unwrap();
    assert_eq!((names(&client).len(), client.warnings()), (20, Vec::new()));

    let arguments =
        json!({"checked": "a", "broken": "b", "inverted": "c", "either": "x", "n": "d"});
    assert_eq!(call(&client, "s_t29", arguments).await.status, CallStatus::Ok);
    assert_has(&call(&client, "s_t29", json!({"checked": "b"})).await.output, "does not match");
    let tool = client.tools().get("s_t29").unwrap();
    assert_eq!(
        tool.parameters()["properties"]["broken"],
        json!({"description": "A name. It must match ("})
    );
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn an_unusable_pattern_leaves_other_keywords_and_references_working() {
    let apart = json!({"oneOf": [{"const": "a"}, {"const": "b"}], "not": {"const": "b"}});
    let schema = json!({
        "properties": {
            "apart": apart,
            "either": {"oneOf": [{"pattern": "("}, {"const": "x"}]},
            "guarded": {"if": {"pattern": "("}, "then": {"const": "y"}},
            "x": {"$ref": "#/properties/either/oneOf/1"},
            "y": {"$ref": "#/properties/guarded/then"},
            "z": {"$ref": "#/patternProperties/n("},
        },
        "patternProperties": {"n(": {"const": "z"}},
    });
    let command = raw_command().args([json!([{"name": "t", "inputSchema": schema}]).to_string()]);
    let client = McpClient::connect("s", McpConfig::stdio(command)).await.unwrap();
    assert_eq!((names(&client).len(), client.warnings()), (1, Vec::new()));
    let tool = client.tools().get("s_t").unwrap();
    assert_eq!(tool.parameters()["properties"]["apart"], apart);

    let arguments = json!({"either": "x", "guarded": "g", "x": "x", "y": "y", "z": "z"});
    assert_eq!(call(&client, "s_t", arguments).await.status, CallStatus::Ok);
    for arguments in
        [json!({"apart": "b"}), json!({"x": "w"}), json!({"y": "w"}), json!({"z": "w"})]
    {
        assert_ne!(call(&client, "s_t", arguments).await.status, CallStatus::Ok);
    }
}
