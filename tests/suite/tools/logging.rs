//! Each tool logs its operations, and none of what they handle.

use std::{fs, sync::Arc};

use haltable::{
    Decision, DynTool, ExecuteContext, model::ScriptedModel, process::Command, tool::IntoTool,
};
use haltable_tools::{
    bash::BashTool,
    browser::{Browser, Extraction, FakeBrowser, Observation, Policy},
    computer::{ComputerTool, X11Computer},
    database::DatabaseTool,
    disk::DiskTool,
    doc::DocTool,
    eval::EvalTool,
    mcp::{McpClient, McpConfig},
};
use serde_json::{Value, json};
use tracing::Level;

use crate::support::{mcp::fixture, program::*};

/// Makes a call, and returns the fields of the operations that it logs.
async fn logged(tool: &DynTool, arguments: Value) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    // With only one subscriber, tracing takes other tests' threads' lack of one for everyone's.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    let subscriber = tracing_subscriber::fmt()
        .json()
        .with_max_level(Level::DEBUG)
        .with_writer(Arc::new(file.reopen().unwrap()));
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    let cx = ExecuteContext::default().with_approver(async |_| Decision::Approve);
    tool.call_with(arguments, &cx).await;

    let mut operations = Vec::new();
    for line in fs::read_to_string(file.path()).unwrap().lines() {
        let mut event: Value = serde_json::from_str(line).unwrap();
        if event["target"] == "haltable_tools::operation" {
            assert_eq!(event["level"], "DEBUG");
            let fields = event["fields"].as_object_mut().unwrap();
            assert_eq!(fields.remove("tool").unwrap(), tool.name());
            for name in ["message", "call", "duration_ms"] {
                fields.remove(name).unwrap();
            }
            operations.push(event["fields"].take());
        }
    }
    operations
}

fn built(tool: impl IntoTool) -> DynTool {
    tool.into_tool().unwrap()
}

#[tokio::test]
async fn the_tools_for_files_code_and_sql_log_no_contents() {
    let folder = tempfile::tempdir().unwrap();
    let disk = built(DiskTool::new(folder.path()));
    let doc = built(DocTool::new(folder.path()));
    let eval = built(EvalTool::new(folder.path()));
    let bash = built(BashTool::new());
    let database = built(DatabaseTool::sqlite(":memory:"));
    for (tool, arguments, expected) in [
        (
            &disk,
            json!({"action": "file_create", "path": "a", "text": "private"}),
            json!([{"action": "file_create", "path": "a", "outcome": "ok"}]),
        ),
        (
            &disk,
            json!({"action": "file_move", "path": "b", "destination": "c"}),
            json!([{"action": "file_move", "path": "b", "destination": "c", "outcome": "error"}]),
        ),
        (
            &doc,
            json!({"action": "text_read", "path": "a"}),
            json!([{"action": "text_read", "path": "a", "outcome": "ok"}]),
        ),
        (
            &eval,
            json!({"action": "shell", "code": "echo private; exit 3"}),
            json!([{"action": "shell", "exit_code": 3, "outcome": "ok"}]),
        ),
        (
            &eval,
            json!({"action": "shell", "code": "sleep 600", "timeout": 0.2}),
            json!([{"action": "shell", "outcome": "stopped"}]),
        ),
        (
            &bash,
            json!({"commands": "echo private"}),
            json!([{"action": "script", "exit_code": 0, "outcome": "ok"}]),
        ),
        (
            &database,
            json!({"statements": ["SELECT 'private'", "SELECT private", "SELECT 3"]}),
            json!([
                {"action": "statement", "statement": 1, "outcome": "ok"},
                {"action": "statement", "statement": 2, "outcome": "error"},
            ]),
        ),
    ] {
        assert_eq!(json!(logged(tool, arguments).await), expected);
    }
}

#[tokio::test]
async fn the_browser_logs_only_the_host_and_the_computer_not_what_it_types() {
    let url = "https://shop.example/private?key=private";
    let driver = FakeBrowser::new().page(url, Observation::new("private"));
    let browser = Browser::new(driver, Policy::builder().allow("shop.example").build().unwrap());
    let extraction = Extraction::new(json!({"type": "object"}), ScriptedModel::new([])).unwrap();
    let steps = json!([{"action": "click", "selector": "#private"}]);
    for (tool, arguments, action, outcome) in [
        (built(browser.browser_tool()), json!({"action": "visit", "url": url}), "visit", "ok"),
        (built(browser.inspect_tool()), json!({"url": url}), "inspect", "ok"),
        (built(browser.extract_tool(extraction)), json!({"url": url}), "extract", "error"),
        (
            built(browser.act_tool(async |_, _| None)),
            json!({"url": url, "steps": steps}),
            "act",
            "error",
        ),
    ] {
        let expected = json!({"action": action, "host": "shop.example", "outcome": outcome});
        assert_eq!(logged(&tool, arguments).await, [expected]);
    }

    let computer = built(ComputerTool::with_driver(X11Computer::new().display("no display")));
    let typed = logged(&computer, json!({"action": "type", "text": "private"})).await;
    assert_eq!(typed, [json!({"action": "type", "outcome": "error"})]);
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn an_mcp_tool_logs_its_server_and_its_name_there() {
    let tools = json!([{"name": "a.b"}]).to_string();
    let server = Command::new("python3").args([fixture("raw_server.py")]).args([tools]);
    let client = McpClient::connect("s", McpConfig::stdio(server)).await.unwrap();
    let operations = logged(&client.tools().get("s_a_b").unwrap(), json!({})).await;
    assert_eq!(operations, [json!({"action": "a.b", "server": "s", "outcome": "ok"})]);
}

#[test]
fn the_command_does_not_log_operations() {
    let home = TestHome::new();
    let log = home.path().join("log");
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"exec "$0" mcp 2>"$1""#]).arg(built_binary("haltable")).arg(&log);
    command.current_dir(home.root()).env("HOME", home.path()).env_remove("XDG_CONFIG_HOME");

    let mut server = PipedChild::start(command);
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    server.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}));
    server.line();
    server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let list = json!({"name": "disk_tool", "arguments": {"action": "directory_list", "path": "."}});
    server.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": list}));
    let answer: Value = serde_json::from_str(&server.line()).unwrap();
    server.program.finish();

    assert_eq!(answer["result"]["isError"], false, "{answer}");
    assert_eq!(fs::read_to_string(log).unwrap(), "");
}
