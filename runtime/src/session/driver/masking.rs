//! Masks the secrets in the machine's inputs, so that none reaches the journal or the model.

use std::sync::Arc;

use crate::{
    machine::{HookVerdict, Input, ModelResponse, NewMessage, NewWait, Plan, ReplyEnd},
    protocol::{Decision, NewSchedule, Question},
    text::secret::{has_secret, mask_json, mask_text},
};

pub(super) fn mask_secrets(input: &mut Input) {
    match input {
        Input::Prompt { message, .. } | Input::Steer(_, message) => message.mask_secrets(),
        Input::Import(messages) => {
            for message in messages {
                message.mask_secrets();
            }
        }
        Input::Stop { text, .. }
        | Input::Unanswered { reason: text, .. }
        | Input::ClientResult(_, Err(text))
        | Input::Asked { question: text, .. }
        | Input::Postpone { reason: text, .. }
        | Input::Unschedule(text)
        | Input::Halted(_, text) => mask_text(text),
        Input::Decision { decision, .. } => match decision {
            Decision::ApproveWith(arguments) => mask_json(arguments),
            Decision::ApproveAlways(Some(text)) | Decision::Deny(text) | Decision::Halt(text) => {
                mask_text(text)
            }
            Decision::Approve | Decision::ApproveAlways(None) => {}
        },
        Input::ClientResult(_, Ok(data)) => mask_json(data),
        Input::Replied(_, response) => mask_response(response),
        Input::Compacted(_, compaction, _) => {
            if let Some(summary) = &mut compaction.summary {
                summary.mask_secrets();
            }
        }
        Input::CallEnded { result, .. } => result.mask_secrets(),
        // A nested call's arguments come masked, because its tool must still get the real ones.
        Input::NestedCall { veto, .. } | Input::AmendmentChecked { veto, .. } => {
            if let Some(veto) = veto {
                mask_verdict(veto);
            }
        }
        Input::CallWaits { wait: NewWait::Question(question), .. }
        | Input::AskedUser { question, .. } => mask_question(question),
        Input::CallWaits { wait: NewWait::Message(message), .. } => mask_text(&mut message.text),
        Input::Plan { plan, .. } => match &mut **plan {
            Plan::Schedule(new) => mask_schedule(&mut new.schedule),
            Plan::Unschedule(text) | Plan::Send(NewMessage { text, .. }) => mask_text(text),
        },
        Input::Schedule(new) => mask_schedule(&mut new.schedule),
        Input::Event { name, data, .. } => {
            mask_text(name);
            mask_json(data);
        }
        // An envelope comes from its sender's journal, and the paths of an undo come masked too.
        Input::Receive(_)
        | Input::Undone(_)
        | Input::Resume(_)
        | Input::Compact(_)
        | Input::Suspend
        | Input::CancelAllBackground
        | Input::Reloaded
        | Input::Tick
        | Input::WakeUp { .. }
        | Input::Delivered(..)
        | Input::RecallUnconfirmed(_)
        | Input::CancelRun(_)
        | Input::CancelAll
        | Input::CancelCall(_)
        | Input::Fingerprinted { .. }
        | Input::ToolRequest { .. }
        | Input::ToolRequestEnded { .. }
        | Input::RolledBack { .. } => {}
    }
}

fn mask_question(question: &mut Question) {
    mask_text(&mut question.text);
    question.choices.iter_mut().for_each(mask_text);
    question.schema.iter_mut().for_each(mask_json);
}

fn mask_schedule(schedule: &mut NewSchedule) {
    mask_text(&mut schedule.text);
    schedule.id.iter_mut().for_each(mask_text);
}

fn mask_response(response: &mut ModelResponse) {
    if let Some(message) = &mut response.message {
        message.mask_secrets();
    }

    match &mut response.end {
        ReplyEnd::Failed(text)
        | ReplyEnd::Blocked(text)
        | ReplyEnd::Vetoed { text, .. }
        | ReplyEnd::OverQuota(_, text)
        | ReplyEnd::Refused(text)
        | ReplyEnd::MalformedCall(text)
        | ReplyEnd::Halted(text) => mask_text(text),
        ReplyEnd::Complete | ReplyEnd::Truncated | ReplyEnd::Paused | ReplyEnd::Cancelled => {}
    }

    if let Some(acceptance) = &mut response.acceptance {
        // An agent shares its setup, which may be older than a secret in it.
        if let Some(setup) = &mut acceptance.request.setup
            && (has_secret(&setup.instructions) || has_secret(&setup.server_instructions))
        {
            let setup = Arc::make_mut(setup);
            mask_text(&mut setup.instructions);
            mask_text(&mut setup.server_instructions);
        }
        if let Some((_, Some(warning))) = &mut acceptance.repairs {
            mask_text(warning);
        }
        if let Some(compaction) = &mut acceptance.compaction
            && let Some(summary) = &mut compaction.summary
        {
            summary.mask_secrets();
        }
    }

    for hook_result in &mut response.hook_results {
        mask_verdict(&mut hook_result.verdict);
    }
}

fn mask_verdict(verdict: &mut HookVerdict) {
    match verdict {
        HookVerdict::Changed(arguments) => mask_json(Arc::make_mut(arguments)),
        HookVerdict::Refused(text) | HookVerdict::Halted(text) => mask_text(text),
        HookVerdict::Unseen => {}
    }
}
