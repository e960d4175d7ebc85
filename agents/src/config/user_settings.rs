//! The user's settings file, which supplies what no option, agent file or stored session says.

use std::{io::ErrorKind, mem, path::Path};

use super::reader::{self, Origin};
use crate::{
    catalog::offered_tools,
    spec::{
        AgentSpec,
        environment::server_from_environment,
        error::ConfigError,
        files,
        settings::{Api, ModelSettings, Settings},
        tighten::Excess,
    },
};

/// The contents of the settings file. Without a file, nothing is set.
#[allow(missing_debug_implementations, reason = "settings can hold keys and passwords")]
#[derive(Clone, Default)]
pub struct UserSettings {
    spec: AgentSpec,
    /// Whether the agent is offered to others, who must not get what the user has granted themselves.
    is_for_others: bool,
}

impl UserSettings {
    /// Reads and checks the file, if anything has its name.
    pub fn load(path: &Path) -> Result<Option<Self>, ConfigError> {
        // A link that leads nowhere is an error, because the file may have had restrictions.
        let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied];
        if path.symlink_metadata().is_err_and(|error| absent.contains(&error.kind())) {
            return Ok(None);
        }

        let mut spec =
            reader::read(&path.display().to_string(), &files::read_text(path)?, Origin::User)?;
        spec.resolve_skills(&files::folder_of(path));
        if let Some(standing) = spec.standing.first() {
            let message =
                "A service takes its standing agents only from agent files. Move this to one.";
            return Err(spec.error_on_line(standing.line, message));
        }
        Ok(Some(Self { spec, is_for_others: false }))
    }

    /// Keeps only the model and the restrictions. The lists of tools, hosts and folders become bounds.
    #[must_use]
    pub fn for_others(mut self) -> Self {
        let Settings { approval, tools, .. } = &mut self.spec.settings;
        approval.allow.clear();
        tools.env.clear();
        tools.show_browser = tools.show_browser.filter(|is_shown| !*is_shown);
        tools.per_tool.database = None;
        tools.per_tool.skills.clear();
        Self { is_for_others: true, ..self }
    }

    /// Returns the settings at the top of the file.
    pub fn settings(&self) -> &Settings {
        &self.spec.settings
    }

    /// Returns the lead of an agent `file` with the settings that it lacks, apart from those of the
    /// model. It cannot loosen a limit, and gets a warning for each that it tries to.
    ///
    /// The instructions, the servers and the agents of the settings are only for a lead with no file.
    pub fn complete(
        &self,
        file: Option<AgentSpec>,
        options: &Settings,
    ) -> (AgentSpec, Vec<String>) {
        let own = &self.spec;
        let mut lead = match file {
            None if !self.is_for_others => {
                AgentSpec { settings: Settings::default(), ..own.clone() }
            }
            file => AgentSpec { absent_names: own.team_names(), ..file.unwrap_or_default() },
        };
        let defaults = Settings { model: ModelSettings::default(), ..own.settings.clone() };
        let excesses = if self.is_for_others {
            fill_without_grants(&mut lead, defaults, options)
        } else {
            lead.settings.fill_within(&defaults)
        };
        (lead, self.describe(excesses, options))
    }

    /// Returns a warning for each setting that was tightened to what this file says, unless the
    /// `options` loosen it again.
    pub fn describe(&self, mut excesses: Vec<Excess>, options: &Settings) -> Vec<String> {
        let loosened = options.clone().tighten_to(&self.spec.settings);
        excesses.retain(|excess| loosened.iter().all(|option| option.key != excess.key));
        let describe = |Excess { key, bound }| {
            let message = format!(
                "This `{key}` of {bound:.200} holds, although the agent file or the session allows more. Only an option can loosen it."
            );
            self.spec.key_error(key, message).to_string()
        };
        excesses.into_iter().map(describe).collect()
    }

    /// Returns the settings for the model that may go with those that are `chosen` elsewhere.
    /// `is_on_provider` says that a conversation has begun on its provider's default server.
    ///
    /// What belongs to the file's server, above all its key, is left out for any other.
    pub fn model_for(&self, chosen: &ModelSettings, is_on_provider: bool) -> ModelSettings {
        let mut own = self.spec.settings.model.clone();
        let is_anthropic = |api| api == Some(Api::Messages);
        let takes_api = chosen.api.is_none() && !is_on_provider;
        let wants_anthropic = is_anthropic(if takes_api { own.api } else { chosen.api });

        let url = chosen.base_url.clone().or_else(|| server_from_environment(wants_anthropic));
        let is_same_url = match (&url, &own.base_url) {
            (Some(url), Some(own)) => url.trim_end_matches('/') == own.trim_end_matches('/'),
            (Some(_), None) => false,
            (None, own) => own.is_none() || !is_on_provider,
        };
        if is_same_url && wants_anthropic == is_anthropic(own.api) {
            return ModelSettings { base_url: url.or(own.base_url.take()), ..own };
        }

        own.api_key_command = None;
        // Each wire format has its own variable, so the format has chosen the environment's server.
        own.api = own.api.filter(|_| takes_api && chosen.base_url.is_none());
        if own.base_url.take().is_some() {
            own.dialect = None;
            own.context_window = None;
            own.prices = None;
            own.fallback_model.clear();
            own.body_field.clear();
        }
        own
    }

    /// Returns the agent that the file describes by itself.
    pub fn into_spec(self) -> AgentSpec {
        self.spec
    }
}

/// Fills a lead's settings from `defaults`, but gives it no host, folder, tool or approval that it
/// would lack without them. Returns the settings that were looser.
fn fill_without_grants(
    lead: &mut AgentSpec,
    mut defaults: Settings,
    options: &Settings,
) -> Vec<Excess> {
    let mut hosts = Settings::default();
    hosts.tools.per_tool.allow_host = mem::take(&mut defaults.tools.per_tool.allow_host);
    hosts.tools.has_host_list = mem::take(&mut defaults.tools.has_host_list);
    let mut excesses = tighten_team(lead, &hosts);

    // The sandbox is a restriction and holds, but that its code runs unasked is a grant.
    let own = &mut lead.settings;
    if defaults.tools.per_tool.is_confined()
        && options.tools.per_tool.confine.is_none()
        && !runs_code_unasked(&options.clone().over(own))
    {
        own.approval.ask.push("eval_tool".into());
    }

    // A list of folders, even an empty one, is narrowed to that of `defaults` and takes none from it.
    own.tools.has_read_list = true;
    let listed = defaults.tools.tools.is_some().then(|| offered_tools(&defaults.tools));
    defaults.tools.tools = None;
    excesses.extend(own.fill_within(&defaults));

    if let Some(listed) = listed
        && own.tools.tools.is_none()
    {
        let listed = listed.unwrap_or_default();
        let mut tools = offered_tools(&options.clone().over(own).tools).unwrap_or_default();
        tools.retain(|tool| listed.contains(tool));
        own.tools.tools = Some(tools.into_iter().map(String::from).collect());
    }
    excesses
}

/// Whether these settings let all code run without approval.
fn runs_code_unasked(settings: &Settings) -> bool {
    let is_for_all_code = |rule: &String| matches!(rule.trim(), "eval" | "eval_tool");
    settings.tools.per_tool.is_confined() || settings.approval.allow.iter().any(is_for_all_code)
}

/// Tightens an agent and all below it to `bounds`, and returns the settings that were looser.
fn tighten_team(agent: &mut AgentSpec, bounds: &Settings) -> Vec<Excess> {
    let mut excesses = agent.settings.tighten_to(bounds);
    for child in &mut agent.children {
        excesses.extend(tighten_team(child, bounds));
    }
    excesses
}
