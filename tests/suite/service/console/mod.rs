//! The console.

mod logins;
mod many;

use std::{collections::BTreeSet, fs, time::Instant};

use haltable_tools::browser::{
    BrowserDriver, Chromium, ChromiumTab, ErrorCode, Policy, Query, Step, Tab,
};

use super::*;
use crate::support::{assert_has, program::*, server::*};

/// It would show a picture and change the title, if it were ever taken for HTML.
const MARKUP: &str = "<img id=planted src=x onerror=document.title=1><b id=planted>bold</b>";

/// Somebody at a browser. Each step waits for its element, however slow the machine.
struct Visitor(ChromiumTab);

impl Visitor {
    async fn at(url: &str) -> Self {
        let host = url.split('/').nth(2).unwrap();
        let policy = Policy::builder().timeout(TEST_TIMEOUT).allow(host).build().unwrap();
        let mut tab = Chromium::new().tab(&policy);
        tab.visit(url).await.unwrap();
        Self(tab)
    }

    async fn count(&mut self, selector: &str) -> usize {
        let query = Query::Selector { selector: selector.into(), parents: 0 };
        self.0.read(&query).await.unwrap().elements.len()
    }

    async fn text(&mut self) -> String {
        self.0.read(&Query::Summary).await.unwrap().text
    }

    async fn sees(&mut self, part: &str) {
        let seen =
            timeout(TEST_TIMEOUT, async { while !self.text().await.contains(part) {} }).await;
        assert!(seen.is_ok(), "{part:?} is not in:\n{}", self.text().await);
    }

    async fn click(&mut self, selector: &str) {
        self.perform(Step::click(selector)).await;
    }

    async fn write(&mut self, selector: &str, text: &str) {
        self.perform(Step::set(selector, text)).await;
    }

    /// The browser waits only a few seconds for an element, which a busy machine may not show by then.
    async fn perform(&mut self, step: Step) {
        let deadline = Instant::now() + TEST_TIMEOUT;
        while let Err(error) = self.0.perform(&step).await {
            let may_appear =
                matches!(error.code, ErrorCode::ElementNotFound | ErrorCode::ElementUnusable);
            assert!(may_appear && Instant::now() < deadline, "{error:?}");
        }
    }
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_person_sends_a_prompt_approves_one_call_and_stops_another() {
    let home = TestHome::new();
    home.write("page.html", MARKUP);
    let write = json!({"action": "file_write", "path": "note", "text": MARKUP});
    let server = Server::new([
        call_reply(&[("disk_tool", write), shell("cat page.html; echo; exec sleep 600")]),
        text_reply(&format!("All done. {MARKUP}")),
    ]);
    let mut command = home.haltable_with(&server, &["serve", "--allow", "eval"]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);

    let mut ann = Visitor::at(&format!("http://{}/", served.address)).await;
    ann.sees("Sign in to haltable").await;
    ann.write("#token", &token("eve")).await;
    ann.click("#sign-in button").await;
    ann.sees("does not accept that token").await;
    ann.write("#token", &token("ann")).await;
    ann.click("#sign-in button").await;
    ann.sees("What should be done?").await;
    ann.write("#message", "Write a note.").await;
    ann.click("#send").await;

    ann.sees("disk_tool needs approval").await;
    ann.sees("Tokens in\n10\n").await;
    assert_has(&ann.text().await, MARKUP);
    assert_eq!((ann.count("#planted").await, home.read("note")), (0, None));
    ann.click(".approve").await;

    // The command waits for the file's change, and its last line shows while it runs.
    ann.sees(&format!("Running\n{MARKUP}")).await;
    assert_eq!(home.read("note").as_deref(), Some(MARKUP));
    ann.click(".timeline [aria-label='Stop eval_tool']").await;
    ann.sees("Tokens in\n20\nTokens out\n4\nCalls\n2").await;

    ann.click(".timeline [data-state=cancelled] .call-line").await;
    ann.sees(&format!("All done. {MARKUP}")).await;
    assert_eq!((ann.count(".output:not(:empty)").await, ann.count("#planted").await), (1, 0));
    let told = server.last_messages("tool").pop().unwrap();
    assert!(told.contains("cancelled") && told.contains(MARKUP), "{told}");
    ann.sees(told.trim()).await;
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_person_fills_in_the_form_of_an_mcp_server() {
    let home = TestHome::new();
    let raw =
        json!({"command": "python3", "args": [crate::support::mcp::fixture("raw_server.py")]});
    home.write("../mcp.json", json!({"mcpServers": {"s": raw}}).to_string());
    let fields = json!({
        "name": {"type": "string", "title": MARKUP},
        "seats": {"type": "integer", "default": 2},
        "outside": {"type": "boolean", "default": true},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["cake", "wine"]}},
    });
    let schema = json!({"type": "object", "properties": fields, "required": ["name"]});
    let form = json!({"message": "Who comes?", "requestedSchema": schema});
    let server = Server::new([call_reply(&[("s_elicit", form)]), text_reply("Booked.")]);
    let options = ["serve", "--tools", "ask", "--mcp-config", "../mcp.json"];
    let mut command = home.haltable_with(&server, &options);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);

    let mut ann = Visitor::at(&format!("http://{}/#token={}", served.address, token("ann"))).await;
    ann.write("#message", "Book a table.").await;
    ann.click("#send").await;
    ann.click(".send-answer").await;
    ann.click(".dock .error-text:not(:empty)").await;
    assert_eq!(ann.count("#planted").await, 0);
    ann.write(".form > div:first-child input", "Ann").await;
    ann.click(".form label + label input").await;
    ann.click(".send-answer").await;
    ann.sees("Booked.").await;

    let answer: Value = server.last_messages("tool")[0].parse().unwrap();
    let content = json!({"name": "Ann", "seats": 2, "outside": true, "extras": ["wine"]});
    assert_eq!(answer["content"], content);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_person_answers_questions_stops_a_schedule_and_sees_why_runs_start() {
    let later = |text: &str, after: u64| {
        ("schedule_tool", json!({"action": "create", "text": text, "after": after}))
    };
    let ask = |arguments| call_reply(&[("ask_tool", arguments)]);
    let home = TestHome::new();
    let server = Server::new([
        call_reply(&[later(MARKUP, 10_800), later("Chase the invoice.", 259_200)]),
        ask(json!({"question": format!("Which size? {MARKUP}"), "choices": [MARKUP, "large"]})),
        ask(json!({"question": "How many?", "schema": {"type": "integer"}})),
        ask(json!({"question": "For whom?"})),
        call_reply(&[shell("echo paid >refund")]),
        text_reply("Ordered."),
        text_reply("Refunded."),
        text_reply("Payment seen."),
        text_reply("Tea is ready."),
    ]);
    let options = ["serve", "--tools", "ask,eval,schedule", "--ask-in-background", "eval"];
    let mut command = home.haltable_with(&server, &options);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);

    let mut ann = Visitor::at(&format!("http://{}/#token={}", served.address, token("ann"))).await;
    ann.write("#message", "Order bolts.").await;
    ann.click("#send").await;
    ann.sees("Needs your answer").await;
    ann.sees("Chase the invoice.\nin 3d").await;
    assert_eq!((ann.count(".choice").await, ann.count("#planted").await), (2, 0));
    ann.click(".choice + .choice").await;

    ann.write("textarea.answer.editor", "1.5").await;
    ann.click(".send-answer").await;
    ann.click(".dock .error-text:not(:empty)").await;
    ann.write("textarea.answer.editor", "12").await;
    ann.click(".send-answer").await;

    // The page of approvals has the questions of all sessions.
    ann.click("textarea.answer:not(.editor)").await;
    ann.click("#to-inbox").await;
    ann.write(".inbox textarea.answer:not(.editor)", "For Bo.").await;
    ann.click(".send-answer").await;
    ann.sees("eval_tool needs approval in the background").await;
    ann.click("a.session").await;
    ann.sees("Ordered.").await;
    assert_eq!(server.last_messages("tool")[2..5], ["large", "12", "For Bo."]);
    ann.click(".approve").await;
    ann.sees("Woken by a background call").await;
    ann.sees("Wakes in 3h").await;
    ann.click(".schedules li:first-child .stop").await;
    ann.sees("Wakes in 3d").await;
    assert_eq!(ann.count(".schedules li").await, 1);

    let client = Client::new(&served.address, &token("ann"));
    let sessions = client.get("/v1/sessions").await.body;
    let path = format!("/v1/sessions/{}", sessions["sessions"][0]["id"].as_str().unwrap());
    client.send(&path, json!({"type": "event", "name": "payment", "data": MARKUP})).await;
    ann.sees("Woken by an outside event").await;
    client.send(&path, json!({"type": "schedule", "text": "Make tea.", "after": 1})).await;
    ann.sees("Woken by a schedule Make tea.").await;
    ann.sees("Tea is ready.").await;
    assert_eq!(ann.count("#planted").await, 0);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_person_reads_a_diff_undoes_it_and_runs_an_edited_message() {
    let home = TestHome::new();
    home.write("a", "old\n");
    home.write("markup", MARKUP);
    let server = Server::from_fn(obey);
    let mut command = home.haltable_with(&server, &["serve", "--yes"]);
    command.env("HALTABLE_TOKEN", token("ann"));
    let served = Served::start(command);

    let mut ann = Visitor::at(&format!("http://{}/#token={}", served.address, token("ann"))).await;
    ann.write("#message", "$ cp markup a; touch '<b id=planted>'").await;
    ann.click("#send").await;
    ann.click(".changes summary").await;
    ann.sees(&format!("-old\n+{MARKUP}")).await;

    home.write("<b id=planted>", "mine");
    ann.click(".changes .undo").await;
    ann.sees("somebody else has changed them\n<b id=planted>").await;
    assert_eq!((ann.count("#planted").await, &*home.read("a").unwrap()), (0, "old\n"));
    ann.click(".take-back").await;
    ann.sees("The undo was taken back").await;
    assert_eq!(home.read("a").unwrap(), MARKUP);

    ann.click(".prompt .edit").await;
    ann.write("dialog[open] textarea", "$ cp a copy").await;
    ann.click("dialog[open] .primary").await;
    // The fork opens once the user has seen what the undo has kept.
    ann.click("dialog[open] .go-on").await;
    ann.sees("Changed copy").await;
    assert_eq!(home.read("copy").unwrap(), "old\n");
    assert_eq!(server.last_messages("user"), ["$ cp a copy"]);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn it_works_in_a_nested_router_and_takes_a_token_out_of_the_address() {
    let service = builder(&MemoryStore::default(), prober()).build().unwrap();
    let url = host(axum::Router::new().nest("/blue/agents", service.router())).await.url;
    let mut mia = Visitor::at(&format!("{url}/blue/agents#token={}", token("mia"))).await;
    mia.sees("manager, operator").await;
    assert_eq!(mia.0.read(&Query::Place).await.unwrap().url, format!("{url}/blue/agents"));
}

#[tokio::test]
async fn each_file_is_served_with_no_token_under_a_strict_policy() {
    let stranger = start(prober()).await.of("eve");
    let files = fs::read_dir(repository().join("agents/src/service/console/assets")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut kinds = BTreeSet::new();
    for name in names {
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        let Answer { status, headers, .. } = stranger.get(&path).await;
        assert_eq!(status, 200, "{path}");
        let policy = headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
        assert_has(policy, "trusted-types 'none'");
        let kind = headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        kinds.insert(format!("{} {kind}", name.rsplit('.').next().unwrap()));
    }
    let expected = ["css text/css", "html text/html", "js text/javascript", "svg image/svg+xml"];
    assert_eq!(kinds.into_iter().collect::<Vec<_>>(), expected);
}
