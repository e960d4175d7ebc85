//! `haltable sessions schedule`, `unschedule` and `event`, which give a stored session something to
//! wake for. They start no run.

use haltable::{Command, Error, EventKind, NewSchedule, Runtime, Schedule, store::StoreError};
use serde_json::Value;

use crate::{
    cli::{AgentArgs, ScheduleArgs},
    exit::CliError,
    session::{
        open::{no_such_session, session_error},
        saved::SavedSettings,
        setup,
    },
};

/// Adds a schedule, and returns it as it is stored.
pub async fn schedule(runtime: &Runtime, args: ScheduleArgs) -> Result<Schedule, CliError> {
    let mut new = NewSchedule::default();
    new.id = args.id.clone();
    new.text = args.text;
    new.after = args.after;
    new.at = args.at;
    new.cron = args.cron;
    new.zone = args.zone;
    new.unless_prompted = args.unless_prompted;

    send(runtime, &args.session, Command::schedule(new), args.id.as_deref())
        .await?
        .ok_or_else(|| CliError::failed("the schedule was not stored; try again"))
}

pub async fn unschedule(runtime: &Runtime, key: &str, id: String) -> Result<(), CliError> {
    send(runtime, key, Command::unschedule(id), None).await.map(drop)
}

pub async fn post_event(
    runtime: &Runtime,
    key: &str,
    name: String,
    data: Option<&str>,
) -> Result<(), CliError> {
    let data = data.map_or(Ok(Value::Null), parse_data)?;
    send(runtime, key, Command::event(name, data), None).await.map(drop)
}

fn parse_data(json: &str) -> Result<Value, CliError> {
    serde_json::from_str(json).map_err(|error| {
        CliError::usage(format!(
            r#"the event's data is not JSON: {error}; write it as in '{{"invoice": 7}}' or '"text"'"#
        ))
    })
}

/// Sends one command to a stored session. Returns the schedule that the command has made, or else
/// the one that has the id `known`, since repeating a cron line changes nothing.
async fn send(
    runtime: &Runtime,
    key: &str,
    command: Command,
    known: Option<&str>,
) -> Result<Option<Schedule>, CliError> {
    let info = runtime.find(key).await.map_err(session_error(key))?;
    let info = info.ok_or_else(|| no_such_session(key))?;
    let mut saved = SavedSettings::require(&info.metadata)
        .map_err(|error| CliError::usage(format!("session `{key}`: {}", error.message)))?;

    // No run starts, so no model is needed. The agent must leave pending approvals pending.
    let team = setup::read_team(&AgentArgs::default(), &mut saved, setup::TeamUse::Tools)?;
    let agent = team.without_model().builder()?.approve_by_command().build()?;
    runtime.pause_wakeups();
    let session = runtime.open(agent, info.id).await.map_err(|error| match error {
        Error::Store(StoreError::Busy) => CliError::failed(format!(
            "session `{key}` is open in another process; try again when that has ended"
        )),
        error => session_error(key)(error),
    })?;

    let mut events = session.subscribe();
    let sent = session.send(command).await;
    let schedules = session.schedules().await;
    session.close().await;
    sent.map_err(session_error(key))?;

    while let Some(event) = events.next().await {
        if let EventKind::Scheduled(schedule) = event.kind {
            return Ok(Some(schedule));
        }
    }
    Ok(schedules?.into_iter().find(|schedule| Some(&*schedule.id) == known))
}
