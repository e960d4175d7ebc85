//! Reads the files of `--mcp-config`.
//!
//! These are often another client's files, whose settings beside the servers can restrict them. A
//! server is left out if it has a restriction that cannot be enforced here.

mod context;
mod file;
mod restriction;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::spec::{error::ConfigError, files::unreadable};
use context::FileContext;
use restriction::Restriction;

/// How many ignored settings a warning names. An editor's file can have hundreds.
const MAX_NAMED_SETTINGS: usize = 10;

/// What a list of files configures.
#[derive(Default)]
#[allow(missing_debug_implementations, reason = "an entry can hold keys")]
pub struct McpConfigFiles {
    /// The servers' entries by name. A server that is left out has a disabled entry, so that rules
    /// may still name it.
    pub servers: BTreeMap<String, Value>,
    /// A line for each server that is left out, and for each file with settings that are ignored.
    pub warnings: Vec<String>,
}

impl McpConfigFiles {
    /// Reads the files for an agent that works in `root`. The restrictions in one file hold for the
    /// servers of all.
    pub fn load(paths: &[PathBuf], root: &Path) -> Result<Self, ConfigError> {
        let root = root.canonicalize().unwrap_or(root.into());
        let mut config = Self::default();
        let mut restrictions = Vec::new();
        for path in paths {
            restrictions.extend(config.add_file(path, &root)?);
        }

        for (name, entry) in &mut config.servers {
            for restriction in &restrictions {
                if let Err(exclusion) = restriction.apply(name, entry) {
                    config.warnings.push(format!(
                        "the MCP server `{name}` is left out: `{}` in {} {exclusion}",
                        restriction.key,
                        restriction.file.display()
                    ));
                    *entry = json!({"disabled": true});
                    break;
                }
            }
        }
        Ok(config)
    }

    /// Adds the servers of one file, and returns its restrictions.
    fn add_file<'a>(
        &mut self,
        path: &'a Path,
        root: &Path,
    ) -> Result<Vec<Restriction<'a>>, ConfigError> {
        let mut settings = file::read(path)?;
        let context = FileContext::take(path, root, &mut settings);
        let mut project = file::take_project(&mut settings, root);

        let mut restrictions = Vec::new();
        let mut has_servers = false;
        // The project comes last, so that its servers replace those of the same name.
        for section in [&mut settings].into_iter().chain(&mut project) {
            let servers = file::take_servers(section);
            has_servers |= servers.is_some();
            for (name, mut entry) in servers.into_iter().flatten() {
                context.apply(&mut entry);
                self.servers.insert(name, entry);
            }
            restrictions.extend(Restriction::take_all(path, section));
        }

        if !has_servers && restrictions.is_empty() {
            let cause = "it has no `mcpServers` object, nor `servers` or `mcp_servers`";
            if project.is_none() {
                return Err(unreadable(path, cause));
            }
            let (path, root) = (path.display(), root.display());
            self.warnings.push(format!("{path} has no MCP servers for the project in {root}"));
        }
        self.warnings.extend(warning_about_rest(path, &settings));
        Ok(restrictions)
    }
}

/// Names the settings that remain. Any of them might restrict a server, so none is ignored in silence.
fn warning_about_rest(file: &Path, settings: &Value) -> Option<String> {
    let mut keys: Vec<_> = settings
        .as_object()?
        .iter()
        .filter(|(key, value)| *key != "$schema" && !is_blank(value))
        .map(|(key, _)| format!("`{key:.80}`"))
        .collect();
    if keys.is_empty() {
        return None;
    }

    keys.sort_by_cached_key(|key| !key.to_lowercase().contains("mcp"));
    if keys.len() > MAX_NAMED_SETTINGS {
        let more = keys.split_off(MAX_NAMED_SETTINGS).len();
        keys.push(format!("and {more} more"));
    }
    Some(format!("{} has settings that are ignored: {}", file.display(), keys.join(", ")))
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|settings| settings.values().all(is_blank))
}
