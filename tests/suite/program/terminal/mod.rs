//! The program as a person sees it, through a pseudo-terminal.

mod approvals;
mod calls;
mod commands;
mod editing;
mod markdown;
mod signals;

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    assert_has,
    program::{PipedChild, TestHome, run_to_exit},
    pty::Pty,
    server::*,
    tree::{ProcessTree, TREE_SCRIPT},
};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const ESC: &str = "\x1b";
const UP: &str = "\x1b[A";
const WAIT_FOR_GO: &str = "until [ -e go ]; do sleep 0.01; done";

/// Starts `chat`, and waits for its prompt.
fn chat(home: &TestHome, server: &Server, options: &[&str]) -> Pty {
    let mut terminal = Pty::start(&home.haltable_with(server, &[&["chat"], options].concat()));
    terminal.prompt_after("");
    terminal
}

/// Runs the program below a shell, whose script has the program's command line in `"$@"`.
fn below_shell(script: &str, program: &Command, home: &TestHome) -> Pty {
    let mut shell = Command::new("bash");
    shell.args(["-mc", script, "bash"]);
    shell.arg(program.get_program()).args(program.get_args()).current_dir(home.root());
    shell.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Pty::start(&shell)
}

fn write_call(path: &str, text: &str) -> (&'static str, Value) {
    ("disk_tool", json!({"action": "file_write", "path": path, "text": text}))
}

/// Starts the three processes, and prints one line when they all run.
fn tree_call(first: &str) -> (&'static str, Value) {
    shell(&format!("{first}\n({TREE_SCRIPT}) | {{ head -n 3 >pids; echo $((1000 + 3)) running; }}"))
}

fn tree(terminal: &mut Pty, home: &TestHome) -> ProcessTree {
    terminal.wait_for("1003 running");
    let mut tree = ProcessTree::default();
    assert!(tree.track(&home.read("pids").unwrap()));
    tree
}
