//! The settings of an agent.
//!
//! Each field is both an option of the command and, unless serde skips it, a key of an agent file.
//! Its doc comment is its text in `--help`. To add a setting, add a field here, and say in `merge.rs`
//! how it is overridden and inherited. If it is policy, `tighten.rs` must bound it too.

#![allow(
    rustdoc::bare_urls,
    rustdoc::broken_intra_doc_links,
    reason = "the comments are help texts"
)]

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, ValueEnum};
use haltable::model::{Dialect, Prices};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::{deserialize, parse};

/// All settings of one agent. They are grouped here and in `--help`, but not in a file.
#[derive(Args, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Whether the model must first call a tool [default: auto]
    #[arg(long, value_name = "auto|none|required|TOOL")]
    pub tool_choice: Option<String>,
    /// Tell the model today's date [default: only with the default prompt]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    pub tell_date: Option<bool>,
    /// The model.
    #[command(flatten)]
    #[serde(skip)]
    pub model: ModelSettings,
    /// The limits on a run.
    #[command(flatten)]
    #[serde(skip)]
    pub budgets: Budgets,
    /// The tools.
    #[command(flatten)]
    #[serde(skip)]
    pub tools: ToolSettings,
    /// The rules.
    #[command(flatten)]
    #[serde(skip)]
    pub approval: ApprovalSettings,
}

/// Which model an agent uses, and how it is called.
#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Model")]
#[serde(default)]
pub struct ModelSettings {
    /// The model's name [default: HALTABLE_MODEL]. A key comes from OPENAI_API_KEY or ANTHROPIC_API_KEY
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The server's URL, ending in /v1 [default: OPENAI_BASE_URL, or else the provider's]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// A shell command that prints the API key or an access token
    #[arg(long, value_name = "COMMAND")]
    pub api_key_command: Option<String>,
    /// How long that command's key is used, unless the server refuses it [default: 300]
    #[arg(long, value_name = "SECS", value_parser = parse::seconds)]
    #[serde(deserialize_with = "deserialize::seconds")]
    pub api_key_max_age: Option<Duration>,
    /// The wire format [default: chat]
    #[arg(long)]
    pub api: Option<Api>,
    /// Whose server it is, where its URL does not show that
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "deserialize::dialect")]
    pub dialect: Option<Dialect>,
    /// Another model on the same server, for when this one fails
    #[arg(long, value_name = "NAME")]
    pub fallback_model: Vec<String>,
    /// The size of the model's context [default: what the server or the built-in table says]
    #[arg(long, value_name = "TOKENS")]
    pub context_window: Option<usize>,
    /// Retries of one request [default: 3]
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// The longest that a reply may go without content [default: 300]
    #[arg(long, value_name = "SECS", value_parser = parse::seconds)]
    #[serde(deserialize_with = "deserialize::seconds")]
    pub stall_timeout: Option<Duration>,
    /// The most tokens of one reply
    #[arg(long, value_name = "N", value_parser = parse::positive::<u64>)]
    #[serde(deserialize_with = "deserialize::positive")]
    pub max_output_tokens: Option<u64>,
    /// The sampling temperature
    #[arg(long, value_name = "X", value_parser = parse::amount)]
    pub temperature: Option<f64>,
    /// The probability mass that is sampled from
    #[arg(long, value_name = "X", value_parser = parse::amount)]
    pub top_p: Option<f64>,
    /// How hard the model thinks, such as low or high
    #[arg(long, value_name = "LEVEL")]
    pub reasoning_effort: Option<String>,
    /// One more header for each request
    #[arg(long, value_name = "NAME: VALUE")]
    #[serde(skip)]
    pub header: Vec<String>,
    /// One more field for each request's body; null leaves one out
    #[arg(long, value_name = "NAME=JSON", value_parser = parse::body_field)]
    #[serde(deserialize_with = "deserialize::body_fields")]
    pub body_field: Vec<(String, Value)>,
    /// What a million tokens cost [default: what the server or the built-in table says]
    #[arg(long, value_name = "IN,OUT[,CACHED[,WRITTEN]]", value_parser = parse::prices)]
    #[serde(deserialize_with = "deserialize::prices")]
    pub prices: Option<TokenPrices>,
}

/// What a million tokens of each kind cost. Unlike [`Prices`], it can be stored with a session.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokenPrices {
    pub(crate) input: f64,
    pub(crate) output: f64,
    pub(crate) cached: f64,
    pub(crate) cache_write: f64,
}

impl From<TokenPrices> for Prices {
    fn from(TokenPrices { input, output, cached, cache_write }: TokenPrices) -> Self {
        Self::per_million(input, output).cached(cached).cache_write(cache_write)
    }
}

/// The wire format of a model's server.
#[allow(missing_docs, reason = "clap would add the comments to --help")]
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

/// The limits on one run.
#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Budgets of a run")]
#[serde(default)]
pub struct Budgets {
    /// Model requests [default: 1000]
    #[arg(long, value_name = "N", value_parser = parse::positive::<u32>)]
    #[serde(deserialize_with = "deserialize::positive")]
    pub max_steps: Option<u32>,
    /// Tokens, in and out
    #[arg(long, value_name = "N", value_parser = parse::positive::<u64>)]
    #[serde(deserialize_with = "deserialize::positive")]
    pub max_tokens: Option<u64>,
    /// Cost, in US dollars or the currency of --prices
    #[arg(long, value_name = "X", value_parser = parse::amount)]
    pub max_cost: Option<f64>,
    /// Time
    #[arg(long, value_name = "SECS", value_parser = parse::seconds)]
    #[serde(deserialize_with = "deserialize::seconds")]
    pub max_time: Option<Duration>,
    /// Calls and sub-agents at once [default: 64]
    #[arg(long, value_name = "N", value_parser = parse::positive::<u16>)]
    #[serde(deserialize_with = "deserialize::positive")]
    pub max_parallel_calls: Option<u16>,
}

/// Which tools an agent has, and the settings that they share.
#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Tools")]
#[serde(default)]
pub struct ToolSettings {
    /// The tools to offer, or none [default: disk, eval, and those whose settings are given]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[serde(deserialize_with = "deserialize::optional_comma_list")]
    pub tools: Option<Vec<String>>,
    /// Where tools work [default: .]
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// Let commands see this environment variable
    #[arg(long, value_name = "NAME", value_parser = parse::variable_name)]
    #[serde(deserialize_with = "deserialize::variable_names")]
    pub env: Vec<String>,
    /// The longest that a call may run [default: 600]
    #[arg(long, value_name = "SECS", value_parser = parse::seconds)]
    #[serde(deserialize_with = "deserialize::seconds")]
    pub tool_timeout: Option<Duration>,
    /// Offer a search in place of the MCP servers' tools, if they take more of the context window [default: 10]
    #[arg(long, value_name = "PERCENT|always|never", value_parser = parse::tool_search_text)]
    #[serde(deserialize_with = "deserialize::tool_search")]
    pub tool_search: Option<String>,
    /// The browser's program [default: HALTABLE_CHROMIUM, or else the one on PATH]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub chromium: Option<PathBuf>,
    /// Show the browser's window
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    pub show_browser: Option<bool>,
    /// Whether `allow_host` is set even if it is empty, in which case no host is allowed.
    #[arg(skip)]
    #[serde(skip)]
    pub has_host_list: bool,
    /// Whether `read` is set even if it is empty, in which case no further folder is readable.
    #[arg(skip)]
    #[serde(skip)]
    pub has_read_list: bool,
    /// The settings of single tools.
    #[command(flatten)]
    #[serde(skip)]
    pub per_tool: PerToolSettings,
}

impl ToolSettings {
    /// Returns the folder in which the tools work.
    pub fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("."))
    }
}

/// The settings of single tools. Stored sessions hold this struct, so its serialised form must not change.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PerToolSettings {
    /// Run eval's code unasked, in a sandbox that can change only the root and has no network
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confine: Option<bool>,
    /// Let confined code read this folder too
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    /// Run eval's code in a container of this image
    #[arg(long, value_name = "IMAGE")]
    pub sandbox: Option<String>,
    /// The container's memory [default: 1024]
    #[arg(long, value_name = "MIB")]
    pub sandbox_memory: Option<u32>,
    /// The container's CPUs [default: 1]
    #[arg(long, value_name = "X", value_parser = parse::amount)]
    pub sandbox_cpus: Option<f64>,
    /// The container's processes and threads [default: 512]
    #[arg(long, value_name = "N")]
    pub sandbox_processes: Option<u32>,
    /// What the database tool works on: a SQLite file, a URL or 'host=… dbname=…'. A password can come from PGPASSWORD
    #[arg(long, value_name = "FILE|postgres://...")]
    pub database: Option<String>,
    /// Whether it may be changed [default: read-write]
    #[arg(long, value_name = "ACCESS")]
    pub database_access: Option<DatabaseAccess>,
    /// Where the browser tools may go, such as example.com, '*.example.com', localhost:3000, or '*' for all public hosts
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[serde(deserialize_with = "deserialize::comma_list")]
    pub allow_host: Vec<String>,
    /// Take what this matches out of pages, beside keys, tokens and passwords
    #[arg(long, value_name = "REGEX")]
    pub redact: Vec<String>,
    /// The most bytes from pages in one run [default: 262144]
    #[arg(long, value_name = "N")]
    pub browser_run_bytes: Option<usize>,
    /// A file with the JSON Schema that the extract tool fills in
    #[arg(long, value_name = "FILE", value_parser = parse::json_file)]
    pub extract_schema: Option<Value>,
    /// Offer the tools of the MCP servers in this file of Claude, VS Code, Cursor, Gemini CLI or Codex
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Vec<PathBuf>,
    /// Offer the skill in this folder, or those below it, beside those in .agents/skills
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<PathBuf>,
}

impl PerToolSettings {
    /// Whether `eval_tool` runs its code in bubblewrap's sandbox.
    pub fn is_confined(&self) -> bool {
        self.confine == Some(true)
    }
}

/// Whether the database tool may change its database.
#[allow(missing_docs, reason = "clap would add the comments to --help")]
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DatabaseAccess {
    ReadWrite,
    ReadOnly,
}

/// The rules for calls, and how long an approval may take.
#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Approval")]
#[serde(default)]
pub struct ApprovalSettings {
    /// Run these calls unasked, such as 'eval(cargo test)' or 'disk(src/**)'
    #[arg(long, value_name = "TOOL[:ACTION][(PATTERN)]")]
    pub allow: Vec<String>,
    /// Ask about these calls, even if they only read. In a service, a holder of ROLE must approve
    #[arg(long, value_name = "TOOL[:ACTION][(PATTERN)][@ROLE]")]
    pub ask: Vec<String>,
    /// Like --ask, but the agent goes on while the call waits
    #[arg(long, value_name = "TOOL[:ACTION][(PATTERN)][@ROLE]")]
    pub ask_in_background: Vec<String>,
    /// Refuse these calls. The model goes on
    #[arg(long, value_name = "TOOL[:ACTION][(PATTERN)]")]
    pub deny: Vec<String>,
    /// Halt the run on these calls
    #[arg(long, value_name = "TOOL[:ACTION][(PATTERN)]")]
    pub halt_on: Vec<String>,
    /// Deny a call that has waited this long for approval
    #[arg(long, value_name = "SECS", value_parser = parse::seconds)]
    #[serde(deserialize_with = "deserialize::seconds")]
    pub approval_expiry: Option<Duration>,
}
