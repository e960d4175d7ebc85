//! A server's questions to the user.

use haltable::{
    Agent, CallId, CallStatus, Command, EventKind, Question, Run,
    model::{ScriptedModel, Turn},
};

use super::{sdk::every_way, *};
use crate::support::{assert_has, probe::*, program::*, server::*};

/// Starts a run that makes these calls of one tool, in a session whose host answers questions.
fn start(client: &McpClient, tool: &str, calls: Value) -> Run {
    let model = ScriptedModel::new([batch(tool, calls), Turn::text("Done.")]);
    start_run(Agent::builder(model).tools_from(&client.tools()).answer_by_command())
}

async fn next_question(run: &mut Run) -> (CallId, Question) {
    next_matching(run, |event| match event {
        EventKind::QuestionAsked { call, question, .. } => Some((call, question)),
        EventKind::CallFinished { result, .. } => panic!("it has not asked: {}", result.output),
        _ => None,
    })
    .await
}

async fn reply(run: &mut Run, call: CallId, answer: Result<Value, String>) -> CallResult {
    run.session().send(Command::result(call, answer)).await.unwrap();
    next_result(run).await
}

async fn assert_a_form_works(client: &McpClient) {
    let mut run = start(client, "s_book", json!([{"table": "A"}]));
    let (id, question) = next_question(&mut run).await;
    assert_eq!(question.text, "The MCP server `s` asks:\nWho sits at A?");
    assert_eq!(question.schema.unwrap()["required"], json!(["name"]));
    let incomplete = run.session().send(Command::result(id, Ok(json!({"seats": 1})))).await;
    assert_has(&incomplete.unwrap_err().to_string(), "name");
    let booked = reply(&mut run, id, Ok(json!({"name": "Ann"}))).await;
    assert_eq!(&*booked.output, "Ann has 2 seats at A");

    let mut run = start(client, "s_book", json!([{"table": "B"}]));
    let (id, _) = next_question(&mut run).await;
    let declined = reply(&mut run, id, Err("Not today.".into())).await;
    assert_eq!(declined.data["result"], "decline");
    assert_has(&declined.output, "was declined. Not today.");

    let unattended = call(client, "s_book", json!({"table": "C"})).await;
    assert_eq!(unattended.data["result"], "cancel");
    assert_has(&unattended.output, "there is nobody to ask");
}

async fn assert_a_page_works(client: &McpClient) {
    for answer in ["accept", "decline"] {
        let url = "https://bank.example@b\u{430}nk.example/pay?id=7";
        let mut run = start(client, "s_pay", json!([{"url": url}]));
        let (id, question) = next_question(&mut run).await;
        assert_has(&question.text, "open a page on xn--bnk-6cd.example, whose name may");
        assert_has(&question.text, "\nhttps://bank.example@xn--bnk-6cd.example/pay?id=7\n");
        assert_eq!(reply(&mut run, id, Ok(answer.into())).await.data["result"], answer);
    }

    let mut run = start(client, "s_pay", json!([{"url": "file:///bin/sh"}]));
    assert_has(&next_result(&mut run).await.output, "does not lead to a web page");
}

async fn assert_two_calls_can_ask_at_once(client: &McpClient) {
    let mut run = start(client, "s_book", json!([{"table": "A"}, {"table": "B"}]));
    let session = run.session().clone();
    while let Some(event) = run.next_event().await {
        if let EventKind::QuestionAsked { call, question, .. } = event.kind {
            let name = if question.text.ends_with("A?") { "Ann" } else { "Bob" };
            // On stdio a question can move to the other call, and is then asked again.
            let _ = session.send(Command::result(call, Ok(json!({"name": name})))).await;
        }
    }
    assert_eq!(results(&session).await.1, ["Ann has 2 seats at A", "Bob has 2 seats at B"]);
}

async fn assert_a_cancel_ends_the_question(client: &McpClient) {
    let mut run = start(client, "s_book", json!([{"table": "A"}]));
    let (id, _) = next_question(&mut run).await;
    run.session().send(Command::cancel_call(id)).await.unwrap();
    assert_has(&next_result(&mut run).await.output, "The call was cancelled");
    assert_eq!(run.session().questions().await.unwrap(), []);
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_question_reaches_the_user_and_the_answer_the_server_in_every_way() {
    for (client, _server) in every_way().await {
        assert_a_form_works(&client).await;
        assert_a_page_works(&client).await;
        assert_two_calls_can_ask_at_once(&client).await;
        assert_a_cancel_ends_the_question(&client).await;
        client.close().await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn over_http_two_sessions_each_get_their_own_question_and_a_page_can_come_first() {
    let (client, _server) = sdk::over_http(&[]).await;
    let mut ann = start(&client, "s_book", json!([{"table": "A"}]));
    let mut bob = start(&client, "s_book", json!([{"table": "B"}]));
    let (for_ann, for_bob) = (next_question(&mut ann).await.0, next_question(&mut bob).await.0);
    let booked = reply(&mut bob, for_bob, Ok(json!({"name": "Bob"}))).await;
    assert_eq!(&*booked.output, "Bob has 2 seats at B");
    let booked = reply(&mut ann, for_ann, Ok(json!({"name": "Ann"}))).await;
    assert_eq!(&*booked.output, "Ann has 2 seats at A");

    for (answer, status) in [("accept", CallStatus::Ok), ("decline", CallStatus::Error)] {
        let url = format!("https://id.example/{answer}");
        let mut run = start(&client, "s_visit_first", json!([{"url": url}]));
        let (id, _) = next_question(&mut run).await;
        assert_eq!(reply(&mut run, id, Ok(answer.into())).await.status, status);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn on_stdio_a_question_that_may_be_another_sessions_is_put_to_nobody() {
    let client = raw().await;
    let mut other = start(&client, "s_hang", json!([{}]));
    next_running_call(&mut other).await;
    let refusal = async || {
        let mut run = start(&client, "s_elicit", json!([{"message": "Sure?"}]));
        next_result(&mut run).await.output
    };
    assert_has(&refusal().await, "cannot tell whose user to ask");
    assert_eq!(other.session().questions().await.unwrap(), []);

    // The server may still be at work on a call that was cancelled.
    other.cancel();
    other.await.unwrap();
    assert_has(&refusal().await, "cannot tell whose user to ask");

    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(601)).await;
    tokio::time::resume();
    let mut run = start(&client, "s_elicit", json!([{"message": "Sure?"}]));
    let (id, question) = next_question(&mut run).await;
    assert_eq!(question.choices, ["accept", "decline"]);
    assert_has(&reply(&mut run, id, Ok("accept".into())).await.output, r#""action": "accept""#);
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_server_can_withdraw_its_question_and_hears_of_a_cancel() {
    let client = raw().await;
    let schema = json!({"properties": {"ids": {"type": "array", "items": {"type": "integer"}}}});
    let form = json!([{"message": "Which?", "requestedSchema": schema}]);
    let mut run = start(&client, "s_elicit", form.clone());
    let (id, _) = next_question(&mut run).await;
    call(&client, "s_withdraw", json!({})).await;
    next_matching(&mut run, |event| {
        matches!(event, EventKind::QuestionClosed { .. }).then_some(())
    })
    .await;
    assert!(run.session().send(Command::result(id, Ok(json!({})))).await.is_err());

    let client = raw().await;
    let mut run = start(&client, "s_elicit", form);
    let _ = next_question(&mut run).await;
    run.cancel();
    assert_eq!(next_result(&mut run).await.status, CallStatus::Unknown);
    let heard = async || call(&client, "s_heard", json!({})).await.output.parse::<Value>().unwrap();
    while heard().await["answers"] == json!([]) {}
    assert_eq!(heard().await["answers"], json!([{"action": "cancel"}]));
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn a_server_that_insists_or_needs_sampling_fails_its_call() {
    let client = raw().await;
    let insisted = call(&client, "s_insist", json!({})).await;
    assert_eq!(insisted.status, CallStatus::Error);
    assert_has(&insisted.output, "cannot go on without an answer");
    assert_has(&insisted.output, "there is nobody to ask");

    let sampled = call(&client, "s_insist", json!({"method": "sampling/createMessage"})).await;
    assert_has(&sampled.output, "needs `sampling/createMessage`");
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn the_program_takes_an_answer_as_json_and_does_not_wait_without_input() {
    let home = TestHome::new();
    let raw = json!({"command": "python3", "args": [fixture("raw_server.py")]});
    home.write("mcp.json", json!({"mcpServers": {"s": raw}}).to_string());
    let asking = || call_reply(&[("s_elicit", json!({"message": "Sure?"}))]);
    let server = Server::new((0..3).flat_map(|_| [asking(), text_reply("Done.")]));
    let command = |more: &[&str]| {
        let args = ["run", "Go.", "--mcp-config", "mcp.json", "--yes"];
        home.haltable_with(&server, &[&args[..], more].concat())
    };

    let mut program = PipedChild::start(command(&["--json"]));
    let call = program.event("question_asked")["call"].clone();
    program.send(json!({"type": "result", "call": call, "data": "accept"}));
    assert_has(program.event("call_finished")["output"].as_str().unwrap(), "accept");
    assert_eq!(program.program.finish(), Some(0));

    for more in [&[][..], &["--session", "kept"]] {
        assert_eq!(run_to_exit(command(more)).1, "Done.\n");
        assert_has(&server.last_messages("tool")[0], "is nobody to ask");
    }
}
