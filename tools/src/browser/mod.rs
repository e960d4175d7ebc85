//! The browser: `browser_tool` for automation, and the guarded `inspect_tool`, `extract_tool` and
//! `act_tool`.
//!
//! A [`Browser`] joins a driver and a [`Policy`]. It makes the four tools, and does the guarded
//! work for direct callers too.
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

// Each module imports only from the groups above its own.
mod address;
mod budget;
mod error;
mod lock;
mod redact;

mod observation;
mod policy;
mod report;

mod driver;
mod extraction;
mod operations;

mod chromium;
mod fake;
mod grant;

mod engine;

mod call;

mod act;
mod automation;
mod reading;

pub use automation::BrowserAction;
pub use chromium::{Chromium, ChromiumTab};
pub use driver::{BrowserDriver, Query, Step, StepAction, Tab};
pub use engine::Browser;
pub use error::{BrowserError, ErrorCode};
pub use extraction::Extraction;
pub use fake::{FakeBrowser, FakeTab};
pub use grant::{Grant, Proposal};
pub use observation::{Element, Observation};
pub use operations::{FolderOperations, MemoryOperations, Operation, OperationStore};
pub use policy::{Policy, PolicyBuilder};
pub use reading::PageRequest;
pub use report::{Provenance, Report, Status};
