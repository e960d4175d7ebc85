//! A conversation's messages: keeping them well formed, measuring them, and shortening them.

mod compaction;
mod found_tools;
mod history;
pub(crate) mod pairing;
mod repairs;
pub(crate) mod tokens;

pub(crate) use compaction::Compaction;
pub(crate) use found_tools::FoundTools;
pub(crate) use history::{History, latest_reply};
pub(crate) use repairs::{ImageRepair, ModelRecords, OmittedTool, Repairs};
