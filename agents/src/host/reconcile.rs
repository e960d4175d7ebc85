//! Brings the stored sessions in line with a service's standing agents, once at each start.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use haltable::{Command, NewSchedule, Schedule, store::SessionInfo};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    backend::{Backend, CommandOrigin},
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    session_meta::SessionMeta,
    standing_agent::{DECLARED_PREFIX, StandingAgent},
    user::User,
};
use crate::roster::{ROSTER_NAME, declared_names};

/// How soon another attempt is made, as when the previous process still owns a session.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Starts the task that reconciles the standing agents. Until its first attempt is over, no run
/// starts by itself in this process, so that an overdue schedule that has been removed cannot fire.
pub fn spawn(host: &Arc<SessionHost>, backend: &Arc<dyn Backend>) {
    host.runtime.pause_wakeups();
    let draining = host.draining.clone();
    let reconciler = Reconciler { host: host.clone(), backend: backend.clone() };
    tokio::spawn(draining.run_until_cancelled_owned(reconciler.run()));
}

struct Reconciler {
    host: Arc<SessionHost>,
    backend: Arc<dyn Backend>,
}

impl Reconciler {
    async fn run(self) {
        let mut result = self.reconcile_all().await;
        self.host.runtime.resume_wakeups();
        while let Err(error) = result {
            tracing::warn!(%error, "the standing agents are not in place yet");
            sleep(RETRY_DELAY).await;
            result = self.reconcile_all().await;
        }
    }

    /// Fails if another attempt may succeed. One session's failure does not hold up the others.
    async fn reconcile_all(&self) -> Result<(), ApiError> {
        let agents = &self.host.standing_agents;
        let mut roster = self.read_roster().await?;
        // A session is listed before it gets a schedule, so that a crash cannot hide one.
        let declared = agents.iter().map(StandingAgent::stored_name);
        let listed: BTreeSet<_> = roster.names.iter().cloned().chain(declared).collect();
        self.write_roster(&mut roster, listed.clone()).await?;

        let mut still_listed = listed.clone();
        let mut transient_error = None;
        let mut is_complete = true;
        for name in &listed {
            let result = match agents.iter().find(|agent| agent.stored_name() == *name) {
                Some(agent) => self.keep(agent).await,
                None => self.retire(name).await.inspect(|()| _ = still_listed.remove(name)),
            };
            match result {
                Ok(()) => {}
                Err(error) if matches!(error.code(), ErrorCode::Refused | ErrorCode::Internal) => {
                    tracing::error!(name, %error, "a standing agent cannot be brought in line");
                    is_complete = false;
                }
                Err(error) => transient_error = Some(error),
            }
        }

        self.write_roster(&mut roster, still_listed).await?;
        if let Some(error) = transient_error {
            return Err(error);
        }
        if is_complete && !listed.is_empty() {
            tracing::info!(count = agents.len(), "the standing agents are in place");
        }
        Ok(())
    }

    async fn keep(&self, agent: &StandingAgent) -> Result<(), ApiError> {
        let info = self.find_or_create(agent).await?;
        self.set_schedules(&info, &agent.schedules).await
    }

    /// Ends the declared schedules of a session that is no longer declared. The session stays.
    async fn retire(&self, name: &str) -> Result<(), ApiError> {
        match self.host.runtime.find(name).await? {
            Some(info) => self.set_schedules(&info, &[]).await,
            None => Ok(()),
        }
    }

    /// Returns the declared session, which has the declared agent from now on.
    async fn find_or_create(&self, declared: &StandingAgent) -> Result<SessionInfo, ApiError> {
        let account = self.host.account(&declared.user);
        let mut session_count = account.session_count.lock().await;
        let (name, agent) = (declared.stored_name(), declared.agent.clone());

        let Some(info) = self.host.runtime.find(&name).await? else {
            let meta = SessionMeta::new(agent, Value::Null);
            let info = meta.write_into(SessionInfo::new().name(name).user(&declared.user));
            *session_count = None;
            self.host.runtime.save(info.clone()).await?;
            return Ok(info);
        };

        let is_users = info.user.as_ref() == Some(&declared.user);
        let Some(meta) = SessionMeta::read(&info).filter(|_| is_users) else {
            let message = "another program's session has this name; rename one";
            return Err(ApiError::new(ErrorCode::Refused, message));
        };
        if meta.agent == agent {
            return Ok(info);
        }
        let info = SessionMeta { agent, ..meta }.write_into(info);
        self.backend.update_info(info.clone()).await?;
        Ok(info)
    }

    /// Sends only the commands that change something, so that most starts open no session.
    async fn set_schedules(
        &self,
        info: &SessionInfo,
        declared: &[NewSchedule],
    ) -> Result<(), ApiError> {
        let user = User::new(info.user.clone().unwrap_or_default());
        let mut stored = self.host.snapshot(&user.name, info).await?.schedules();
        stored.retain(|schedule| schedule.by_host && schedule.id.starts_with(DECLARED_PREFIX));

        let is_declared = |id: &String| declared.iter().any(|new| new.id.as_ref() == Some(id));
        let removed = stored.iter().map(|old| &old.id).filter(|id| !is_declared(id));
        let changed = declared.iter().filter(|new| !stored.iter().any(|old| is_same(old, new)));
        let commands: Vec<_> = removed
            .map(Command::unschedule)
            .chain(changed.cloned().map(Command::schedule))
            .collect();

        for command in commands {
            let origin = CommandOrigin { user: &user, idempotency_key: None };
            let ended = match &command {
                Command::Unschedule { id, .. } => Some(id.clone()),
                _ => None,
            };
            let mut result = self.backend.send(info, origin, command).await.map(drop);
            // A session whose agent is gone refuses every command, and no process has it open.
            if let Some(id) = ended.clone()
                && result.as_ref().is_err_and(|error| matches!(error.code(), ErrorCode::Refused))
            {
                let runtime = &self.host.runtime;
                result = runtime.unschedule_offline(info.id, id).await.map_err(ApiError::from);
            }
            let Err(error) = result else { continue };
            // Another frontend, which started at the same time, may have ended the schedule first.
            let now_stored = self.host.snapshot(&user.name, info).await?.schedules();
            if ended.is_none_or(|id| now_stored.iter().any(|schedule| schedule.id == id)) {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn read_roster(&self) -> Result<Roster, ApiError> {
        let found = self.host.runtime.find(ROSTER_NAME).await?;
        let info = found.unwrap_or_else(|| SessionInfo::new().name(ROSTER_NAME));
        let names = declared_names(&info);
        Ok(Roster { info, names })
    }

    async fn write_roster(
        &self,
        roster: &mut Roster,
        names: BTreeSet<String>,
    ) -> Result<(), ApiError> {
        if names != roster.names {
            let info = roster.info.clone().metadata(json!({"standing_agents": names}));
            self.host.runtime.save(info).await?;
            roster.names = names;
        }
        Ok(())
    }
}

/// See [`ROSTER_NAME`].
struct Roster {
    info: SessionInfo,
    /// The sessions' stored names.
    names: BTreeSet<String>,
}

fn is_same(old: &Schedule, new: &NewSchedule) -> bool {
    new.id.as_ref() == Some(&old.id)
        && (&old.text, &old.cron, &old.zone) == (&new.text, &new.cron, &new.zone)
        && old.unless_prompted == new.unless_prompted
}
