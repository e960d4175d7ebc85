//! What holds for one service holds through either front.

use reqwest::Method;

use super::{
    super::{Answer, NO_SESSION, prompt},
    *,
};
use crate::support::{
    assert_has,
    probe::event_fields,
    program::run_to_exit,
    server::{End, delta},
};

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn either_front_refuses_cancels_catches_up_repeats_nothing_and_deletes() {
    let cluster = Cluster::start(&["--yes"]);
    let [first, second] = cluster.clients();
    for (one, other) in [(&first, &second), (&second, &first)] {
        let (session, mut events, call, tree) = cluster.run_tree(one).await;
        let stranger = Client { token: "wrong".into(), ..other.clone() };
        assert_eq!(stranger.command(&session, prompt("Go.")).await.status, 401);
        assert_eq!(stranger.get(&format!("{session}/events")).await.status, 401);
        assert_eq!(other.command(&session, json!({"type": "dance"})).await.status, 400);
        let unknown = format!("/v1/sessions/{NO_SESSION}");
        assert_eq!(other.command(&unknown, prompt("Go.")).await.status, 404);
        let refused = other.command(&session, json!({"type": "approve", "call": call})).await;
        assert_eq!(refused.refusal(), (422, "refused"));

        let mut late = other.events(&session, "").await;
        assert_eq!(late.event("call_started").await["call"], call);
        other.send(&session, cancel(&call)).await;
        assert_eq!(events.event("call_finished").await["status"], "cancelled");
        assert_eq!(tree.alive(), 0);
        let rest = other.events(&session, &events.id).await.until("run_finished").await;
        assert_eq!(event_fields(&rest, "text_delta", "text"), ["Done."]);
        assert_eq!((rest.len(), &rest[1]["status"]), (2, &json!("completed")));

        let mut runs = Vec::new();
        for client in [one, other] {
            let request = client.request(Method::POST, &format!("{session}/commands"));
            let request = request.header("Idempotency-Key", "k").json(&prompt("Again."));
            runs.push(Answer::to(request).await.body["run"].as_str().unwrap().to_owned());
        }
        assert_eq!(runs[0], runs[1]);

        let (session, mut events, _, tree) = cluster.run_tree(one).await;
        assert_eq!(Answer::to(other.request(Method::DELETE, &session)).await.status, 204);
        assert_eq!((tree.alive(), one.get(&session).await.status), (0, 404));
        while events.next().await.is_some() {}
    }
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn a_reply_can_be_joined_midway_outlasts_its_front_and_stays_out_of_temporal() {
    let start = "Grüße ".repeat(3000);
    let reply = Response::events([delta(json!({"content": start}))]).then(End::Hold);
    let mut cluster = Cluster::with(Server::new([reply]), 3, &[]);
    let [first, second] = cluster.clients();
    let (session, mut events) = first.run("The word is swordfish.").await;
    assert_eq!(events.event("text_delta").await["text"], start);
    cluster.fronts.remove(0);

    let mut anew = second.events(&session, "").await;
    assert_eq!(anew.event("text_delta").await["text"], start);
    let mut going_on = second.events(&session, &events.id).await;
    second.send(&session, json!({"type": "cancel"})).await;
    for events in [&mut anew, &mut going_on] {
        assert_eq!(events.next().await.unwrap()["status"], "cancelled");
    }
    cluster.model.wait_for_hang_up();

    let workflow = session.replace("/v1/sessions/", "haltable-");
    cluster.temporal.cli(&["workflow", "result", "-w", &workflow]).unwrap();
    let history =
        cluster.temporal.cli(&["workflow", "show", "-w", &workflow, "--detailed"]).unwrap();
    assert_has(&history, &format!("input[0]: {}", &workflow["haltable-".len()..]));
    assert!(!history.contains("swordfish") && !history.contains("Grü"), "{history}");
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn an_approval_waits_in_no_slot_and_prompts_queue_behind_it() {
    let cluster = Cluster::start(&[]);
    let [first, second] = cluster.clients();
    let (session, mut events) = first.run("$ echo x >>count").await;
    let call = events.event("approval_requested").await["call"].clone();
    cluster.emptied().await;
    assert_eq!(second.get("/v1/approvals").await.body["approvals"][0]["call"], call);

    second.send(&session, prompt("And then?")).await;
    cluster.emptied().await;
    second.send(&session, json!({"type": "approve", "call": call})).await;
    for _ in 0..2 {
        assert_eq!(events.event("run_finished").await["status"], "completed");
    }
    assert_eq!(cluster.home.read("count").unwrap(), "x\n");
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn an_approval_expires_with_no_worker_and_all_workers_spend_one_allowance() {
    let cluster = Cluster::start(&["--approval-expiry", "5", "--max-tokens-a-day", "30"]);
    let [first, second] = cluster.clients();
    let (_, mut events) = first.run("$ true").await;
    assert_eq!(events.event("call_finished").await["status"], "denied");
    assert_eq!(events.event("run_finished").await["status"], "completed");

    // Until the last request is settled, the store has its estimate, which is over the limit.
    while cluster.postgres.query("SELECT tokens FROM haltable.allowances").await != "24" {}
    second.run("Hello.").await.1.event("run_finished").await;
    while cluster.postgres.query("SELECT tokens FROM haltable.allowances").await != "36" {}
    let refused = first.command(&first.session().await, prompt("More.")).await;
    assert_eq!(refused.refusal(), (429, "too_many_tokens"));
}

#[test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
fn wrong_settings_are_named() {
    let mut cluster = Cluster::with(Server::new([]), 0, &[]);
    let fails = |command, words| {
        let (code, _, said) = run_to_exit(command);
        assert_eq!(code, 2, "{said}");
        assert_has(&said, words);
    };
    let mut elsewhere = cluster.command("worker");
    elsewhere.env("TEMPORAL_NAMESPACE", "nowhere");
    fails(elsewhere, "TEMPORAL_NAMESPACE");
    let on_a_file = ["worker", "--store", "db", "--temporal", &cluster.temporal.address];
    fails(cluster.home.haltable_with(&cluster.model, &on_a_file), "--store postgres://");
    let mut tokenless = cluster.command("serve");
    tokenless.env_remove("HALTABLE_TOKEN");
    fails(tokenless, "set HALTABLE_TOKEN");
    cluster.temporal.kill();
    fails(cluster.command("worker"), "cannot reach Temporal");
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn a_team_a_clients_tool_and_a_background_call_give_the_events_of_one_service() {
    let script = || {
        let later =
            ("eval_tool", json!({"action": "shell", "code": "read -r _ <go", "background": true}));
        let first = [("helper", json!({"task": "Count."})), ("weather", json!({}))];
        let rest = [
            text_reply("Counted."),
            call_reply(&[later]),
            text_reply("Started."),
            text_reply("Heard."),
        ];
        Server::new([call_reply(&first), call_reply(&[shell("true")])].into_iter().chain(rest))
    };
    let cluster = Cluster::with(script(), 0, &[]);
    cluster.gate();
    let file = cluster.home.path().join("team.toml");
    let team = "tools = ['eval']\n[agents.helper]\ndescription = 'Counts.'\ntools = ['eval']";
    std::fs::write(&file, team).unwrap();
    let start = |mut command: Command| {
        command.arg("--agent").arg(&file).env("HALTABLE_TOKEN", token("ann"));
        Served::start(command)
    };
    let play = async |client: Client| {
        let session = client.session_with(json!({"tools": [{"name": "weather"}]})).await;
        let mut stream = client.events(&session, "").await;
        client.send(&session, prompt("Go.")).await;
        let mut events = stream.until("approval_requested").await;
        let weather = &events.iter().find(|event| event["tool"] == "weather").unwrap()["call"];
        client.send(&session, json!({"type": "result", "call": weather, "data": "Rain."})).await;
        for _ in 0..2 {
            let call = event_fields(&events, "approval_requested", "call").pop().unwrap();
            client.send(&session, json!({"type": "approve", "call": call})).await;
            events.extend(stream.until("run_finished").await);
            if events.last().unwrap()["parent"].is_string() {
                events.extend(stream.until("approval_requested").await);
            }
        }
        cluster.open();
        events.extend(stream.until("run_finished").await);
        let gist = |event: &Value| {
            json!([event["type"], event["status"], event["text"], event["parent"].is_string()])
        };
        events.iter().map(gist).collect::<Vec<_>>()
    };

    let model = script();
    let members = ["serve", "worker"].map(|role| start(cluster.command(role)));
    let alone = start(cluster.home.haltable_with(&model, &["serve"]));
    let expected = play(client(&alone)).await;
    assert_eq!(expected.last().unwrap(), &json!(["run_finished", "completed", "Heard.", false]));
    assert_eq!(play(client(&members[0])).await, expected);
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn a_run_that_was_moved_in_from_one_service_gets_a_worker() {
    let mut cluster = Cluster::start(&["--yes"]);
    let file = cluster.home.path().join("db").display().to_string();
    let mut command =
        cluster.home.haltable_with(&cluster.model, &["serve", "--yes", "--store", &file]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let alone = Served::start(command);
    let (session, ..) = cluster.run_tree(&client(&alone)).await;
    drop(alone);

    let args = ["sessions", "move", "--store", &file, "--to", &cluster.postgres.url()];
    assert_eq!(run_to_exit(cluster.home.haltable(&args)).0, 0);
    cluster.fronts[0] = Served::start(cluster.command("serve"));
    let events = cluster.clients()[1].events(&session, "").await.until("run_finished").await;
    assert_eq!(event_fields(&events, "call_finished", "status"), ["unknown"]);
    assert_eq!(event_fields(&events, "run_finished", "status"), ["completed"]);
}
