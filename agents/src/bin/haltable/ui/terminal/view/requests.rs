//! Puts requests for approval and questions to the user, one at a time.

use std::{collections::VecDeque, mem, time::Duration};

use haltable::{CallId, Command, Decision, Question, model::ToolCall};

use super::{View, questions};
use crate::{
    stdio::tty::is_attended,
    ui::{
        context::Mode,
        terminal::{
            calls::OpenCall,
            format,
            screen::{Line, Style},
        },
    },
};

/// A request is shown only after this long without a key, so that no key answers it by chance.
const QUIET_PERIOD: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Requests {
    queue: VecDeque<Request>,
    /// The number of the call that the user is being asked about, which is the first in `queue`.
    asking_about: Option<usize>,
    /// The calls that wait for approval in the background, until the user turns to them.
    deferred: Vec<Approval>,
    /// Whether the user has chosen to leave the deferred calls for later.
    are_put_off: bool,
}

enum Request {
    Approval(Approval),
    Question(CallId, Question),
}

#[derive(Clone)]
pub(super) struct Approval {
    call: ToolCall,
    /// What the call asks, if it is already running.
    question: Option<String>,
    /// What the answer `always` would allow for the rest of the session.
    always: String,
    is_deferred: bool,
}

impl Approval {
    pub fn new(call: &ToolCall, question: &Option<String>, always: &str) -> Self {
        let (call, question) = (call.clone(), question.clone());
        Self { call, question, always: always.into(), is_deferred: false }
    }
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
            Request::Approval(Approval { is_deferred: true, .. }) => {
                "y allows, l leaves it for later, h halts, other words go to the model with a no."
            }
            Request::Approval(_) => {
                "y allows, h halts the run, other words go to the model with a no."
            }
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

    /// Drops a call's request, and anything that was typed in answer to it.
    pub(super) fn dismiss_request(&mut self, id: CallId) {
        if self.requests.shown().is_some_and(|request| request.call() == id) {
            self.requests.asking_about = None;
            self.input.clear();
        }
        self.requests.queue.retain(|request| request.call() != id);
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

/// Asking and answering.
impl View {
    /// Shows the next request, unless one is on the screen or the user is typing.
    pub(super) async fn ask_next(&mut self) {
        let can_ask = is_attended()
            && !self.requests.is_asking()
            && self.input.is_empty()
            && self.last_key_press.is_none_or(|time| time.elapsed() > QUIET_PERIOD);
        let Some(request) = self.requests.queue.front().filter(|_| can_ask) else { return };

        let open_call = self.calls.get(request.call());
        let number = open_call.map_or(0, |call| call.number);
        let breadcrumbs = open_call.map(OpenCall::breadcrumbs).unwrap_or_default();
        let lines = match request {
            Request::Approval(approval) => {
                self.approval_lines(approval, number, &breadcrumbs).await
            }
            Request::Question(_, question) => questions::lines(question, &breadcrumbs),
        };

        self.requests.asking_about = Some(number);
        self.screen.print(&lines).await;
        if let Some(prompt) = self.requests.prompt().filter(|_| !self.screen.redraws) {
            self.screen.stream(Style::Bold, &prompt).await;
        }
    }

    async fn approval_lines(
        &self,
        approval: &Approval,
        number: usize,
        breadcrumbs: &str,
    ) -> Vec<Line> {
        let Approval { call, question, .. } = approval;
        let preview = self.session.preview(call.id).await.ok().flatten();
        let mut lines = format::approval_request(
            number,
            breadcrumbs,
            call,
            question.as_deref(),
            preview.as_deref(),
        );

        let may_outdate_preview = |other: &OpenCall| {
            let runs_first = other.number < number || other.started.is_some();
            let is_ancestor = breadcrumbs.starts_with(&other.child_breadcrumbs());
            runs_first && !is_ancestor
        };
        if preview.is_some() && self.calls.all().iter().any(may_outdate_preview) {
            let warning = "Other calls have not finished, and may change this first.";
            lines.push((Style::Yellow, warning.into()));
        }
        lines
    }

    /// Takes a line as the answer to the request for approval that is on the screen.
    pub(super) async fn answer_approval(&mut self, line: &str, is_pasted: bool) -> Option<Command> {
        self.requests.asking_about = None;
        let Request::Approval(approval) = self.requests.queue.front()? else { return None };
        if approval.is_deferred && !is_pasted && matches!(&*line.to_lowercase(), "l" | "later") {
            self.put_off_deferred_calls();
            self.screen.print(&[(Style::Dim, "Left for later.".into())]).await;
            return None;
        }

        let decision = parse_decision(line, self.always_offer().is_some()).filter(|_| !is_pasted);
        let decision = decision.unwrap_or_else(|| Decision::Deny(format!("The user said: {line}")));
        Some(Command::answer(self.requests.queue.pop_front()?.call(), decision))
    }

    /// Returns what `always` would allow, if it is offered for the first pending call.
    pub(super) fn always_offer(&self) -> Option<&str> {
        let Request::Approval(Approval { question, always, .. }) = self.requests.queue.front()?
        else {
            return None;
        };
        (question.is_none() && self.mode != Mode::Call).then_some(always.as_str())
    }
}

pub(super) fn parse_decision(line: &str, offers_always: bool) -> Option<Decision> {
    match line.to_lowercase().as_str() {
        "y" | "yes" => Some(Decision::Approve),
        "" | "n" | "no" => Some(Decision::Deny(String::new())),
        "a" | "always" if offers_always => Some(Decision::ApproveAlways(None)),
        "h" | "halt" => Some(Decision::Halt("The user halted the run.".into())),
        _ => None,
    }
}
