//! The command takes checkpoints, and they serve after it has been cancelled or killed.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Instant,
};

use haltable::{Runtime, Undo, Undone, store::SqliteStore};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    TEST_TIMEOUT, assert_has,
    program::{PipedChild, TestHome, run_to_exit},
    project::tree,
    pty::Pty,
    server::{Server, call_reply, shell, text_reply},
};

const SESSION: [&str; 6] = ["--session", "work", "--store", "../s.db", "--yes", "--json"];

/// Starts a chat whose model runs `code`, and waits for the code's first output.
fn start(home: &TestHome, code: &str, options: &[&str]) -> (PipedChild, Server) {
    let server = Server::new([call_reply(&[shell(code)]), text_reply("I see.")]);
    let args = [&["chat"], &SESSION[..], options].concat();
    let mut chat = PipedChild::start(home.haltable_with(&server, &args));
    chat.send(json!({"type": "prompt", "text": "Go."}));
    chat.event("call_output");
    (chat, server)
}

fn kill(mut chat: PipedChild) {
    chat.program.signal(Signal::KILL);
    chat.program.finish();
}

/// Waits until the reaper has noted the end of its tree, and the clock that stamps files has moved
/// on. Returns the note.
fn wait_for_end_note(home: &TestHome) -> PathBuf {
    let folder = home.path().join("s.db-undo");
    let tick = home.path().join("tick");
    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        let note = tree(&folder).into_iter().find(|(_, (_, text))| text.ends_with(b"ended\n"));
        fs::write(&tick, "now").unwrap();
        let modified = |path: &Path| path.metadata().unwrap().modified().unwrap();
        if let Some(note) = note.map(|(path, _)| folder.join(path))
            && modified(&tick) > modified(&note)
        {
            return note;
        }
        assert!(Instant::now() < deadline, "the reaper has left no note");
        thread::yield_now();
    }
}

/// Undoes from this process, which is not the one that has run the session.
async fn undo(home: &TestHome, request: Undo) -> Result<Undone, haltable::Error> {
    let store = SqliteStore::open(home.path().join("s.db")).unwrap();
    let runtime = Runtime::with_store(store).checkpoints(home.path().join("s.db-undo"));
    runtime.undo(runtime.find("work").await.unwrap().unwrap().id, request).await
}

fn home_with_files() -> TestHome {
    let home = TestHome::new();
    for path in ["a", "b", "c", "folder/d"] {
        home.write(path, format!("old {path}"));
    }
    home
}

#[test]
fn a_resumed_run_tells_the_model_what_the_crashed_call_had_changed() {
    let home = home_with_files();
    let (chat, server) = start(&home, "echo new > a; rm b; echo ready; sleep 600", &[]);
    kill(chat);
    wait_for_end_note(&home);
    home.write("mine", "mine");

    let resumed =
        PipedChild::start(home.haltable_with(&server, &[&["resume"], &SESSION[..]].concat()));
    let result = resumed.event("call_finished");
    resumed.event("run_finished");
    assert_eq!(result["status"], "unknown");
    assert_eq!(
        result["changes"],
        json!([{"path": "a", "change": "modified"}, {"path": "b", "change": "deleted"}])
    );
    assert_has(&server.last_messages("tool")[0], r#""a" (modified), "b" (deleted)."#);
}

#[tokio::test]
async fn what_has_changed_since_a_crash_is_kept() {
    let home = home_with_files();
    kill(start(&home, "echo new | tee a c > e; rm b; echo ready; sleep 600", &[]).0);
    wait_for_end_note(&home);
    home.write("a", "mine");
    home.write("mine", "mine");
    fs::rename(home.root().join("folder"), home.root().join("renamed")).unwrap();

    let undone = undo(&home, Undo::last()).await.unwrap();
    assert_eq!(undone.kept, ["a", "mine", "renamed/d"]);
    let texts = ["a", "b", "c", "e", "renamed/d"].map(|path| home.read(path).unwrap_or_default());
    assert_eq!(texts, ["mine", "old b", "old c", "", "old folder/d"]);
    let (_, listed, _) = run_to_exit(home.haltable(&["sessions", "list", "--store", "../s.db"]));
    assert_has(&listed, "idle");
}

#[tokio::test]
async fn a_session_that_comes_after_a_crash_leaves_no_doubt() {
    let home = home_with_files();
    kill(start(&home, "echo new > a; echo ready; sleep 600", &[]).0);
    wait_for_end_note(&home);
    let server = Server::new([call_reply(&[shell("echo other > b")]), text_reply("Done.")]);
    let other = home.haltable_with(
        &server,
        &["run", "--store", "../s.db", "--session", "other", "--yes", "Go."],
    );
    assert_eq!(run_to_exit(other).0, 0);

    let undone = undo(&home, Undo::last()).await.unwrap();
    assert_eq!(
        json!([undone.restored, undone.kept, undone.unconfirmed]),
        json!([["a"], ["b"], []])
    );
}

#[test]
fn an_edit_during_an_approval_beside_a_server_needs_a_confirmation() {
    let home = home_with_files();
    let code = "echo ready; until [ -e ../stop ]; do sleep 0.01; done";
    let background = ("eval_tool", json!({"action": "shell", "code": code, "background": true}));
    let replies = [
        call_reply(&[background]),
        call_reply(&[shell("echo new > b")]),
        text_reply("Done."),
        text_reply("Done."),
    ];
    let server = Server::new(replies);
    let args = ["chat", "--session", "work", "--store", "../s.db", "--json"];
    let mut chat = PipedChild::start(home.haltable_with(&server, &args));
    chat.send(json!({"type": "prompt", "text": "Go."}));
    let first = chat.event("approval_requested");
    chat.send(json!({"type": "approve", "call": first["call"]}));
    let second = chat.event("approval_requested");
    // The server's checkpoint has been taken once its note is there.
    let folder = home.path().join("s.db-undo");
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !tree(&folder).values().any(|(_, text)| text.starts_with(b"started")) {
        assert!(Instant::now() < deadline, "the server has not started");
        thread::yield_now();
    }
    home.write("a", "mine");
    chat.send(json!({"type": "approve", "call": second["call"]}));
    chat.event("run_finished");
    fs::write(home.path().join("stop"), "").unwrap();
    chat.event("run_finished");

    chat.send(json!({"type": "undo"}));
    let undone = chat.event("undone");
    assert_eq!(json!([undone["restored"], undone["unconfirmed"]]), json!([["b"], ["a"]]));
}

#[test]
fn what_a_call_has_made_unreadable_comes_back() {
    const NOBODY: u32 = 65534;
    let home = home_with_files();
    home.write("folder/same", "same");
    home.write("folder/gone", "gone");
    let before = tree(&home.root());
    let code = "chmod 000 a; echo bad > folder/d; rm folder/gone; chmod 644 folder";
    let server = Server::new([call_reply(&[shell(code)]), text_reply("Done.")]);
    let mut command = home.haltable_with(&server, &[&["chat"], &SESSION[..]].concat());
    // Modes do not stop root.
    if rustix::process::geteuid().is_root() {
        let binary = home.path().join("haltable");
        fs::copy(command.get_program(), &binary).unwrap();
        let owner = format!("{NOBODY}:{NOBODY}");
        assert!(
            Command::new("chown").args(["-R", &owner]).arg(home.path()).status().unwrap().success()
        );
        let mut as_nobody = Command::new(binary);
        let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        as_nobody.args(command.get_args()).env_clear().envs(variables).current_dir(home.root());
        as_nobody.uid(NOBODY).gid(NOBODY);
        command = as_nobody;
    }
    let mut chat = PipedChild::start(command);
    chat.send(json!({"type": "prompt", "text": "Go."}));
    chat.event("run_finished");
    chat.send(json!({"type": "undo"}));

    let undone = chat.event("undone");
    assert_eq!(undone["restored"], json!(["a", "folder", "folder/d", "folder/gone"]));
    assert_eq!(undone["skipped"], json!([{"path": "folder/*", "reason": "unreadable"}]));
    assert_eq!(tree(&home.root()), before);
}

#[test]
fn a_homes_hidden_entries_and_a_secret_folders_files_are_not_copied() {
    for (root, secret) in [("", ".history"), (".aws", ".aws/credentials")] {
        let home = home_with_files();
        home.write(secret, "made0up");
        let server = Server::new([call_reply(&[shell("true")]), text_reply("Done.")]);
        let store = home.path().join("s.db");
        let mut command = home.haltable_with(
            &server,
            &["run", "--store", store.to_str().unwrap(), "--session", "work", "--yes", "Go."],
        );
        command.env("HOME", home.root()).current_dir(home.root().join(root));
        assert_eq!(run_to_exit(command).0, 0);

        let stored = tree(&home.path().join("s.db-undo"));
        assert!(!stored.is_empty() && stored.values().all(|(_, text)| text != b"made0up"));
    }
}

#[tokio::test]
async fn without_an_end_time_an_undo_lists_the_files_and_asks() {
    let home = home_with_files();
    kill(start(&home, "echo new > a; echo ready; sleep 600", &[]).0);
    fs::remove_file(wait_for_end_note(&home)).unwrap();

    let undone = undo(&home, Undo::last()).await.unwrap();
    assert_eq!((undone.unconfirmed, home.read("a").unwrap()), (vec!["a".into()], "new\n".into()));
    undo(&home, Undo::confirmed(undone.before)).await.unwrap();
    assert_eq!(home.read("a").unwrap(), "old a");
}

#[test]
fn the_command_names_the_option_that_confirms_or_asks_on_a_terminal() {
    let home = home_with_files();
    kill(start(&home, "echo new > a; echo ready; sleep 600", &[]).0);
    fs::remove_file(wait_for_end_note(&home)).unwrap();
    let command = ["sessions", "undo", "work", "--store", "../s.db"];

    let (code, report, advice) = run_to_exit(home.haltable(&command));
    assert_eq!((code, &*home.read("a").unwrap()), (0, "new\n"));
    assert_has(&report, "it is not known who changed them:\n  a\n");
    let options: Vec<_> = advice.split_whitespace().skip_while(|word| *word != "--run").collect();
    assert_has(&advice, &format!("haltable {} --run {} --confirm", command.join(" "), options[1]));

    let mut terminal = Pty::start(&home.haltable(&[&command[..], &options[..2]].concat()));
    terminal.wait_for("[y/N]");
    terminal.press("y\r");
    assert_eq!((terminal.finish(), &*home.read("a").unwrap()), (Some(0), "old a"));
}

#[test]
fn copies_go_with_their_session_and_no_undo_takes_none() {
    for (options, has_copies) in [(&[][..], true), (&["--no-undo"], false)] {
        let home = home_with_files();
        let count = || {
            tree(&home.path().join("s.db-undo"))
                .values()
                .filter(|(_, text)| text == b"old a")
                .count()
        };
        let (mut chat, _server) = start(&home, "rm a; echo ready", options);
        chat.event("run_finished");
        chat.send(json!({"type": "undo"}));
        chat.event(if has_copies { "undone" } else { "error" });
        chat.program.finish();

        assert_eq!((count() > 0, home.read("a").is_some()), (has_copies, has_copies));
        let delete = home.haltable(&["sessions", "delete", "work", "--store", "../s.db"]);
        assert_eq!((run_to_exit(delete).0, count()), (0, 0));
    }
}

/// Returns a shell command that does something to a random path. It may well fail.
fn random_operation(random: &mut fastrand::Rng) -> String {
    let mut path = || {
        let names = ["a", "b", "c", "$'\\xff\\n'"];
        let parts: Vec<_> =
            (0..random.usize(1..=2)).map(|_| names[random.usize(..names.len())]).collect();
        parts.join("/")
    };
    let (path, other) = (path(), path());
    let number = random.u32(..);
    match random.u8(..12) {
        0 | 1 => format!("echo {number} > {path}"),
        2 => format!("echo {number} >> {path}"),
        3 => format!("rm -rf {path}"),
        4 => format!("mkdir -p {path}"),
        5 => format!("mv -f {path} {other}"),
        6 => format!("rm -rf {path}; ln -s {other} {path}"),
        7 => format!("rm -rf {path}; mkdir {path}"),
        8 => format!("chmod {} {path}", ["700", "755", "711", "1777"][random.usize(..4)]),
        9 => format!("sed -i s/1/x/g {path}"),
        10 => format!("ln -f {path} {other}"),
        _ => format!("cp -a {path} {other}"),
    }
}

#[tokio::test]
async fn random_operations_that_are_cancelled_or_killed_are_undone_exactly() {
    let mut changed_trees = 0;
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script =
            |count| (0..count).map(|_| random_operation(&mut random)).collect::<Vec<_>>();
        let (setup, mut operations) = (script(30).join("\n"), script(60));
        let home = TestHome::new();
        let mut bash = Command::new("bash");
        bash.args(["-c", &setup]).current_dir(home.root()).output().unwrap();
        let before = tree(&home.root());

        // The stop comes somewhere after the output, while the operations go on.
        operations.insert(random.usize(..operations.len()), "echo ready".into());
        let code = format!("exec 2>/dev/null\n{}\nsleep 600", operations.join("\n"));
        let (mut chat, _server) = start(&home, &code, &[]);
        if seed % 2 == 0 {
            chat.send(json!({"type": "cancel"}));
            chat.event("run_finished");
            chat.program.finish();
        } else {
            kill(chat);
            wait_for_end_note(&home);
        }

        let after = tree(&home.root());
        if after != before {
            changed_trees += 1;
            let undone = undo(&home, Undo::last()).await.unwrap();
            assert_eq!(tree(&home.root()), before, "seed {seed}: {undone:?}");
            undo(&home, Undo::run(undone.id)).await.unwrap();
            assert_eq!(tree(&home.root()), after, "seed {seed}");
        }
    }
    assert!(changed_trees > 8);
}
