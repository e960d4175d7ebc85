//! Keeps a registry in sync with the tools that a server lists.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use haltable::{
    __private::{PatternBudget, SchemaBudget},
    BuildError, DynTool,
    tool::{Arguments, Exposure, Nature, Registry, ToolBuilder, cut},
};
use serde_json::{Value, json};

use super::names;
use crate::mcp::client::config::filter::ToolFilter;

const MAX_DESCRIPTION_BYTES: usize = 16 * 1024;
const MAX_WARNING_BYTES: usize = 1024;

/// The tools of one server that are registered, and those that were left out.
#[derive(Default)]
pub(crate) struct Catalogue {
    /// The registered tools, by the server's own names for them.
    registered: BTreeMap<String, RegisteredTool>,
    /// The aliases that the tools excluded by the filter would have had.
    pub excluded: Vec<String>,
    /// One warning for each listed tool that cannot be used.
    pub warnings: Vec<String>,
    /// How long a call may take, if that is less than its agent allows.
    pub call_timeout: Option<Duration>,
}

struct RegisteredTool {
    /// The tool's name in the registry.
    alias: String,
    /// The server's description of the tool, as it came in `tools/list`.
    listing: Value,
    /// The patterns of its schema that only the server checks.
    unchecked: Vec<String>,
}

/// Why a listed tool cannot be used.
#[derive(Debug, thiserror::Error)]
enum UnusableTool {
    #[error("it has no name")]
    Unnamed,
    #[error("it is the second that is named {0:?}")]
    DuplicateName(String),
    #[error("the tool `{alias}` {reason}")]
    SchemaOverLimit { alias: String, reason: String },
    #[error(transparent)]
    Invalid(#[from] BuildError),
}

impl Catalogue {
    /// Updates `registry` to hold the listed tools that pass `filter`. A tool that was already
    /// registered keeps its alias.
    ///
    /// `declare` starts a tool, given its alias and its listing.
    pub fn update(
        &mut self,
        server: &str,
        listings: Vec<Value>,
        filter: &ToolFilter,
        registry: &Registry,
        declare: impl Fn(&str, &Value) -> ToolBuilder<Arguments>,
    ) {
        let (mut listings, mut errors) = index_by_name(listings);
        self.excluded = listings
            .extract_if(.., |name, _| !filter.allows(server, name))
            .map(|(name, _)| names::alias(server, &name, |_| false))
            .collect();

        let mut previous = std::mem::take(&mut self.registered);
        for (_, removed) in previous.extract_if(.., |name, _| !listings.contains_key(name)) {
            registry.remove(&removed.alias);
        }
        let mut taken: HashSet<_> = previous.values().map(|tool| tool.alias.clone()).collect();

        // A tool whose name needs no sanitising has the first claim to its alias.
        let mut listings: Vec<_> = listings.into_iter().collect();
        listings.sort_by_key(|(name, _)| !names::is_valid(name));

        let mut budget = SchemaBudget::for_server();
        let mut patterns = PatternBudget::default();
        for (name, listing) in listings {
            let existing = previous.remove(&name);
            let mut schema = input_schema(&listing);
            let unchecked = patterns.remove_unusable(&mut schema);
            let is_unchanged = existing
                .as_ref()
                .is_some_and(|tool| tool.listing == listing && tool.unchecked == unchecked);
            let alias = match existing {
                Some(tool) => tool.alias,
                None => names::alias(server, &name, |alias| taken.contains(alias)),
            };
            taken.insert(alias.clone());

            let result = match budget.take(&schema) {
                Err(reason) => Err(UnusableTool::SchemaOverLimit {
                    alias: alias.clone(),
                    reason: reason.to_string(),
                }),
                Ok(()) if is_unchanged => Ok(()),
                Ok(()) => {
                    let tool = declare(&alias, &listing).parameters(schema);
                    register(tool, &listing, self.call_timeout, registry)
                }
            };
            match result {
                Ok(()) => {
                    self.registered.insert(name, RegisteredTool { alias, listing, unchecked });
                }
                Err(error) => {
                    registry.remove(&alias);
                    errors.push(error);
                }
            }
        }
        self.set_warnings(server, &errors);
    }

    /// Returns the server's listings of the registered tools.
    pub fn listings(&self) -> Vec<Value> {
        self.registered.values().map(|tool| tool.listing.clone()).collect()
    }

    /// Replaces the warnings, and logs those that are new.
    fn set_warnings(&mut self, server: &str, errors: &[UnusableTool]) {
        let logged: HashSet<_> = self.warnings.iter().collect();
        let mut warnings = Vec::new();
        for error in errors {
            let warning = format!("A tool of the MCP server `{server}` is left out: {error}");
            let warning = cut(&warning, MAX_WARNING_BYTES).into_owned();
            if !logged.contains(&warning) {
                tracing::warn!("{warning}");
            }
            warnings.push(warning);
        }
        self.warnings = warnings;
    }
}

/// Returns the listings by name, and an error for each one whose name is missing or repeated.
fn index_by_name(listings: Vec<Value>) -> (BTreeMap<String, Value>, Vec<UnusableTool>) {
    let mut by_name = BTreeMap::new();
    let mut errors = Vec::new();
    for listing in listings {
        match listing["name"].as_str().map(str::to_owned) {
            Some(name) if by_name.contains_key(&name) => {
                errors.push(UnusableTool::DuplicateName(name))
            }
            Some(name) => {
                by_name.insert(name, listing);
            }
            None => errors.push(UnusableTool::Unnamed),
        }
    }
    (by_name, errors)
}

/// Returns a tool's input schema, and supplies the schema or its `type` if the server left it out.
fn input_schema(listing: &Value) -> Value {
    let mut schema = match &listing["inputSchema"] {
        Value::Null => json!({}),
        schema => schema.clone(),
    };
    if let Some(schema) = schema.as_object_mut() {
        schema.entry("type").or_insert("object".into());
    }
    schema
}

fn register(
    tool: ToolBuilder<Arguments>,
    listing: &Value,
    timeout: Option<Duration>,
    registry: &Registry,
) -> Result<(), UnusableTool> {
    let _ = registry.replace(build(tool, listing, timeout)?);
    Ok(())
}

/// Finishes a tool with the description in its listing, and with what its annotations imply.
fn build(
    tool: ToolBuilder<Arguments>,
    listing: &Value,
    timeout: Option<Duration>,
) -> Result<DynTool, BuildError> {
    let hints = &listing["annotations"];
    let is_read_only = hints["readOnlyHint"] == true;
    let is_closed_world = hints["openWorldHint"] == false;

    let nature = if is_read_only { Nature::reads() } else { Nature::changes() };
    let nature = timeout.into_iter().fold(nature, Nature::timeout);
    let exposures = if is_closed_world {
        vec![Exposure::PrivateData]
    } else if is_read_only {
        vec![Exposure::UntrustedContent, Exposure::WayOut]
    } else {
        vec![Exposure::UntrustedContent, Exposure::WayOutIfApproved]
    };

    let description = listing["description"].as_str().unwrap_or_default();
    tool.description(cut(description, MAX_DESCRIPTION_BYTES))
        .nature(move |_| nature)
        .exposes(exposures)
        .unknown_paths()
        .build()
}
