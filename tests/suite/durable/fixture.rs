//! What a release has stored opens, whole, in every later one.
//!
//! `HALTABLE_WRITE_FIXTURE=1 cargo test fixture` writes the files of the current format. Those of a
//! release never change.

use std::{fs, path::Path, time::Duration};

use futures::StreamExt;
use haltable::{
    Agent, CallStatus, Command, Decision, ExecuteContext, Image, Runtime, Sender, SessionStatus,
    SessionTool, ToolError, Usage,
    hook::{Draft, Hook, HookContext, Veto},
    model::{DynModel, Message, Opaque, Part, Prices, Reply, ScriptedModel, Turn},
    store::{SessionInfo, Snapshot, SqliteStore},
};
use serde_json::{Value, json};

use crate::support::{PNG, probe::*, program::repository};

const FORMAT: u32 = 1;

struct Asker;

impl SessionTool for Asker {
    type Args = Probe;
    type Output = ();

    async fn call(&mut self, _: Probe, cx: ExecuteContext) -> Result<(), ToolError> {
        Ok(cx.ask("Sure?").await?)
    }
}

impl Hook for Asker {
    async fn before_request(&self, request: &mut Draft, _: &HookContext) -> Result<(), Veto> {
        if request.messages.last().is_some_and(|message| message.text() == "Forbidden.") {
            Err("No.".into())
        } else {
            Ok(())
        }
    }
}

/// Three sessions, which between them have every kind of entry.
async fn write(runtime: &Runtime) {
    let thought = Reply::new()
        .with_part(Part::Reasoning("Hm.".into()))
        .with_part(Part::Opaque(Opaque::new("origin", json!({"signature": "c2ln"}))));
    let model = ScriptedModel::new([
        thought
            .with_text("Grüße.")
            .with_call("asker", no_arguments())
            .with_call("probe", json!({"name": "slow", "seconds": 600}))
            .with_usage(Usage::new(9, 2))
            .into(),
        Turn::hang("Well"),
        Turn::text("A summary."),
        Turn::text("In words."),
        Turn::call("final_answer", json!({"value": 7})),
        Turn::call("probe", json!({"name": "pay", "changes": true})),
    ]);
    let model = DynModel::new(model).context_window(4000).prices(Prices::per_million(1.0, 2.0));
    let agent = Agent::builder(model)
        .tool(probe())
        .tool(haltable::DynTool::builder(|| Asker).name("asker"))
        .hook(Asker)
        .output::<u8>();
    let agent =
        agent.approve_by_command().approval_expiry(Duration::from_secs(1 << 33)).build().unwrap();
    let open = async |id| runtime.open(agent.clone(), id).await.unwrap();

    let id = runtime
        .save(SessionInfo::new().name("everything").user("ada").metadata(json!({"tenant": 7})))
        .await
        .unwrap();
    let session = open(id).await;
    let mut run = session.run(Message::user("Look.").with_image(Image::new(PNG).unwrap()));
    let asker = asking(&mut run).await;
    let slow = session.transcript().await.unwrap()[1].calls().last().unwrap().id;
    let ada = || Sender::new("ada");
    let queued = session.send_as(ada().idempotency_key("k"), Command::prompt("Never mind."));
    let queued = queued.await.unwrap().unwrap();
    for command in [
        Command::cancel_run(queued),
        Command::steer("Turn."),
        Command::answer(asker, Decision::ApproveAlways(None)),
        Command::cancel_call(slow),
    ] {
        session.send_as(ada(), command).await.unwrap();
    }
    next(&mut run, |event| (json!(event)["text"] == "Well").then_some(())).await;
    run.cancel();
    run.await.unwrap();
    session.close().await;

    let session = open(id).await;
    session.run("Forbidden.").await.unwrap_err();
    session.import([Message::user("Long. ".repeat(900)), Message::user("Short.")]).await.unwrap();
    assert_eq!(session.run("Count.").await.unwrap().data, 7);
    session.close().await;

    let model = ScriptedModel::new([
        Turn::call("helper", json!({"task": "Go.", "conversation": "c", "background": true})),
        Turn::text("Started."),
        Turn::call("transfer_to_other", no_arguments()),
    ]);
    let lead = Agent::builder(model)
        .sub_agent(helper("helper", json!([{"seconds": 1}])))
        .handoff(helper("other", json!([{}])));
    let id = runtime.save(SessionInfo::new().name("team")).await.unwrap();
    let session = runtime.open(lead.build().unwrap(), id).await.unwrap();
    let mut events = session.subscribe();
    session.run("Delegate.").await.unwrap();
    while json!(events.next().await)["type"] != "background_finished" {}
    session.idle().await;
    session.close().await;

    let id = runtime.save(SessionInfo::new().name("waiting")).await.unwrap();
    for command in [Command::prompt("Pay."), Command::resume()] {
        let session = open(id).await;
        session.send(command).await.unwrap();
        session.settled().await.unwrap();
        session.close().await;
    }
}

async fn write_files(fixtures: &Path, folder: &Path) {
    let file = folder.join("new.db");
    let runtime = Runtime::with_store(SqliteStore::open(&file).unwrap());
    write(&runtime).await;
    let export =
        runtime.snapshot(runtime.find("waiting").await.unwrap().unwrap().id).await.unwrap();
    fs::write(fixtures.join(format!("export-{FORMAT}.json")), export.to_json()).unwrap();
    fs::write(
        fixtures.join(format!("store-{FORMAT}.json")),
        format!("{:#}\n", contents(&runtime).await),
    )
    .unwrap();
    rusqlite::Connection::open(&file)
        .unwrap()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE);")
        .unwrap();
    fs::copy(file, fixtures.join(format!("store-{FORMAT}.db"))).unwrap();
}

/// All that a reader can learn of each session.
async fn contents(runtime: &Runtime) -> Value {
    let mut sessions = Vec::new();
    for info in runtime.list(&Default::default(), usize::MAX).await.unwrap() {
        let (snapshot, session) = (
            runtime.snapshot(info.id).await.unwrap(),
            runtime
                .open(Agent::builder(ScriptedModel::new([])).build().unwrap(), info.id)
                .await
                .unwrap(),
        );
        let (events, transcript) = (session.subscribe_from(0), session.transcript().await.unwrap());
        session.close().await;
        let events = events.collect::<Vec<_>>().await;
        sessions.push(json!({"info": info, "status": snapshot.status(), "transcript": transcript, "events": events}));
    }
    sessions.into()
}

/// Whether `found` has all that `expected` has. A later release may add fields.
fn has_all(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| has_all(&found[key], value))
        }
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len()
                && found.iter().zip(items).all(|(found, item)| has_all(found, item))
        }
        _ => found == expected,
    }
}

#[tokio::test]
async fn a_store_of_each_format_opens_whole_and_goes_on() {
    let (fixtures, folder) = (repository().join("tests/fixtures"), tempfile::tempdir().unwrap());
    if std::env::var_os("HALTABLE_WRITE_FIXTURE").is_some() {
        write_files(&fixtures, folder.path()).await;
    }
    let copy = |name: &str| {
        fs::copy(fixtures.join(name), folder.path().join(name))
            .map(|_| folder.path().join(name))
            .unwrap()
    };
    let runtime = Runtime::with_store(SqliteStore::open(copy("store-1.db")).unwrap());
    let expected: Value =
        serde_json::from_slice(&fs::read(fixtures.join("store-1.json")).unwrap()).unwrap();
    assert!(has_all(&contents(&runtime).await, &expected));

    let log = Log::default();
    let agent = Agent::builder(ScriptedModel::new([Turn::text("Done.")]))
        .tool(probe())
        .value(log.clone())
        .approve_by_command();
    let session = runtime
        .open(agent.build().unwrap(), runtime.find("waiting").await.unwrap().unwrap().id)
        .await
        .unwrap();
    let mut run = session.resume().await.unwrap().unwrap();
    session.send(Command::answer(asking(&mut run).await, Decision::Approve)).await.unwrap();
    assert_eq!(
        (finished(&mut run).await.status, &*run.await.unwrap().text, &*log.read()),
        (CallStatus::Ok, "Done.", "+pay pay")
    );

    let export =
        Snapshot::from_json(&fs::read_to_string(fixtures.join("export-1.json")).unwrap()).unwrap();
    assert_eq!(export.status(), SessionStatus::Waiting);
}
