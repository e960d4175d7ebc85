//! Hovering, scrolling, waiting, and the console.

use serde_json::json;

use super::{Surfer, click, code, visit};
use crate::support::{assert_has, site::Site};

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_hover_opens_a_menu_and_a_scroll_loads_more() {
    let page = r#"<style>nav:not(:hover) button { display: none }</style>
        <nav>Menu <button onclick="out.append('Picked')">Pick</button></nav><p id=out></p>
        <div id=pane style="height:100px;overflow:auto"><p style="height:1000px;margin:0">In</div>
        <div style=height:5000px></div><p id=end></p>
        <script>new IntersectionObserver(([it]) => it.isIntersecting && end.append('More')).observe(end)</script>"#;
    let surfer = Surfer::at(&Site::new([("/", page)])).await;
    assert_eq!(surfer.text().await, "Menu\nIn");
    surfer.ok(json!({"action": "hover", "selector": "nav"})).await;
    surfer.ok(click(&surfer.selector_of("Pick").await)).await;

    let pane =
        surfer.ok(json!({"action": "scroll", "selector": "#pane", "direction": "down"})).await;
    assert_eq!(pane["text"], "Pixels 80 to 180 of 1000 are in view.");
    surfer.ok(json!({"action": "scroll", "direction": "bottom"})).await;
    surfer.ok(json!({"action": "wait", "text_content": "picked in more"})).await;
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_wait_ends_when_something_appears_or_goes_or_at_its_limit() {
    let page = "<p id=busy>Working</p><script>setTimeout(() => location = '/done', 1500)</script>";
    let site = Site::new([("/", page), ("/done", "<p id=done>Done")]);
    let surfer = Surfer::at(&site).await;
    surfer.ok(json!({"action": "wait", "selector": "#done", "timeout": 1e30})).await;
    surfer.ok(json!({"action": "wait", "text_content": "Working", "gone": true})).await;

    let expired = json!({"action": "wait", "selector": "#done", "gone": true, "timeout": 0.2});
    assert_eq!(code(&surfer.call(expired).await), "wait_expired");
    let invalid = json!({"action": "wait", "selector": "a[", "gone": true});
    assert_has(&surfer.call(invalid).await.output, "no CSS selector");
    let aimless = surfer.0.execution("browser_tool", json!({"action": "wait"})).map(drop);
    assert_has(&aimless.unwrap_err().to_string(), "needs either");
    assert_eq!(surfer.text().await, "Done");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn the_consoles_errors_are_noted_listed_bounded_and_redacted() {
    let page = r#"<img src=/gone.png><script>
        console.log('Chatter'); console.error('Failed with', {code: 7}, 'password=hunter2');
        Promise.reject(new Error('Rejected')); missing();
        </script><button onclick="for (let i = 0; i < 500; i++) console.error(i, 'x'.repeat(9999))">Go</button>"#;
    let site = Site::new([("/", page), ("/clean", "Clean")]);
    let surfer = Surfer::at(&site).await;
    let errors = async || {
        surfer.ok(json!({"action": "console_errors"})).await["text"].as_str().unwrap().to_owned()
    };
    let listed = errors().await;
    for part in
        [r#"Failed with {code: "7"} password=[redacted]"#, "missing is not", "Rejected", "gone.png"]
    {
        assert_has(&listed, part);
    }
    assert!(!listed.contains("Chatter") && !listed.contains("favicon"), "{listed}");

    assert_has(&surfer.notes(click("button")).await, "The console has 500 new errors");
    let listed = errors().await;
    assert!(listed.len() < 32_000 && listed.contains("\n499 x") && listed.contains("left out"));
    surfer.ok(visit(&site.url("/clean"))).await;
    assert_eq!(errors().await, "The console has no errors.");
}
