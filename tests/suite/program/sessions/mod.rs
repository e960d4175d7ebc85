//! Sessions that outlive their process.

mod reading;

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{KEY, assert_has, program::*, pty::Pty, server::*, tree::TREE_SCRIPT};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The command, on what looks to it like a disk that is full once a file has this many blocks.
fn with_file_size_limit(plain: &Command, blocks: u32) -> Command {
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"");
    let variables = plain.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut cramped = Command::new("sh");
    cramped.args(["-c", &script, "sh"]).arg(plain.get_program()).args(plain.get_args());
    cramped.current_dir(plain.get_current_dir().unwrap()).env_clear().envs(variables);
    cramped
}

/// Each command notes that it ran. The process is killed after each number of events in turn.
#[test]
fn real_sigkills_at_every_event_repeat_no_effect() {
    for events in 1..=9 {
        let note = |name| shell(&format!("echo ran >> {name}"));
        let home = TestHome::new();
        let server = Server::new([
            call_reply(&[note("a"), note("b")]),
            call_reply(&[note("c")]),
            text_reply("Done."),
        ]);
        let mut first = PipedChild::start(
            home.haltable_with(&server, &words("run --json --yes --session work Go.")),
        );
        for _ in 0..events {
            first.line();
        }
        first.program.signal(Signal::KILL);
        first.program.finish();

        let server = Server::new([text_reply("Done.")]);
        assert_eq!(
            run_to_exit(home.haltable_with(&server, &words("resume --yes --session work"))).0,
            0,
            "after {events}"
        );
        let (_, shown, _) = run_to_exit(home.haltable(&words("sessions show work --json")));
        let transcript: Vec<_> = shown
            .lines()
            .map(|line| serde_json::from_str::<haltable::model::Message>(line).unwrap())
            .collect();
        assert_eq!(
            (
                crate::support::probe::pairing_error(&transcript),
                &*transcript.last().unwrap().text()
            ),
            (None, "Done.")
        );
        let statuses =
            transcript.iter().filter_map(|message| Some(json!(message.result()?.status)));
        for (name, status) in ["a", "b", "c"].into_iter().zip(statuses) {
            let runs = home.read(name).unwrap_or_default().lines().count();
            assert!(
                runs == 1 || (runs == 0 && status == "unknown"),
                "after {events}: {name} is {status}, and ran {runs} times"
            );
        }
    }
}

#[test]
fn a_second_process_is_refused_until_the_first_is_killed() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell(TREE_SCRIPT)]), text_reply("Done.")]);
    let mut first = PipedChild::start(
        home.haltable_with(&server, &words("run --json --yes --session work Go.")),
    );
    let tree = first.tree();
    for refused in [
        "run --session work --deny disk More.",
        "resume --session work",
        "sessions delete work",
        "sessions rename work other",
    ] {
        let (code, _, stderr) = run_to_exit(home.haltable_with(&server, &words(refused)));
        assert_eq!((code, tree.alive()), (1, 3));
        assert_has(&stderr, "session `work`: another process has this session");
    }
    first.program.signal(Signal::KILL);
    first.program.finish();

    let (code, stdout, _) =
        run_to_exit(home.haltable_with(&server, &words("run --json --session work Instead.")));
    let events: Vec<_> =
        stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    let statuses: Vec<_> = events.iter().filter_map(|event| event["status"].as_str()).collect();
    assert_eq!((code, statuses), (0, vec!["unknown", "completed"]));
}

#[test]
fn a_prompt_waits_behind_a_pending_approval_until_a_resume() {
    let replies = [call_reply(&[shell("touch made")]), text_reply("Made."), text_reply("No news.")];
    let home = TestHome::new();
    let server = Server::new(replies);
    for prompt in ["Go.", "News?"] {
        assert_eq!(
            run_to_exit(home.haltable_with(&server, &["run", "--session", "work", prompt])).0,
            5
        );
    }
    let (code, stdout, _) =
        run_to_exit(home.haltable_with(&server, &words("resume --yes --session work")));
    assert_eq!((code, home.read("made")), (0, Some(String::new())));
    assert_has(&stdout, "No news.");
    assert_eq!(server.last_messages("user"), ["Go.", "News?"]);
}

#[test]
fn a_session_keeps_its_root_tools_rules_and_model_but_not_yes() {
    let delete = ("disk_tool", json!({"action": "file_delete", "path": "x"}));
    let home = TestHome::new();
    let server = Server::new([
        text_reply("One."),
        call_reply(&[delete, shell("touch made")]),
        text_reply("Two."),
    ]);
    home.write("inner/x", "");
    let first = format!(
        "run --session work --model m --base-url {} --root inner --deny disk:file_delete --yes Go.",
        server.url
    );
    assert_eq!(run_to_exit(home.haltable(&words(&first))).0, 0);

    let (code, _, stderr) =
        run_to_exit(home.haltable(&words("run --session work --halt-on disk:file_move Again.")));
    assert_eq!((code, home.read("inner/made")), (5, None));
    assert_has(&stderr, "`haltable resume` asks again");
    assert_has(&run_to_exit(home.haltable(&["sessions"])).1, "work  waiting");
    for moved in ["resume --session work --root . --yes", "run --session work --root . More."] {
        assert_has(&run_to_exit(home.haltable(&words(moved))).2, "another root");
    }
    let (_, shown, note) = run_to_exit(home.haltable(&words("sessions show work")));
    assert!(shown.ends_with("touch made\"}\n") && note.contains("waiting"), "{shown}");

    let mut terminal =
        Pty::start(home.haltable(&words("resume --session work")).env("HALTABLE_MODEL", "other"));
    assert_has(&terminal.wait_for("[y/N]"), "touch made");
    terminal.press("y\r");
    assert_eq!(
        (terminal.finish(), home.read("inner/made").is_some(), home.read("inner/x").is_some()),
        (Some(0), true, true)
    );
    assert_eq!(
        run_to_exit(home.haltable(&words("resume --session work"))),
        (0, String::new(), "There is nothing to resume.\n".into())
    );
}

#[test]
fn chat_continues_the_last_conversation_of_its_folder() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Here."), text_reply("There."), text_reply("Again.")]);
    home.write("other/x", "");
    assert_has(
        &run_to_exit(home.haltable_with(&server, &words("chat --continue"))).2,
        "no earlier conversation",
    );
    for (line, prompt) in [("chat", "One."), ("chat --root other", "Two."), ("chat", "")] {
        let mut chat = PipedChild::start(home.haltable_with(&server, &words(line)));
        chat.send(prompt);
        assert_eq!(chat.program.finish(), Some(0));
    }
    let mut silent = Pty::start(&home.haltable_with(&server, &["chat"]));
    silent.prompt_after("");
    let mut terminal = Pty::start(&home.haltable_with(&server, &words("chat --continue")));
    terminal.prompt_after("> One.\nHere.");
    terminal.press("Three.\r");
    terminal.prompt_after("Again.");
    assert_eq!(server.last_messages("user"), ["One.", "Three."]);
}

#[test]
fn sessions_are_listed_shown_forked_exported_imported_and_deleted() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("echo hi")]), text_reply("Done.\x1b[2J")]);
    let run = |line: &str| run_to_exit(home.haltable(&words(line)));
    assert_eq!(
        run(&format!(
            "run --session work --model m --base-url {} --header X-Key:hidden --yes Greet.",
            server.url
        ))
        .0,
        0
    );
    assert_eq!(run("sessions fork work branch").1, "branch\n");
    let shown = "> Greet.\n→ eval_tool {\"action\":\"shell\",\"code\":\"echo hi\"}\n  │ hi\nDone.\\u{1b}[2J\n";
    assert_eq!(run("sessions show branch").1, shown);

    let export = run("sessions export work").1;
    assert!(!export.contains(KEY) && !export.contains("hidden"));
    home.write("work.json", format!("\u{feff}{export}"));
    home.write("cut.json", &export[..export.len() / 2]);
    assert_eq!(
        (
            run("sessions import work.json --store other.db").0,
            &*run("sessions --store other.db show work").1
        ),
        (0, shown)
    );
    for (line, said) in [
        ("sessions import work.json", "another session has that name"),
        ("sessions import cut.json", "no whole export"),
        ("sessions show wrok", "no session `wrok`"),
        ("sessions --store work.json", "not a haltable store"),
        ("resume --store other.db --session work", "no model is named"),
    ] {
        assert_has(&run(line).2, said);
    }
    assert_eq!(run("sessions delete work").0, 0);
    let listed: Value = serde_json::from_str(&run("sessions list --json").1).unwrap();
    assert_eq!(
        [&listed["name"], &listed["status"], &listed["title"]],
        ["branch", "idle", "Greet."]
    );
}

#[test]
fn a_full_disk_stops_the_run_before_its_next_effect_and_it_can_be_resumed() {
    let big = shell(&format!("echo ran >> count # {}", "x".repeat(600_000)));
    let home = TestHome::new();
    let server = Server::new([
        call_reply(std::slice::from_ref(&big)),
        call_reply(&[big]),
        text_reply("Done."),
    ]);
    let plain = home.haltable_with(&server, &words("run --yes --session work Go."));
    let (code, _, stderr) = run_to_exit(with_file_size_limit(&plain, 500));
    assert_eq!((code, home.read("count")), (1, None));
    assert_has(&stderr, "check that the disk has room");
    assert_eq!(
        run_to_exit(home.haltable_with(&server, &words("resume --yes --session work"))).1,
        "Done.\n"
    );
    assert_eq!(home.read("count").unwrap(), "ran\n");
}

#[test]
fn a_store_under_the_root_keeps_its_locks_through_a_search() {
    let search = ("disk_tool", json!({"action": "search", "path": ".", "pattern": "x"}));
    let home = TestHome::new();
    let server = Server::new([
        call_reply(&[search]),
        call_reply(&[shell(TREE_SCRIPT)]),
        text_reply("Done."),
    ]);
    let mut first = PipedChild::start(
        home.haltable_with(&server, &words("run --json --session work --store s.db Go.")),
    );
    let call = first.event("approval_requested")["call"].clone();
    // Had the locks been dropped, this would take itself for the last user, and remove the log.
    assert_eq!(run_to_exit(home.haltable(&words("sessions --store s.db"))).0, 0);
    first.send(json!({"type": "approve", "call": call}));
    let _tree = first.tree();
    first.program.signal(Signal::KILL);
    first.program.finish();

    assert_eq!(
        run_to_exit(home.haltable_with(&server, &words("resume --session work --store s.db"))).0,
        0
    );
    assert_has(&server.last_messages("tool")[1], "may or may not have taken effect");
}

#[test]
fn a_resumed_run_that_fails_is_not_made_good_by_the_prompt_behind_it() {
    for line in ["resume --yes --session work", "resume --yes --session work --json"] {
        let home = TestHome::new();
        let server = Server::new([
            call_reply(&[shell("true")]),
            error_reply(400, "Not so."),
            text_reply("Done."),
        ]);
        let mut chat =
            PipedChild::start(home.haltable_with(&server, &words("chat --json --session work")));
        for text in ["One.", "Two."] {
            chat.send(json!({"type": "prompt", "text": text}));
        }
        assert_eq!(
            (chat.program.finish(), &chat.event("run_finished")["status"]),
            (Some(0), &json!("waiting"))
        );

        let (code, stdout, stderr) = run_to_exit(home.haltable_with(&server, &words(line)));
        assert_eq!((code, stdout.contains("Done.")), (1, true), "{line}");
        assert_has(&(stdout + &stderr), "Not so.");
    }
}

#[test]
fn a_failed_run_is_listed_and_shown_as_unfinished_and_resumed_after_a_compaction() {
    let home = TestHome::new();
    let server = Server::new([
        text_reply("Hello."),
        error_reply(400, "Not now."),
        text_reply("A greeting."),
        text_reply("At last."),
    ]);
    let run = |line| run_to_exit(home.haltable_with(&server, &words(line)));
    let listed = || run("sessions list --json").1.parse::<Value>().unwrap()["status"].clone();
    assert_eq!((run("run --session work Hi.").0, run("run --session work More.").0), (0, 1));
    assert_eq!(listed(), "unfinished");
    assert_has(&run("sessions show work").2, "The last run is unfinished.");

    let mut chat = PipedChild::start(home.haltable_with(&server, &words("chat --session work")));
    chat.send("/compact");
    assert_eq!((chat.program.finish(), server.requests().len()), (Some(0), 3));

    assert_eq!(run("resume --session work").1, "At last.\n");
    assert_eq!((listed(), run("sessions show work").2), (json!("idle"), String::new()));
}
