//! An actor-based agent runtime in which stopped means stopped.
//!
//! An [`Agent`] is a model with tools. A [`Session`] is one conversation with it, and a [`Run`] is
//! the answer to one prompt. A tool is an `async fn`; its [`ExecuteContext`] carries the
//! cancellation token, and a [`Halt`] from it stops the whole loop.
//!
//! ```
//! use haltable::{Agent, ToolError, model::{ScriptedModel, Turn}};
//!
//! /// Current weather for a city.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Weather { city: String }
//!
//! async fn weather(args: Weather) -> Result<String, ToolError> {
//!     Ok(format!("Rain in {}.", args.city))
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! // For a real model: `OpenAi::from_env("gpt-4o")?`.
//! let model = ScriptedModel::new([
//!     Turn::call("weather", serde_json::json!({"city": "Bergen"})),
//!     Turn::text("Take an umbrella."),
//! ]);
//! let agent = Agent::builder(model).tool(weather).build()?;
//! let outcome = agent.spawn().run("Weather in Bergen?").await?;
//! assert_eq!(outcome.text, "Take an umbrella.");
//! # Ok(()) }
//! ```

// A module imports only from the groups above its own. `scripts/check-imports` checks that.

mod error;
mod sys;
mod text;

mod protocol;
mod schema;

mod policy;
mod recording;
mod telemetry;
mod timing;
mod transcript;

mod journal;
mod terminal;

mod context;
mod machine;

pub mod process;
pub mod store;

mod checkpoint;

pub mod tool;

pub mod model;

pub mod hook;

mod pipeline;

mod agent;

mod session;

mod runtime;

pub mod testing;

pub use agent::{Agent, AgentBuilder, AgentSource, SubAgent, ToolSearch, Toolbox};
pub use context::ExecuteContext;
pub use error::{BuildError, Error, Halt};
pub use machine::{CallStage, OpenCall};
pub use policy::{Approver, Quota, QuotaError, Rule};
pub use protocol::{
    ApprovalRequest, CallError, CallId, CallResult, CallStatus, ChangeKind, Command, Decision,
    Event, EventKind, FileChange, FileDiff, Image, InvalidImage, Limit, NewSchedule, Outcome,
    Question, RunCause, RunId, RunStatus, RunSummary, Schedule, Sender, SessionId, SessionStatus,
    SkipReason, SkippedFile, Undo, Undone, UnscheduleReason, Usage,
};
pub use runtime::Runtime;
pub use session::{Events, Run, Session};
pub use sys::clock::Clock;
pub use terminal::TerminalApprover;
pub use text::{escape::visible, secret::add_secret};
pub use tool::{DynTool, SessionTool, Tool, ToolError};

/// Items for `register_tool!` and for haltable's other crates, which depend on exactly this
/// version. They are not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use globset::escape as escape_glob;
    pub use inventory;

    #[cfg(target_os = "linux")]
    pub use crate::process::sys::{
        hide_environment, map_ids, sandbox::SandboxSetup, unshare_users,
    };
    #[cfg(feature = "postgres")]
    pub use crate::store::postgres::connection::{
        Canceller, ConnectError, Connected, ListenEvent, PostgresPool, PostgresSocket,
        PostgresTarget, column,
    };
    pub use crate::{
        context::CancelWatch,
        error::root_cause,
        journal::{Delivery, Envelope},
        pipeline::{is_action_restricted, protected_paths},
        policy::{
            PROTECTED_NAMES,
            secret_files::{
                PRIVATE_KEY_HEAD_BYTES, TOKEN_FILE_EXTENSION, holds_private_key, is_secret_file,
            },
        },
        process::{
            lease::Lease,
            notice::ReaperNotice,
            schedule::{Expiry, KillSchedule},
        },
        protocol::{format_time, parse_past_time},
        runtime::Courier,
        schema::{PatternBudget, SchemaBudget},
        store::SQLITE_SIDECAR_SUFFIXES,
        text::{
            digest::{FNV_OFFSET_BASIS, fnv1a},
            number::require_exact_arguments,
            secret::{RotatingSecret, SECRET_WORDS, is_secret_name, mask_json, masked},
            suggest::suggest,
            truncate::json_len,
            unicode::repair_unicode,
        },
        tool::registry::LinkedTool,
    };
}
