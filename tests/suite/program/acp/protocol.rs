//! The handshake, bad input, streamed text, and how a turn ends.

use super::*;
use crate::support::assert_has;

#[test]
fn an_agent_without_a_store_offers_no_stored_sessions() {
    let (home, server) = (TestHome::new(), Server::new([]));
    for (options, has_store) in [(&[][..], true), (&["--no-store"][..], false)] {
        let editor = Editor::connect(agent(&home, &server, options), json!({}));
        let offered = &editor.received[0]["result"]["agentCapabilities"];
        assert_eq!(offered["loadSession"], has_store);
        assert_eq!(offered["sessionCapabilities"]["list"].is_object(), has_store);
        assert_eq!(offered["promptCapabilities"]["audio"], false);
    }
}

#[test]
fn bad_input_gets_errors_that_do_not_repeat_it() {
    let (home, server) = (TestHome::new(), Server::new([text_reply("Hello.")]));
    let mut editor = Editor::uninitialized(agent(&home, &server, &[]));
    let new = json!({"cwd": home.root(), "mcpServers": []});
    assert_eq!(editor.call("session/new", new)["error"]["code"], -32600);
    editor.call("initialize", json!({"protocolVersion": 7}));
    assert_eq!(editor.received[1]["result"]["protocolVersion"], 1);

    let huge = "x".repeat(96 << 20);
    for (line, code) in [("{hush-4471", -32700), ("[]", -32600), ("7", -32600), (&*huge, -32600)] {
        editor.agent.send(line);
        let error = editor.next(|_| true);
        assert_eq!((&error["id"], &error["error"]["code"]), (&Value::Null, &json!(code)));
    }
    for (method, params, code) in [
        ("dance", json!({}), -32601),
        ("_own/dance", json!({}), -32601),
        ("session/new", json!({"token": "hush-4471"}), -32602),
        ("session/new", json!({"cwd": "root", "mcpServers": []}), -32602),
        ("session/list", json!({"cursor": "x"}), -32602),
        ("session/prompt", json!({"sessionId": "x", "prompt": []}), -32002),
        ("session/load", json!({"sessionId": "x", "cwd": home.root(), "mcpServers": []}), -32002),
    ] {
        assert_eq!(editor.call(method, params)["error"]["code"], code, "{method}");
    }
    assert!(!json!(editor.received).to_string().contains("hush-4471"));

    editor.open(&home.root(), json!([]));
    assert_eq!(editor.turn("Hi."), "Hello.");
}

#[test]
fn a_missing_model_or_a_wrong_key_is_an_error_with_its_remedy() {
    let (home, server) = (TestHome::new(), Server::new([error_reply(401, "Bad key 7731.")]));
    let mut editor = Editor::connect(home.haltable(&["acp"]), json!({}));
    let response = editor.call("session/new", json!({"cwd": home.root(), "mcpServers": []}));
    assert_has(response["error"]["message"].as_str().unwrap(), "--model");

    let mut editor = Editor::start(&home, &server, &[]);
    let turn = editor.prompt("Hi.");
    assert_has(editor.response(turn)["error"]["message"].as_str().unwrap(), "Bad key 7731.");
}

#[test]
fn reasoning_is_apart_and_a_discarded_attempt_is_marked() {
    let broken = Response::events([delta(json!({"content": "Wrong"}))]).then(End::Drop);
    let thought = delta(json!({"reasoning_content": "Hm."}));
    let good = [thought, delta(json!({"content": "Right."})), finish("stop"), usage(1, 1), done()];
    let (home, server) = (TestHome::new(), Server::new([broken, Response::events(good)]));
    let mut editor = Editor::start(&home, &server, &[]);

    let said = editor.turn("Hi.");
    assert!(said.starts_with("Wrong\n\n[The text above was discarded"), "{said}");
    assert!(said.ends_with("]\n\nRight."), "{said}");
    assert_eq!(editor.chunks("agent_thought_chunk"), "Hm.");
}

#[test]
fn each_ending_has_its_stop_reason() {
    let ending = |reason| {
        Response::events([delta(json!({"content": "So"})), finish(reason), usage(1, 1), done()])
    };
    let call = || call_reply(&[shell("true")]);
    for (reply, options, stop_reason, words) in [
        (ending("length"), &[][..], "max_tokens", "token limit"),
        (ending("content_filter"), &[][..], "refusal", "usage policy"),
        (call(), &["--yes", "--max-steps", "1"][..], "max_turn_requests", "limit"),
        (call(), &["--halt-on", "eval"][..], "end_turn", "Halted"),
    ] {
        let (home, server) = (TestHome::new(), Server::new([reply]));
        let mut editor = Editor::start(&home, &server, options);
        let turn = editor.prompt("Go.");
        assert_eq!(editor.stop_reason(turn), stop_reason);
        assert_has(&editor.said(), words);
    }
}
