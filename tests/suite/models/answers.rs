//! What counts as a reply's answer, and as its usage.

use haltable::{
    Agent,
    model::{DynModel, Message, Part, Request},
};
use serde_json::{Value, json};

use super::{
    exchange::*,
    formats::{blocks, item, items, text_block},
};
use crate::support::{assert_has, probe::*, server::*};

/// Checks the reasoning and the answer that are found in a text, whole and one character at a time.
async fn assert_split(text: &str, reason: &str, reasoning: &str, answer: &str) {
    for pieces in [vec![text.to_owned()], text.chars().map(String::from).collect()] {
        let chunks = pieces.iter().map(|piece| delta(json!({"content": piece})));
        let server = Server::new([Response::events(chunks.chain([finish(reason), done()]))]);
        let (reply, streamed) = ask(server.openai()).await;

        let found = reply.parts().iter().find_map(|part| match part {
            Part::Reasoning(text) => Some(text.as_str()),
            _ => None,
        });
        assert_eq!((found.unwrap_or_default(), &*reply.text()), (reasoning, answer), "{text}");
        assert_eq!(streamed.text, answer);
        assert!(streamed.reasoning.starts_with(reasoning), "{text}");
    }
}

#[tokio::test]
async fn a_leading_block_in_tags_is_reasoning() {
    for text in [
        "<think>1 < 2.</think>Yes.",
        "\n<thought>1 < 2.</thought>\n\nYes.",
        "<thinking>1 <</thinking>\n<thinking> 2.</thinking> Yes.",
        "◁think▷1 < 2.◁/think▷Yes.",
        "1 < 2.</think>\n\nYes.",
    ] {
        assert_split(text, "stop", "1 < 2.", "Yes.").await;
    }
    assert_split("Hm\n</think>\n\n  indented", "stop", "Hm\n", "  indented").await;
    assert_split("<think>\n\n</think>\n\nYes.", "stop", "", "Yes.").await;
    assert_split("<think>Hm.</thi", "length", "Hm.</thi", "").await;
}

#[tokio::test]
async fn an_answer_that_mentions_a_tag_stays_whole() {
    for text in [
        "<think> opens a block.",
        "<think> and </think> are tags.",
        "<thin",
        " <b>Bold</b>",
        "It writes <think>this.</think>\nThen it answers.",
        "It ends with </think> and a line break.",
        "Split at `.</think>`.",
        "text.split(\"</think>\")",
        "Like this:\n```\n</think>\n```",
    ] {
        assert_split(text, "stop", "", text).await;
    }
}

#[tokio::test]
async fn tags_are_read_in_the_other_formats_too() {
    let text = "<think>Hm.</think>Yes.";
    let server = Server::new([
        items(json!([item(text)])),
        blocks(json!([{"type": "text", "text": text}]), "end_turn"),
    ]);
    for (reply, streamed) in [ask(server.openai().responses()).await, ask(server.anthropic()).await]
    {
        assert_eq!([reply.text(), streamed.text, streamed.reasoning], ["Yes.", "Yes.", "Hm."]);
    }
}

#[tokio::test]
async fn tagged_reasoning_goes_back_with_calls_but_not_with_an_answer() {
    let call = fragment(json!({"function": {"name": "probe"}}));
    let server = Server::new([
        Response::events([delta(json!({"content": "<think>Hm.</think>"})), call, finish("stop")]),
        text_reply("<think>So.</think>One."),
        text_reply("Two."),
    ]);
    let session = agent_on(server.openai()).build().unwrap().spawn();
    session.run("Go.").await.unwrap();
    session.run("Go.").await.unwrap();
    assert_eq!(server.last_messages("assistant"), ["<think>Hm.</think>\n\n", "One."]);
}

#[tokio::test]
async fn commentary_is_the_answer_only_if_there_is_no_other() {
    let [mut remark, mut answer] = [item("I think."), item("42")];
    remark["phase"] = "commentary".into();
    answer["phase"] = "final_answer".into();
    let server = Server::new([items(json!([remark, answer])), items(json!([remark]))]);
    let model = server.openai().responses().build().unwrap();

    let mut messages = vec![Message::user("Go.")];
    for expected in ["42", "I think."] {
        let (reply, streamed) = respond(&model, Request::new(&messages)).await;
        assert_eq!([reply.text(), streamed.text], [expected; 2]);
        append(&mut messages, &reply);
    }
    let input = &last_body(&server)["input"];
    let sent = [1, 2].map(|at| [&input[at]["phase"], &input[at]["content"][0]["text"]]);
    assert_eq!(sent, [["commentary", "I think."], ["final_answer", "42"]]);
}

#[tokio::test]
async fn no_white_space_is_lost_between_texts() {
    let texts = [" ", "One.", "\n\n", " ", "Two."];
    let server = Server::new([
        blocks(json!(texts.map(|text| json!({"type": "text", "text": text}))), "end_turn"),
        items(json!(texts.map(item))),
    ]);
    for agent in [agent_on(server.anthropic()), agent_on(server.openai().responses())] {
        assert_eq!(start_run(agent).await.unwrap().text, texts.concat());
    }
}

/// A Messages stream with these events between its start and its end.
fn message(events: &[Value], delta: Value, usage: Value) -> Response {
    let start = json!({"type": "message_start", "message": {}});
    let end = json!({"type": "message_delta", "delta": delta, "usage": usage});
    Response::events([&[start], events, &[end, json!({"type": "message_stop"})]].concat())
}

#[tokio::test]
async fn a_paused_turn_goes_on_from_the_servers_own_call() {
    let search = |input| json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": input});
    let input = json!({"type": "input_json_delta", "partial_json": r#"{"query": "x"}"#});
    let events = [
        json!({"type": "content_block_start", "index": 0, "content_block": search(json!({}))}),
        json!({"type": "content_block_delta", "index": 0, "delta": input}),
    ];
    let paused = || message(&events, json!({"stop_reason": "pause_turn"}), Value::Null);
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": []});
    let server = Server::new([
        paused(),
        blocks(json!([found, {"type": "text", "text": "So far. "}]), "pause_turn"),
        text_block(),
        paused(),
        text_block(),
    ]);
    assert_eq!(start_run(agent_on(server.anthropic())).await.unwrap().text, "Done.");
    let call = search(json!({"query": "x"}));
    assert_eq!(server.requests()[1].body["messages"][1]["content"], json!([call]));
    assert_eq!(
        last_body(&server)["messages"][1]["content"],
        json!([call, found, {"type": "text", "text": "So far."}])
    );

    // A prompt that interrupts the turn leaves the call without a result.
    let mut messages = vec![Message::user("Go.")];
    append(&mut messages, &ask(server.anthropic()).await.0);
    messages.push(Message::user("Stop."));
    let _ = respond(&server.anthropic().build().unwrap(), Request::new(&messages)).await;
    assert!(!last_body(&server).to_string().contains("server_tool_use"));
}

#[tokio::test]
async fn a_refusal_keeps_its_explanation() {
    let details = json!({"category": "cyber", "explanation": "Too risky."});
    let output =
        json!([{"type": "message", "content": [{"type": "refusal", "refusal": "Too risky."}]}]);
    let response = json!({"output": output, "incomplete_details": {"reason": "content_filter"}});
    let server = Server::new([
        message(&[], json!({"stop_reason": "refusal", "stop_details": details}), Value::Null),
        Response::events([delta(json!({"refusal": "Too risky."})), finish("content_filter")]),
        Response::events([json!({"type": "response.incomplete", "response": response})]),
    ]);
    let openai = server.openai();
    for agent in
        [agent_on(server.anthropic()), agent_on(openai.clone()), agent_on(openai.responses())]
    {
        assert_has(&start_run(agent).await.unwrap_err().to_string(), "Too risky.");
    }
}

#[tokio::test]
async fn usage_is_read_under_each_providers_names() {
    for (extra, expected) in [
        (json!({"cached_tokens": 6}), [6, 0, 5, 0]),
        (
            json!({"prompt_cache_hit_tokens": 6, "prompt_tokens_details": {"cached_tokens": 0}}),
            [6, 0, 5, 0],
        ),
        (
            json!({"prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 3}}),
            [6, 3, 5, 0],
        ),
        (json!({"cache_read_input_tokens": 6, "cache_creation_input_tokens": 3}), [6, 3, 5, 0]),
        (json!({"total_tokens": 35}), [0, 0, 25, 20]),
        (json!({"completion_tokens_details": {"reasoning_tokens": 20}}), [0, 0, 25, 20]),
        (json!({"reasoning_tokens": 2, "total_tokens": 15}), [0, 0, 5, 2]),
    ] {
        let mut counts = usage(10, 5);
        counts["usage"].as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let server = Server::new([Response::events([finish("stop"), counts, done()])]);
        let usage = ask(server.openai()).await.0.usage().unwrap();
        let found = [
            usage.cached_tokens,
            usage.cache_write_tokens,
            usage.output_tokens,
            usage.reasoning_tokens,
        ];
        assert_eq!((usage.input_tokens, found), (10, expected), "{extra}");
    }
}

#[tokio::test]
async fn a_compaction_at_the_server_is_billed_and_sent_back_but_fills_no_window() {
    let iterations = json!([
        {"type": "compaction", "input_tokens": 60_000, "cache_read_input_tokens": 9000, "output_tokens": 500},
        {"type": "message", "input_tokens": 600, "output_tokens": 50},
    ]);
    let counts = json!({"input_tokens": 600, "output_tokens": 50, "output_tokens_details": {"thinking_tokens": 40}, "iterations": iterations});
    let answer = "Done. ".repeat(300);
    let events = [
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "compaction", "content": null}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "compaction_delta", "content": "Gist."}}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": answer}}),
    ];
    let reply = message(&events, json!({"stop_reason": "end_turn"}), counts);
    let server = Server::new([reply, text_block()]);
    let model = DynModel::new(server.anthropic().build().unwrap()).context_window(2000);
    let session = Agent::builder(model).build().unwrap().spawn();

    let usage = session.run("One.").await.unwrap().usage;
    assert_eq!(
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens],
        [69_600, 9000, 550, 40]
    );
    session.run("Two.").await.unwrap();
    assert_eq!(
        last_body(&server)["messages"][1]["content"],
        json!([{"type": "compaction", "content": "Gist."}, {"type": "text", "text": answer}])
    );
}

#[tokio::test]
async fn a_block_that_the_instructions_ask_for_is_part_of_the_answer() {
    let answer = "<reasoning>Row 4 is wrong.</reasoning>\n<score>3</score>";
    let server = Server::new([text_reply(answer)]);
    let agent = agent_on(server.openai()).instructions("Give <reasoning>, and then <score>.");
    assert_eq!(start_run(agent).await.unwrap().text, answer);
}
