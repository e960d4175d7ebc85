//! An undo brings back what runs have changed, and nothing that others have.

use std::{fs, os::unix::fs::symlink};

use haltable::{
    Command, Event, EventKind, SkipReason, Undo, Undone,
    model::{ScriptedModel, Turn},
};
use serde_json::json;

use crate::support::{assert_has, probe::*, project::*};

fn skipped(undone: &Undone) -> Vec<(&str, SkipReason)> {
    undone.skipped.iter().map(|file| (&*file.path, file.reason)).collect()
}

#[tokio::test]
async fn contents_modes_links_and_folders_come_back_and_the_undo_can_be_undone() {
    let files = ["text", "mode", "to_folder", "to_link", "to_file/a", "gone/deep/a", "locked/a"];
    let project = Project::new(&files.map(|path| (path, path)));
    symlink("text", project.home.root().join("link")).unwrap();
    let before = project.tree();
    let session = project.session();
    let code = "echo new > text; chmod 751 mode; ln -sfn mode link; rm -r to_* gone; mkdir -p to_folder/x empty
        ln -s text to_link; touch to_file $'\\xff\\e[1m' locked/b; chmod 500 locked";
    finish(session.run(sh(code))).await;
    let after = project.tree();

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!((project.tree(), undone.kept.len(), undone.skipped.len()), (before, 0, 0));
    session.undo(Undo::run(undone.id)).await.unwrap();
    assert_eq!(project.tree(), after);
    assert!(!project.runtime.runs(session.id()).await.unwrap()[0].undone);
    session.undo(Undo::last()).await.unwrap();
}

#[tokio::test]
async fn each_undo_goes_one_run_further_back_and_the_model_is_told() {
    let project = Project::new(&[("a", "0")]);
    let session = project.session();
    let (first, _) = finish(session.run(sh("printf 1 > a"))).await;
    let (second, _) = finish(session.run(sh("printf 2 > a"))).await;
    finish(session.run(sh("true"))).await;

    let mut events = session.subscribe();
    let both =
        [session.send(Command::Undo(Undo::last())), session.send(Command::Undo(Undo::last()))];
    session.run("What now?").await.unwrap();
    futures::future::try_join_all(both).await.unwrap();
    for run in [second, first] {
        let event = events.next().await.unwrap();
        assert!(matches!(&event.kind, EventKind::Undone(undone) if undone.restored == ["a"]));
        assert_eq!(event.run, Some(run));
        assert_eq!(serde_json::from_value::<Event>(json!(event)).unwrap(), event);
    }

    assert_eq!(project.home.read("a").unwrap(), "0");
    let transcript = session.transcript().await.unwrap();
    assert_has(&transcript[transcript.len() - 3].text(), r#"read them again: "a"."#);
    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "nothing to undo");
}

#[tokio::test]
async fn edits_between_runs_and_after_them_are_kept() {
    let project =
        Project::new(&[("between", ""), ("after", ""), ("only_run", ""), ("only_person", "")]);
    let session = project.session();
    let (first, _) =
        finish(session.run(sh("echo 1 | tee between after only_run; mkdir new; touch new/a")))
            .await;
    project.home.write("between", "mine\n");
    project.home.write("only_person", "mine\n");
    finish(session.run(sh("echo 2 >> between"))).await;
    project.home.write("after", "mine\n");
    project.home.write("new/mine", "mine\n");

    let undone = session.undo(Undo::run(first)).await.unwrap();
    assert_eq!(undone.restored, ["new/a", "only_run"]);
    assert_eq!(undone.kept, ["after", "between", "new"]);
    for path in ["between", "after", "only_person", "new/mine"] {
        assert_has(&project.home.read(path).unwrap(), "mine");
    }
}

#[tokio::test]
async fn a_root_that_a_call_has_removed_comes_back() {
    let project = Project::new(&[("code/a", "old"), ("code-owners/b", "old")]);
    let before = project.tree();
    let session = project.session();
    finish(session.run(sh("rm -r \"$PWD\""))).await;

    session.undo(Undo::last()).await.unwrap();
    assert_eq!(project.tree(), before);
}

#[tokio::test]
async fn an_undo_follows_no_link_out_of_the_root() {
    let project = Project::new(&[("by_run/a", "old"), ("by_person/a", "old")]);
    let outside = project.home.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("a"), "new\n").unwrap();
    let before = tree(&outside);
    let session = project.session();
    finish(session.run(sh("rm -r by_run; ln -s ../outside by_run; echo new > by_person/a"))).await;
    fs::remove_dir_all(project.home.root().join("by_person")).unwrap();
    symlink(&outside, project.home.root().join("by_person")).unwrap();

    assert_eq!(session.undo(Undo::last()).await.unwrap().kept, ["by_person/a"]);
    assert_eq!((tree(&outside), project.home.read("by_run/a").unwrap()), (before, "old".into()));
}

#[tokio::test]
async fn the_rules_from_before_the_run_decide_what_is_covered() {
    let files = [
        (".gitignore", "*.log\nbuild/\n"),
        ("old.log", "log"),
        ("build/out", "out"),
        ("src", "code"),
    ];
    let project = Project::new(&files);
    let before = project.tree();
    let turns =
        ["echo src > .gitignore; echo made >> .gitignore", "echo x > src; touch made new.log"];
    let turns = turns.map(|code| batch("eval_tool", json!([{"action": "shell", "code": code}])));
    let model = turns.into_iter().chain([Turn::text("Done.")]);
    let project = Project { model: ScriptedModel::new(model), ..project };
    let session = project.session();
    finish(session.run("Go.")).await;

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(undone.restored, [".gitignore", "made", "src"]);
    assert_eq!(skipped(&undone), [("new.log", SkipReason::Ignored)]);
    fs::remove_file(project.home.root().join("new.log")).unwrap();
    assert_eq!(project.tree(), before);
}

#[tokio::test]
async fn what_is_moved_out_of_an_ignored_place_is_not_deleted() {
    let project = Project::new(&[(".gitignore", "data/\n"), ("data/set/a", "1"), ("data/b", "2")]);
    if fs::metadata(project.home.root()).unwrap().created().is_err() {
        return;
    }
    let session = project.session();
    // The first run makes sure that the clock which stamps files has moved on.
    finish(session.run(sh("until [ ../tick -nt data/b ]; do touch ../tick; done"))).await;
    finish(session.run(sh("mv data/set data/b ."))).await;

    let undone = session.undo(Undo::last()).await.unwrap();
    let expected =
        [("b", SkipReason::MovedIn), ("data", SkipReason::Ignored), ("set", SkipReason::MovedIn)];
    assert_eq!(skipped(&undone), expected);
    assert_eq!(
        project.home.read("set/a").zip(project.home.read("b")),
        Some(("1".into(), "2".into()))
    );
}

#[tokio::test]
async fn ignored_files_are_covered_when_the_disk_tool_changes_them() {
    let project = Project::new(&[
        (".gitignore", "out/\n"),
        ("out/a", "1"),
        ("out/old/b", "2"),
        ("out/c", "unnamed"),
    ]);
    let before = project.tree();
    let session = project.session();
    let edits = json!([
        {"action": "file_write", "path": "out/a", "text": "new"},
        {"action": "file_create", "path": "out/new/d", "text": "new"},
        {"action": "directory_move", "path": "out/old", "destination": "moved"},
    ]);
    let (_, results) = finish(session.run(calls("disk_tool", edits))).await;

    assert_eq!(changes(&results[0]), ["modified out/a"]);
    assert_eq!(changes(&results[2]), ["added moved/b", "deleted out/old/b"]);
    session.undo(Undo::last()).await.unwrap();
    assert_eq!(project.tree(), before);
    assert!(!project.has_copy("unnamed"));
}

#[tokio::test]
async fn repositories_are_left_alone_and_the_files_of_a_nested_one_are_covered() {
    let project =
        Project::new(&[(".git/HEAD", "main"), ("lib/.git/HEAD", "main"), ("lib/a", "old")]);
    let session = project.session();
    finish(session.run(sh("printf new | tee .git/HEAD lib/.git/HEAD lib/a"))).await;

    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["lib/a"]);
    assert_eq!(
        [".git/HEAD", "lib/.git/HEAD"].map(|path| project.home.read(path).unwrap()),
        ["new"; 2]
    );
    assert!(!project.has_copy("main"));
}

#[tokio::test]
async fn secret_and_large_files_are_listed_but_neither_copied_nor_deleted() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n", "made0up".repeat(8));
    let project = Project::new(&[(".env", "A=made0up"), ("id_rsa", "made0up"), ("notes", &key)]);
    let session = project.session();
    let code = "ln .env hard; mv id_rsa renamed; echo >> notes; truncate -s 33M large";
    let (_, results) = finish(session.run(sh(code))).await;
    let after = project.tree();

    assert!(changes(&results[0]).contains(&"modified notes".into()));
    assert!(!project.has_copy("made0up"));
    let undone = session.undo(Undo::last()).await.unwrap();
    for expected in [("renamed", SkipReason::Secret), ("large", SkipReason::TooLarge)] {
        assert!(skipped(&undone).contains(&expected), "{undone:?}");
    }
    assert!(project.tree() == after);
}

#[tokio::test]
async fn a_damaged_copy_destroys_nothing() {
    let project = Project::new(&[("a", "old text"), ("b", "old text")]);
    let session = project.session();
    finish(session.run(sh("echo new > a; rm b; mkdir b"))).await;
    let after = project.tree();
    let folder = project.home.path().join("undo");
    for (path, _) in tree(&folder).iter().filter(|(_, (_, bytes))| bytes == b"old text") {
        fs::write(folder.join(path), "bad text").unwrap();
    }

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(skipped(&undone), [("a", SkipReason::Failed), ("b", SkipReason::Failed)]);
    assert_eq!(project.tree(), after);
}

#[tokio::test]
async fn an_undo_that_was_cut_off_can_be_repeated() {
    let project = Project::new(&[("a", "old"), ("b", "old"), ("c/d", "old")]);
    let before = project.tree();
    let session = project.session();
    finish(session.run(sh("rm -r c; echo new | tee a b c"))).await;
    // This is how a crash leaves the root when it comes between a removal and its replacement.
    project.home.write("a", "old");
    fs::remove_file(project.home.root().join("c")).unwrap();

    assert!(session.undo(Undo::last()).await.unwrap().kept.is_empty());
    assert_eq!(project.tree(), before);
}

#[tokio::test]
async fn an_undo_is_refused_while_a_run_is_at_work() {
    let project = Project::new(&[]);
    let session = project.session();
    let mut run = session.run(sh("touch a; echo ready; sleep 600"));
    next_running_call(&mut run).await;

    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "cancel it");
    run.cancel();
    run.await.unwrap();
    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["a"]);
}

#[tokio::test]
async fn what_changes_beside_a_server_between_runs_needs_a_confirmation() {
    let project = Project::new(&[("a", "old"), ("mine", "old")]);
    let session = project.session();
    let mut events = session.subscribe();
    let server = json!([{"action": "shell", "code": "echo ready; sleep 600", "keep": true}]);
    let (first, _) = finish(session.run(calls("eval_tool", server))).await;
    while !matches!(events.next().await.unwrap().kind, EventKind::CallOutput { .. }) {}
    project.home.write("mine", "new");
    let (_, results) = finish(session.run(sh("echo new > a"))).await;

    assert_eq!((changes(&results[0]), results[0].overlapped), (vec!["modified a".into()], true));
    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "background call");
    let server = session.open_calls().await.unwrap()[0].call.id;
    session.send(Command::cancel_call(server)).await.unwrap();
    while !matches!(events.next().await.unwrap().kind, EventKind::BackgroundFinished { .. }) {}

    let undone = session.undo(Undo::run(first)).await.unwrap();
    assert_eq!(
        json!([undone.restored, undone.kept, undone.unconfirmed]),
        json!([["a"], ["mine"], ["mine"]])
    );
    assert_eq!(session.undo(Undo::confirmed(first)).await.unwrap().restored, ["mine"]);
}

#[tokio::test]
async fn one_session_does_not_undo_anothers_work() {
    let project = Project::new(&[]);
    let (one, other) = (project.session(), project.session());
    finish(one.run(sh("touch alone"))).await;
    finish(other.run(sh("touch others"))).await;
    assert_eq!(one.undo(Undo::last()).await.unwrap().restored, ["alone"]);

    let mut run = one.run(sh("echo ready; sleep 600"));
    next_running_call(&mut run).await;
    finish(other.run(sh("touch meanwhile"))).await;
    run.cancel();
    assert!(finish(run).await.1[0].overlapped);

    let undone = one.undo(Undo::last()).await.unwrap();
    assert_eq!(json!([undone.restored, undone.unconfirmed]), json!([[], ["meanwhile"]]));
    assert_eq!(project.tree().len(), 2);
}
