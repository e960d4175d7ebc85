//! The server, against a client on the official SDK and one that is only a pipe.

use std::time::Duration;

use haltable::{
    Agent, AgentBuilder, DynTool, Image, Rule,
    model::{ScriptedModel, Turn},
    tool::{Arguments, Output, Progress},
};
use haltable_tools::{
    eval::EvalTool,
    mcp::{McpError, McpServer},
};
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    net::UnixListener,
    time::timeout,
};

use super::*;
use crate::support::{
    PNG, PNG_BASE64, TEST_TIMEOUT, assert_has,
    probe::*,
    program::{PipedChild, TestHome, built_binary},
    tree::TREE_SCRIPT,
};

/// The SDK's modes, each with the revision that it leads to.
pub const SDK_MODES: [(&str, &str); 2] = [("legacy", "2025-11-25"), ("auto", "2026-07-28")];

pub fn shell(code: &str) -> Value {
    json!({"action": "shell", "code": code})
}

fn coder(turns: impl IntoIterator<Item = Turn>) -> AgentBuilder {
    Agent::builder(ScriptedModel::new(turns)).tool(EvalTool::new(env::temp_dir()))
}

pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

pub fn initialize(capabilities: Value) -> Value {
    let about = json!({"name": "test", "version": "1"});
    let params =
        json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": about});
    json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
}

pub fn request(id: u32, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": id}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

/// A client that writes and reads lines.
pub struct Pipe {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    stop: CancellationToken,
    served: JoinHandle<Result<(), McpError>>,
}

impl Pipe {
    pub fn open(server: McpServer) -> Self {
        let (input, read) = duplex(1 << 16);
        let (write, output) = duplex(1 << 16);
        let stop = CancellationToken::new();
        let served = tokio::spawn(server.serve(read, write, stop.clone()));
        Self { input, output: BufReader::new(output).lines(), stop, served }
    }

    /// Opens a session in one of the revisions that have them.
    async fn to(server: McpServer, capabilities: Value) -> Self {
        let mut pipe = Self::open(server);
        pipe.send(initialize(capabilities)).await;
        assert_eq!(pipe.next().await["result"]["protocolVersion"], "2025-06-18");
        pipe
    }

    pub async fn send(&mut self, message: Value) {
        self.input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn cancel(&mut self, id: u32) {
        let params = json!({"requestId": id});
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}))
            .await;
    }

    async fn next(&mut self) -> Value {
        let line = timeout(TEST_TIMEOUT, self.output.next_line()).await.unwrap();
        serde_json::from_str(&line.unwrap().unwrap()).unwrap()
    }

    /// The next message that is no report of progress.
    pub async fn reply(&mut self) -> Value {
        loop {
            let message = self.next().await;
            if message["method"] != "notifications/progress" {
                return message;
            }
        }
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.send(request(1, tool, arguments)).await;
        self.reply().await
    }

    async fn tree(&mut self) -> ProcessTree {
        let mut tree = ProcessTree::default();
        while !tree.track(self.next().await["params"]["message"].as_str().unwrap()) {}
        tree
    }
}

#[tokio::test]
async fn rules_and_validation_hold_and_a_denial_says_how_to_allow_it() {
    let agent = coder([])
        .rule(Rule::allow("eval_tool").pattern("echo"))
        .rule(Rule::deny("eval_tool").pattern("date"));
    let mut client =
        Pipe::to(McpServer::new().tools(agent.build().unwrap().toolbox()), json!({})).await;

    let allowed = &client.call("eval_tool", shell("echo hi")).await["result"];
    assert_eq!((text(allowed), &allowed["isError"]), ("hi\n", &json!(false)));
    for (arguments, expected_error) in [
        (shell("date"), "A rule forbids"),
        (shell("true"), "start the server with a rule that allows `eval_tool`"),
        (json!({"action": "shell", "cdoe": "true"}), "Did you mean `code`?"),
    ] {
        let refused = &client.call("eval_tool", arguments).await["result"];
        assert_eq!(refused["isError"], true);
        assert_has(text(refused), expected_error);
    }
    assert_eq!(client.call("nothing", json!({})).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_cancel_takes_back_an_open_question() {
    let (agent, _, log) = probe_agent(json!([]));
    let server = McpServer::new().tools(agent.build().unwrap().toolbox());
    let mut client = Pipe::to(server, json!({"elicitation": {}})).await;
    let question = client.call("probe", json!({"name": "a\u{202e}b", "changes": true})).await;
    assert_has(question["params"]["message"].as_str().unwrap(), r#""name": "a\u{202e}b""#);

    client.cancel(1).await;
    assert_eq!(client.next().await["params"]["requestId"], question["id"]);
    let late = json!({"action": "accept", "content": {"approve": true}});
    client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": late})).await;
    client.call("probe", json!({"name": "c"})).await;
    assert_eq!(log.read(), "+c c");
}

#[tokio::test]
async fn a_sub_agents_call_is_put_to_the_client_too() {
    let model = ScriptedModel::new([delegate_to("helper"), Turn::text("All done.")]);
    let helper = probe_sub_agent("helper", json!([{"name": "a", "changes": true}]));
    let log = Log::default();
    let lead = Agent::builder(model).sub_agent(helper).value(log.clone()).build().unwrap();
    let mut client =
        Pipe::to(McpServer::new().agent("lead", "Leads.", lead), json!({"elicitation": {}})).await;

    let question = client.call("lead", json!({"task": "Go."})).await;
    let yes = json!({"action": "accept", "content": {"approve": true}});
    client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": yes})).await;
    assert_eq!((text(&client.reply().await["result"]), &*log.read()), ("All done.", "+a a"));
}

#[tokio::test]
async fn an_agent_that_is_halted_or_given_no_task_is_an_error() {
    let agent = probe_agent(json!([{"name": "Too risky.", "action": "halt"}])).0.build().unwrap();
    let mut client = Pipe::to(McpServer::new().agent("a", "Works.", agent), json!({})).await;
    assert_has(text(&client.call("a", json!({})).await["result"]), "Invalid arguments for a");
    let halted = &client.call("a", json!({"task": "Go."})).await["result"];
    assert_eq!(halted["isError"], true);
    assert_has(text(halted), "The agent was halted.");
}

#[tokio::test]
async fn it_returns_only_when_its_calls_have_ended() {
    let deaf = shell(&format!("trap '' TERM; {TREE_SCRIPT}"));
    for (tool, arguments) in [("eval_tool", deaf.clone()), ("agent", json!({"task": "Go."}))] {
        for by_token in [true, false] {
            let agent = coder([Turn::call("eval_tool", deaf.clone())]).approve_all();
            let agent = agent.grace(Duration::from_millis(200)).build().unwrap();
            let server = McpServer::new().tools(agent.toolbox()).agent("agent", "Works.", agent);
            let mut client = Pipe::to(server, json!({})).await;
            client.send(request(1, tool, arguments.clone())).await;
            let tree = client.tree().await;
            if by_token {
                client.stop.cancel();
            } else {
                client.input.shutdown().await.unwrap();
            }
            client.served.await.unwrap().unwrap();
            assert_eq!(tree.alive(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_call_that_cannot_be_interrupted_and_takes_only_so_many() {
    let (agent, _, log) = probe_agent(json!([]));
    let mut client =
        Pipe::to(McpServer::new().tools(agent.build().unwrap().toolbox()), json!({})).await;
    client
        .send(request(1, "probe", json!({"name": "a", "seconds": 60, "uninterruptible": true})))
        .await;
    client.next().await;
    for id in 2..=257 {
        client.send(request(id, "probe", json!({"seconds": 100}))).await;
    }
    assert_has(text(&client.reply().await["result"]), "256 calls are open");
    client.stop.cancel();
    client.served.await.unwrap().unwrap();
    assert!(log.read().ends_with(" a"));
}

#[tokio::test]
async fn names_must_be_legal_and_unique() {
    let agent = coder([]).build().unwrap();
    for (name, expected_error) in [("eval_tool", "two tools are named"), ("a b", "needs a name")] {
        let server = McpServer::new().tools(agent.toolbox()).agent(name, "Works.", agent.clone());
        let served = server.serve(tokio::io::empty(), tokio::io::sink(), Default::default());
        assert_has(&served.await.unwrap_err().to_string(), expected_error);
    }
}

pub fn sdk_client(server: &[PathBuf]) -> PipedChild {
    sdk_client_in("auto", server)
}

fn sdk_client_in(mode: &str, server: &[PathBuf]) -> PipedChild {
    let mut command = std::process::Command::new(sdk_python());
    command.arg(fixture("sdk_client.py")).args(server).env("MCP_MODE", mode);
    PipedChild::start(command)
}

pub fn reported_tree(client: &PipedChild) -> ProcessTree {
    let mut tree = ProcessTree::default();
    while !tree.track(client.event("progress")["message"].as_str().unwrap()) {}
    tree
}

async fn draw(_: Arguments, cx: ExecuteContext) -> Result<Output, haltable::ToolError> {
    cx.progress(Progress::new("Half done.").percent(50));
    Ok(Output::new(json!({"width": 1})).text("A picture.").image(Image::new(PNG)?))
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn the_sdk_gets_results_is_asked_and_cancels() {
    for (mode, revision) in SDK_MODES {
        get_results_be_asked_and_cancel(mode, revision);
    }
}

fn get_results_be_asked_and_cancel(mode: &str, revision: &str) {
    let home = TestHome::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let socket = home.path().join("socket");
    let agent =
        coder([Turn::call("eval_tool", shell(TREE_SCRIPT))]).tool(DynTool::declare("draw", draw));
    let agent = agent.build().unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let server = McpServer::new().tools(agent.toolbox()).agent("agent", "Works.", agent);
    let served = runtime.spawn(async move {
        let (read, write) = listener.accept().await.unwrap().0.into_split();
        server.serve(read, write, Default::default()).await
    });
    let mut client = sdk_client_in(mode, &[sdk_python(), fixture("relay.py"), socket]);
    let listed = client.event("tools");
    assert_eq!(listed["revision"], revision);
    assert_eq!(listed["tools"]["agent"]["inputSchema"]["required"], json!(["task"]));

    let yes = json!({"approve": true});
    for (tool, arguments) in [("eval_tool", shell(TREE_SCRIPT)), ("agent", json!({"task": "Go."}))]
    {
        client.send(json!({"call": tool, "with": arguments, "form": yes}));
        assert_has(client.event("question")["message"].as_str().unwrap(), "setsid sh");
        let tree = reported_tree(&client);
        assert_eq!(tree.alive(), 3);
        client.send(json!("cancel"));
        tree.wait_until_gone();
    }
    for no in [json!(null), json!({"approve": false})] {
        client.send(json!({"call": "eval_tool", "with": shell("true"), "form": no}));
        assert_has(text(&client.event("result")), "The user did not approve it.");
    }

    client.send(json!({"call": "draw", "with": {}}));
    // The SDK may run its callback after it has given the result.
    let mut seen = [client.line(), client.line()].map(|line| line.parse::<Value>().unwrap());
    seen.sort_by_key(|event| event["type"] == "result");
    let [progress, drawn] = seen;
    assert_eq!((progress["done"].as_f64(), progress["total"].as_f64()), (Some(50.0), Some(100.0)));
    assert_eq!((text(&drawn), &drawn["structuredContent"]), ("A picture.", &json!({"width": 1})));
    assert_eq!(
        drawn["content"][1],
        json!({"type": "image", "data": PNG_BASE64, "mimeType": "image/png"})
    );

    assert_eq!(client.program.finish(), Some(0));
    runtime.block_on(served).unwrap().unwrap();
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn the_example_serves_the_sdk() {
    let mut client = sdk_client(&[built_binary("examples/mcp_server")]);
    client.send(json!({"call": "eval_tool", "with": shell("echo hi")}));
    assert_eq!(text(&client.event("result")), "hi\n");
    client.send(json!({"call": "colleague", "with": {"task": "It crashes."}}));
    assert_eq!(text(&client.event("result")), "It works on my machine.");
    assert_eq!(client.program.finish(), Some(0));
}

#[test]
fn the_example_exits_on_a_signal_while_its_input_is_open() {
    let mut server =
        PipedChild::start(std::process::Command::new(built_binary("examples/mcp_server")));
    server.send(initialize(json!({})));
    assert_has(&server.line(), "haltable");
    server.program.signal(Signal::TERM);
    assert!(server.rest().is_empty());
    assert_eq!(server.program.finish(), Some(0));
}

#[tokio::test]
async fn a_number_arrives_exactly_or_the_call_is_refused() {
    let echo = DynTool::declare("echo", async |args: Arguments| Ok(args["n"].to_string()))
        .parameters(json!({"type": "object"}));
    let toolbox = coder([]).tool(echo).build().unwrap().toolbox();
    let mut client = Pipe::to(McpServer::new().tools(toolbox), json!({})).await;
    for (number, answer) in [
        ("100000000000000000001", "100000000000000000001 cannot be passed on exactly"),
        ("1e400", "1e400 cannot be passed on exactly"),
        ("18446744073709551615", "18446744073709551615"),
    ] {
        let line = request(1, "echo", json!({"n": "N"})).to_string().replace(r#""N""#, number);
        client.input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        let result = &client.reply().await["result"];
        assert_has(text(result), answer);
        assert_eq!(result["isError"], answer != number);
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_read_is_answered() {
    let mut pipe = Pipe::to(McpServer::new(), json!({})).await;
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let long = format!(r#"{{"a": "{}"}}"#, "x".repeat(32 << 20));
    let params: [&[u8]; 6] = [
        br#"{"a": "\ud83d"}"#,
        b"{\"a\": \"\xff\"}",
        b"{\"a\": NaN}",
        b"7",
        deep.as_bytes(),
        long.as_bytes(),
    ];
    for (id, params) in params.into_iter().enumerate() {
        let end = format!(", \"id\": {id}}}\n");
        let line =
            [br#"{"jsonrpc": "2.0", "method": "tools/call", "params": "#, params, end.as_bytes()];
        pipe.input.write_all(&line.concat()).await.unwrap();
        let answer = pipe.next().await;
        assert!(answer["id"] == id && answer["error"].is_object(), "{answer}");
    }
    pipe.input.write_all(b"No JSON.\n").await.unwrap();
    assert_eq!(pipe.next().await["error"]["code"], -32700);
    pipe.send(json!({"jsonrpc": "2.0", "id": "no method"})).await;
    assert_eq!(pipe.next().await["id"], "no method");

    pipe.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": 7})).await;
    pipe.send(json!({"jsonrpc": "2.0", "id": 9, "method": "ping"})).await;
    assert_eq!(pipe.next().await, json!({"jsonrpc": "2.0", "id": 9, "result": {}}));
}
