//! Standing agents in a cluster whose workers are killed meanwhile.

use super::{
    super::{
        Answer, prompt,
        standing::{
            declared::{DESK, find, texts},
            scenarios::{
                Deployment, OPTIONS, ask_session, later, model, question, schedules, script, shell,
                sleeper, started_sleeper, test_scenarios,
            },
        },
    },
    *,
};
use crate::support::{assert_has, probe::event_fields, program::run_to_exit};

impl Deployment for Cluster {
    fn client(&self) -> Client {
        client(&self.fronts[0])
    }

    fn home(&self) -> &TestHome {
        &self.home
    }

    fn crash(&mut self) {
        let count = self.workers.drain(..).count();
        (0..count).for_each(|_| self.add_worker());
    }

    async fn settle(&self) {
        self.emptied().await;
    }
}

impl Cluster {
    fn workflow(&self, action: &str, session: &str) -> Option<String> {
        let id = session.replace("/v1/sessions/", "haltable-");
        self.temporal.cli(&["workflow", action, "-w", &id])
    }
}

test_scenarios!(
    Cluster::with(model(), 2, &OPTIONS),
    #[cfg_attr(
        not(all(service = "postgres", service = "temporal")),
        ignore = "needs PostgreSQL and Temporal"
    )]
);

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn one_slot_serves_sessions_that_sleep_wait_and_talk() {
    let options = ["--tools", "eval,schedule,ask,message", "--ask-in-background", "eval"];
    let mut cluster = Cluster::with(model(), 0, &options);
    let mut worker = cluster.command("worker");
    worker.args(["--slots", "1"]);
    cluster.workers.push(Served::start(worker));
    let client = cluster.client();

    client.run(script(&[later("Much later.", 3600)])).await.1.event("run_finished").await;
    client.run(script(&[question()])).await.1.event("question_asked").await;
    let (deferring, mut deferred) = client.run(script(&[shell("echo x >>count")])).await;
    let call = deferred.event("approval_requested").await["call"].clone();
    client.session_with(json!({"name": "stock"})).await;
    let (_, mut asking) = client.run(script(&[ask_session("stock", &[])])).await;
    assert_has(asking.event("run_finished").await["text"].as_str().unwrap(), "Done.");

    client.send(&deferring, json!({"type": "approve", "call": call})).await;
    assert_eq!(deferred.event("run_started").await["cause"], "background");
    assert_eq!(cluster.home.read("count").unwrap(), "x\n");
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn cancelling_the_workflow_stops_a_run_that_works_or_waits() {
    let mut cluster = Cluster::with(model(), 0, &OPTIONS);
    let mut worker = cluster.command("worker");
    worker.args(["--slots", "1", "--idle-timeout", "0.1"]);
    cluster.workers.push(Served::start(worker));
    let client = cluster.client();

    let (session, mut events) =
        client.run(script(&[later("Goes.", 3600), sleeper(&cluster.home)])).await;
    let process = started_sleeper(&cluster.home);
    cluster.workflow("cancel", &session).unwrap();
    let rest = events.until("run_finished").await;
    assert_eq!(event_fields(&rest, "call_finished", "status"), ["ok", "cancelled"]);
    assert_eq!(event_fields(&rest, "run_finished", "status"), ["cancelled"]);
    assert_eq!((process.alive(), schedules(&client, &session).await.len()), (0, 0));
    while !cluster.workflow("describe", &session).unwrap().contains("CANCELED") {}

    // The host's schedule stays, and is overdue when the run that waits is cancelled.
    client.send(&session, prompt(script(&[question()]))).await;
    events.event("question_asked").await;
    client.send(&session, json!({"type": "schedule", "text": "Soon.", "after": 1})).await;
    client.send(&session, json!({"type": "schedule", "text": "Later.", "after": 20})).await;
    cluster.emptied().await;
    cluster.workflow("cancel", &session).unwrap();
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
    for text in ["Soon.", "Later."] {
        assert_eq!(events.event("schedule_fired").await["text"], text);
    }
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn the_frontends_keep_the_standing_agents_of_a_file() {
    let mut cluster = Cluster::with(model(), 0, &[]);
    let file = cluster.home.path().join("desk.toml");
    let restart = |cluster: &mut Cluster, text: &str| {
        std::fs::write(&file, text).unwrap();
        let start = |role| {
            let mut command = cluster.command(role);
            command.arg("--agent").arg(&file);
            Served::start(command)
        };
        let [first, second, worker] = ["serve", "serve", "worker"].map(start);
        (cluster.fronts, cluster.workers) = (vec![first, second], vec![worker]);
        for front in &cluster.fronts {
            front.logged("the standing agents are in place");
        }
    };

    restart(&mut cluster, DESK);
    let stock = find(&cluster.client(), "stock").await;
    assert_eq!(texts(&cluster.client(), &stock).await, ["Count everything.", "Dust the shelves."]);
    restart(&mut cluster, "[standing.stock]");
    assert!(texts(&cluster.client(), &stock).await.is_empty());
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn a_schedule_that_was_moved_in_from_one_service_fires() {
    let mut cluster = Cluster::with(model(), 1, &[]);
    let file = cluster.home.path().join("db").display().to_string();
    let mut command = cluster.home.haltable_with(&cluster.model, &["serve", "--store", &file]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let alone = Served::start(command);
    let session = client(&alone).session().await;
    client(&alone).send(&session, json!({"type": "schedule", "text": "Go.", "after": 5})).await;
    drop(alone);

    let args = ["sessions", "move", "--store", &file, "--to", &cluster.postgres.url()];
    assert_eq!(run_to_exit(cluster.home.haltable(&args)).0, 0);
    cluster.fronts[0] = Served::start(cluster.command("serve"));
    let mut events = cluster.client().events(&session, "").await;
    assert_eq!(events.event("run_started").await["cause"], "schedule");
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn a_session_whose_agent_is_gone_holds_up_no_other() {
    let mut cluster = Cluster::with(model(), 0, &OPTIONS);
    let file = cluster.home.path().join("desk.toml");
    std::fs::write(&file, DESK).unwrap();
    let restart = |cluster: &mut Cluster, has_file: bool| {
        (cluster.fronts, cluster.workers) = (Vec::new(), Vec::new());
        let [front, worker] = ["serve", "worker"].map(|role| {
            let mut command = cluster.command(role);
            if has_file {
                command.arg("--agent").arg(&file);
            }
            Served::start(command)
        });
        front.logged("the standing agents are in place");
        (cluster.fronts, cluster.workers) = (vec![front], vec![worker]);
        cluster.client()
    };

    let client = restart(&mut cluster, true);
    let (sales, stock) = (find(&client, "sales").await, find(&client, "stock").await);
    client.send(&sales, prompt(script(&[ask_session("stock", &[question()])]))).await;
    client.events(&stock, "").await.event("question_asked").await;
    cluster.emptied().await;

    let client = restart(&mut cluster, false);
    assert!(texts(&client, &sales).await.is_empty());
    // If the new worker is slow to take the sender's answer, the client is told to repeat the delete.
    let delete = async || Answer::to(client.request(reqwest::Method::DELETE, &stock)).await;
    let mut answer = delete().await;
    for _ in 0..5 {
        if answer.body.to_string().contains("repeat the delete later") {
            answer = delete().await;
        }
    }
    assert_eq!(answer.status, 204, "{}", answer.body);

    // The wait ends later than a stream's patience does.
    let (asking, _) = client.run(script(&[ask_session("sales", &[])])).await;
    let transcript = async || client.get(&format!("{asking}/transcript")).await.body.to_string();
    let has_ended = async { while !transcript().await.contains("there is no agent `desk`") {} };
    tokio::time::timeout(4 * haltable::Runtime::MISSING_AGENT_GRACE, has_ended).await.unwrap();
}
