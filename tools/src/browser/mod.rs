//! The browser: `browser_tool` for automation, and the guarded `inspect_tool`, `extract_tool` and
//! `act_tool`.
//!
//! A [`Browser`] combines a driver with a [`Policy`]. It builds the four tools, and offers the
//! guarded operations as methods too.
//!
//! ```
//! use haltable::ExecuteContext;
//! use haltable_tools::browser::{Browser, ErrorCode, FakeBrowser, Observation, Policy};
//!
//! # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
//! // For live pages: `Chromium::new()`.
//! let driver = FakeBrowser::new().page("https://shop.example/", Observation::new("Tea: 4 euros"));
//! let browser = Browser::new(driver, Policy::builder().allow("shop.example").build()?);
//! let cx = ExecuteContext::default();
//!
//! let report = browser.inspect("https://shop.example/", &cx).await;
//! assert_eq!(report.value.unwrap().text, "Tea: 4 euros");
//!
//! let report = browser.inspect("https://elsewhere.example/", &cx).await;
//! assert_eq!(report.error.unwrap().code, ErrorCode::HostDenied);
//! # Ok(()) }
//! ```

mod chromium;
mod driver;
mod error;
mod fake;
mod observation;
mod operation_store;
mod paging;
pub(crate) mod policy;
mod report;
mod tools;
mod truncate;

use std::{collections::HashSet, fmt, io, sync::Arc};

use haltable::ExecuteContext;
use parking_lot::Mutex;

use crate::disk::DiskDriver;
use operation_store::DynOperationStore;
use policy::budget::RunBudgets;

pub use chromium::{Chromium, ChromiumTab};
pub use driver::{BrowserDriver, Direction, Query, Step, StepAction, Tab, TabCommand, UploadFile};
pub use error::{BrowserError, ErrorCode};
pub use fake::{FakeBrowser, FakeTab};
pub use observation::{Element, Observation};
pub use operation_store::{FolderOperations, MemoryOperations, Operation, OperationStore};
pub use policy::{
    Policy, PolicyBuilder,
    grant::{Grant, Proposal},
};
pub use report::{Provenance, Report, Status};
pub use tools::{BrowserAction, Extraction, PageRequest};

/// A driver together with a policy. It builds the four tools, and can also be called directly.
///
/// Clones share the driver, the store and the runs' budgets.
#[must_use]
pub struct Browser<D = Chromium> {
    shared: Arc<BrowserShared<D>>,
    policy: Policy,
    store: Arc<dyn DynOperationStore>,
    /// The files that `browser_tool` may upload.
    uploads: Option<Arc<dyn DiskDriver>>,
    actor: Option<String>,
    run: Option<String>,
}

struct BrowserShared<D> {
    pub driver: D,
    pub budgets: RunBudgets,
    /// The IDs of running actions. These are in the store, but need no review yet.
    pub in_flight: Mutex<HashSet<String>>,
}

impl<D: BrowserDriver> Browser<D> {
    /// Creates a browser that uses `driver`, and goes only where `policy` allows.
    pub fn new(driver: D, policy: Policy) -> Self {
        let shared =
            BrowserShared { driver, budgets: RunBudgets::default(), in_flight: Mutex::default() };
        let store = Arc::new(MemoryOperations::default());
        Self { shared: Arc::new(shared), policy, store, uploads: None, actor: None, run: None }
    }

    /// Keeps the operations that need review in `store`, instead of in memory.
    pub fn store(self, store: impl OperationStore) -> Self {
        Self { store: Arc::new(store), ..self }
    }

    /// Lets `browser_tool` upload the files of `disk`, apart from those that usually hold secrets.
    /// Each upload needs approval.
    ///
    /// ```
    /// use haltable_tools::{browser::{Browser, Chromium, Policy}, disk::LocalDisk};
    ///
    /// let browser = Browser::new(Chromium::new(), Policy::builder().allow("*").build()?);
    /// let tool = browser.uploads_from(LocalDisk::open(".")?).browser_tool();
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    pub fn uploads_from(self, disk: impl DiskDriver) -> Self {
        Self { uploads: Some(Arc::new(disk)), ..self }
    }

    /// Sets who is browsing, for grants and reviews. The default is the call's session.
    pub fn actor_id(self, id: impl Into<String>) -> Self {
        Self { actor: Some(id.into()), ..self }
    }

    /// Sets the run for grants, reviews and the byte budget. The default is the call's run.
    pub fn run_id(self, id: impl Into<String>) -> Self {
        Self { run: Some(id.into()), ..self }
    }

    /// Lists the operations that ended as `unknown` or `cleanup_pending`, oldest first.
    pub async fn unreviewed(&self) -> io::Result<Vec<Operation>> {
        // An action can start or finish while the store is being read, so look before and after.
        let running_before = self.shared.in_flight.lock().clone();
        let mut operations = self.store.list().await?;
        let running_after = self.shared.in_flight.lock();

        operations.retain(|Operation { id, .. }| {
            !running_before.contains(id) && !running_after.contains(id)
        });
        Ok(operations)
    }

    /// Marks an operation as reviewed, and returns whether it was listed.
    pub async fn dismiss(&self, operation: &str) -> io::Result<bool> {
        self.store.remove(operation).await
    }

    /// Shuts the browser down, and removes its files. A later call starts it again.
    pub async fn close(&self) {
        self.shared.driver.close().await;
    }

    /// Returns the IDs of the call's actor and run. An ID that is not known is empty.
    fn actor_and_run(&self, cx: &ExecuteContext) -> (String, String) {
        let actor = self.actor.clone().or_else(|| Some(cx.session_id()?.to_string()));
        let run = self.run.clone().or_else(|| Some(cx.run_id()?.to_string()));
        (actor.unwrap_or_default(), run.unwrap_or_default())
    }
}

impl<D> Clone for Browser<D> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            policy: self.policy.clone(),
            store: self.store.clone(),
            uploads: self.uploads.clone(),
            actor: self.actor.clone(),
            run: self.run.clone(),
        }
    }
}

impl<D> fmt::Debug for Browser<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Browser").field("policy", &self.policy).finish_non_exhaustive()
    }
}
