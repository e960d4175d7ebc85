//! The options of `haltable serve`, `haltable worker` and `haltable mcp --listen`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, builder::RangedU64ValueParser};
use haltable_agents::{__private::parse::seconds, service::Limits};

/// With two seconds of grace for the calls that are left, a drain ends within Docker's ten.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(7);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const LIMITS_HEADING: &str = "Limits of each user";

/// The options that `serve` and `worker` share.
#[derive(Args)]
#[command(next_help_heading = "Service")]
pub struct ServiceArgs {
    /// Where sessions are kept [default: service.db in $XDG_STATE_HOME/haltable]
    #[arg(long, value_name = "FILE|postgres://…")]
    pub store: Option<PathBuf>,
    /// Be part of a cluster, whose Temporal server is here
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ADDR", requires = "store")]
    pub temporal: Option<String>,
    /// Temporal's task queue for this store [default: haltable]
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "NAME", requires = "temporal")]
    pub task_queue: Option<String>,
    /// Offer each agent file in this folder, under its name
    #[arg(long, value_name = "DIR")]
    pub agents: Option<PathBuf>,
    /// The users, each with a token and a folder [default: one, whose token is HALTABLE_TOKEN]
    #[arg(long, value_name = "FILE.toml")]
    pub users: Option<PathBuf>,
    /// Let several users run code outside a sandbox, where each can reach all that the service can
    #[arg(long)]
    pub unconfined_eval: bool,
    /// Take no checkpoints, so that what the tools change in files cannot be undone
    #[arg(long)]
    pub no_undo: bool,
    /// How long calls get to finish after SIGTERM [default: 7]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    drain_timeout: Option<Duration>,
    /// How long tools keep their state for an idle session [default: 300]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    idle_timeout: Option<Duration>,
    /// Each user's tokens in 24 hours
    #[arg(long, value_name = "N")]
    pub max_tokens_a_day: Option<u64>,
}

impl ServiceArgs {
    pub fn drain_timeout(&self) -> Duration {
        self.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT)
    }

    pub fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT)
    }

    pub fn is_in_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.temporal.is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }
}

#[derive(Args)]
#[command(next_help_heading = "Service")]
pub struct ServeArgs {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// Close a connection that takes longer to send the head of its next request [default: 75]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub header_timeout: Option<Duration>,
    /// Delete a session that has not been written to for this long
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub expire_after: Option<Duration>,
    /// Let web pages of this origin use /v1/ag-ui. Repeatable
    #[cfg(feature = "ag-ui")]
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    #[command(flatten)]
    pub limits: LimitArgs,
}

/// The options with which `mcp` serves over HTTP.
#[cfg(feature = "all-tools")]
#[derive(Args)]
#[command(next_help_heading = "Service")]
#[command(mut_group("ServiceArgs", |group| group.requires("listen")))]
#[command(mut_group("LimitArgs", |group| group.requires("listen")))]
#[command(mut_args(describe_for_mcp))]
pub struct McpHttpArgs {
    /// Serve streamable HTTP here, such as 127.0.0.1:8080, and not stdin and stdout
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Let web pages of this origin send requests. Repeatable
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    pub allow_origin: Vec<String>,
    /// A name by which clients reach the server, apart from localhost and addresses. Repeatable
    #[arg(long, value_name = "HOST", requires = "listen")]
    pub server_name: Vec<String>,
    #[command(flatten)]
    pub service: ServiceArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
}

/// Adapts the service's options to an MCP server, which stores no sessions and has no cluster.
#[cfg(feature = "all-tools")]
fn describe_for_mcp(option: clap::Arg) -> clap::Arg {
    match option.get_id().as_str() {
        "no_undo" | "task_queue" | "temporal" => option.hide(true),
        "store" => option.help("Where each user's tokens are counted [default: as for serve]"),
        "max_sessions" => option.help("MCP sessions [default: 10000]"),
        "max_runs" => option.help("Calls at once [default: 256]"),
        _ => option,
    }
}

#[derive(Args)]
pub struct LimitArgs {
    /// The bytes of a request's body [default: 4194304]
    #[arg(long, value_name = "N", value_parser = at_least(1024), help_heading = LIMITS_HEADING)]
    max_body_bytes: Option<usize>,
    /// Requests at once [default: 128]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS_HEADING)]
    max_requests: Option<usize>,
    /// Stored sessions [default: 10000]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS_HEADING)]
    max_sessions: Option<usize>,
    /// Runs at once [default: 256]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS_HEADING)]
    max_runs: Option<usize>,
    /// Open event streams [default: 512]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS_HEADING)]
    max_subscribers: Option<usize>,
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.body_bytes = self.max_body_bytes.unwrap_or(limits.body_bytes);
        limits.requests = self.max_requests.unwrap_or(limits.requests);
        limits.sessions = self.max_sessions.unwrap_or(limits.sessions);
        limits.runs = self.max_runs.unwrap_or(limits.runs);
        limits.subscribers = self.max_subscribers.unwrap_or(limits.subscribers);
        limits
    }
}

#[cfg(feature = "cluster")]
#[derive(Args)]
#[command(next_help_heading = "Worker")]
pub struct WorkerArgs {
    /// How many sessions it hosts at once [default: 1000]
    #[arg(long, value_name = "N", value_parser = at_least(1))]
    pub slots: Option<usize>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
}

/// Parses a limit. Nobody means one that refuses everything, and 0 could be taken for no limit.
fn at_least(min: u64) -> RangedU64ValueParser<usize> {
    (min..).into()
}
