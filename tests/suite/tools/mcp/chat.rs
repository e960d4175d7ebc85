//! A server's prompts and forms in `haltable chat`.

use serde_json::json;

use super::{fixture, sdk_python};
use crate::support::{PNG_BASE64, assert_has, program::*, pty::Pty, server::*};

const CHAT: [&str; 3] = ["chat", "--mcp-config", "mcp.json"];

fn home_with(python: impl serde::Serialize, server: &str) -> TestHome {
    let home = TestHome::new();
    let entry = json!({"command": python, "args": [fixture(server)]});
    home.write("mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    home
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn a_prompt_is_a_command_that_is_listed_completed_and_filled_in() {
    let home = home_with(sdk_python(), "sdk_server.py");
    let server = Server::from_fn(|_| Some(text_reply("Done.")));
    let mut terminal = Pty::start(&home.haltable_with(&server, &CHAT));
    terminal.prompt_after("");
    terminal.enter("/help", "/s:review branch [focus] Reviews a branch.");
    terminal.enter("/s:review", "`branch` is missing; write /s:review branch [focus]");
    terminal.enter("/s:critique now", "takes no argument");

    let lines = [
        ("/s:review main", "Review main for bugs."),
        ("/s:review main what's slow", "Review main for what's slow."),
        ("/s:review focus=\"odd names\" my branch", "Review my branch for odd names."),
    ];
    for (line, sent) in lines {
        terminal.enter(line, "Done.");
        assert_eq!(server.last_messages("user").pop().unwrap(), sent);
    }

    terminal.press("/s:cr\t");
    terminal.wait_for("> /s:critique");
    terminal.press("\r");
    terminal.wait_until(|_| server.requests().len() == 4);
    let request = server.requests().pop().unwrap().body.to_string();
    assert_has(&request, r"Assistant: I see it.\n\nUser: Is it good?");
    assert_has(&request, PNG_BASE64);
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn a_form_is_filled_in_field_by_field_and_reviewed() {
    let home = home_with("python3", "raw_server.py");
    let colours = json!([{"const": "#f00", "title": "Red"}, {"const": "#0f0", "title": "Green"}]);
    let fields = json!({
        "name": {"type": "string", "title": "Your name"},
        "seats": {"type": "integer", "maximum": 8, "default": 2},
        "colour": {"type": "string", "oneOf": colours},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["cake", "wine"]}},
        "outside": {"type": "boolean"},
    });
    let schema = json!({"type": "object", "properties": fields, "required": ["name"]});
    let form = json!({"message": "Who comes?", "requestedSchema": schema});
    let server = Server::new([call_reply(&[("s_elicit", form)]), text_reply("Booked.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &CHAT));
    terminal.prompt_after("");

    let steps = [
        ("Go.", "│ Your name"),
        ("", "This field needs a value."),
        ("Ann", "seats (a number; Enter keeps 2)"),
        ("many", "Type a number."),
        ("9", "2. Green"),
        ("2", "2. wine"),
        ("wine, 1", "outside (yes or no; optional)"),
        ("", "extras: wine, cake"),
        // The session refuses nine seats, and the form starts again with what it has.
        ("", "Your name (Enter keeps Ann)"),
        ("", "Enter keeps 9"),
        ("8", "Enter keeps Green"),
        ("", "Enter keeps wine, cake"),
    ];
    for (line, next) in steps {
        terminal.press(&format!("{line}\r"));
        terminal.wait_for(next);
    }
    terminal.press("\r");
    terminal.wait_until(|screen| screen.matches("outside (yes or no").count() == 2);
    terminal.press("n\r");
    terminal.wait_for("outside: no");
    terminal.press("\r");
    terminal.prompt_after("Booked.");

    let answer: serde_json::Value = server.last_messages("tool")[0].parse().unwrap();
    let content = json!({"name": "Ann", "seats": 8, "colour": "#0f0", "extras": ["wine", "cake"], "outside": false});
    assert_eq!(answer, json!({"action": "accept", "content": content}));
}
