//! Agents. An agent is a model with its instructions, tools, rules, hooks and limits.

mod background_tool;
mod builder;
mod config;
mod listing;
mod offer;
mod output_reader;
mod search;
mod setup;
mod snapshot;
mod source;
mod structured_output;
mod sub_agent;
mod team;
mod toolbox;
mod warnings;

pub use builder::AgentBuilder;
pub use config::Agent;
pub(crate) use config::Observer;
pub(crate) use offer::Offer;
pub(crate) use search::SEARCH_TOOL;
pub use search::ToolSearch;
pub(crate) use setup::{describe_choice, describe_message};
pub use source::AgentSource;
pub(crate) use source::DynAgentSource;
pub(crate) use structured_output::ANSWER_TOOL;
pub use sub_agent::SubAgent;
pub use toolbox::Toolbox;
