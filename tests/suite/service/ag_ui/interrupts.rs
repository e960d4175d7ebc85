//! Approvals and questions.

use std::time::Duration;

use haltable::{DynTool, ExecuteContext, SubAgent, ToolError, tool::Arguments};
use haltable_tools::ask::AskTool;

use super::*;
use crate::support::probe::delegate_to;

/// An agent whose model makes a call of each name that needs approval, and then says "Done.".
fn asking(names: &[&str]) -> (AgentBuilder, ScriptedModel, Log) {
    let calls = names.iter().map(|name| json!({"name": name})).collect();
    let (agent, model, log) = scripted([batch("probe", calls), Turn::text("Done.")]);
    (agent.rule(Rule::ask("probe")), model, log)
}

/// An agent whose one call asks twice while it runs.
fn cleaner() -> AgentBuilder {
    let handler = async |_: Arguments, cx: ExecuteContext| {
        cx.ask("Back up?").await?;
        cx.ask("Delete all?").await?;
        Ok::<_, ToolError>("Deleted.")
    };
    let (agent, ..) = scripted([Turn::call("clean", json!({})), Turn::text("Done.")]);
    agent.tool(DynTool::declare("clean", handler)).rule(Rule::allow("clean"))
}

fn cancelled(interrupt: &Value) -> Value {
    json!({"interruptId": interrupt["id"], "status": "cancelled"})
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn several_approvals_are_answered_at_once_after_a_restart() {
    let (store, (agent, model, log)) = (MemoryStore::default(), asking(&["a", "b", "c", "d"]));
    let (first, ann) = serve(&store, &agent).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say("Go.").await;
    let [a, b, c, d] = asked.interrupts() else { panic!("{}", asked.last()) };
    assert!(a["reason"] == "tool_call" && a["metadata"]["arguments"]["name"] == "a", "{a}");
    first.drain(TEST_TIMEOUT).await;

    page.client = serve(&store, &agent).await.1;
    assert_eq!(page.run().await.interrupts(), asked.interrupts());
    let body = page.body(json!([
        approved(a),
        resolved(b, json!({"approved": true, "editedArgs": {"name": "x"}})),
        resolved(c, json!({"approved": false, "reason": "Too dear."})),
        cancelled(d),
    ]));
    for _ in 0..2 {
        let events = page.send(&body).await;
        assert_eq!((events.statuses().len(), events.text().as_str()), (4, "Done."));
    }
    let mut done: Vec<_> = log.read().split(' ').map(String::from).collect();
    done.sort();
    assert_eq!(done, ["+a", "+x", "a", "x"]);
    assert_has(&told(&model, Role::Tool)[2], "Too dear.");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn nothing_but_a_fitting_entry_approves() {
    let (agent, _, log) = asking(&["a", "b"]);
    let mut page = FrontEnd::new(&start(agent).await);
    let asked = page.say("Go.").await;
    let [a, b] = asked.interrupts() else { panic!("{}", asked.last()) };

    for payload in [json!(null), json!("yes"), json!({"approved": true, "editArgs": {}})] {
        let entries = json!([approved(a), resolved(b, payload)]);
        assert_eq!(page.refused(entries).await.refusal(), (400, "invalid_request"));
    }
    assert_eq!(page.refused(json!([approved(a), cancelled(a)])).await.status, 400);
    page.answer(&a["toolCallId"], r#"{"approved": true}"#);
    let again = page.resume(json!([approved(&json!({"id": "other"}))])).await;
    assert_eq!((again.interrupts(), again.all("CUSTOM").len()), (asked.interrupts(), 1));
    assert_eq!(log.read(), "");

    let partly = page.resume(json!([approved(a)])).await;
    assert_eq!((partly.statuses(), partly.interrupts()), (vec!["ok"], &asked.interrupts()[1..]));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_answer_that_is_refused_after_another_was_taken_leaves_the_client_its_stream() {
    let (agent, ..) = asking(&["a", "b"]);
    let mut page = FrontEnd::new(&start(agent).await);
    let asked = page.say("Go.").await;
    let [a, b] = asked.interrupts() else { panic!("{}", asked.last()) };

    let invalid = resolved(b, json!({"approved": true, "editedArgs": {"seconds": "many"}}));
    let events = page.resume(json!([approved(a), invalid])).await;
    assert_eq!((events.statuses(), events.interrupts()), (vec!["ok"], &asked.interrupts()[1..]));
    assert_has(events.all("CUSTOM")[0]["value"]["message"].as_str().unwrap(), "not taken");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_new_message_leaves_an_interrupt_open_and_goes_with_its_answer() {
    let (store, (agent, model, log)) = (MemoryStore::default(), asking(&["a"]));
    let (first, ann) = serve(&store, &agent).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say("Go.").await;
    first.drain(TEST_TIMEOUT).await;

    page.client = serve(&store, &agent).await.1;
    assert_eq!(page.say("Wait.").await.interrupts(), asked.interrupts());
    let events = page.resume(json!([cancelled(&asked.interrupts()[0])])).await;
    assert_eq!((events.statuses(), events.outcome()), (vec!["denied"], "success"));
    assert_eq!(told(&model, Role::User), ["Go.", "Wait."]);
    assert_eq!(log.read(), "");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_approval_for_a_role_is_for_its_holder() {
    let (agent, _, log) = asking(&["a"]);
    let ann = start(agent.rule(Rule::ask("probe").role("manager"))).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say("Go.").await;
    let interrupt = &asked.interrupts()[0];
    assert_eq!(interrupt["metadata"]["roles"], json!(["manager"]));
    assert_eq!(page.refused(json!([approved(interrupt)])).await.refusal(), (403, "forbidden"));
    assert_eq!(log.read(), "");

    let approve = json!({"type": "approve", "call": interrupt["toolCallId"]});
    ann.of("mia").send(&asked.session(), approve).await;
    let events = page.resume(json!([cancelled(interrupt)])).await;
    assert_eq!((events.statuses(), events.text().as_str()), (vec!["ok"], "Done."));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_approval_that_has_expired_cannot_be_given() {
    let (agent, _, log) = asking(&["a"]);
    let ann = start(agent.approval_expiry(Duration::from_secs(2))).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say("Go.").await;
    let interrupt = &asked.interrupts()[0];
    assert!(interrupt["expiresAt"].as_str().unwrap().ends_with('Z'));

    ann.events(&asked.session(), "").await.event("run_finished").await;
    let events = page.resume(json!([approved(interrupt)])).await;
    assert_eq!((events.statuses(), events.all("CUSTOM").len()), (vec!["denied"], 1));
    assert_eq!(log.read(), "");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn the_stream_ends_only_when_the_other_calls_have() {
    let calls = json!([{"name": "a", "changes": true}, {"name": "b", "seconds": 1}]);
    let mut page = FrontEnd::new(&start(prober()).await);
    let asked = page.say(calls).await;
    assert_eq!((asked.interrupts().len(), page.texts("tool")), (1, vec!["b"]));
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_question_takes_only_a_fitting_answer() {
    let question = json!({"question": "Which size?", "choices": ["S", "L"]});
    let (agent, model, _) = scripted([Turn::call("ask_tool", question), Turn::text("Done.")]);
    let mut page = FrontEnd::new(&start(agent.tool(AskTool::new())).await);
    let asked = page.say("Go.").await;
    let interrupt = &asked.interrupts()[0];
    assert!(interrupt["reason"] == "input_required" && interrupt["message"] == "Which size?");
    assert_eq!(interrupt["responseSchema"]["enum"], json!(["S", "L"]));

    assert_eq!(page.refused(json!([resolved(interrupt, json!("M"))])).await.status, 422);
    assert_eq!(page.resume(json!([resolved(interrupt, json!("L"))])).await.text(), "Done.");
    assert_eq!(told(&model, Role::Tool), ["L"]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_answer_that_is_sent_again_does_not_approve_the_next_question() {
    let mut page = FrontEnd::new(&start(cleaner()).await);

    let first = json!([approved(&page.say("Go.").await.interrupts()[0])]);
    page.resume(first.clone()).await;
    let second = page.resume(first).await;
    assert_eq!(second.interrupts()[0]["message"], "Delete all?");
    assert_eq!(page.resume(json!([approved(&second.interrupts()[0])])).await.text(), "Done.");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_sub_agent_is_suspended_and_goes_on() {
    let helper =
        ScriptedModel::new([batch("probe", json!([{"changes": true}])), Turn::text("Did.")]);
    let helper = Agent::builder(helper).tool(probe()).build().unwrap();
    let (agent, ..) = scripted([delegate_to("helper"), Turn::text("Done.")]);
    let agent = agent.sub_agent(SubAgent::new("helper", "Helps.", helper));
    let mut page = FrontEnd::new(&start(agent).await);

    let asked = page.say("Go.").await;
    let (interrupt, suspended) = (&asked.interrupts()[0], asked.all("SUBAGENT_FINISHED")[0]);
    assert_eq!(
        suspended["outcome"],
        json!({"type": "suspended", "interruptIds": [interrupt["id"]]})
    );
    let events = page.resume(json!([approved(interrupt)])).await;
    assert_eq!(events.all("SUBAGENT_STARTED")[0]["subagentRunId"], interrupt["subagentRunId"]);
    assert_eq!(page.texts("assistant"), ["Did.", "Done."]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn an_approval_in_the_background_does_not_interrupt() {
    let (agent, ..) =
        scripted([batch("probe", json!([{}])), Turn::text("Asked."), Turn::text("Hi.")]);
    let ann = start(agent.rule(Rule::ask("probe").in_background())).await;
    let mut page = FrontEnd::new(&ann);
    let events = page.say("Go.").await;
    assert_eq!((events.outcome(), events.statuses().len()), ("success", 1));
    assert_eq!(page.say("Hello.").await.text(), "Hi.");
    assert_eq!(ann.get("/v1/approvals").await.body["approvals"].as_array().unwrap().len(), 1);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_restart_ends_what_a_running_tool_asks() {
    let (store, agent) = (MemoryStore::default(), cleaner());
    let (first, ann) = serve(&store, &agent).await;
    let mut page = FrontEnd::new(&ann);
    let asked = page.say("Go.").await;
    first.drain(Duration::ZERO).await;

    page.client = serve(&store, &agent).await.1;
    page.client.events(&asked.session(), "").await.event("run_finished").await;
    let events = page.resume(json!([approved(&asked.interrupts()[0])])).await;
    assert_eq!((events.statuses(), events.text().as_str()), (vec!["unknown"], "Done."));
}
