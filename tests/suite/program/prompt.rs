//! What the command tells the model: the default prompt, AGENTS.md and standard input.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{assert_has, program::*, pty::Pty, server::*};

fn model() -> Server {
    Server::from_fn(obey)
}

/// Runs a prompt, and returns the system prompt and what was printed on stderr.
fn system_prompt(home: &TestHome, options: &[&str]) -> (String, String) {
    let server = model();
    let (code, _, stderr) =
        run_to_exit(home.haltable_with(&server, &[&["run", "Go."], options].concat()));
    assert_eq!(code, 0, "{stderr}");
    (server.last_messages("system").concat(), stderr)
}

/// A shell that runs `script` with the environment of `like`, whose program is `$0`.
fn shell_like(like: &Command, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(like.get_program()).current_dir(like.get_current_dir().unwrap());
    shell.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

#[test]
fn the_default_prompt_has_the_folder_the_system_and_the_date_until_it_is_replaced() {
    let home = TestHome::new();
    let (prompt, _) = system_prompt(&home, &["--session", "a"]);
    assert_has(
        &prompt,
        &format!("the folder {}, on ", home.root().canonicalize().unwrap().display()),
    );
    let date = prompt.split("Today is ").nth(1).unwrap().trim_end_matches('.');
    assert_has(&run_to_exit(home.haltable(&["sessions", "export", "a"])).1, date);

    home.write("own.md", "Be kind.");
    home.write("empty.md", "");
    home.write("own.toml", "instructions = 'Be brief.'");
    home.write("plain.toml", "tools = 'disk'");
    assert_eq!(system_prompt(&home, &["--instructions", "own.md"]).0, "Be kind.");
    assert_eq!(system_prompt(&home, &["--instructions", "empty.md"]).0, "");
    assert_eq!(system_prompt(&home, &["--agent", "own.toml"]).0, "Be brief.");
    assert_has(
        &system_prompt(&home, &["--agent", "own.toml", "--tell-date"]).0,
        "brief.\n\nToday is",
    );
    assert_has(&system_prompt(&home, &["--agent", "plain.toml"]).0, "Use your tools");
    assert!(!system_prompt(&home, &["--tell-date=false"]).0.contains("Today"));
}

#[test]
fn agents_md_is_read_from_the_top_of_the_repository_down_to_the_root() {
    let home = TestHome::new();
    fs::write(home.path().join("AGENTS.md"), "Outside.").unwrap();
    home.write("own.md", "Own.");
    home.write("AGENTS.md", "Top.");
    home.write("docs/rules.md", "Middle.");
    home.write("a/b/AGENTS.md", "Root.");
    home.write("a/b/c/AGENTS.md", "Below.");
    symlink(home.root().join("docs/rules.md"), home.root().join("a/AGENTS.md")).unwrap();

    let options = ["--root", "a/b", "--instructions", "own.md"];
    assert_eq!(system_prompt(&home, &options).0, "Own.\n\nRoot.");
    home.write(".git", "gitdir: elsewhere");
    assert_eq!(
        system_prompt(&home, &options).0,
        "Own.\n\nFrom ../../AGENTS.md:\nTop.\n\nFrom ../AGENTS.md:\nMiddle.\n\nFrom AGENTS.md:\nRoot."
    );
}

#[test]
fn an_agents_md_that_must_not_or_cannot_be_read_is_skipped_with_a_warning() {
    let home = TestHome::new();
    fs::write(home.path().join("outside"), "MARK").unwrap();
    home.write(".env", "MARK");
    home.write(".git/config", "MARK");
    home.write("deploy", format!("-----BEGIN PRIVATE KEY-----\n{}", "MARK".repeat(16)));
    home.write("latin", b"MARK \xe9");
    home.write("long", "MARK".repeat(1 << 19));
    symlink("..", home.root().join("up")).unwrap();
    assert!(Command::new("mkfifo").arg(home.root().join("fifo")).status().unwrap().success());

    for (target, reason) in [
        ("../outside", "leads out of the project"),
        ("up/outside", "leads out of the project"),
        (".env", "secrets"),
        (".git/config", "secrets"),
        ("deploy", "secrets"),
        ("fifo", "no regular file"),
        ("nothing", "No such file"),
        ("AGENTS.md", "symbolic links"),
        ("latin", "save it as UTF-8"),
        ("long", "over 1 MiB"),
    ] {
        let link = home.root().join("AGENTS.md");
        symlink(target, &link).unwrap();
        let (prompt, stderr) = system_prompt(&home, &[]);
        assert!(!prompt.contains("MARK"), "{target}");
        assert_has(&stderr, "AGENTS.md is skipped");
        assert_has(&stderr, reason);
        fs::remove_file(link).unwrap();
    }
}

#[test]
fn a_dash_adds_standard_input_to_the_prompt() {
    let home = TestHome::new();
    let utf16: Vec<_> = "\u{feff}+ é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let too_long = vec![b'x'; (16 << 20) + 1];
    type Case<'a> = (&'a [&'a str], &'a [u8], Result<&'a str, &'a str>);
    let cases: [Case; 9] = [
        (&["Review.", "-"], b"+ a\n", Ok("Review.\n\n+ a\n")),
        (&["Review.", "-", "--json"], b"+ a\n", Ok("Review.\n\n+ a\n")),
        (&["Review.", "-"], &utf16, Ok("Review.\n\n+ é\n")),
        (&["Review.", "-"], b"", Ok("Review.")),
        (&["-"], b"Hello.", Ok("Hello.")),
        (&["-"], b"\n", Err("standard input is empty")),
        (&["Review.", "-"], b"\x7fELF\0\0", Err("not UTF-8 text")),
        (&["Review.", "-"], &too_long, Err("over 16 MiB")),
        (&["Review", "this"], b"", Err("put the prompt in quotes")),
    ];
    for (args, input, expected) in cases {
        let server = model();
        home.write("input", input);
        let mut command = home.haltable_with(&server, &[&["run"], args].concat());
        command.stdin(File::open(home.root().join("input")).unwrap());
        let (code, _, stderr) = run_to_exit(command);
        match expected {
            Ok(prompt) => {
                assert_eq!((code, server.last_messages("user")), (0, vec![prompt.into()]))
            }
            Err(error) => {
                assert_eq!((code, server.requests().len()), (2, 0));
                assert_has(&stderr, error);
            }
        }
    }
}

#[test]
fn ctrl_c_ends_the_reading_of_standard_input() {
    let home = TestHome::new();
    let server = model();
    let mut run = PipedChild::start(home.haltable_with(&server, &["run", "Review.", "-"]));
    // This is more than a pipe holds, so the program is reading once it has been written.
    let mut input = run.program.0.stdin.take().unwrap();
    input.write_all(&[b'x'; 1 << 20]).unwrap();
    run.program.signal(Signal::INT);
    assert_eq!((run.program.finish(), server.requests().len()), (Some(130), 0));
}

#[test]
fn approval_is_asked_for_at_the_terminal_after_standard_input_is_read() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("touch made")]), text_reply("All done.")]);
    let script = r#"echo '+ a' | "$0" run Review. -"#;
    let mut terminal = Pty::start(&shell_like(&home.haltable_with(&server, &[]), script));
    terminal.wait_for("[y/N]");
    terminal.press("y\r");
    terminal.wait_for("All done.");
    assert_eq!((terminal.finish(), home.read("made")), (Some(0), Some(String::new())));
    assert_eq!(server.last_messages("user"), ["Review.\n\n+ a\n"]);
}

#[test]
fn without_a_dash_waiting_data_gets_a_note_and_is_left_unread() {
    let home = TestHome::new();
    home.write("list", "one\ntwo\n");
    for (script, prompts, notes) in [
        (r#"while read word; do "$0" run "$word"; done < list"#, 2, 1),
        (r#"cat list | while read word; do "$0" run "$word"; done"#, 2, 1),
        (r#""$0" run Go. < /dev/null"#, 1, 0),
        (r#""$0" run --json Go. < list"#, 1, 0),
    ] {
        let server = model();
        let (_, _, stderr) = run_to_exit(shell_like(&home.haltable_with(&server, &[]), script));
        assert_eq!(
            (server.requests().len(), stderr.matches("left unread").count()),
            (prompts, notes)
        );
    }
}

#[test]
fn an_open_pipe_is_not_waited_for_and_data_that_comes_late_gets_the_note() {
    for (late, notes) in [("", 0), ("+ a\n", 1)] {
        let home = TestHome::new();
        let (reader, mut writer) = std::io::pipe().unwrap();
        let server = Server::from_fn(move |_| {
            writer.write_all(late.as_bytes()).unwrap();
            Some(text_reply("Done."))
        });
        let mut command = home.haltable_with(&server, &["run", "Go."]);
        command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut run = ChildGuard(command.spawn().unwrap());
        let mut stderr = String::new();
        run.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        assert_eq!((run.finish(), stderr.matches("left unread").count()), (Some(0), notes));
        assert_eq!(server.requests()[0].body["messages"][1]["content"], json!("Go."));
    }
}
