//! The groups of options that several subcommands share.

use std::{collections::BTreeMap, path::PathBuf};

use clap::{ArgGroup, Args};
use haltable_agents::__private::Settings;

/// The options that set an agent up. Those that are also keys of an agent file are in [`Settings`].
#[derive(Args, Clone, Default)]
pub struct AgentArgs {
    /// An agent file. Options override its first agent, limit the others, and add to its rules
    #[arg(long, value_name = "FILE.toml")]
    pub agent: Option<PathBuf>,
    /// A file with the system prompt
    #[arg(long, value_name = "FILE")]
    pub instructions: Option<PathBuf>,
    /// A file with a JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
    /// Approve all that would be asked. Deny and halt rules still hold
    #[arg(long, short, help_heading = "Approval", display_order = 0)]
    pub yes: bool,
    /// Print events on stdout and read commands from stdin, one JSON object a line
    #[arg(long, help_heading = "Options")]
    pub json: bool,
    /// The entries of the MCP servers that an editor has brought, by name. They are never saved.
    #[arg(skip)]
    pub editor_servers: BTreeMap<String, serde_json::Value>,
}

/// The options that choose a stored session.
#[derive(Args, Clone)]
#[command(next_help_heading = "Session")]
pub struct SessionArgs {
    /// Keep the session under this name, or go on with the one of this name or id
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Where it is kept [default: sessions.db in $XDG_STATE_HOME/haltable]
    #[arg(long, value_name = "FILE|postgres://…")]
    pub store: Option<PathBuf>,
    /// Keep nothing of this conversation
    #[arg(long, conflicts_with_all = ["session", "store"])]
    pub no_store: bool,
    /// Take no checkpoints, so that what the tools change in files cannot be undone
    #[arg(long)]
    pub no_undo: bool,
    /// Drop the rules, variables, hosts, MCP files and skill folders that the session had, where otherwise new ones add to them
    #[arg(long)]
    pub reset_rules: bool,
    /// The metadata that the session starts with if it is new, which has another one's settings.
    #[arg(skip)]
    pub metadata: serde_json::Value,
}

/// The arguments of `sessions schedule`.
#[derive(Args)]
#[command(group = ArgGroup::new("timing").required(true))]
pub struct ScheduleArgs {
    pub session: String,
    /// What the model is told when the schedule fires
    pub text: String,
    /// Fire once, after this many seconds
    #[arg(long, value_name = "SECS", group = "timing")]
    pub after: Option<u64>,
    /// Fire once, at a time such as 2031-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", group = "timing")]
    pub at: Option<String>,
    /// Fire whenever a cron line such as '0 9 * * MON-FRI' matches
    #[arg(long, value_name = "LINE", group = "timing")]
    pub cron: Option<String>,
    /// The time zone of --cron, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with_all = ["after", "at"])]
    pub zone: Option<String>,
    /// Call it off at the next prompt
    #[arg(long)]
    pub unless_prompted: bool,
    /// The schedule's id. It replaces a schedule that has this id
    #[arg(long, value_name = "ID")]
    pub id: Option<String>,
}
