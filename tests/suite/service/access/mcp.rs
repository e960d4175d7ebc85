//! Each user of `serve` and `worker` has their own MCP servers.

use rustix::process::Signal;

use super::*;
use crate::support::{
    KEY, mcp::fixture, postgres::Postgres, temporal::Temporal, tree::ProcessTree,
};

const OPTIONS: [&str; 5] = ["--users", "users.toml", "--tools", "none", "--yes"];

/// Calls the tool that a prompt's first word names, with the rest as its task, and then answers
/// with the result.
pub fn obey(request: &Value) -> Option<crate::support::server::Response> {
    let last = request["messages"].as_array()?.last()?;
    let text = last["content"].as_str()?;
    Some(match text.split_once(' ') {
        _ if last["role"] == "tool" => text_reply(text),
        Some((agent, task)) => call_reply(&[(agent, json!({"task": task}))]),
        None => call_reply(&[(text, json!({}))]),
    })
}

/// A root with two users, and a server whose script is named by a relative path.
pub fn home_with_users() -> TestHome {
    let home = TestHome::new();
    let users = format!("[users.ann]\ntoken = '{}'\n[users.bob]\ntoken_env = 'BOB'", token("ann"));
    home.write("users.toml", users);
    home.write("server.py", std::fs::read(fixture("raw_server.py")).unwrap());
    let own = json!({"command": "python3", "args": ["server.py"], "env": {"NAMED": "${NAMED}"}});
    let shared = json!({"command": "python3", "args": ["server.py"], "shared": true});
    home.write("mcp.json", json!({"mcpServers": {"s": own, "all": shared}}).to_string());
    home
}

pub fn serve(home: &TestHome, model: &Server, words: &[&str]) -> Served {
    let mut command = home.haltable_with(model, words);
    command.args(OPTIONS).env("BOB", token("bob")).env("NAMED", "named");
    Served::start(command)
}

/// The answer of a new session of this agent.
pub async fn answer(user: &Client, agent: &str, text: &str) -> String {
    let session = user.session_with(json!({"agent": agent})).await;
    user.send(&session, prompt(text)).await;
    let end = user.events(&session, "").await.event("run_finished").await;
    end["text"].as_str().unwrap_or_else(|| panic!("{end}")).into()
}

async fn pid(user: &Client, agent: &str, text: &str) -> i32 {
    let answer = answer(user, agent, text).await;
    answer.parse().unwrap_or_else(|_| panic!("{answer}"))
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_user_has_one_process_for_all_agents_unless_it_is_shared() {
    let home = home_with_users();
    home.write("agents/one.toml", "ask = ['s']\nmcp_servers.s.command = 'python3'");
    home.write("agents/two.toml", "");
    let model = Server::from_fn(obey);
    let mut served =
        serve(&home, &model, &["serve", "--agents", "agents", "--mcp-config", "mcp.json"]);
    let ann = Client::new(&served.address, &token("ann"));
    let bob = ann.of("bob");

    let anns = pid(&ann, "one", "s_pid").await;
    let bobs = pid(&bob, "one", "s_pid").await;
    assert_ne!(anns, bobs);
    assert_eq!(pid(&ann, "two", "s_pid").await, anns);
    let shared = pid(&ann, "one", "all_pid").await;
    assert_eq!(pid(&bob, "two", "all_pid").await, shared);

    let processes = ProcessTree::of([anns, bobs, shared]);
    assert_eq!(processes.alive(), 3);
    served.program.signal(Signal::TERM);
    assert_eq!((served.program.finish(), processes.alive()), (Some(0), 0));
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_users_server_works_in_their_folder_with_the_services_script_and_no_token() {
    let home = home_with_users();
    home.write("ann/server.py", "raise SystemExit('This file is not the server.')");
    let model = Server::from_fn(obey);
    let served = serve(&home, &model, &["serve", "--mcp-config", "mcp.json"]);
    let ann = Client::new(&served.address, &token("ann"));

    let said = answer(&ann, "default", "s_env").await;
    let seen: Value = said.parse().unwrap();
    assert_eq!(seen["cwd"], json!(home.root().join("ann").canonicalize().unwrap()));
    assert_eq!(seen["env"]["NAMED"], "named");
    for name in ["BOB", "OPENAI_API_KEY"] {
        assert!(seen["env"][name].is_null(), "{said}");
    }
    assert!(!said.contains(KEY) && !said.contains("token-of-"), "{said}");
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn the_servers_of_sub_agents_and_handoffs_are_each_users_own() {
    let home = home_with_users();
    let member = |table: &str| {
        format!(
            "[{table}]\ndescription = 'Helps.'\n[{table}.mcp_servers.s]\ncommand = 'python3'\nargs = ['server.py']\n"
        )
    };
    home.write("a.toml", member("agents.helper") + &member("handoffs.next"));
    let model = Server::from_fn(|request| {
        let is_handed_over = request["tools"].to_string().contains("transfer_back");
        if is_handed_over && !request["messages"].to_string().contains("s_pid") {
            Some(call_reply(&[("s_pid", json!({}))]))
        } else {
            obey(request)
        }
    });
    let served = serve(&home, &model, &["serve", "--agent", "a.toml"]);
    let ann = Client::new(&served.address, &token("ann"));
    let bob = ann.of("bob");

    let anns = pid(&ann, "a", "helper s_pid").await;
    let bobs = pid(&bob, "a", "helper s_pid").await;
    assert_ne!(anns, bobs);
    assert_eq!(pid(&ann, "a", "transfer_to_next").await, anns);
    assert_eq!(pid(&bob, "a", "transfer_to_next").await, bobs);
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "python3", service = "temporal")),
    ignore = "needs PostgreSQL, Temporal and Python"
)]
async fn a_worker_keeps_its_users_servers_apart() {
    let home = home_with_users();
    let model = Server::from_fn(obey);
    let postgres = Postgres::start();
    let temporal = Temporal::start();
    let store = postgres.url();
    let [front, _worker] = ["serve", "worker"].map(|role| {
        let cluster = ["--store", &store, "--temporal", &temporal.address];
        serve(&home, &model, &[&[role, "--mcp-config", "mcp.json"], &cluster[..]].concat())
    });
    let ann = Client::new(&front.address, &token("ann"));

    let anns = pid(&ann, "default", "s_pid").await;
    assert_ne!(pid(&ann.of("bob"), "default", "s_pid").await, anns);
    assert_eq!(pid(&ann, "default", "s_pid").await, anns);
}
