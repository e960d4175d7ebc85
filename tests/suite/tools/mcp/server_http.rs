//! The server over streamable HTTP: `haltable mcp --listen`, and the router for an embedder.

use std::{process::Command, time::Duration};

use haltable::{Agent, DynTool, Runtime, model::ScriptedModel, tool::Arguments};
use haltable_agents::service::{McpSettings, Owner, Service, User};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use super::{
    fixture, gone, sdk_python,
    server::{SDK_MODES, initialize, reported_tree, request, shell, text},
    server_stateless::{approving, stateless_call},
};
use crate::support::{
    assert_has,
    program::*,
    server::{Server, text_reply},
    tree::{ProcessTree, TREE_SCRIPT},
};

const ANN: &str = "ann-0123456789abcdef";
const MIA: &str = "mia-0123456789abcdef";

/// Starts `haltable mcp --listen` for Ann and for Mia, who is a manager. Returns it with its URL.
fn listen(home: &TestHome, model: Option<&Server>, options: &str) -> (PipedChild, Site) {
    let users = home.path().join("users.toml");
    let file =
        format!("[users.ann]\ntoken = '{ANN}'\n[users.mia]\ntoken = '{MIA}'\nroles = ['manager']");
    std::fs::write(&users, file).unwrap();
    let args =
        ["mcp", "--listen", "127.0.0.1:0", "--unconfined-eval", "--users", users.to_str().unwrap()];
    let mut command =
        model.map_or_else(|| home.haltable(&args), |model| home.haltable_with(model, &args));
    command.args(options.split_whitespace());
    let server = PipedChild::start(command);
    let url = server.line().strip_prefix("URL: ").unwrap().to_owned();
    (server, Site(url))
}

/// The URL of a server.
struct Site(String);

impl Site {
    fn sdk(&self, token: &str, mode: &str) -> PipedChild {
        let mut command = Command::new(sdk_python());
        command
            .arg(fixture("sdk_client.py"))
            .arg(&self.0)
            .env("MCP_TOKEN", token)
            .env("MCP_MODE", mode);
        PipedChild::start(command)
    }

    fn request(&self, method: Method, token: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client
            .request(method, &self.0)
            .bearer_auth(token)
            .header("accept", "application/json, text/event-stream")
    }

    fn post(&self, token: &str, message: &Value) -> RequestBuilder {
        let request = self.request(Method::POST, token).json(message);
        match message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
            Some(revision) => request
                .header("mcp-protocol-version", revision)
                .header("mcp-method", "tools/call")
                .header("mcp-name", message["params"]["name"].as_str().unwrap()),
            None => request,
        }
    }

    async fn open_session(&self, token: &str) -> String {
        let response = self.post(token, &initialize(json!({}))).send().await.unwrap();
        response.headers()["mcp-session-id"].to_str().unwrap().into()
    }
}

async fn status(request: RequestBuilder) -> StatusCode {
    request.send().await.unwrap().status()
}

/// Returns the last message of the response.
async fn reply(request: RequestBuilder) -> Value {
    let body = request.send().await.unwrap().text().await.unwrap();
    let last = body.lines().rev().find_map(|line| line.strip_prefix("data: "));
    last.unwrap_or(&body).parse().unwrap()
}

/// Starts [`TREE_SCRIPT`], and returns the open response with the script's processes.
async fn start_tree(request: RequestBuilder) -> (Response, ProcessTree) {
    let mut response = request.send().await.unwrap();
    let mut tree = ProcessTree::default();
    while !tree.track(&String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap())) {}
    (response, tree)
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn the_sdk_lists_calls_approves_and_cancels_in_both_revisions() {
    let home = TestHome::new();
    let options =
        "--tools disk,doc,eval,database --database :memory: --ask disk:file_delete@manager";
    let (_server, site) = listen(&home, None, options);
    let yes = json!({"approve": true});

    for ((mode, revision), (name, token)) in SDK_MODES.into_iter().zip([("ann", ANN), ("mia", MIA)])
    {
        let mut client = site.sdk(token, mode);
        let listed = client.event("tools");
        assert_eq!(listed["revision"], revision);
        let hints = |tool: &str| {
            let names = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
            names.map(|name| listed["tools"][tool]["annotations"][name].as_bool().unwrap())
        };
        assert_eq!(hints("doc_tool"), [true, false, true, false]);
        assert_eq!(hints("disk_tool"), [false, true, false, false]);
        assert_eq!(hints("eval_tool"), [false, true, false, true]);
        assert_eq!(listed["tools"]["eval_tool"]["outputSchema"]["type"], "object");

        // The SDK checks structured content against the output schema.
        client.send(
            json!({"call": "eval_tool", "with": shell("echo x >>a; seq 99999"), "form": yes}),
        );
        assert_has(client.event("question")["message"].as_str().unwrap(), "seq 99999");
        assert_eq!(client.event("result")["structuredContent"]["exit_code"], 0);
        assert_eq!(home.read(&format!("{name}/a")).unwrap(), "x\n");
        client.send(json!({"call": "database_tool", "with": {"statements": ["SELECT 42"]}}));
        let rows = client.event("result");
        assert_eq!(
            (&rows["isError"], rows["structuredContent"].is_array()),
            (&json!(false), mode == "auto")
        );

        // The entries of these statements exceed the output limit, so the data misses the schema.
        let statements = vec![format!("SELECT 1 -- {}", "x".repeat(200)); 1000];
        client.send(json!({"call": "database_tool", "with": {"statements": statements}}));
        assert_eq!(client.event("result")["isError"], false);

        client.send(json!({"call": "eval_tool", "with": shell(TREE_SCRIPT), "form": yes}));
        let tree = reported_tree(&client);
        client.send(json!("cancel"));
        tree.wait_until_gone();

        client.send(json!({"call": "disk_tool", "with": {"action": "file_delete", "path": "a"}, "form": yes}));
        let deleted = client.event("result");
        assert_eq!(text(&deleted).contains("the role `manager`"), name == "ann", "{deleted}");
        assert_eq!(home.read(&format!("{name}/a")).is_some(), name == "ann");
        assert_eq!(client.program.finish(), Some(0));
    }
}

#[tokio::test]
async fn a_request_needs_a_token_and_an_allowed_host_and_origin() {
    let home = TestHome::new();
    let options =
        "--allow-origin https://App.test:443 --server-name mcp.test --max-body-bytes 1024";
    let (_server, site) = listen(&home, None, options);
    let hello = initialize(json!({}));
    assert_eq!(status(site.post("0123456789abcdefghij", &hello)).await, 401);
    assert_eq!(status(site.post(ANN, &request(1, "a", json!({"a": "a".repeat(1024)})))).await, 413);

    for (header, value, expected) in [
        ("host", "mcp.test:8443", 200),
        ("host", "localhost", 200),
        ("host", "rebound.test", 403),
        ("host", "localhost.rebound.test", 403),
        ("origin", "https://app.test", 200),
        ("origin", "https://app.test:8443", 403),
        ("origin", "http://app.test", 403),
        ("origin", "http://localhost", 403),
        ("origin", "null", 403),
    ] {
        assert_eq!(status(site.post(ANN, &hello).header(header, value)).await, expected, "{value}");
    }
    let preflight = site.request(Method::OPTIONS, "").header("origin", "https://app.test");
    let preflight =
        preflight.header("access-control-request-headers", "authorization").send().await.unwrap();
    assert_eq!(preflight.status(), 204);
    assert_eq!(preflight.headers()["access-control-allow-headers"], "authorization");

    for (options, expected_error) in [
        (&["--users", "users.toml"][..], "--listen"),
        (&["--listen", "127.0.0.1:0", "--allow-origin", "*"], "is no origin"),
    ] {
        let (code, _, stderr) = run_to_exit(home.haltable(&[&["mcp"], options].concat()));
        assert_eq!(code, 2);
        assert_has(&stderr, expected_error);
    }
}

#[tokio::test]
async fn a_user_has_limits_and_cannot_use_anothers_session_or_approval() {
    let home = TestHome::new();
    let (_server, site) = listen(&home, None, "--max-sessions 1 --max-runs 1");
    let session = site.open_session(ANN).await;
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    for foreign in
        [site.post(MIA, &ping), site.request(Method::GET, MIA), site.request(Method::DELETE, MIA)]
    {
        assert_eq!(status(foreign.header("mcp-session-id", &session)).await, 404);
    }
    assert_eq!(status(site.post(ANN, &initialize(json!({})))).await, 429);
    site.open_session(MIA).await;
    assert_eq!(
        status(site.request(Method::DELETE, ANN).header("mcp-session-id", &session)).await,
        204
    );
    assert_eq!(status(site.post(ANN, &ping).header("mcp-session-id", &session)).await, 404);
    site.open_session(ANN).await;

    let call = stateless_call("eval_tool", shell("echo x >>a"));
    let retry = approving(&call, &reply(site.post(ANN, &call)).await);
    assert_has(text(&reply(site.post(ANN, &call)).await["result"]), "1 calls are open");
    assert_eq!(reply(site.post(MIA, &call)).await["result"]["resultType"], "input_required");
    assert_eq!(reply(site.post(MIA, &retry)).await["error"]["code"], -32602);
    assert_eq!(reply(site.post(ANN, &retry)).await["result"]["isError"], false);
    assert_eq!((home.read("ann/a").as_deref(), home.read("mia/a")), (Some("x\n"), None));
}

#[tokio::test]
async fn a_closed_connection_a_deleted_session_and_a_signal_stop_the_work() {
    let home = TestHome::new();
    let (mut server, site) = listen(&home, None, "--yes --drain-timeout 0.1");
    let mut stateless = stateless_call("eval_tool", shell(TREE_SCRIPT));
    stateless["params"]["_meta"]["progressToken"] = json!(1);
    let (response, tree) = start_tree(site.post(ANN, &stateless)).await;
    drop(response);
    gone(tree).await;

    // In a session a client may come back, so only the end of the session cancels.
    let session = site.open_session(ANN).await;
    let call = site.post(ANN, &request(1, "eval_tool", shell(TREE_SCRIPT)));
    let (_, tree) = start_tree(call.header("mcp-session-id", &session)).await;
    let (response, last_tree) = start_tree(site.post(ANN, &stateless)).await;
    assert_eq!(tree.alive(), 3);
    status(site.request(Method::DELETE, ANN).header("mcp-session-id", &session)).await;
    assert_eq!((tree.alive(), last_tree.alive()), (0, 3));

    server.program.signal(Signal::TERM);
    assert_has(&response.text().await.unwrap(), "was cancelled");
    assert_eq!((server.program.finish(), last_tree.alive()), (Some(0), 0));
}

#[tokio::test]
async fn an_agent_draws_on_its_users_daily_tokens() {
    let home = TestHome::new();
    let model = Server::from_fn(|_| Some(text_reply("Done.")));
    let (_server, site) = listen(&home, Some(&model), "--name helper --max-tokens-a-day 1");
    let call = stateless_call("helper", json!({"task": "Go."}));
    for (token, expected) in [(ANN, "Done."), (ANN, "met a limit"), (MIA, "Done.")] {
        assert_has(text(&reply(site.post(token, &call)).await["result"]), expected);
    }
}

#[tokio::test]
async fn an_embedder_mounts_it_and_idle_state_is_closed() {
    let (closed, mut closings) = mpsc::unbounded_channel();
    let whose = async |_: Arguments, cx: haltable::ExecuteContext| {
        Ok(cx.value::<Owner>().unwrap().name.clone())
    };
    let whose = DynTool::declare("whose", whose).on_session_end(move |state| {
        let _ = closed.send(state);
        async {}
    });
    let agent = Agent::builder(ScriptedModel::new([])).tool(whose);
    let mut settings = McpSettings::default();
    (settings.offers_tools, settings.idle_timeout) = (true, Duration::from_secs(1));
    let mcp = Service::builder(Runtime::new())
        .agent("a", "", move |_| Ok(agent.clone()))
        .build_mcp(settings)
        .unwrap();
    let app =
        axum::Router::new().nest("/ours", mcp.router().layer(axum::Extension(User::new("zoe"))));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = Site(format!("http://{}/ours/mcp", listener.local_addr().unwrap()));
    tokio::spawn(async move { axum::serve(listener, app).await });

    assert_eq!(
        text(&reply(site.post("", &stateless_call("whose", json!({})))).await["result"]),
        "zoe"
    );
    let sessionless = closings.recv().await.unwrap();

    let session = site.open_session("").await;
    let call = || site.post("", &request(1, "whose", json!({}))).header("mcp-session-id", &session);
    assert_eq!(text(&reply(call()).await["result"]), "zoe");
    while closings.recv().await.unwrap() == sessionless {}
    assert_eq!(status(call()).await, 404);

    mcp.drain(Duration::ZERO).await;
    assert_eq!(status(call()).await, 503);
}
