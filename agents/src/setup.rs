//! Turns options into an agent.

use std::path::Path;

use haltable::{
    Agent, AgentBuilder, DynTool, Rule,
    model::{DynModel, ScriptedModel, ToolChoice},
    tool::Registry,
};
use haltable_tools::{
    disk::DiskTool,
    eval::{EvalTool, LocalEval},
};

use crate::{
    cli::{AgentOptions, ToolOptions},
    exit::Failure,
    files,
    kept::Kept,
    models, terminal,
};

const DEFAULT_TOOLS: [&str; 2] = ["disk", "eval"];

/// Every tool that this program has.
pub struct Library(Registry);

impl Library {
    pub fn new(root: &Path, env: &[String]) -> Result<Self, Failure> {
        let registry = Registry::new();
        registry.register(DiskTool::new(root))?;
        registry.register(EvalTool::with_driver(
            env.iter().fold(LocalEval::new(root), LocalEval::inherit_env),
        ))?;
        Ok(Self(registry))
    }

    pub fn all(&self) -> Vec<DynTool> {
        self.0.list()
    }

    /// The tool of this name, with or without its `_tool` ending.
    pub fn get(&self, name: &str) -> Result<DynTool, Failure> {
        Ok(self.0.get(&format!("{}_tool", name.trim().trim_end_matches("_tool")))?)
    }

    /// Starts an agent with these tools, and the options' rules and limits. With `can_wait`, a call
    /// that nobody is there to approve stays pending.
    pub fn agent(
        &self,
        model: impl Into<DynModel>,
        tools: &[DynTool],
        options: &ToolOptions,
        can_wait: bool,
    ) -> Result<AgentBuilder, Failure> {
        let rules = self.rules(options)?;
        // A rule for a tool that is not offered is harmless, but a misspelt one is still a mistake.
        let everything =
            self.all().into_iter().fold(Agent::builder(ScriptedModel::new([])), AgentBuilder::tool);
        rules.iter().map(|(_, rule)| rule.clone()).fold(everything, AgentBuilder::rule).build()?;

        let agent = tools.iter().cloned().fold(Agent::builder(model), AgentBuilder::tool);
        let is_offered = |tool: &DynTool| tools.iter().any(|offered| offered.name() == tool.name());
        let rules = rules.into_iter().filter_map(|(tool, rule)| is_offered(&tool).then_some(rule));
        let agent = rules.fold(agent, AgentBuilder::rule);
        let agent = options.tool_timeout.into_iter().fold(agent, AgentBuilder::tool_timeout);
        let agent = options.approval_expiry.into_iter().fold(agent, AgentBuilder::approval_expiry);
        Ok(match options {
            ToolOptions { yes: true, .. } => agent.approve_all(),
            _ if can_wait || options.json || terminal::is_attended() => agent.approve_by_command(),
            _ => agent,
        })
    }

    fn rules(&self, options: &ToolOptions) -> Result<Vec<(DynTool, Rule)>, Failure> {
        let parse = |text: &String, rule: fn(String) -> Rule| {
            let mut parts = text.splitn(2, ':');
            let tool = self.get(parts.next().unwrap_or_default())?;
            let rule = parts.fold(rule(tool.name().into()), Rule::action);
            Ok((tool, rule))
        };
        let allowed = options.allow.iter().map(|text| parse(text, Rule::allow));
        let denied = options.deny.iter().map(|text| parse(text, Rule::deny));
        allowed
            .chain(denied)
            .chain(options.halt_on.iter().map(|text| parse(text, Rule::halt)))
            .collect()
    }

    pub fn offered(&self, options: &ToolOptions) -> Result<Vec<DynTool>, Failure> {
        let names = options.tools.clone().unwrap_or_else(|| DEFAULT_TOOLS.map(String::from).into());
        let names = names.iter().filter(|name| !matches!(name.trim(), "" | "none"));
        let mut tools = names.map(|name| self.get(name)).collect::<Result<Vec<_>, _>>()?;
        tools.sort_by(|a, b| a.name().cmp(b.name()));
        tools.dedup_by(|a, b| a.name() == b.name());
        Ok(tools)
    }
}

/// The agent of `run`, `chat` and `resume`.
pub fn agent(options: &AgentOptions, kept: &Kept, can_wait: bool) -> Result<Agent, Failure> {
    let AgentOptions { model, budgets, tools, .. } = options;
    let (model, library) = (models::model(model)?, Library::new(tools.root(), &tools.env)?);
    let project = if kept.is_chat { files::project_instructions(tools.root())? } else { None };
    let instructions =
        Vec::from_iter(kept.instructions.clone().into_iter().chain(project)).join("\n\n");
    let choice = match options.tool_choice.as_deref() {
        None | Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("required") => ToolChoice::Required,
        Some(tool) => ToolChoice::Tool(library.get(tool)?.name().into()),
    };
    let agent = library
        .agent(model, &library.offered(tools)?, tools, can_wait)?
        .instructions(instructions)
        .tool_choice(choice);
    let agent = kept.output_schema.iter().cloned().fold(agent, AgentBuilder::output_schema);
    let agent = budgets.max_steps.into_iter().fold(agent, AgentBuilder::max_steps);
    let agent = budgets.max_tokens.into_iter().fold(agent, AgentBuilder::max_tokens);
    let agent = budgets.max_cost.into_iter().fold(agent, AgentBuilder::max_cost);
    Ok(budgets.max_time.into_iter().fold(agent, AgentBuilder::max_time).build()?)
}
