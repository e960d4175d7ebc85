//! `doc_tool`: reads text, PDF, Word and spreadsheet files under one folder.

mod args;
mod child;
mod detect;
mod docx;
mod error;
mod host;
mod input;
mod limits;
mod output;
mod paging;
mod pdf;
mod remote_file;
mod sheet;

use std::{fmt, future, path::Path, sync::Arc};

use haltable::{
    BuildError, DynTool,
    tool::{Exposure, Hint, IntoTool},
};

use crate::disk::{DiskDriver, LocalDisk, reach, secrets};
use args::Args;
pub use args::DocAction;
#[cfg(fuzzing)]
pub use child::fuzz;

/// Reads the documents under a root folder, and cannot leave it.
///
/// It needs approval only for a file that usually holds secrets. Each file is parsed in a child
/// process, so a malformed one cannot harm the host.
///
/// ```
/// use haltable::tool::IntoTool;
/// use haltable_tools::doc::DocTool;
/// use serde_json::json;
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
/// let doc = DocTool::new(".").into_tool()?;
///
/// let read = doc.call(json!({"action": "text_read", "path": "Cargo.toml", "rows": "1"})).await;
/// assert_eq!(read.data["text"], "[package]\n");
///
/// let wrong = doc.call(json!({"action": "pdf_read", "path": "Cargo.toml"})).await;
/// assert!(wrong.output.contains("Use text_read"));
/// # Ok(()) }
/// ```
pub struct DocTool(Result<Arc<dyn DiskDriver>, BuildError>);

impl DocTool {
    /// Reads the local files under `root`. If `root` cannot be opened, building the tool fails.
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self(LocalDisk::open(root).map(|disk| Arc::new(disk) as _))
    }

    /// Reads the files that `driver` provides.
    pub fn with_driver(driver: impl DiskDriver) -> Self {
        Self(Ok(Arc::new(driver)))
    }
}

impl IntoTool for DocTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let disk = self.0?;
        let for_nature = disk.clone();
        let for_preview = disk.clone();
        let for_paths = disk.clone();
        let root = reach::root_name(&*disk);

        DynTool::builder(move |args, cx| host::call(disk.clone(), args, cx))
            .name("doc_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .exposes([Exposure::PrivateData, Exposure::UntrustedContent])
            .hints([Hint::ReadOnly, Hint::Idempotent])
            .validate(Args::validate)
            .nature(move |args| secrets::nature_of_reading(&*for_nature, Path::new(&args.path)))
            .preview(move |args| {
                future::ready(secrets::preview_of_reading(&*for_preview, Path::new(&args.path)))
            })
            .concurrency(limits::MAX_CONCURRENT_CALLS)
            .paths(["path"])
            .resolve_paths(move |args, report| {
                reach::report_file(&*for_paths, Path::new(&args.path), report)
            })
            .build()
            .map(|tool| tool.with_resource(root))
    }
}

impl fmt::Debug for DocTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DocTool").finish_non_exhaustive()
    }
}
