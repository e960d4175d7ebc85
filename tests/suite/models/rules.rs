//! Requests keep to the rules for which providers are known to refuse them.

use haltable::{
    CallStatus, Image,
    model::{Dialect, Message, Model, Part, Reply, Request, Role, ToolChoice, ToolResult},
};
use serde_json::{Value, json};

use super::{
    exchange::*,
    formats::{blocks, item, items, text_block, use_block},
};
use crate::support::{PNG, assert_has, probe::*, server::*};

/// A server whose every reply has a call, and thinking that is signed with the reply's number.
fn signing_server() -> Server {
    let mut number = 0;
    Server::from_fn(move |body| {
        number += 1;
        let signature = format!("signed-{number}");
        Some(if body.get("max_tokens").is_some() {
            let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": signature});
            blocks(json!([thinking, use_block("a")]), "tool_use")
        } else {
            let detail = json!({"type": "reasoning.text", "text": "Hm.", "signature": signature});
            let call = fragment(json!({"id": number.to_string(), "function": {"name": "a"}}));
            Response::events([delta(json!({"reasoning_details": [detail]})), call, finish("stop")])
        })
    })
}

fn signatures_sent(server: &Server) -> Vec<usize> {
    let body = last_body(server).to_string();
    (1..10).filter(|number| body.contains(&format!("signed-{number}"))).collect()
}

/// Makes a request for each pair of instructions and a tool, and returns the signatures in each.
async fn signatures(server: &Server, model: impl Model, steps: &[(&str, &str)]) -> Value {
    let mut messages = vec![Message::user("Go.")];
    let mut sent = Vec::new();
    for (instructions, name) in steps {
        let tools = [tool(name, json!({"type": "object"}))];
        let request = Request::new(&messages).with_instructions(instructions).with_tools(&tools);
        let (reply, _) = respond(&model, request).await;
        append(&mut messages, &reply);
        sent.push(signatures_sent(server));
    }
    json!(sent)
}

#[tokio::test]
async fn thinking_goes_back_only_under_its_own_instructions_and_tools_and_without_a_gap() {
    let steps =
        [("A", "a"), ("A", "a"), ("B", "a"), ("B", "a"), ("A", "a"), ("A", "a"), ("A", "b")];
    let expected = json!([[], [1], [], [3], [], [5], []]);

    let server = signing_server();
    let claude = anthropic_named(&server, "claude-opus-5-5").build().unwrap();
    assert_eq!(signatures(&server, claude, &steps).await, expected);

    let server = signing_server();
    let routed = openai_named(&server, "anthropic/claude-opus-5.5").build().unwrap();
    assert_eq!(signatures(&server, routed, &steps).await, expected);

    for name in ["claude-sonnet-4-5", "deepseek-reasoner"] {
        let server = signing_server();
        let model = anthropic_named(&server, name).build().unwrap();
        assert_eq!(signatures(&server, model, &steps[1..3]).await, json!([[], [1]]), "{name}");
    }
}

#[tokio::test]
async fn stored_thinking_goes_back_only_if_its_instructions_and_tools_are_on_record() {
    let server = signing_server();
    let mut messages = vec![Message::user("Go.")];
    append(&mut messages, &ask(server.anthropic()).await.0);
    let model = server.anthropic().build().unwrap();

    let mut stored = json!(messages);
    for expected in [vec![1], vec![]] {
        let loaded: Vec<Message> = serde_json::from_value(stored.clone()).unwrap();
        let _ = respond(&model, Request::new(&loaded)).await;
        assert_eq!(signatures_sent(&server), expected);
        stored[1]["parts"][1]["opaque"].as_object_mut().unwrap().remove("setup");
    }
}

#[tokio::test]
async fn the_images_of_a_failed_call_follow_all_the_results() {
    let calls = Reply::new().with_call("a", json!({})).with_call("a", json!({}));
    let reply = Message::new(Role::Assistant, calls.parts());
    let mut messages = vec![Message::user("Go."), reply.clone()];
    for (call, status) in reply.calls().zip([CallStatus::Unknown, CallStatus::Ok]) {
        let result = Part::Result(ToolResult::new(call.id, status, "Look."));
        messages.push(Message::new(Role::Tool, [result, Part::Image(Image::new(PNG).unwrap())]));
    }

    let server = Server::new([text_block()]);
    let _ = respond(&server.anthropic().build().unwrap(), Request::new(&messages)).await;
    let content = &last_body(&server)["messages"][2]["content"];
    let types = |blocks: &Value| -> Vec<Value> {
        blocks.as_array().unwrap().iter().map(|block| block["type"].clone()).collect()
    };
    assert_eq!(types(content), ["tool_result", "tool_result", "text", "image"]);
    assert_eq!(types(&content[0]["content"]), ["text"]);
    assert_eq!(types(&content[1]["content"]), ["text", "image"]);
    assert_has(content[2]["text"].as_str().unwrap(), content[0]["tool_use_id"].as_str().unwrap());
}

/// Fills in every property of a schema, as a model would.
fn filled(schema: &Value) -> Value {
    match schema["properties"].as_object() {
        Some(properties) => {
            properties.iter().map(|(name, property)| (name.clone(), filled(property))).collect()
        }
        None => json!(1),
    }
}

#[tokio::test]
async fn refused_names_are_replaced_on_the_wire_and_nowhere_else() {
    let inner = json!({"type": "object", "properties": {"a[]": {}, "2-b": {}}});
    let properties = json!({"t<": {}, "t>": {}, "t_": {}, "größe": inner, "x".repeat(65): {}});
    let schema = json!({"type": "object", "properties": properties, "required": ["t<"]});
    let tools = [tool("1st", schema.clone()), tool("_1st", json!({"type": "object"}))];
    let choice = ToolChoice::Tool("1st".into());

    for (name, punctuation) in [("anthropic/claude-opus-5", "_.-"), ("gemini-3-pro", "_")] {
        let server = Server::from_fn(|body| {
            let function = &body["tools"][0]["function"];
            Some(call_reply(&[(function["name"].as_str()?, filled(&function["parameters"]))]))
        });
        let model = openai_named(&server, name).build().unwrap();
        let mut messages = vec![Message::user("Go.")];
        for _ in 0..2 {
            let request = Request::new(&messages).with_tools(&tools).with_tool_choice(&choice);
            let (reply, _) = respond(&model, request).await;
            let [Part::Call(call)] = reply.parts() else { panic!("{reply:?}") };
            assert_eq!((&*call.tool, &*call.arguments), ("1st", &filled(&schema)));
            append(&mut messages, &reply);
        }

        let body = last_body(&server);
        let function = &body["tools"][0]["function"];
        let arguments = filled(&function["parameters"]);
        let outer = arguments.as_object().unwrap();
        let nested = outer.values().filter_map(Value::as_object).flatten();
        for (key, _) in outer.iter().chain(nested) {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
            assert!(key.len() <= 64 && key.chars().all(is_allowed), "{key}");
        }
        assert_eq!(&function["parameters"]["required"][0], outer.keys().next().unwrap());
        assert_eq!(function["name"] == "1st", name.contains("claude"));
        assert_ne!(function["name"], "_1st");
        assert_eq!(body["tool_choice"]["function"]["name"], function["name"]);
        assert_eq!(
            body["messages"][1]["tool_calls"][0]["function"],
            json!({"name": function["name"], "arguments": arguments.to_string()})
        );
    }
}

async fn sent_schema(name: &str, dialect: Dialect, schema: &Value) -> Value {
    let server = Server::new([text_reply("Done.")]);
    let model = openai_named(&server, name).dialect(dialect).build().unwrap();
    let tools = [tool("a", schema.clone())];
    let _ = respond(&model, Request::new(&[Message::user("Go.")]).with_tools(&tools)).await;
    last_body(&server)["tools"][0]["function"]["parameters"].take()
}

#[tokio::test]
async fn a_reference_follows_a_renamed_property() {
    let properties = json!({"a/b c": {"type": "string"}, "d": {"$ref": "#/properties/a~1b%20c"}});
    let schema = json!({"type": "object", "properties": properties});
    let sent = sent_schema("claude", Dialect::Generic, &schema).await;
    let reference = sent["properties"]["d"]["$ref"].as_str().unwrap();
    assert_eq!(
        sent.pointer(&reference[1..]),
        Some(&json!({"type": "string", "description": "Stands for `a/b c`."}))
    );
}

#[tokio::test]
async fn the_forms_of_old_drafts_are_sent_in_todays() {
    let [number, text] = ["number", "string"].map(|name| json!({"type": name}));
    let mut schema = json!({"type": "object", "properties": {
        "pair": {"type": "array", "items": [number, text], "additionalItems": false},
        "second": {"$ref": "#/properties/pair/items/1"},
        "size": {"minimum": 0, "exclusiveMinimum": true, "maximum": 9, "exclusiveMaximum": false},
    }});
    let portable = json!({"type": "object", "properties": {
        "pair": {"type": "array", "prefixItems": [number, text], "items": {}, "maxItems": 2},
        "second": {"$ref": "#/properties/pair/prefixItems/1"},
        "size": {"exclusiveMinimum": 0, "maximum": 9},
    }});
    let gemini = json!({"type": "object", "properties": {
        "pair": {"type": "array", "items": {"anyOf": [number, text]}, "maxItems": 2},
        "second": text,
        "size": {"maximum": 9},
    }});

    // The schema names its draft only in the second round.
    for _ in 0..2 {
        assert_eq!(sent_schema("m", Dialect::OpenAi, &schema).await, portable);
        assert_eq!(sent_schema("m", Dialect::Gemini, &schema).await, gemini);
        schema["$schema"] = "http://json-schema.org/draft-04/schema#".into();
    }
}

fn budget(tokens: u64) -> Value {
    json!({"type": "enabled", "budget_tokens": tokens})
}

#[tokio::test]
async fn the_output_limit_is_above_the_thinking_budget() {
    let server = Server::new([text_block()]);
    let model = server.anthropic().body_field("thinking", budget(32_000));
    let error = model.clone().max_output_tokens(32_000).build().unwrap_err();
    assert_has(&error.to_string(), "lower the budget, or raise the limit");

    let _ = ask(model).await;
    assert_eq!(last_body(&server)["max_tokens"], 36_000);
}

#[tokio::test]
async fn a_forced_call_gives_way_to_a_thinking_budget_with_a_warning() {
    let server = Server::new([text_block()]);
    let agent = agent_on(server.anthropic().body_field("thinking", budget(2000)));
    let (events, _) = collect_events(start_run(agent.tool_choice(ToolChoice::Required))).await;

    let body = last_body(&server);
    assert_eq!((&body["thinking"], body.get("tool_choice")), (&budget(2000), None));
    assert_has(&event_fields(&events, "warning", "message")[0].to_string(), "thinking budget");
}

#[tokio::test]
async fn kimi_gets_ids_that_name_the_tool_and_count_the_calls() {
    let mut messages = vec![Message::user("Go.")];
    append(&mut messages, &Reply::new().with_call("a", json!({})));
    append(&mut messages, &Reply::new().with_call("b", json!({})).with_call("a", json!({})));
    let compacted = [&messages[..1], &messages[3..]].concat();

    let [chat, responses] = [text_reply("Done."), items(json!([item("Done.")]))];
    let server = Server::new([chat, text_reply("Done."), responses, text_block()]);
    let kimi = openai_named(&server, "moonshotai/Kimi-K2");
    let model = kimi.clone().build().unwrap();
    let _ = respond(&model, Request::new(&messages)).await;
    let _ = respond(&model, Request::new(&compacted)).await;
    let _ = respond(&kimi.responses().build().unwrap(), Request::new(&messages)).await;
    let model = anthropic_named(&server, "kimi-k2").build().unwrap();
    let _ = respond(&model, Request::new(&messages)).await;

    let whole = ["a:0", "b:1", "a:2"].as_slice();
    for (request, ids) in server.requests().iter().zip([whole, &["b:0", "a:1"], whole, whole]) {
        let body = request.body.to_string();
        for id in ids {
            assert_eq!(body.matches(&format!("\"functions.{id}\"")).count(), 2, "{id} in {body}");
        }
    }
}

#[tokio::test]
async fn summaries_are_asked_for_unless_a_model_refuses() {
    let summarized = json!({"type": "adaptive", "display": "summarized"});
    for (name, thinking) in [("claude-opus-5-5", summarized), ("claude-haiku-4-5", Value::Null)] {
        let server = Server::new([text_block()]);
        let _ = ask(anthropic_named(&server, name)).await;
        assert_eq!(last_body(&server)["thinking"], thinking);
    }

    for field in ["reasoning.summary", "reasoning"] {
        let refusal = format!("Unsupported parameter: '{field}' is not supported with this model.");
        let server = Server::new([error_reply(400, &refusal), items(json!([item("Done.")]))]);
        start_run(agent_on(server.openai().responses())).await.unwrap();
        let sent = server.requests().into_iter().map(|request| request.body["reasoning"].clone());
        assert_eq!(sent.collect::<Vec<_>>(), [json!({"summary": "auto"}), Value::Null]);
    }
}

#[tokio::test]
async fn openrouter_is_asked_to_cache_for_claude_alone() {
    for (name, is_asked) in [("anthropic/claude-sonnet-5", true), ("openai/gpt-5", false)] {
        let server = Server::new([text_reply("Done.")]);
        let _ = ask(openai_named(&server, name).dialect(Dialect::OpenRouter)).await;
        assert_eq!(last_body(&server)["cache_control"]["type"] == "ephemeral", is_asked);
    }
}
