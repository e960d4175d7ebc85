//! Applies the policy to one call of a tool: its deadline, redaction, byte budget and report.

use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use haltable::{
    __private::json_len,
    DynTool, ExecuteContext,
    tool::{Exposure, Handler, ToolBuilder},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::{
    browser::{
        Browser,
        driver::{BrowserDriver, Query, Tab},
        error::{BrowserError, ErrorCode},
        observation::Observation,
        operation_store::Operation,
        report::{Provenance, Report, Status},
        truncate::truncate_with_ellipsis,
    },
    operation_log::OperationLog,
};

/// How long a page may take to close, unless the call is cancelled.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// No page is opened for a run that has fewer bytes than this left in its budget.
const MIN_VALUE_BYTES: usize = 256;
/// An upper bound on the size of a report without its value and its provenance.
const REPORT_OVERHEAD_BYTES: usize = 160;
const MAX_URL_BYTES: usize = 500;
const MAX_MESSAGE_BYTES: usize = 600;
/// The most calls of one tool that run at once. It is low because each open page is a process.
const MAX_CONCURRENT_CALLS: usize = 8;

/// The state of one browser operation, from its start to its [`Report`].
pub(super) struct BrowserCall<'a, D> {
    pub browser: &'a Browser<D>,
    pub cx: &'a ExecuteContext,
    actor: String,
    run: String,
    started_at: Instant,
    pub provenance: Provenance,
    /// The caller's own limit on the size of the value, as JSON.
    max_bytes: usize,
    /// The most severe status so far.
    status: Status,
    log: OperationLog,
}

/// Starts a tool with the settings that all four share. Each counts as a way out, because a
/// URL can carry data to any allowed host.
pub(super) fn tool_builder<H: Handler<Shape>, Shape>(
    name: &str,
    handler: H,
) -> ToolBuilder<H::Args> {
    DynTool::builder(handler)
        .name(name)
        .version(env!("CARGO_PKG_VERSION"))
        .exposes([Exposure::UntrustedContent, Exposure::WayOut])
        .concurrency(MAX_CONCURRENT_CALLS)
}

impl<'a, D: BrowserDriver> BrowserCall<'a, D> {
    pub fn new(
        browser: &'a Browser<D>,
        url: Option<&str>,
        mut log: OperationLog,
        cx: &'a ExecuteContext,
    ) -> Self {
        let (actor, run) = browser.actor_and_run(cx);
        let provenance = Provenance {
            url: url.map(|url| redact_and_shorten(browser, url, MAX_URL_BYTES)),
            final_url: None,
            time: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            backend: browser.shared.driver.name().into(),
            operation: uuid::Uuid::now_v7().to_string(),
        };
        log.details.host = provenance.url.as_deref().and_then(host_of);

        Self {
            browser,
            cx,
            actor,
            run,
            started_at: Instant::now(),
            provenance,
            max_bytes: usize::MAX,
            status: Status::Ok,
            log,
        }
    }

    pub fn with_max_bytes(self, max_bytes: Option<usize>) -> Self {
        Self { max_bytes: max_bytes.unwrap_or(usize::MAX), ..self }
    }

    pub fn tab(&self) -> D::Tab {
        self.browser.shared.driver.tab(&self.browser.policy)
    }

    /// Awaits `work`, but drops it when the call is cancelled or the policy's timeout expires.
    pub async fn with_deadline<T>(
        &self,
        work: impl Future<Output = Result<T, BrowserError>>,
    ) -> Result<T, BrowserError> {
        let time = self.browser.policy.limits().time;
        let remaining = time.saturating_sub(self.started_at.elapsed());
        self.cx.or_cancelled(timeout(remaining, work)).await?.unwrap_or_else(|_| {
            let message = format!("It took over {time:?}, so it was stopped and its page closed.");
            Err(BrowserError::new(ErrorCode::TimedOut, message))
        })
    }

    /// Fails if the run has used up its byte budget.
    pub fn check_budget(&self) -> Result<(), BrowserError> {
        let limit = self.browser.policy.limits().run_bytes;
        if self.browser.shared.budgets.spent(&self.run) + MIN_VALUE_BYTES <= limit {
            return Ok(());
        }
        let message = format!("This run has read its {limit} bytes. Answer with what you have.");
        Err(BrowserError::new(ErrorCode::BudgetExhausted, message))
    }

    /// Reads and redacts the page. Fails if the tab is at a URL that the policy does not allow.
    pub async fn read(
        &mut self,
        tab: &mut D::Tab,
        query: &Query,
    ) -> Result<Observation, BrowserError> {
        let page = self.with_deadline(tab.read(query)).await?;
        self.provenance.final_url =
            Some(redact_and_shorten(self.browser, &page.url, MAX_URL_BYTES));
        self.browser.policy.check_shown(&page.url)?;
        self.redact(page).await
    }

    pub async fn redact(&self, mut page: Observation) -> Result<Observation, BrowserError> {
        let policy = self.browser.policy.clone();
        let redact = move |_: &_| {
            page.redact(policy.redactor());
            page
        };
        Ok(self.cx.blocking(redact).await?)
    }

    /// Truncates `page` to `limit` bytes, and prefers the parts that mention `topic`.
    pub async fn truncate(
        &mut self,
        mut page: Observation,
        limit: usize,
        topic: &str,
    ) -> Result<Observation, BrowserError> {
        let topic = topic.to_owned();
        let truncate = move |_: &_| {
            page.truncate(limit, &topic);
            page
        };
        let page = self.cx.blocking(truncate).await?;
        if page.is_cut {
            self.escalate(Status::Truncated);
        }
        Ok(page)
    }

    /// Divides `content` into pages of the size that the call may return, and returns one of them.
    pub async fn select_page(
        &self,
        mut content: Observation,
        number: usize,
    ) -> Result<Observation, BrowserError> {
        let limit = self.max_value_bytes();
        self.cx.blocking(move |_| content.keep_page(number, limit).map(|()| content)).await?
    }

    /// Truncates `page` to the size that the call may return, and charges the run for it.
    pub async fn truncate_to_budget(
        &mut self,
        page: Observation,
        topic: &str,
    ) -> Result<Observation, BrowserError> {
        let limit = self.reserve_bytes(json_len(&page));
        self.truncate(page, limit, topic).await
    }

    /// Redacts `value`, truncates it to the size that the call may return, and charges the run.
    pub fn redact_and_truncate(&mut self, mut value: Value) -> Value {
        self.browser.policy.redactor().redact_value(&mut value);
        let size = json_len(&value);
        let limit = self.reserve_bytes(size);
        if limit < size {
            haltable::tool::fit(&mut value, limit);
            self.escalate(Status::Truncated);
        }
        value
    }

    /// Closes the page, or escalates to [`Status::CleanupPending`] if that fails. After a cancel it
    /// stops waiting early, so that the tool still returns within its grace period.
    pub async fn close(&mut self, tab: &mut D::Tab) {
        let deadline = async {
            if self.cx.or_cancelled(sleep(CLOSE_TIMEOUT)).await.is_err() {
                sleep(self.cx.grace() / 4 * 3).await;
            }
        };
        let is_closed = tokio::select! {
            biased;
            closed = tab.close() => closed.is_ok(),
            () = deadline => false,
        };
        if !is_closed {
            self.escalate(Status::CleanupPending);
        }
    }

    /// Sets the call's status, unless it already has a more severe one.
    pub fn escalate(&mut self, status: Status) {
        if severity(status) > severity(self.status) {
            self.status = status;
        }
    }

    /// Describes this call as a record for the operation store.
    pub fn operation(&self, status: Status) -> Operation {
        let Provenance { url, final_url, time, operation, .. } = self.provenance.clone();
        Operation {
            id: operation,
            status,
            actor: self.actor.clone(),
            run: self.run.clone(),
            url: url.or(final_url).unwrap_or_default(),
            digest: None,
            time,
        }
    }

    /// Finishes the call. If its page did not close, the call is also stored for review.
    pub async fn report<T>(mut self, result: Result<T, BrowserError>) -> Report<T> {
        // An error message may quote the page, so it is redacted too.
        let result = result.map_err(|error| {
            self.escalate(Status::Error);
            BrowserError::new(
                error.code,
                redact_and_shorten(self.browser, &error.message, MAX_MESSAGE_BYTES),
            )
        });

        if self.status == Status::CleanupPending
            && let Err(error) = self.browser.store.save(self.operation(self.status)).await
        {
            tracing::warn!(%error, "a page that did not close could not be listed for review");
        }

        if let Some(url) = &self.provenance.final_url {
            self.log.details.host = host_of(url);
        }
        Report::new(self.status, self.log.finish(result), self.provenance)
    }

    /// Takes up to `wanted` bytes from the run's budget, within the limits on one result, and
    /// returns how many it got.
    fn reserve_bytes(&self, wanted: usize) -> usize {
        let limit = self.browser.policy.limits().run_bytes;
        self.browser.shared.budgets.take(&self.run, wanted.min(self.max_value_bytes()), limit)
    }

    fn max_value_bytes(&self) -> usize {
        let limit = self.browser.policy.limits().result_bytes.min(self.cx.max_output_bytes());
        let overhead = REPORT_OVERHEAD_BYTES + json_len(&self.provenance);
        limit.saturating_sub(overhead).min(self.max_bytes)
    }
}

fn host_of(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(String::from)
}

fn severity(status: Status) -> u8 {
    match status {
        Status::Ok => 0,
        Status::Truncated => 1,
        Status::Error => 2,
        Status::CleanupPending => 3,
        Status::Unknown => 4,
    }
}

fn redact_and_shorten<D>(browser: &Browser<D>, text: &str, limit: usize) -> String {
    let mut text = text.to_owned();
    browser.policy.redactor().redact_text(&mut text);
    truncate_with_ellipsis(&mut text, limit);
    text
}
