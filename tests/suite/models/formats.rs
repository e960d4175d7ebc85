//! Responses and Messages, images, and what goes back to whom.

use haltable::{
    AgentBuilder, DynTool, Error, Image, Limit,
    model::{Message, ModelErrorKind, ToolChoice},
    tool::{Arguments, Output},
};
use serde_json::{Value, json};

use crate::support::{KEY, PNG, PNG_BASE64, assert_has, probe::*, server::*};

/// A Responses stream with these output items.
pub fn items(items: Value) -> Response {
    let done = items.as_array().unwrap().iter().enumerate().flat_map(|(index, item)| {
        ["added", "done"].map(|stage| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item}))
    });
    let usage = json!({"input_tokens": 10, "input_tokens_details": {"cached_tokens": 6}, "output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 2}});
    Response::events(
        done.chain([json!({"type": "response.completed", "response": {"usage": usage}})]),
    )
}

pub fn item(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}]})
}

fn call_item(name: &str) -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": "same", "name": name, "arguments": "{}"})
}

/// A Messages stream with these content blocks.
pub fn blocks(blocks: Value, reason: &str) -> Response {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 3, "output_tokens": 1});
    let starts = blocks.as_array().unwrap().iter().enumerate().map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ];
    Response::events(
        [json!({"type": "message_start", "message": {"usage": usage}})]
            .into_iter()
            .chain(starts)
            .chain(end),
    )
}

pub fn text_block() -> Response {
    blocks(json!([{"type": "text", "text": "Done."}]), "end_turn")
}

pub fn use_block(name: &str) -> Value {
    json!({"type": "tool_use", "id": "same", "name": name, "input": {}})
}

fn thinking() -> Value {
    json!({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})
}

/// Shows the model an image, and gives it a tool that shows another.
async fn show(agent: AgentBuilder) -> haltable::Outcome {
    let camera = DynTool::declare("camera", async |_: Arguments| {
        Ok(Output::new("A cat.").image(Image::new(PNG)?))
    });
    let agent =
        agent.tool(camera).instructions("Be brief.").tool_choice(ToolChoice::Tool("camera".into()));
    agent
        .build()
        .unwrap()
        .spawn()
        .run(Message::user("Look.").with_image(Image::new(PNG).unwrap()))
        .await
        .unwrap()
}

fn url() -> String {
    format!("data:image/png;base64,{PNG_BASE64}")
}

#[tokio::test]
async fn chat_sends_a_results_images_after_the_whole_batch() {
    let server = Server::new([
        call_reply(&[("camera", no_arguments()), ("probe", no_arguments())]),
        text_reply("Done."),
    ]);
    show(agent_on(
        server
            .openai()
            .temperature(0.5)
            .header("X-Team", "blue")
            .body_field("seed", 7)
            .body_field("stream_options", Value::Null),
    ))
    .await;

    let [first, second] = &server.requests()[..] else { panic!() };
    assert_has(&first.head, "x-team: blue");
    assert_eq!(
        (&first.body["temperature"], &first.body["seed"], first.body.get("stream_options")),
        (&json!(0.5), &json!(7), None)
    );
    assert_eq!(
        (&first.body["tool_choice"]["function"]["name"], second.body.get("tool_choice")),
        (&json!("camera"), None)
    );
    let messages = second.body["messages"].as_array().unwrap();
    let image = json!({"type": "image_url", "image_url": {"url": url()}});
    assert_eq!(
        messages.iter().map(|message| &message["role"]).collect::<Vec<_>>(),
        ["system", "user", "assistant", "tool", "tool", "user"]
    );
    assert_eq!([&messages[1]["content"][1], &messages[5]["content"][1]], [&image; 2]);
}

#[tokio::test]
async fn responses_sends_encrypted_reasoning_and_phases_back_and_no_stored_ids() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "c2ln"});
    let mut remark = item("I look.");
    let stored = json!({"type": "reasoning", "id": "rs_2", "summary": []});
    remark["phase"] = "commentary".into();
    let server = Server::new([
        items(json!([reasoning, stored, remark, call_item("camera"), call_item("probe")])),
        items(json!([item("Done.")])),
    ]);
    let usage =
        show(agent_on(server.openai().responses().max_output_tokens(99).reasoning_effort("low")))
            .await
            .usage;
    assert_eq!(
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens],
        [20, 12, 10, 4]
    );

    let [first, second] = &server.requests()[..] else { panic!() };
    assert_has(&first.head, "post /v1/responses");
    let settings =
        ["store", "include", "max_output_tokens", "reasoning", "instructions", "tool_choice"]
            .map(|key| first.body[key].clone());
    assert_eq!(
        json!(settings),
        json!([false, ["reasoning.encrypted_content"], 99, {"effort": "low", "summary": "auto"}, "Be brief.", {"type": "function", "name": "camera"}])
    );
    assert_eq!(
        (&first.body["tools"][0]["name"], &first.body["tools"][0]["strict"]),
        (&json!("probe"), &json!(false))
    );

    let input = &second.body["input"];
    let image = json!({"type": "input_image", "image_url": url(), "detail": "auto"});
    let camera = &input[3]["call_id"];
    let probe = &input[4]["call_id"];
    assert_ne!(camera, probe);
    let expected = json!([
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Look."}, image]},
        reasoning,
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I look."}], "phase": "commentary"},
        {"type": "function_call", "call_id": camera, "name": "camera", "arguments": "{}"},
        {"type": "function_call", "call_id": probe, "name": "probe", "arguments": "{}"},
        {"type": "function_call_output", "call_id": camera, "output": [{"type": "input_text", "text": "A cat."}, image]},
        {"type": "function_call_output", "call_id": probe, "output": "(no output)"},
    ]);
    assert_eq!(*input, expected);
}

#[tokio::test]
async fn messages_sends_thinking_back_and_a_batchs_results_in_one_turn() {
    let redacted = json!({"type": "redacted_thinking", "data": "eHl6"});
    let server = Server::new([
        blocks(json!([thinking(), redacted, use_block("camera"), use_block("absent")]), "tool_use"),
        text_block(),
    ]);
    let usage = show(agent_on(server.anthropic())).await.usage;
    assert_eq!(
        [usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.output_tokens],
        [20, 12, 6, 10]
    );

    let [first, second] = &server.requests()[..] else { panic!() };
    for line in ["post /v1/messages", "anthropic-version: 2023-06-01", &format!("x-api-key: {KEY}")]
    {
        assert_has(&first.head, line);
    }
    assert_eq!(
        (&first.body["max_tokens"], &first.body["tool_choice"]),
        (&json!(16_384), &json!({"type": "tool", "name": "camera"}))
    );
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}});
    let [prompt, reply, results] = &second.body["messages"].as_array().unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        [&prompt["content"][1], &reply["content"][0], &reply["content"][1]],
        [&image, &thinking(), &redacted]
    );
    let seen = json!({"type": "tool_result", "tool_use_id": reply["content"][2]["id"], "content": [{"type": "text", "text": "A cat."}, image], "is_error": false});
    assert_eq!((&results["content"][0], &results["content"][1]["is_error"]), (&seen, &json!(true)));
}

#[tokio::test]
async fn caching_is_on_and_each_request_begins_with_the_bytes_of_the_last() {
    let step = || blocks(json!([thinking(), use_block("probe")]), "tool_use");
    let server = Server::new([step(), step(), text_block()]);
    start_run(agent_on(server.anthropic()).instructions("Be brief.")).await.unwrap();

    let requests = server.requests();
    let marked = [&requests[0].body, &requests[0].body["system"][0], &requests[0].body["tools"][0]];
    assert!(marked.iter().all(|part| part["cache_control"]["type"] == "ephemeral"));
    for [earlier, later] in requests.array_windows() {
        assert!(later.bytes.starts_with(earlier.bytes.strip_suffix(b"]}").unwrap()));
    }
}

#[tokio::test]
async fn a_session_changes_provider_and_none_is_sent_anothers_data() {
    let signed =
        fragment(json!({"function": {"name": "probe"}, "extra_content": {"signature": "Y2hhdA"}}));
    let server = Server::new([
        blocks(json!([thinking(), use_block("probe")]), "tool_use"),
        text_block(),
        Response::events([delta(json!({"reasoning": "Hm."})), signed, finish("tool_calls")]),
        text_reply("Done."),
        items(json!([item("Done.")])),
        text_block(),
    ]);
    let session = agent_on(server.anthropic()).build().unwrap().spawn();
    session.run("One.").await.unwrap();
    session.set_model(server.openai().build().unwrap()).await.unwrap();
    session.run("Two.").await.unwrap();
    session.set_model(server.openai().responses().build().unwrap()).await.unwrap();
    session.run("Three.").await.unwrap();
    session.set_model(server.anthropic().build().unwrap()).await.unwrap();
    session.run("Four.").await.unwrap();

    let bodies: Vec<_> = server.requests().iter().map(|request| request.body.to_string()).collect();
    let holding = |text| {
        (0..bodies.len()).filter(|number| bodies[*number].contains(text)).collect::<Vec<_>>()
    };
    assert_eq!(
        (holding("c2ln"), holding("Y2hhdA"), holding("One.")),
        (vec![1, 5], vec![3], (0..6).collect::<Vec<_>>())
    );
}

#[tokio::test]
async fn each_format_reports_cuts_errors_and_broken_streams() {
    let incomplete = json!({"type": "response.incomplete", "response": {"output": [item("Half")], "incomplete_details": {"reason": "max_output_tokens"}}});
    let server = Server::new([
        Response::events([incomplete]),
        Response::events([json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Fell."}}})]),
        Response::events([json!({"type": "response.output_text.delta", "delta": "Half"})]),
        Response::raw(200, json!({"status": "completed", "error": null, "output": [item("Whole.")]}).to_string()),
        blocks(json!([{"type": "text", "text": "Half"}]), "max_tokens"),
        Response::events([json!({"type": "error", "error": {"type": "overloaded_error", "message": "Fell."}})]),
        Response::events([json!({"type": "message_start", "message": {}})]),
        Response::raw(200, json!({"type": "message", "content": [{"type": "text", "text": "Whole."}], "stop_reason": "end_turn"}).to_string()),
    ]);
    for agent in [agent_on(server.openai().responses()), agent_on(server.anthropic())] {
        let session = agent.build().unwrap().spawn();
        let cut = session.run("Go.").await.unwrap();
        assert_eq!((cut.limit, &*cut.text), (Some(Limit::OutputTokens), "Half"));
        for kind in [ModelErrorKind::Unavailable, ModelErrorKind::Interrupted] {
            assert!(
                matches!(session.run("Go.").await, Err(Error::Model(error)) if error.kind() == kind)
            );
        }
        assert_eq!(session.run("Go.").await.unwrap().text, "Whole.");
    }
}

#[tokio::test]
async fn a_turn_that_began_without_thinking_goes_on_without_a_budget_for_it() {
    let server = Server::new([blocks(json!([use_block("probe")]), "tool_use"), text_block()]);
    start_run(agent_on(
        server
            .anthropic()
            .body_field("thinking", json!({"type": "enabled", "budget_tokens": 1024})),
    ))
    .await
    .unwrap();
    assert_eq!(
        server
            .requests()
            .iter()
            .map(|request| request.body.get("thinking").is_some())
            .collect::<Vec<_>>(),
        [true, false]
    );
}
