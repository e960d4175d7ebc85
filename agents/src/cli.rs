//! The command line.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Parser, Subcommand, ValueEnum, error::ErrorKind};
use haltable::model::{Dialect, Prices};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::exit::Failure;

/// Runs a model with tools. Ctrl-C stops all of it.
#[derive(Parser)]
#[command(name = "haltable", version)]
pub enum Command {
    /// Answers one prompt. The answer goes to stdout, and progress to stderr
    Run {
        /// What the agent should do
        #[arg(value_parser = prompt)]
        prompt: String,
        /// An image to show with the prompt
        #[arg(long, value_name = "FILE")]
        image: Vec<PathBuf>,
        #[command(flatten)]
        options: AgentOptions,
    },
    /// Holds a conversation. It heeds the root's AGENTS.md
    Chat {
        /// Go on with the last conversation in this folder
        #[arg(long = "continue", short = 'c', conflicts_with = "session")]
        go_on: bool,
        #[command(flatten)]
        options: AgentOptions,
    },
    /// Goes on with a run that was interrupted, waits for approval, failed or met a limit
    #[command(mut_arg("session", |session| session.required(true)))]
    Resume {
        #[command(flatten)]
        options: AgentOptions,
    },
    /// Lists, shows, forks, exports, imports and deletes stored sessions
    Sessions {
        #[command(subcommand)]
        action: Option<SessionAction>,
        /// The store [default: sessions.db in $XDG_STATE_HOME/haltable]
        #[arg(long, value_name = "FILE", global = true)]
        store: Option<PathBuf>,
        /// Print one JSON object for each session or message
        #[arg(long, global = true)]
        json: bool,
    },
    /// Calls one tool with no model, and prints the result as JSON
    Call {
        /// The tool, such as disk
        tool: String,
        /// Its arguments, as a JSON object
        #[arg(value_name = "JSON")]
        arguments: String,
        #[command(flatten)]
        options: ToolOptions,
    },
    /// Lists the tools with their schemas
    Tools {
        /// Print one JSON object for each tool
        #[arg(long)]
        json: bool,
    },
}

/// A session is given by its name or its id.
#[derive(Subcommand)]
pub enum SessionAction {
    /// Lists sessions, the latest first. This is the default
    List {
        /// How many [default: 50]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Prints a session's conversation
    Show { session: String },
    /// Copies a session's conversation and settings, but not its open run
    Fork { session: String, name: String },
    /// Prints all of a session as JSON
    Export { session: String },
    /// Stores an export as a new session. Its rules and approvals come with it
    Import {
        file: PathBuf,
        /// The name for it [default: the one that it had]
        name: Option<String>,
    },
    /// Removes a session for good
    Delete { session: String },
}

#[derive(Args)]
#[command(next_help_heading = "Session")]
pub struct SessionOptions {
    /// Keep the session under this name, or go on with the one of this name or id
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Where it is kept [default: sessions.db in $XDG_STATE_HOME/haltable]
    #[arg(long, value_name = "FILE")]
    pub store: Option<PathBuf>,
    /// Keep nothing of this conversation
    #[arg(long, conflicts_with_all = ["session", "store"])]
    pub no_store: bool,
    /// Drop the rules and variables that the session had, where otherwise new ones add to them
    #[arg(long)]
    pub reset_rules: bool,
}

#[derive(Args)]
pub struct AgentOptions {
    /// A file with the system prompt
    #[arg(long, value_name = "FILE")]
    pub instructions: Option<PathBuf>,
    /// A file with a JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// Whether the model must first call a tool [default: auto]
    #[arg(long, value_name = "auto|none|required|TOOL")]
    pub tool_choice: Option<String>,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub session: SessionOptions,
    #[command(flatten)]
    pub budgets: Budgets,
    #[command(flatten)]
    pub tools: ToolOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// The model's name [default: HALTABLE_MODEL]. A key comes from OPENAI_API_KEY or ANTHROPIC_API_KEY
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The server's URL, ending in /v1 [default: OPENAI_BASE_URL, or else the provider's]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The wire format [default: chat]
    #[arg(long)]
    pub api: Option<Api>,
    /// Whose server it is, where its URL does not show that
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<Dialect>,
    /// Another model on the same server, for when this one fails
    #[arg(long, value_name = "NAME")]
    pub fallback_model: Vec<String>,
    /// The size of the model's context [default: the server is asked]
    #[arg(long, value_name = "TOKENS")]
    pub context_window: Option<usize>,
    /// Retries of one request [default: 3]
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// The longest that a reply may go without content [default: 300]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub stall_timeout: Option<Duration>,
    /// The most tokens of one reply
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_output_tokens: Option<u64>,
    /// The sampling temperature
    #[arg(long, value_name = "X", value_parser = amount)]
    pub temperature: Option<f64>,
    /// The probability mass that is sampled from
    #[arg(long, value_name = "X", value_parser = amount)]
    pub top_p: Option<f64>,
    /// How hard the model thinks, such as low or high
    #[arg(long, value_name = "LEVEL")]
    pub reasoning_effort: Option<String>,
    /// One more header for each request
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// One more field for each request's body; null leaves one out
    #[arg(long, value_name = "NAME=JSON", value_parser = field)]
    pub body_field: Vec<(String, Value)>,
    /// What a million tokens cost
    #[arg(long, value_name = "IN,OUT[,CACHED[,WRITTEN]]", value_parser = prices)]
    pub prices: Option<Prices>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

#[derive(Args)]
#[command(next_help_heading = "Budgets of a run")]
pub struct Budgets {
    /// Model requests [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_steps: Option<u32>,
    /// Tokens, in and out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_tokens: Option<u64>,
    /// Cost, in the currency of --prices
    #[arg(long, value_name = "X", value_parser = amount, requires = "prices")]
    pub max_cost: Option<f64>,
    /// Time
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub max_time: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Tools")]
pub struct ToolOptions {
    /// The tools to offer, or none [default: disk,eval]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// Where tools work [default: .]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Let commands see this environment variable
    #[arg(long, value_name = "NAME", value_parser = variable)]
    pub env: Vec<String>,
    /// The longest that a call may run [default: 600]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub tool_timeout: Option<Duration>,

    /// Approve all that would be asked. Deny and halt rules still hold
    #[arg(long, short, help_heading = "Approval")]
    pub yes: bool,
    /// Run these calls unasked
    #[arg(long, value_name = "TOOL[:ACTION]", help_heading = "Approval")]
    pub allow: Vec<String>,
    /// Refuse these calls. The model goes on
    #[arg(long, value_name = "TOOL[:ACTION]", help_heading = "Approval")]
    pub deny: Vec<String>,
    /// Halt the run on these calls
    #[arg(long, value_name = "TOOL[:ACTION]", help_heading = "Approval")]
    pub halt_on: Vec<String>,
    /// Deny a call that has waited this long for approval
    #[arg(long, value_name = "SECS", value_parser = seconds, help_heading = "Approval")]
    pub approval_expiry: Option<Duration>,

    /// Print events on stdout and read commands from stdin, one JSON object a line
    #[arg(long, help_heading = "Options")]
    pub json: bool,
}

impl ToolOptions {
    pub fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("."))
    }
}

pub fn parse() -> Result<Command, Failure> {
    Command::try_parse().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => {
            // The fault and any tip, without the usage that clap puts below them.
            let text = error.to_string();
            let is_fault =
                |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
            let parts = Vec::from_iter(
                text.trim_start_matches("error: ")
                    .split("\n\n")
                    .take_while(is_fault)
                    .map(str::trim),
            );
            Failure::usage(format!("{}; see --help", parts.join("; ")))
        }
    })
}

fn prompt(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it is empty; say what the agent should do")
    } else {
        Ok(text.into())
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a number of seconds above 0")
}

fn variable(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.contains('=') {
        return Err("give only the name; the value comes from haltable's own environment");
    }
    Ok(name.into())
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
        .ok_or("give a number that is not negative")
}

fn prices(text: &str) -> Result<Prices, &'static str> {
    match text.split(',').map(amount).collect::<Result<Vec<_>, _>>()?[..] {
        [input, output] => Ok(Prices::per_million(input, output)),
        [input, output, cached] => Ok(Prices::per_million(input, output).cached(cached)),
        [input, output, cached, written] => {
            Ok(Prices::per_million(input, output).cached(cached).cache_write(written))
        }
        _ => Err("give two to four prices, such as 3,15"),
    }
}

/// A bare word counts as a string.
fn field(text: &str) -> Result<(String, Value), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=JSON")?;
    match serde_json::from_str(value) {
        Err(error) if value.starts_with(['{', '[', '"']) => {
            Err(format!("the value is not JSON: {error}"))
        }
        parsed => Ok((name.into(), parsed.unwrap_or_else(|_| value.into()))),
    }
}
