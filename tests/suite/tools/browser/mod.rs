//! The browser tools.

mod automation;
mod controls;
mod guarded;
mod paging;
mod policy;
mod redaction;
mod stopping;
mod uploads;
mod waiting;
mod walls;
mod windows;

use haltable::{Agent, CallResult, ExecuteContext, Toolbox, model::ScriptedModel};
use haltable_tools::browser::{Browser, BrowserDriver, Chromium, Element, Policy, PolicyBuilder};
use serde_json::{Value, json};

use crate::support::{TEST_TIMEOUT, site::Site};

fn allowing(sites: &[&Site]) -> PolicyBuilder {
    sites
        .iter()
        .fold(Policy::builder().timeout(TEST_TIMEOUT), |policy, site| policy.allow(&site.host))
}

fn live(site: &Site) -> Browser {
    Browser::new(Chromium::new(), allowing(&[site]).build().unwrap())
}

/// One session of `browser_tool`, in which all is approved.
struct Surfer(Toolbox);

impl Surfer {
    fn new(browser: &Browser<impl BrowserDriver>) -> Self {
        let agent = Agent::builder(ScriptedModel::new([])).tool(browser.browser_tool());
        Self(agent.approve_all().grace(TEST_TIMEOUT).build().unwrap().toolbox())
    }

    /// Starts at the site's front page.
    async fn at(site: &Site) -> Self {
        let surfer = Self::new(&live(site));
        surfer.ok(visit(&site.url("/"))).await;
        surfer
    }

    async fn call_with(&self, arguments: Value, cx: &ExecuteContext) -> CallResult {
        self.0.execution("browser_tool", arguments).unwrap().run_with(cx).await
    }

    async fn call(&self, arguments: Value) -> CallResult {
        self.call_with(arguments, &ExecuteContext::default()).await
    }

    /// The value of a call that must succeed.
    async fn ok(&self, arguments: Value) -> Value {
        let mut result = self.call(arguments).await;
        assert_eq!(result.data["status"], "ok", "{}", result.output);
        result.data["value"].take()
    }

    async fn text(&self) -> String {
        self.ok(json!({"action": "page_inspect"})).await["text"].as_str().unwrap().into()
    }

    async fn elements(&self) -> Vec<Element> {
        let mut page = self.ok(json!({"action": "page_inspect"})).await;
        serde_json::from_value(page["elements"].take()).unwrap()
    }

    /// The selector that `page_inspect` lists for the first control with this label.
    async fn selector_of(&self, label: &str) -> String {
        let elements = self.elements().await;
        let found = elements.iter().find(|element| element.label == label);
        found.unwrap_or_else(|| panic!("no {label} in {elements:?}")).selector.clone()
    }

    /// The notes of a call that must succeed.
    async fn notes(&self, arguments: Value) -> String {
        self.ok(arguments).await["notes"].to_string()
    }
}

fn visit(url: &str) -> Value {
    json!({"action": "visit", "url": url})
}

fn click(selector: &str) -> Value {
    json!({"action": "click", "selector": selector})
}

fn set(selector: &str, value: &str) -> Value {
    json!({"action": "text_field_set", "selector": selector, "value": value})
}

fn code(result: &CallResult) -> &str {
    result.data["error"]["code"].as_str().unwrap_or_else(|| panic!("no error: {}", result.output))
}
