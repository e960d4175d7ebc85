//! Names, filters, permissions, retries and bad input.

use std::time::Duration;

use haltable::{DynTool, ExecuteContext, Question, Rule, tool::Arguments};

use super::{super::*, scenarios::schedules};
use crate::support::assert_has;

fn in_an_hour() -> Value {
    json!({"type": "schedule", "id": "later", "text": "Look again.", "after": 3600})
}

async fn post_with_key(client: &Client, path: &str, key: &str, body: Value) -> Answer {
    Answer::to(client.request(Method::POST, path).header("Idempotency-Key", key).json(&body)).await
}

async fn listed(client: &Client, query: &str) -> Vec<Value> {
    let answer = client.get(&format!("/v1/sessions?{query}")).await;
    answer.body["sessions"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect()
}

fn id(session: &str) -> &str {
    session.trim_start_matches("/v1/sessions/")
}

#[tokio::test]
async fn a_name_is_unique_for_its_user_and_finds_its_session() {
    let ann = start(prober()).await;
    let stock = ann.session_with(json!({"name": "stock"})).await;
    let bobs = ann.of("bob").session_with(json!({"name": "stock"})).await;
    assert_eq!(ann.get(&stock).await.body["name"], "stock");
    assert_eq!(listed(&ann, "name=stock").await, [id(&stock)]);
    assert_eq!(listed(&ann.of("bob"), "name=stock").await, [id(&bobs)]);
    assert!(listed(&ann.of("mia"), "name=stock").await.is_empty());

    let taken = ann.post("/v1/sessions", json!({"name": "stock"})).await;
    assert_eq!(taken.refusal(), (422, "refused"));
    assert_has(&taken.body.to_string(), "named `stock` already");
    for name in ["", " ", "bob/stock", "a\nb", NO_SESSION, &"x".repeat(101)] {
        let answer = ann.post("/v1/sessions", json!({"name": name})).await;
        assert_eq!(answer.refusal(), (400, "invalid_request"), "{name}");
    }
}

#[tokio::test]
async fn a_retry_creates_schedules_and_posts_nothing_twice() {
    let ann = start(prober()).await;
    let create = async |key, body| post_with_key(&ann, "/v1/sessions", key, body).await;
    let first = create("a", json!({"name": "stock"})).await.body;
    assert_eq!(create("a", json!({"name": "stock"})).await.body["id"], first["id"]);
    assert_eq!(create("a", json!({"name": "sales"})).await.refusal(), (422, "refused"));
    assert_eq!(create("b", json!({"name": "stock"})).await.refusal(), (422, "refused"));
    assert_eq!(create("c", json!({})).await.body["name"], Value::Null);

    let session = format!("/v1/sessions/{}", first["id"].as_str().unwrap());
    let commands = format!("{session}/commands");
    let schedule = json!({"type": "schedule", "text": "Look again.", "after": 3600});
    let event = json!({"type": "event", "name": "payment", "data": 7731});
    for (key, command) in [("s", &schedule), ("e", &event), ("s", &schedule), ("e", &event)] {
        assert_eq!(post_with_key(&ann, &commands, key, command.clone()).await.status, 202);
    }
    let made = schedules(&ann, &session).await;
    assert_eq!(made.len(), 1);
    for _ in 0..2 {
        let unschedule = json!({"type": "unschedule", "id": made[0]["id"]});
        assert_eq!(post_with_key(&ann, &commands, "u", unschedule).await.status, 202);
    }
    let events = ann.events(&session, "").await.until("unscheduled").await;
    assert_eq!(events.iter().filter(|event| event["type"] == "event_received").count(), 1);
}

#[tokio::test]
async fn a_session_that_format_1_stored_for_a_key_is_found_by_a_retry() {
    let store = MemoryStore::default();
    let service = json!({"agent": "main", "title": null, "metadata": null, "tools": []});
    // This is the SHA-256 of `["ann","ticket-7"]`.
    let info = haltable::store::SessionInfo::new()
        .name("d44e125bfcfd5297a14f36a907c4702e49df42cca7894cd9b3b785ac7d3270cd")
        .user("ann");
    let info = info.metadata(json!({"service": service}));
    let id = Runtime::with_store(store.clone()).save(info).await.unwrap();

    let ann = host(builder(&store, prober()).build().unwrap().router()).await;
    let found = post_with_key(&ann, "/v1/sessions", "ticket-7", json!({})).await.body;
    assert_eq!((&found["id"], &found["name"]), (&json!(id), &Value::Null));
}

#[tokio::test]
async fn sessions_are_listed_by_status_in_pages() {
    let ann = start(prober()).await;
    let idle = [ann.session().await, ann.session().await];
    let (running, mut events) = ann.run(json!([{"seconds": 600}])).await;
    events.event("call_started").await;
    let (waiting, mut events) = ann.run(json!([{"changes": true}])).await;
    events.event("approval_requested").await;

    assert_eq!(listed(&ann, "status=running").await, [id(&running)]);
    assert_eq!(listed(&ann, "status=waiting").await, [id(&waiting)]);
    assert!(listed(&ann.of("bob"), "status=waiting").await.is_empty());
    let page = ann.get("/v1/sessions?status=idle&limit=1").await.body;
    assert_eq!(page["sessions"][0]["id"], id(&idle[1]));
    let rest = format!("status=idle&after={}", page["next"].as_str().unwrap());
    assert_eq!(listed(&ann, &rest).await, [id(&idle[0])]);
    assert_eq!(ann.get("/v1/sessions?status=asleep").await.refusal(), (400, "invalid_request"));
}

#[tokio::test]
async fn a_bad_schedule_or_event_gets_an_error_that_names_the_cause() {
    let ann = start(prober()).await;
    let session = ann.session().await;
    let schedule = |mut fields: Value| {
        (fields["type"], fields["text"]) = ("schedule".into(), "Go.".into());
        fields
    };
    for (command, status, words) in [
        (schedule(json!({"cron": "61 * * * *"})), 422, "61 * * * *"),
        (schedule(json!({"cron": "0 9 * * *", "zone": "Mars/Base"})), 422, "Mars/Base"),
        (schedule(json!({"at": "tomorrow"})), 422, "tomorrow"),
        (schedule(json!({"at": "2001-01-01T00:00:00Z"})), 422, "not ahead"),
        (schedule(json!({"after": 0})), 422, "`after`"),
        (schedule(json!({})), 422, "exactly one"),
        (schedule(json!({"after": 5, "evry": 5})), 400, "evry"),
        (json!({"type": "unschedule", "id": "unknown-id"}), 422, "unknown-id"),
        (json!({"type": "event", "name": ""}), 422, "event's name"),
        (json!({"type": "event", "name": "big", "data": "x".repeat(2 << 20)}), 422, "KiB"),
    ] {
        let answer = ann.command(&session, command).await;
        assert_eq!(answer.status, status, "{}", answer.body);
        assert_has(&answer.body.to_string(), words);
    }
    assert_eq!(ann.get(&session).await.body["wakes"], Value::Null);
}

#[tokio::test]
async fn an_approver_sees_a_deferred_call_and_nothing_else_of_the_session() {
    let schema = json!({"type": "integer"});
    let asked = Question::new("How many?").schema(schema.clone());
    let ask = move |_: Arguments, cx: ExecuteContext| {
        let asked = asked.clone();
        async move { Ok(cx.ask_user(asked)?) }
    };
    let model = ScriptedModel::new([batch("probe", json!([{}])), batch("ask", json!([{}]))]);
    let agent = Agent::builder(model).tool(probe()).tool(DynTool::declare("ask", ask));
    let rule = Rule::ask("probe").role("manager").in_background();
    let ann = start(agent.rule(rule).approve_by_command()).await;
    let (session, mut events) = ann.run("Go.").await;
    let call = events.event("question_asked").await["call"].clone();
    ann.send(&session, in_an_hour()).await;

    let own = ann.get("/v1/approvals").await.body;
    assert_eq!((&own["questions"][0]["call"], &own["questions"][0]["schema"]), (&call, &schema));
    let mia = ann.of("mia");
    let seen = mia.get("/v1/approvals").await.body;
    assert_eq!(
        (&seen["approvals"][0]["background"], &seen["questions"]),
        (&json!(true), &json!([]))
    );
    assert_eq!(mia.get(&format!("{session}/schedules")).await.status, 404);
    for command in [
        in_an_hour(),
        json!({"type": "unschedule", "id": "later"}),
        json!({"type": "event", "name": "payment"}),
        json!({"type": "result", "call": call, "data": 3}),
        json!({"type": "deny", "call": call}),
    ] {
        assert_eq!(mia.command(&session, command).await.refusal(), (404, "not_found"));
    }

    let approve = json!({"type": "approve", "call": seen["approvals"][0]["call"]});
    assert_eq!(ann.command(&session, approve.clone()).await.refusal(), (403, "forbidden"));
    mia.send(&session, approve).await;
    assert_eq!(events.event("approval_answered").await["by"], "mia");
}

#[tokio::test]
async fn expiry_spares_a_session_with_a_wake_up_and_a_standing_agent() {
    let standing = haltable_agents::service::StandingAgent::new("stock", "main", "ann");
    let service = builder(&MemoryStore::default(), prober()).standing_agent(standing);
    let ann = host(service.expire_after(Duration::from_secs(3)).build().unwrap().router()).await;
    while listed(&ann, "name=stock").await.is_empty() {}
    let sleeping = ann.session().await;
    ann.send(&sleeping, in_an_hour()).await;

    // The second of these expires in a later sweep than any older session would.
    for _ in 0..2 {
        let idle = ann.session().await;
        while ann.get(&idle).await.status != 404 {}
    }
    assert_eq!(listed(&ann, "").await.len(), 2);
}

#[tokio::test]
async fn the_openapi_document_describes_what_standing_agents_add() {
    let document = start(prober()).await.get("/openapi.json").await.body;
    let schemas = &document["components"]["schemas"];
    assert!(document["paths"]["/v1/sessions/{id}/schedules"]["get"].is_object());
    let listing = document["paths"]["/v1/sessions"]["get"]["parameters"].to_string();
    for (part, words) in [
        (listing, &["status", "waiting", "name"][..]),
        (schemas["NewSession"].to_string(), &["name"]),
        (schemas["Session"].to_string(), &["name", "wakes"]),
        (schemas["Schedule"].to_string(), &["id", "text", "due"]),
        (schemas["OpenQuestion"].to_string(), &["choices", "schema"]),
        (schemas["Command"].to_string(), &["schedule", "unschedule", "event"]),
    ] {
        words.iter().for_each(|word| assert_has(&part, &format!("\"{word}\"")));
    }
}
