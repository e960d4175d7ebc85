//! Standing agents that a file or a program declares.

use std::time::Duration;

use haltable::{Clock, NewSchedule};
use haltable_agents::{config::AgentFile, service::StandingAgent};

use super::{
    super::*,
    OneService,
    scenarios::{Deployment, schedules},
};
use crate::support::{
    assert_has,
    probe::event_fields,
    program::{TestHome, run_to_exit},
    server::Server,
};

pub const DESK: &str = r#"
[standing.stock.schedules.yearly]
cron = "0 9 1 1 *"
zone = "Europe/Oslo"
text = "Count everything."

[standing.stock.schedules.leap]
cron = "0 9 29 2 *"
text = "Dust the shelves."

[standing.sales.schedules.leap]
cron = "0 9 29 2 *"
text = "Call everybody."
"#;

/// Waits until the user has a session of this name, and returns its path.
pub async fn find(client: &Client, name: &str) -> String {
    loop {
        let found = client.get(&format!("/v1/sessions?name={name}")).await.body;
        if let Some(id) = found["sessions"][0]["id"].as_str() {
            return format!("/v1/sessions/{id}");
        }
    }
}

pub async fn texts(client: &Client, session: &str) -> Vec<String> {
    let schedules = schedules(client, session).await;
    let mut texts: Vec<_> =
        schedules.iter().map(|it| it["text"].as_str().unwrap().into()).collect();
    texts.sort();
    texts
}

#[tokio::test]
async fn each_start_brings_the_sessions_in_line_with_the_file() {
    let home = TestHome::new();
    let file = home.path().join("desk.toml");
    std::fs::write(&file, DESK).unwrap();
    let mut site = OneService::in_home(home, &["--agent", file.to_str().unwrap()]);
    site.served.logged("the standing agents are in place");
    let client = site.client();
    let (stock, sales) = (find(&client, "stock").await, find(&client, "sales").await);
    assert_eq!(client.get(&stock).await.body["agent"], "desk");
    assert_eq!(texts(&client, &stock).await, ["Count everything.", "Dust the shelves."]);
    client.send(&stock, json!({"type": "schedule", "text": "Mine.", "after": 3600})).await;

    let changed = "[standing.stock.schedules.yearly]\ncron = '0 9 1 1 *'\ntext = 'Count twice.'";
    std::fs::write(&file, changed).unwrap();
    site.crash();
    site.served.logged("the standing agents are in place");
    let client = site.client();
    assert_eq!(texts(&client, &stock).await, ["Count twice.", "Mine."]);
    assert!(texts(&client, &sales).await.is_empty());
}

#[tokio::test]
async fn the_command_does_not_rename_a_declared_session() {
    let home = TestHome::new();
    let file = home.path().join("desk.toml");
    std::fs::write(&file, DESK).unwrap();
    let site = OneService::in_home(home, &["--agent", file.to_str().unwrap(), "--store", "s.db"]);
    site.served.logged("the standing agents are in place");
    let stock = find(&site.client(), "stock").await;

    let id = stock.trim_start_matches("/v1/sessions/");
    let rename = ["sessions", "rename", id, "depot", "--store", "s.db"];
    let (code, _, stderr) = run_to_exit(site.home.haltable(&rename));
    assert_ne!(code, 0);
    assert_has(&stderr, "change the declaration");
    assert_eq!(site.client().get(&stock).await.body["name"], "stock");
}

#[tokio::test]
async fn a_missed_schedule_fires_once_unless_it_is_no_longer_declared() {
    let store = MemoryStore::default();
    let clock = Clock::new();
    let start = |names: &[&str]| {
        let mut stock = StandingAgent::new("stock", "main", "ann");
        for name in names {
            stock = stock.schedule(name, NewSchedule::cron("0 9 1 1 *", *name));
        }
        let service = Service::builder(Runtime::with_store(store.clone()).clock(clock.clone()));
        let service = service.agent("main", "Helps.", |_| Ok(prober())).standing_agent(stock);
        service.token(&token("ann"), User::new("ann")).build().unwrap()
    };
    let first = start(&["kept", "removed"]);
    let ann = host(first.router()).await;
    let session = find(&ann, "stock").await;
    while schedules(&ann, &session).await.len() < 2 {}
    first.drain(TEST_TIMEOUT).await;

    clock.advance(Duration::from_secs(3 * 366 * 24 * 3600));
    let ann = host(start(&["kept"]).router()).await;
    let mut stream = ann.events(&session, "").await;
    let mut events = stream.until("run_finished").await;
    ann.send(&session, prompt("Hello.")).await;
    events.extend(stream.until("run_finished").await);
    assert_eq!(event_fields(&events, "schedule_fired", "text"), ["kept"]);
    assert_eq!(event_fields(&events, "run_started", "cause"), ["schedule", "prompt"]);
    assert_eq!(texts(&ann, &session).await, ["kept"]);
}

#[tokio::test]
async fn the_schedules_end_when_their_agent_is_removed_with_them() {
    let home = TestHome::new();
    let file = home.path().join("desk.toml");
    std::fs::write(&file, DESK).unwrap();
    let mut site = OneService::in_home(home, &["--agent", file.to_str().unwrap()]);
    site.served.logged("the standing agents are in place");
    let stock = find(&site.client(), "stock").await;

    site.options.clear();
    site.crash();
    site.served.logged("the standing agents are in place");
    assert!(texts(&site.client(), &stock).await.is_empty());
}

#[tokio::test]
async fn a_program_cannot_declare_what_cannot_be_kept() {
    let stock = || StandingAgent::new("stock", "main", "ann");
    let daily = || NewSchedule::cron("0 9 * * *", "Count.");
    for (agents, words) in [
        (vec![StandingAgent::new("a/b", "main", "ann")], "`/`"),
        (vec![StandingAgent::new("stock", "clerk", "ann")], "no agent `clerk`"),
        (vec![stock(), stock()], "another of this name"),
        (vec![stock().schedule("a", daily().zone("Mars/Base"))], "Mars/Base"),
        (vec![stock().schedule("a", daily()).schedule("a", daily())], "rename one"),
        (vec![stock().schedule("a", NewSchedule::after(TEST_TIMEOUT, "Go."))], "no cron line"),
        (vec![stock().schedule("a", NewSchedule::cron("0 9 * * *", " "))], "text"),
    ] {
        let service = builder(&MemoryStore::default(), prober());
        let service = agents.into_iter().fold(service, ServiceBuilder::standing_agent);
        assert_has(&service.build().unwrap_err().to_string(), words);
    }
}

#[test]
fn each_mistake_in_a_file_is_named_with_its_line() {
    let schedule = |keys: &str| format!("[standing.stock.schedules.daily]\n{keys}");
    for (text, line, words) in [
        (schedule("text = 'Go.'\ncron = '0 25 * * *'"), 3, "0 25 * * *"),
        (schedule("zone = 'Mars/Base'\ntext = 'Go.'\ncron = '0 9 * * *'"), 2, "Mars/Base"),
        (schedule("text = 'Go.'"), 1, "needs a `cron`"),
        (schedule("text = ''\ncron = '0 9 * * *'"), 2, "`text`"),
        (schedule("text = 'Go.'\ncron = 9"), 3, "text in quotes"),
        ("[standing.stock]\nshedules = {}".into(), 2, "`schedules`"),
        ("[standing.'a/b']".into(), 1, "`/`"),
        ("standing = ['stock']".into(), 1, "[standing.NAME]"),
        ("[agents.a]\ndescription = 'Helps.'\n[agents.a.standing.b]".into(), 3, "first agent"),
    ] {
        let error = AgentFile::parse("desk.toml", &text).unwrap_err();
        assert_eq!(error.line, Some(line), "{error}");
        assert_has(&error.to_string(), words);
    }
}

#[test]
fn the_service_does_not_start_with_a_bad_schedule_or_an_unclear_owner() {
    let (home, model) = (TestHome::new(), Server::new([]));
    let [file, users] = ["desk.toml", "users.toml"].map(|name| home.path().join(name));
    let logins = ["ann", "bob"].map(|user| format!("[users.{user}]\ntoken = '{}'\n", token(user)));
    std::fs::write(&users, logins.concat()).unwrap();
    for (text, words) in [
        ("[standing.stock]", "several users"),
        ("[standing.stock]\nuser = 'eve'", "no user `eve`"),
        ("[standing.stock.schedules.a]\ncron = 'daily'\ntext = 'Go.'", "`daily`"),
    ] {
        std::fs::write(&file, text).unwrap();
        let mut command = home.haltable_with(&model, &["serve", "--tools", "disk"]);
        command.arg("--agent").arg(&file).arg("--users").arg(&users);
        let (code, _, said) = run_to_exit(command);
        assert_eq!(code, 2, "{said}");
        assert_has(&said, words);
    }
}
