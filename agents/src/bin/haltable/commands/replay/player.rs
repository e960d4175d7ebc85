//! Replays one session, and tells what the options change from what the machine does.
//!
//! A session's saved settings do not say all that it had: not `--yes`, not whether anybody could be
//! asked, and not the words of the release that recorded it. So a session that differs is also played
//! with its saved settings alone. What differs there too, in a way that those gaps explain, is
//! passed over.

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    path::PathBuf,
    sync::Arc,
};

use haltable::{
    AgentBuilder,
    store::Snapshot,
    testing::{Difference, DifferenceKind, Replay},
};
use haltable_agents::{__private::rule_names, team::Team};
use parking_lot::Mutex;

use super::agents::{Changes, SavedTeam};
use crate::{
    cli::{AgentArgs, ReplayArgs},
    exit::CliError,
    session::setup::{with_approval, with_protection},
    stdio::console::print_error,
    ui::context::WhenUnattended,
};

pub struct Player<'a> {
    args: &'a AgentArgs,
    store: Option<PathBuf>,
    changes: Changes,
    ignored: Vec<DifferenceKind>,
    /// The names in the options' rules that no session so far has had a tool for.
    unknown_rules: BTreeSet<&'a str>,
}

impl<'a> Player<'a> {
    pub fn new(args: &'a AgentArgs, replay: &ReplayArgs) -> Result<Self, CliError> {
        let model = &args.settings.model;
        if model.model.is_some() || model.prices.is_some() || model.context_window.is_some() {
            print_error(
                "the options for the model have no effect, since its replies and their costs are the recorded ones",
            );
        }
        Ok(Self {
            args,
            store: replay.store.clone(),
            changes: Changes::read(args, replay)?,
            ignored: replay.ignore.iter().map(|kind| (*kind).into()).collect(),
            unknown_rules: rule_names(&args.settings.approval).collect(),
        })
    }

    /// Returns a name in the options' rules that stands for no tool of any replayed session.
    pub fn unknown_rule(&self) -> Option<&str> {
        self.unknown_rules.first().copied()
    }

    /// Returns the first difference that the options make, or that nothing explains.
    pub async fn play(&mut self, snapshot: &Snapshot) -> Result<Option<Difference>, CliError> {
        let teams = self.changes.teams_of(snapshot)?;
        self.unknown_rules.retain(|name| !teams.today.may_have_tool(name));

        let approve = |agent| with_approval(agent, self.args, WhenUnattended::Wait);
        let ignored = self.ignored.clone();
        let today = self.prepare(&teams.today, approve)?;
        let today = today.ignore(move |difference| ignored.contains(&difference.kind()));

        let Some(saved) = teams.saved else {
            // A service's sandbox is described in words that depend on its users and their folders.
            let agents = teams.today.lead().all_agents();
            let is_confined = agents.iter().any(|it| it.settings.tools.per_tool.is_confined());
            let today = today.ignore(move |it| is_confined && is_definition_of_eval(it));
            return first_difference(&today, snapshot).await;
        };
        if first_difference(&today, snapshot).await?.is_none() {
            return Ok(None);
        }
        let explained = self.explained_differences(&saved, snapshot).await?;
        first_difference(&today.ignore(move |it| explained.contains(it)), snapshot).await
    }

    /// Returns the differences that the saved settings have too, and that their gaps explain.
    async fn explained_differences(
        &self,
        saved: &SavedTeam,
        snapshot: &Snapshot,
    ) -> Result<HashSet<Difference>, CliError> {
        let explained = Arc::new(Mutex::new(HashSet::new()));
        let (found, changed_at) = (explained.clone(), saved.changed_at);
        let replay = self.prepare(&saved.team, AgentBuilder::approve_by_command)?;
        let replay = replay.ignore(move |difference| {
            if difference.kind() == DifferenceKind::Request
                || difference.new_status() == Some("waiting")
                || (difference.position() as u64) < changed_at
            {
                found.lock().insert(difference.clone());
            }
            true
        });
        first_difference(&replay, snapshot).await?;
        Ok(mem::take(&mut *explained.lock()))
    }

    fn prepare(
        &self,
        team: &Team,
        approve: impl FnOnce(AgentBuilder) -> AgentBuilder,
    ) -> Result<Replay, CliError> {
        let (agent, stand_ins) = team.replay_builder()?;
        let agent = approve(with_protection(agent, self.args, self.store.as_deref())).build()?;
        Ok(Replay::new(&agent).stand_ins(stand_ins))
    }
}

async fn first_difference(
    replay: &Replay,
    snapshot: &Snapshot,
) -> Result<Option<Difference>, CliError> {
    replay.play(snapshot).await.map_err(|error| CliError::failed(error.to_string()))
}

/// Whether `eval_tool` is offered as it was, but with another description or schema.
fn is_definition_of_eval(difference: &Difference) -> bool {
    difference.kind() == DifferenceKind::Request
        && difference.tool() == Some("eval_tool")
        && difference.new_status().is_none()
}
