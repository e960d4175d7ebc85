//! Combines settings: options over an agent file, that file within the user's settings, and an agent
//! under its parent.

use crate::spec::{
    settings::{
        Api, ApprovalSettings, Budgets, ModelSettings, PerToolSettings, Settings, ToolSettings,
    },
    tighten::Excess,
};

/// A setting that can take what it lacks from a setting of lower precedence.
trait FillFrom {
    fn fill_from(&mut self, base: &Self);
}

/// A single value overrides that of the base.
impl<T: Clone> FillFrom for Option<T> {
    fn fill_from(&mut self, base: &Self) {
        if self.is_none() {
            self.clone_from(base);
        }
    }
}

/// A list is appended to that of the base.
impl<T: Clone> FillFrom for Vec<T> {
    fn fill_from(&mut self, base: &Self) {
        self.splice(..0, base.iter().cloned());
    }
}

impl Settings {
    /// Lays these settings over others for the same agent, as options are laid over its file.
    #[must_use]
    pub fn over(mut self, base: &Self) -> Self {
        self.fill_all_but_tool_settings(base);
        self.tools.inherit_from(&base.tools);
        self
    }

    /// Takes what these settings lack from `defaults`, and tightens those that are looser. Returns the
    /// latter.
    pub(crate) fn fill_within(&mut self, defaults: &Self) -> Vec<Excess> {
        let excesses = self.tighten_to(defaults);
        self.fill_all_but_tool_settings(defaults);
        self.tools.inherit_within(&defaults.tools);
        excesses
    }

    fn fill_all_but_tool_settings(&mut self, base: &Self) {
        self.tool_choice.fill_from(&base.tool_choice);
        self.tell_date.fill_from(&base.tell_date);
        self.model.fill_from(&base.model);
        self.budgets.fill_from(&base.budgets);
        self.tools.tools.fill_from(&base.tools.tools);
        self.tools.per_tool.skills.fill_from(&base.tools.per_tool.skills);
        self.approval.fill_from(&base.approval);
    }

    /// Returns a child's settings with those that it inherits from its parent, and with none that
    /// is looser than the parent's. Rules are not copied, since the runtime applies the parent's to
    /// the child.
    pub(crate) fn under(&self, parent: &Self) -> Self {
        let mut child = self.clone();
        child.tighten_under(parent);
        child.approval.allow.clear();

        // A child's own server need not speak the parent's wire format, or be sent its key.
        if child.model.base_url.is_some() && child.model.base_url != parent.model.base_url {
            child.model.api.get_or_insert(Api::Chat);
        }
        child.model.fill_from(&parent.model);
        child.budgets.fill_from(&parent.budgets);
        child.tell_date.fill_from(&parent.tell_date);
        child.tools.inherit_within(&parent.tools);
        child
    }
}

impl ModelSettings {
    /// Lays these settings over others.
    #[must_use]
    pub fn over(mut self, base: &Self) -> Self {
        self.fill_from(base);
        self
    }
}

/// Settings that hold only for the base's server, or only for its model, are not taken for another.
impl FillFrom for ModelSettings {
    fn fill_from(&mut self, base: &Self) {
        let base_is_anthropic = base.api == Some(Api::Messages);
        let same_provider = self.api.is_none_or(|api| (api == Api::Messages) == base_is_anthropic);

        if same_provider && !conflict(&self.base_url, &base.base_url) {
            if !conflict(&self.model, &base.model) {
                self.context_window.fill_from(&base.context_window);
                self.prices.fill_from(&base.prices);
                self.fallback_model.fill_from(&base.fallback_model);
                self.body_field.fill_from(&base.body_field);
            }
            // A header or a command may give a key, which must go to no other server than the one it was set for.
            if self.base_url.is_none() || self.base_url == base.base_url {
                self.header.fill_from(&base.header);
                self.api_key_command.fill_from(&base.api_key_command);
            }
            self.base_url.fill_from(&base.base_url);
            self.api.fill_from(&base.api);
            self.dialect.fill_from(&base.dialect);
        }

        self.model.fill_from(&base.model);
        self.api_key_max_age.fill_from(&base.api_key_max_age);
        self.max_retries.fill_from(&base.max_retries);
        self.stall_timeout.fill_from(&base.stall_timeout);
        self.max_output_tokens.fill_from(&base.max_output_tokens);
        self.temperature.fill_from(&base.temperature);
        self.top_p.fill_from(&base.top_p);
        self.reasoning_effort.fill_from(&base.reasoning_effort);
    }
}

/// Whether both values are set, and differ.
fn conflict<T: PartialEq>(own: &Option<T>, base: &Option<T>) -> bool {
    own.is_some() && base.is_some() && own != base
}

impl FillFrom for Budgets {
    fn fill_from(&mut self, base: &Self) {
        self.max_steps.fill_from(&base.max_steps);
        self.max_tokens.fill_from(&base.max_tokens);
        self.max_cost.fill_from(&base.max_cost);
        self.max_time.fill_from(&base.max_time);
        self.max_parallel_calls.fill_from(&base.max_parallel_calls);
    }
}

impl FillFrom for ApprovalSettings {
    fn fill_from(&mut self, base: &Self) {
        self.allow.fill_from(&base.allow);
        self.ask.fill_from(&base.ask);
        self.ask_in_background.fill_from(&base.ask_in_background);
        self.deny.fill_from(&base.deny);
        self.halt_on.fill_from(&base.halt_on);
        self.approval_expiry.fill_from(&base.approval_expiry);
    }
}

impl ToolSettings {
    /// Takes the settings that it lacks, but not the list of tools.
    fn inherit_from(&mut self, base: &Self) {
        self.root.fill_from(&base.root);
        self.tool_timeout.fill_from(&base.tool_timeout);
        self.tool_search.fill_from(&base.tool_search);
        self.env.fill_from(&base.env);
        self.show_browser.fill_from(&base.show_browser);
        self.has_host_list |= base.has_host_list;
        self.per_tool.inherit_from(&base.per_tool);
    }

    /// Like [`inherit_from`](Self::inherit_from), but its own list of hosts or folders replaces that of
    /// the base, where other lists add up.
    fn inherit_within(&mut self, base: &Self) {
        let own_hosts = self.limits_hosts().then(|| self.per_tool.allow_host.clone());
        let own_folders = self.has_read_list.then(|| self.per_tool.read.clone());
        self.inherit_from(base);
        if let Some(folders) = own_folders {
            self.per_tool.read = folders;
        }
        if let Some(hosts) = own_hosts {
            self.per_tool.allow_host = hosts;
        }
    }
}

impl PerToolSettings {
    /// Takes the settings that it lacks, but not `mcp_config` or `skills`: an MCP server or a skill is
    /// only for the agent that names it.
    pub fn inherit_from(&mut self, base: &Self) {
        self.confine.fill_from(&base.confine);
        self.read.fill_from(&base.read);
        self.sandbox.fill_from(&base.sandbox);
        self.sandbox_memory.fill_from(&base.sandbox_memory);
        self.sandbox_cpus.fill_from(&base.sandbox_cpus);
        self.sandbox_processes.fill_from(&base.sandbox_processes);
        self.database.fill_from(&base.database);
        self.database_access.fill_from(&base.database_access);
        self.allow_host.fill_from(&base.allow_host);
        self.redact.fill_from(&base.redact);
        self.browser_run_bytes.fill_from(&base.browser_run_bytes);
        self.extract_schema.fill_from(&base.extract_schema);
    }
}
