//! One thread of AG-UI, whose requests go to either front.

use super::{
    super::ag_ui::{FrontEnd, approved},
    *,
};

#[tokio::test]
#[cfg_attr(
    not(all(service = "client_sdks", service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL, Temporal and the Python package of AG-UI"
)]
async fn a_thread_goes_on_at_the_other_front() {
    let model = Server::new([
        call_reply(&[shell("echo Hello.")]),
        call_reply(&[("paint", json!({}))]),
        text_reply("Done."),
        call_reply(&[shell("sleep 3600")]),
    ]);
    let cluster = Cluster::with(model, 1, &[]);
    let [one, other] = cluster.clients();
    let mut page = FrontEnd::at(&one, "/v1/ag-ui/default");
    let asked = page.say("Go.").await;

    page.client = other;
    page.input["tools"] = json!([{"name": "paint", "description": "Paints the page."}]);
    let called = page.resume(json!([approved(&asked.interrupts()[0])])).await;

    page.client = one.clone();
    page.input["tools"] = json!([]);
    page.answer(&called.pending()[0], "Painted.");
    assert_eq!(page.run().await.text(), "Done.");
    assert_eq!(cluster.model.last_messages("user"), ["Go."]);
    let requests = cluster.model.requests();
    let offers = requests.iter().map(|request| request.body["tools"].to_string());
    let has_tool: Vec<_> = offers.map(|tools| tools.contains("Paints the page.")).collect();
    assert_eq!(has_tool, [false, true, false]);

    let asked = page.say("More.").await;
    drop(page.open(&page.body(json!([approved(&asked.interrupts()[0])]))).await);
    let mut events = one.events(&asked.session(), "").await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
    assert_eq!(events.event("run_finished").await["status"], "cancelled");
}
