//! `disk_tool`: reads, changes and searches the files under one folder.

mod actions;
mod args;
mod driver;
mod error;
mod fingerprint;
#[cfg(fuzzing)]
mod fuzzing;
mod local;
mod preview;
pub(crate) mod reach;
pub(crate) mod secrets;
pub(crate) mod similar_paths;
mod text;
mod walk;

use std::{fmt, path::Path, sync::Arc};

use haltable::{
    BuildError, DynTool, ExecuteContext, ToolError,
    tool::{Exposure, Fingerprints, IntoTool, Nature, Output},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::operation_log::OperationLog;
use actions::{find, manage, read, search, write};
use args::Args;
pub use args::DiskAction;
pub use driver::{DiskDriver, DiskEntry, DiskFile, EntryKind, FileDetails};
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
pub use local::LocalDisk;
#[cfg(feature = "bash")]
pub(crate) use local::heed_databases_of;
pub use preview::DiffObserver;

/// Works on the files under a root folder, and cannot leave it.
///
/// Reading needs no approval, unless the file usually holds secrets. A change needs approval, is
/// previewed as a diff, and runs alone in its batch.
///
/// ```
/// use haltable::tool::IntoTool;
/// use haltable_tools::disk::DiskTool;
/// use serde_json::json;
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
/// let disk = DiskTool::new(".").into_tool()?;
///
/// let inside = disk.call(json!({"action": "file_read", "path": "Cargo.toml", "limit": 1})).await;
/// assert!(inside.output.starts_with("[package]"));
///
/// let outside = disk.call(json!({"action": "file_read", "path": "../Cargo.toml"})).await;
/// assert!(outside.output.contains("outside the root"));
/// # Ok(()) }
/// ```
pub struct DiskTool(Result<Arc<dyn DiskDriver>, BuildError>);

impl DiskTool {
    /// Works on the local files under `root`. If `root` cannot be opened, building the tool fails.
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self(LocalDisk::open(root).map(|disk| Arc::new(disk) as _))
    }

    /// Works on the files that `driver` provides.
    pub fn with_driver(driver: impl DiskDriver) -> Self {
        Self(Ok(Arc::new(driver)))
    }
}

impl IntoTool for DiskTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let runner = Arc::new(DiskRunner { driver: self.0?, write_lock: Mutex::new(()) });
        let for_nature = runner.clone();
        let for_preview = runner.clone();
        let for_fingerprints = runner.clone();
        let disk = runner.driver.clone();
        let for_root = runner.driver.clone();
        let root = reach::root_name(&*disk);

        DynTool::builder(move |args, cx| runner.clone().call(args, cx))
            .name("disk_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .exposes([Exposure::PrivateData])
            .validate(Args::validate)
            .nature(move |args| for_nature.nature(args))
            .preview(move |args| for_preview.clone().preview(args))
            .fingerprints(move |args| for_fingerprints.clone().fingerprints(args))
            .paths(["path", "destination"])
            .resolve_paths(move |args, report| reach::report(&*disk, args, report))
            .changes_files(move |args| args.action.is_mutating().then(|| for_root.local_root())?)
            .build()
            .map(|tool| tool.with_resource(root))
    }
}

impl fmt::Debug for DiskTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiskTool").finish_non_exhaustive()
    }
}

/// Runs the calls of a built tool. All sessions share it.
struct DiskRunner {
    driver: Arc<dyn DiskDriver>,
    /// Held during each change. An edit reads a file and then writes it, and another session's
    /// change must not come in between.
    write_lock: Mutex<()>,
}

impl DiskRunner {
    fn nature(&self, args: &Args) -> Nature {
        if args.action.is_mutating() {
            Nature::changes().exclusive()
        } else if reveals_contents(args.action) {
            secrets::nature_of_reading(&*self.driver, args.path())
        } else {
            Nature::reads().repeatable()
        }
    }

    async fn call(self: Arc<Self>, args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
        let mut log = OperationLog::start("disk_tool", args.action, &cx);
        log.details.path = Some(args.path().display().to_string());
        if matches!(args.action, DiskAction::FileMove | DiskAction::DirectoryMove) {
            log.details.destination = Some(args.destination().display().to_string());
        }

        if reveals_contents(args.action) {
            secrets::approve_reading(self.driver.clone(), args.path().to_owned(), &cx).await?;
        }
        let run = move |cx: &ExecuteContext| {
            self.dispatch(&args, cx).map_err(|error| self.with_similar_paths(error, &args, cx))
        };
        log.finish(cx.blocking(run).await?)
    }

    /// Adds to an error what the call's path may have been meant to be, if that is missing.
    fn with_similar_paths(&self, error: ToolError, args: &Args, cx: &ExecuteContext) -> ToolError {
        if args.action.creates_path() || cx.check().is_err() {
            return error;
        }
        match similar_paths::hint(&*self.driver, args.path(), cx) {
            hint if hint.is_empty() => error,
            hint => format!("{error}{hint}").into(),
        }
    }

    fn dispatch(&self, args: &Args, cx: &ExecuteContext) -> Result<Output, ToolError> {
        let _write_guard = args.action.is_mutating().then(|| self.write_lock.lock());
        preview::notify_observer(&*self.driver, args, cx);
        cx.check()?;

        let disk = &*self.driver;
        let path = args.path();
        match args.action {
            DiskAction::FileRead => read::read_file(disk, args, cx),
            DiskAction::FileWrite => write::write(disk, path, args.text()),
            DiskAction::FileCreate => write::create(disk, path, args.text()),
            DiskAction::FileDelete => manage::delete_file(disk, path),
            DiskAction::FileMove => manage::move_file(disk, path, args.destination()),
            DiskAction::FileReplace => write::replace(disk, args, cx),
            DiskAction::DirectoryList => read::list_directory(disk, path, cx),
            DiskAction::DirectoryCreate => manage::create_directory(disk, path),
            DiskAction::DirectoryDelete => manage::delete_directory(disk, args, cx),
            DiskAction::DirectoryMove => manage::move_directory(disk, path, args.destination()),
            DiskAction::Search => search::search(disk, args, cx),
            DiskAction::FileFind => find::find(disk, args, cx),
        }
    }

    async fn fingerprints(self: Arc<Self>, args: Args) -> Fingerprints {
        blocking(move |cx| fingerprint::fingerprints(&*self.driver, &args, cx))
            .await
            .unwrap_or_default()
    }

    async fn preview(self: Arc<Self>, args: Args) -> Option<String> {
        if reveals_contents(args.action) {
            return secrets::preview_of_reading(&*self.driver, args.path());
        }
        blocking(move |cx| preview::diff(&*self.driver, &args, cx)).await?
    }
}

/// Runs blocking work outside a call. Dropping the future cancels the work.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&ExecuteContext) -> T + Send + 'static,
) -> Option<T> {
    let token = CancellationToken::new();
    let cx = ExecuteContext::default().with_token(&token);
    let _guard = token.drop_guard();
    cx.blocking(work).await.ok()
}

/// Whether the action shows the model the contents of the file at its path.
fn reveals_contents(action: DiskAction) -> bool {
    matches!(action, DiskAction::FileRead | DiskAction::Search)
}
