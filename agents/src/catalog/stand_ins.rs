//! The tools and drivers that a replay declares in place of real ones. None of them is ever called,
//! and none needs anything of this machine.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use haltable::{
    DynTool, ExecuteContext, ToolError,
    process::{Exit, ProcessError},
    tool::{Arguments, Nature, Registry},
};
use haltable_tools::{
    disk::{DiskDriver, DiskEntry, DiskFile, EntryKind},
    eval::{EvalAction, EvalDriver, LocalEval},
};
use serde_json::json;

use crate::spec::error::ConfigError;

/// Returns a registry of tools of which only the names are known, such as those of an MCP server.
/// Each needs approval, which a replay waives for a call that needed none.
pub fn registry_of<'a>(
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Registry, ConfigError> {
    // A rule may have a pattern only for a tool that takes a path or a command.
    let schema = json!({
        "type": "object",
        "properties": {"path": {}, "command": {}},
        "additionalProperties": true,
    });
    let registry = Registry::new();
    for name in names {
        let refuse = async |_: Arguments| Err::<String, ToolError>("A replay runs no tool.".into());
        let tool = DynTool::declare(name, refuse).parameters(schema.clone()).unknown_paths();
        registry.register(tool.nature(|_| Nature::changes()).build()?)?;
    }
    Ok(registry)
}

/// A disk without files, since the root of a recorded session may be gone.
pub struct NoDisk;

impl DiskDriver for NoDisk {
    fn kind(&self, _: &Path) -> io::Result<EntryKind> {
        Err(ErrorKind::NotFound.into())
    }

    fn target_kind(&self, _: &Path) -> io::Result<EntryKind> {
        Err(ErrorKind::NotFound.into())
    }

    fn read(&self, _: &Path) -> io::Result<Box<dyn DiskFile + '_>> {
        Err(ErrorKind::NotFound.into())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<DiskEntry>> {
        Err(ErrorKind::NotFound.into())
    }

    fn write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn create(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn create_directory(&self, _: &Path) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(ErrorKind::NotFound.into())
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        Err(ErrorKind::NotFound.into())
    }
}

/// A driver whose calls are approved as confined code's are, on a system with or without the sandbox.
pub struct NoSandbox {
    /// The folders of `--read`. They are in the tool's description, so that a change to them shows.
    pub readable: Vec<PathBuf>,
}

impl EvalDriver for NoSandbox {
    async fn run(
        &self,
        _: EvalAction,
        _: String,
        _: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        Err(ProcessError::Spawn(io::Error::other("a replay runs no code")))
    }

    fn confinement(&self) -> Option<String> {
        Some(format!("It is confined, and can also read {:?}.", self.readable))
    }

    fn unconfined(&self) -> Option<LocalEval> {
        Some(LocalEval::new("."))
    }
}
