//! The console's parts for many sessions and for long runs.

use super::*;
use crate::service::many::{Site, id, session_at};

async fn visit(served: &Served, user: &str) -> Visitor {
    Visitor::at(&format!("http://{}/#token={}", served.address, token(user))).await
}

impl Visitor {
    /// Waits until this many elements match.
    async fn finds(&mut self, selector: &str, count: usize) {
        let found =
            timeout(TEST_TIMEOUT, async { while self.count(selector).await != count {} }).await;
        assert!(found.is_ok(), "{selector}:\n{}", self.text().await);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn an_admin_finds_the_failure_watches_late_reads_the_overview_and_stops_all() {
    let site = Site::new();
    let (served, ann) = site.serve("../store.db");
    session_at(&ann, &format!("Fail {MARKUP}"), "run_finished").await;
    let waiting = session_at(&ann, "Write it down", "approval_requested").await;
    let bob = ann.of("bob");
    let (serving, mut events) = bob.run("Serve").await;
    events.event("run_finished").await;
    bob.send(&serving, prompt("& echo port $((4000+321)); exec sleep 600")).await;
    events.event("call_output").await;

    let mut ops = visit(&served, "ops").await;
    ops.click("#to-list").await;
    ops.finds(".listed li", 3).await;
    ops.sees("1 background call").await;
    assert_eq!(ops.count(&format!(".listed li:first-child a[href$='{}']", id(&waiting))).await, 1);
    ops.click(".segments [value=failed]").await;
    ops.finds(".listed li", 1).await;
    ops.sees("No such model").await;
    assert_has(&ops.text().await, MARKUP);
    assert_eq!(ops.count("#planted").await, 0);
    ops.write(".search input", "serve").await;
    ops.sees("No such sessions").await;
    ops.click(".segments [value='']").await;

    ops.click(&format!(".listed a[href$='{}']", id(&serving))).await;
    ops.sees("port 4321").await;
    ops.sees("This session belongs to bob.").await;
    assert!(!ops.text().await.contains("Enter sends"));

    ops.click("#to-overview").await;
    ops.sees("Failures\n1\n").await;
    ops.click(".tiles [value=tokens]").await;
    ops.sees("Tokens by hour").await;
    assert_eq!(ops.count(".by-user tbody tr").await, 2);
    assert_eq!(ops.count(".bar-chart li:nth-child(24):last-child").await, 1);
    ops.click(".by-user td a").await;
    ops.finds(".listed li", 1).await;

    ops.click("#to-list").await;
    ops.finds(".listed li", 3).await;
    ops.click("header .stop-all").await;
    ops.sees("the sessions of all users").await;
    ops.click("dialog[open] .danger").await;
    assert_eq!(events.event("background_finished").await["status"], "cancelled");
    ops.finds(".listed .stop:not([hidden])", 0).await;
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_person_renames_a_session_and_allows_a_call_always() {
    let site = Site::new();
    let (served, client) = site.serve("../store.db");
    let (session, mut events) = client.run("Write one").await;
    events.event("approval_requested").await;

    let mut ann = visit(&served, "ann").await;
    ann.click("#needy a").await;
    ann.sees("disk_tool needs approval\nWrite one").await;
    ann.click(".rename").await;
    ann.write("dialog[open] input", MARKUP).await;
    ann.click("dialog[open] .primary").await;
    ann.sees(&format!("disk_tool needs approval\n{MARKUP}")).await;
    ann.click("#to-inbox").await;
    ann.sees(&format!("default · {MARKUP}")).await;
    ann.click(".always").await;
    ann.sees("file_write with any arguments").await;
    assert_eq!(ann.count("#planted").await, 0);
    ann.click(".approve").await;
    events.event("run_finished").await;

    client.send(&session, prompt("Write two")).await;
    assert_eq!(events.event("run_finished").await["status"], "completed");
    assert_eq!(site.home.read("ann/note").as_deref(), Some("two"));

    // Neither an owner without the role, nor an approver who is not the owner, is offered "always".
    client.send(&session, prompt("Delete it")).await;
    ann.sees("It waits for someone with the role manager.").await;
    let mut mia = visit(&served, "mia").await;
    mia.click("#to-inbox").await;
    mia.sees("default for ann · session …").await;
    assert_eq!([ann.count(".always").await, mia.count(".always").await], [0, 0]);
    assert_eq!(mia.count(".approve").await, 1);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn of_500_calls_those_that_went_well_are_folded() {
    let call = |number: usize| match number {
        7 => json!({"name": "slow", "seconds": 600}),
        250 => json!({"name": "broken", "action": "fail"}),
        _ => json!({"name": format!("fine-{number}.")}),
    };
    let client = start(prober()).await;
    let (_, mut events) = client.run((0..500).map(call).collect::<Value>()).await;
    for _ in 0..499 {
        events.event("call_finished").await;
    }

    let mut ann = Visitor::at(&format!("{}/#token={}", client.url, token("ann"))).await;
    ann.click("a.session").await;
    ann.finds(".thread .fold", 3).await;
    // The latest four calls of a run under way stay in view too.
    ann.finds(".thread .call", 3 + 2 + 4).await;
    ann.finds(".timeline .row", 1 + 3 + 2 + 4).await;
    let states = [".thread [data-state=running]", ".thread [data-state=error]"];
    assert_eq!([ann.count(states[0]).await, ann.count(states[1]).await], [1, 1]);

    ann.click(".thread > .fold:nth-child(2) .call-line").await;
    ann.finds(".fold .call", 7).await;
    ann.click(".timeline [aria-label='Stop probe']:not([hidden])").await;
    ann.finds(".column > .thread > .call:not(.fold)", 2).await;
}
