//! Replays one session, and tells what has been changed from what its settings leave unsaid.
//!
//! A session's saved settings do not say all that it had: not which runs had `--yes` or anybody to
//! ask, not the words of the release that recorded it, and not its earlier settings. So a session that
//! differs is also played with its saved settings. What differs there too, in a way that those gaps
//! explain, is passed over.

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

/// What a replay has found.
pub struct Played {
    /// The first difference that the options make, or that nothing explains.
    pub difference: Option<Difference>,
    /// Whether the session's own settings differ from its runs before they last changed.
    pub has_earlier_settings: bool,
}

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
        if model.model.is_some() || model.context_window.is_some() {
            print_error("no model is asked, so its options can only give prices for --max-cost");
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

    pub async fn play(&mut self, snapshot: &Snapshot) -> Result<Played, CliError> {
        let teams = self.changes.teams_of(snapshot)?;
        self.unknown_rules.retain(|name| !teams.today.may_have_tool(name));

        let approve = |agent| with_approval(agent, self.args, WhenUnattended::Wait);
        let ignored = self.ignored.clone();
        let today = self.prepare(&teams.today, approve)?;
        let mut today = today.ignore(move |difference| ignored.contains(&difference.kind()));
        if teams.saved.is_none() {
            // A service's sandbox is described in words that depend on its users and their folders.
            let agents = teams.today.lead().all_agents();
            let is_confined = agents.iter().any(|it| it.settings.tools.per_tool.is_confined());
            today = today.ignore(move |it| is_confined && is_definition_of_eval(it));
        }

        let difference = first_difference(&today, snapshot).await?;
        let Some(saved) = teams.saved.filter(|_| difference.is_some()) else {
            return Ok(Played { difference, has_earlier_settings: false });
        };
        let explained = self.explained_differences(&saved, snapshot).await?;
        let has_earlier_settings = explained.iter().any(|it| {
            !comes_from_unsaved_setting(it, &saved) && precedes_settings_change(it, &saved)
        });
        let today = today.ignore(move |it| explained.contains(it));
        Ok(Played { difference: first_difference(&today, snapshot).await?, has_earlier_settings })
    }

    /// Returns the differences that the saved settings have too, and that their gaps explain.
    async fn explained_differences(
        &self,
        saved: &SavedTeam,
        snapshot: &Snapshot,
    ) -> Result<HashSet<Difference>, CliError> {
        // A difference that the session has only with the user's settings comes from a change to those.
        let alone = self.all_differences(&saved.alone, snapshot).await?;
        let alone: HashSet<_> = alone.iter().map(comparison_key).collect();
        let is_explained = |it: &Difference| {
            alone.contains(&comparison_key(it))
                && !self.is_set_by_option(it)
                && (comes_from_unsaved_setting(it, saved) || precedes_settings_change(it, saved))
        };
        let differences = self.all_differences(&saved.with_user_settings, snapshot).await?;
        Ok(differences.into_iter().filter(is_explained).collect())
    }

    /// Whether a difference is in a part of the request that an option has set.
    fn is_set_by_option(&self, difference: &Difference) -> bool {
        let AgentArgs { instructions, settings, .. } = self.args;
        let is_set = if difference.summary().contains("tool choice") {
            settings.tool_choice.is_some()
        } else {
            instructions.is_some() || settings.tools.root.is_some()
        };
        is_set && difference.kind() == DifferenceKind::Request && difference.tool().is_none()
    }

    async fn all_differences(
        &self,
        team: &Team,
        snapshot: &Snapshot,
    ) -> Result<Vec<Difference>, CliError> {
        let differences = Arc::new(Mutex::new(Vec::new()));
        let found = differences.clone();
        let replay = self.prepare(team, AgentBuilder::approve_by_command)?.ignore(move |it| {
            found.lock().push(it.clone());
            true
        });
        first_difference(&replay, snapshot).await?;
        Ok(mem::take(&mut *differences.lock()))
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

/// Returns what two replays must agree on to have the same difference. The user's settings can add to
/// the definition of a tool that differs with or without them.
fn comparison_key(difference: &Difference) -> (usize, &str, &str) {
    let is_definition = difference.kind() == DifferenceKind::Request && difference.tool().is_some();
    let replayed = if is_definition { "" } else { difference.replayed() };
    (difference.position(), difference.summary(), replayed)
}

/// Whether a difference can come from what no saved setting says.
fn comes_from_unsaved_setting(difference: &Difference, saved: &SavedTeam) -> bool {
    // Without anybody to ask, a call is denied.
    let went_unasked = !saved.has_always_asked || difference.old_status() == Some("denied");
    difference.kind() == DifferenceKind::Request
        || (difference.new_status() == Some("waiting") && went_unasked)
}

fn precedes_settings_change(difference: &Difference, saved: &SavedTeam) -> bool {
    (difference.position() as u64) < saved.changed_at
}

/// Whether `eval_tool` is offered as it was, but with another description or schema.
fn is_definition_of_eval(difference: &Difference) -> bool {
    difference.kind() == DifferenceKind::Request
        && difference.tool() == Some("eval_tool")
        && difference.new_status().is_none()
}
