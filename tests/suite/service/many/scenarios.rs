//! What holds on every store and in a cluster, for a service with the users of [`OPTIONS`].

use super::*;

/// Needs a store in which nothing has run.
pub async fn lists_and_the_overview(ann: &Client) {
    let waiting = session_at(ann, "Write the Größe down", "approval_requested").await;
    let failed = session_at(ann, "Fail on the size", "run_finished").await;
    let serving = session_at(ann, "& exec sleep 600", "run_finished").await;
    let (idle, mut events) = ann.run("Say hello").await;
    events.event("run_finished").await;
    let running = session_at(ann, "$ exec sleep 600", "call_started").await;
    let bobs = session_at(&ann.of("bob"), "Say the size", "run_finished").await;

    for (query, expected) in [
        ("", vec![&waiting, &failed, &running, &idle, &serving]),
        ("order=recent&text=s", vec![&running, &idle, &serving, &failed]),
        ("status=waiting", vec![&waiting]),
        ("status=failed", vec![&failed]),
        ("status=running", vec![&running]),
        ("status=background", vec![&serving]),
        ("status=idle&text=s", vec![&idle, &serving, &failed]),
        ("text=GR%C3%96%C3%9Fe+write", vec![&waiting]),
        ("text=sleep&agent=default", vec![&running, &serving]),
        ("text=%25", vec![]),
        ("text=ann", vec![]),
        ("agent=other", vec![]),
    ] {
        assert_eq!(listed(ann, query).await.iter().collect::<Vec<_>>(), expected, "{query}");
    }
    let failure = ann.get(&failed).await.body["failure"].clone();
    assert_eq!(failure["status"], "failed");
    assert_has(failure["reason"].as_str().unwrap(), "No such model");
    assert!(!failure.to_string().contains(KEY));
    assert_eq!(ann.get(&serving).await.body["background_calls"], 1);

    let renamed = rename(ann, &idle, json!({"title": " Greeting ", "name": "lobby"})).await.body;
    assert_eq!(json!([renamed["title"], renamed["name"]]), json!(["Greeting", "lobby"]));
    for query in ["text=greet", "text=lob", "name=lobby", &format!("text={}", id(&idle))] {
        assert_eq!(listed(ann, query).await, [&*idle], "{query}");
    }
    assert_eq!(rename(ann, &failed, json!({"name": "lobby"})).await.refusal(), (422, "refused"));
    assert_eq!(rename(ann, &idle, json!({"title": ""})).await.body["title"], "Say hello");
    assert_eq!(rename(ann, &bobs, json!({"title": "Mine"})).await.status, 404);
    let approval = ann.get("/v1/approvals").await.body["approvals"][0].clone();
    assert_eq!(approval["title"], "Write the Größe down");

    // A fork repeats its original's first run, and a delete takes nothing back.
    let second = ann.command(&idle, prompt("Again")).await.body["run"].clone();
    events.event("run_finished").await;
    assert_eq!(ann.post(&format!("{idle}/fork"), json!({"before": second})).await.status, 201);
    assert_eq!(Answer::to(ann.request(Method::DELETE, &idle)).await.status, 204);

    let overview = ann.get("/v1/overview").await.body;
    let total = json!({
        "runs": 4, "failures": 1, "waits": 1, "input_tokens": 60, "output_tokens": 12, "cost": 0.0,
    });
    assert_eq!(overview["total"], total);
    assert_eq!(json!([overview["running"], overview["waiting"]]), json!([1, 1]));
    let runs_in = |rows: &Value| {
        let rows = rows.as_array().unwrap().iter();
        rows.map(|row| json!([row["name"], row["runs"]])).collect::<Value>()
    };
    assert_eq!(runs_in(&overview["users"]), json!([["ann", 4]]));
    assert_eq!(ann.of("mia").get("/v1/overview").await.body["total"]["runs"], 0);
    let everybodys = ann.of("ops").get("/v1/overview?hours=2").await.body;
    assert_eq!(runs_in(&everybodys["users"]), json!([["ann", 4], ["bob", 1]]));
    assert_eq!(runs_in(&everybodys["agents"]), json!([["default", 5]]));
    assert!(everybodys["hours"][0]["time"].as_u64() >= everybodys["since"].as_u64());

    let mut events = ann.events(&failed, "").await;
    events.event("run_finished").await;
    ann.send(&failed, prompt("Say hello")).await;
    events.event("run_finished").await;
    assert!(listed(ann, "status=failed").await.is_empty());

    assert_eq!(
        ann.post("/v1/stop", json!({})).await.body,
        json!({"stopped": 3, "not_stopped": []})
    );
    for (session, end) in [(&running, "run_finished"), (&serving, "background_finished")] {
        assert_eq!(ann.events(session, "").await.event(end).await["status"], "cancelled");
    }
}

/// Needs a service in which nothing is at work.
pub async fn an_admin(ann: &Client) {
    let [bob, mia, ops] = ["bob", "mia", "ops"].map(|name| ann.of(name));
    let (waiting, mut events) = ann.run("Write it down").await;
    let asked = events.event("approval_requested").await;
    let serving = session_at(ann, "& exec sleep 600", "run_finished").await;
    let running = session_at(&bob, "$ exec sleep 600", "call_started").await;

    assert_eq!(listed(&ops, "").await[..3], [&*waiting, &*running, &*serving]);
    assert_eq!(listed(&ops, "user=bob&status=running").await, [&*running]);
    assert_eq!(ops.get(&running).await.body["user"], "bob");
    for part in ["transcript", "calls", "runs", "schedules"] {
        assert_eq!(ops.get(&format!("{waiting}/{part}")).await.status, 200);
    }

    let call = &asked["call"];
    for command in [
        prompt("Hello."),
        json!({"type": "steer", "text": "Hello."}),
        json!({"type": "resume"}),
        json!({"type": "approve", "call": call}),
        json!({"type": "deny", "call": call}),
        json!({"type": "halt", "call": call, "message": "No."}),
        json!({"type": "result", "call": call, "data": 1}),
        json!({"type": "schedule", "text": "Go.", "after": 5}),
        json!({"type": "event", "name": "payment"}),
        json!({"type": "undo"}),
    ] {
        assert_eq!(ops.command(&waiting, command).await.refusal(), (403, "forbidden"));
    }
    let fork = ops.post(&format!("{waiting}/fork"), json!({"before": asked["run"]})).await;
    let delete = Answer::to(ops.request(Method::DELETE, &waiting)).await;
    let renamed = rename(&ops, &waiting, json!({"title": "Mine"})).await;
    assert_eq!([fork.status, delete.status, renamed.status], [404; 3]);
    assert_eq!(ops.get("/v1/approvals").await.body["approvals"], json!([]));
    assert_eq!(ops.get("/metrics").await.status, 403);

    // No role gives an admin's rights.
    assert!(listed(&mia, "").await.is_empty());
    assert_eq!(mia.post(&format!("{waiting}/stop"), json!({})).await.status, 404);
    assert_eq!(mia.post("/v1/stop", json!({"user": "ann"})).await.status, 403);
    assert_eq!(mia.post("/v1/stop", json!({})).await.body["stopped"], 0);
    assert_eq!(ops.post("/v1/stop", json!({"agent": "other"})).await.body["stopped"], 0);
    assert_eq!(ann.get(&waiting).await.body["status"], "waiting");

    ops.send(&waiting, json!({"type": "cancel"})).await;
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
    assert_eq!(ops.post(&format!("{waiting}/stop"), json!({})).await.body["stopped"], 0);
    assert_eq!(
        ops.post("/v1/stop", json!({})).await.body,
        json!({"stopped": 2, "not_stopped": []})
    );
    for (session, end) in [(&running, "run_finished"), (&serving, "background_finished")] {
        assert_eq!(ops.events(session, "").await.event(end).await["status"], "cancelled");
    }
    assert!(listed(&ops, "status=background").await.is_empty());

    // An approver learns whose session asks, but not how its conversation begins.
    session_at(ann, "Delete my private note", "approval_requested").await;
    let approval = mia.get("/v1/approvals").await.body["approvals"][0].clone();
    let origin = json!([approval["user"], approval["agent"], approval["title"]]);
    assert_eq!(origin, json!(["ann", "default", null]));
}

pub async fn a_late_watcher(ann: &Client, home: &TestHome) {
    let (session, mut early) = ann.run("Say hello").await;
    early.event("run_finished").await;
    home.write("ann/key", format!("key {KEY} ready\n"));
    let code = "& mkfifo go; seq 20000; cat key; read -r _ <go; echo served; exec sleep 600";
    ann.send(&session, prompt(code)).await;
    while !early.event("call_output").await["data"].as_str().unwrap().contains("ready\n") {}

    let mut late = ann.events(&session, "").await;
    let tail = late.event("call_tail").await;
    let text = tail["text"].as_str().unwrap();
    assert_eq!(text.len(), 16 << 10);
    assert!(text.contains("\n19999\n20000\nkey ") && text.ends_with(" ready\n"), "{text}");
    assert!(!text.contains(KEY) && tail["omitted"].as_u64() > Some(90_000));

    // A stream that is resumed gets the tail again, and one that has followed the call gets none.
    let mut resumed = ann.events(&session, &late.id).await;
    assert_eq!(resumed.event("call_tail").await["text"], text);
    home.write("ann/go", "\n");
    for events in [&mut early, &mut late, &mut resumed] {
        let events = events.until("call_output").await;
        assert_eq!(events.last().unwrap()["data"], "served\n");
        assert!(events.iter().all(|event| event["type"] != "call_tail"), "{events:?}");
    }

    assert_eq!(ann.post(&format!("{session}/stop"), json!({})).await.body["stopped"], 1);
    late.event("background_finished").await;
    let mut last = ann.events(&session, &late.id).await;
    ann.send(&session, json!({"type": "schedule", "text": "Go.", "after": 600})).await;
    assert!(last.until("scheduled").await.iter().all(|event| event["type"] != "call_tail"));
}
