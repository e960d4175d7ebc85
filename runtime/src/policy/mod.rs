//! What a call or a run may do: rules, approvals, limits and quotas.

mod approver;
mod command;
pub(crate) mod fingerprint;
mod footprint;
mod limits;
mod nature;
mod path_arguments;
mod pattern;
mod protected;
mod quota;
mod remembered;
mod rule;
pub(crate) mod secret_files;
mod shell;
mod uri;

pub use approver::Approver;
pub(crate) use approver::{
    APPROVAL_EXPIRED, DynApprover, IN_BACKGROUND, NO_APPROVER, has_amendment_note,
    note_amended_arguments,
};
pub(crate) use fingerprint::ExpectedFingerprints;
pub use fingerprint::Fingerprints;
pub(crate) use footprint::{Footprint, Subject};
pub use footprint::{PathReport, RestrictedPaths};
pub(crate) use limits::{CallLimits, LimitSettings, Limits, MIN_OUTPUT_BYTES};
pub use nature::{Exposure, Hint, Nature};
pub(crate) use path_arguments::PathArguments;
pub use protected::PROTECTED_NAMES;
pub(crate) use protected::ProtectedPaths;
pub(crate) use quota::Quotas;
pub use quota::{Quota, QuotaError};
pub(crate) use remembered::{RememberedApproval, RememberedRule, ToolInstance};
pub use rule::Rule;
pub(crate) use rule::Verdict;
