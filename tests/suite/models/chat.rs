//! Chat Completions against a server.

use haltable::{
    Error, EventKind, Limit, Outcome, RunStatus,
    model::{ModelErrorKind, OpenAi},
};
use serde_json::{Value, json};

use crate::support::{KEY, assert_has, probe::*, server::*};

async fn outcome(response: Response) -> Result<Outcome, Error> {
    start_run(agent_on(Server::new([response]).openai())).await
}

#[tokio::test]
async fn a_round_trip_pairs_calls_with_results_and_adds_up_usage() {
    let server = Server::new([
        call_reply(&[("probe", json!({"name": "a"})), ("no such", json!("{"))]),
        text_reply("Grüße, 世界"),
    ]);
    let outcome = start_run(agent_on(server.openai()).instructions("Be brief.")).await.unwrap();
    assert_eq!(
        (&*outcome.text, outcome.usage.input_tokens, outcome.usage.output_tokens),
        ("Grüße, 世界", 20, 4)
    );

    let request = &server.requests()[1];
    assert_has(&request.head, "post /v1/chat/completions");
    assert_has(&request.head, &format!("authorization: bearer {KEY}"));
    let messages = &request.body["messages"];
    let first = &messages[2]["tool_calls"][0];
    let second = &messages[2]["tool_calls"][1];
    assert_eq!(messages[0], json!({"role": "system", "content": "Be brief."}));
    assert_eq!(messages[3], json!({"role": "tool", "tool_call_id": first["id"], "content": "a"}));
    assert_eq!(second["function"], json!({"name": "invalid_tool_name", "arguments": "{}"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_closes_the_connection() {
    let server =
        Server::new([Response::events([delta(json!({"content": "Once"}))]).then(End::Hold)]);
    let mut run = start_run(agent_on(server.openai()));
    next_matching(&mut run, |event| matches!(event, EventKind::TextDelta { .. }).then_some(()))
        .await;
    let session = run.session().clone();
    session.cancel();
    assert_eq!(run.await.unwrap().status, RunStatus::Cancelled);
    server.wait_for_hang_up();
}

#[tokio::test]
async fn failures_have_a_kind_and_the_providers_words_without_the_key() {
    let half = || Response::events([delta(json!({"content": "Half"}))]);
    for (response, kind, words) in [
        (
            error_reply(401, &format!("{KEY} was\nrevoked")),
            ModelErrorKind::Unauthorized,
            "[key] was revoked",
        ),
        (error_reply(404, "no model m"), ModelErrorKind::Rejected, "no model m"),
        (
            Response::raw(200, "<html>Sign in</html>"),
            ModelErrorKind::Malformed,
            "check the base URL",
        ),
        (
            Response::events([json!({"unrelated": 1}), done()]),
            ModelErrorKind::Malformed,
            "check the base URL and the wire format",
        ),
        (Response::raw(200, "data: {\"choices\n\n"), ModelErrorKind::Malformed, "no valid JSON"),
        (
            Response::raw(200, format!("data: {}", "x".repeat(17 << 20))),
            ModelErrorKind::Malformed,
            "limit of 16 MiB",
        ),
        (
            Response::raw(200, format!(":{}\n", "x".repeat(1 << 20)).repeat(65)),
            ModelErrorKind::Malformed,
            "limit of 64 MiB",
        ),
        (error_reply(429, "Slow down."), ModelErrorKind::Unavailable, "Slow down."),
        (
            error_reply(503, "Gone.").header("x-should-retry", "false"),
            ModelErrorKind::Rejected,
            "Gone.",
        ),
        (
            Response::raw(429, r#"{"error": {"message": "Pay.", "code": "insufficient_quota"}}"#),
            ModelErrorKind::Rejected,
            "Pay.",
        ),
        (
            Response::raw(400, r#"[{"error": {"message": "The input token count (9) exceeds"}}]"#),
            ModelErrorKind::ContextExceeded,
            "(9) exceeds",
        ),
        (
            Response::events([json!({"error": {"message": "Fell.", "code": "502"}})]),
            ModelErrorKind::Unavailable,
            "Fell.",
        ),
        (
            Response::events([
                delta(json!({"content": "x"})),
                json!({"error": {"message": "Bad.", "code": 400}}),
            ]),
            ModelErrorKind::Rejected,
            "Bad.",
        ),
        (
            Response::raw(200, "event: error\ndata: It broke.\n\n"),
            ModelErrorKind::Unavailable,
            "It broke.",
        ),
        (
            Response::events([finish("content_filter"), done()]),
            ModelErrorKind::Rejected,
            "content filter",
        ),
        (
            Response::events([finish("content_filter: RECITATION"), done()]),
            ModelErrorKind::Rejected,
            "RECITATION",
        ),
        (error_reply(498, "No capacity."), ModelErrorKind::Unavailable, "No capacity."),
        (
            Response::raw(
                422,
                r#"{"detail": [{"msg": "Extra field.", "input": "What is a context window?"}]}"#,
            ),
            ModelErrorKind::Rejected,
            "Extra field.",
        ),
        (half(), ModelErrorKind::Interrupted, "broke off"),
        (half().then(End::Drop), ModelErrorKind::Interrupted, "broke off"),
    ] {
        let Err(Error::Model(error)) = outcome(response).await else {
            panic!("no error for {words}")
        };
        assert_eq!(error.kind(), kind);
        assert_has(&error.to_string(), words);
    }
}

#[test]
fn settings_that_cannot_work_are_refused_without_being_quoted() {
    let local = || OpenAi::builder("m").base_url("http://127.0.0.1/v1");
    for (model, words) in [
        (OpenAi::builder("m"), "set OPENAI_API_KEY"),
        (local().api_key("secret\nkey"), "line break"),
        (local().base_url("localhost:80/secret"), "not an http or https URL"),
        (local().base_url("http://me:secret@127.0.0.1/v1"), "credentials"),
    ] {
        let error = model.build().unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn calls_are_put_together_however_they_are_numbered_and_split() {
    let piece = |index: Value, id: Value, name: Value, arguments: Value| {
        fragment(
            json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}}),
        )
    };
    let open = |index: Value, id: &str, arguments: &str| {
        piece(index, id.into(), "probe".into(), arguments.into())
    };
    let more =
        |index: Value, arguments: &str| piece(index, Value::Null, Value::Null, arguments.into());
    let a = r#"{"name":"a"}"#;
    let b = r#"{"name":"b"}"#;
    let none = || Value::Null;
    let streams = [
        ("no index", vec![open(none(), "1", a), open(none(), "2", b)]),
        (
            "one index",
            vec![open(0.into(), "1", a), open(0.into(), "2", &b[..4]), more(0.into(), &b[4..])],
        ),
        ("no index or id", vec![open(none(), "", a), open(none(), "", b)]),
        ("one id", vec![open(0.into(), "1", a), open(1.into(), "1", b)]),
        (
            "interleaved",
            vec![
                open(0.into(), "", &a[..4]),
                open(1.into(), "", &b[..4]),
                more(0.into(), &a[4..]),
                more(1.into(), &b[4..]),
            ],
        ),
        (
            "repeated names",
            vec![
                open(0.into(), "1", &a[..4]),
                open(0.into(), "1", &a[4..]),
                open(0.into(), "1", a),
                open(1.into(), "2", b),
            ],
        ),
        (
            "sent again",
            vec![
                open(0.into(), "1", a),
                open(0.into(), "", r#"{"name": "a"}"#),
                open(1.into(), "2", b),
            ],
        ),
        (
            "a rising index",
            vec![open(0.into(), "1", &a[..4]), more(1.into(), &a[4..]), open(2.into(), "2", b)],
        ),
        (
            "a late name",
            vec![
                piece(0.into(), "1".into(), none(), none()),
                open(0.into(), "", a),
                open(1.into(), "2", b),
            ],
        ),
        (
            "objects",
            vec![
                piece(0.into(), "1".into(), "probe".into(), json!({"name": "a"})),
                open(1.into(), "2", "{}"),
                more(1.into(), b),
            ],
        ),
    ];
    for (shape, fragments) in streams {
        let server = Server::new([
            Response::events(fragments.into_iter().chain([finish("stop"), done()])),
            text_reply("Done."),
        ]);
        assert_eq!(results_of(agent_on(server.openai())).await.1, ["a", "b"], "{shape}");
    }
}

#[tokio::test]
async fn an_answer_is_read_whatever_surrounds_it() {
    let text = || delta(json!({"content": "Whole.", "tool_calls": null, "role": 7}));
    let parts = json!([{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "reference"}, {"type": "text", "text": "Whole."}]);
    let filter = json!({"choices": [{"content_filter_results": {}}], "error": null});
    for response in [
        Response::events([text(), finish("stop")]),
        Response::events([text(), finish("stop")]).then(End::Drop),
        Response::events([text(), finish("stop"), done()]).then(End::Hold),
        Response::events([json!({"choices": [], "id": ""}), text(), filter, finish("eos"), done()]),
        Response::events([delta(json!({"content": parts})), finish("stop"), done()]),
        Response::raw(
            200,
            format!(
                "{:#}",
                json!({"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]})
            ),
        ),
    ] {
        assert_eq!(outcome(response).await.unwrap().text, "Whole.");
    }
    let (events, end) = collect_events(start_run(agent_on(
        Server::new([Response::events([text(), done()])]).openai(),
    )))
    .await;
    assert_eq!(end.unwrap().text, "Whole.");
    assert_has(
        event_fields(&events, "warning", "message")[0].as_str().unwrap(),
        "no finish reason",
    );
}

#[tokio::test]
async fn the_last_count_stands_and_reasoning_is_part_of_the_output() {
    let details = json!({"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 19, "prompt_tokens_details": {"cached_tokens": 4}});
    let usage =
        outcome(Response::events([usage(9, 1), finish("stop"), json!({"usage": details}), done()]))
            .await
            .unwrap()
            .usage;
    assert_eq!(
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens],
        [9, 4, 10, 7]
    );
}

#[tokio::test]
async fn a_cut_is_recognised_with_or_without_its_reason() {
    let cut = fragment(json!({"function": {"name": "probe", "arguments": "{\"name\": \"ab"}}));
    let server = Server::new([
        Response::events([cut, finish("tool_calls"), usage(5, 20), done()]),
        Response::events([delta(json!({"content": "Half"})), finish("length"), done()]),
    ]);
    let outcome = start_run(agent_on(server.openai().max_output_tokens(20))).await.unwrap();
    assert_has(&server.last_messages("tool")[0], "reached the output token limit");
    assert_eq!((outcome.limit, &*outcome.text), (Some(Limit::OutputTokens), "Half"));
}

#[tokio::test]
async fn a_server_that_counts_too_few_tokens_gets_a_warning_with_the_remedy() {
    for (counted, warnings) in [(2048, 1), (9000, 0)] {
        let server = Server::new([Response::events([finish("stop"), usage(counted, 1), done()])]);
        let (events, _) = collect_events(
            agent_on(server.openai()).build().unwrap().spawn().run("many words ".repeat(4000)),
        )
        .await;
        let found = event_fields(&events, "warning", "message");
        assert_eq!(
            found
                .iter()
                .filter(|message| message.to_string().contains("OLLAMA_CONTEXT_LENGTH"))
                .count(),
            warnings
        );
    }
}

#[tokio::test]
async fn a_finished_reply_on_a_socket_that_stays_open_is_no_stall_and_half_a_character_no_failure()
{
    let half = json!(r#"{"choices": [{"delta": {"content": "Whole \ud83d\ude00\ud83e"}}]}"#);
    let server = Server::new([Response::events([half, finish("stop")]).then(End::Hold)]);
    let model = haltable::model::DynModel::new(server.openai().build().unwrap())
        .stall_timeout(std::time::Duration::from_secs(4));
    assert_eq!(start_run(haltable::Agent::builder(model)).await.unwrap().text, "Whole 😀\u{fffd}");
}

#[tokio::test]
async fn a_header_replaces_the_usual_one_of_its_name() {
    let server = Server::new([text_reply("Done.")]);
    let model = server.openai().header("content-type", "application/json; charset=utf-8");
    start_run(agent_on(model)).await.unwrap();

    let head = server.requests().remove(0).head;
    assert_eq!(head.matches("content-type:").count(), 1, "{head}");
    assert_has(&head, "charset=utf-8");
}

#[tokio::test]
async fn an_event_that_is_nested_too_deeply_is_an_error_under_any_key() {
    for key in ["other", "input", "arguments"] {
        let event = format!(r#"{{"{key}":["#).repeat(20_000) + &"]}".repeat(20_000);
        let Err(Error::Model(error)) = outcome(Response::events([json!(event)])).await else {
            panic!("no error under {key}")
        };
        assert_eq!(error.kind(), ModelErrorKind::Malformed);
    }
}
