//! Reads the TOML of an agent file into an [`AgentSpec`].
//!
//! The reader goes on after an error, so that it can report all of them with their lines.

use std::{collections::BTreeMap, fmt::Display, ops::Range};

use haltable::{BuildError, SubAgent};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{
    keys, lookalike::describe_lookalike, secrets::refuse_secrets_in_server, standing, tree,
};
use crate::{
    catalog::{TOOL_NAMES, mcp::McpServers, placeholder_agent, resolve_tool, sample_tool},
    spec::{
        AgentSpec,
        error::ConfigError,
        settings::{Settings, ToolSettings},
    },
};

/// The tools that the runtime adds by itself.
const RUNTIME_TOOLS: [&str; 3] = ["background", "final_answer", "transfer_back"];
const MAX_ERRORS: usize = 100;

type Item<'a> = Spanned<DeValue<'a>>;
type Span = Range<usize>;

/// Where an agent is in its file's tree.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Lead,
    Child,
}

/// Where the text of a file comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    User,
    /// A session has stored the text, where nobody can correct it. A child's setting that is too
    /// loose is then no error, and is tightened when the team is built.
    Store,
}

struct Reader<'a> {
    file: &'a str,
    text: &'a str,
    /// The byte offset of each `\n` in the text.
    line_ends: Vec<usize>,
    errors: Vec<ConfigError>,
    lines_with_bad_syntax: Vec<usize>,
}

/// Returns the lead of the file called `file`, or all errors in its text.
pub fn read(file: &str, text: &str, origin: Origin) -> Result<AgentSpec, ConfigError> {
    let mut reader = Reader {
        file,
        text,
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        errors: Vec::new(),
        lines_with_bad_syntax: Vec::new(),
    };

    let (table, syntax_errors) = DeTable::parse_recoverable(text);
    for error in syntax_errors.iter().take(MAX_ERRORS) {
        reader.report_syntax(error);
    }
    let lead = reader.read_agent(table.get_ref(), 0..0, Level::Lead);
    if origin == Origin::User {
        let room = MAX_ERRORS.saturating_sub(reader.errors.len());
        reader.errors.extend(tree::check(&lead).into_iter().take(room));
    }

    match reader.into_error() {
        Some(error) => Err(error),
        None => Ok(lead),
    }
}

impl Reader<'_> {
    fn read_agent(&mut self, table: &DeTable<'_>, span: Span, level: Level) -> AgentSpec {
        let mut agent = AgentSpec {
            file: Some(self.file.into()),
            line: self.line_of(&span),
            ..AgentSpec::default()
        };

        // Children and servers are read first, because a rule can name them.
        for (key, item) in table {
            let key = &**key.get_ref();
            if matches!(key, "agents" | "handoffs") {
                agent.children.extend(self.read_children(key, item));
            }
        }
        if let Some(item) = table.get("mcp_servers") {
            agent.mcp_servers = self.read_servers(item);
        }

        let mut settings = Map::new();
        for (key, item) in table {
            agent.key_lines.insert(key.get_ref().to_string(), self.line_of(&key.span()));
            if let Err(error) = self.read_key(key.get_ref(), item, level, &mut agent, &mut settings)
            {
                self.report(key.span(), error);
            }
        }
        match Settings::from_keys(&settings) {
            Ok(settings) => agent.settings = settings,
            Err(error) => self.report(span, error),
        }

        // Only the lead gets the default tools.
        if level == Level::Child {
            agent.settings.tools.tools.get_or_insert_default();
        }
        agent
    }

    /// Reads one key into the agent or, if it is a setting, adds its checked value to `settings`.
    fn read_key(
        &mut self,
        key: &str,
        item: &Item<'_>,
        level: Level,
        agent: &mut AgentSpec,
        settings: &mut Map<String, Value>,
    ) -> Result<(), ConfigError> {
        match key {
            "agents" | "handoffs" | "mcp_servers" => {}
            "description" => agent.description = read_text(key, item)?,
            "instructions" => agent.instructions = Some(read_text(key, item)?),
            "contain_halt" => agent.contain_halt = read_bool(key, item)?,
            "output_schema" => agent.output_schema = Some(read_output_schema(item)?),
            "extract_schema" => {
                settings.insert(key.into(), read_extract_schema(item)?);
            }
            "standing" if level == Level::Child => {
                return Err(ConfigError::new(
                    "Only the first agent has sessions of its own, so write [standing.NAME] at the top, or give this agent its own file.",
                ));
            }
            "standing" => {
                let (agents, errors) = standing::read(item, &|span| self.line_of(span));
                agent.standing = agents;
                for (span, message) in errors {
                    self.report(span, message);
                }
            }
            "approval_expiry" if level == Level::Child => {
                return Err(ConfigError::new(
                    "Approvals are the first agent's, so set `approval_expiry` at the top.",
                ));
            }
            _ => {
                keys::check_name(key)?;
                if let Some(value) = self.read_setting(key, item, agent) {
                    settings.insert(key.into(), value);
                }
            }
        }
        Ok(())
    }

    /// Returns the value of a setting. A bad value, or a bad item of a list, is reported and left out.
    fn read_setting(&mut self, key: &str, item: &Item<'_>, agent: &AgentSpec) -> Option<Value> {
        let mut check = |span, value| match keys::check_value(key, &value, agent) {
            Ok(()) => Some(value),
            Err(error) => {
                self.report(span, error);
                None
            }
        };
        if !keys::takes_list(key) {
            return check(item.span(), to_json(item).unwrap_or_default());
        }
        let items = list_items(key, item).into_iter();
        Some(Value::Array(items.filter_map(|(span, value)| check(span, value)).collect()))
    }

    /// Reads the tables below `agents` or `handoffs`.
    fn read_children(&mut self, key: &str, item: &Item<'_>) -> Vec<AgentSpec> {
        let not_a_table = format!("Write each of the {key} as a table of its own: [{key}.NAME].");
        let Some(tables) = item.get_ref().as_table() else {
            self.report(item.span(), not_a_table);
            return Vec::new();
        };

        let mut children = Vec::new();
        for (name, item) in tables {
            let Some(table) = item.get_ref().as_table() else {
                self.report(name.span(), &not_a_table);
                continue;
            };
            let mut child = self.read_agent(table, name.span(), Level::Child);
            child.name = name.get_ref().to_string();
            child.is_handoff = key == "handoffs";
            self.check_child(&child, name.span());
            children.push(child);
        }
        children
    }

    fn check_child(&mut self, child: &AgentSpec, span: Span) {
        if child.description.is_empty() {
            self.report(
                span.clone(),
                "This agent needs a `description`, by which the one above it knows when to use it.",
            );
        }
        let name = child.name.as_str();
        if RUNTIME_TOOLS.contains(&name) || TOOL_NAMES.contains(&name) {
            self.report(span.clone(), "A tool has this name already. Give the agent another.");
        }
        if let Err(error) = check_tool_name(child.tool_name()) {
            self.report(span, error);
        }
    }

    fn read_servers(&mut self, item: &Item<'_>) -> BTreeMap<String, Value> {
        let mut servers = BTreeMap::new();
        let Some(tables) = item.get_ref().as_table() else {
            self.report(
                item.span(),
                "Write each server as a table of its own: [mcp_servers.NAME].",
            );
            return servers;
        };

        for (name, item) in tables {
            let entry = to_json(item).unwrap_or_default();
            let checked =
                refuse_secrets_in_server(&entry).and_then(|()| McpServers::check_syntax(&entry));
            if let Err(error) = checked {
                self.report(name.span(), format!("In this MCP server: {error}"));
            }
            servers.insert(name.get_ref().to_string(), entry);
        }
        servers
    }

    fn line_of(&self, span: &Span) -> usize {
        1 + self.line_ends.partition_point(|end| *end < span.start)
    }

    fn report(&mut self, span: Span, message: impl Display) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(ConfigError::at(self.file, self.line_of(&span), message));
        }
    }

    /// Reports a syntax error without quoting its line, which may hold a key.
    fn report_syntax(&mut self, error: &toml::de::Error) {
        let span = error.span().unwrap_or_default();
        let message = match describe_lookalike(self.text, &span) {
            Some(lookalike) => format!("This line has {lookalike}."),
            None => format!("This is not TOML: {}.", error.message()),
        };
        self.lines_with_bad_syntax.push(self.line_of(&span));
        self.report(span, message);
    }

    /// Combines the errors in the order of their lines. One slip in the syntax often causes several
    /// errors on its line, and only the first of them is kept, because it says the most.
    fn into_error(mut self) -> Option<ConfigError> {
        self.errors.sort_by_key(|error| error.line);
        self.errors.dedup_by(|later, first| {
            let has_bad_syntax =
                first.line.is_some_and(|line| self.lines_with_bad_syntax.contains(&line));
            later.line == first.line && (has_bad_syntax || later.message == first.message)
        });
        ConfigError::combine(self.errors)
    }
}

/// Splits the value of a setting that takes a list into its items, each with its own span. An item
/// that has no JSON form becomes null, which no setting takes.
fn list_items(key: &str, item: &Item<'_>) -> Vec<(Span, Value)> {
    let spanned = |item: &Item<'_>| (item.span(), to_json(item).unwrap_or_default());
    match item.get_ref() {
        DeValue::Array(items) => items.iter().map(spanned).collect(),
        // `body_field` can also be a table, which stands for a list of `NAME=JSON`.
        DeValue::Table(fields) if key == "body_field" => {
            let mut items = Vec::new();
            for (name, item) in fields {
                let field = to_json(item).map(|value| format!("{}={value}", name.get_ref()));
                items.push((item.span(), field.map(Value::String).unwrap_or_default()));
            }
            items
        }
        _ => vec![spanned(item)],
    }
}

/// Fails if the runtime would refuse a sub-agent with this name.
fn check_tool_name(name: String) -> Result<(), BuildError> {
    let child = placeholder_agent().build()?;
    placeholder_agent().sub_agent(SubAgent::new(name, "", child)).build()?;
    Ok(())
}

fn read_text(key: &str, item: &Item<'_>) -> Result<String, ConfigError> {
    match item.get_ref().as_str() {
        Some(text) => Ok(text.trim().into()),
        None => Err(ConfigError::new(format!("`{key}` takes text in quotes."))),
    }
}

fn read_bool(key: &str, item: &Item<'_>) -> Result<bool, ConfigError> {
    item.get_ref()
        .as_bool()
        .ok_or_else(|| ConfigError::new(format!("`{key}` takes true or false.")))
}

fn read_output_schema(item: &Item<'_>) -> Result<Value, ConfigError> {
    let schema = read_schema(item)?;
    placeholder_agent().output_schema(schema.clone()).build()?;
    Ok(schema)
}

fn read_extract_schema(item: &Item<'_>) -> Result<Value, ConfigError> {
    let schema = read_schema(item)?;
    let mut settings = ToolSettings::default();
    settings.per_tool.extract_schema = Some(schema.clone());
    sample_tool(resolve_tool("extract")?, &settings)?;
    Ok(schema)
}

/// Reads a JSON Schema, which is a table or JSON in a string.
fn read_schema(item: &Item<'_>) -> Result<Value, ConfigError> {
    match to_json(item)? {
        Value::String(text) => serde_json::from_str(&text).map_err(|error| {
            ConfigError::new(format!(
                "A schema is a table, or JSON in a string. This is no JSON: {error}."
            ))
        }),
        table => Ok(table),
    }
}

fn to_json(item: &Item<'_>) -> Result<Value, ConfigError> {
    Value::deserialize(ValueDeserializer::from(item.clone()))
        .map_err(|error| ConfigError::new(error.message()))
}
