//! The built-in tool with which a model finds the tools that it is not offered.

mod rank;
mod words;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde_json::json;

use crate::{
    context::ExecuteContext,
    error::BuildError,
    policy::Nature,
    text::truncate::cut,
    tool::{DynTool, Output, Server, ToolError},
};

pub(crate) const SEARCH_TOOL: &str = "tool_search";

const DEFAULT_RESULTS: usize = 5;
/// How much of a tool's description a result shows. The next request has all of it.
const SUMMARY_BYTES: usize = 160;
/// How many words describe what a server's tools are about.
const TOPICS_PER_SERVER: usize = 10;
const MAX_DESCRIPTION_BYTES: usize = 8 << 10;

/// When a model gets a search for tools in place of the tools of its agent's
/// [registries](crate::AgentBuilder::tools_from).
///
/// The agent's other tools are always offered. A tool that the model has found or called is offered
/// from then on, and rules and approval apply to every tool as usual.
///
/// ```
/// use haltable::{Agent, ToolSearch, model::ScriptedModel, tool::Registry};
///
/// let agent = Agent::builder(ScriptedModel::new([]))
///     .tools_from(&Registry::new())
///     .tool_search(ToolSearch::Above(25))
///     .build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolSearch {
    /// When those tools would take more than this percentage of the context window, or are more
    /// than the provider takes. The default is 10. A window of unknown size counts as 100,000 tokens.
    Above(u8),
    /// However few they are.
    Always,
    /// Never, so that every request offers every tool.
    Never,
}

impl Default for ToolSearch {
    fn default() -> Self {
        Self::Above(10)
    }
}

/// The tools of one registry that can be found.
pub(super) struct Source {
    pub server: Option<Arc<Server>>,
    pub tools: Vec<DynTool>,
}

impl Source {
    /// Returns a tool's name without the name of its server before it.
    fn short_name<'a>(&self, tool: &'a DynTool) -> &'a str {
        let strip =
            |server: &Arc<Server>| tool.name().strip_prefix(&server.name)?.strip_prefix('_');
        self.server.as_ref().and_then(strip).unwrap_or(tool.name())
    }

    /// Returns a line with the server's name, and the commonest words in the names of its tools.
    fn summary(&self) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for word in self.tools.iter().flat_map(|tool| words::split(self.short_name(tool))) {
            if word.chars().all(char::is_alphabetic) {
                *counts.entry(word.to_lowercase()).or_default() += 1;
            }
        }
        let mut topics: Vec<&str> = counts.keys().map(String::as_str).collect();
        topics.sort_by_key(|topic| Reverse(counts[*topic]));
        topics.truncate(TOPICS_PER_SERVER);

        let name = self.server.as_ref().map_or("other tools", |server| server.name.as_str());
        format!("\n- {name} ({}): {}", self.tools.len(), topics.join(", "))
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct SearchArgs {
    /// A few words for what you want to do, or the exact names of tools.
    #[schemars(length(min = 1, max = 1000))]
    query: String,
    /// The most tools to find. The default is 5.
    #[schemars(range(min = 1, max = 10))]
    limit: Option<usize>,
}

/// Declares the tool that searches `sources`. The data of its result has their names as `tools`.
pub(super) fn tool(sources: Arc<[Source]>) -> Result<DynTool, BuildError> {
    let description = format!(
        "Finds tools. You have more tools than you are shown, and can call those that this finds. \
         Search before you decide that something cannot be done. These are the servers, with the \
         number of their tools and common words in their names:{}",
        sources.iter().map(Source::summary).collect::<String>()
    );
    let handler = move |args: SearchArgs, cx: ExecuteContext| search(sources.clone(), args, cx);
    DynTool::builder(handler)
        .name(SEARCH_TOOL)
        .description(cut(&description, MAX_DESCRIPTION_BYTES))
        .nature(|_| Nature::reads().repeatable())
        .build()
}

async fn search(
    sources: Arc<[Source]>,
    args: SearchArgs,
    cx: ExecuteContext,
) -> Result<Output, ToolError> {
    let limit = args.limit.unwrap_or(DEFAULT_RESULTS);
    let found = cx.blocking(move |cx| rank::best(&sources, &args.query, limit, cx)).await??;

    let mut text = String::from(if found.is_empty() {
        "No tool matches. Try other words, or the name of a server."
    } else {
        "You can now call these tools:"
    });
    for tool in &found {
        let line = tool.description().trim_start().lines().next().unwrap_or_default();
        let summary = &line[..line.floor_char_boundary(SUMMARY_BYTES)];
        text += &format!("\n- {}: {summary}", tool.name());
    }
    let names: Vec<&str> = found.iter().map(DynTool::name).collect();
    Ok(Output::new(json!({"tools": names})).text(text))
}
