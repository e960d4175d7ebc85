//! The four browser tools, and where their operations wait for review.

use std::time::Duration;

use haltable::{DynTool, ExecuteContext, model::DynModel, tool::IntoTool};
use haltable_tools::browser::{
    Browser, Chromium, Extraction, FolderOperations, Policy, PolicyBuilder, Proposal,
};
use serde_json::json;

use crate::{exit::Failure, files, options::ToolSettings};

/// A grant is issued when its approved call starts, and is used at once.
const GRANT_LIFETIME: Duration = Duration::from_secs(60);

pub fn operations() -> Option<FolderOperations> {
    Some(FolderOperations::new(files::state_folder()?.join("operations")))
}

pub fn tool(
    name: &str,
    chromium: &Chromium,
    settings: &ToolSettings,
    model: &dyn Fn() -> Result<DynModel, Failure>,
) -> Result<DynTool, Failure> {
    let policy = settings.allow_host.iter().fold(Policy::builder(), PolicyBuilder::allow);
    let policy = settings.redact.iter().fold(policy, PolicyBuilder::redact);
    let policy = settings.browser_run_bytes.into_iter().fold(policy, PolicyBuilder::max_run_bytes);
    let browser = Browser::new(chromium.clone(), policy.build()?);
    let browser = operations().into_iter().fold(browser, Browser::store);
    let granter = async |proposal: Proposal, cx: ExecuteContext| {
        cx.is_approved().then(|| proposal.grant(GRANT_LIFETIME))
    };
    Ok(match name {
        "inspect_tool" => browser.inspect_tool().into_tool()?,
        "extract_tool" => {
            let unset = || json!({"description": "what the schema asks for."});
            let schema = settings.extract_schema.clone().unwrap_or_else(unset);
            browser.extract_tool(Extraction::new(schema, model()?)?).into_tool()?
        }
        "act_tool" => browser.act_tool(granter).into_tool()?,
        _ => browser.browser_tool().into_tool()?,
    })
}
