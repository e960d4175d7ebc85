//! `haltable replay`, which plays recorded sessions through the agents that they would have today.
//!
//! `recordings` finds and reads the sessions, `agents` builds their agents, `player` compares the two,
//! and `report` prints what has come of it.

mod agents;
mod instructions;
mod player;
mod recordings;
mod report;

use crate::{
    cli::{AgentArgs, ReplayArgs},
    commands::OutputFormat,
    exit::{CliError, Exit},
    stdio::{console::Console, signals::Signals},
};
use player::Player;
use recordings::Recordings;
use report::Report;

pub(super) async fn run(
    args: &AgentArgs,
    replay: &ReplayArgs,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let is_single = replay.files.len() == 1 || replay.session.is_some();
    let mut report = Report::new(OutputFormat::from_json_flag(args.json), is_single, console);
    let ended = signals.unless_raised(play_all(args, replay, &mut report)).await;
    match ended {
        // The exit code of a failure would be taken for that of a difference.
        Ok(result) => result.map_err(|error| CliError::usage(error.message)),
        Err(exit) => {
            let _ = signals.run_or_abandon(report.sum_up_interrupted(), async {}).await;
            Ok(exit)
        }
    }
}

async fn play_all(
    args: &AgentArgs,
    replay: &ReplayArgs,
    report: &mut Report<'_>,
) -> Result<Exit, CliError> {
    let mut player = Player::new(args, replay)?;
    let mut recordings = Recordings::find(replay).await?;
    while let Some(recording) = recordings.next().await? {
        let outcome = match &recording.snapshot {
            Ok(snapshot) => player.play(snapshot).await,
            Err(error) => Err(CliError::usage(&error.message)),
        };
        report.add(&recording, outcome).await;
    }
    report.sum_up(player.unknown_rule()).await
}
