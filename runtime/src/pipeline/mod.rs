//! The pipeline that every call passes, and the policy that it enforces.
//!
//! Whoever makes a call, it meets the same stages:
//!
//! 1. **Hooks** (`hooks.rs`). [`Policy::before_call`] validates the call and shows it to them.
//!    This stage may do I/O, so whatever a verdict needs from outside is gathered beside it, as the
//!    fingerprints and the footprint of the call's paths (`paths.rs`) are.
//! 2. **Rules** (`review.rs`). [`Policy::review`] is the one place that decides whether a call may
//!    run. It is pure, so the machine can ask again after an approval or a crash.
//! 3. **Approval.** Arguments that an approver amends pass the rules and the hooks once more.
//! 4. **Limits.** The call waits for its turn.
//! 5. **Run** (`tool/execute.rs`), unless a client or a sub-agent does the work. A call whose
//!    footprint has changed since its verdict is reviewed again first.
//! 6. **Hooks** (`hooks.rs`). [`Policy::after_call`] shows them the result.
//!
//! In a session, the machine takes a call from the second stage to the fifth, so that waiting is
//! state. `direct.rs` starts the calls that no model makes. It hands a nested call to its caller's
//! session, and takes a call that has no session through the stages itself. `request.rs`
//! charges the model requests of a tool to its call's run.

mod caller;
mod direct;
mod hooks;
mod paths;
mod policy;
mod question;
mod request;
mod review;
mod standing;

pub(crate) use caller::{Admission, Caller, NestedRequest, SessionCall, ToolboxLink};
pub use paths::{is_action_restricted, protected_paths};
pub(crate) use policy::{ApprovalMode, Policy, PolicyLink};
pub(crate) use question::HostAnswers;
pub(crate) use review::DirectReviewer;
