//! Approvers, which decide on the calls that need approval.

use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    protocol::{ApprovalRequest, Decision},
    sys::panic::catch_panic,
    text::truncate::shorten,
};

/// The reason for denying a call that needs approval, when the agent has no way to get one.
pub(crate) const NO_APPROVER: &str = "It needs approval, and there is nobody to ask.";

/// The reason for denying what a background call asks, or a nested call that it needs approved.
pub(crate) const IN_BACKGROUND: &str =
    "A call in the background cannot ask. Make it without `background` and `keep`.";

/// The reason for denying a call whose request for approval has expired.
pub(crate) const APPROVAL_EXPIRED: &str = "Nobody approved it in time.";

const AMENDMENT_NOTE: &str = "The host changed the arguments to";
/// How much of a call's amended arguments the model is shown.
const MAX_SHOWN_ARGUMENT_BYTES: usize = 4096;

/// Decides on calls that need approval. Any `async` closure from a request to a decision is one.
///
/// The future of a pending decision is dropped if the call is cancelled, or is answered by a
/// command.
///
/// ```
/// use haltable::{ApprovalRequest, Approver, Decision};
///
/// fn careful() -> impl Approver {
///     async |request: ApprovalRequest| match request.call.arguments["amount"].as_u64() {
///         Some(..=100) => Decision::Approve,
///         _ => Decision::Deny("Refunds over 100 go through the help desk.".into()),
///     }
/// }
/// ```
pub trait Approver: Send + Sync + 'static {
    /// Answers one request. The requests for the calls of one reply are all made at once.
    fn decide(&self, request: ApprovalRequest) -> impl Future<Output = Decision> + Send;
}

impl<F, Fut> Approver for F
where
    F: Fn(ApprovalRequest) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Decision> + Send,
{
    fn decide(&self, request: ApprovalRequest) -> impl Future<Output = Decision> + Send {
        self(request)
    }
}

/// Prefixes a call's output with a note that it ran with other arguments than the model's.
pub(crate) fn note_amended_arguments(arguments: &Value, output: &str) -> String {
    let arguments = arguments.to_string();
    let arguments = shorten(&arguments, MAX_SHOWN_ARGUMENT_BYTES);
    format!("{AMENDMENT_NOTE} {arguments}\n\n{output}")
}

pub(crate) fn has_amendment_note(output: &str) -> bool {
    output.starts_with(AMENDMENT_NOTE)
}

/// The dyn-compatible form of [`Approver`].
pub(crate) trait DynApprover: Send + Sync {
    /// Answers one request. A panic of the approver counts as a denial.
    fn decide(&self, request: ApprovalRequest) -> BoxFuture<'_, Decision>;
}

impl<A: Approver> DynApprover for A {
    fn decide(&self, request: ApprovalRequest) -> BoxFuture<'_, Decision> {
        Box::pin(async {
            let decision = catch_panic(async { Approver::decide(self, request).await }).await;
            decision.unwrap_or_else(|_| Decision::Deny("The approver failed.".into()))
        })
    }
}
