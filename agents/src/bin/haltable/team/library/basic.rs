//! The library of a build that has only `disk_tool` and `eval_tool`.

use std::collections::BTreeMap;

use haltable::{DynTool, tool::Registry};
use serde_json::Value;

use crate::{exit::Failure, options::ToolOptions};

pub const TOOLS: [&str; 2] = ["disk_tool", "eval_tool"];

pub struct Shared;

impl Shared {
    pub fn new(_: &ToolOptions) -> Self {
        Self
    }

    pub fn check_server(_: &Value) -> Result<(), String> {
        Err(lacks("MCP").message)
    }

    pub async fn connect(&mut self, servers: BTreeMap<String, Value>) -> Result<(), Failure> {
        servers.is_empty().then_some(()).ok_or_else(|| lacks("MCP"))
    }

    pub fn server(&self, _: &str) -> Option<Registry> {
        None
    }

    pub fn make<M>(&self, _: &str, _: &ToolOptions, _: M) -> Result<DynTool, Failure> {
        Err(lacks("sandbox"))
    }

    pub async fn check(&self, _: &str, _: &ToolOptions) -> Result<(), String> {
        Ok(())
    }

    pub async fn close(self) {}
}

fn lacks(part: &str) -> Failure {
    Failure::usage(format!("this build has no {part}; build it with the feature `all-tools`"))
}
