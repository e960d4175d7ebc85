//! Resolves the tools that rules and a tool choice name.

use std::env;

use haltable::{
    __private::{escape_glob, suggest},
    Rule,
    model::ToolChoice,
};

use crate::{
    catalog::{
        mcp::tool_prefix,
        placeholder_agent, resolve_tool, sample_tool,
        skills::{SKILL_TOOL, matches_skill},
    },
    spec::{
        AgentSpec,
        error::ConfigError,
        settings::{ApprovalSettings, ToolSettings},
    },
};

const DISK_TOOL: &str = "disk_tool";
const DOC_TOOL: &str = "doc_tool";
const BROWSER_TOOL: &str = "browser_tool";
/// The action of `browser_tool` that reads files.
const UPLOAD: &str = "upload";

/// One of the constructors of [`Rule`], such as [`Rule::deny`].
type RuleKind = fn(String) -> Rule;

/// The names of the tools and MCP servers of an agent and its descendants.
#[derive(Default)]
pub struct ToolNames {
    /// The library's tools, and the tools that stand for agents.
    pub tools: Vec<String>,
    pub servers: Vec<ServerNames>,
    /// The tools that the servers' entries exclude. A rule for one of them is harmless.
    pub excluded: Vec<String>,
}

pub struct ServerNames {
    pub name: String,
    /// The names of the server's tools, if it has started.
    pub tools: Option<Vec<String>>,
}

/// A rule, with the full name of the tool that it is for.
pub struct ResolvedRule {
    pub tool: String,
    pub rule: Rule,
}

impl ToolNames {
    /// Collects the names that a file itself declares, which are those of its servers and agents.
    pub fn declared_by(agent: &AgentSpec) -> Self {
        let mut names = Self::default();
        for name in agent.mcp_servers.keys() {
            names.servers.push(ServerNames { name: name.clone(), tools: None });
        }
        for child in &agent.children {
            names.add_child(child, Self::declared_by(child));
        }
        names
    }

    /// Adds the names within a child, and that of the child's own tool.
    pub fn add_child(&mut self, child: &AgentSpec, within: Self) {
        self.tools.extend(within.tools);
        self.tools.push(child.tool_name());
        self.servers.extend(within.servers);
        self.excluded.extend(within.excluded);
    }

    pub fn tool_choice(&self, given: Option<&str>) -> Result<ToolChoice, ConfigError> {
        Ok(match given {
            None | Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            Some(tool) if self.has_tool(tool) => ToolChoice::Tool(tool.into()),
            Some(tool) if self.may_be_of_server(tool) => ToolChoice::Required,
            Some(tool) => ToolChoice::Tool(resolve_tool(tool)?.into()),
        })
    }

    /// Resolves the rules in the settings. A rule for a tool that the team lacks is harmless and is
    /// left out, but a misspelt one is an error.
    pub fn rules(&self, settings: &ApprovalSettings) -> Result<Vec<ResolvedRule>, ConfigError> {
        let restrictions: [(&[String], RuleKind); 4] = [
            (&with_home_expanded(&settings.ask), Rule::ask),
            (&with_home_expanded(&settings.ask_in_background), |tool| {
                Rule::ask(tool).in_background()
            }),
            (&with_home_expanded(&settings.deny), Rule::deny),
            (&with_home_expanded(&settings.halt_on), Rule::halt),
        ];
        let mut rules = self.allow_rules(&settings.allow)?;
        for (texts, kind) in restrictions {
            for text in texts.iter().map(|text| RuleText::parse(text)) {
                for tool in self.targets(&text, kind)? {
                    rules.push(ResolvedRule { tool: tool.into(), rule: text.to_rule(kind, tool) });
                    // A glob shows the same names as a listing.
                    if tool == DISK_TOOL && text.action == Some("directory_list") {
                        let rule = text.to_rule(kind, tool).action("file_find");
                        rules.push(ResolvedRule { tool: tool.into(), rule });
                    }
                }
            }
        }
        rules.extend(self.reading_rules(&restrictions));
        Ok(rules)
    }

    fn allow_rules(&self, texts: &[String]) -> Result<Vec<ResolvedRule>, ConfigError> {
        let mut rules = Vec::new();
        for text in texts.iter().map(|text| RuleText::parse(text)) {
            for tool in self.targets(&text, Rule::allow)? {
                let mut rule = text.to_rule(Rule::allow, tool);
                // Whoever allows browsing as a whole may not mean to give files away.
                if tool == BROWSER_TOOL && text.action.is_none() && text.pattern.is_none() {
                    rule = rule.when(|arguments| arguments["action"] != UPLOAD);
                }
                rules.push(ResolvedRule { tool: tool.into(), rule });
            }
        }
        Ok(rules)
    }

    /// Repeats the rules that keep `disk_tool` from reading for the other readers of the same files:
    /// all of them for uploads, and those that name paths for `doc_tool` and `skill_tool`.
    fn reading_rules(&self, lists: &[(&[String], RuleKind)]) -> Vec<ResolvedRule> {
        let mut rules = Vec::new();
        for &(texts, kind) in lists {
            for text in texts.iter().map(|text| RuleText::parse(text)) {
                let restricts_reading = matches!(resolve_tool(text.name), Ok(DISK_TOOL))
                    && matches!(text.action, None | Some("file_read"));
                for tool in [DOC_TOOL, SKILL_TOOL] {
                    if let Some(pattern) = text.pattern
                        && restricts_reading
                        && self.has_tool(tool)
                    {
                        let whole = RuleText { action: None, pattern: None, ..text };
                        let rule = whole.to_rule(kind, tool).pattern(pattern);
                        rules.push(ResolvedRule { tool: tool.into(), rule });
                    }
                }
                if restricts_reading && self.has_tool(BROWSER_TOOL) {
                    let rule = text.to_rule(kind, BROWSER_TOOL).action(UPLOAD);
                    rules.push(ResolvedRule { tool: BROWSER_TOOL.into(), rule });
                }
            }
        }
        rules
    }

    /// Returns the team's tools that a rule is for.
    fn targets(&self, text: &RuleText<'_>, kind: RuleKind) -> Result<Vec<&str>, ConfigError> {
        let name = text.name;
        if let (Ok(SKILL_TOOL), Some(pattern)) = (resolve_tool(name), text.pattern)
            && pattern.strip_suffix('*').unwrap_or(pattern).contains(['*', '?', '[', '{', '/'])
        {
            return Err(ConfigError::new(
                "A rule for skills takes a skill's name, or the start of one and `*`. To cover a file, write the rule for `disk`.",
            ));
        }
        let mut targets = self.tools_called(name);
        match resolve_tool(name) {
            // The library's tool is a target even if a sub-agent has its short name, such as `eval`.
            Ok(tool) if self.has_tool(tool) => targets.push(tool),
            // The team lacks this tool, but the rule's action and pattern are still validated.
            Ok(tool) if targets.is_empty() => {
                let sample = sample_tool(tool, &ToolSettings::default())?;
                placeholder_agent().rule(text.to_rule(kind, tool)).tool(sample).build()?;
            }
            Err(_) if self.excluded.iter().any(|tool| tool == name) => {}
            Err(error) if targets.is_empty() && !self.may_be_of_server(name) => {
                return Err(match suggest(name, self.all_tools()) {
                    Some(hint) => {
                        ConfigError::new(format!("There is no tool `{name:.80}`. {hint}"))
                    }
                    None => error,
                });
            }
            _ => {}
        }
        targets.dedup();
        Ok(targets)
    }

    /// Returns all tools of the server with this name, and the tool with this name.
    fn tools_called(&self, name: &str) -> Vec<&str> {
        let servers = self.servers.iter().filter(|server| server.name == name);
        let mut tools: Vec<_> = servers.flat_map(ServerNames::known_tools).collect();
        tools.extend(self.all_tools().find(|tool| *tool == name));
        tools
    }

    fn all_tools(&self) -> impl Iterator<Item = &str> {
        let of_servers = self.servers.iter().flat_map(ServerNames::known_tools);
        self.tools.iter().map(String::as_str).chain(of_servers)
    }

    fn has_tool(&self, name: &str) -> bool {
        self.all_tools().any(|tool| tool == name)
    }

    /// Whether this is a server's name, or could be that of a tool of a server that has not started.
    fn may_be_of_server(&self, name: &str) -> bool {
        self.servers.iter().any(|server| {
            let prefix = tool_prefix(&server.name) + "_";
            server.name == name || (server.tools.is_none() && name.starts_with(&prefix))
        })
    }
}

/// Repeats each rule whose pattern starts with `~/` with the path of the home folder. No shell expands
/// it there, and the rule would otherwise match only a call that spells its path in that way.
fn with_home_expanded(texts: &[String]) -> Vec<String> {
    let expand = |text: &String| {
        let pattern = RuleText::parse(text).pattern?;
        let rest = pattern.strip_prefix("~/")?;
        let home = env::home_dir()?;
        let home = home.canonicalize().unwrap_or(home);
        Some(text.replacen(pattern, &format!("{}/{rest}", escape_glob(home.to_str()?)), 1))
    };
    texts.iter().cloned().chain(texts.iter().filter_map(expand)).collect()
}

impl ServerNames {
    fn known_tools(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().flatten().map(String::as_str)
    }
}

/// The parts of a rule as it is written: `TOOL[:ACTION][(PATTERN)][@ROLE]`.
pub struct RuleText<'a> {
    pub name: &'a str,
    action: Option<&'a str>,
    pub pattern: Option<&'a str>,
    pub role: Option<&'a str>,
}

impl<'a> RuleText<'a> {
    /// Splits the optional parts off the text, from the right. What remains is the name.
    pub fn parse(text: &'a str) -> Self {
        let mut parts = Self { name: text, action: None, pattern: None, role: None };
        // An `@` with a `)` at the end is part of the pattern.
        if let Some((rest, role)) = text.trim().rsplit_once('@')
            && !role.is_empty()
            && !role.ends_with(')')
        {
            parts.name = rest;
            parts.role = Some(role);
        }
        if let Some(unclosed) = parts.name.trim().strip_suffix(')')
            && let Some((rest, pattern)) = unclosed.split_once('(')
        {
            parts.name = rest;
            parts.pattern = Some(pattern);
        }
        if let Some((rest, action)) = parts.name.split_once(':') {
            parts.name = rest;
            parts.action = Some(action);
        }
        parts
    }

    fn to_rule(&self, kind: RuleKind, tool: &str) -> Rule {
        let mut rule = kind(tool.into());
        if let Some(action) = self.action {
            rule = rule.action(action);
        }
        match self.pattern.map(String::from) {
            // Users know a skill by its name, and not by the folder that it happens to be in.
            Some(pattern) if tool == SKILL_TOOL => {
                rule = rule.when(move |arguments| {
                    arguments["name"].as_str().is_some_and(|name| matches_skill(&pattern, name))
                });
            }
            Some(pattern) => rule = rule.pattern(pattern),
            None => {}
        }
        if let Some(role) = self.role {
            rule = rule.role(role);
        }
        rule
    }
}
