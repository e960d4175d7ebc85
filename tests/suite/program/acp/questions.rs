//! The agent's questions, in forms and in the conversation.

use super::*;
use crate::support::{assert_has, mcp::fixture};

fn asking(question: Value) -> Server {
    Server::new([call_reply(&[("ask_tool", question)]), text_reply("Noted.")])
}

#[test]
fn an_editor_with_forms_gets_a_form() {
    let fields = json!({"type": "object", "properties": {"seats": {"type": "integer"}}});
    let list = json!({"type": "array", "items": {"type": "integer"}});
    let accept = |content: Value| json!({"action": "accept", "content": content});
    for (question, field, reply, told) in [
        (json!({"choices": ["S", "L"]}), "answer", accept(json!({"answer": "L"})), "L"),
        (json!({"schema": fields}), "seats", accept(json!({"seats": 4471})), "4471"),
        (json!({"schema": list}), "answer", accept(json!({"answer": "[4471]"})), "[4471]"),
        (json!({}), "answer", json!({"action": "decline"}), "declined"),
    ] {
        let mut question = question;
        question["question"] = "Which?".into();
        let (home, server) = (TestHome::new(), asking(question));
        let command = agent(&home, &server, &["--tools", "ask"]);
        let mut editor = Editor::connect(command, json!({"elicitation": {"form": {}}}));
        editor.open(&home.root(), json!([]));

        let turn = editor.prompt("Go.");
        let form = editor.next(|message| message["method"] == "elicitation/create");
        assert!(form["params"]["requestedSchema"]["properties"][field].is_object(), "{form}");
        editor.reply(&form, reply);
        assert_eq!(editor.stop_reason(turn), "end_turn");
        assert_has(&server.last_messages("tool")[0], told);
    }
}

#[test]
fn without_forms_the_next_prompt_is_the_answer() {
    let server = asking(json!({"question": "Which size?", "choices": ["small", "large"]}));
    let home = TestHome::new();
    let mut editor = Editor::start(&home, &server, &["--tools", "ask"]);
    assert_has(&editor.turn("Go."), "Which size?\n\n1. small\n2. large");
    assert_has(&editor.turn("medium"), "not taken");
    assert_eq!(editor.turn("2"), "Noted.");
    assert_has(&server.last_messages("tool")[0], "large");
    assert_eq!(server.last_messages("user"), ["Go."]);
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs Python")]
fn a_running_mcp_call_can_ask_in_the_conversation() {
    let asks = ("desk_insist", json!({}));
    let (home, server) =
        (TestHome::new(), Server::new([call_reply(&[asks]), text_reply("Noted.")]));
    let mut editor = Editor::connect(agent(&home, &server, &["--yes"]), json!({}));
    let args = [fixture("raw_server.py")];
    editor.open(
        &home.root(),
        json!([{"name": "desk", "command": "python3", "args": args, "env": []}]),
    );

    assert_has(&editor.turn("Go."), "Sure?");
    // This server asks again after any answer.
    assert_has(&editor.turn("accept"), "Sure?");
}
