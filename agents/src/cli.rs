//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, error::ErrorKind};

use crate::exit::Failure;

/// Runs a model with tools. Ctrl-C stops all of it.
#[derive(Parser)]
#[command(name = "haltable", version)]
pub enum Command {
    /// Answers one prompt. The answer goes to stdout, and progress to stderr
    Run {
        /// What the agent should do
        prompt: String,
        #[command(flatten)]
        options: AgentOptions,
    },
    /// Holds a conversation. It heeds the root's AGENTS.md
    Chat {
        #[command(flatten)]
        options: AgentOptions,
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

#[derive(Args)]
pub struct AgentOptions {
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub tools: ToolOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// The model's name. The key, if one is needed, comes from OPENAI_API_KEY
    #[arg(long, value_name = "NAME", env = "HALTABLE_MODEL")]
    pub model: Option<String>,
    /// The server's URL, ending in /v1 [default: OPENAI_BASE_URL, or else OpenAI's]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// A file with the system prompt
    #[arg(long, value_name = "FILE")]
    pub instructions: Option<PathBuf>,
    /// The most model requests in a run [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_steps: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Tools")]
pub struct ToolOptions {
    /// The tools to offer, or none [default: disk,eval]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// Where tools work
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub root: PathBuf,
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

    /// Print events on stdout and read commands from stdin, one JSON object a line
    #[arg(long, help_heading = "Options")]
    pub json: bool,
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
