//! The parts of the `haltable` command that a program of your own can use.
//!
//! - [`config`] loads agent files and users files.
//! - [`team`] turns an agent file into an agent, with its sub-agents, tools and MCP servers.
//! - `service`, with the feature of that name, hosts agents over HTTP.

#![forbid(unsafe_code)]

// Each module imports only from those declared above it.
mod listing;
mod patch;
mod roster;

#[cfg(feature = "service")]
mod host;

#[cfg(feature = "cluster")]
mod cluster;

#[cfg(feature = "service")]
pub mod service;

#[allow(missing_debug_implementations, reason = "settings can hold keys and passwords")]
mod spec;

#[allow(missing_debug_implementations, reason = "the entries of MCP servers can hold keys")]
mod catalog;

pub mod config;

pub mod team;

/// What the `haltable` command uses beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "all-tools")]
    pub use crate::catalog::browser::operation_store;
    pub use crate::{
        catalog::{
            SESSION_TOOLS, TOOL_NAMES,
            mcp::{McpServers, ServerEntry, ServerPrompt, Sharing},
            offered_tools, sample_tool,
            skills::{SKILL_TOOL, SkillWarning},
        },
        config::{mcp_config::McpConfigFiles, user_settings::UserSettings},
        listing::{ListOrder, ListQuery, ListStatus, Listed, has_words},
        patch::{FilePatch, Patch},
        roster::{ROSTER_NAME, declared_names},
        spec::{
            AgentSpec,
            connection_string::is_connection_string,
            environment::model_from_environment,
            files, parse,
            settings::{Api, Budgets, ModelSettings, PerToolSettings, Settings, TokenPrices},
            tighten::Excess,
        },
        team::replay::{RecordedTools, rule_names},
    };
}
