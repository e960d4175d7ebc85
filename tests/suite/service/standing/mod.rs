//! Standing agents in one service.

pub mod declared;
mod routes;
pub mod scenarios;

use std::process::Command;

use serde_json::json;

use super::{Client, Served, prompt, token};
use crate::support::{assert_has, probe::event_fields, program::TestHome, server::Server};
use scenarios::{Deployment, OPTIONS, script, shell, test_scenarios};

/// `haltable serve`, on a store that outlasts it.
struct OneService {
    served: Served,
    options: Vec<String>,
    model: Server,
    home: TestHome,
}

impl OneService {
    fn start(options: &[&str]) -> Self {
        Self::in_home(TestHome::new(), options)
    }

    fn in_home(home: TestHome, options: &[&str]) -> Self {
        let model = scenarios::model();
        let options: Vec<_> = options.iter().map(|option| option.to_string()).collect();
        Self { served: Served::start(serve(&home, &model, &options)), options, model, home }
    }
}

fn serve(home: &TestHome, model: &Server, options: &[String]) -> Command {
    let mut command = home.haltable_with(model, &["serve"]);
    command.args(options).env("HALTABLE_TOKEN", token("ann"));
    command
}

impl Deployment for OneService {
    fn client(&self) -> Client {
        Client::new(&self.served.address, &token("ann"))
    }

    fn home(&self) -> &TestHome {
        &self.home
    }

    fn crash(&mut self) {
        self.served.program.0.kill().unwrap();
        self.served.program.finish();
        self.served = Served::start(serve(&self.home, &self.model, &self.options));
    }

    async fn settle(&self) {
        let client = self.client();
        let metrics = async || client.get("/metrics").await.body.to_string();
        while !metrics().await.contains("haltable_loaded_sessions 0") {}
    }
}

test_scenarios!(OneService::start(&OPTIONS));

#[tokio::test]
async fn an_event_waits_while_its_user_has_no_tokens() {
    let site = OneService::start(&["--max-tokens-a-day", "10"]);
    let client = site.client();
    let (session, mut events) = client.run("Hello.").await;
    events.event("run_finished").await;

    client.send(&session, json!({"type": "event", "name": "payment"})).await;
    let rest = events.until("warning").await;
    assert_has(rest.last().unwrap()["message"].as_str().unwrap(), "wake-up has to wait");
    assert!(event_fields(&rest, "run_started", "cause").is_empty());
    assert_eq!(site.model.requests().len(), 1);
    assert!(client.get(&session).await.body["wakes"].is_u64());
}

#[tokio::test]
async fn an_option_sends_a_call_to_the_background_until_it_is_approved() {
    let mut site = OneService::start(&["--tools", "eval", "--ask-in-background", "eval"]);
    let (session, mut events) = site.client().run(script(&[shell("echo x >>count")])).await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
    site.crash();

    let client = site.client();
    client.send(&session, prompt("Hello.")).await;
    let mut events = client.events(&session, &events.id).await;
    assert_eq!(events.event("run_finished").await["text"], "Done.");
    let approval = &client.get("/v1/approvals").await.body["approvals"][0];
    assert_eq!((&approval["background"], site.home.read("count")), (&json!(true), None));

    client.send(&session, json!({"type": "approve", "call": approval["call"]})).await;
    assert_eq!(events.event("run_started").await["cause"], "background");
    assert_eq!(site.home.read("count").unwrap(), "x\n");
}
