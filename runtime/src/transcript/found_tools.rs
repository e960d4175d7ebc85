//! The tools of registries that a conversation has found or used. They stay offered while the others
//! are deferred.

use std::{cmp::Reverse, sync::Arc};

/// The most tools that a conversation keeps. Beyond that, the one that was used longest ago goes.
const MAX_FOUND: usize = 64;

/// The tools in the order in which they were first found, so that a new one moves none of the others.
#[derive(Clone, Debug, Default)]
pub(crate) struct FoundTools(Vec<FoundTool>);

#[derive(Clone, Debug)]
pub(crate) struct FoundTool {
    pub name: Arc<str>,
    /// Whether the provider's latest count of tokens was made after the tool was found.
    pub is_counted: bool,
    /// The higher this is, the more recently the tool was found or called.
    last_use: u64,
}

impl FoundTools {
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|tool| *tool.name == *name)
    }

    /// Adds the results of a search. The first, which is the best, is kept longest.
    pub fn add(&mut self, names: &[Arc<str>]) {
        let names = &names[..names.len().min(MAX_FOUND)];
        for name in names {
            if !self.contains(name) {
                self.0.push(FoundTool { name: name.clone(), is_counted: false, last_use: 0 });
            }
        }
        for name in names.iter().rev() {
            self.mark_used(name);
        }

        if let Some(&(_, newest_to_go)) = self.by_recency().get(MAX_FOUND) {
            let cutoff = newest_to_go.last_use;
            self.0.retain(|tool| tool.last_use > cutoff);
        }
    }

    pub fn mark_used(&mut self, name: &str) {
        let latest = self.0.iter().map(|tool| tool.last_use).max().unwrap_or(0);
        if let Some(tool) = self.0.iter_mut().find(|tool| *tool.name == *name) {
            tool.last_use = latest + 1;
        }
    }

    pub fn mark_counted(&mut self) {
        for tool in &mut self.0 {
            tool.is_counted = true;
        }
    }

    /// Returns each tool with its position, starting with the one that was used last.
    pub fn by_recency(&self) -> Vec<(usize, &FoundTool)> {
        let mut tools: Vec<_> = self.0.iter().enumerate().collect();
        tools.sort_by_key(|(_, tool)| Reverse(tool.last_use));
        tools
    }
}
