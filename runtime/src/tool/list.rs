//! An ordered list of tools in which a name is found in constant time.

use std::{collections::HashMap, ops::Deref};

use super::dyn_tool::DynTool;

/// Tools in the order in which they were added. Of two with the same name, the first is found.
#[derive(Clone, Default)]
pub(crate) struct ToolList {
    tools: Vec<DynTool>,
    positions: HashMap<String, usize>,
}

impl ToolList {
    pub fn push(&mut self, tool: DynTool) {
        self.positions.entry(tool.name().into()).or_insert(self.tools.len());
        self.tools.push(tool);
    }

    pub fn find(&self, name: &str) -> Option<&DynTool> {
        self.tools.get(*self.positions.get(name)?)
    }
}

impl FromIterator<DynTool> for ToolList {
    fn from_iter<I: IntoIterator<Item = DynTool>>(tools: I) -> Self {
        let mut list = Self::default();
        for tool in tools {
            list.push(tool);
        }
        list
    }
}

impl Deref for ToolList {
    type Target = [DynTool];

    fn deref(&self) -> &[DynTool] {
        &self.tools
    }
}
