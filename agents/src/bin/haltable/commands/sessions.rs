//! `haltable sessions`, which lists, shows, undoes, copies, renames and deletes stored sessions.
//!
//! A session's *key* is its name or its id.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use haltable::{
    CallStage, Error, RunId, Runtime, SessionId, SessionStatus, Undo,
    model::{Part, Role},
    store::{Filter, SessionInfo, Snapshot, StoreError},
    visible,
};
use haltable_agents::__private::{ROSTER_NAME, declared_names};
use serde_json::json;

use crate::{
    cli::{ListArgs, ScheduleArgs, SessionAction},
    commands::{
        OutputFormat, session_list,
        undo::{Stream, Undoer},
        wakeups,
    },
    exit::{CliError, Exit},
    files,
    session::{
        open::{PAGE_SIZE, no_such_session, session_error},
        saved::SavedSettings,
        store,
    },
    stdio::{
        console::{Console, print_error},
        escape::one_line,
        signals::Signals,
    },
    ui::{
        changes,
        closing::flatten,
        wording::{self, age},
    },
};

pub(super) async fn run(
    action: Option<SessionAction>,
    location: Option<&Path>,
    format: OutputFormat,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let action = action.unwrap_or(SessionAction::List(ListArgs::default()));
    let runtime = match action {
        SessionAction::List(_)
        | SessionAction::Show { .. }
        | SessionAction::Runs { .. }
        | SessionAction::Export { .. } => store::open_read_only(location).await?,
        SessionAction::Import { .. } => Some(store::open_or_create(location).await?),
        _ => store::open_existing(location).await?,
    };
    let Some(runtime) = runtime else {
        return match (location, action) {
            (None, SessionAction::List(_)) => Ok(Exit::Success),
            _ => Err(store::no_such_store(location)),
        };
    };

    let runtime = store::with_checkpoints(runtime, location);
    let sessions = Sessions { runtime, store: location, format, console, signals };
    match action {
        SessionAction::List(args) => {
            session_list::run(&sessions.runtime, &args, format, console).await?
        }
        SessionAction::Show { session } => sessions.show(&session).await?,
        SessionAction::Export { session } => sessions.export(&session).await?,
        SessionAction::Runs { session } => sessions.list_runs(&session).await?,
        SessionAction::Undo { session, run, confirm } => {
            let request = if confirm { Undo::confirmed } else { Undo::run };
            sessions.undo(&session, run.map_or_else(Undo::last, request), Stream::Stdout).await?;
        }
        SessionAction::Fork { session, name, before, undo } => {
            let snapshot = sessions.fork(&session, &name, before).await?;
            // The undo comes before the copy, whose checkpoints then know the files as they are.
            if let Some(run) = before.filter(|_| undo) {
                sessions.undo(&session, Undo::run(run), Stream::Stderr).await?;
            }
            sessions.restore(snapshot, Some(name)).await?;
        }
        SessionAction::Import { file, name } => sessions.import(&file, name).await?,
        SessionAction::Move { to, sessions: keys } => return sessions.transfer(&keys, &to).await,
        SessionAction::Schedule(args) => sessions.schedule(args).await?,
        SessionAction::Unschedule { session, id } => {
            wakeups::unschedule(&sessions.runtime, &session, id).await?;
        }
        SessionAction::Event { session, name, data } => {
            wakeups::post_event(&sessions.runtime, &session, name, data.as_deref()).await?;
        }
        SessionAction::Rename { session, name } => sessions.rename(&session, name).await?,
        SessionAction::Delete { session } => sessions.delete(&session).await?,
    }
    Ok(Exit::Success)
}

struct Sessions<'a> {
    runtime: Runtime,
    /// The value of `--store`.
    store: Option<&'a Path>,
    format: OutputFormat,
    console: &'a Console,
    signals: &'a Signals,
}

impl Sessions<'_> {
    async fn show(&self, key: &str) -> Result<(), CliError> {
        let snapshot = self.snapshot(key).await?;
        for message in snapshot.transcript() {
            let text = match self.format {
                OutputFormat::Json => json!(message).to_string() + "\n",
                OutputFormat::Text => {
                    let parts =
                        message.parts().iter().map(|part| format_part(message.role(), part));
                    visible(&parts.collect::<String>())
                }
            };
            self.console.out(text).await;
        }
        let status = snapshot.status();
        if status != SessionStatus::Idle {
            self.console.err(format!("[The last run is {}.]\n", wording::status(status))).await;
        }

        // Each line of JSON on stdout is a message, so these notes go to stderr.
        let schedules = snapshot.schedules().into_iter().map(|schedule| {
            format!("The schedule {} is {}", schedule.id, wording::schedule(&schedule))
        });
        for note in waits_of(&snapshot).into_iter().chain(schedules) {
            self.console.err(format!("[{}]\n", one_line(&note))).await;
        }
        Ok(())
    }

    async fn schedule(&self, args: ScheduleArgs) -> Result<(), CliError> {
        let schedule = wakeups::schedule(&self.runtime, args).await?;
        match self.format {
            OutputFormat::Json => self.console.out(json!(schedule).to_string() + "\n").await,
            OutputFormat::Text => {
                self.console.out(one_line(&schedule.id) + "\n").await;
                self.console.err(format!("It is {}\n", wording::schedule(&schedule))).await;
            }
        }
        Ok(())
    }

    async fn export(&self, key: &str) -> Result<(), CliError> {
        self.console.out(self.snapshot(key).await?.to_json() + "\n").await;
        Ok(())
    }

    async fn list_runs(&self, key: &str) -> Result<(), CliError> {
        for run in self.runtime.runs(self.id(key).await?).await.map_err(session_error(key))? {
            let started = SystemTime::UNIX_EPOCH + Duration::from_millis(run.time);
            let line = match self.format {
                OutputFormat::Json => json!(run).to_string(),
                OutputFormat::Text => {
                    format!("{}  {:>8}  {}", run.run, age(started), changes::run(&run))
                }
            };
            self.console.out(line + "\n").await;
        }
        Ok(())
    }

    async fn undo(&self, key: &str, request: Undo, stream: Stream) -> Result<(), CliError> {
        let Self { ref runtime, store, format, console, signals } = *self;
        let id = self.id(key).await?;
        Undoer { runtime, id, key, store, format, stream, console, signals }.run(request).await
    }

    /// Returns a fork that is yet to be stored. The name is checked now, so that no file is touched
    /// for a fork that would be refused.
    async fn fork(
        &self,
        key: &str,
        name: &str,
        before: Option<RunId>,
    ) -> Result<Snapshot, CliError> {
        let snapshot = self.snapshot(key).await?;
        let fork = match before {
            Some(run) => snapshot.fork_before(run).map_err(session_error(key))?,
            None => snapshot.fork(),
        };
        SessionInfo::new().name(name).validate().map_err(session_error(name))?;
        if self.runtime.find(name).await?.is_some_and(|info| info.name.as_deref() == Some(name)) {
            return Err(session_error(name)(StoreError::NameTaken.into()));
        }
        Ok(fork)
    }

    async fn import(&self, file: &Path, name: Option<String>) -> Result<(), CliError> {
        let mut snapshot = files::read_snapshot(file)?;
        SavedSettings::sanitize(&mut snapshot.info_mut().metadata)?;
        let name = name.or(snapshot.info().name.clone());
        self.restore(snapshot, name).await
    }

    /// Moves these sessions, or with no keys all of them. One that cannot be moved is reported, and
    /// the others are still moved.
    async fn transfer(&self, keys: &[String], to: &Path) -> Result<Exit, CliError> {
        let mut ids = if keys.is_empty() { self.all_ids().await? } else { Vec::new() };
        for key in keys {
            ids.push(self.id(key).await?);
        }
        let target = store::with_checkpoints(store::open_or_create(Some(to)).await?, Some(to));

        let mut exit = Exit::Success;
        // The oldest session goes first, so that the target lists them in the same order.
        for id in ids.into_iter().rev() {
            match self.runtime.transfer(id, &target).await {
                Ok(()) => {
                    let line = match self.format {
                        OutputFormat::Json => json!({"id": id}).to_string(),
                        OutputFormat::Text => id.to_string(),
                    };
                    self.console.out(line + "\n").await;
                }
                Err(error @ Error::Store(StoreError::Failed(_))) => return Err(error.into()),
                Err(error) => {
                    print_error(&session_error(&id.to_string())(error).message);
                    exit = Exit::Failed;
                }
            }
        }
        Ok(exit)
    }

    async fn rename(&self, key: &str, mut name: String) -> Result<(), CliError> {
        let found = self.runtime.find(key).await.map_err(session_error(key))?;
        let info = found.ok_or_else(|| no_such_session(key))?;
        // The service would make a second session of the old name, and both would keep the schedules.
        let roster = self.runtime.find(ROSTER_NAME).await.map_err(session_error(key))?;
        let declared = roster.as_ref().map(declared_names).unwrap_or_default();
        if info.name.as_ref().is_some_and(|old| declared.contains(old)) {
            return Err(CliError::usage(format!(
                "a service declares session `{key}` by its name; change the declaration"
            )));
        }
        // A service finds a user's session only under a name that starts with the user's.
        if let Some(user) = info.user.as_ref().filter(|_| info.metadata.get("service").is_some()) {
            let bare = name.strip_prefix(&format!("{user}/")).unwrap_or(&name);
            SessionInfo::new().name(bare).validate().map_err(session_error(bare))?;
            name = format!("{user}/{bare}");
        }
        self.runtime.rename_offline(info.id, &name).await.map_err(|error| match error {
            Error::Store(StoreError::Busy) => session_error(key)(error),
            error => session_error(&name)(error),
        })
    }

    async fn delete(&self, key: &str) -> Result<(), CliError> {
        self.runtime.delete(self.id(key).await?).await.map_err(session_error(key))
    }

    async fn id(&self, key: &str) -> Result<SessionId, CliError> {
        match self.runtime.find(key).await {
            Ok(found) => Ok(found.ok_or_else(|| no_such_session(key))?.id),
            // A session whose metadata is damaged is still listed, and it must be possible to delete it.
            Err(error) => {
                let all = self.runtime.list(&Filter::new(), usize::MAX).await?;
                let found = all
                    .iter()
                    .find(|info| info.name.as_deref() == Some(key) || info.id.to_string() == key);
                Ok(found.ok_or_else(|| session_error(key)(error))?.id)
            }
        }
    }

    /// Returns the ids of all sessions, the latest first.
    async fn all_ids(&self) -> Result<Vec<SessionId>, CliError> {
        let mut ids = Vec::new();
        let mut filter = Filter::new();
        loop {
            let page = self.runtime.list(&filter, PAGE_SIZE).await?;
            let Some(last) = page.last() else { return Ok(ids) };
            filter = filter.before(last.updated, last.id);
            ids.extend(page.iter().map(|info| info.id));
        }
    }

    async fn snapshot(&self, key: &str) -> Result<Snapshot, CliError> {
        self.runtime.snapshot(self.id(key).await?).await.map_err(session_error(key))
    }

    /// Stores a snapshot as a new session, and prints its key.
    async fn restore(&self, snapshot: Snapshot, name: Option<String>) -> Result<(), CliError> {
        let id = self
            .runtime
            .restore(snapshot, name.as_deref())
            .await
            .map_err(session_error(name.as_deref().unwrap_or("without a name")))?;
        let line = match self.format {
            OutputFormat::Json => json!({"id": id, "name": name}).to_string(),
            OutputFormat::Text => name.unwrap_or_else(|| id.to_string()),
        };
        self.console.out(line + "\n").await;
        Ok(())
    }
}

/// Describes each call that waits for a person or for another session.
fn waits_of(snapshot: &Snapshot) -> Vec<String> {
    let waits = flatten(snapshot.open_calls()).into_iter().filter_map(|open| match open.stage {
        CallStage::Waiting => Some(format!("A call of {} waits for approval.", open.call.tool)),
        CallStage::Message => Some(format!("A message to {} waits for its answer.", open.to?)),
        CallStage::Question if open.choices.is_empty() => {
            Some(format!("A question waits for its answer: {}", open.question?))
        }
        CallStage::Question => Some(format!(
            "A question waits for its answer: {} ({})",
            open.question?,
            open.choices.join(" / ")
        )),
        _ => None,
    });
    waits.collect()
}

fn format_part(role: Role, part: &Part) -> String {
    match part {
        Part::Text(text) if role == Role::User => prefix_lines("> ", text),
        Part::Text(text) => prefix_lines("", text),
        Part::Call(call) => format!("→ {} {}\n", call.tool, call.arguments),
        Part::Result(result) => prefix_lines("  │ ", &result.output),
        Part::Image(image) => format!("[{}]\n", image.media_type()),
        _ => String::new(),
    }
}

fn prefix_lines(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}
