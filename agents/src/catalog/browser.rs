//! Sets up the browser that a team's browser tools share.

use std::{collections::BTreeMap, env, path::PathBuf, time::Duration};

use haltable::{DynTool, ExecuteContext, tool::IntoTool};
use haltable_tools::{
    browser::{Browser, BrowserDriver, Chromium, Extraction, FolderOperations, Policy, Proposal},
    disk::LocalDisk,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    catalog::factory::ModelSource,
    spec::{error::ConfigError, files, settings::ToolSettings},
};

/// How long a grant is valid. It is issued when its approved call starts, and is used at once.
const GRANT_LIFETIME: Duration = Duration::from_secs(60);

/// One Chromium, with a [`Browser`] for each policy. Tools with the same policy share their
/// `Browser`, so that they draw on the same budget of bytes in a run.
pub struct Browsers {
    headless: Chromium,
    /// The Chromium for the agents that show its window. Neither starts until it is needed.
    with_window: Chromium,
    by_policy: Mutex<BTreeMap<PolicyKey, Browser>>,
}

/// The settings that make up a policy, and the choice of Chromium.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PolicyKey {
    hosts: Vec<String>,
    redactions: Vec<String>,
    max_run_bytes: Option<usize>,
    shows_window: bool,
}

impl Browsers {
    pub fn new(lead: &ToolSettings) -> Self {
        let mut chromium = Chromium::new();
        if let Some(program) = chromium_program(lead) {
            chromium = chromium.program(program);
        }
        Self {
            with_window: chromium.clone().show_window(),
            headless: chromium,
            by_policy: Mutex::default(),
        }
    }

    /// Returns the browser that has the policy of these settings.
    pub fn get(&self, settings: &ToolSettings) -> Result<Browser, ConfigError> {
        let key = PolicyKey {
            hosts: settings.per_tool.allow_host.clone(),
            redactions: settings.per_tool.redact.clone(),
            max_run_bytes: settings.per_tool.browser_run_bytes,
            shows_window: settings.show_browser == Some(true),
        };
        let mut browser = Browser::new(self.chromium(settings).clone(), key.policy()?);
        if let Some(store) = operation_store() {
            browser = browser.store(store);
        }
        Ok(self.by_policy.lock().entry(key).or_insert(browser).clone())
    }

    /// Makes a `browser_tool` that uploads from the root.
    pub fn browser_tool(&self, settings: &ToolSettings) -> Result<DynTool, ConfigError> {
        let browser = self.get(settings)?.uploads_from(LocalDisk::open(settings.root())?);
        Ok(browser.browser_tool().into_tool()?)
    }

    pub fn extract_tool(
        &self,
        settings: &ToolSettings,
        model: ModelSource<'_>,
    ) -> Result<DynTool, ConfigError> {
        let browser = self.get(settings)?;
        // Without a schema the tool is only listed, and this text completes its description.
        let placeholder = || json!({"description": "what the schema asks for."});
        let schema = settings.per_tool.extract_schema.clone().unwrap_or_else(placeholder);
        Ok(browser.extract_tool(Extraction::new(schema, model()?)?).into_tool()?)
    }

    /// Makes an `act_tool` that grants an action if its call was approved.
    pub fn act_tool(&self, settings: &ToolSettings) -> Result<DynTool, ConfigError> {
        let granter = async |proposal: Proposal, cx: ExecuteContext| {
            cx.is_approved().then(|| proposal.grant(GRANT_LIFETIME))
        };
        Ok(self.get(settings)?.act_tool(granter).into_tool()?)
    }

    /// Fails if there is no Chromium, no display for its window, or no host that it may visit.
    pub fn check(&self, settings: &ToolSettings) -> Result<(), ConfigError> {
        self.chromium(settings).check().map_err(ConfigError::new)?;
        if settings.per_tool.allow_host.is_empty() {
            return Err(ConfigError::new(
                "no host is allowed; pass --allow-host, with '*' for all public hosts",
            ));
        }
        Ok(())
    }

    pub async fn close(self) {
        self.headless.close().await;
        self.with_window.close().await;
    }

    fn chromium(&self, settings: &ToolSettings) -> &Chromium {
        if settings.show_browser == Some(true) { &self.with_window } else { &self.headless }
    }
}

impl PolicyKey {
    fn policy(&self) -> Result<Policy, ConfigError> {
        let mut policy = Policy::builder();
        for host in &self.hosts {
            policy = policy.allow(host);
        }
        for pattern in &self.redactions {
            policy = policy.redact(pattern);
        }
        if let Some(bytes) = self.max_run_bytes {
            policy = policy.max_run_bytes(bytes);
        }
        Ok(policy.build()?)
    }
}

/// Returns the store in which operations whose outcome is unknown wait for review.
pub fn operation_store() -> Option<FolderOperations> {
    operations_folder().map(FolderOperations::new)
}

/// Returns the folder of the operations, and each path at which Chromium may be looked for.
pub fn paths(lead: &ToolSettings) -> Vec<PathBuf> {
    let mut paths: Vec<_> = operations_folder().into_iter().collect();
    if let Some(program) = chromium_program(lead) {
        let search_path = env::var_os("PATH").unwrap_or_default();
        paths.extend(env::split_paths(&search_path).map(|folder| folder.join(&program)));
        paths.push(program);
    }
    paths
}

fn operations_folder() -> Option<PathBuf> {
    Some(files::state_folder()?.join("operations"))
}

fn chromium_program(lead: &ToolSettings) -> Option<PathBuf> {
    let variable = env::var_os("HALTABLE_CHROMIUM").filter(|path| !path.is_empty());
    lead.chromium.clone().or(variable.map(PathBuf::from))
}
