//! Asks the client's user to approve a call, through MCP's elicitation.

use std::sync::Arc;

use haltable::{ApprovalRequest, Approver, Decision, visible};
use http::request::Parts;
use rmcp::{
    Peer, RoleServer, ServiceError,
    model::{
        CancelledNotificationParam, ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult,
        ElicitationAction, ElicitationSchema, RequestId,
    },
    service::{PeerRequestOptions, RequestContext},
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

/// The name of the form's only field.
const APPROVE_FIELD: &str = "approve";

/// The roles of the user who sends an HTTP request, among that request's extensions.
#[derive(Clone)]
pub(super) struct Roles(pub Vec<String>);

/// Passes a call's requests for approval to whichever of the client's requests follows the call.
#[derive(Clone)]
pub(super) struct ClientApprover(pub mpsc::Sender<Question>);

/// A request for approval that waits for its decision.
pub(super) struct Question {
    tool: Arc<str>,
    roles: Vec<String>,
    message: String,
    decision: oneshot::Sender<Decision>,
}

impl Approver for ClientApprover {
    async fn decide(&self, request: ApprovalRequest) -> Decision {
        let (decision, decided) = oneshot::channel();
        let (tool, roles) = (request.call.tool.clone(), request.roles.clone());
        let _ = self.0.send(Question { tool, roles, message: prompt(request), decision }).await;
        // A question is dropped only with its call. A denial would let an agent go on meanwhile.
        decided.await.unwrap_or_else(|_| Decision::Halt("The call was cancelled.".into()))
    }
}

impl Question {
    /// Returns the question if the request's client can answer it, and otherwise denies the call.
    pub fn screen(self, request: &RequestContext<RoleServer>) -> Option<Self> {
        let elicitation = request.client_capabilities().and_then(|all| all.elicitation);
        let reason = if let Some(role) = self.missing_role(request) {
            format!("It needs the approval of a user with the role `{role}`, which you lack.")
        } else if elicitation.is_some_and(|elicitation| elicitation.supports_form()) {
            return Some(self);
        } else {
            format!("It needs approval, and this client cannot ask. {}", self.remedy())
        };
        let _ = self.decision.send(Decision::Deny(reason));
        None
    }

    /// Only HTTP has users. Any other client has started the server, and so has every role.
    fn missing_role(&self, request: &RequestContext<RoleServer>) -> Option<&String> {
        let held = request.extensions.get::<Parts>()?.extensions.get::<Roles>();
        self.roles.iter().find(|role| !held.is_some_and(|held| held.0.contains(role)))
    }

    fn remedy(&self) -> String {
        format!(
            "To allow it, start the server with a rule that allows `{}`, or use a client that supports elicitation.",
            self.tool
        )
    }

    /// Whether the call no longer waits for the answer, as after its timeout.
    pub fn is_withdrawn(&self) -> bool {
        self.decision.is_closed()
    }

    pub fn to_request(&self) -> ElicitRequest {
        let requested_schema = ElicitationSchema::builder()
            .required_bool_with(APPROVE_FIELD, |field| field.title("Approve").with_default(false))
            .build_unchecked();
        let message = self.message.clone();
        ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
            meta: None,
            message,
            requested_schema,
        })
    }

    /// Decides by the user's answer. Anything but a clear yes is a no.
    pub fn answer(self, answer: Option<ElicitResult>) {
        let is_approved = answer.is_some_and(|answer| {
            answer.action == ElicitationAction::Accept
                && answer.content.is_some_and(|form| form[APPROVE_FIELD] == true)
        });
        let _ = self.decision.send(if is_approved {
            Decision::Approve
        } else {
            Decision::Deny("The user did not approve it.".into())
        });
    }

    /// Asks by a request to the client, as the revisions before 2026-07-28 do.
    pub async fn ask(mut self, peer: &Peer<RoleServer>) {
        let request = self.to_request();
        let answer = tokio::select! {
            answer = elicit(peer, request) => answer,
            () = self.decision.closed() => return,
        };
        if answer.is_ok() {
            return self.answer(answer.ok());
        }
        let reason = format!("It needs approval, and asking failed. {}", self.remedy());
        let _ = self.decision.send(Decision::Deny(reason));
    }
}

async fn elicit(
    peer: &Peer<RoleServer>,
    request: ElicitRequest,
) -> Result<ElicitResult, ServiceError> {
    let sent =
        peer.send_cancellable_request(request.into(), PeerRequestOptions::no_options()).await?;

    let mut open = OpenElicitation { peer, id: Some(sent.id.clone()) };
    let answer = sent.await_response().await;
    open.id = None;

    match answer? {
        ClientResult::ElicitResult(answer) => Ok(answer),
        _ => Err(ServiceError::UnexpectedResponse),
    }
}

/// Withdraws an unanswered request when it is dropped, which happens when its call is cancelled.
struct OpenElicitation<'a> {
    peer: &'a Peer<RoleServer>,
    /// The ID of the request, or `None` once it has been answered.
    id: Option<RequestId>,
}

impl Drop for OpenElicitation<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let peer = self.peer.clone();
            let cancel = CancelledNotificationParam::new(Some(id), None);
            runtime.spawn(async move { peer.notify_cancelled(cancel).await });
        }
    }
}

fn prompt(ApprovalRequest { call, question, preview, .. }: ApprovalRequest) -> String {
    let question = question.unwrap_or_else(|| "Allow this call?".into());
    let call = format!("{} {:#}", call.tool, call.arguments);
    let mut paragraphs = vec![question, call];
    paragraphs.extend(preview);
    visible(&paragraphs.join("\n\n"))
}
