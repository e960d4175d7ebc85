//! Makes the `eval_tool` of `--confine`.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "only Linux has the sandbox")
)]

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf};

use haltable::{DynTool, tool::IntoTool};
#[cfg(target_os = "linux")]
use haltable_tools::eval::{ConfinedEval, EvalTool};
use haltable_tools::skill::{Skill, Skills};

use crate::spec::{error::ConfigError, files::state_folder, settings::ToolSettings};

/// What the host demands of the sandbox of every agent in a team.
#[derive(Default)]
pub struct Confinement {
    /// The paths that no code may read, beside the state folder. An agent's own root is exempt.
    pub hidden: Vec<PathBuf>,
    pub forbids_unconfined: bool,
}

#[cfg(target_os = "linux")]
impl Confinement {
    /// Makes the tool. Its code can read the agent's skills, so that it can run their scripts.
    pub fn tool(&self, settings: &ToolSettings, skills: &Skills) -> Result<DynTool, ConfigError> {
        let folders = skills.iter().map(Skill::folder);
        let driver = folders.fold(self.driver(settings)?, ConfinedEval::read_if_present);
        Ok(EvalTool::with_driver(driver).into_tool()?)
    }

    /// Fails if the sandbox cannot be built on this machine.
    pub async fn check(&self, settings: &ToolSettings) -> Result<(), ConfigError> {
        self.driver(settings)?.check().await.map_err(ConfigError::new)
    }

    fn driver(&self, settings: &ToolSettings) -> Result<ConfinedEval, ConfigError> {
        if settings.per_tool.sandbox.is_some() {
            return Err(ConfigError::new(
                "--confine and --sandbox are different sandboxes, and no agent can leave the one that holds above it; use one of them",
            ));
        }
        reserve_state_folder(settings);
        let mut driver = ConfinedEval::new(settings.root());
        driver = settings.env.iter().fold(driver, ConfinedEval::inherit_env);
        driver = settings.per_tool.read.iter().fold(driver, ConfinedEval::read);
        driver = self.hidden.iter().chain(&state_folder()).fold(driver, ConfinedEval::hide);
        Ok(if self.forbids_unconfined { driver.forbid_unconfined() } else { driver })
    }
}

/// Creates the state folder if it would be in the root, because only what exists can be hidden. If that
/// fails, the driver sets aside whatever code puts there.
#[cfg(target_os = "linux")]
fn reserve_state_folder(settings: &ToolSettings) {
    if let Some(folder) = state_folder()
        && settings.root().canonicalize().is_ok_and(|root| folder.starts_with(root))
    {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    }
}

#[cfg(not(target_os = "linux"))]
impl Confinement {
    pub fn tool(&self, _: &ToolSettings, _: &Skills) -> Result<DynTool, ConfigError> {
        Err(ConfigError::new("--confine works only on Linux; pass --sandbox IMAGE instead"))
    }

    pub async fn check(&self, settings: &ToolSettings) -> Result<(), ConfigError> {
        self.tool(settings, &Skills::new(settings.root())).map(drop)
    }
}
