//! Shows a request for approval, and turns a typed line into its answer.

use haltable::{CallId, Command, Decision, model::ToolCall};

use super::View;
use crate::{
    stdio::escape::one_line,
    ui::{
        context::Mode,
        terminal::{
            calls::OpenCall,
            format,
            style::{Line, Style},
        },
    },
};

#[derive(Clone)]
pub(super) struct Approval {
    pub call: ToolCall,
    /// What the call asks, if it is already running.
    pub question: Option<String>,
    /// What the answer `always` would allow for the rest of the session.
    pub always: String,
    pub is_deferred: bool,
}

impl Approval {
    pub fn new(call: &ToolCall, question: &Option<String>, always: &str) -> Self {
        let (call, question) = (call.clone(), question.clone());
        Self { call, question, always: always.into(), is_deferred: false }
    }

    pub fn hint(&self) -> &'static str {
        if self.is_deferred {
            "y allows, n denies, n REASON says why, h halts, l leaves it for later."
        } else {
            "y allows, n denies, n REASON tells the model why, h halts the run."
        }
    }
}

impl View {
    pub(super) async fn approval_lines(
        &mut self,
        Approval { call, question, .. }: &Approval,
        number: usize,
        breadcrumbs: &str,
    ) -> Vec<Line> {
        let preview = self.session.preview(call.id).await.ok().flatten();
        let (question, preview) = (question.as_deref(), preview.as_deref());
        let mut lines = format::approval_request(number, breadcrumbs, call, question, preview);
        if preview.is_none() {
            return lines;
        }

        let may_outdate_preview = |other: &OpenCall| {
            let runs_first = other.number < number || other.started.is_some();
            let is_ancestor = breadcrumbs.starts_with(&other.child_breadcrumbs());
            runs_first && !is_ancestor && !other.in_background
        };
        if self.calls.all().iter().any(may_outdate_preview) {
            let warning = "Other calls have not finished, and may change this first.";
            lines.push((Style::Yellow, warning.into()));
        }
        self.calls.get_or_insert(call, None).was_previewed = true;
        lines
    }

    /// Takes a line as the answer to the request that is on the screen. After a line that is no
    /// answer, the request stays there.
    pub(super) async fn answer_approval(&mut self, text: &str) {
        let line = text.trim();
        let Some(approval) = self.requests.shown_approval() else { return };
        let (call, hint) = (approval.call.id, approval.hint());
        if approval.is_deferred && matches!(&*line.to_lowercase(), "l" | "later") {
            self.put_off_deferred_calls();
            return self.print(&[(Style::Dim, "Left for later.".into())]).await;
        }
        let Some(decision) = parse_decision(line) else {
            self.editor.history.add(text.trim_end());
            return self.notice(&format!("`{}` is no answer. {hint}", format::detail(line))).await;
        };

        let is_answered = match decision {
            Decision::ApproveAlways(_) => self.approve_always(call).await,
            decision => self.send(Command::answer(call, decision)).await,
        };
        if is_answered {
            self.dismiss_request(call);
        }
        self.dismiss_settled_approvals().await;
    }

    /// Approves a call and those like it, or the call alone if no rule can be remembered.
    async fn approve_always(&mut self, call: CallId) -> bool {
        let mut reason = "no rule can be remembered for this request".to_owned();
        if let Some(offer) = self.always_offer().map(one_line) {
            match self.session.send(Command::answer(call, Decision::ApproveAlways(None))).await {
                Ok(_) => {
                    self.print(&[(Style::Dim, format!("Allowed from now on: {offer}."))]).await;
                    return true;
                }
                Err(error) => reason = error.to_string(),
            }
        }
        let is_approved = self.send(Command::answer(call, Decision::Approve)).await;
        if is_approved {
            self.notice(&format!("Allowed only this once: {reason}.")).await;
        }
        is_approved
    }

    /// Returns what `always` would allow, if it is offered for the request on the screen.
    pub(super) fn always_offer(&self) -> Option<&str> {
        let Approval { question, always, .. } = self.requests.shown_approval()?;
        (question.is_none() && self.mode != Mode::Call).then_some(always.as_str())
    }
}

/// Whether a line is an answer to a request for approval, and says no more than that.
pub(super) fn is_bare_answer(line: &str) -> bool {
    !line.contains(char::is_whitespace) && parse_decision(line).is_some()
}

fn parse_decision(line: &str) -> Option<Decision> {
    let is_gap = |c: char| c.is_whitespace() || matches!(c, ',' | ':');
    let (word, reason) = line.split_once(is_gap).unwrap_or((line, ""));
    match (&*word.to_lowercase(), reason.trim()) {
        ("y" | "yes", "") => Some(Decision::Approve),
        ("a" | "always", "") => Some(Decision::ApproveAlways(None)),
        ("h" | "halt", "") => Some(Decision::Halt("The user halted the run.".into())),
        ("" | "n" | "no", "") => Some(Decision::Deny(String::new())),
        ("n" | "no", reason) => Some(Decision::Deny(format!("The user said: {reason}"))),
        _ => None,
    }
}
