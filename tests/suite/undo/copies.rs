//! Copies are private, are shared by content, and go with their session.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use haltable::{
    Runtime, Undo,
    store::{MemoryStore, SessionInfo, SqliteStore},
};

use crate::support::{assert_has, project::*};

/// Counts the distinct files that hold this text.
fn distinct_copies(project: &Project, text: &str) -> usize {
    let folder = project.home.path().join("undo");
    let copies = tree(&folder).into_iter().filter(|(_, (_, bytes))| bytes == text.as_bytes());
    copies
        .map(|(path, _)| folder.join(path).metadata().unwrap().ino())
        .collect::<HashSet<_>>()
        .len()
}

#[tokio::test]
async fn a_users_sessions_share_copies_until_the_last_is_deleted() {
    let project = Project::new(&[("a", "same text"), ("b", "same text")]);
    let mut ids = Vec::new();
    for user in ["ann", "ann", "bob"] {
        let agent = project.agent().build().unwrap();
        let session =
            project.runtime.open_or_create(agent, SessionInfo::new().user(user)).await.unwrap();
        finish(session.run(sh("true"))).await;
        ids.push(session.id());
    }

    assert_eq!(distinct_copies(&project, "same text"), 2);
    assert!(tree(&project.home.path().join("undo")).values().all(|(mode, _)| mode & 0o077 == 0));
    for (id, left) in ids.into_iter().zip([2, 1, 0]) {
        project.runtime.delete(id).await.unwrap();
        assert_eq!(distinct_copies(&project, "same text"), left);
    }
    assert!(project.stored().is_empty());
}

#[tokio::test]
async fn a_session_that_is_not_stored_takes_its_copies_with_it() {
    let mut project = Project::new(&[("a", "old text")]);
    project.runtime = Runtime::new().checkpoints(project.home.path().join("undo"));
    let session = project.session();
    finish(session.run(sh("rm a"))).await;

    assert_eq!(session.undo(Undo::last()).await.unwrap().restored, ["a"]);
    session.close().await;
    assert!(project.stored().is_empty());
}

#[tokio::test]
async fn a_store_and_copies_inside_the_root_are_passed_over() {
    let mut project = Project::new(&[]);
    let store = SqliteStore::open(project.home.root().join("sessions.db")).unwrap();
    project.runtime =
        Runtime::with_store(store).checkpoints(project.home.root().join("state/copies"));
    let session = project.session();

    assert_eq!(changes(&finish(session.run(sh("touch a"))).await.1[0]), ["added a"]);
    let undone = session.undo(Undo::last()).await.unwrap();
    assert_eq!((undone.restored.len(), undone.kept.len(), undone.skipped.len()), (1, 0, 0));
}

#[tokio::test]
async fn a_session_that_moves_to_another_store_can_be_undone_there() {
    let project = Project::new(&[("a", "old text")]);
    let session = project.session();
    finish(session.run(sh("rm a"))).await;
    let other =
        Runtime::with_store(MemoryStore::default()).checkpoints(project.home.path().join("other"));
    project.runtime.transfer(session.id(), &other).await.unwrap();

    assert!(project.stored().is_empty());
    assert_eq!(other.undo(session.id(), Undo::last()).await.unwrap().restored, ["a"]);
}

#[tokio::test]
async fn the_checkpoints_of_a_session_that_is_not_used_expire() {
    let project = Project::new(&[("a", "old text")]);
    let old = project.session();
    let (run, _) = finish(old.run(sh("rm a"))).await;
    old.close().await;
    let folder = project.home.path().join("undo");
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 24 * 3600);
    for path in tree(&folder).keys() {
        File::open(folder.join(path)).unwrap().set_modified(long_ago).unwrap();
    }
    finish(project.session().run(sh("true"))).await;

    assert!(!project.has_copy("old text"));
    let error = project.runtime.undo(old.id(), Undo::run(run)).await.unwrap_err();
    assert_has(&error.to_string(), "no longer reach back");
    let error = project.runtime.diff(old.id(), run).await.unwrap_err();
    assert_has(&error.to_string(), "no longer reach back");
}

#[tokio::test]
async fn pruning_keeps_the_steps_and_drops_the_copies_that_nothing_needs() {
    let project = Project::new(&[("a", "first text"), ("unused", "unused text")]);
    let session = project.session();
    let (run, _) = finish(session.run(sh("echo second > a"))).await;
    fs::remove_file(project.home.root().join("unused")).unwrap();
    finish(session.run(sh("true"))).await;
    session.close().await;

    // Each line adds to the log's weight, and a line that says nothing is the cheapest to make.
    let folder = project.home.path().join("undo");
    let (log, (_, mut lines)) =
        tree(&folder).into_iter().find(|(path, _)| path.ends_with("log")).unwrap();
    lines.extend(b"{}\n".repeat(70_000));
    lines.extend(b"{\"cut off");
    fs::write(folder.join(&log), lines).unwrap();
    let session =
        project.runtime.open(project.agent().build().unwrap(), session.id()).await.unwrap();
    finish(session.run(sh("echo third > a"))).await;

    assert!(folder.join(log).metadata().unwrap().len() < 10_000);
    assert!(!project.has_copy("unused text"));
    session.close().await;
    project.runtime.undo(session.id(), Undo::run(run)).await.unwrap();
    assert_eq!(project.home.read("a").unwrap(), "first text");
}
