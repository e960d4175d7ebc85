//! A running call's line back to its session.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Span;

use super::{
    feed::Feed,
    mail::{Mail, Mailbox},
};
use crate::{
    agent::{Agent, Approvals},
    approval::{ApprovalRequest, Decision, DynApprover, NOBODY_TO_ASK},
    context::Listener,
    event::{Chunk, Event, EventKind},
    id::{CallId, RunId},
    machine::Input,
    outcome::{CallResult, RunStatus},
    tool::Reporter,
};

pub(super) struct Link {
    pub agent: Agent,
    pub mailbox: Mailbox,
    pub feed: Arc<Feed>,
    pub run: RunId,
    pub call: CallId,
    pub span: Span,
    /// A tool may keep its context, but nothing follows a call's result.
    pub ended: AtomicBool,
}

impl Listener for Link {
    fn chunk(&self, chunk: Chunk) {
        if !self.ended.load(Ordering::Acquire) {
            self.feed.send(Event::new(self.run, EventKind::CallOutput { call: self.call, chunk }));
        }
    }
}

impl DynApprover for Link {
    fn decide(&self, request: ApprovalRequest) -> BoxFuture<'_, Decision> {
        Box::pin(async move {
            match self.agent.0.approvals {
                Approvals::Nobody => return Decision::Deny(NOBODY_TO_ASK.into()),
                Approvals::AllApproved => return Decision::Approve,
                Approvals::Commands | Approvals::Approver(_) => {}
            }
            // With no question, the tool is calling another tool that needs approval.
            let ApprovalRequest { call: inner, question, .. } = request;
            let question =
                question.unwrap_or_else(|| format!("Run {} with {}?", inner.tool, inner.arguments));
            let (answer, answered) = oneshot::channel();
            self.mailbox.send(Mail::Asked { call: self.call, question, answer });
            answered.await.unwrap_or_else(|_| Decision::Deny("The run is ending.".into()))
        })
    }
}

/// Gives the session exactly one result, even if the call's task is lost.
pub(super) struct Report(pub Arc<Link>);

impl Report {
    fn send(&self, result: impl FnOnce() -> CallResult) {
        let link = &self.0;
        if !link.ended.swap(true, Ordering::AcqRel) {
            let result = result();
            link.span.record("status", tracing::field::debug(result.status));
            if link.agent.0.trace_content {
                link.span.record("output", &*result.output);
            }
            link.mailbox.send(Mail::Input(Input::CallEnded { call: link.call, result }));
        }
    }
}

impl Reporter for Report {
    fn halted(&self, message: &str) {
        let halt = Input::Stop { status: RunStatus::Halted, text: message.into() };
        self.0.mailbox.send(Mail::Input(halt));
    }

    fn ended(self: Box<Self>, result: CallResult) {
        self.send(|| result);
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.send(CallResult::vanished);
    }
}
