//! Puts requests for approval and questions to the user, one at a time.

use std::{collections::VecDeque, mem, time::Duration};

use haltable::{CallId, Question, model::ToolCall};

use super::{
    View,
    approvals::{Approval, is_bare_answer},
    form::{self, Form},
    questions,
};
use crate::{
    stdio::tty::is_attended,
    ui::{
        context::Mode,
        terminal::{calls::OpenCall, format, style::Style},
    },
};

/// A request is shown only after this long without a key, so that no key answers it by chance.
const QUIET_PERIOD: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Requests {
    queue: VecDeque<Request>,
    /// The number of the call that the user is being asked about, which is the first in `queue`.
    asking_about: Option<usize>,
    /// The form that is being filled in, if the question on the screen has one.
    pub form: Option<Form>,
    /// The calls that wait for approval in the background, until the user turns to them.
    deferred: Vec<Approval>,
    /// Whether the user has chosen to leave the deferred calls for later.
    are_put_off: bool,
}

enum Request {
    Approval(Approval),
    Question(CallId, Question),
}

impl Request {
    fn call(&self) -> CallId {
        match self {
            Self::Approval(approval) => approval.call.id,
            Self::Question(call, _) => *call,
        }
    }
}

impl Requests {
    pub fn is_asking(&self) -> bool {
        self.asking_about.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn deferred_count(&self) -> usize {
        self.deferred.len()
    }

    pub fn take_deferred(&mut self, id: CallId) -> Option<ToolCall> {
        let index = self.deferred.iter().position(|approval| approval.call.id == id)?;
        Some(self.deferred.remove(index).call)
    }

    /// Returns the question that is on the screen, with its call.
    pub fn shown_question(&self) -> Option<(CallId, &Question)> {
        match self.shown()? {
            Request::Question(call, question) => Some((*call, question)),
            Request::Approval(_) => None,
        }
    }

    pub fn shown_approval(&self) -> Option<&Approval> {
        match self.shown()? {
            Request::Approval(approval) => Some(approval),
            Request::Question(..) => None,
        }
    }

    /// Returns the text before the user's answer, if a request is on the screen.
    pub fn prompt(&self) -> Option<String> {
        Some(match self.shown()? {
            Request::Approval(_) => format::approval_prompt(self.asking_about?),
            Request::Question(..) => questions::PROMPT.into(),
        })
    }

    /// Says what can be typed, if a request is on the screen.
    pub fn hint(&self) -> Option<&'static str> {
        Some(match self.shown()? {
            Request::Approval(approval) => approval.hint(),
            Request::Question(..) if self.form.is_some() => form::HINT,
            Request::Question(_, question) => questions::hint(question),
        })
    }

    fn shown(&self) -> Option<&Request> {
        self.queue.front().filter(|_| self.is_asking())
    }
}

/// Keeping the queue.
impl View {
    pub(super) fn queue_approval(&mut self, approval: Approval) {
        self.dismiss_request(approval.call.id);
        self.requests.queue.push_back(Request::Approval(approval));
    }

    pub(super) fn queue_question(&mut self, call: CallId, question: Question) {
        self.dismiss_request(call);
        self.requests.queue.push_back(Request::Question(call, question));
    }

    /// Drops a call's request, and a `y` or the like that was typed for it.
    pub(super) fn dismiss_request(&mut self, id: CallId) {
        if self.requests.shown().is_some_and(|request| request.call() == id) {
            self.requests.asking_about = None;
            if is_bare_answer(self.editor.text()) {
                self.editor.take();
            }
        }
        self.requests.queue.retain(|request| request.call() != id);
    }

    /// Drops the requests of the calls that no longer wait, as when `always` has allowed them too.
    pub(super) async fn dismiss_settled_approvals(&mut self) {
        let Ok(waiting) = self.session.approvals().await else { return };
        let is_settled = |request: &&Request| {
            matches!(request, Request::Approval(Approval { question: None, .. }))
                && waiting.iter().all(|open| open.call.id != request.call())
        };
        let settled = self.requests.queue.iter().filter(is_settled).map(Request::call);
        for id in settled.collect::<Vec<_>>() {
            self.dismiss_request(id);
        }
    }

    /// Drops the requests of the calls that have ended with their run.
    pub(super) fn dismiss_stale_requests(&mut self) {
        let calls = self.requests.queue.iter().map(Request::call);
        let stale: Vec<_> = calls.filter(|id| self.calls.get(*id).is_none()).collect();
        for id in stale {
            self.dismiss_request(id);
        }
    }
}

/// Calls that wait for approval in the background. A chat asks about them only on request, so that
/// they do not hold the conversation up.
impl View {
    /// Whether a person may still answer the deferred calls in this process.
    pub fn can_answer_deferred_calls(&self) -> bool {
        is_attended() && !self.requests.are_put_off
    }

    pub(super) async fn load_deferred_calls(&mut self) {
        for open in self.session.approvals().await.unwrap_or_default() {
            if open.background {
                let always = open.always.unwrap_or_default();
                self.defer(Approval::new(&open.call, &open.question, &always)).await;
            }
        }
    }

    pub(super) async fn defer(&mut self, approval: Approval) {
        // A request that is made just as the view is loaded arrives twice.
        let id = approval.call.id;
        if self.requests.take_deferred(id).is_none() && self.calls.get(id).is_none() {
            let summary = format::summary(&approval.call);
            let line = format!("& {summary} waits for approval in the background");
            self.screen.print(&[(Style::Yellow, line)]).await;
        }

        self.requests.deferred.push(Approval { is_deferred: true, ..approval });
        if self.mode != Mode::Chat && self.can_answer_deferred_calls() {
            self.review_deferred_calls().await;
        }
    }

    pub async fn review_deferred_calls(&mut self) {
        if self.requests.deferred.is_empty() {
            self.notice("No call waits for approval in the background.").await;
        }
        self.requests.are_put_off = false;
        for approval in mem::take(&mut self.requests.deferred) {
            self.calls.get_or_insert(&approval.call, None).in_background = true;
            self.queue_approval(approval);
        }
    }

    pub(super) fn put_off_deferred_calls(&mut self) {
        self.requests.are_put_off = true;
        let queued = self.requests.queue.iter().filter_map(|request| match request {
            Request::Approval(approval) if approval.is_deferred => Some(approval.clone()),
            _ => None,
        });
        for approval in queued.collect::<Vec<_>>() {
            self.dismiss_request(approval.call.id);
            self.calls.remove(approval.call.id);
            self.requests.deferred.push(approval);
        }
    }
}

/// Asking.
impl View {
    /// Shows the next request, unless one is on the screen or the user is typing.
    pub(super) async fn ask_next(&mut self) {
        let can_ask = is_attended()
            && !self.requests.is_asking()
            && self.editor.is_empty()
            && self.last_key_press.is_none_or(|time| time.elapsed() > QUIET_PERIOD);
        let Some(request) = self.requests.queue.front().filter(|_| can_ask) else { return };

        let open_call = self.calls.get(request.call());
        let number = open_call.map_or(0, |call| call.number);
        let breadcrumbs = open_call.map(OpenCall::breadcrumbs).unwrap_or_default();
        let lines = match request {
            Request::Approval(approval) => {
                self.approval_lines(&approval.clone(), number, &breadcrumbs).await
            }
            Request::Question(_, question) => {
                self.requests.form = Form::of(question);
                questions::lines(question, self.requests.form.as_ref(), &breadcrumbs)
            }
        };

        self.requests.asking_about = Some(number);
        self.screen.print(&lines).await;
    }
}
