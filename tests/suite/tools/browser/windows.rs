//! Dialogs and tabs.

use haltable::{CallStatus, tool::IntoTool};
use haltable_tools::browser::{Browser, FakeBrowser, Policy};
use serde_json::{Value, json};

use super::{Surfer, click, code, visit};
use crate::support::{assert_has, site::Site};

fn answer(accept: bool) -> Value {
    json!({"action": "dialog", "accept": accept})
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_dialog_waits_for_its_answer_and_is_dismissed_without_one() {
    let page = r#"<p id=out></p><a href=/next>Leave</a>
        <button onclick="alert('Mind'); out.innerText = confirm('Sure?') && prompt('Name?', 'Bo')">Ask</button>
        <script>onbeforeunload = event => event.preventDefault()</script>"#;
    let site = Site::new([("/", page), ("/next", "Next")]);
    let surfer = Surfer::at(&site).await;
    assert_eq!(code(&surfer.call(answer(true)).await), "invalid_request");

    let notes = surfer.notes(click("button")).await;
    assert!(
        notes.contains("A confirm dialog is open") && notes.contains("dismissed: Mind"),
        "{notes}"
    );
    assert_has(&surfer.text().await, "false");

    surfer.ok(click("button")).await;
    assert_has(&surfer.notes(answer(true)).await, "It says: Name?");
    surfer.ok(json!({"action": "dialog", "accept": true, "value": "Ann"})).await;
    assert_has(&surfer.text().await, "Ann");

    assert_has(&surfer.notes(click("a")).await, "whether to leave");
    surfer.ok(answer(false)).await;
    assert_has(&surfer.text().await, "Ann");
    surfer.ok(click("a")).await;
    assert_eq!(surfer.text().await, "Next");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn dialogs_during_a_load_or_without_end_hang_no_call() {
    let site = Site::new([
        ("/", "<script>document.write(confirm('Old enough?'))</script>"),
        ("/loop", "<script>for (;;) alert(1)</script>"),
    ]);
    let surfer = Surfer::at(&site).await;
    surfer.ok(answer(true)).await;
    assert_eq!(surfer.text().await, "true");
    assert_has(&surfer.call(visit(&site.url("/loop"))).await.output, "dialogs without end");
    surfer.ok(visit(&site.url("/"))).await;
    assert_eq!(surfer.text().await, "false");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_tab_that_a_click_opens_is_entered_and_can_be_left_and_closed() {
    let front = r#"<title>Front</title><a href=/help target=_blank>Help</a>
        <button id=login onclick="window.open('/login')">Log in</button>
        <button id=blank onclick="window.open().document.body.append('Filled')">Blank</button>"#;
    let login = r#"<script>alert('Welcome')</script>
        <button onclick="opener.document.title = 'Ann'; window.close()">Done</button>"#;
    let site =
        Site::new([("/", front), ("/help", "<title>Help</title>Read me"), ("/login", login)]);
    let surfer = Surfer::at(&site).await;
    let switch = |tab: usize| json!({"action": "tab_switch", "tab": tab});

    assert_has(&surfer.notes(click("a")).await, "Tab 2 is now the current one");
    assert_eq!(surfer.text().await, "Read me");
    let listed =
        format!("Tab 1: Front <{}>\nTab 2 (current): Help <{}>", site.url("/"), site.url("/help"));
    assert_eq!(surfer.ok(json!({"action": "tab_list"})).await["text"], listed);
    assert_eq!(surfer.ok(json!({"action": "tab_close"})).await["title"], "Front");
    for refused in [switch(2), json!({"action": "tab_close"})] {
        assert_eq!(code(&surfer.call(refused).await), "invalid_request");
    }

    assert_has(&surfer.notes(click("#login")).await, "Welcome");
    let back = surfer.ok(click("button")).await;
    assert_has(&back["notes"].to_string(), "Tab 3 has closed");
    assert_eq!(back["title"], "Ann");

    for _ in 1..8 {
        surfer.ok(click("#blank")).await;
        assert_eq!(surfer.text().await, "Filled");
        surfer.ok(switch(1)).await;
    }
    assert_has(&surfer.notes(click("#blank")).await, "because 8 tabs are open");
}

#[tokio::test]
async fn what_can_change_something_needs_approval() {
    let browser = Browser::new(FakeBrowser::new(), Policy::builder().build().unwrap());
    let tool = browser.browser_tool().into_tool().unwrap();
    for arguments in [
        answer(true),
        json!({"action": "key_press", "key": "Enter"}),
        json!({"action": "tab_close"}),
    ] {
        assert_eq!(tool.call(arguments).await.status, CallStatus::Denied);
    }
    // The fake is a driver that does not implement `execute`.
    for arguments in [
        answer(false),
        json!({"action": "hover", "selector": "a"}),
        json!({"action": "scroll"}),
        json!({"action": "wait", "selector": "a"}),
        json!({"action": "tab_list"}),
        json!({"action": "tab_switch", "tab": 1}),
        json!({"action": "console_errors"}),
    ] {
        assert_eq!(code(&tool.call(arguments).await), "unsupported");
    }
}
