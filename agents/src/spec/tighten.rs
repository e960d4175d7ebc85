//! The settings that are policy. An agent can tighten those of the agent above it, but not loosen
//! them.

use std::{
    path::{Path, PathBuf, absolute},
    time::Duration,
};

use haltable_tools::__private::Resolution;

use crate::spec::settings::{DatabaseAccess, Settings, ToolSettings};

// The limits that hold for a whole team if its lead does not set them.
const DEFAULT_STEPS: u32 = 1000;
const DEFAULT_PARALLEL_CALLS: u16 = 64;

// The limits that a sandbox has if none are set.
const DEFAULT_SANDBOX_MEMORY: u32 = 1024;
const DEFAULT_SANDBOX_CPUS: f64 = 1.0;
const DEFAULT_SANDBOX_PROCESSES: u32 = 512;

/// A setting that asked for more than it may have.
pub struct Excess {
    /// The setting's key in an agent file.
    pub key: &'static str,
    /// What the setting may be at most, as a file would spell it.
    pub bound: String,
}

impl Settings {
    /// Tightens a child's own settings to those of its parent, and returns those that were looser.
    pub(crate) fn tighten_under(&mut self, parent: &Self) -> Vec<Excess> {
        self.tighten_to(&parent.with_default_limits())
    }

    /// Tightens each setting that `bounds` sets, and returns those that were looser.
    pub(crate) fn tighten_to(&mut self, bounds: &Self) -> Vec<Excess> {
        let mut excesses = self.lower_limits_to(bounds);
        excesses.extend(self.tools.narrow_hosts_to(&bounds.tools));
        excesses.extend(self.tools.narrow_folders_to(&bounds.tools));
        excesses
    }

    /// Lowers each limit that `bounds` sets lower, and returns those that it has lowered.
    pub fn lower_limits_to(&mut self, bounds: &Self) -> Vec<Excess> {
        let mut lowered = Lowered::default();

        let own = &mut self.budgets;
        let bound = &bounds.budgets;
        lowered.number("max_steps", &mut own.max_steps, bound.max_steps);
        lowered.number("max_tokens", &mut own.max_tokens, bound.max_tokens);
        lowered.number("max_cost", &mut own.max_cost, bound.max_cost);
        lowered.time("max_time", &mut own.max_time, bound.max_time);
        lowered.number("max_parallel_calls", &mut own.max_parallel_calls, bound.max_parallel_calls);

        lowered.time("tool_timeout", &mut self.tools.tool_timeout, bounds.tools.tool_timeout);
        let window = &mut self.tools.show_browser;
        lowered.switch("show_browser", window, bounds.tools.show_browser, false);
        let expiry = &mut self.approval.approval_expiry;
        lowered.time("approval_expiry", expiry, bounds.approval.approval_expiry);

        let own = &mut self.tools.per_tool;
        let bound = &bounds.tools.per_tool;
        lowered.switch("confine", &mut own.confine, bound.confine, true);
        lowered.number("sandbox_memory", &mut own.sandbox_memory, bound.sandbox_memory);
        lowered.number("sandbox_cpus", &mut own.sandbox_cpus, bound.sandbox_cpus);
        lowered.number("sandbox_processes", &mut own.sandbox_processes, bound.sandbox_processes);
        lowered.number("browser_run_bytes", &mut own.browser_run_bytes, bound.browser_run_bytes);
        lowered.access("database_access", &mut own.database_access, bound.database_access);

        lowered.excesses
    }

    /// Returns these settings with the defaults that bind the agents below.
    fn with_default_limits(&self) -> Self {
        let mut settings = self.clone();
        settings.budgets.max_steps.get_or_insert(DEFAULT_STEPS);
        settings.budgets.max_parallel_calls.get_or_insert(DEFAULT_PARALLEL_CALLS);

        let per_tool = &mut settings.tools.per_tool;
        if per_tool.sandbox.is_some() {
            per_tool.sandbox_memory.get_or_insert(DEFAULT_SANDBOX_MEMORY);
            per_tool.sandbox_cpus.get_or_insert(DEFAULT_SANDBOX_CPUS);
            per_tool.sandbox_processes.get_or_insert(DEFAULT_SANDBOX_PROCESSES);
        }
        settings
    }
}

impl ToolSettings {
    /// Whether the agent and those below it may reach only the hosts in `allow_host`.
    pub(crate) fn limits_hosts(&self) -> bool {
        self.has_host_list || !self.per_tool.allow_host.is_empty()
    }

    /// Keeps only the hosts that the parent allows too, if the parent limits them.
    fn narrow_hosts_to(&mut self, parent: &Self) -> Option<Excess> {
        if !parent.limits_hosts() || !self.limits_hosts() {
            return None;
        }
        let allowed = &parent.per_tool.allow_host;
        self.has_host_list = true;

        // Without the browser tools, no agent can reach a host.
        #[cfg(feature = "all-tools")]
        let has_lost_some =
            haltable_tools::__private::narrow_hosts(&mut self.per_tool.allow_host, allowed);
        #[cfg(not(feature = "all-tools"))]
        let has_lost_some = false;

        has_lost_some.then(|| Excess { key: "allow_host", bound: format!("{allowed:?}") })
    }

    /// Keeps only the folders that the parent can read too, if the parent is confined.
    fn narrow_folders_to(&mut self, parent: &Self) -> Option<Excess> {
        if !parent.per_tool.is_confined() {
            return None;
        }
        let allowed = &parent.per_tool.read;
        let own = &mut self.per_tool.read;
        let count = own.len();
        own.retain(|folder| allowed.iter().any(|outer| is_within(folder, outer)));
        (own.len() < count).then(|| Excess { key: "read", bound: format!("{allowed:?}") })
    }
}

/// Whether `folder` leads to a place within `outer`. Neither needs to exist.
fn is_within(folder: &Path, outer: &Path) -> bool {
    let resolve =
        |path: &Path| -> Option<PathBuf> { Some(Resolution::of(&absolute(path).ok()?).end) };
    resolve(folder).zip(resolve(outer)).is_some_and(|(folder, outer)| folder.starts_with(outer))
}

/// Lowers limits, and notes which of them were too high.
#[derive(Default)]
struct Lowered {
    excesses: Vec<Excess>,
}

impl Lowered {
    fn number<T>(&mut self, key: &'static str, own: &mut Option<T>, bound: Option<T>)
    where
        T: Copy + PartialOrd + ToString,
    {
        if let Some(bound) = lower(own, bound) {
            self.excesses.push(Excess { key, bound: bound.to_string() });
        }
    }

    fn time(&mut self, key: &'static str, own: &mut Option<Duration>, bound: Option<Duration>) {
        if let Some(bound) = lower(own, bound) {
            self.excesses.push(Excess { key, bound: bound.as_secs_f64().to_string() });
        }
    }

    /// `strict` is the position of the switch that allows less.
    fn switch(
        &mut self,
        key: &'static str,
        own: &mut Option<bool>,
        bound: Option<bool>,
        strict: bool,
    ) {
        if *own == Some(!strict) && bound == Some(strict) {
            *own = bound;
            self.excesses.push(Excess { key, bound: format!("`{strict}`") });
        }
    }

    fn access(
        &mut self,
        key: &'static str,
        own: &mut Option<DatabaseAccess>,
        bound: Option<DatabaseAccess>,
    ) {
        if *own == Some(DatabaseAccess::ReadWrite) && bound == Some(DatabaseAccess::ReadOnly) {
            *own = bound;
            self.excesses.push(Excess { key, bound: "\"read-only\"".into() });
        }
    }
}

/// Lowers a limit to its bound, and returns that bound if the limit was higher.
fn lower<T: Copy + PartialOrd>(own: &mut Option<T>, bound: Option<T>) -> Option<T> {
    let own = own.as_mut()?;
    let bound = bound.filter(|bound| *bound < *own)?;
    *own = bound;
    Some(bound)
}
