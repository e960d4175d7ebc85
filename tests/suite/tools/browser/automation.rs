//! Reading and using live pages.

use std::time::Duration;

use haltable::{
    Agent, CallStatus, ExecuteContext,
    model::{ScriptedModel, Turn},
    tool::IntoTool,
};
use haltable_tools::browser::{Browser, Chromium, PageRequest, Policy, Status, Step};
use serde_json::{Value, json};

use super::{Surfer, click, code, live, set, visit};
use crate::support::{
    TEST_TIMEOUT, assert_has,
    site::{NO_RESPONSE, Site},
};

/// The form comes from a script, and has fields that hide its own properties.
const FRONT: &str = r#"<title>Shop</title><body><script>
    fetch('/form').then(reply => reply.text()).then(html => document.body.innerHTML = html);
    document.querySelectorAll = () => { throw 1 };
</script>"#;
const FORM: &str = r#"<h1>Order tea</h1><p hidden>Unseen</p><div><form method=post action=/sent>
    <label>Your name <input name=id value=old></label>
    <input type=password name=children placeholder=Word value=swordfish>
    <input type=hidden name=parentElement value=h1dden>
    <select name=size><option value=s>Small<option value=l>Large</select>
    <label><input type=checkbox name=gift style="position:absolute;left:-99px"> Gift</label>
    <input type=date name=day><textarea name=text></textarea>
    <button disabled>Wait</button><div style="height:3000px"></div><button>Send</button>
</form></div><a href=/sent target=_blank>Terms</a>"#;

fn shop() -> Site {
    Site::new([("/", FRONT), ("/form", FORM), ("/sent", "<pre>{request}</pre>")])
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_form_that_a_script_built_is_found_filled_and_submitted() {
    let site = shop();
    let surfer = Surfer::new(&live(&site));
    assert_eq!(code(&surfer.call(click("a")).await), "no_page");
    assert_eq!(surfer.ok(visit(&site.url("/"))).await["title"], "Shop");

    let page = surfer.ok(json!({"action": "page_inspect"})).await;
    assert_has(page["text"].as_str().unwrap(), "Order tea");
    let html = surfer.ok(json!({"action": "page_inspect", "full_html": true})).await;
    assert_has(html["text"].as_str().unwrap(), "<p hidden=\"\">Unseen</p>");
    assert!(!page.to_string().contains("Unseen"));
    assert!(!["swordfish", "h1dden"].iter().any(|secret| format!("{page}{html}").contains(secret)));

    let selector = |key: &str, wanted: &str| {
        let mut elements = page["elements"].as_array().unwrap().iter();
        let found = elements.find(|element| element[key] == wanted);
        found.unwrap_or_else(|| panic!("no {wanted} in {page}"))["selector"].as_str().unwrap()
    };
    surfer.ok(set(selector("label", "Your name"), "Zoë '); alert(1) //")).await;
    surfer.ok(set(selector("label", "Word"), "")).await;
    surfer.ok(set(selector("kind", "select"), "Large")).await;
    surfer.ok(set(selector("kind", "date"), "2030-01-02")).await;
    surfer.ok(set(selector("kind", "textarea"), "a\nb")).await;
    surfer.ok(click(selector("label", "Gift"))).await;
    let sent = surfer.call(click(selector("label", "Send"))).await;
    assert_eq!(sent.data["provenance"]["final_url"], site.url("/sent"), "{}", sent.output);
    assert_has(
        &surfer.text().await,
        "id=Zo%C3%AB+%27%29%3B+alert%281%29+%2F%2F&children=&parentElement=h1dden&size=l&gift=on&day=2030-01-02&text=a%0D%0Ab",
    );
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_password_is_not_read_once_it_is_shown_or_in_a_field_of_another_type() {
    let page = r#"<input id=a type=password value=hush1><input id=b type=password value=hush2>
        <input autocomplete=current-password value=hush3><input name=user_password value=hush4>
        <input style="-webkit-text-security: disc" value=hush5>
        <my-field type=password value=hush6></my-field><input name=user value=annabel>
        <button onclick="a.type = 'text'; a.value += '!'; b.outerHTML = '<input value=' + b.value + '>';
            this.textContent = 'Hide'">Show</button>"#;
    let site = Site::new([("/", page)]);
    let surfer = Surfer::new(&live(&site));
    surfer.ok(visit(&site.url("/"))).await;
    surfer.ok(click("button")).await;

    for read in [
        json!({"action": "page_inspect"}),
        json!({"action": "page_inspect", "full_html": true}),
        json!({"action": "selector_inspect", "selector": "input"}),
    ] {
        let read = surfer.ok(read).await.to_string();
        assert!(
            read.contains("annabel") && read.contains("Hide") && !read.contains("hush"),
            "{read}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn elements_are_found_by_text_or_selector_and_a_miss_says_why() {
    let site = shop();
    let surfer = Surfer::new(&live(&site));
    surfer.ok(visit(&site.url("/"))).await;

    let found = surfer.ok(json!({"action": "ui_inspect", "text_content": "GIFT"})).await;
    assert_eq!(found["elements"][0]["kind"], "label");
    assert!(found["text"].as_str().unwrap().starts_with("<form"), "{found}");
    let alone = json!({"action": "selector_inspect", "selector": "h1", "context_size": 0});
    assert_eq!(surfer.ok(alone).await["text"], "<h1>Order tea</h1>");

    assert_has(&surfer.call(click("button")).await.output, "2 elements fit");
    assert_eq!(code(&surfer.call(click("button:disabled")).await), "element_unusable");
    let invalid = surfer.call(json!({"action": "selector_inspect", "selector": "a["})).await;
    assert_has(&invalid.output, "no CSS selector");

    let followed = surfer.call(click("a")).await;
    assert_eq!(followed.data["provenance"]["final_url"], site.url("/sent"));
    assert_has(&surfer.ok(visit(&site.url("/gone"))).await.to_string(), "HTTP status 404");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_screenshot_reaches_the_model_and_a_click_needs_approval() {
    let site = shop();
    let calls = [visit(&site.url("/")), click("a"), json!({"action": "screenshot"})];
    let turns = calls.map(|arguments| Turn::call("browser_tool", arguments));
    let model = ScriptedModel::new(turns.into_iter().chain([Turn::text("Nice.")]));
    let agent = Agent::builder(model.clone()).tool(live(&site).browser_tool()).build().unwrap();
    let session = agent.spawn();
    session.run("Look.").await.unwrap();
    session.close().await;

    let messages = model.requests().pop().unwrap();
    let results: Vec<_> = messages.iter().filter_map(|message| message.result()).collect();
    assert_eq!(results[1].status, CallStatus::Denied);
    // The header of a PNG file that is 1,280 pixels wide.
    let image = messages.last().unwrap().images().next().unwrap();
    assert!(image.base64().starts_with("iVBORw0KGgoAAAANSUhEUgAABQAA"));
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn act_works_on_the_live_page_and_inspect_does_nothing_to_it() {
    let site = shop();
    let browser = live(&site);
    let cx = ExecuteContext::default();
    let url = site.url("/");
    let page = browser.inspect(PageRequest::new(&url).instruction("Click Send."), &cx).await;
    assert_has(&page.value.unwrap().text, "Order tea");
    assert!(!site.requests().iter().any(|request| request.contains("/sent")));

    let steps = [Step::set("[name=id]", "Ann"), Step::click("form")];
    let grant = browser.propose(&url, &steps, &cx).grant(TEST_TIMEOUT);
    let report = browser.act(&url, &steps, &grant, &cx).await;
    assert_eq!(
        (report.status, &*report.provenance.backend),
        (Status::Ok, "chromium"),
        "{report:?}"
    );
    assert_has(&report.value.unwrap().text, "id=Ann&");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn dialogs_downloads_and_endless_loads_do_not_hang_it() {
    let dialogs = r"<script>alert('Hi \ud800'); onbeforeunload = event => event.preventDefault()</script>
        <button onclick='this.innerText = confirm(`Sure?`)'>Go</button>";
    let file = "HTTP/1.1 200 OK\r\ncontent-disposition: attachment\r\ncontent-length: 1\r\n\r\nx";
    let login = "HTTP/1.1 401 No\r\nwww-authenticate: Basic\r\ncontent-length: 0\r\n\r\n";
    let site = Site::new([
        ("/", dialogs),
        ("/file", file),
        ("/login", login),
        ("/slow", "<p>Half</p><img src=/never>"),
        ("/never", NO_RESPONSE),
    ]);
    let surfer = Surfer::new(&live(&site));
    surfer.ok(visit(&site.url("/"))).await;
    assert_has(&surfer.ok(click("button")).await.to_string(), "It says: Sure?");
    assert_eq!(surfer.text().await, "false");
    assert_has(&surfer.call(visit(&site.url("/file"))).await.output, "nothing is downloaded");
    assert_eq!(code(&surfer.call(visit(&site.url("/login"))).await), "load_failed");
    assert_has(&surfer.ok(visit(&site.url("/slow"))).await.to_string(), "still loading");
    assert_eq!(surfer.text().await, "Half");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn two_sessions_share_no_cookie_and_no_storage() {
    let set = "<script>document.cookie = 'who=ann'; localStorage.who = 'ann'</script>";
    let show = "<pre>{request}</pre><script>document.write('kept=' + localStorage.who)</script>";
    let site = Site::new([("/set", set), ("/show", show)]);
    let browser = live(&site);
    let ann = Surfer::new(&browser);
    let bob = Surfer::new(&browser);
    ann.ok(visit(&site.url("/set"))).await;
    ann.ok(visit(&site.url("/show"))).await;
    bob.ok(visit(&site.url("/show"))).await;

    let own = ann.text().await;
    assert!(own.contains("Cookie: who=ann") && own.contains("kept=ann"), "{own}");
    let inspected = browser.inspect(site.url("/show"), &ExecuteContext::default()).await;
    for other in [bob.text().await, inspected.value.unwrap().text] {
        assert!(other.contains("kept=undefined") && !other.contains("=ann"), "{other}");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_page_of_ten_megabytes_gives_a_bounded_and_useful_result() {
    let filler = "More of the same, and of no use to anybody. ".repeat(24);
    let rows = (0..10_000).map(|row| format!("<p>{filler}<a href=/{row}>Row {row}</a></p>"));
    let page = format!("<h1>Rules</h1>{}<input placeholder=Search>", rows.collect::<String>())
        .replace("<a href=/7000>", "A refund takes 14 days. <a href=/7000>");
    assert!(page.len() > 10 << 20);
    let site = Site::new([("/", &*page)]);

    let tool = live(&site).inspect_tool().into_tool().unwrap();
    let result = tool.call(json!({"url": site.url("/"), "instruction": "refund"})).await;
    assert_eq!(result.data["status"], "truncated", "{}", result.output);
    assert_eq!(serde_json::from_str::<Value>(&result.output).unwrap(), result.data);
    assert!(result.output.len() <= 65_536);
    for part in ["Rules", "A refund takes 14 days.", "Search", "Row 0"] {
        assert!(result.output.contains(part), "no {part:?} in {:.500}", result.output);
    }
}

#[tokio::test]
async fn a_missing_or_broken_browser_is_a_clear_error() {
    let policy = Policy::builder().allow("a.test").timeout(Duration::MAX).build().unwrap();
    for (program, expected_error) in
        [("/no/such/browser", "was not found"), ("false", "did not start")]
    {
        let browser = Browser::new(Chromium::new().program(program), policy.clone());
        let result = Surfer::new(&browser).call(visit("https://a.test/")).await;
        assert_eq!(code(&result), "unavailable");
        assert_has(&result.output, expected_error);
    }
}
