//! Refusals whose words pick the repair.

use haltable::{Agent, DynTool, model::ToolChoice};

use super::*;
use crate::support::assert_has;

fn tool(name: &str) -> DynTool {
    probe().name(name).build().unwrap()
}

fn tool_names(body: &Value) -> Vec<&str> {
    let tools = body["tools"].as_array().unwrap().iter();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_field_of_haltables_is_dropped_for_good_and_one_of_the_users_never() {
    let server = refusing(|body| {
        let error = json!({"message": "Not with this model.", "param": "include"});
        body.get("include").map(|_| error_object(400, error))
    });
    let session = agent_on(server.openai().responses()).build().unwrap().spawn();
    let first = prompt(&server, &session, "One.").await;
    assert_eq!((first.tries.len(), &first.accepted()["store"]), (2, &json!(false)));
    assert_has(&first.warnings(), "without the field `include`");
    assert_eq!(prompt(&server, &session, "Two.").await.tries.len(), 1);

    // The session's repair does not apply to a field that the user has set since.
    let model = server.openai().responses().body_field("include", json!(["mine"]));
    session.set_model(model.build().unwrap()).await.unwrap();
    let refused = prompt(&server, &session, with_image(5)).await;
    assert_eq!((refused.tries.len(), refused.end.is_ok()), (1, false));
}

#[tokio::test]
async fn unknown_words_never_cost_a_field_a_tool_or_a_forced_call() {
    let server = refusing(|_| Some(error_reply(400, "No.")));
    let agent = agent_on(server.openai()).tool_choice(ToolChoice::Required);
    let prompted = prompt(&server, &agent.build().unwrap().spawn(), with_image(5)).await;

    assert_eq!(prompted.tries.len(), 3);
    for body in &prompted.tries {
        assert_eq!((tool_names(body), &body["tool_choice"]), (vec!["probe"], &json!("required")));
        assert!(body["stream_options"].is_object());
    }
}

#[tokio::test]
async fn a_refused_cache_marker_goes_from_the_tools_too() {
    let server = refusing(|body| {
        let words = "tools.0.cache_control: Extra inputs are not permitted";
        body.to_string().contains("cache_control").then(|| error_reply(400, words))
    });
    let session = agent_on(server.anthropic()).instructions("Be brief.").build().unwrap().spawn();
    let prompted = prompt(&server, &session, "Go.").await;
    assert_eq!(prompted.accepted()["tools"][0]["name"], "probe");
}

#[tokio::test]
async fn a_refused_tool_choice_is_left_to_the_model() {
    let server = refusing(|body| {
        body.get("tool_choice").map(|_| error_reply(400, "This tool_choice is not supported."))
    });
    let agent = agent_on(server.openai()).tool_choice(ToolChoice::Required);
    let prompted = prompt(&server, &agent.build().unwrap().spawn(), "Go.").await;
    assert_eq!(tool_names(prompted.accepted()), ["probe"]);
    assert_has(&prompted.warnings(), "without a forced tool choice");
}

#[tokio::test]
async fn each_tool_that_an_error_names_is_left_out() {
    let wordings: [fn(usize, &str) -> String; 3] = [
        |position, _| format!("tools.{position}.custom.input_schema: JSON schema is invalid"),
        |position, _| {
            format!("* Request.tools[0].function_declarations[{position}].parameters: no")
        },
        |_, name| format!("Invalid schema for function '{name}': not of type 'object'."),
    ];
    for words in wordings {
        let server = refusing(move |body| {
            let names = tool_names(body);
            let position = names.iter().position(|name| name.starts_with("bad"))?;
            Some(error_reply(400, &words(position, names[position])))
        });
        let agent = Agent::builder(server.openai().build().unwrap());
        let agent = agent.tool(tool("a")).tool(tool("bad_1")).tool(tool("bad_2")).tool(tool("c"));
        let session = agent.build().unwrap().spawn();

        let prompted = prompt(&server, &session, "Go.").await;
        assert_eq!((prompted.tries.len(), tool_names(prompted.accepted())), (3, vec!["a", "c"]));
        assert_has(&prompted.warnings(), "without the tool `bad_1`, and without the tool `bad_2`");
        assert_eq!(prompt(&server, &session, "More.").await.tries.len(), 1);
    }
}

#[tokio::test]
async fn a_model_without_vision_is_recognised_under_any_status() {
    for (status, words) in [
        (400, "messages[3]: unknown variant `image_url`, expected `text`"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: provide the mmproj"),
    ] {
        let server = refusing(move |body| {
            (!image_widths(body).is_empty()).then(|| error_reply(status, words))
        });
        let session = agent_on(server.openai()).build().unwrap().spawn();
        let prompted = prompt(&server, &session, with_image(3000)).await;
        assert_eq!((prompted.tries.len(), prompted.end.is_ok()), (2, true), "{words}");
    }
}

#[tokio::test]
async fn reasoning_that_cannot_be_verified_goes_at_once() {
    let server = refusing(|body| {
        let error = json!({"message": "It failed.", "code": "invalid_encrypted_content"});
        has_reasoning(body).then(|| error_object(400, error))
    });
    let session = agent_on(server.openai().responses()).build().unwrap().spawn();
    prompt(&server, &session, with_image(5)).await.accepted();
    let prompted = prompt(&server, &session, "Two.").await;
    assert_eq!((prompted.tries.len(), image_widths(prompted.accepted())), (2, vec![5]));
}

#[tokio::test]
async fn a_request_that_is_too_large_has_its_images_scaled_down_first() {
    let server =
        refusing(|body| image_widths(body).contains(&3000).then(|| Response::raw(413, "")));
    let session = agent_on(server.openai()).build().unwrap().spawn();
    assert_eq!(image_widths(prompt(&server, &session, with_image(3000)).await.accepted()), [1568]);
}

#[tokio::test]
async fn a_name_in_a_refused_schema_is_not_taken_for_a_field_or_a_quota() {
    for name in ["store", "usage_limit_reached", "content_filter"] {
        let words =
            format!("Invalid schema for function 'probe': In context=('{name}'), no items.");
        let server = refusing(move |body| body.get("tools").map(|_| error_reply(400, &words)));
        let session = agent_on(server.openai().responses()).build().unwrap().spawn();
        let prompted = prompt(&server, &session, "Go.").await;
        assert_eq!((prompted.tries.len(), &prompted.accepted()["store"]), (2, &json!(false)));
    }
}

#[tokio::test]
async fn only_haltables_own_limit_on_output_is_lowered() {
    let server = refusing(|body| {
        let words = format!("max_tokens: {} > 8192, which is the maximum", body["max_tokens"]);
        (body["max_tokens"].as_u64() > Some(8192)).then(|| error_reply(400, &words))
    });
    let session = agent_on(server.anthropic()).build().unwrap().spawn();
    assert_eq!(prompt(&server, &session, "Go.").await.accepted()["max_tokens"], 8192);

    let session = agent_on(server.anthropic().max_output_tokens(9000)).build().unwrap().spawn();
    assert!(prompt(&server, &session, "Go.").await.end.is_err());
}

#[tokio::test]
async fn an_error_about_one_image_does_not_blind_the_model() {
    for (status, words) in [
        (400, "This model does not support images of this size."),
        (500, "Failed to load image or audio file"),
    ] {
        let server = refusing(move |body| {
            image_widths(body).contains(&1).then(|| error_reply(status, words))
        });
        let session = agent_on(server.openai()).build().unwrap().spawn();
        prompt(&server, &session, with_image(1)).await.accepted();
        assert_eq!(image_widths(prompt(&server, &session, with_image(64)).await.accepted()), [64]);
    }
}

#[tokio::test]
async fn a_paused_turn_keeps_the_servers_call_when_reasoning_is_left_out() {
    let search = json!({"type": "server_tool_use", "id": "srv_1", "name": "search", "input": {}});
    let server = Server::new([
        signed_reply(&json!({"max_tokens": 1})),
        error_reply(400, "Invalid `signature` in `thinking` block"),
        claude_reply([search], "pause_turn"),
        claude_reply([json!({"type": "text", "text": "Found."})], "end_turn"),
    ]);
    let session = agent_on(server.anthropic()).build().unwrap().spawn();
    prompt(&server, &session, "One.").await.accepted();
    assert_has(&prompt(&server, &session, "Two.").await.accepted().to_string(), "srv_1");
}
