//! `browser_tool`: gives each session its own tabs, which the model drives a step at a time.

use std::{path::Path, time::Duration};

use haltable::{
    BuildError, DynTool, ExecuteContext, Image, SessionTool, ToolError,
    tool::{Exposure, IntoTool, Output},
};

use super::{
    automation_args::{Args, BrowserAction, ParsedAction},
    call::{BrowserCall, tool_builder},
    upload,
};
use crate::{
    browser::{
        Browser,
        driver::{BrowserDriver, Query, Tab, TabCommand},
        error::BrowserError,
        observation::Observation,
    },
    disk::reach,
    operation_log::OperationLog,
};

/// The size limit of a page summary. It is low because models ask for one after almost every step.
const MAX_SUMMARY_BYTES: usize = 16 * 1024;

/// One session's instance of `browser_tool`.
struct AutomationTool<D: BrowserDriver> {
    browser: Browser<D>,
    tab: D::Tab,
}

impl<D: BrowserDriver> Browser<D> {
    /// Builds `browser_tool`. Each session has its own tabs and cookies. Clicking, typing,
    /// uploading, accepting a dialog and closing a tab need approval.
    pub fn browser_tool(&self) -> impl IntoTool + use<D> {
        BrowserTool(self.clone())
    }

    /// The longest wait. It ends before the policy's timeout, which would close the page.
    fn max_wait(&self) -> Duration {
        self.policy.limits().time / 4 * 3
    }
}

/// `browser_tool` before it is built.
struct BrowserTool<D>(Browser<D>);

impl<D: BrowserDriver> IntoTool for BrowserTool<D> {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let Self(browser) = self;
        let (uploads, max_wait) = (browser.uploads.clone(), browser.max_wait());
        let for_validation = uploads.clone();
        let open = move || AutomationTool {
            tab: browser.shared.driver.tab(&browser.policy),
            browser: browser.clone(),
        };
        let builder = tool_builder("browser_tool", open)
            .validate(move |args| {
                args.parse(max_wait)?;
                if args.action == BrowserAction::Upload {
                    upload::check(for_validation.as_deref(), args.paths())?;
                }
                Ok(())
            })
            .nature(Args::nature)
            .paths(["paths"]);

        let Some(disk) = uploads else { return builder.build() };
        let root = reach::root_name(&*disk);
        builder
            .exposes([Exposure::PrivateData])
            .resolve_paths(move |args, report| {
                let mut paths = args.paths().iter();
                paths.try_for_each(|path| reach::report_file(&*disk, Path::new(path), report))
            })
            .build()
            .map(|tool| tool.with_resource(root))
    }
}

impl<D: BrowserDriver> SessionTool for AutomationTool<D> {
    type Args = Args;
    type Output = Output;

    async fn call(&mut self, args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
        let action = args.parse(self.browser.max_wait())?;
        let is_summary = matches!(action, ParsedAction::ReadPage(Query::Summary, _));
        let max_bytes = is_summary.then_some(MAX_SUMMARY_BYTES);
        let log = OperationLog::start("browser_tool", args.action, &cx);
        let mut call = BrowserCall::new(&self.browser, args.url.as_deref(), log, &cx)
            .with_max_bytes(max_bytes);

        let mut screenshot = None;
        let result = perform(&mut call, &mut self.tab, action, &mut screenshot).await;
        if result.as_ref().is_err_and(BrowserError::is_interruption) {
            call.close(&mut self.tab).await;
        }

        let mut output = call.report(result).await.into_result()?;
        if let Some(image) = screenshot {
            output = output.image(image);
        }
        Ok(output)
    }

    async fn close(mut self) {
        if let Err(error) = self.tab.close().await {
            tracing::warn!(%error, "a session's page was not seen to close");
        }
    }
}

/// Performs `action`, and returns the resulting page. A screenshot is put in `screenshot`.
async fn perform<D: BrowserDriver>(
    call: &mut BrowserCall<'_, D>,
    tab: &mut D::Tab,
    action: ParsedAction,
    screenshot: &mut Option<Image>,
) -> Result<Observation, BrowserError> {
    call.check_budget()?;
    let page = match action {
        ParsedAction::ReadPage(query, number) => {
            let content = call.read(tab, &query).await?;
            call.select_page(content, number).await?
        }
        ParsedAction::Find(query) => call.read(tab, &query).await?,
        ParsedAction::Visit(url) => {
            let url = call.browser.policy.check(&url)?;
            call.with_deadline(tab.visit(&url)).await?;
            call.read(tab, &Query::Place).await?
        }
        ParsedAction::Perform(step) => {
            call.with_deadline(tab.perform(&step)).await?;
            read_after_step(call, tab).await?
        }
        ParsedAction::Execute(command) => execute(call, tab, &command).await?,
        ParsedAction::List(command) => {
            let text = call.with_deadline(tab.execute(&command)).await?;
            call.redact(Observation::new(text)).await?
        }
        ParsedAction::Upload { selector, paths } => {
            let disk = call.browser.uploads.clone();
            let files = call.cx.blocking(move |_| upload::read(disk.as_deref(), &paths)).await??;
            execute(call, tab, &TabCommand::Upload { selector, files }).await?
        }
        ParsedAction::Screenshot => {
            let image = call.with_deadline(tab.screenshot()).await?;
            let page = call.read(tab, &Query::Place).await?;
            *screenshot = Some(image);
            page
        }
    };
    // The topic is empty because this tool has no `instruction` whose words to keep first.
    call.truncate_to_budget(page, "").await
}

async fn execute<D: BrowserDriver>(
    call: &mut BrowserCall<'_, D>,
    tab: &mut D::Tab,
    command: &TabCommand,
) -> Result<Observation, BrowserError> {
    let text = call.with_deadline(tab.execute(command)).await?;
    let text = call.redact(Observation::new(text)).await?.text;
    Ok(Observation { text, ..read_after_step(call, tab).await? })
}

async fn read_after_step<D: BrowserDriver>(
    call: &mut BrowserCall<'_, D>,
    tab: &mut D::Tab,
) -> Result<Observation, BrowserError> {
    call.read(tab, &Query::Place).await.map_err(|BrowserError { code, message }| {
        BrowserError::new(code, format!("The step was carried out. {message}"))
    })
}
