//! The subcommands, and which of them a command line runs.

mod call;
mod chat;
mod check;
#[cfg(feature = "all-tools")]
mod login;
#[cfg(feature = "all-tools")]
mod mcp;
#[cfg(feature = "all-tools")]
mod operations;
mod replay;
mod run;
#[cfg(feature = "service")]
mod service;
mod session_list;
mod sessions;
mod tools;
mod undo;
mod wakeups;

use haltable_agents::team::Team;

use crate::{
    cli::{self, AgentArgs, Command},
    exit::{CliError, Exit},
    files,
    session::{
        open::Purpose,
        saved::SavedSettings,
        setup::{self, TeamUse},
    },
    stdio::{console::Console, piped::PipedInput, signals::Signals},
};

/// Runs a subcommand. `input` is standard input, if `run` has been told to read that.
pub async fn dispatch(
    command: Command,
    input: Option<PipedInput>,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    match command {
        Command::Run { prompt, image, args, session, .. } => {
            let images = image.iter().map(|path| files::read_image(path));
            let images = images.collect::<Result<Vec<_>, _>>()?;
            run::run_prompt(&args, &session, prompt, images, input, console, signals).await
        }
        Command::Chat { prompt, continue_last, args, session } => {
            let purpose = if continue_last { Purpose::ContinueChat } else { Purpose::Chat };
            chat::run(prompt, args, session, purpose, console, signals).await
        }
        Command::Resume { args, session } => {
            let resume = haltable::Command::resume();
            run::run_session(&args, &session, Purpose::Resume, resume, console, signals).await
        }
        #[cfg(feature = "acp")]
        Command::Acp { args, session } => {
            crate::acp::serve(&args, &session, console, signals).await
        }
        #[cfg(feature = "service")]
        Command::Serve { args, service, serve } => {
            service::serve::run(&args, &service, &serve, console, signals).await
        }
        #[cfg(feature = "cluster")]
        Command::Worker { args, service, worker } => {
            service::worker::run(&args, &service, &worker, signals).await
        }
        Command::Sessions { action, store, json } => {
            let format = OutputFormat::from_json_flag(json);
            sessions::run(action, store.as_deref(), format, console, signals).await
        }
        Command::Replay { args, replay } => replay::run(&args, &replay, console, signals).await,
        Command::Call { tool, arguments, args } => {
            let call = async |team: &Team| {
                call::run(team, &args, &tool, &arguments, console, signals).await
            };
            with_team(&args, TeamUse::Tools, signals, call).await
        }
        Command::Check { file } => check::run(file, console).await,
        Command::Tools { args } => {
            let format = OutputFormat::from_json_flag(args.json);
            with_team(&args, TeamUse::Tools, signals, async |team| {
                tools::run(team, format, console).await
            })
            .await
        }
        #[cfg(all(feature = "all-tools", feature = "service"))]
        Command::Mcp { action: None, name, args, http } if http.listen.is_some() => {
            service::mcp::run(&args, name, &http, console, signals).await
        }
        #[cfg(feature = "all-tools")]
        Command::Mcp { action: Some(action), .. } => login::run(action, console, signals).await,
        #[cfg(feature = "all-tools")]
        Command::Mcp { action: None, name, args, .. } => {
            with_team(&args, TeamUse::Server, signals, async |team| {
                mcp::run(team, &args, name, signals).await
            })
            .await
        }
        #[cfg(feature = "all-tools")]
        Command::Operations { dismiss, json } => {
            operations::run(&dismiss, OutputFormat::from_json_flag(json), console).await
        }
        Command::Completions { shell } => {
            console.out(cli::completions(shell)).await;
            Ok(Exit::Success)
        }
    }
}

/// How a subcommand prints a list.
#[derive(Clone, Copy, PartialEq)]
enum OutputFormat {
    Text,
    /// One JSON object a line.
    Json,
}

impl OutputFormat {
    fn from_json_flag(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }
}

/// Starts the team that the options describe, with no stored session, does `work`, and closes it.
async fn with_team(
    args: &AgentArgs,
    team_use: TeamUse,
    signals: &Signals,
    work: impl AsyncFnOnce(&Team) -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    let mut saved = SavedSettings::default();
    let team = match signals.unless_raised(setup::start_team(args, &mut saved, team_use)).await {
        Ok(team) => team?,
        Err(exit) => return Ok(exit),
    };
    let exit = work(&team).await;
    team.close().await;
    exit
}
