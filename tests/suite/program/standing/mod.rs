//! Schedules, events, questions, messages and background approvals on the command line.

mod messages;
mod pipes;
mod terminal;

use std::{process::Command, time::Instant};

use serde_json::{Value, json};

use crate::support::{TEST_TIMEOUT, assert_has, program::*, pty::Pty, server::*};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

/// A home folder, and a model that makes the calls in the last line of a message. It repeats any
/// other message after "Heard: ".
struct Desk {
    home: TestHome,
    server: Server,
}

impl Desk {
    fn new() -> Self {
        let server = Server::from_fn(|request| {
            let last = request["messages"].as_array()?.last()?;
            let text = last["content"].as_str()?;
            Some(match serde_json::from_str::<Vec<(String, Value)>>(text.lines().last()?) {
                Ok(calls) => {
                    let calls = calls.iter().map(|(tool, arguments)| (&**tool, arguments.clone()));
                    call_reply(&calls.collect::<Vec<_>>())
                }
                Err(_) => text_reply(&format!("Heard: {text}")),
            })
        });
        Self { home: TestHome::new(), server }
    }

    /// A command that runs an agent with all the standing tools.
    fn agent(&self, args: &[&str]) -> Command {
        let tools = ["--tools", "eval,schedule,ask,message,memory"];
        self.home.haltable_with(&self.server, &[args, &tools].concat())
    }

    fn run(&self, args: &[&str]) -> (i32, String, String) {
        run_to_exit(self.agent(args))
    }

    fn create(&self, name: &str) {
        assert_eq!(self.run(&["run", "--session", name, "Hello."]).0, 0);
    }

    /// Runs `haltable sessions`, which is given no model.
    fn sessions(&self, args: &[&str]) -> (i32, String, String) {
        run_to_exit(self.home.haltable(&[&["sessions"], args].concat()))
    }

    fn wait_until_due(&self) {
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !self.sessions(&["list"]).1.contains("wakes now") {
            assert!(Instant::now() < deadline, "nothing fell due");
        }
    }
}

/// A prompt that has the model make these calls.
fn calls(calls: &[(&str, Value)]) -> String {
    json!(calls).to_string()
}

fn later(text: &str, after: u64) -> (&'static str, Value) {
    ("schedule_tool", json!({"action": "create", "text": text, "after": after}))
}

fn ask_size() -> String {
    calls(&[("ask_tool", json!({"question": "Which size?", "choices": ["small", "large"]}))])
}
