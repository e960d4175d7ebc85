//! A call's result says what the call has changed.

use std::{fs, time::Duration};

use haltable::{
    Agent, CallStatus, DynTool, EventKind, ExecuteContext, Runtime, SubAgent, Undo,
    model::{ScriptedModel, Turn},
    store::MemoryStore,
    tool::{Arguments, IntoTool, Nature},
};
use haltable_tools::eval::EvalTool;
use serde_json::json;

use crate::support::{assert_has, probe::*, project::*};

#[tokio::test]
async fn a_stopped_call_names_its_changes_to_the_model() {
    let project = Project::new(&[("a", "old"), ("b", "old"), ("same", "old")]);
    let code = "echo new > a; rm b; mkdir d; touch d/c same $'x\\ny\\xff'; echo ready; sleep 600";
    let mut run = project.session().run(sh(code));
    next_running_call(&mut run).await;
    run.cancel();

    let result = next_result(&mut run).await;
    assert_eq!(result.status, CallStatus::Cancelled);
    assert_eq!(changes(&result), ["modified a", "deleted b", "added d/c", "added x\ny\\xff"]);
    assert_has(
        &result.output,
        r#""a" (modified), "b" (deleted), "d/c" (added), "x\ny\\xff" (added)."#,
    );
}

#[tokio::test]
async fn a_long_list_is_cut_and_counts_the_rest() {
    let project = Project::new(&[]);
    let (_, results) = finish(project.session().run(sh("touch {1..230}"))).await;
    assert_eq!((changes(&results[0]).len(), results[0].unlisted_changes), (200, 30));
    assert!(!results[0].overlapped && !results[0].output.contains("added"));
}

#[tokio::test]
async fn calls_that_only_read_and_runtimes_without_checkpoints_take_none() {
    let project = Project::new(&[("a", "old"), (".env", "KEY=1")]);
    let reads =
        json!([{"action": "file_read", "path": "a"}, {"action": "file_read", "path": ".env"}]);
    let (_, read) = finish(project.session().run(calls("disk_tool", reads))).await;

    let session =
        Runtime::with_store(MemoryStore::default()).spawn(&project.agent().build().unwrap());
    let (_, untracked) = finish(session.run(sh("touch b"))).await;

    assert!(read.iter().chain(&untracked).all(|result| result.is_ok() && result.changes.is_none()));
    assert!(!project.home.path().join("undo").exists());
    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "no checkpoints");
}

#[tokio::test]
async fn a_change_that_keeps_the_size_and_the_mtime_is_seen() {
    let project = Project::new(&[("a", "1")]);
    let session = project.session();
    for text in ["2", "3"] {
        let code = format!("touch -r a ../time; printf {text} > a; touch -r ../time a");
        assert_eq!(changes(&finish(session.run(sh(&code))).await.1[0]), ["modified a"]);
    }
}

#[tokio::test]
async fn calls_that_overlap_say_so_and_are_undone_together() {
    let project = Project::new(&[]);
    let meet = |own: &str, other: &str| {
        let code = format!("touch {own}; until [ -e {other} ]; do sleep 0.01; done");
        json!({"action": "shell", "code": code})
    };
    let session = project.session();
    let (_, results) =
        finish(session.run(calls("eval_tool", json!([meet("a", "b"), meet("b", "a")])))).await;

    assert!(results.iter().all(|result| result.overlapped));
    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["a", "b"]);
}

#[tokio::test]
async fn nested_calls_and_sub_agents_in_other_roots_belong_to_the_run() {
    let project = Project::new(&[]);
    let other = project.home.path().canonicalize().unwrap().join("other");
    fs::create_dir(&other).unwrap();
    let touch = |name| json!({"action": "shell", "code": format!("touch {name}")});

    let eval = EvalTool::new(project.home.root()).into_tool().unwrap();
    let outer = DynTool::declare("outer", async move |_: Arguments, cx: ExecuteContext| {
        Ok(eval.call_with(touch("nested"), &cx).await.output.to_string())
    });
    let helper =
        ScriptedModel::new([Turn::call("eval_tool", touch("helped")), Turn::text("Done.")]);
    let helper = Agent::builder(helper).tool(EvalTool::new(&other)).build().unwrap();
    let lead = [Turn::call("outer", json!({})), delegate_to("helper"), Turn::text("Done.")];
    let lead = Agent::builder(ScriptedModel::new(lead))
        .tool(outer)
        .sub_agent(SubAgent::new("helper", "Helps.", helper))
        .approve_all();
    let session = project.runtime.spawn(&lead.build().unwrap());
    let (run, _) = finish(session.run("Go.")).await;

    let mut undone = session.undo(Undo::last()).await.unwrap();
    undone.restored.sort();
    let expected = [other.join("helped"), other.with_file_name("root").join("nested")];
    assert_eq!(undone.before, run);
    assert_eq!(undone.restored, expected.map(|path| path.display().to_string()));
    assert!(project.tree().is_empty() && tree(&other).is_empty());
}

#[tokio::test]
async fn a_tool_of_the_hosts_opts_in_and_one_that_does_not_is_named() {
    let project = Project::new(&[]);
    let root = project.home.root();
    let file = root.join("made");
    let make = DynTool::declare("make", async move |_: Arguments| {
        fs::write(&file, "")?;
        std::future::pending::<Result<(), _>>().await
    });
    let make = make.timeout(Duration::from_millis(1)).changes_files(move |_| Some(root.clone()));
    let pay =
        DynTool::declare("pay", async |_: Arguments| Ok("Paid.")).nature(|_| Nature::changes());
    let session = project.runtime.spawn(&project.agent().tool(make).tool(pay).build().unwrap());

    let (_, results) = finish(session.run(calls("make", json!([{}])))).await;
    finish(session.run(calls("pay", json!([{}])))).await;

    assert_eq!(results[0].status, CallStatus::TimedOut);
    assert_has(&results[0].output, r#""made" (added)"#);
    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(json!([undone.restored, undone.untracked_tools]), json!([["made"], ["pay"]]));
}

/// Runs the prompts, and returns the warnings.
async fn warnings(project: &Project, prompts: [String; 2]) -> Vec<String> {
    let session = project.session();
    let mut warnings = Vec::new();
    for prompt in prompts {
        let mut run = session.run(prompt);
        while let Some(event) = run.next_event().await {
            match event.kind {
                EventKind::Warning { message, .. } => warnings.push(message),
                EventKind::CallFinished { result, .. } => {
                    assert!(result.is_ok() && result.changes.is_none())
                }
                _ => {}
            }
        }
    }
    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "nothing to undo");
    warnings
}

#[tokio::test]
async fn a_root_that_is_too_large_gets_one_warning_and_no_copies() {
    let project = Project::new(&[("a", "some text")]);
    for number in 0..40 {
        let sparse = fs::File::create(project.home.root().join(number.to_string())).unwrap();
        sparse.set_len(30 << 20).unwrap();
    }
    let warnings = warnings(&project, [sh("touch b"), sh("touch c")]).await;

    assert_eq!(warnings.len(), 1);
    assert_has(&warnings[0], "Undo is off");
    assert!(!project.has_copy("some text"));
}

#[tokio::test]
async fn a_checkpoint_that_fails_is_reported_and_the_call_still_runs() {
    let project = Project::new(&[]);
    fs::write(project.home.path().join("undo"), "not a folder").unwrap();
    let warnings = warnings(&project, [sh("touch b"), sh("touch c")]).await;

    assert_eq!((warnings.len(), project.tree().len()), (2, 2));
    assert_has(&warnings[0], "its checkpoint failed");
}
