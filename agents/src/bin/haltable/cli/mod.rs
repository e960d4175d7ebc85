//! The command line. The doc comments of subcommands and options are their text in `--help`.

mod args;
#[cfg(feature = "service")]
mod file_options;
#[cfg(feature = "all-tools")]
mod login_args;
mod replay_args;
#[cfg(feature = "service")]
mod service_args;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use clap_complete::Shell;
use haltable::RunId;
use haltable_agents::__private::{ListOrder, ListStatus};

use crate::exit::CliError;
pub use args::{AgentArgs, ScheduleArgs, SessionArgs};
#[cfg(feature = "service")]
pub use file_options::files_named_by_options;
#[cfg(feature = "all-tools")]
pub use login_args::{McpAction, ServerArgs};
pub use replay_args::ReplayArgs;
#[cfg(all(feature = "all-tools", feature = "service"))]
pub use service_args::McpHttpArgs;
#[cfg(feature = "cluster")]
pub use service_args::WorkerArgs;
#[cfg(feature = "service")]
pub use service_args::{ServeArgs, ServiceArgs};

/// Runs a model with tools. Ctrl-C stops all of it.
#[derive(Parser)]
#[command(name = "haltable", version)]
pub enum Command {
    /// Answers one prompt. The answer goes to stdout, and progress to stderr
    Run {
        /// What the agent should do, or - to read that from standard input
        #[arg(value_parser = parse_prompt)]
        prompt: String,
        /// Add standard input to the prompt
        #[arg(value_name = "-", value_parser = parse_dash)]
        dash: Option<String>,
        /// An image to show with the prompt
        #[arg(long, value_name = "FILE")]
        image: Vec<PathBuf>,
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        session: SessionArgs,
    },
    /// Holds a conversation
    Chat {
        /// The first prompt
        #[arg(value_parser = parse_prompt)]
        prompt: Option<String>,
        /// Go on with the last conversation in this folder
        #[arg(long = "continue", short = 'c', conflicts_with = "session")]
        continue_last: bool,
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        session: SessionArgs,
    },
    /// Goes on with a run that was interrupted, waits, failed or met a limit, and fires overdue schedules
    #[command(mut_arg("session", |session| session.required(true)))]
    Resume {
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        session: SessionArgs,
    },
    /// Holds chats with an editor such as Zed, in the Agent Client Protocol on stdin and stdout
    #[cfg(feature = "acp")]
    #[command(mut_arg("json", |json| json.hide(true)))]
    #[command(mut_arg("session", |session| session.hide(true)))]
    #[command(mut_arg("root", |root| root.hide(true)))]
    Acp {
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        session: SessionArgs,
    },
    /// Hosts agents over HTTP, with a console
    #[cfg(feature = "service")]
    #[command(mut_arg("json", |json| json.hide(true)))]
    Serve {
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        service: ServiceArgs,
        #[command(flatten)]
        serve: ServeArgs,
    },
    /// Runs the sessions of a cluster, whose fronts are `serve --temporal`
    #[cfg(feature = "cluster")]
    #[command(mut_arg("json", |json| json.hide(true)))]
    #[command(mut_arg("temporal", |temporal| temporal.required(true)))]
    Worker {
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        service: ServiceArgs,
        #[command(flatten)]
        worker: WorkerArgs,
    },
    /// Lists, shows, undoes, copies and deletes stored sessions, and gives them schedules and events
    Sessions {
        #[command(subcommand)]
        action: Option<SessionAction>,
        /// The store [default: sessions.db in $XDG_STATE_HOME/haltable]
        #[arg(long, value_name = "FILE|postgres://…", global = true)]
        store: Option<PathBuf>,
        /// Print one JSON object for each session, message, run or undo
        #[arg(long, global = true)]
        json: bool,
    },
    /// Plays recorded sessions with other settings, and shows what would differ. Nothing is run
    #[command(mut_args(replay_args::describe_for_replay))]
    Replay {
        #[command(flatten)]
        args: AgentArgs,
        #[command(flatten)]
        replay: ReplayArgs,
    },
    /// Calls one tool with no model, and prints the result as JSON
    Call {
        /// The tool, such as disk
        tool: String,
        /// Its arguments, as a JSON object
        #[arg(value_name = "JSON")]
        arguments: String,
        #[command(flatten)]
        args: AgentArgs,
    },
    /// Finds all faults of an agent file or of skills, without running anything
    Check {
        /// An agent file, a SKILL.md or a folder of skills [default: your settings in $XDG_CONFIG_HOME/haltable/config.toml, and the skills in .agents/skills]
        file: Option<PathBuf>,
    },
    /// Lists the tools with their schemas, and says which are not usable here and why
    #[command(mut_arg("json", |json| json.help("Print one JSON object for each tool")))]
    Tools {
        #[command(flatten)]
        args: AgentArgs,
    },
    /// Offers the tools, or an agent, to MCP clients on stdin and stdout or over HTTP
    #[cfg(feature = "all-tools")]
    #[command(mut_arg("json", |json| json.hide(true)))]
    #[command(args_conflicts_with_subcommands = true)]
    Mcp {
        #[command(subcommand)]
        action: Option<McpAction>,
        /// Offer the agent as one tool of this name [default with --agent: the file's name]
        #[arg(long, value_name = "NAME")]
        name: Option<String>,
        #[command(flatten)]
        args: AgentArgs,
        #[cfg(feature = "service")]
        #[command(flatten)]
        http: McpHttpArgs,
    },
    /// Lists what the browser did whose end is not known
    #[cfg(feature = "all-tools")]
    Operations {
        /// Count this operation as reviewed
        #[arg(long, value_name = "ID")]
        dismiss: Vec<String>,
        /// Print one JSON object for each operation
        #[arg(long)]
        json: bool,
    },
    /// Prints the script that completes haltable's commands and options in a shell
    Completions { shell: Shell },
}

/// A session is given by its name or its id.
#[derive(Subcommand)]
pub enum SessionAction {
    /// Lists sessions, first those that wait or have failed. This is the default
    List(ListArgs),
    /// Prints a session's conversation, its schedules and what it waits for
    Show { session: String },
    /// Lists a session's runs, each with its id and how many files it has changed
    Runs { session: String },
    /// Brings the files back to how they were before a run, and keeps what others have changed since
    Undo {
        session: String,
        /// The run or an earlier undo, and so all after it [default: the last run that changed files]
        #[arg(long, value_name = "RUN", value_parser = parse_run)]
        run: Option<RunId>,
        /// Also restore the files for which it is not known who changed them
        #[arg(long, requires = "run")]
        confirm: bool,
    },
    /// Copies a session's conversation and settings, but not its open run
    Fork {
        session: String,
        name: String,
        /// End the copy just before this run
        #[arg(long, value_name = "RUN", value_parser = parse_run)]
        before: Option<RunId>,
        /// Also bring the files back to how they were before that run
        #[arg(long, requires = "before")]
        undo: bool,
    },
    /// Prints all of a session as JSON
    Export { session: String },
    /// Stores an export as a new session. Its rules and approvals come with it
    Import {
        file: PathBuf,
        /// The name for it [default: the one that it had]
        name: Option<String>,
    },
    /// Moves sessions to another store, with their ids, users and open runs
    Move {
        /// The other store
        #[arg(long, value_name = "FILE|postgres://…")]
        to: PathBuf,
        /// Which [default: all]
        sessions: Vec<String>,
    },
    /// Adds a schedule to a session, and prints its id
    Schedule(ScheduleArgs),
    /// Ends one of a session's schedules. `show` lists their ids
    Unschedule { session: String, id: String },
    /// Gives a session an outside event, for which `chat` or `resume` then starts a run
    Event {
        session: String,
        /// What the model is told is the source, such as payment
        name: String,
        /// What the source has sent
        #[arg(value_name = "JSON")]
        data: Option<String>,
    },
    /// Gives a session another name
    Rename { session: String, name: String },
    /// Removes a session for good
    Delete { session: String },
}

#[derive(Default, clap::Args)]
pub struct ListArgs {
    /// How many [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only those in this state, the latest first
    #[arg(long)]
    pub status: Option<ListStatus>,
    /// Only those of this agent, which is named after its agent file
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Only those whose name or title has each of these words, in any case
    #[arg(long, value_name = "WORDS")]
    pub text: Option<String>,
    /// Which come first
    #[arg(long, value_enum, default_value_t)]
    pub order: ListOrder,
}

/// Parses the command line. For `--help` and `--version`, it prints the text and exits.
pub fn parse() -> Result<Command, CliError> {
    Command::try_parse().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => usage_error(&error),
    })
}

/// Keeps the cause and any tip of clap's error, and drops the usage that clap puts below them.
fn usage_error(error: &clap::Error) -> CliError {
    let text = error.to_string();
    let paragraphs: Vec<_> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|paragraph| {
            !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more")
        })
        .map(str::trim)
        .collect();
    CliError::usage(format!("{}; see --help", paragraphs.join("; ")))
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "haltable", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn parse_run(text: &str) -> Result<RunId, &'static str> {
    text.parse().map_err(|_| "it is no run's id; `haltable sessions runs SESSION` lists them")
}

fn parse_dash(text: &str) -> Result<String, &'static str> {
    if text == "-" {
        Ok(text.into())
    } else {
        Err("only - can follow the prompt; put the prompt in quotes")
    }
}

fn parse_prompt(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it is empty; say what the agent should do")
    } else {
        Ok(text.into())
    }
}
