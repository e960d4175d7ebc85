use dashmap::{DashMap, Entry};

use super::{builder::IntoTool, built::DynTool};
use crate::error::BuildError;

/// Tools by name, for hosts that pick an agent's tools at run time.
///
/// Being registered gives a tool to no agent.
///
/// ```
/// use haltable::{DynTool, tool::{Arguments, Registry}};
///
/// let registry = Registry::new();
/// registry.register(DynTool::declare("ping", async |_: Arguments| Ok("pong")))?;
///
/// assert_eq!(registry.get("ping")?.name(), "ping");
/// assert!(registry.get("pnig").unwrap_err().to_string().contains("Did you mean `ping`?"));
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Debug, Default)]
pub struct Registry(DashMap<String, DynTool>);

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool. If its name is taken, the error says where each of the two was declared.
    #[track_caller]
    pub fn register<Shape>(&self, tool: impl IntoTool<Shape>) -> Result<(), BuildError> {
        let tool = tool.into_tool()?;
        match self.0.entry(tool.name().to_owned()) {
            Entry::Occupied(first) => Err(first.get().clash(&tool)),
            Entry::Vacant(place) => {
                place.insert(tool);
                Ok(())
            }
        }
    }

    /// The tool of this name. The error suggests the nearest spelling.
    pub fn get(&self, name: &str) -> Result<DynTool, BuildError> {
        let found = self.0.get(name).map(|tool| tool.clone());
        found.ok_or_else(|| BuildError::new(DynTool::unknown(name, &self.list())))
    }

    /// All tools, in the order of their names.
    pub fn list(&self) -> Vec<DynTool> {
        let mut tools = Vec::from_iter(self.0.iter().map(|tool| tool.clone()));
        tools.sort_by(|a, b| a.name().cmp(b.name()));
        tools
    }
}
