//! `haltable replay` on the store of a service that is running.

use super::*;
use crate::support::{assert_has, program::*, server::*};

const DESK: &str = "instructions = 'You help.'\ntools = ['eval']\nallow = ['eval(echo)']";

#[tokio::test]
async fn a_services_sessions_are_replayed_by_agent_and_by_user() {
    let home = TestHome::new();
    let file = |path: &str, text: &str| std::fs::write(home.path().join(path), text).unwrap();
    let users = ["ann", "bob"].map(|name| format!("[users.{name}]\ntoken = '{}'\n", token(name)));
    file("users.toml", &users.concat());
    std::fs::create_dir(home.path().join("agents")).unwrap();
    file("agents/desk.toml", DESK);
    file("agents/talker.toml", "tools = []");
    let model = Server::new([
        call_reply(&[shell("echo hello")]),
        text_reply("Done."),
        call_reply(&[("weather", json!({"days": "3"}))]),
    ]);
    let mut serve = home.haltable_with(&model, &["serve", "--unconfined-eval"]);
    serve.args(["--agents", "../agents", "--users", "../users.toml", "--store", "../s.db"]);
    let served = Served::start(serve);

    let ann = Client::new(&served.address, &token("ann"));
    ann.run("Greet.").await.1.event("run_finished").await;
    let bob = ann.of("bob");
    let schema = json!({"type": "object", "properties": {"days": {"type": "integer"}}});
    let tools = json!([{"name": "weather", "parameters": schema}]);
    let waiting = bob.session_with(json!({"agent": "talker", "tools": tools})).await;
    bob.send(&waiting, prompt("Will it rain?")).await;
    bob.events(&waiting, "").await.event("call_started").await;

    let replay = |options: &[&str]| {
        run_to_exit(home.haltable(&[&["replay", "--store", "../s.db"], options].concat()))
    };
    let with_agents = |options: &[&str]| replay(&[&["--agents", "../agents"], options].concat());
    assert_eq!(
        with_agents(&[]),
        (0, "2 sessions: 2 the same, 0 different.\n".into(), String::new())
    );
    let (code, _, stderr) = replay(&[]);
    assert_eq!(code, 2);
    assert_has(&stderr, "pass the file of its agent `desk`");
    assert_has(
        &with_agents(&["--deny", "weather"]).1,
        "user bob, agent talker\nThe call of weather",
    );
    assert_has(&with_agents(&["--deny", "eval", "--user", "bob"]).1, "1 session: 1 the same");

    let edited = ["--agent", "../agents/desk.toml", "--agent-name", "desk"];
    file("agents/desk.toml", &DESK.replace("eval(echo)", "eval(ls)"));
    assert_has(&replay(&edited).1, "eval_tool was ok, and is now waiting");
    file("agents/desk.toml", &DESK.replace("You help.", "You sell."));
    let (code, stdout, _) = replay(&edited);
    assert_eq!(code, 1);
    assert_has(&stdout, "\n+You sell.\n\n1 session: 0 the same, 1 different.");
}
