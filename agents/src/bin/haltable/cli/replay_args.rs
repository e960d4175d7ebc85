//! The options of `haltable replay`.

use std::{path::PathBuf, time::SystemTime};

use clap::{Arg, ArgGroup, Args, ValueEnum};
use haltable::{__private::parse_past_time, testing::DifferenceKind};

/// Which sessions are replayed, and what counts as a difference.
#[derive(Args)]
#[command(next_help_heading = "Sessions")]
#[command(group = ArgGroup::new("stored").multiple(true))]
pub struct ReplayArgs {
    /// What `haltable sessions export` has printed
    #[arg(value_name = "FILE", required_unless_present = "stored", conflicts_with = "stored")]
    #[arg(help_heading = "Arguments")]
    pub files: Vec<PathBuf>,
    /// Replay the stored session of this name or id
    #[arg(long, value_name = "NAME", group = "stored")]
    #[arg(conflicts_with_all = ["all", "since", "user", "agent_name"])]
    pub session: Option<String>,
    /// Replay all sessions of the store
    #[arg(long, group = "stored")]
    all: bool,
    /// The store. Without --session, all of it is replayed [default: sessions.db in $XDG_STATE_HOME/haltable]
    #[arg(long, value_name = "FILE|postgres://…", group = "stored")]
    pub store: Option<PathBuf>,
    /// Only the sessions written to since a time such as 2031-03-01 or 2031-03-01T09:00Z, or within 30d or 12h
    #[arg(long, value_name = "WHEN", group = "stored", value_parser = parse_past_time)]
    pub since: Option<SystemTime>,
    /// Only the sessions of this user of a service
    #[arg(long, value_name = "NAME", group = "stored")]
    pub user: Option<String>,
    /// Only the sessions of this agent, which is named after its agent file
    #[arg(long, value_name = "NAME", group = "stored")]
    pub agent_name: Option<String>,
    /// Give each session the agent file in this folder that has its agent's name
    #[arg(long, value_name = "DIR")]
    pub agents: Option<PathBuf>,
    /// Drop the rules, variables, hosts and MCP files that the session had, where otherwise new ones add to them
    #[arg(long)]
    pub reset_rules: bool,
    /// Go on past the differences of these kinds
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub ignore: Vec<IgnoredKind>,
}

/// The kinds of difference that a replay without a model and tools can find.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum IgnoredKind {
    Decision,
    Request,
    Missing,
    Limit,
}

impl From<IgnoredKind> for DifferenceKind {
    fn from(kind: IgnoredKind) -> Self {
        match kind {
            IgnoredKind::Decision => Self::Decision,
            IgnoredKind::Request => Self::Request,
            IgnoredKind::Missing => Self::Missing,
            IgnoredKind::Limit => Self::Limit,
        }
    }
}

/// Adapts an agent's options to a replay. Those of the model are accepted but not listed, so that a
/// command line of `run` or `serve` can be reused.
pub fn describe_for_replay(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "json" => option.help("Print one JSON object for each session, and one that sums them up"),
        "root" => option.help("Take AGENTS.md and the skills from here [default: as recorded]"),
        _ if option.get_help_heading() == Some("Model") => option.hide(true),
        _ => option,
    }
}
