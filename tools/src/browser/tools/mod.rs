//! The four tools, each as methods of [`Browser`](super::Browser).

mod act;
mod automation;
mod automation_args;
mod call;
mod extract;
mod extract_schema;
mod inspect;
mod upload;

pub use automation_args::BrowserAction;
pub use extract::Extraction;
pub use inspect::PageRequest;
