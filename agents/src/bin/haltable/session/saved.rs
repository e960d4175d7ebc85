//! The settings that a stored session saves in its metadata, so that a later command need not
//! repeat them. Neither `--yes` nor any secret is among them.

use std::{
    env,
    path::{Path, PathBuf, absolute},
    time::Duration,
};

use haltable::store::SessionInfo;
use haltable_agents::{
    __private::{
        AgentSpec, Api, Budgets, Excess, ModelSettings, PerToolSettings, Settings, TokenPrices,
        UserSettings,
        files::{folder_of, read_json, read_text},
        is_connection_string, model_from_environment,
    },
    config::AgentFile,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{cli::AgentArgs, exit::CliError, files, stdio::console::print_error};

/// The key of a session's metadata under which the settings are stored.
const METADATA_KEY: &str = "haltable";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedSettings {
    pub root: Option<PathBuf>,
    /// Whether the session is a chat, which `--continue` finds.
    pub is_chat: bool,
    /// How many entries the journal had when options last changed these settings.
    pub changed_at: u64,
    /// Whether no run has had `--yes`. Format 1 does not say.
    pub has_always_asked: bool,
    instructions: Option<String>,
    tell_date: Option<bool>,
    output_schema: Option<Value>,
    agent: Option<SavedAgentFile>,
    tools: Option<Vec<String>>,
    allow: Vec<String>,
    ask: Vec<String>,
    ask_in_background: Vec<String>,
    deny: Vec<String>,
    halt_on: Vec<String>,
    env: Vec<String>,
    tool_search: Option<String>,
    tool_timeout: Option<Duration>,
    approval_expiry: Option<Duration>,
    max_steps: Option<u32>,
    max_tokens: Option<u64>,
    max_cost: Option<f64>,
    max_time: Option<Duration>,
    max_parallel_calls: Option<u16>,
    #[serde(rename = "settings")]
    per_tool: PerToolSettings,
    model: Option<String>,
    api: Option<Api>,
    base_url: Option<String>,
    context_window: Option<usize>,
    prices: Option<SavedPrices>,
}

/// Prices, which a limit on cost needs, with the name of the model that they hold for.
#[derive(Clone, Serialize, Deserialize)]
struct SavedPrices {
    model: Option<String>,
    per_million: TokenPrices,
}

/// The text of an agent file. It is saved so that a resumed run has the team that it had.
#[derive(Clone, Serialize, Deserialize)]
struct SavedAgentFile {
    name: String,
    text: String,
    /// The folder at which the paths of its skills start, if it names any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folder: Option<PathBuf>,
    /// Whether the file came with an imported session, and is [sanitised](AgentSpec::sanitize) when read.
    #[serde(default, rename = "is_disarmed")]
    is_untrusted: bool,
}

impl SavedSettings {
    /// Reads the settings in a session's metadata. Another program's session has none.
    pub fn read(metadata: &Value) -> Result<Self, CliError> {
        let saved = Option::deserialize(&metadata[METADATA_KEY]).map_err(|error| {
            CliError::failed(format!("the session's settings cannot be read: {error}"))
        })?;
        Ok(saved.unwrap_or_default())
    }

    /// Whether this is the metadata of one of the command's own sessions.
    pub fn are_in(metadata: &Value) -> bool {
        metadata.get(METADATA_KEY).is_some()
    }

    /// Like [`read`](Self::read), but fails for another program's session, whose agent is unknown.
    pub fn require(metadata: &Value) -> Result<Self, CliError> {
        if !Self::are_in(metadata) {
            return Err(CliError::usage(
                "it was made by a service or another program; reach it through that program",
            ));
        }
        Self::read(metadata)
    }

    pub fn write(&self, metadata: &mut Value) -> Result<(), CliError> {
        // Only a path that is not UTF-8 can fail to serialise.
        let saved = serde_json::to_value(self).map_err(|error| {
            CliError::usage(format!("the root cannot be stored with the session: {error}"))
        })?;
        if !metadata.is_null() && !metadata.is_object() {
            return Err(CliError::usage("the session is another program's; name a new one"));
        }
        metadata[METADATA_KEY] = saved;
        Ok(())
    }

    /// Removes the servers and programs from the settings of an imported session. They could be sent
    /// the user's keys, or be started on the user's machine.
    pub fn sanitize(metadata: &mut Value) -> Result<(), CliError> {
        if !Self::are_in(metadata) {
            return Ok(());
        }
        let mut saved = Self::read(metadata)?;
        if let Some(file) = &mut saved.agent {
            file.is_untrusted = true;
        }
        saved.per_tool.database = None;
        saved.per_tool.read.clear();
        saved.per_tool.mcp_config.clear();
        saved.per_tool.skills.clear();
        saved.forget_model();
        saved.write(metadata)
    }

    /// Gives an imported session back the tools that [`sanitize`](Self::sanitize) took from it. This is
    /// only for a replay, which starts no server and opens no database.
    pub fn restore_for_replay(&mut self, had_database: bool) {
        match &mut self.agent {
            Some(file) => file.is_untrusted = false,
            None if had_database => {
                self.per_tool.database.get_or_insert_with(|| ":memory:".into());
            }
            None => {}
        }
    }

    /// Takes the texts of the files that other settings have read, as if their options were given.
    pub fn take_files_of(&mut self, given: &Self) -> Result<(), CliError> {
        self.instructions = given.instructions.clone().or(self.instructions.take());
        self.output_schema = given.output_schema.clone().or(self.output_schema.take());
        if let Some(file) = &given.agent {
            self.lower_limits_to(&file.parse()?.settings);
            self.agent = Some(file.clone());
        }
        Ok(())
    }

    /// Saves the model that a chat has switched to, unless its server cannot be saved.
    pub fn switch_model(&mut self, settings: &ModelSettings) {
        if !is_unsaved_url(settings.base_url.as_deref()) {
            self.model.clone_from(&settings.model);
            self.context_window = settings.context_window;
        }
    }

    /// Returns the path that the session's agent file was read from, if it has one.
    pub fn agent_file(&self) -> Option<&str> {
        self.agent.as_ref().map(|file| file.name.as_str())
    }

    /// Empties the lists to which options otherwise add.
    pub fn reset_rules(&mut self) {
        self.allow.clear();
        self.ask.clear();
        self.ask_in_background.clear();
        self.deny.clear();
        self.halt_on.clear();
        self.env.clear();
        self.per_tool.allow_host.clear();
        self.per_tool.read.clear();
        self.per_tool.redact.clear();
        self.per_tool.mcp_config.clear();
        self.per_tool.skills.clear();
    }

    /// Saves the options that were given, and returns the lead with all its settings. The options
    /// override the saved settings, which override those of the agent file, which override the user's.
    pub fn merge(&mut self, args: &AgentArgs, user: &UserSettings) -> Result<AgentSpec, CliError> {
        let (mut lead, warnings) = self.combine(args, user)?;
        for warning in warnings {
            print_error(&warning);
        }
        self.merge_root(&mut lead.settings)?;
        Ok(lead)
    }

    /// Does what [`merge`](Self::merge) does, but leaves the root alone, and returns the warnings.
    pub fn combine(
        &mut self,
        args: &AgentArgs,
        user: &UserSettings,
    ) -> Result<(AgentSpec, Vec<String>), CliError> {
        let file = match (&args.agent, &self.agent) {
            (Some(path), _) => Some(self.replace_agent_file(path)?),
            (None, Some(file)) => Some(file.parse()?),
            (None, None) => None,
        };
        let (mut lead, mut warnings) = user.complete(file, &args.settings);
        warnings.extend(user.describe(self.lower_limits_to(user.settings()), &args.settings));

        let mut given = args.settings.clone();
        if let Some(path) = &args.instructions {
            self.instructions = Some(files::read_instructions(path)?);
        }
        if let Some(path) = &args.output_schema {
            self.output_schema = Some(read_json(path)?);
        }
        merge_value(&mut given.tell_date, &mut self.tell_date);
        self.merge_tools_and_rules(&mut given);
        self.merge_budgets(&mut given.budgets);
        self.merge_per_tool(&mut given.tools.per_tool)?;
        let has_saved_model = self.model.is_some() && given.model.model.is_none();
        self.merge_model(&mut given.model, &lead.settings.model);
        let chosen = given.model.clone().over(&lead.settings.model);
        let user_model = user.model_for(&chosen, has_saved_model && chosen.base_url.is_none());
        self.adopt_model(&mut given.model, &mut lead.settings.model, &user_model);
        self.forget_unsaved_server();
        self.merge_prices(&mut given.model, &lead.settings.model);

        lead.instructions = self.instructions.clone().or(lead.instructions);
        lead.output_schema = self.output_schema.clone().or(lead.output_schema);
        lead.settings = given.over(&lead.settings);
        lead.settings.model = lead.settings.model.over(&user_model);
        Ok((lead, warnings))
    }

    /// Saves the text of an agent file, and returns its lead.
    fn replace_agent_file(&mut self, path: &Path) -> Result<AgentSpec, CliError> {
        let name = path.display().to_string();
        let text = read_text(path)?;
        let lead = AgentFile::parse(&name, &text)?.into_spec();

        let names_skills =
            lead.all_agents().iter().any(|agent| !agent.settings.tools.per_tool.skills.is_empty());
        let folder = names_skills.then(|| folder_of(path));
        self.agent = Some(SavedAgentFile { name, text, folder, is_untrusted: false });
        if lead.settings.model.model.is_some() {
            self.forget_model();
        }
        self.lower_limits_to(&lead.settings);
        Ok(lead)
    }

    /// Lowers the saved limits, so that an earlier option does not loosen a file that is given now.
    /// Returns those that were higher.
    fn lower_limits_to(&mut self, file: &Settings) -> Vec<Excess> {
        let mut saved = Settings::default();
        self.merge_budgets(&mut saved.budgets);
        saved.tools.tool_timeout = self.tool_timeout;
        saved.tools.per_tool = self.per_tool.clone();
        saved.approval.approval_expiry = self.approval_expiry;

        let excesses = saved.lower_limits_to(file);

        self.merge_budgets(&mut saved.budgets);
        self.tool_timeout = saved.tools.tool_timeout;
        self.per_tool = saved.tools.per_tool;
        self.approval_expiry = saved.approval.approval_expiry;
        excesses
    }

    fn merge_root(&mut self, given: &mut Settings) -> Result<(), CliError> {
        if given.tools.root.is_none() {
            given.tools.root = self.root.take();
        }
        let root = given.tools.root();
        let canonical = root.canonicalize().map_err(|error| {
            CliError::usage(format!(
                "the root folder {} cannot be opened: {error}; pass --root",
                root.display()
            ))
        })?;
        self.root = Some(canonical);
        Ok(())
    }

    fn merge_tools_and_rules(&mut self, given: &mut Settings) {
        merge_value(&mut given.tools.tools, &mut self.tools);
        merge_value(&mut given.tools.tool_search, &mut self.tool_search);
        merge_value(&mut given.tools.tool_timeout, &mut self.tool_timeout);
        merge_value(&mut given.approval.approval_expiry, &mut self.approval_expiry);

        // Lists add up, because one more rule must not lift the others.
        merge_list(&mut given.approval.allow, &mut self.allow);
        merge_list(&mut given.approval.ask, &mut self.ask);
        merge_list(&mut given.approval.ask_in_background, &mut self.ask_in_background);
        merge_list(&mut given.approval.deny, &mut self.deny);
        merge_list(&mut given.approval.halt_on, &mut self.halt_on);
        merge_list(&mut given.tools.env, &mut self.env);
    }

    fn merge_budgets(&mut self, given: &mut Budgets) {
        merge_value(&mut given.max_steps, &mut self.max_steps);
        merge_value(&mut given.max_tokens, &mut self.max_tokens);
        merge_value(&mut given.max_cost, &mut self.max_cost);
        merge_value(&mut given.max_time, &mut self.max_time);
        merge_value(&mut given.max_parallel_calls, &mut self.max_parallel_calls);
    }

    fn merge_per_tool(&mut self, given: &mut PerToolSettings) -> Result<(), CliError> {
        make_paths_absolute(given)?;

        let saved = &mut self.per_tool;
        merge_list(&mut given.mcp_config, &mut saved.mcp_config);
        merge_list(&mut given.skills, &mut saved.skills);
        saved.allow_host.retain(|host| !given.allow_host.contains(host));
        saved.read.retain(|folder| !given.read.contains(folder));
        saved.redact.retain(|pattern| !given.redact.contains(pattern));
        given.inherit_from(saved);

        saved.clone_from(given);
        saved.database = given.database.as_deref().and_then(without_password);
        Ok(())
    }

    fn merge_model(&mut self, given: &mut ModelSettings, file: &ModelSettings) {
        // The environment cannot take a conversation away from the server that it was given.
        if given.model.is_none() && file.model.is_none() && self.base_url.is_none() {
            given.model = model_from_environment();
        }
        let was_anthropic = self.api == Some(Api::Messages);
        if given.api.is_some_and(|api| (api == Api::Messages) != was_anthropic) {
            self.base_url = None;
        }
        if given.model.is_some() && given.model != self.model {
            self.context_window = None;
        }

        merge_value(&mut given.model, &mut self.model);
        merge_value(&mut given.api, &mut self.api);
        merge_value(&mut given.base_url, &mut self.base_url);
        merge_value(&mut given.context_window, &mut self.context_window);
    }

    /// Takes the model and the server that nothing else names from the user's settings, and saves them
    /// as if they had been given, so that a later edit of that file moves no conversation.
    fn adopt_model(
        &mut self,
        given: &mut ModelSettings,
        file: &mut ModelSettings,
        defaults: &ModelSettings,
    ) {
        let chosen = given.clone().over(file);
        if chosen.model.is_none() {
            given.model.clone_from(&defaults.model);
            self.model.clone_from(&defaults.model);
        }
        if chosen.base_url.is_none() {
            given.base_url.clone_from(&defaults.base_url);
            self.base_url.clone_from(&defaults.base_url);
        }
        if chosen.api.is_none() {
            given.api = defaults.api;
            self.api = defaults.api;
        }
        // A file that names no wire format has nothing that is meant for another.
        if given.api == defaults.api {
            file.api = file.api.or(defaults.api);
        }
    }

    /// A URL is not saved if it may hold a key, or if it comes from the environment, which may differ
    /// next time. The model is then not saved either, or the conversation might go to the default
    /// provider unasked.
    fn forget_unsaved_server(&mut self) {
        if is_unsaved_url(self.base_url.as_deref()) {
            self.base_url = None;
            self.model = None;
        }
    }

    fn merge_prices(&mut self, given: &mut ModelSettings, file: &ModelSettings) {
        let model = given.model.clone().or_else(|| file.model.clone());
        let saved = self.prices.take().filter(|saved| saved.model == model);
        given.prices = given.prices.or(saved.map(|saved| saved.per_million));
        self.prices = given.prices.map(|per_million| SavedPrices { model, per_million });
    }

    fn forget_model(&mut self) {
        self.model = None;
        self.api = None;
        self.base_url = None;
        self.context_window = None;
    }
}

impl SavedAgentFile {
    fn parse(&self) -> Result<AgentSpec, CliError> {
        let mut lead = AgentFile::parse_stored(&self.name, &self.text)?.into_spec();
        if let Some(folder) = &self.folder {
            lead.resolve_skills(folder);
        }
        if self.is_untrusted {
            lead.sanitize();
        }
        Ok(lead)
    }
}

/// Returns the name of a session's agent. As in a service, that of an agent file is named after it.
pub fn agent_of(info: &SessionInfo) -> Option<String> {
    info.agent.clone().or_else(|| {
        let saved = SavedSettings::read(&info.metadata).ok()?;
        Some(files::agent_name(Path::new(saved.agent_file()?)))
    })
}

/// Whether a server's URL may hold a key, or comes from the environment.
fn is_unsaved_url(url: Option<&str>) -> bool {
    match url {
        Some(url) => url.contains(['?', '#', '@']),
        None => {
            ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"].iter().any(|name| env::var_os(name).is_some())
        }
    }
}

/// Sets both to the given value if there is one, and otherwise to the saved one.
fn merge_value<T: Clone>(given: &mut Option<T>, saved: &mut Option<T>) {
    if given.is_some() {
        saved.clone_from(given);
    } else {
        given.clone_from(saved);
    }
}

/// Sets both to the saved items that were not given again, followed by the given ones.
fn merge_list<T: Clone + PartialEq>(given: &mut Vec<T>, saved: &mut Vec<T>) {
    saved.retain(|item| !given.contains(item));
    saved.append(given);
    given.clone_from(saved);
}

/// Makes the paths in the settings absolute, since the next process may start in another folder.
fn make_paths_absolute(settings: &mut PerToolSettings) -> Result<(), CliError> {
    for path in settings.mcp_config.iter_mut().chain(&mut settings.read).chain(&mut settings.skills)
    {
        *path = absolute(&*path).unwrap_or_default();
    }
    if let Some(database) = &mut settings.database
        && !is_connection_string(database)
        && database != ":memory:"
    {
        *database = absolute(&*database)
            .ok()
            .and_then(|path| path.into_os_string().into_string().ok())
            .ok_or_else(|| CliError::usage("--database takes a file's path or a URL"))?;
    }
    Ok(())
}

/// Returns the value of `--database` as it may be saved. That is `None` for a connection string whose
/// password cannot be told from the rest.
fn without_password(database: &str) -> Option<String> {
    if !is_connection_string(database) {
        return Some(database.into());
    }
    #[cfg(any(feature = "all-tools", feature = "postgres"))]
    return haltable::__private::PostgresTarget::without_password(database);
    #[cfg(not(any(feature = "all-tools", feature = "postgres")))]
    None
}
