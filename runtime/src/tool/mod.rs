//! Declaring, describing and calling tools.
//!
//! A tool is an `async fn` whose argument type provides its name, description and schema. Pass the
//! function to an agent as it is, or through [`DynTool::builder`] to configure it further.
//!
//! ```
//! use haltable::{CallStatus, ToolError, tool::IntoTool};
//! use serde_json::json;
//!
//! /// Adds two numbers.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Add { a: i32, b: i32 }
//!
//! async fn add(args: Add) -> Result<i32, ToolError> {
//!     Ok(args.a.checked_add(args.b).ok_or("the sum is too large")?)
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let result = add.into_tool()?.call(json!({"a": 2, "b": "3"})).await;
//! assert_eq!((result.status, result.data), (CallStatus::Ok, json!(5)));
//! # Ok(()) }
//! ```

mod actor;
mod builder;
mod checkpoint;
mod definition;
mod dyn_tool;
mod execute;
mod handler;
mod into_tool;
mod list;
mod locale;
mod output;
mod parameters;
pub(crate) mod registry;
mod shared_call;
mod signature;
mod standalone;
mod tower;

pub(crate) use actor::{DispatchedCall, Reporter};
pub(crate) use builder::is_legal_name;
pub use builder::{Arguments, ToolBuilder};
pub use definition::InvalidArguments;
pub use dyn_tool::DynTool;
pub(crate) use execute::{Invocation, StaleCheck, StartCheck};
pub use handler::{Args, Handler, SessionTool, Tool};
pub use into_tool::IntoTool;
pub(crate) use list::ToolList;
pub use output::{IntoOutput, Output, ToolError};
pub use parameters::ParamType;
pub(crate) use registry::Server;
pub use registry::{Registry, WeakRegistry};
pub use standalone::{Execution, OutputStream};

pub use crate::{
    context::{AskError, Cancelled, NoAnswer},
    policy::{Exposure, Fingerprints, Hint, Nature, PathReport, RestrictedPaths},
    protocol::{CancelReason, Chunk, Progress},
    text::truncate::{Excerpt, cut, fit},
};
