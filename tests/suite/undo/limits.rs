//! Where a checkpoint has no copy, an undo still restores what it can, and says what it cannot.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
};

use haltable::{Runtime, SkipReason, Undo, store::SqliteStore};
use serde_json::json;

use crate::support::{assert_has, project::*};

#[tokio::test]
async fn a_call_that_makes_the_root_too_large_is_undone_and_is_not_copied() {
    let project = Project::new(&[("a", "precious"), ("b", "old")]);
    let session = project.session();
    finish(session.run(sh("printf new > b"))).await;
    let (run, results) = finish(session.run(sh("rm a; truncate -s 30M big{1..40}"))).await;

    assert_eq!(changes(&results[0]).len(), 41);
    assert!(project.stored().iter().all(|bytes| bytes.len() < 1 << 20));
    for number in 1..=40 {
        fs::remove_file(project.home.root().join(format!("big{number}"))).unwrap();
    }
    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!((undone.before, undone.restored), (run, vec!["a".into()]));
    assert_eq!(project.home.read("b").unwrap(), "new");
}

#[tokio::test]
async fn files_that_a_comparison_has_not_copied_are_undone_and_redone() {
    let project = Project::new(&[("a", "old")]);
    let before = project.tree();
    let session = project.session();
    let (first, _) = finish(session.run(sh("echo 1 > a; truncate -s 8M b"))).await;
    finish(session.run(sh("echo 2 > b; truncate -s 8M a mine"))).await;
    project.home.write("mine", "mine");
    let after = project.tree();

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(json!([undone.restored, undone.kept]), json!([["a", "b"], ["mine"]]));
    session.undo(Undo::run(undone.id)).await.unwrap();
    assert!(project.tree() == after);
    assert_eq!(session.undo(Undo::run(first)).await.unwrap().removed, ["b"]);
    fs::remove_file(project.home.root().join("mine")).unwrap();
    assert!(project.tree() == before);
}

#[tokio::test]
async fn an_undo_does_not_pass_over_a_run_without_a_checkpoint() {
    let project = Project::new(&[("a", "old")]);
    let session = project.session();
    let write = json!([{"action": "file_write", "path": "a", "text": "new"}]);
    let (first, _) = finish(session.run(calls("disk_tool", write))).await;
    for number in 0..40 {
        let sparse = File::create(project.home.root().join(number.to_string())).unwrap();
        sparse.set_len(30 << 20).unwrap();
    }
    finish(session.run(sh("touch b"))).await;

    let error = session.undo(Undo::last()).await.unwrap_err().to_string();
    assert_has(&error, &format!("undo run {first} by its id"));
    let undone = session.undo(Undo::run(first)).await.unwrap();
    assert_eq!(json!([undone.restored, undone.untracked_tools]), json!([["a"], ["eval_tool"]]));
}

#[tokio::test]
async fn what_is_in_the_way_and_has_no_copy_is_set_aside() {
    let project = Project::new(&[
        ("large", "1"),
        ("large.undone", "taken"),
        ("pipe", "2"),
        ("key", "3"),
        ("edited", "4"),
    ]);
    let session = project.session();
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n", "made0up".repeat(8));
    let code = format!("truncate -s 33M large edited; rm pipe; mkfifo pipe; echo '{key}' > key");
    finish(session.run(sh(&code))).await;
    project.home.write("edited", "mine");

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(undone.restored, ["key", "large", "pipe"]);
    assert_eq!(undone.set_aside, ["key.undone", "large.undone-2"]);
    let texts = ["large", "pipe", "key", "edited", "large.undone"]
        .map(|path| project.home.read(path).unwrap());
    assert_eq!(texts, ["1", "2", "3", "mine", "taken"]);
    assert!(!project.has_copy("made0up"));
}

#[tokio::test]
async fn a_file_that_was_moved_in_over_another_is_not_lost() {
    let project = Project::new(&[("a", "old")]);
    fs::write(project.home.path().join("draft"), "only copy").unwrap();
    if fs::metadata(project.home.root()).unwrap().created().is_err() {
        return;
    }
    let session = project.session();
    finish(session.run(sh("until [ ../tick -nt ../draft ]; do touch ../tick; done"))).await;
    finish(session.run(sh("mv ../draft a"))).await;

    assert_eq!(session.undo(Undo::last()).await.unwrap().set_aside, ["a.undone"]);
    assert_eq!(
        ["a", "a.undone"].map(|path| project.home.read(path).unwrap()),
        ["old", "only copy"]
    );
}

#[tokio::test]
async fn an_ignored_file_that_the_disk_tool_has_changed_stays_covered() {
    let project = Project::new(&[(".gitignore", "settings\n"), ("settings", "1")]);
    let session = project.session();
    let write = json!([{"action": "file_write", "path": "settings", "text": "2"}]);
    let (first, _) = finish(session.run(calls("disk_tool", write))).await;
    finish(session.run(sh("echo 3 > settings"))).await;

    session.undo(Undo::run(first)).await.unwrap();
    assert_eq!(project.home.read("settings").unwrap(), "1");
}

#[tokio::test]
async fn a_runs_own_rules_leave_out_only_the_large_folders_that_it_has_made() {
    let project = Project::new(&[("data/a", "old")]);
    let session = project.session();
    let code = "mkdir -p app/target/debug small; printf 'data\\nsmall\\n' > .gitignore; echo /target > app/.gitignore
        printf 'built%s' 1 > app/target/debug/app; truncate -s 30M app/target/debug/{1..40}
        touch small/a data/{1..250}; echo new > data/a";
    let (_, results) = finish(session.run(sh(code))).await;

    assert!(!changes(&results[0]).iter().any(|change| change.contains("target")));
    assert!(!project.has_copy("built1"));
    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!(
        json!([undone.skipped, undone.kept]),
        json!([[{"path": "app/target", "reason": "ignored"}], []])
    );
    fs::remove_dir_all(project.home.root().join("app")).unwrap();
    assert_eq!((project.tree().len(), project.home.read("data/a").unwrap()), (2, "old".into()));
}

#[tokio::test]
async fn an_undo_names_the_ignored_folders() {
    let files = [(".gitignore", "data/\nout/\n"), ("data/x", ""), ("out/deep/x", "")];
    let project = Project::new(&files);
    let data = File::open(project.home.root().join("data")).unwrap();
    data.set_modified(std::time::UNIX_EPOCH).unwrap();
    let session = project.session();
    finish(session.run(sh("rm data/x out/deep/x; touch a"))).await;

    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!((&*undone.skipped[0].path, undone.skipped[0].reason), ("data", SkipReason::Ignored));
    assert_eq!(undone.unchecked_folders, ["data", "out"]);
}

#[tokio::test]
async fn other_names_and_duplicates_of_secret_files_are_not_copied() {
    let files = [
        (".env", "A=made0up"),
        ("prod", "B=made0up!"),
        ("x/.env", "C=template"),
        ("x/.env.example", "C=template"),
    ];
    let project = Project::new(&files);
    symlink("prod", project.home.root().join(".env.production")).unwrap();
    let session = project.session();
    finish(session.run(sh("cp .env backup; rm x/.env.example"))).await;
    finish(session.run(sh("true"))).await;

    assert!(!project.has_copy("made0up"));
    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["x/.env.example"]);
}

#[tokio::test]
async fn the_repositorys_rules_above_the_root_count_unless_they_exclude_it() {
    for (rules, is_copied) in [("/root/local.json\n", false), ("*.json\nroot/\n", true)] {
        let project = Project::new(&[("local.json", "some text")]);
        fs::create_dir(project.home.path().join(".git")).unwrap();
        fs::write(project.home.path().join(".gitignore"), rules).unwrap();
        finish(project.session().run(sh("true"))).await;
        assert_eq!(project.has_copy("some text"), is_copied);
    }
}

#[tokio::test]
async fn files_with_neighbours_like_a_databases_are_covered() {
    let project = Project::new(&[
        ("code", "1"),
        ("code-owners/a", ""),
        ("travel", "2"),
        ("travel-journal", ""),
    ]);
    let session = project.session();
    finish(session.run(sh("echo new | tee code travel"))).await;
    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["code", "travel"]);
}

#[tokio::test]
async fn copies_are_hidden_from_git_and_start_anew_once_they_are_removed() {
    let mut project = Project::new(&[("a", "0")]);
    let store = SqliteStore::open(project.home.path().join("s.db")).unwrap();
    project.runtime = Runtime::with_store(store).checkpoints(project.home.root().join("copies"));
    let session = project.session();
    finish(session.run(sh("printf 1 > a"))).await;
    assert_eq!(project.home.read("copies/.gitignore").unwrap(), "*\n");
    fs::remove_dir_all(project.home.root().join("copies")).unwrap();

    assert_has(&session.undo(Undo::last()).await.unwrap_err().to_string(), "no longer reach back");
    finish(session.run(sh("printf 2 > a"))).await;
    session.undo(Undo::last()).await.unwrap();
    assert_eq!(project.home.read("a").unwrap(), "1");
}

#[tokio::test]
async fn a_root_with_many_folders_is_undone_exactly() {
    let project = Project::new(&[]);
    for number in 0..200 {
        project.home.write(&format!("{}/{number}/a", number % 10), number.to_string());
    }
    let before = project.tree();
    let session = project.session();
    finish(session.run(sh("rm -r 3; sed -i s/1/x/ */*/a; mv 4 5/moved"))).await;

    session.undo(Undo::last()).await.unwrap();
    assert_eq!(project.tree(), before);
}

#[tokio::test]
async fn pruning_spares_the_last_run_and_refuses_to_undo_a_run_in_part() {
    let project = Project::new(&[("a", "0"), ("b", "0")]);
    let session = project.session();
    let (first, _) = finish(session.run(sh("printf 1 > a"))).await;
    let (second, _) = finish(session.run(sh("printf 1 > b"))).await;
    session.close().await;

    // The log is made to say that each run has written 2 GB.
    let folder = project.home.path().join("undo");
    let (log, (_, lines)) =
        tree(&folder).into_iter().find(|(path, _)| path.ends_with("log")).unwrap();
    let lines = String::from_utf8(lines)
        .unwrap()
        .replace(r#""size":1,"access""#, r#""size":2000000000,"access""#);
    fs::write(folder.join(log), lines).unwrap();
    let session =
        project.runtime.open(project.agent().build().unwrap(), session.id()).await.unwrap();
    finish(session.run(sh("true"))).await;

    assert_has(
        &session.undo(Undo::run(first)).await.unwrap_err().to_string(),
        "no longer reach back",
    );
    assert_eq!(session.undo(Undo::last()).await.unwrap().before, second);
}
