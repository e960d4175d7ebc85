//! Makes the library's tools from settings.

#![cfg_attr(
    not(feature = "all-tools"),
    allow(unused_variables, reason = "only the optional tools use some of the parameters")
)]

use haltable::{DynTool, model::DynModel, tool::IntoTool};
use haltable_tools::{
    ask::AskTool,
    disk::DiskTool,
    eval::{EvalTool, LocalEval},
    memory::MemoryTool,
    message::MessageTool,
    schedule::ScheduleTool,
    skill::{SkillTool, Skills},
};
#[cfg(feature = "all-tools")]
use haltable_tools::{
    bash::BashTool,
    computer::{ComputerTool, X11Computer},
    database::DatabaseTool,
    doc::DocTool,
    eval::ContainerEval,
};

#[cfg(feature = "all-tools")]
use crate::{catalog::browser::Browsers, spec::settings::DatabaseAccess};
use crate::{
    catalog::{
        confine::Confinement,
        stand_ins::{NoDisk, NoSandbox},
    },
    spec::{connection_string::is_connection_string, error::ConfigError, settings::ToolSettings},
};

/// Makes a model on demand, so that only a tool that needs one fails for the lack of it.
pub type ModelSource<'a> = &'a dyn Fn() -> Result<DynModel, ConfigError>;

/// Makes a team's tools, and holds what all its agents share.
pub struct ToolFactory {
    pub confinement: Confinement,
    /// Whether the tools are only declared, and so need neither their root nor a sandbox.
    pub is_for_replay: bool,
    #[cfg(feature = "all-tools")]
    browsers: Browsers,
    /// The one computer tool, whose clones take turns at the screen.
    #[cfg(feature = "all-tools")]
    computer: ComputerTool,
}

impl ToolFactory {
    pub fn new(lead: &ToolSettings) -> Self {
        Self {
            confinement: Confinement::default(),
            is_for_replay: false,
            #[cfg(feature = "all-tools")]
            browsers: Browsers::new(lead),
            #[cfg(feature = "all-tools")]
            computer: ComputerTool::new(),
        }
    }

    /// Makes one of [`TOOL_NAMES`](super::TOOL_NAMES). It starts and opens nothing until it is called.
    pub fn make(
        &self,
        name: &str,
        settings: &ToolSettings,
        skills: &Skills,
        model: ModelSource<'_>,
    ) -> Result<DynTool, ConfigError> {
        if self.is_for_replay
            && let Some(tool) = self.make_without_root(name, settings)?
        {
            return Ok(tool);
        }
        let tool = match name {
            "disk_tool" => DiskTool::new(settings.root()).into_tool(),
            "eval_tool" if settings.per_tool.is_confined() => {
                Ok(self.confinement.tool(settings, skills)?)
            }
            "eval_tool" if settings.per_tool.sandbox.is_none() => {
                EvalTool::with_driver(local_eval(settings)).into_tool()
            }
            #[cfg(not(feature = "all-tools"))]
            "eval_tool" => return Err(super::needs_all_tools("sandbox")),
            #[cfg(feature = "all-tools")]
            "eval_tool" => EvalTool::with_driver(container_eval(settings)).into_tool(),
            #[cfg(feature = "all-tools")]
            "bash_tool" => BashTool::new().into_tool(),
            #[cfg(feature = "all-tools")]
            "database_tool" => database(settings).into_tool(),
            #[cfg(feature = "all-tools")]
            "doc_tool" => DocTool::new(settings.root()).into_tool(),
            #[cfg(feature = "all-tools")]
            "computer_tool" => self.computer.clone().into_tool(),
            #[cfg(feature = "all-tools")]
            "browser_tool" => return self.browsers.browser_tool(settings),
            #[cfg(feature = "all-tools")]
            "inspect_tool" => self.browsers.get(settings)?.inspect_tool().into_tool(),
            #[cfg(feature = "all-tools")]
            "extract_tool" => return self.browsers.extract_tool(settings, model),
            #[cfg(feature = "all-tools")]
            "act_tool" => return self.browsers.act_tool(settings),
            "schedule_tool" => ScheduleTool::new().into_tool(),
            "ask_tool" => AskTool::new().into_tool(),
            "message_tool" => MessageTool::new().into_tool(),
            "memory_tool" => MemoryTool::new().into_tool(),
            "skill_tool" => SkillTool::new(skills.clone()).into_tool(),
            _ => return Err(ConfigError::new(format!("this build cannot make the tool `{name}`"))),
        };
        Ok(match resource(name, settings) {
            Some(resource) => tool?.with_resource(resource),
            None => tool?,
        })
    }

    /// Makes a tool for a replay, if the real one would need its root or a sandbox to exist.
    fn make_without_root(
        &self,
        name: &str,
        settings: &ToolSettings,
    ) -> Result<Option<DynTool>, ConfigError> {
        let tool = match name {
            "disk_tool" => DiskTool::with_driver(NoDisk).into_tool(),
            "eval_tool" if settings.per_tool.is_confined() => {
                let readable = settings.per_tool.read.clone();
                EvalTool::with_driver(NoSandbox { readable }).into_tool()
            }
            #[cfg(feature = "all-tools")]
            "doc_tool" => DocTool::with_driver(NoDisk).into_tool(),
            #[cfg(feature = "all-tools")]
            "browser_tool" => {
                self.browsers.get(settings)?.uploads_from(NoDisk).browser_tool().into_tool()
            }
            _ => return Ok(None),
        };
        // A rule with an absolute pattern is matched against the paths below this root.
        let root = || settings.root().display().to_string();
        Ok(Some(tool?.with_resource(resource(name, settings).unwrap_or_else(root))))
    }

    /// Fails if this machine lacks something that the tool needs.
    pub async fn check(&self, name: &str, settings: &ToolSettings) -> Result<(), ConfigError> {
        match name {
            "eval_tool" if settings.per_tool.is_confined() => {
                self.confinement.check(settings).await
            }
            #[cfg(feature = "all-tools")]
            "eval_tool" if settings.per_tool.sandbox.is_some() => {
                container_eval(settings).check().await.map_err(ConfigError::new)
            }
            #[cfg(feature = "all-tools")]
            "database_tool" => database(settings).check().await.map_err(ConfigError::new),
            #[cfg(feature = "all-tools")]
            "computer_tool" => X11Computer::new().check().await.map_err(ConfigError::new),
            #[cfg(feature = "all-tools")]
            "browser_tool" | "inspect_tool" | "extract_tool" | "act_tool" => {
                self.browsers.check(settings)
            }
            _ => Ok(()),
        }
    }

    /// Stops the processes that the tools share.
    pub async fn close(self) {
        #[cfg(feature = "all-tools")]
        self.browsers.close().await;
    }
}

/// Names what a tool works on, so that its remembered approvals lapse when the settings change that.
fn resource(tool: &str, settings: &ToolSettings) -> Option<String> {
    let per_tool = &settings.per_tool;
    match tool {
        "eval_tool" => {
            let host = if per_tool.is_confined() { "the host, confined" } else { "the host" };
            let place = per_tool.sandbox.as_deref().unwrap_or(host);
            Some(format!("{} on {place}", settings.root().display()))
        }
        "database_tool" => per_tool.database.as_deref().map(database_name),
        _ => None,
    }
}

/// Returns a database's path, or the parts of its connection string that say where it is.
fn database_name(location: &str) -> String {
    if !is_connection_string(location) {
        return location.into();
    }
    let is_address = |part: &&str| {
        ["host=", "hostaddr=", "port=", "dbname="].iter().any(|key| part.starts_with(key))
    };
    let mut parts: Vec<&str> = location.split([' ', '?', '&']).filter(is_address).collect();
    if let Some((_, url)) = location.split_once("://") {
        let without_options = url.split('?').next().unwrap_or_default();
        parts.extend(without_options.rsplit('@').next());
    }
    parts.join(" ")
}

fn local_eval(settings: &ToolSettings) -> LocalEval {
    let mut eval = LocalEval::new(settings.root());
    for name in &settings.env {
        eval = eval.inherit_env(name);
    }
    eval
}

#[cfg(feature = "all-tools")]
fn container_eval(settings: &ToolSettings) -> ContainerEval {
    let per_tool = &settings.per_tool;
    let image = per_tool.sandbox.clone().unwrap_or_default();
    let mut eval = ContainerEval::new(image, settings.root());
    for name in &settings.env {
        eval = eval.inherit_env(name);
    }
    if let Some(mebibytes) = per_tool.sandbox_memory {
        eval = eval.max_memory_bytes(u64::from(mebibytes) << 20);
    }
    if let Some(cpus) = per_tool.sandbox_cpus {
        eval = eval.max_cpus(cpus);
    }
    if let Some(processes) = per_tool.sandbox_processes {
        eval = eval.max_processes(processes);
    }
    eval
}

#[cfg(feature = "all-tools")]
fn database(settings: &ToolSettings) -> DatabaseTool {
    let tool = match settings.per_tool.database.as_deref().unwrap_or(":memory:") {
        url if is_connection_string(url) => DatabaseTool::postgres(url),
        path => DatabaseTool::sqlite(path),
    };
    match settings.per_tool.database_access {
        Some(DatabaseAccess::ReadOnly) => tool.read_only(),
        Some(DatabaseAccess::ReadWrite) | None => tool,
    }
}
