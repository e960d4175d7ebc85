//! One command for one session: who may send it, and whether there is room for it.

use std::sync::Arc;

use axum::{Extension, extract::State};
use haltable::{
    CallId, Command, RunId, Sender, SessionStatus,
    store::{Filter, SessionInfo},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::approvals::waiting;
use crate::service::{
    allowance::Allowance,
    error::{Code, Refusal},
    extract::{Body, Found, IdempotencyKey, Reply},
    host::Host,
    record::Record,
    user::User,
};

const TITLE_CHARS: usize = 80;

/// The command is durable.
#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    /// The run that it started, queued or resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
}

pub async fn send_command(
    State(host): State<Arc<Host>>,
    Extension(user): Extension<User>,
    IdempotencyKey(key): IdempotencyKey,
    // Its refusal waits for the body, or a bad body would tell another's session from none.
    found: Result<Found, Refusal>,
    Body(command): Body<Command>,
) -> Result<Reply<Accepted, 202>, Refusal> {
    let (found, sender) = (found?, user.sender(key.as_deref()));
    let Found(info, _) = &found;
    let is_repeat = async || match key {
        Some(_) => host.open(info).await?.has_received(&sender).await,
        None => Ok(false),
    };
    if let Err(refusal) = authorize(&host, &user, &found, &command).await {
        // An approver's second try finds the call answered.
        let may_have_sent = !user.roles.is_empty() && answered(&command).is_some();
        if !(may_have_sent && is_repeat().await.unwrap_or(false)) {
            return Err(refusal);
        }
    }
    let may_start_run =
        matches!(command, Command::Prompt { .. } | Command::Steer { .. } | Command::Resume { .. });
    let run = if may_start_run && !is_repeat().await? {
        start(&host, &user, info, sender, command).await?
    } else {
        host.open(info).await?.send_as(sender, command).await?
    };
    Ok(Reply(Accepted { run }))
}

fn answered(command: &Command) -> Option<CallId> {
    match command {
        Command::Approve { call, .. } | Command::Deny { call, .. } | Command::Halt { call, .. } => {
            Some(*call)
        }
        _ => None,
    }
}

/// Another's session takes only the answer to an approval that asks for the user's roles.
async fn authorize(
    host: &Host,
    user: &User,
    found: &Found,
    command: &Command,
) -> Result<(), Refusal> {
    let is_own = found.is_of(user);
    let needs_a_look =
        if is_own { matches!(command, Command::Approve { .. }) } else { !user.roles.is_empty() };
    let open = match answered(command).filter(|_| needs_a_look) {
        Some(id) => {
            waiting(host, user, &found.0).await?.into_iter().find(|open| open.call.id == id)
        }
        None => None,
    };
    let is_other_action = match (command, &open) {
        (Command::Approve { arguments: Some(new), .. }, Some(open)) => {
            new["action"] != open.call.arguments["action"]
        }
        _ => false,
    };
    let roles = open.map(|open| open.roles).unwrap_or_default();
    let forbidden = |message: String| Err(Refusal::new(Code::Forbidden, message));
    match (is_own, user.is_approver_for(&roles)) {
        (false, false) => Err(Refusal::no_session()),
        (false, true) if matches!(command, Command::Approve { always: true, .. }) => {
            forbidden("only the session's owner can approve `always`".into())
        }
        // Whoever may approve a refund must not get the rest of the owner's tool with it.
        (false, true) if is_other_action => {
            forbidden("only the session's owner can change a call's `action`".into())
        }
        (true, false) if !roles.is_empty() => forbidden(format!(
            "only a holder of the role `{}` can approve that",
            roles.join("` and `")
        )),
        _ => Ok(()),
    }
}

async fn start(
    host: &Arc<Host>,
    user: &User,
    info: &SessionInfo,
    sender: Sender,
    command: Command,
) -> Result<Option<RunId>, Refusal> {
    if host.draining.is_cancelled() {
        return Err(Refusal::draining());
    }
    let account = host.account(&user.name);
    let session = host.open(info).await?;
    account.tokens.iter().try_for_each(Allowance::admit)?;

    let _turn = account.sessions.lock().await;
    let Found(info, record) = Found::by_id(host, info.id).await?;
    if info.status == SessionStatus::Idle {
        let runs = host.runtime.count(&Filter::new().user(&user.name).unfinished()).await?;
        if runs >= host.limits.runs {
            let message = format!("you have {runs} runs already; wait for one, or cancel it");
            return Err(Refusal::new(Code::TooManyRuns, message));
        }
    }
    let title = match &command {
        Command::Prompt { text, .. } | Command::Steer { text, .. } if record.title.is_none() => {
            let words = Vec::from_iter(text.split_whitespace().take(TITLE_CHARS));
            Some(words.join(" ").chars().take(TITLE_CHARS).collect())
        }
        _ => None,
    };
    let run = session.send_as(sender, command).await?;
    // The command is durable, so it must not seem to have failed for want of a title.
    if title.is_some() {
        let _ = host.runtime.save(Record { title, ..record }.put_into(info)).await;
    }
    Ok(run)
}
