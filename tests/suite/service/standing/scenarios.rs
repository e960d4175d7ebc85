//! What a standing agent does, wherever it runs. One service and a cluster both play these.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::super::{Answer, Client, Stream, prompt};
use crate::support::{
    assert_has,
    probe::event_fields,
    program::TestHome,
    server::{Response, Server, call_reply, text_reply},
    tree::ProcessTree,
};

pub const OPTIONS: [&str; 3] = ["--yes", "--tools", "eval,schedule,ask,message,memory"];

/// The processes that serve the sessions, with [`model`] and [`OPTIONS`].
pub trait Deployment {
    fn client(&self) -> Client;

    fn home(&self) -> &TestHome;

    /// Kills every process that runs sessions, and starts others.
    fn crash(&mut self);

    /// Waits until no session takes memory or a slot.
    async fn settle(&self);
}

/// A model that makes the calls of a [`script`] one by one, and then repeats the last result.
pub fn model() -> Server {
    fn obey(request: &Value) -> Option<Response> {
        let messages = request["messages"].as_array()?;
        let asked = messages.iter().rposition(|message| message["role"] == "user")?;
        let line = messages[asked]["content"].as_str()?.lines().last()?;
        let steps: Vec<(String, Value)> = serde_json::from_str(line).unwrap_or_default();
        let results: Vec<_> = messages[asked..].iter().filter(|it| it["role"] == "tool").collect();
        Some(match (steps.get(results.len()), results.last()) {
            (Some((tool, arguments)), _) => call_reply(&[(tool, arguments.clone())]),
            (None, Some(result)) => text_reply(result["content"].as_str()?),
            (None, None) => text_reply("Done."),
        })
    }
    Server::from_fn(obey)
}

pub fn script(steps: &[Value]) -> String {
    json!(steps).to_string()
}

pub fn later(text: &str, after: u64) -> Value {
    json!(["schedule_tool", {"action": "create", "text": text, "after": after}])
}

pub fn question() -> Value {
    json!(["ask_tool", {"question": "Which size?", "choices": ["small", "large"]}])
}

pub fn shell(code: &str) -> Value {
    json!(["eval_tool", {"action": "shell", "code": code}])
}

pub fn ask_session(to: &str, steps: &[Value]) -> Value {
    json!(["message_tool", {"action": "send", "to": to, "text": script(steps), "wait": true}])
}

/// A call that runs until it is stopped. [`started_sleeper`] waits for its process.
pub fn sleeper(home: &TestHome) -> Value {
    let path = home.root().join("pid");
    assert!(path.exists() || Command::new("mkfifo").arg(path).status().unwrap().success());
    shell("echo $$ >pid; exec sleep 600")
}

pub fn started_sleeper(home: &TestHome) -> ProcessTree {
    ProcessTree::of([home.read("pid").unwrap().trim().parse().unwrap()])
}

pub async fn schedules(client: &Client, session: &str) -> Vec<Value> {
    let answer = client.get(&format!("{session}/schedules")).await;
    answer.body["schedules"].as_array().unwrap().clone()
}

async fn named(client: &Client, name: &str) -> (String, Stream) {
    let session = client.session_with(json!({"name": name})).await;
    let events = client.events(&session, "").await;
    (session, events)
}

async fn times_told(client: &Client, session: &str, text: &str) -> usize {
    let transcript = client.get(&format!("{session}/transcript")).await.body;
    transcript.to_string().matches(text).count()
}

pub async fn a_schedule_outlasts_a_crash_and_fires_once(mut site: impl Deployment) {
    let client = site.client();
    let session = client.session().await;
    client.send(&session, prompt(script(&[later("Chase 5521.", 4)]))).await;
    client.events(&session, "").await.event("run_finished").await;
    site.crash();

    // Nobody subscribes, so only the wake-up can open the session.
    let client = site.client();
    while !schedules(&client, &session).await.is_empty() {}
    let mut events = client.events(&session, "").await;
    events.event("run_finished").await;
    let woken = events.until("run_finished").await;
    assert_eq!(event_fields(&woken, "run_started", "cause")[0], "schedule");
    assert_eq!(event_fields(&woken, "schedule_fired", "text"), ["Chase 5521."]);

    site.crash();
    let client = site.client();
    client.send(&session, prompt("Hello.")).await;
    let next = client.events(&session, &events.id).await.until("run_finished").await;
    assert_eq!(event_fields(&next, "run_started", "cause"), ["prompt"]);
    assert_eq!(client.get(&session).await.body["wakes"], Value::Null);
}

pub async fn a_cancel_and_a_prompt_call_schedules_off(site: impl Deployment) {
    let client = site.client();
    let mut reminder = later("No reply yet.", 1800);
    reminder[1]["unless_prompted"] = true.into();
    let (session, mut events) = client.run(script(&[later("Stays.", 3600), reminder])).await;
    events.event("run_finished").await;
    let due = schedules(&client, &session).await[0]["due"].clone();
    assert_eq!(client.get(&session).await.body["wakes"], due);

    client.send(&session, prompt(script(&[later("Goes.", 3600), sleeper(site.home())]))).await;
    assert_eq!(events.event("unscheduled").await["reason"], "prompted");
    let process = started_sleeper(site.home());
    client.send(&session, json!({"type": "cancel"})).await;
    let outcome = events.event("run_finished").await;
    assert_eq!((outcome["withdrawn"].as_array().unwrap().len(), process.alive()), (1, 0));
    let left = schedules(&client, &session).await;
    assert_eq!((left.len(), &left[0]["text"]), (1, &json!("Stays.")));
}

pub async fn an_event_outlasts_a_crash_and_a_cancel(mut site: impl Deployment) {
    let payment = |id: &str| json!({"type": "event", "name": "payment", "data": {"invoice": id}});
    let client = site.client();
    let (session, _) = client.run(script(&[sleeper(site.home())])).await;
    let _process = started_sleeper(site.home());
    client.send(&session, payment("invoice-one")).await;
    site.crash();

    let client = site.client();
    let mut events = client.events(&session, "").await;
    events.event("run_finished").await;
    let woken = events.until("run_finished").await;
    assert_eq!(event_fields(&woken, "run_started", "cause"), ["event"]);

    client.send(&session, prompt(script(&[sleeper(site.home())]))).await;
    let _process = started_sleeper(site.home());
    client.send(&session, payment("invoice-two")).await;
    client.send(&session, json!({"type": "cancel"})).await;
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
    client.send(&session, prompt("Any news?")).await;
    let next = events.until("run_finished").await;
    assert_eq!(event_fields(&next, "run_started", "cause"), ["prompt"]);
    for invoice in ["invoice-one", "invoice-two"] {
        assert_eq!(times_told(&client, &session, invoice).await, 1);
    }
}

pub async fn a_question_waits_out_of_memory_and_across_a_crash(mut site: impl Deployment) {
    let (session, mut events) = site.client().run(script(&[question()])).await;
    let call = events.event("question_asked").await["call"].clone();
    site.settle().await;
    site.crash();

    let client = site.client();
    let asked = &client.get("/v1/approvals").await.body["questions"][0];
    assert_eq!((&asked["call"], &asked["choices"]), (&call, &json!(["small", "large"])));
    let answer = |size: &str| json!({"type": "result", "call": call, "data": size});
    assert_eq!(client.command(&session, answer("huge")).await.refusal(), (422, "refused"));
    client.send(&session, answer("large")).await;
    let outcome = client.events(&session, &events.id).await.event("run_finished").await;
    assert_has(outcome["text"].as_str().unwrap(), "large");
}

pub async fn one_agent_asks_another_and_a_cycle_is_refused(mut site: impl Deployment) {
    let client = site.client();
    let (stock, mut stock_events) = named(&client, "stock").await;
    let (sales, _) = named(&client, "sales").await;
    let count = ask_session("stock", &[ask_session("sales", &[]), question()]);
    client.send(&sales, prompt(script(&[count]))).await;
    assert_eq!(stock_events.event("run_started").await["cause"], "message");
    let refused = stock_events.event("call_finished").await;
    assert_eq!(refused["status"], "error");
    assert_has(refused["output"].as_str().unwrap(), "waiting for this one");

    let call = stock_events.event("question_asked").await["call"].clone();
    let waiting = &client.get(&format!("{sales}/calls")).await.body["calls"][0];
    assert_eq!((&waiting["stage"], &waiting["to"]), (&json!("message"), &json!("stock")));
    site.settle().await;
    site.crash();

    let client = site.client();
    client.send(&stock, json!({"type": "result", "call": call, "data": "large"})).await;
    let outcome = client.events(&sales, "").await.event("run_finished").await;
    assert_has(outcome["text"].as_str().unwrap(), "large");
    assert_eq!(times_told(&client, &stock, "message from the agent").await, 1);
}

pub async fn a_message_is_answered_once_after_a_crash_in_its_run(mut site: impl Deployment) {
    let client = site.client();
    let (stock, _) = named(&client, "stock").await;
    let (sales, _) = client.run(script(&[ask_session("stock", &[sleeper(site.home())])])).await;
    let process = started_sleeper(site.home());
    site.crash();
    process.wait_until_gone();

    let client = site.client();
    let answered = client.events(&sales, "").await.until("run_finished").await;
    assert_eq!(event_fields(&answered, "call_finished", "status"), ["ok"]);
    let answering = client.events(&stock, "").await.until("run_finished").await;
    assert_eq!(event_fields(&answering, "call_finished", "status"), ["unknown"]);
    assert_eq!(times_told(&client, &stock, "message from the agent").await, 1);
}

pub async fn a_cancel_of_the_wait_stops_the_other_run(site: impl Deployment) {
    let client = site.client();
    let (_, mut stock_events) = named(&client, "stock").await;
    let (sales, mut events) =
        client.run(script(&[ask_session("stock", &[sleeper(site.home())])])).await;
    let process = started_sleeper(site.home());

    client.send(&sales, json!({"type": "cancel"})).await;
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
    assert_eq!(process.alive(), 0);
    assert_eq!(stock_events.event("run_finished").await["status"], "cancelled");
}

pub async fn a_deleted_session_ends_the_waits_on_both_sides(site: impl Deployment) {
    let client = site.client();
    let (_, mut last_events) = named(&client, "last").await;
    let (middle, _) = named(&client, "middle").await;
    let relayed = ask_session("middle", &[ask_session("last", &[question()])]);
    let (_, mut first_events) = client.run(script(&[relayed])).await;
    last_events.event("question_asked").await;
    site.settle().await;

    assert_eq!(Answer::to(client.request(Method::DELETE, &middle)).await.status, 204);
    assert_eq!(first_events.event("call_finished").await["status"], "error");
    assert_eq!(last_events.event("run_finished").await["status"], "cancelled");
}

pub async fn a_note_is_found_in_a_later_session(mut site: impl Deployment) {
    let note = json!({"action": "write", "name": "delivery", "text": "Parcels go to door 8842."});
    site.client().run(script(&[json!(["memory_tool", note])])).await.1.event("run_finished").await;
    site.crash();

    let search = json!(["memory_tool", {"action": "search", "query": "parcels"}]);
    let found = site.client().run(script(&[search])).await.1.event("call_finished").await;
    assert_has(found["output"].as_str().unwrap(), "8842");
}

/// Declares a test of each scenario, with these attributes, on the deployment that `$start` makes.
macro_rules! test_scenarios {
    (@each $start:expr, $attributes:tt, $($name:ident)*) => {
        $(test_scenarios!(@one $start, $attributes, $name);)*
    };
    (@one $start:expr, [$($attribute:tt)*], $name:ident) => {
        #[tokio::test]
        $($attribute)*
        async fn $name() {
            $crate::service::standing::scenarios::$name($start).await;
        }
    };
    ($start:expr $(, #[$attribute:meta])?) => {
        test_scenarios!(@each $start, [$(#[$attribute])?],
            a_schedule_outlasts_a_crash_and_fires_once
            a_cancel_and_a_prompt_call_schedules_off
            an_event_outlasts_a_crash_and_a_cancel
            a_question_waits_out_of_memory_and_across_a_crash
            one_agent_asks_another_and_a_cycle_is_refused
            a_message_is_answered_once_after_a_crash_in_its_run
            a_cancel_of_the_wait_stops_the_other_run
            a_deleted_session_ends_the_waits_on_both_sides
            a_note_is_found_in_a_later_session
        );
    };
}
pub(crate) use test_scenarios;
