//! The subcommands, and which of them a command line runs.

mod call;
mod check;
#[cfg(feature = "all-tools")]
mod mcp;
#[cfg(feature = "all-tools")]
mod operations;
mod run;
#[cfg(feature = "service")]
mod service;
mod sessions;
mod tools;
mod undo;
mod wakeups;

use haltable_agents::team::Team;

use crate::{
    cli::{self, AgentArgs, Command},
    exit::{CliError, Exit},
    files,
    session::{open::Purpose, saved::SavedSettings, setup},
    stdio::{console::Console, signals::Signals},
};

pub async fn dispatch(
    command: Command,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    match command {
        Command::Run { prompt, image, args, session } => {
            let images = image.iter().map(|path| files::read_image(path));
            let images = images.collect::<Result<Vec<_>, _>>()?;
            let prompt = haltable::Command::prompt_with(prompt, images);
            run::run_session(&args, &session, Purpose::Run, Some(prompt), console, signals).await
        }
        Command::Chat { continue_last, args, session } => {
            let purpose = if continue_last { Purpose::ContinueChat } else { Purpose::Chat };
            run::run_session(&args, &session, purpose, None, console, signals).await
        }
        Command::Resume { args, session } => {
            let resume = haltable::Command::resume();
            run::run_session(&args, &session, Purpose::Resume, Some(resume), console, signals).await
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
        Command::Call { tool, arguments, args } => {
            let call = async |team: &Team| {
                call::run(team, &args, &tool, &arguments, console, signals).await
            };
            with_team(&args, signals, call).await
        }
        Command::Check { file } => check::run(&file, console).await,
        Command::Tools { args } => {
            let format = OutputFormat::from_json_flag(args.json);
            with_team(&args, signals, async |team| tools::run(team, format, console).await).await
        }
        #[cfg(feature = "all-tools")]
        Command::Mcp { name, args } => {
            with_team(&args, signals, async |team| mcp::run(team, &args, name, signals).await).await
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
    signals: &Signals,
    work: impl AsyncFnOnce(&Team) -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    let mut saved = SavedSettings::default();
    let team = match signals.unless_raised(setup::start_team(args, &mut saved)).await {
        Ok(team) => team?,
        Err(exit) => return Ok(exit),
    };
    let exit = work(&team).await;
    team.close().await;
    exit
}
