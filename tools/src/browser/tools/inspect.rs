//! `inspect_tool`: opens one page, reads it, and closes it.

use haltable::{
    ExecuteContext,
    tool::{Hint, IntoTool, Nature},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{BrowserCall, tool_builder};
use crate::{
    browser::{
        Browser,
        driver::{BrowserDriver, Query, Tab},
        error::BrowserError,
        observation::Observation,
        report::Report,
    },
    operation_log::OperationLog,
};

/// The page for Inspect or Extract to read. A URL alone converts into one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[must_use]
pub struct PageRequest {
    pub(super) url: String,
    /// What to look for.
    #[schemars(length(max = 2000))]
    pub(super) instruction: Option<String>,
    /// Can only lower the limit.
    #[schemars(range(min = 100))]
    pub(super) max_bytes: Option<usize>,
}

impl PageRequest {
    /// Creates a request for the page at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), instruction: None, max_bytes: None }
    }

    /// Says what to look for. If the page is too long, the passages with these words are kept.
    pub fn instruction(self, instruction: impl Into<String>) -> Self {
        Self { instruction: Some(instruction.into()), ..self }
    }

    /// Limits the size of the value, as JSON. This cannot raise the policy's limits.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }
}

impl<T: Into<String>> From<T> for PageRequest {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

impl<D: BrowserDriver> Browser<D> {
    /// Opens one page with no cookies, and returns its text, fields, buttons and links.
    pub async fn inspect(
        &self,
        request: impl Into<PageRequest>,
        cx: &ExecuteContext,
    ) -> Report<Observation> {
        let PageRequest { url, instruction, max_bytes } = request.into();
        let log = OperationLog::start("inspect_tool", "inspect", cx);
        let mut call = BrowserCall::new(self, Some(&url), log, cx).with_max_bytes(max_bytes);
        let result = async {
            let page = fetch_page(&mut call, &url).await?;
            call.truncate_to_budget(page, &instruction.unwrap_or_default()).await
        }
        .await;
        call.report(result).await
    }

    /// Builds `inspect_tool`, which offers [`inspect`](Self::inspect) to a model. It needs no
    /// approval.
    pub fn inspect_tool(&self) -> impl IntoTool + use<D> {
        let browser = self.clone();
        let inspect = move |request: PageRequest, cx: ExecuteContext| {
            let browser = browser.clone();
            async move { browser.inspect(request, &cx).await.into_result() }
        };
        tool_builder("inspect_tool", inspect)
            .description("Reads a web page: its text, fields and links.")
            .nature(|_| Nature::reads().repeatable())
            .hints([Hint::ReadOnly, Hint::Idempotent])
    }
}

/// Reads the summary of the page at `url` in a new tab, and closes that tab whatever happens.
pub(super) async fn fetch_page<D: BrowserDriver>(
    call: &mut BrowserCall<'_, D>,
    url: &str,
) -> Result<Observation, BrowserError> {
    let url = call.browser.policy.check(url)?;
    call.check_budget()?;

    let mut tab = call.tab();
    let page = async {
        call.with_deadline(tab.visit(&url)).await?;
        call.read(&mut tab, &Query::Summary).await
    }
    .await;
    call.close(&mut tab).await;
    page
}
