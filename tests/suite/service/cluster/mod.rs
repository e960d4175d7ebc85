//! Two fronts and three workers, on a real PostgreSQL and Temporal.

mod ag_ui;
mod behaviour;
mod failures;
mod many;
mod standing;
mod undo;

use std::process::Command;

use serde_json::{Value, json};

use super::{Client, Served, Stream, token};
use crate::support::{
    postgres::Postgres,
    program::TestHome,
    server::{Response, Server, call_reply, obey, shell, text_reply},
    temporal::Temporal,
    tree::{ProcessTree, TREE_SCRIPT},
};

struct Cluster {
    fronts: Vec<Served>,
    workers: Vec<Served>,
    options: Vec<&'static str>,
    model: Server,
    home: TestHome,
    postgres: Postgres,
    temporal: Temporal,
}

impl Cluster {
    fn start(options: &[&'static str]) -> Self {
        Self::with(Server::from_fn(obey), 3, options)
    }

    fn with(model: Server, workers: usize, options: &[&'static str]) -> Self {
        let mut cluster = Self {
            fronts: Vec::new(),
            workers: Vec::new(),
            options: options.into(),
            model,
            home: TestHome::new(),
            postgres: Postgres::start(),
            temporal: Temporal::start(),
        };
        super::many::write_users(&cluster.home);
        cluster.fronts = (0..2).map(|_| Served::start(cluster.command("serve"))).collect();
        for _ in 0..workers {
            cluster.add_worker();
        }
        cluster
    }

    fn command(&self, role: &str) -> Command {
        let store = self.postgres.url();
        let temporal = &self.temporal.address;
        let mut command = self
            .home
            .haltable_with(&self.model, &[role, "--store", &store, "--temporal", temporal]);
        command.args(&self.options).env("HALTABLE_TOKEN", token("ann"));
        command
    }

    fn add_worker(&mut self) {
        self.workers.push(Served::start(self.command("worker")));
    }

    fn clients(&self) -> [Client; 2] {
        [0, 1].map(|front| client(&self.fronts[front]))
    }

    /// Takes out the worker that has the one session.
    async fn take_owner(&mut self) -> Served {
        for at in 0..self.workers.len() {
            if hosted(&self.workers[at]).await == 1 {
                return self.workers.remove(at);
            }
        }
        panic!("no worker has the session");
    }

    /// Waits until no worker has a session.
    async fn emptied(&self) {
        for worker in &self.workers {
            while hosted(worker).await > 0 {}
        }
    }

    /// A command that waits for [`open`](Self::open).
    fn gate(&self) -> &'static str {
        let path = self.home.root().join("go");
        assert!(path.exists() || Command::new("mkfifo").arg(path).status().unwrap().success());
        "read -r _ <go"
    }

    fn open(&self) {
        self.home.write("go", "\n");
    }

    /// A run whose call has added a line to `count`, and has started three processes.
    async fn run_tree(&self, client: &Client) -> (String, Stream, Value, ProcessTree) {
        let code = format!("$ {}; echo x >>count; {TREE_SCRIPT}", self.gate());
        let (session, mut events) = client.run(code).await;
        let mut tree = ProcessTree::default();
        let call = events.event("call_started").await["call"].clone();
        self.open();
        while !tree.track(events.event("call_output").await["data"].as_str().unwrap()) {}
        (session, events, call, tree)
    }
}

fn client(member: &Served) -> Client {
    Client::new(&member.address, &token("ann"))
}

async fn hosted(worker: &Served) -> usize {
    let metrics = client(worker).get("/metrics").await.body;
    let mut lines = metrics.as_str().unwrap().lines();
    lines.find_map(|line| line.strip_prefix("haltable_hosted_sessions ")?.parse().ok()).unwrap()
}

fn cancel(call: &Value) -> Value {
    json!({"type": "cancel", "call": call})
}
