//! The settings beside the servers that restrict them, as other clients spell them.

use std::path::Path;

use serde_json::{Value, json};

use super::file::take_setting;
use crate::catalog::mcp::tool_prefix;

/// What a setting beside the servers does to them.
#[derive(Clone, Copy)]
enum RestrictionKind {
    /// Lists the only servers that may run.
    AllowsServers,
    /// Lists servers that may not run.
    DeniesServers,
    /// Lists tools that may not be called, among them the other client's own.
    DeniesTools,
    /// Lists tools that need approval even if they only read, which a server's entry cannot express.
    AsksAboutTools,
    /// Lets no server run unless it is true or `all`.
    Enables,
    /// Confines the programs that the other client starts.
    Sandboxes,
    /// Has a meaning only within one server's entry.
    Misplaced,
}

/// The settings of Gemini CLI, in its present and its older spelling, of Claude Code and of VS Code.
const RESTRICTING_KEYS: [(&str, RestrictionKind); 22] = [
    ("mcp.allowed", RestrictionKind::AllowsServers),
    ("allowMCPServers", RestrictionKind::AllowsServers),
    ("allowedMcpServers", RestrictionKind::AllowsServers),
    ("enabledMcpjsonServers", RestrictionKind::AllowsServers),
    ("mcp.excluded", RestrictionKind::DeniesServers),
    ("excludeMCPServers", RestrictionKind::DeniesServers),
    ("deniedMcpServers", RestrictionKind::DeniesServers),
    ("disabledMcpServers", RestrictionKind::DeniesServers),
    ("disabledMcpjsonServers", RestrictionKind::DeniesServers),
    ("tools.exclude", RestrictionKind::DeniesTools),
    ("excludeTools", RestrictionKind::DeniesTools),
    ("disabledTools", RestrictionKind::DeniesTools),
    ("includeTools", RestrictionKind::Misplaced),
    ("permissions.deny", RestrictionKind::DeniesTools),
    ("permissions.ask", RestrictionKind::AsksAboutTools),
    ("admin.mcp.enabled", RestrictionKind::Enables),
    ("chat.mcp.enabled", RestrictionKind::Enables),
    ("chat.mcp.access", RestrictionKind::Enables),
    ("tools.sandbox", RestrictionKind::Sandboxes),
    ("sandbox.enabled", RestrictionKind::Sandboxes),
    ("sandbox", RestrictionKind::Sandboxes),
    ("sandboxEnabled", RestrictionKind::Sandboxes),
];

pub struct Restriction<'a> {
    pub file: &'a Path,
    pub key: &'static str,
    kind: RestrictionKind,
    value: Value,
}

/// Why a restriction leaves a server out. The text follows the name of the restriction's key.
#[derive(Debug, thiserror::Error)]
pub enum Exclusion {
    #[error("does not list it")]
    NotAllowed,
    #[error("lists it")]
    Denied,
    #[error("asks about its tools; remove them there, and pass --ask")]
    NeedsApproval,
    #[error("is beside the servers; move it into a server's entry")]
    Misplaced,
    #[error("does not enable it")]
    Disabled,
    #[error("asks for a sandbox, which there is none of; remove that to run it unconfined")]
    NeedsSandbox,
    #[error("is not a list of names; make it one")]
    NotAList,
    #[error("has a pattern; write the names out")]
    HasPattern,
}

impl<'a> Restriction<'a> {
    /// Removes the restrictions from the settings of `file`, and returns them.
    pub fn take_all(file: &'a Path, settings: &mut Value) -> Vec<Self> {
        let take = |(key, kind): (&'static str, RestrictionKind)| {
            Some(Self { file, key, kind, value: take_setting(settings, key)? })
        };
        RESTRICTING_KEYS.into_iter().filter_map(take).collect()
    }

    /// Narrows a server's entry, or says why the server must be left out.
    pub fn apply(&self, server: &str, entry: &mut Value) -> Result<(), Exclusion> {
        match self.kind {
            RestrictionKind::AllowsServers if !self.names()?.contains(&server) => {
                Err(Exclusion::NotAllowed)
            }
            RestrictionKind::DeniesServers => {
                let names = self.names()?;
                if names.iter().any(|name| name.contains('*')) {
                    Err(Exclusion::HasPattern)
                } else if names.iter().any(|name| name.eq_ignore_ascii_case(server)) {
                    Err(Exclusion::Denied)
                } else {
                    Ok(())
                }
            }
            RestrictionKind::DeniesTools => {
                let names = self.names()?.into_iter();
                exclude_tools(entry, names.map(|name| tool_of(server, name).unwrap_or(name)));
                Ok(())
            }
            RestrictionKind::AsksAboutTools
                if self.names()?.iter().any(|name| tool_of(server, name).is_some()) =>
            {
                Err(Exclusion::NeedsApproval)
            }
            RestrictionKind::Misplaced => Err(Exclusion::Misplaced),
            RestrictionKind::Enables if self.value != true && self.value != "all" => {
                Err(Exclusion::Disabled)
            }
            RestrictionKind::Sandboxes if self.demands_sandbox() && !entry["command"].is_null() => {
                Err(Exclusion::NeedsSandbox)
            }
            _ => Ok(()),
        }
    }

    fn demands_sandbox(&self) -> bool {
        // VS Code's `sandbox` object only holds rules for the servers that have `sandboxEnabled`.
        let is_vs_code_rules = self.key == "sandbox" && self.value.is_object();
        self.value != false && !is_vs_code_rules
    }

    /// Returns the names that the setting lists. Claude Code writes a server's as `{"serverName": NAME}`.
    fn names(&self) -> Result<Vec<&str>, Exclusion> {
        let items = self.value.as_array().ok_or(Exclusion::NotAList)?;
        items
            .iter()
            .map(|item| item.as_str().or(item["serverName"].as_str()).ok_or(Exclusion::NotAList))
            .collect()
    }
}

/// Returns the tool of this server that `name` means in another client's spelling, or `*` for all.
fn tool_of<'a>(server: &str, name: &'a str) -> Option<&'a str> {
    if matches!(name, "*" | "mcp_*" | "mcp__*") {
        return Some("*");
    }
    let prefix = tool_prefix(server);
    let spellings = [("mcp__", "__"), ("mcp_", "_"), ("", "__")];
    spellings.into_iter().find_map(|(start, separator)| {
        let rest = name.strip_prefix(start)?;
        match rest.strip_prefix(server).or(rest.strip_prefix(&prefix))? {
            "" => Some("*"),
            rest => rest.strip_prefix(separator),
        }
    })
}

/// Adds names to the entry's `excludeTools`. An entry or a list of the wrong type is left alone,
/// since it is refused when the server starts.
fn exclude_tools<'a>(entry: &mut Value, names: impl Iterator<Item = &'a str>) {
    let Some(keys) = entry.as_object_mut() else { return };
    let list = keys.entry("excludeTools").or_insert(Value::Null);
    if list.is_null() {
        *list = json!([]);
    }
    if let Some(list) = list.as_array_mut() {
        list.extend(names.map(Value::from));
    }
}
