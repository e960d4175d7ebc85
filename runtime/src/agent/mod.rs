//! An agent: a model, instructions, tools, rules, hooks and limits.

mod answer;
mod builder;
mod config;

pub use builder::AgentBuilder;
pub use config::Agent;
pub(crate) use config::Approvals;
