//! Follows a call for as long as one request lasts: passes its output on, and has its questions
//! asked.

use std::iter;

use futures::{StreamExt, stream::FuturesUnordered};
use rmcp::{RoleServer, model::CallToolResult, service::RequestContext};

use super::{
    approval::Question,
    call::{self, OpenCall},
    progress::ProgressReporter,
};

/// How a request's part of a call ends.
pub(super) enum Ending {
    Finished(CallToolResult),
    /// The request must end so that the client can ask these questions.
    NeedsInput(OpenCall, Vec<Question>),
}

/// Whether the request's revision is 2026-07-28 or later, where a server sends no requests.
pub(super) fn is_stateless(request: &RequestContext<RoleServer>) -> bool {
    request.protocol_version().is_some_and(|version| !version.has_initialize())
}

pub(super) async fn follow(mut call: OpenCall, request: &RequestContext<RoleServer>) -> Ending {
    let mut reporter = ProgressReporter::new(request);
    // These are polled in the request's own task, by which rmcp finds the stream to send them on.
    let mut asking = FuturesUnordered::new();

    loop {
        tokio::select! {
            biased;
            () = request.ct.cancelled() => {
                let cancelling = call.cancel();
                drop(asking);
                return Ending::Finished(cancelling.await);
            }
            result = &mut call.task => {
                // Report the output that is still queued, so that it arrives before the result.
                while let Ok(chunk) = call.output.try_recv() {
                    reporter.report(chunk).await;
                }
                return Ending::Finished(result.unwrap_or_else(|_| call::lost()));
            }
            Some(()) = asking.next() => {}
            Some(first) = call.questions.recv() => {
                let more = iter::from_fn(|| call.questions.try_recv().ok());
                let open = iter::once(first).chain(more).filter(|question| !question.is_withdrawn());
                let questions: Vec<_> = open.filter_map(|question| question.screen(request)).collect();
                if is_stateless(request) && !questions.is_empty() {
                    return Ending::NeedsInput(call, questions);
                }
                for question in questions {
                    asking.push(question.ask(&request.peer));
                }
            }
            Some(chunk) = call.output.recv() => reporter.report(chunk).await,
        }
    }
}
