//! The tools that a front end declares with each request, and runs itself.

use haltable::{
    DynTool,
    tool::{Arguments, Registry},
};

use super::*;

fn tool(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"colour": {"type": "string"}}});
    json!({"name": name, "description": "Changes the page.", "parameters": schema})
}

fn painter() -> (AgentBuilder, ScriptedModel) {
    let (agent, model, _) =
        scripted([Turn::call("paint", json!({"colour": "red"})), Turn::text("Done.")]);
    (agent, model)
}

fn page_with_paint(client: &Client) -> FrontEnd {
    let mut page = FrontEnd::new(client);
    page.input["tools"] = json!([tool("paint")]);
    page
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_call_stays_open_until_a_later_request_answers_it() {
    let (store, (agent, model)) = (MemoryStore::default(), painter());
    let (first, ann) = serve(&store, &agent).await;
    let mut page = page_with_paint(&ann);
    let called = page.say("Go.").await;
    assert_eq!((called.outcome(), called.statuses().len()), ("success", 0));
    assert_eq!(page.run().await.pending(), called.pending());
    first.drain(TEST_TIMEOUT).await;

    page.client = serve(&store, &agent).await.1;
    page.answer(&called.pending()[0], "Painted.");
    // The page that had the tool is gone.
    page.input["tools"] = json!([]);
    page.input["state"] = json!({"colour": "red"});
    let body = page.body(Value::Null);
    for _ in 0..2 {
        let events = page.send(&body).await;
        assert_eq!((events.text().as_str(), events.statuses().len()), ("Done.", 0));
    }
    assert_eq!(told(&model, Role::Tool), ["Painted."]);
    assert_has(&told(&model, Role::User)[1], r#"{"colour":"red"}"#);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn calls_can_be_answered_one_by_one_and_with_an_error() {
    let (agent, model, _) = scripted([batch("paint", json!([{}, {}])), Turn::text("Done.")]);
    let mut page = page_with_paint(&start(agent).await);
    let called = page.say("Go.").await;
    page.answer(&called.pending()[0], "Painted.");
    assert_eq!(page.run().await.pending(), &called.pending()[1..]);
    page.add(
        json!({"role": "tool", "toolCallId": called.pending()[1], "content": "", "error": "Dry."}),
    );
    assert_eq!(page.run().await.text(), "Done.");
    assert_eq!(told(&model, Role::Tool), ["Painted.", "Error: Dry."]);
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_new_message_goes_with_the_result_or_in_its_place() {
    for (answer, expected) in [(Some("Painted."), "Painted."), (None, "a new message instead")] {
        let (agent, model) = painter();
        let mut page = page_with_paint(&start(agent).await);
        let called = page.say("Go.").await;
        if let Some(answer) = answer {
            page.answer(&called.pending()[0], answer);
        }
        assert_eq!(page.say("And now?").await.text(), "Done.");
        assert_eq!(told(&model, Role::User), ["Go.", "And now?"]);
        assert_has(&told(&model, Role::Tool)[0], expected);
        assert_eq!(page.texts("tool").len(), 1);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn the_tools_change_while_the_session_stays_in_memory() {
    let model = ScriptedModel::from_fn(|request| {
        let mut names: Vec<_> = request.tools.iter().map(DynTool::name).collect();
        names.sort_unstable();
        Turn::text(names.join(" "))
    });
    let ann = start(Agent::builder(model).tool(probe())).await;
    let mut page = page_with_paint(&ann);
    let first = page.say("Which?").await;
    assert_eq!(first.text(), "paint probe");

    let _subscriber = ann.events(&first.session(), "").await;
    page.input["tools"] =
        json!([tool("zoom"), {"name": "back", "description": "", "parameters": {}}]);
    assert_eq!(page.say("Which?").await.text(), "back probe zoom");
    page.input["tools"] = Value::Null;
    assert_eq!(page.say("Which?").await.text(), "probe");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_tool_cannot_take_the_name_of_the_agents() {
    let registry = Registry::new();
    registry.register(DynTool::declare("paint", async |_: Arguments| Ok("By the agent."))).unwrap();
    let mut page = FrontEnd::new(&start(prober().tools_from(&registry)).await);
    page.add(user("Go."));
    for name in ["probe", "paint", "read_output", "tool_search", "a b"] {
        page.input["tools"] = json!([tool(name)]);
        assert_eq!(page.refused(Value::Null).await.refusal(), (422, "refused"), "{name}");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn the_front_end_learns_of_a_call_only_once_it_is_approved() {
    let mut page = page_with_paint(&start(painter().0.rule(Rule::ask("paint"))).await);
    let asked = page.say("Go.").await;
    assert!(asked.all("TOOL_CALL_START").is_empty());
    assert_eq!(asked.interrupts()[0]["reason"], "confirmation");

    let called = page.resume(json!([approved(&asked.interrupts()[0])])).await;
    page.answer(&called.pending()[0], "Painted.");
    assert_eq!(page.run().await.text(), "Done.");
}

#[tokio::test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the Python package of AG-UI")]
async fn a_result_that_comes_too_late_changes_nothing() {
    let (agent, model) = painter();
    let ann = start(agent.tool_timeout(std::time::Duration::from_secs(2))).await;
    let mut page = page_with_paint(&ann);
    let called = page.say("Go.").await;
    ann.events(&called.session(), "").await.event("run_finished").await;

    page.answer(&called.pending()[0], "Painted.");
    let events = page.run().await;
    assert_eq!((events.statuses(), events.text().as_str()), (vec!["timed_out"], "Done."));
    assert_eq!(model.requests().len(), 2);
}
