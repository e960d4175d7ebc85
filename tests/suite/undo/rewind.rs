//! A session's runs can be listed, shown as diffs, and forked from.

use haltable::{
    Agent, Command, Runtime, SubAgent, Undo,
    model::{ScriptedModel, Turn},
    store::MemoryStore,
};
use serde_json::json;

use crate::support::{assert_has, probe::*, project::*};

#[tokio::test]
async fn runs_and_their_diffs_are_read_without_opening_the_session() {
    let project = Project::new(&[("a", "old\n"), ("b", "gone\n")]);
    let session = project.session();
    finish(session.run("Hello.")).await;
    let (run, _) = finish(session.run(sh("echo new > a; rm b; printf '\\xff' > c"))).await;
    session.close().await;
    project.runtime.undo(session.id(), Undo::last()).await.unwrap();

    let runs = project.runtime.runs(session.id()).await.unwrap();
    let states: Vec<_> = runs.iter().map(|run| (run.changed_files, run.undone)).collect();
    assert_eq!(states, [(0, false), (3, true)]);
    assert_eq!((runs[0].prompt.as_deref(), runs[1].run), (Some("Hello."), run));
    assert_eq!(
        json!(project.runtime.diff(session.id(), run).await.unwrap()),
        json!([
            {"path": "a", "change": "modified", "old": "old\n", "new": "new\n"},
            {"path": "b", "change": "deleted", "old": "gone\n", "new": null},
            {"path": "c", "change": "added", "old": null, "new": null},
        ])
    );
}

#[tokio::test]
async fn a_fork_ends_before_its_run_with_the_agent_of_that_time() {
    let target =
        Agent::builder(ScriptedModel::from_fn(|_| Turn::text("Taken over."))).build().unwrap();
    let model = ScriptedModel::from_fn(|request| match &*request.messages.last().unwrap().text() {
        "Second." => Turn::call(request.tools[0].name(), json!({})),
        _ => Turn::text("Noted."),
    });
    let agent = Agent::builder(model).handoff(SubAgent::new("target", "Takes over.", target));
    let agent = agent.build().unwrap();
    let runtime = Runtime::with_store(MemoryStore::default());
    let session = runtime.spawn(&agent);
    let sent = ["First.", "Second.", "Third."].map(|text| session.send(Command::prompt(text)));
    let runs = futures::future::try_join_all(sent).await.unwrap();
    session.idle().await;
    let snapshot = runtime.snapshot(session.id()).await.unwrap();

    for (run, in_charge) in [(1, None), (2, Some("target"))] {
        let fork = snapshot.clone().fork_before(runs[run].unwrap()).unwrap();
        assert!(!fork.to_json().contains("Third."));
        let fork =
            runtime.open(agent.clone(), runtime.restore(fork, None).await.unwrap()).await.unwrap();
        assert_eq!(fork.active_agent().await.unwrap().as_deref(), in_charge);
        fork.run("Instead.").await.unwrap();
        assert_eq!(prompts(&fork).await, [&["First.", "Second."][..run], &["Instead."]].concat());
    }
    let error = snapshot.fork_before(session.id().uuid().into()).unwrap_err();
    assert_has(&error.to_string(), "has no run");
}

#[tokio::test]
async fn a_fork_undoes_the_earlier_runs_after_its_original_is_deleted() {
    let project = Project::new(&[("a", "0")]);
    let runtime = &project.runtime;
    let session = project.session();
    let (first, _) = finish(session.run(sh("printf 1 > a"))).await;
    let (second, _) = finish(session.run(sh("printf 2 > a"))).await;

    session.undo(Undo::run(second)).await.unwrap();
    let snapshot = runtime.snapshot(session.id()).await.unwrap();
    let fork = runtime.restore(snapshot.fork_before(second).unwrap(), None).await.unwrap();
    runtime.delete(session.id()).await.unwrap();

    assert_eq!(runtime.undo(fork, Undo::last()).await.unwrap().before, first);
    assert_eq!(project.home.read("a").unwrap(), "0");
}

#[tokio::test]
async fn a_fork_knows_that_an_earlier_run_was_undone_later() {
    let project = Project::new(&[("a", "0")]);
    let runtime = &project.runtime;
    let session = project.session();
    let (first, _) = finish(session.run(sh("printf 1 > a"))).await;
    let (second, _) = finish(session.run(sh("printf 2 > b"))).await;

    session.undo(Undo::run(first)).await.unwrap();
    let snapshot = runtime.snapshot(session.id()).await.unwrap();
    let fork = runtime.restore(snapshot.fork_before(second).unwrap(), None).await.unwrap();
    let runs = runtime.runs(fork).await.unwrap();
    assert_eq!(runs.iter().map(|run| (run.run, run.undone)).collect::<Vec<_>>(), [(first, true)]);
}
