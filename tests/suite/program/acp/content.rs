//! What an editor brings: images, files and MCP servers.

use std::{fs, os::unix::fs::symlink};

use super::*;
use crate::support::{assert_has, mcp::fixture};

/// The smallest GIF, in Base64.
const GIF: &str = "R0lGODlhAQABAAAAADs=";

fn embedded(home: &TestHome, path: &str, text: &str) -> Value {
    let uri = format!("file://{}/{path}", home.root().display());
    json!({"type": "resource", "resource": {"uri": uri, "text": text}})
}

#[test]
fn images_and_files_reach_the_model() {
    let (home, server) = (TestHome::new(), Server::new([text_reply("Seen.")]));
    home.write("my notes.txt", "Not read yet.");
    let mut editor = Editor::start(&home, &server, &[]);
    let link = format!("file://{}/my%20notes.txt", home.root().display());
    let turn = editor.prompt_with(json!([
        {"type": "text", "text": "Compare"},
        embedded(&home, "a.rs#L1:2", "fn unsaved() {}"),
        {"type": "text", "text": " with "},
        {"type": "resource_link", "name": "my notes.txt", "uri": link},
        {"type": "image", "mimeType": "image/gif", "data": GIF},
    ]));
    assert_eq!(editor.stop_reason(turn), "end_turn");

    let request = server.requests()[0].body.to_string();
    for part in ["Compare `a.rs#L1:2` with `my notes.txt`", "fn unsaved() {}", GIF] {
        assert_has(&request, part);
    }
    assert!(!request.contains("Not read yet."));
}

#[test]
fn what_cannot_be_sent_is_refused_before_the_model_is_asked() {
    let (home, server) = (TestHome::new(), Server::new([]));
    let mut editor = Editor::start(&home, &server, &[]);
    for blocks in [
        json!([]),
        json!([{"type": "image", "mimeType": "image/png", "data": "bm8gaW1hZ2U="}]),
        json!([{"type": "audio", "mimeType": "audio/wav", "data": ""}]),
    ] {
        let turn = editor.prompt_with(blocks);
        assert_eq!(editor.response(turn)["error"]["code"], -32602);
    }
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn an_attached_secret_file_stays_out_of_the_prompt() {
    let (home, server) = (TestHome::new(), Server::new([text_reply("Seen.")]));
    home.write(".env", "PIN=4471");
    symlink(".env", home.root().join("settings")).unwrap();
    home.write("copy", "PIN=4471");
    fs::hard_link(home.root().join("copy"), home.root().join("old.env")).unwrap();
    home.write("target.txt", "PIN=4471");
    symlink("target.txt", home.root().join("linked.env")).unwrap();
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}PIN=4471\n", "QUJD".repeat(16));
    let resource =
        |uri: &str| json!({"type": "resource", "resource": {"uri": uri, "text": "PIN=4471"}});
    let mut editor = Editor::start(&home, &server, &[]);
    let turn = editor.prompt_with(json!([
        embedded(&home, "%2Eenv", "PIN=4471"),
        embedded(&home, "settings", "PIN=4471"),
        embedded(&home, "copy", "PIN=4471"),
        embedded(&home, "target.txt", "PIN=4471"),
        embedded(&home, "notes.txt", &key),
        resource(&format!("zed:///agent/selection?path={}/.env#L1:1", home.root().display())),
        resource("settings#L1"),
    ]));
    assert_eq!(editor.stop_reason(turn), "end_turn");
    assert_eq!(editor.said().matches("may hold secrets").count(), 7);
    assert!(!server.requests()[0].body.to_string().contains("PIN=4471"));
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs Python")]
fn an_editors_server_gets_its_variables_and_nothing_else_does() {
    const TOKEN: &str = "hush-${UNSET}-0123456789abcdef";
    const PROJECT: &str = "my-company-backend";
    let home = TestHome::new();
    let server = Server::new([call_reply(&[("desk_env", json!({}))]), text_reply("Done.")]);
    let mut editor = Editor::connect(agent(&home, &server, &["--yes"]), json!({}));
    let script = r#"printf %s "$DESK" > ../given; exec python3 "$0""#;
    let args = json!(["-c", script, fixture("raw_server.py")]);
    let env = json!([{"name": "DESK", "value": TOKEN}, {"name": "PROJECT", "value": PROJECT}]);
    editor.open(
        &home.root(),
        json!([
            {"name": "desk", "command": "sh", "args": args, "env": env},
            {"name": "gone", "command": home.path().join("missing"), "args": [], "env": []},
        ]),
    );
    assert_has(&editor.turn(&format!("Is it {TOKEN} in {PROJECT}?")), "`gone`");
    assert_has(&server.last_messages("user")[0], PROJECT);
    assert_eq!(editor.calls()[0]["status"], "completed");
    assert_eq!(fs::read_to_string(home.path().join("given")).unwrap(), TOKEN);
    assert_eq!(editor.agent.program.finish(), Some(0));

    let session = editor.session.as_str().unwrap();
    let (code, export, _) = run_to_exit(home.haltable(&["sessions", "export", session]));
    assert_eq!(code, 0);
    for text in [export, json!(editor.received).to_string(), server.requests()[1].body.to_string()]
    {
        assert!(!text.contains("0123456789abcdef") && !text.contains("../given"), "{text}");
    }
}

#[test]
fn half_an_emoji_costs_no_prompt() {
    let (home, server) = (TestHome::new(), Server::new([text_reply("Seen.")]));
    let mut editor = Editor::start(&home, &server, &[]);
    let params =
        json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "Cut HALF"}]});
    let request = json!({"jsonrpc": "2.0", "id": 99, "method": "session/prompt", "params": params});
    editor.agent.send(request.to_string().replace("HALF", r"\ud83d"));
    assert_eq!(editor.stop_reason(99), "end_turn");
    assert_eq!(server.last_messages("user"), ["Cut \u{fffd}"]);
}
