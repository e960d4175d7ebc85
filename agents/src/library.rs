//! The tools that this program has, and the rules about them.

use haltable::{
    Agent, AgentBuilder, DynTool, Rule,
    model::{ScriptedModel, ToolChoice},
    tool::Registry,
};
use haltable_tools::{
    disk::DiskTool,
    eval::{EvalTool, LocalEval},
};

use crate::{
    exit::Failure,
    options::{AgentOptions, ToolOptions},
    spelling::suggest,
};

const DEFAULT_TOOLS: [&str; 2] = ["disk", "eval"];

/// Every tool, with one agent's settings.
pub struct Library(Registry);

/// An agent that never runs, to find out whether a part of one can be built.
pub fn stand_in() -> AgentBuilder {
    Agent::builder(ScriptedModel::new([]))
}

impl Library {
    pub fn new(options: &ToolOptions) -> Result<Self, Failure> {
        let (registry, root) = (Registry::new(), options.root());
        registry.register(DiskTool::new(root))?;
        registry.register(EvalTool::with_driver(
            options.env.iter().fold(LocalEval::new(root), LocalEval::inherit_env),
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

    pub fn offered(&self, options: &ToolOptions) -> Result<Vec<DynTool>, Failure> {
        let names = options.tools.clone().unwrap_or_else(|| DEFAULT_TOOLS.map(String::from).into());
        let names = names.iter().filter(|name| !matches!(name.trim(), "" | "none"));
        let mut tools = names.map(|name| self.get(name)).collect::<Result<Vec<_>, _>>()?;
        tools.sort_by(|a, b| a.name().cmp(b.name()));
        tools.dedup_by(|a, b| a.name() == b.name());
        Ok(tools)
    }

    pub fn choice(&self, options: &AgentOptions, team: &[String]) -> Result<ToolChoice, Failure> {
        Ok(match options.tool_choice.as_deref() {
            None | Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            Some(tool) if team.iter().any(|name| name == tool) => ToolChoice::Tool(tool.into()),
            Some(tool) => ToolChoice::Tool(self.get(tool)?.name().into()),
        })
    }

    /// The options' rules, for the tools that the team has. A rule for another tool is harmless,
    /// but a misspelt one is still a mistake.
    pub fn rules(&self, options: &ToolOptions, team: &[String]) -> Result<Vec<Rule>, Failure> {
        let team_has = |name: &str| team.iter().any(|known| known == name);
        let kinds = [
            (&options.allow, Rule::allow as fn(String) -> Rule),
            (&options.ask, Rule::ask),
            (&options.deny, Rule::deny),
            (&options.halt_on, Rule::halt),
        ];
        let mut rules = Vec::new();
        for (text, kind) in
            kinds.iter().flat_map(|(texts, kind)| texts.iter().map(move |text| (text, kind)))
        {
            let narrowed = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
            let (text, pattern) =
                narrowed.map_or((&**text, None), |(text, pattern)| (text, Some(pattern)));
            let (name, action) =
                text.split_once(':').map_or((text, None), |(name, action)| (name, Some(action)));
            let rule = |name: &str| {
                pattern
                    .into_iter()
                    .fold(action.into_iter().fold(kind(name.into()), Rule::action), Rule::pattern)
            };
            if team_has(name) {
                rules.push(rule(name));
                // A sub-agent called `eval` must not take a rule away from the tool.
                if name.ends_with("_tool") || self.get(name).is_err() {
                    continue;
                }
            }
            let tool = self.get(name).map_err(|failure| {
                match suggest(name, team.iter().map(String::as_str)) {
                    Some(question) => {
                        Failure::usage(format!("There is no tool `{name:.80}`. {question}"))
                    }
                    None => failure,
                }
            })?;
            stand_in().rule(rule(tool.name())).tool(tool.clone()).build()?;
            rules.extend(team_has(tool.name()).then(|| rule(tool.name())));
        }
        Ok(rules)
    }
}
