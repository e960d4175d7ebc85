//! `--confine` and `--read`.

use std::{
    env, fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    path::Path,
    process::Command,
    thread,
    time::Instant,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    TEST_TIMEOUT, assert_has,
    program::{PipedChild, TestHome, run_to_exit},
    server::*,
    tree::{CONFINED_TREE_SCRIPT, ProcessTree},
};

const SECRET: &str = "made-up-5120";

fn call(home: &TestHome, action: &str, code: &str) -> Command {
    let arguments = json!({"action": action, "code": code}).to_string();
    home.haltable(&["call", "eval", &arguments, "--confine"])
}

/// What the model would be told of a call.
fn output_of(command: Command) -> String {
    let (_, stdout, stderr) = run_to_exit(command);
    let event: Value = serde_json::from_str(&stdout).expect(&stderr);
    event["output"].as_str().unwrap().into()
}

fn write_program(home: &TestHome, path: &str, script: &str) {
    home.write(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(home.root().join(path), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn without_a_working_bubblewrap_nothing_starts_and_the_remedy_is_named() {
    let home = TestHome::new();
    write_program(&home, "bin/bwrap", "echo > ran");
    write_program(&home, "../barred/bwrap", "echo 'bwrap: No permissions' >&2; exit 1");
    symlink("root/bin", home.path().join("linked")).unwrap();
    for (folder, remedy) in [
        ("root/bin", "apt install bubblewrap"),
        ("linked", "apt install bubblewrap"),
        ("barred", "AppArmor"),
    ] {
        let chat = home.haltable(&["chat", "--confine", "--model", "m"]);
        let serve = home.haltable(&["serve", "--confine", "--model", "m", "--listen", "no-port"]);
        for mut command in [call(&home, "shell", "echo > ran"), chat, serve] {
            command.env("PATH", home.path().join(folder));
            let (code, _, stderr) = run_to_exit(command);
            assert_eq!(code, 2, "{stderr}");
            assert_has(&stderr, remedy);
        }
    }
    assert_eq!(home.read("ran"), None);
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn toolchains_on_path_are_readable_but_not_their_credentials_or_the_home_folder() {
    let home = TestHome::new();
    write_program(
        &home,
        "../.tool/v1/bin/greet",
        r#"cat "$(dirname "$(realpath "$0")")/../lib/text""#,
    );
    home.write("../.tool/v1/lib/text", "hello\n");
    home.write("../.cargo/registry/crate", "cached\n");
    for path in ["note", "lib/note", "bin/.env", ".tool/v1/etc/npmrc", ".local/share/keyring"] {
        home.write(&format!("../{path}"), SECRET);
    }
    home.write("../.cargo/credentials.toml", SECRET);
    home.write("../.cargo/config.toml", format!("[registry]\ntoken = '{SECRET}'"));
    home.write("../.gitconfig", format!("[user]\nname = Ann\n[github]\ntoken = {SECRET}"));
    write_program(&home, "../.local/bin/other", "");
    symlink("../.tool/v1/bin/greet", home.path().join("bin/greet")).unwrap();
    // The code could have made this link.
    symlink("../lib", home.root().join("bin")).unwrap();

    let code = "greet; cat ~/.cargo/registry/crate; git config user.name; grep -rs made-up ~; true";
    let mut command = call(&home, "shell", code);
    let own = ["", "bin", ".local/bin", "root/bin"].map(|folder| home.path().join(folder));
    command.env("PATH", env::join_paths(own.into_iter().chain(["/usr/bin".into()])).unwrap());
    assert_eq!(output_of(command), "hello\ncached\nAnn\n");
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn a_rust_project_is_built_and_tested() {
    let home = TestHome::new();
    let code = "cargo new -q --lib small && cd small && cargo build -q && cargo test -q";
    let mut command = call(&home, "shell", code);
    let toolchain = ["HOME", "CARGO_HOME", "RUSTUP_HOME"].into_iter();
    command.envs(toolchain.filter_map(|name| Some((name, env::var_os(name)?))));
    let output = output_of(command);
    assert_has(&output, "1 passed");
    assert!(!output.contains("[exit code") && !output.contains("protected"), "{output}");
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn a_missing_interpreter_is_named() {
    let home = TestHome::new();
    let folders = env::var_os("PATH").unwrap();
    let mut programs = env::split_paths(&folders).map(|folder| folder.join("bwrap"));
    fs::create_dir(home.path().join("bin")).unwrap();
    symlink(programs.find(|file| file.exists()).unwrap(), home.path().join("bin/bwrap")).unwrap();
    let output = |action, code| {
        let mut command = call(&home, action, code);
        command.env("PATH", home.path().join("bin"));
        output_of(command)
    };
    assert_has(&output("ruby", "puts 1"), "`ruby` was not found; install it");
    assert_eq!(output("shell", "echo sh"), "sh\n");
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn the_store_is_hidden_and_a_session_stays_confined() {
    let home = TestHome::new();
    home.write("agent.toml", "confine = true");
    let code = "cat all.db all.db-wal | wc -c; echo >> agent.toml; echo > ../out";
    let turn = || [call_reply(&[shell(code)]), text_reply("Done.")];
    let server = Server::new(turn().into_iter().chain(turn()));
    for options in [&["--agent", "agent.toml"][..], &[]] {
        let run = [&["run", "Go.", "--session", "s", "--store", "all.db"], options].concat();
        assert_eq!(run_to_exit(home.haltable_with(&server, &run)).0, 0);
        let result = server.last_messages("tool").pop().unwrap();
        assert!(result.starts_with("0\n") && result.contains("Read-only"), "{result}");
    }
    assert_eq!(home.read("../out"), None);
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn the_sandbox_is_suspended_with_its_host_and_ends_with_it() {
    let home = TestHome::new();
    home.write(".git/HEAD", "");
    let server = Server::new([call_reply(&[shell(CONFINED_TREE_SCRIPT)])]);
    let mut command = home.haltable_with(&server, &["chat", "--json", "--confine", "--no-store"]);
    command.process_group(0);
    let mut host = PipedChild::start(command);
    host.send(json!({"type": "prompt", "text": "Go."}));
    let tree = ProcessTree::in_namespace(host.event("call_output")["data"].as_str().unwrap());
    assert_eq!(tree.alive(), 5);

    host.program.stop(Signal::TSTP);
    tree.wait_until_stopped(5);
    host.program.signal(Signal::CONT);
    tree.wait_until_stopped(0);
    drop(host);
    tree.wait_until_gone();

    let count = |folder: &Path| fs::read_dir(folder).unwrap().count();
    assert_eq!((count(&home.root()), count(&home.root().join(".git"))), (1, 1));
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn protected_paths_are_put_right_after_the_host_is_killed() {
    let home = TestHome::new();
    home.write(".git/HEAD", "");
    home.write("rules.md", "mine");
    symlink("rules.md", home.root().join("AGENTS.md")).unwrap();
    let changes = "rm AGENTS.md; echo new | tee AGENTS.md .mcp.json > .git/commondir; chmod 0 .git";
    let server = Server::new([call_reply(&[shell(&format!("{changes}\n{CONFINED_TREE_SCRIPT}"))])]);
    let command = home.haltable_with(&server, &["chat", "--json", "--confine", "--no-store"]);
    let mut host = PipedChild::start(command);
    host.send(json!({"type": "prompt", "text": "Go."}));
    host.event("call_output");
    host.program.signal(Signal::KILL);

    let deadline = Instant::now() + TEST_TIMEOUT;
    let state =
        || ["AGENTS.md", ".git/HEAD", ".git/commondir", ".mcp.json"].map(|it| home.read(it));
    while state() != [Some("mine".into()), Some(String::new()), None, None] {
        assert!(Instant::now() < deadline, "{:?}", state());
        thread::yield_now();
    }
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn in_the_home_folder_start_up_files_and_the_state_folder_are_out_of_reach() {
    let home = TestHome::new();
    home.write(".bashrc", "mine");
    let state = ".local/state/haltable";
    let code = format!("echo new | tee .bashrc .zshrc; mkdir -p {state}; echo > {state}/forged");
    let mut command = call(&home, "shell", &code);
    command.env("HOME", home.root()).env_remove("XDG_STATE_HOME");
    output_of(command);
    assert_eq!(home.read(".bashrc").unwrap(), "mine");
    assert_eq!((home.read(".zshrc"), home.read(&format!("{state}/forged"))), (None, None));
}

#[test]
fn a_sub_agent_can_only_tighten_the_sandbox() {
    let home = TestHome::new();
    for (keys, expected) in [
        ("confine = false", "This `confine` allows more"),
        ("read = ['/srv']", "This `read` allows more"),
        ("read = ['/srv/data/..']", "This `read` allows more"),
        ("sandbox = 'image'", "different sandboxes"),
        ("confine = 'no'", "give true or false"),
        ("read = ['/srv/data/part']", "has no faults"),
    ] {
        let child = format!("[agents.child]\ndescription = 'Helps.'\ntools = ['eval']\n{keys}");
        home.write("agent.toml", format!("confine = true\nread = ['/srv/data']\n{child}"));
        let (_, stdout, stderr) = run_to_exit(home.haltable(&["check", "agent.toml"]));
        assert_has(&(stdout + &stderr), expected);
    }
    let unconfined = home.haltable(&["run", "Go.", "--model", "m", "--read", "."]);
    assert_has(&run_to_exit(unconfined).2, "needs --confine");
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn an_option_binds_the_sub_agents_of_a_file() {
    let home = TestHome::new();
    home.write("../private/note", SECRET);
    let child = "description = 'Helps.'\ntools = ['eval']\nconfine = false\nread = ['../private']";
    home.write("agent.toml", format!("[agents.child]\n{child}"));
    let server = Server::new([
        call_reply(&[("child", json!({"task": "Read."}))]),
        call_reply(&[shell("cat ../private/note > copy")]),
        text_reply("Tried."),
        text_reply("Done."),
    ]);
    run_to_exit(home.haltable_with(&server, &["run", "Go.", "--agent", "agent.toml", "--confine"]));
    assert_eq!(home.read("copy").unwrap(), "");
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn what_a_stopped_command_changed_is_undone() {
    let home = TestHome::new();
    home.write("a", "old");
    let code = format!("sed -i s/old/new/ a; touch b; ls all.db-undo\n{CONFINED_TREE_SCRIPT}");
    let server = Server::new([call_reply(&[shell(&code)])]);
    let chat = ["chat", "--json", "--confine", "--store", "all.db"];
    let mut host = PipedChild::start(home.haltable_with(&server, &chat));
    host.send(json!({"type": "prompt", "text": "Go."}));
    // The checkpoints are hidden, so `ls` has printed nothing.
    assert!(host.event("call_output")["data"].as_str().unwrap().starts_with("pid:"));
    host.send(json!({"type": "cancel"}));
    assert_eq!(host.event("call_finished")["changes"].as_array().unwrap().len(), 2);
    host.event("run_finished");

    host.send(json!({"type": "undo"}));
    host.event("undone");
    assert_eq!((home.read("a").unwrap().as_str(), home.read("b")), ("old", None));
}
