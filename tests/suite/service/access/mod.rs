//! Tokens, users and roles.

mod confine;
mod mcp;
mod mcp_login;
mod settings;

use axum::{extract::Request, middleware::map_request};
use haltable::{DynTool, ExecuteContext, Rule, store::MemoryStore, tool::Arguments};
use haltable_agents::service::Owner;
use reqwest::Method;
use serde_json::json;

use super::*;
use crate::support::{assert_has, program::*, server::*};

fn approve(call: &Value) -> Value {
    json!({"type": "approve", "call": call["call"]})
}

/// More than 100 seconds need a manager.
fn with_role() -> AgentBuilder {
    prober()
        .rule(Rule::ask("probe").when(|call| call["seconds"].as_u64() > Some(100)).role("manager"))
}

/// Every request about one session.
fn probes(client: &Client, session: &str, call: &Value) -> Vec<reqwest::RequestBuilder> {
    let id = session.rsplit('/').next().unwrap();
    let reads = ["", "/transcript", "/calls", "/events", "/events?prompts=x"]
        .map(|part| format!("{session}{part}"));
    let reads = reads.into_iter().chain([format!("/v1/approvals?session={id}")]);
    let halt = json!({"type": "halt", "call": call["call"], "message": "No."});
    let commands =
        [prompt("Hi."), json!({"type": "cancel"}), approve(call), halt, json!({"type": "dance"})];
    let post = |command| {
        client
            .request(Method::POST, &format!("{session}/commands"))
            .header("Idempotency-Key", "k")
            .json(&command)
    };
    let all = reads.map(|path| client.request(Method::GET, &path)).chain(commands.map(post));
    let stop = client.request(Method::POST, &format!("{session}/stop"));
    let changes = [Method::PATCH, Method::DELETE].map(|method| client.request(method, session));
    all.chain([stop]).chain(changes).collect()
}

#[tokio::test]
async fn without_a_token_nothing_is_answered() {
    let ann = start(prober()).await;
    let session = ann.session().await;
    let stranger = ann.of("eve");
    let lists = [
        "/v1/me",
        "/v1/agents",
        "/v1/sessions",
        "/v1/approvals",
        "/v1/overview",
        "/v1/x",
        "/metrics",
    ];
    let lists = lists.map(|path| stranger.request(Method::GET, path));
    for request in probes(&stranger, &session, &json!({})).into_iter().chain(lists) {
        assert_eq!(Answer::to(request).await.refusal(), (401, "unauthorized"));
    }
    assert_eq!(
        (stranger.get("/healthz").await.status, stranger.get("/readyz").await.status),
        (200, 200)
    );
    assert_eq!(ann.get("/metrics").await.refusal(), (403, "forbidden"));
}

#[tokio::test]
async fn anothers_session_cannot_be_read_commanded_or_told_from_none() {
    let ann = start(with_role()).await;
    let (session, mut events) = ann.run(json!([{"changes": true}])).await;
    let call = events.event("approval_requested").await;
    let none = format!("/v1/sessions/{NO_SESSION}");
    for other in [ann.of("bob"), ann.of("mia")] {
        for (real, made_up) in
            probes(&other, &session, &call).into_iter().zip(probes(&other, &none, &call))
        {
            let real = Answer::to(real).await;
            let made_up = Answer::to(made_up).await;
            assert!(matches!(real.status, 400 | 404), "{}", real.body);
            assert_eq!((real.status, real.body), (made_up.status, made_up.body));
        }
        assert_eq!(other.get("/v1/sessions").await.body, json!({"sessions": [], "next": null}));
        assert_eq!(
            other.get("/v1/approvals?limit=1").await.body,
            json!({"approvals": [], "questions": [], "next": null})
        );
    }
    ann.send(&session, approve(&call)).await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
}

#[tokio::test]
async fn only_a_roles_holder_approves_and_the_journal_says_who() {
    for agent in [with_role(), with_role().approve_all()] {
        let ann = start(agent).await;
        let mia = ann.of("mia");
        let (session, mut events) = ann.run(json!([{"seconds": 600}])).await;
        let call = events.event("approval_requested").await;
        assert_eq!(call["roles"], json!(["manager"]));
        assert_eq!(ann.command(&session, approve(&call)).await.refusal(), (403, "forbidden"));
        assert_eq!(ann.of("bob").command(&session, approve(&call)).await.status, 404);

        let listed = mia.get("/v1/approvals").await.body["approvals"].clone();
        assert_eq!(json!([listed[0]["call"], listed[0]["user"]]), json!([call["call"], "ann"]));
        assert_eq!(mia.get(&session).await.status, 404);
        assert_eq!(mia.command(&session, json!({"type": "cancel"})).await.status, 404);
        let always = json!({"type": "approve", "call": call["call"], "always": true});
        assert_eq!(mia.command(&session, always).await.status, 403);
        let other =
            json!({"type": "approve", "call": call["call"], "arguments": {"action": "fail"}});
        assert_has(&mia.command(&session, other).await.body.to_string(), "a call's `action`");
        for _ in 0..2 {
            let request = mia.request(Method::POST, &format!("{session}/commands"));
            assert_eq!(
                Answer::to(request.header("Idempotency-Key", "k").json(&approve(&call)))
                    .await
                    .status,
                202
            );
        }
        let answer = ann.events(&session, "").await.event("approval_answered").await;
        assert_eq!(json!([answer["by"], answer["approved"]]), json!(["mia", true]));
        events.event("call_started").await;
    }
}

#[tokio::test]
async fn changed_arguments_and_remembered_approvals_do_not_get_around_a_role() {
    let ann = start(with_role()).await;
    let (session, mut events) =
        ann.run(json!([{"changes": true}, {"changes": true, "seconds": 600}])).await;
    let small = events.event("approval_requested").await;
    let large = events.event("approval_requested").await;
    let raised = json!({"type": "approve", "call": small["call"], "arguments": {"seconds": 600}});
    assert_has(&ann.command(&session, raised).await.body.to_string(), "`manager`");

    ann.send(&session, json!({"type": "approve", "call": small["call"], "always": true})).await;
    events.event("call_finished").await;
    assert_eq!(ann.get("/v1/approvals").await.body["approvals"][0]["call"], large["call"]);
    ann.send(&session, json!({"type": "deny", "call": large["call"]})).await;
    assert_eq!(events.event("call_finished").await["status"], "denied");
}

#[tokio::test]
async fn a_mounted_router_takes_its_user_from_the_host_and_tools_learn_it() {
    let whoami =
        async |_: Arguments, cx: ExecuteContext| Ok(cx.value::<Owner>().unwrap().name.clone());
    let model = ScriptedModel::new([Turn::call("whoami", json!({})), Turn::text("Done.")]);
    let agent = Agent::builder(model).tool(DynTool::declare("whoami", whoami));
    let service = Service::builder(Runtime::with_store(MemoryStore::default()));
    let service = service.agent("main", "", move |_| Ok(agent.clone())).build().unwrap();
    let sign_in = async |mut request: Request| {
        request.extensions_mut().insert(User::new("zoë"));
        request
    };
    let app =
        axum::Router::new().nest("/{team}/agents", service.router()).layer(map_request(sign_in));
    let mut zoe = host(app).await;
    zoe.url += "/blue/agents";
    assert_eq!(zoe.run("Who am I?").await.1.event("call_finished").await["data"], "zoë");

    let form =
        zoe.http.post(format!("{}/v1/sessions", zoe.url)).header("Content-Type", "text/plain");
    assert_eq!(Answer::to(form.body("{}")).await.refusal(), (415, "unsupported_media_type"));
}

#[tokio::test]
async fn each_user_of_a_file_has_a_folder_and_local_code_needs_the_operators_word() {
    let home = TestHome::new();
    let users = format!("[users.ann]\ntoken = '{}'\n[users.bob]\ntoken_env = 'BOB'", token("ann"));
    home.write("users.toml", users);
    home.write("bob/note", "Bob's own");
    let read = |path| call_reply(&[("disk_tool", json!({"action": "file_read", "path": path}))]);
    let server =
        Server::new([read("../bob/note"), text_reply("No."), read("note"), text_reply("Yes.")]);
    let serve = |more: &[&str]| {
        let mut command =
            home.haltable_with(&server, &[&["serve", "--users", "users.toml"], more].concat());
        command.env("BOB", token("bob"));
        command
    };
    let (code, _, stderr) = run_to_exit(serve(&[]));
    assert!(
        code == 2 && stderr.contains("--sandbox") && stderr.contains("--unconfined-eval"),
        "{stderr}"
    );
    assert_has(
        &run_to_exit(serve(&["--tools", "disk", "--ask", "disk@boss"])).2,
        "no user has the role `boss`",
    );
    drop(Served::start(serve(&["--unconfined-eval"])));

    let served = Served::start(serve(&["--tools", "disk"]));
    let ann = Client::new(&served.address, &token("ann"));
    let mut events = ann.run("Go.").await.1;
    assert_eq!(events.event("call_finished").await["status"], "error");
    events.event("run_finished").await;
    assert_eq!(
        ann.of("bob").run("Go.").await.1.event("call_finished").await["data"]["text"],
        "Bob's own"
    );
}

#[test]
fn an_error_in_the_users_names_its_line_and_no_token() {
    let home = TestHome::new();
    for (users, expected_error) in [
        ("[users]\nann = 'hidden-hidden-hidden'", "users.toml:2: a value is of the wrong kind"),
        ("[users.ann]\ntoken = hidden-hidden-hidden", "users.toml:2: "),
        (
            "[users.ann]\ntoken\u{a0}= 'hidden-hidden-hidden'",
            "users.toml:2: this line has a no-break",
        ),
        (
            "[users.ann]\ntoken = “hidden-hidden-hidden”",
            "users.toml:2: this line has a typographic",
        ),
        ("[users.ann@example.org]\ntoken = 'hidden-hidden-hidden'", r#"as [users."NAME"]"#),
        ("[users.ann]\ntoken = 'hidden-hidden-hidden'\nroles = 'boss'", r#"roles = ["ROLE"]"#),
        (
            "[users.ann]\ntoken = 'hidden-hidden-hidden'\nfolder = '~/ann'",
            "write the folder's whole path",
        ),
        ("[users.ann]\ntoken = 'hidden'", "the token of `ann` is too short"),
        (
            "[users.'../x']\ntoken = 'hidden-hidden-hidden'",
            "users.toml:1: a name is also a folder's",
        ),
        (
            "[users.ann]\ntoken = 'hidden-hidden-hidden'\nfolder = '.'",
            "users.toml is in the folder of `ann`",
        ),
    ] {
        home.write("users.toml", users);
        let options = ["serve", "--model", "m", "--users", "users.toml", "--listen", "127.0.0.1:0"];
        let (code, _, stderr) = run_to_exit(home.haltable(&options));
        assert!(
            code == 2 && stderr.contains(expected_error) && !stderr.contains("hidden"),
            "{stderr}"
        );
    }
}

#[tokio::test]
async fn with_no_token_it_makes_one_and_prints_it_but_never_logs_it() {
    let home = TestHome::new();
    let mut served = Served::start(home.haltable(&["serve", "--model", "m"]));
    let mut lines = BufReader::new(served.program.0.stdout.take().unwrap()).lines();
    let token = lines.next().unwrap().unwrap().replace("Token: ", "");
    assert_eq!(Client::new(&served.address, "").get("/v1/me").await.status, 401);
    assert_eq!(Client::new(&served.address, &token).get("/v1/me").await.body["name"], "owner");
    let logged = [served.logged("a request"), served.logged("a request")];
    assert_eq!(
        json!([logged[0]["status"], logged[1]["route"], logged[1]["user"]]),
        json!([401, "/v1/me", "owner"])
    );
    assert!(!json!(logged).to_string().contains(&token));
}
