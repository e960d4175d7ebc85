//! Shows today's hooks the recorded prompts, replies and results.
//!
//! The journal has those only as the hooks of the time left them, since a hook may remove what must
//! not be stored. So a hook that adds a prefix adds it again now, and nothing has changed. A change
//! counts only if the hooks leave their own output alone, which proves that the recorded value was
//! not their output, or if the recorded agent had no hooks.

use std::sync::Arc;

use super::{
    calls::FollowedCall,
    difference::{DifferenceKind, Finding},
    player::{Place, Player},
};
use crate::{
    agent::describe_message,
    context::CancelScope,
    hook::{HookPoint, Veto},
    journal::{EntryKind, InboxContent},
    model::Reply,
    policy::has_amendment_note,
    protocol::{CallResult, CallStatus, Message, Role},
};

impl Player<'_> {
    /// Compares a prompt or a steer, or what reaches the model as a prompt does.
    pub async fn compare_prompt(&mut self, place: &Place<'_>) {
        let policy = &place.next_agent.config.policy;
        if !policy.has_hooks() {
            return;
        }
        let (subject, recorded) = match place.fact.kind {
            // A sub-agent's task has passed the hooks as a call.
            EntryKind::Queued(prompt) if place.fact.path.is_empty() => ("prompt", prompt.clone()),
            EntryKind::Steered(steer) => ("steer", steer.clone()),
            EntryKind::Scheduled(record) if record.made_by.is_empty() && record.chain.is_none() => {
                ("schedule", Message::user(record.schedule.text.clone()))
            }
            EntryKind::Arrived(item) => match &item.content {
                InboxContent::Event { data, .. } => ("event", Message::user(data.to_string())),
                InboxContent::Message(_) => return,
            },
            _ => return,
        };

        let cx = &self.hook_context(place, &place.next_agent);
        let hooks = |prompt| async move {
            let mut prompt = policy.before_prompt(prompt, cx).await?;
            prompt.mask_secrets();
            Ok::<_, Veto>(prompt)
        };
        let change = new_change(&recorded, self.may_have_had_hooks, hooks).await;
        self.report_change(place, DifferenceKind::Request, subject, &recorded, change);
    }

    pub async fn compare_reply(&mut self, place: &Place<'_>, recorded: Option<&Message>) {
        let policy = &place.agent.config.policy;
        let Some(recorded) = recorded.filter(|_| policy.has_hooks()) else { return };
        let usage = match place.fact.kind {
            EntryKind::Replied { usage, .. } => Some(*usage),
            _ => None,
        };

        let cx = &self.hook_context(place, &place.agent);
        let hooks = |message: Message| async move {
            let mut reply = Reply { parts: message.parts().to_vec(), usage, ..Reply::default() };
            policy.hooks().run(HookPoint::AfterRequest(&mut reply), cx).await?;
            reply.parts.retain(|part| part.is_allowed_for(Role::Assistant));
            let mut message = Message::new(Role::Assistant, reply.parts);
            message.mask_secrets();
            Ok::<_, Veto>(message)
        };
        let change = new_change(recorded, self.may_have_had_hooks, hooks).await;
        self.report_change(place, DifferenceKind::Reply, "reply", recorded, change);
    }

    pub async fn compare_hooked_result(
        &mut self,
        place: &Place<'_>,
        followed: &FollowedCall,
        recorded: &CallResult,
    ) {
        let policy = &followed.agent.config.policy;
        let has_passed_hooks = match recorded.status {
            CallStatus::Ok => recorded.has_started() || followed.awaits_answer,
            CallStatus::Error => recorded.has_started(),
            _ => false,
        };
        if !policy.has_hooks()
            || !has_passed_hooks
            || recorded.is_withheld()
            || self.has_notes(place, followed, recorded)
        {
            return;
        }

        let cx = &self.hook_context(place, &followed.agent);
        let hooks = |output: Arc<str>| async move {
            let result = CallResult { output, ..recorded.clone() };
            let scope = CancelScope::default();
            let result = policy.after_call(&followed.call, result, cx, &scope, |_| {}).await;
            if result.is_withheld() {
                Err(Veto::Refuse(result.output.to_string()))
            } else {
                Ok(result.output)
            }
        };
        let (verb, today) = match new_change(&recorded.output, self.may_have_had_hooks, hooks).await
        {
            Ok(None) => return,
            Ok(Some(output)) => ("changes", output.to_string()),
            Err(Veto::Refuse(output) | Veto::Halt(output)) => ("withholds", output),
        };

        let summary = format!("A hook now {verb} the result of {}.", followed.call.tool);
        let finding = Finding::new(DifferenceKind::Result, summary, &*recorded.output, today);
        let status = recorded.status;
        self.report(place, finding.of_call(&followed.call).with_statuses(status, status));
    }

    /// Whether the runtime has added to a result after the hooks had seen it.
    pub fn has_notes(
        &mut self,
        place: &Place<'_>,
        followed: &FollowedCall,
        result: &CallResult,
    ) -> bool {
        followed.modified_by.is_some()
            || (followed.caller.is_some() && has_amendment_note(&result.output))
            || self.probe(place, |probe| probe.has_warned(&followed.call, result)) == Some(true)
    }

    fn report_change(
        &mut self,
        place: &Place<'_>,
        kind: DifferenceKind,
        subject: &str,
        recorded: &Message,
        change: Result<Option<Message>, Veto>,
    ) {
        let finding = match change {
            Ok(None) => return,
            Ok(Some(today)) => Finding::new(
                kind,
                format!("A hook now changes the {subject}."),
                describe_message(recorded).trim_end(),
                describe_message(&today).trim_end(),
            ),
            Err(veto) => vetoed(subject, describe_message(recorded).trim_end(), &veto),
        };
        self.report(place, finding);
    }
}

/// Describes a veto on something that the hooks let pass then.
pub(super) fn vetoed(subject: &str, recorded: &str, veto: &Veto) -> Finding {
    let (verb, status, reason) = match veto {
        Veto::Refuse(reason) => ("refuses", "denied", reason),
        Veto::Halt(message) => ("halts on", "halted", message),
    };
    let summary = format!("A hook now {verb} the {subject}.");
    Finding::new(DifferenceKind::Decision, summary, recorded, format!("{status}: {reason}"))
        .with_statuses("allowed", status)
}

/// Returns what the hooks make of a recorded value, if they cannot have made that value themselves.
async fn new_change<T, F>(
    recorded: &T,
    may_have_had_hooks: bool,
    hooks: impl Fn(T) -> F,
) -> Result<Option<T>, Veto>
where
    T: Clone + PartialEq,
    F: Future<Output = Result<T, Veto>>,
{
    let once = hooks(recorded.clone()).await?;
    if once == *recorded {
        return Ok(None);
    }
    let is_new = !may_have_had_hooks || hooks(once.clone()).await.is_ok_and(|twice| twice == once);
    Ok(is_new.then_some(once))
}
