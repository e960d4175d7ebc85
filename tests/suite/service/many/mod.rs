//! Operating many sessions: lists, admins, the overview, renaming and late watchers.
//!
//! The scenarios take a client, so that the cluster's tests can run them too.

mod restarts;
pub(super) mod scenarios;

use super::*;
use crate::support::{
    KEY, assert_has,
    postgres::Postgres,
    program::TestHome,
    server::{self, Server, call_reply, error_reply, obey},
};

/// The options of a service whose users are ann, bob, the manager mia and the admin ops. It asks
/// before a file is written, and asks a manager before one is deleted.
pub(super) const OPTIONS: &[&str] = &[
    "--users",
    "users.toml",
    "--unconfined-eval",
    "--no-undo",
    "--allow",
    "eval",
    "--ask",
    "disk:file_delete@manager",
];

pub(super) fn write_users(home: &TestHome) {
    let keys = ["", "", "roles = ['manager', 'operator']", "admin = true"];
    let users = ["ann", "bob", "mia", "ops"].into_iter().zip(keys);
    let table = |(name, keys)| format!("[users.{name}]\ntoken = '{}'\n{keys}\n", token(name));
    home.write("users.toml", users.map(table).collect::<String>());
}

/// Does as [`obey`] does. It also fails on "Fail …", writes a file on "Write …", deletes one on
/// "Delete …", and leaves the command after "& " running in the background.
pub(super) fn obey_more(request: &Value) -> Option<server::Response> {
    let last = request["messages"].as_array()?.last()?;
    let text = last["content"].as_str().filter(|_| last["role"] == "user").unwrap_or_default();
    let call = |tool, arguments| Some(call_reply(&[(tool, arguments)]));
    match text.split_once(' ') {
        Some(("Fail", _)) => Some(error_reply(400, &format!("No such\nmodel for {KEY}."))),
        Some(("Write", text)) => {
            call("disk_tool", json!({"action": "file_write", "path": "note", "text": text}))
        }
        Some(("Delete", _)) => call("disk_tool", json!({"action": "file_delete", "path": "note"})),
        Some(("&", code)) => {
            let arguments =
                json!({"action": "shell", "code": code, "background": true, "keep": true});
            call("eval_tool", arguments)
        }
        _ => obey(request),
    }
}

/// A folder with a users file, and a model for the services that are started in it.
pub(super) struct Site {
    pub home: TestHome,
    pub model: Server,
}

impl Site {
    pub fn new() -> Self {
        let home = TestHome::new();
        write_users(&home);
        Self { home, model: Server::from_fn(obey_more) }
    }

    /// Returns the service with ann's client.
    pub fn serve(&self, store: &str) -> (Served, Client) {
        let mut command = self.home.haltable_with(&self.model, &["serve", "--store", store]);
        command.args(OPTIONS);
        let served = Served::start(command);
        let ann = Client::new(&served.address, &token("ann"));
        (served, ann)
    }
}

pub(super) fn id(session: &str) -> &str {
    session.rsplit('/').next().unwrap()
}

/// Makes a session, and waits for this event of its first run.
pub(super) async fn session_at(client: &Client, text: &str, event: &str) -> String {
    let (session, mut events) = client.run(text).await;
    events.event(event).await;
    session
}

/// The paths of the sessions that match the query, which are read in pages of two.
async fn listed(client: &Client, query: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut next = json!("");
    while let Some(after) = next.as_str() {
        let page = client.get(&format!("/v1/sessions?{query}&limit=2&after={after}")).await.body;
        let sessions = page["sessions"].as_array().unwrap_or_else(|| panic!("{page}"));
        let path = |session: &Value| format!("/v1/sessions/{}", session["id"].as_str().unwrap());
        paths.extend(sessions.iter().map(path));
        next = page["next"].clone();
    }
    paths
}

async fn rename(client: &Client, session: &str, body: Value) -> Answer {
    Answer::to(client.request(Method::PATCH, session).json(&body)).await
}

#[tokio::test]
async fn sessions_are_listed_renamed_and_summed_up() {
    let site = Site::new();
    let (served, ann) = site.serve("../store.db");
    scenarios::lists_and_the_overview(&ann).await;

    let mut ends = std::iter::repeat_with(|| served.logged("a run ended"));
    let failed = ends.find(|line| line["status"] == "failed").unwrap();
    assert_has(failed["reason"].as_str().unwrap(), "No such model");
    assert!(!failed.to_string().contains(KEY));
}

#[tokio::test]
async fn paging_ends_and_misses_no_session_although_all_are_written_to_between_pages() {
    for query in ["", "order=recent", "status=idle", "text=paged"] {
        let ann = start(prober()).await;
        let mut sessions = Vec::new();
        for _ in 0..7 {
            sessions.push(session_at(&ann, "Paged.", "run_finished").await);
        }

        let mut missed = sessions.clone();
        let mut next = json!("");
        for round in 0.. {
            let Some(after) = next.as_str() else { break };
            assert!(round < sessions.len(), "{query}");
            let page = ann.get(&format!("/v1/sessions?{query}&limit=2&after={after}")).await.body;
            for listed in page["sessions"].as_array().unwrap() {
                missed.retain(|session| listed["id"] != id(session));
            }
            next = page["next"].clone();
            for session in &sessions {
                let renamed = rename(&ann, session, json!({"title": format!("Paged {round}")}));
                assert_eq!(renamed.await.status, 200);
            }
        }
        assert_eq!(missed, [""; 0], "{query}");
        assert_eq!(listed(&ann, query).await.len(), sessions.len(), "{query}");
    }
}

#[tokio::test]
async fn an_admin_sees_and_stops_and_does_nothing_else() {
    let site = Site::new();
    let (served, ann) = site.serve("../store.db");
    scenarios::an_admin(&ann).await;
    let stopped = served.logged("work was stopped");
    assert_eq!(json!([stopped["user"], stopped["by"]]), json!(["ann", "ops"]));
}

#[tokio::test]
async fn a_late_watcher_gets_the_tail_and_then_the_rest() {
    let site = Site::new();
    let (_served, ann) = site.serve("../store.db");
    scenarios::a_late_watcher(&ann, &site.home).await;
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn lists_and_admins_work_on_postgresql() {
    let (site, postgres) = (Site::new(), Postgres::start());
    let (_served, ann) = site.serve(&postgres.url());
    scenarios::lists_and_the_overview(&ann).await;
    scenarios::an_admin(&ann).await;
}

#[tokio::test]
async fn a_bad_query_or_renaming_names_its_cause() {
    let ann = start(prober()).await;
    for (path, status, words) in [
        ("/v1/sessions?status=broken".into(), 400, "failed"),
        ("/v1/sessions?after=1.2".into(), 400, "`after`"),
        (format!("/v1/sessions?text={}", "a".repeat(1001)), 400, "`text`"),
        ("/v1/sessions?user=bob".into(), 403, "admin"),
        ("/v1/overview?user=bob".into(), 403, "admin"),
        ("/v1/overview?hours=0".into(), 400, "`hours`"),
    ] {
        let answer = ann.get(&path).await;
        assert_eq!(answer.status, status, "{path}");
        assert_has(&answer.body.to_string(), words);
    }

    ann.session_with(json!({"name": "stock"})).await;
    let session = ann.session().await;
    for (body, status, words) in [
        (json!({"title": "two\nlines"}), 400, "one line"),
        (json!({"title": "é".repeat(201)}), 400, "200 characters"),
        (json!({"name": "a/b"}), 400, "`/`"),
        (json!({"name": "stock", "title": "Lost"}), 422, "named `stock` already"),
        (json!({"agent": "other"}), 400, "agent"),
    ] {
        let answer = rename(&ann, &session, body).await;
        assert_eq!(answer.status, status, "{}", answer.body);
        assert_has(&answer.body.to_string(), words);
    }
    assert_eq!(ann.get(&session).await.body["title"], Value::Null);
}
