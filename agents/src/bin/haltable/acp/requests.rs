//! Asks the editor's user for approvals and answers, and passes them on to the session.

use std::collections::{HashMap, VecDeque};

use agent_client_protocol::v1::schema::{
    CreateElicitationRequest, ElicitationFormMode, ElicitationSessionScope, PermissionOption,
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, ToolCallUpdate,
};
use haltable::{CallId, Command, Decision, Question, Session, visible};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{connection::Reply, forms, updates::Updates};
use crate::{
    stdio::escape::one_line,
    ui::answers::{self, DECLINED, parse_answer},
};

const ONCE: &str = "allow_once";
const ALWAYS: &str = "allow_always";
const REJECT: &str = "reject_once";
const NO_DECISION: &str = "It needs approval, and the editor has not given that.";

pub struct Requests {
    session: Session,
    updates: Updates,
    /// The requests that the editor has, by their ids. A call has at most one.
    sent: HashMap<i64, (CallId, Asked)>,
    replies: mpsc::UnboundedSender<Reply>,
    /// The questions that are asked in the conversation. The first is shown, and the next prompt
    /// answers it.
    in_conversation: VecDeque<(CallId, Question)>,
}

enum Asked {
    Approval(Approval),
    Question(Question),
}

pub struct Approval {
    /// What the call asks, if it is already running.
    pub question: Option<String>,
    /// What approving it always would allow for the rest of the session.
    pub always: String,
    /// Whether the call waits in the background.
    pub is_deferred: bool,
}

impl Approval {
    fn offers_always(&self) -> bool {
        self.question.is_none() && !self.always.is_empty()
    }
}

impl Requests {
    pub fn new(session: Session, updates: Updates, replies: mpsc::UnboundedSender<Reply>) -> Self {
        Self { session, updates, sent: HashMap::new(), replies, in_conversation: VecDeque::new() }
    }

    pub fn ask_approval(&mut self, call: CallId, description: ToolCallUpdate, approval: Approval) {
        let mut options =
            vec![PermissionOption::new(ONCE, "Allow", PermissionOptionKind::AllowOnce)];
        if approval.offers_always() {
            let name = format!("Always allow {}", one_line(&approval.always));
            options.push(PermissionOption::new(ALWAYS, name, PermissionOptionKind::AllowAlways));
        }
        options.push(PermissionOption::new(REJECT, "Reject", PermissionOptionKind::RejectOnce));

        self.withdraw(call);
        let Updates { connection, session, .. } = &self.updates;
        let request = RequestPermissionRequest::new(session.clone(), description, options);
        self.sent
            .insert(connection.request(request, &self.replies), (call, Asked::Approval(approval)));
    }

    pub fn ask_question(&mut self, call: CallId, question: Question) {
        self.withdraw(call);
        if !self.updates.has_forms {
            return self.ask_in_conversation(call, question);
        }
        let Updates { connection, session, .. } = &self.updates;
        let mut scope = ElicitationSessionScope::new(session.clone());
        scope.tool_call_id = Some(call.to_string().into());
        let form = ElicitationFormMode::new(scope, forms::schema(&question));
        let request = CreateElicitationRequest::new(form, visible(&question.text));
        self.sent
            .insert(connection.request(request, &self.replies), (call, Asked::Question(question)));
    }

    /// Takes back whatever a call has asked.
    pub fn withdraw(&mut self, call: CallId) {
        for (request, _) in self.sent.extract_if(|_, (asker, _)| *asker == call) {
            self.updates.connection.withdraw(request);
        }
        let was_shown = self.in_conversation.front().is_some_and(|(asker, _)| *asker == call);
        self.in_conversation.retain(|(asker, _)| *asker != call);
        if was_shown {
            self.show_question();
        }
    }

    /// Whether the next prompt is the answer to a question.
    pub fn awaits_prompt(&self) -> bool {
        !self.in_conversation.is_empty()
    }

    /// Takes a prompt as the answer to the question in the conversation. If the session refuses
    /// that, the question stays.
    pub async fn take_prompt(&mut self, text: &str) {
        let Some((call, question)) = self.in_conversation.front() else { return };
        let (call, answer) = (*call, parse_answer(question, text.trim()));
        match self.session.send(Command::result(call, Ok(answer))).await {
            Ok(_) => self.withdraw(call),
            Err(error) => self.say_refused(&error),
        }
    }

    pub async fn take_reply(&mut self, Reply { request, result }: Reply) {
        let Some((call, asked)) = self.sent.remove(&request) else { return };
        let result = result.unwrap_or_default();
        match asked {
            Asked::Approval(approval) => self.decide(call, &approval, &result).await,
            Asked::Question(question) => {
                let answer = forms::answer(&question, &result).ok_or_else(|| DECLINED.to_owned());
                let Err(error) = self.session.send(Command::result(call, answer)).await else {
                    return;
                };
                let questions = self.session.questions().await.unwrap_or_default();
                if questions.iter().any(|open| open.call.id == call) {
                    self.say_refused(&error);
                    self.ask_in_conversation(call, question);
                }
            }
        }
    }

    /// Passes the editor's decision on. Only an option that was offered can allow the call.
    async fn decide(&mut self, call: CallId, approval: &Approval, reply: &Value) {
        // The call may have gone on meanwhile, and now wait with another question.
        let waiting = self.session.approvals().await.unwrap_or_default();
        if !waiting.iter().any(|open| open.call.id == call && open.question == approval.question) {
            return;
        }

        let decision = match RequestPermissionResponse::deserialize(reply).map(|it| it.outcome) {
            Ok(RequestPermissionOutcome::Selected(selected)) => match &*selected.option_id.0 {
                ONCE => Decision::Approve,
                ALWAYS if approval.offers_always() => return self.approve_always(call).await,
                REJECT => Decision::Deny(String::new()),
                _ => Decision::Deny(NO_DECISION.into()),
            },
            // The call stays in the store, and `/approvals` asks again.
            Ok(RequestPermissionOutcome::Cancelled) if approval.is_deferred => return,
            // The editor's own cancel may come later, and a denial would let the model go on.
            Ok(RequestPermissionOutcome::Cancelled) => {
                self.session.cancel();
                return drop(self.session.send(Command::cancel_call(call)));
            }
            _ => Decision::Deny(NO_DECISION.into()),
        };
        if let Err(error) = self.session.send(Command::answer(call, decision)).await {
            self.say_refused(&error);
        }
    }

    /// Approves a call and those like it, or the call alone if no rule can be remembered.
    async fn approve_always(&mut self, call: CallId) {
        let always = Command::answer(call, Decision::ApproveAlways(None));
        if let Err(reason) = self.session.send(always).await {
            return match self.session.send(Command::answer(call, Decision::Approve)).await {
                Ok(_) => self.updates.warn(&format!("Allowed only this once: {reason}.")),
                Err(error) => self.say_refused(&error),
            };
        }

        let waiting = self.session.approvals().await.unwrap_or_default();
        let is_settled = |_: &i64, (call, asked): &mut (CallId, Asked)| {
            matches!(asked, Asked::Approval(_)) && waiting.iter().all(|open| open.call.id != *call)
        };
        for (request, _) in self.sent.extract_if(is_settled) {
            self.updates.connection.withdraw(request);
        }
    }

    fn ask_in_conversation(&mut self, call: CallId, question: Question) {
        self.in_conversation.push_back((call, question));
        if self.in_conversation.len() == 1 {
            self.show_question();
        }
    }

    fn show_question(&self) {
        let Some((_, question)) = self.in_conversation.front() else { return };
        let mut paragraphs = vec![visible(&question.text), answers::choices(question).join("\n")];
        paragraphs.extend(question.schema.iter().map(|schema| format!("It must match `{schema}`")));
        paragraphs.push("Your next message is the answer.".into());
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        self.updates.say(&paragraphs.join("\n\n"));
    }

    fn say_refused(&self, error: &haltable::Error) {
        self.updates.say(&format!("The answer was not taken: {}", one_line(&error.to_string())));
    }
}

/// A request would otherwise stay open in the editor after its session has been closed.
impl Drop for Requests {
    fn drop(&mut self) {
        for request in self.sent.keys() {
            self.updates.connection.withdraw(*request);
        }
    }
}
