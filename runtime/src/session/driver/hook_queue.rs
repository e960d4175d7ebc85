//! Shows prompts and steers to the hooks before the machine gets them and they are stored. An
//! outside event and a schedule's text reach the model as prompts do, so they take the same way.
//!
//! The hooks see one message at a time, so the messages keep their order. Other commands do not
//! wait behind them, and a cancel or a halt drops them as it drops the queued prompts.

use std::{
    collections::VecDeque,
    mem,
    task::{Context, Poll, Waker},
};

use tokio_util::task::AbortOnDropHandle;

use super::{Driver, commands::Requester, effects::Workplace};
use crate::{
    context::{CancelScope, Extensions},
    error::Error,
    hook::Veto,
    journal::{Entry, EntryKind},
    machine::{Input, InputError, MAX_WAITING, OnInterrupted, Target, Transition},
    protocol::{Message, MessageId, NewSchedule, Outcome, RunId, RunStatus},
    session::messages::{ReplyTx, SessionMsg},
    text::secret::masked,
    timing::ZonedSchedule,
};

/// The prompts and steers that wait for the hooks.
#[derive(Default)]
pub(super) struct HookQueue {
    prompts: VecDeque<IncomingPrompt>,
    /// The task that runs the hooks on the first prompt.
    hook_task: Option<AbortOnDropHandle<()>>,
}

/// A prompt or a steer that has not been stored.
pub(super) struct IncomingPrompt {
    pub message: Message,
    pub destination: Destination,
    /// The id of the run that the message starts, if it starts one.
    pub new_run: RunId,
    /// The values for that run.
    pub values: Extensions,
    pub origin: Origin,
}

/// What a message is for.
pub(super) enum Destination {
    NewRun,
    /// The run that is under way, or else a new one.
    CurrentRun,
    Run(RunId),
    /// The message is this schedule's text.
    Schedule(Box<NewSchedule>),
    /// The message is the data of an outside event, as JSON.
    Event {
        name: String,
    },
}

/// Where a message comes from.
pub(super) enum Origin {
    /// A [`Run`](crate::Run) handle, which has made its own cancel scope.
    Run {
        cancel_scope: CancelScope,
        waiter: ReplyTx<Outcome>,
    },
    Command(Requester),
}

impl HookQueue {
    pub fn is_empty(&self) -> bool {
        self.prompts.is_empty()
    }

    /// Removes the prompt that would start this run, and stops the hooks if they are looking at it.
    fn remove(&mut self, run: RunId) -> Option<IncomingPrompt> {
        let index = self.prompts.iter().position(|prompt| prompt.new_run == run)?;
        if index == 0 {
            self.hook_task = None;
        }
        self.prompts.remove(index)
    }
}

impl Driver {
    pub(super) fn receive_prompt(&mut self, prompt: IncomingPrompt) {
        if self.hook_queue.is_empty()
            && !self.workplace_for(&prompt).agent.config.policy.has_hooks()
        {
            self.submit_prompt(prompt);
        } else if self.hook_queue.prompts.len() < MAX_WAITING {
            self.hook_queue.prompts.push_back(prompt);
        } else {
            let error = InputError::QueueFull { max_messages: MAX_WAITING };
            self.refuse_prompt(prompt, Error::Refused(error.to_string()));
        }
    }

    /// Runs the hooks on the waiting prompts, until one of them has to wait for its hooks.
    pub(super) fn advance_hook_queue(&mut self) {
        if !self.hook_queue.is_empty()
            && let Err(error) = self.check_accepts_work()
        {
            for prompt in mem::take(&mut self.hook_queue).prompts {
                self.refuse_prompt(prompt, error.clone());
            }
        }

        while self.hook_queue.hook_task.is_none()
            && let Some(prompt) = self.hook_queue.prompts.front()
        {
            let place = self.workplace_for(prompt);
            let mut cx = self.effects.hook_context(&place);
            if place.run == prompt.new_run {
                cx.extensions = cx.extensions.merged_with(&prompt.values);
            }
            let run = prompt.new_run;
            let message = prompt.message.clone();
            let mut hooks =
                Box::pin(
                    async move { place.agent.config.policy.before_prompt(message, &cx).await },
                );

            // Most hooks leave prompts alone. They are polled once here, so that the prompt still
            // takes effect before the commands that were sent after it.
            match hooks.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(verdict) => self.on_prompt_checked(run, verdict),
                Poll::Pending => {
                    let addr = self.effects.addr();
                    let task =
                        async move { addr.send(SessionMsg::PromptChecked(run, hooks.await)) };
                    self.hook_queue.hook_task = Some(AbortOnDropHandle::new(tokio::spawn(task)));
                }
            }
        }
    }

    /// Acts on the hooks' verdict, unless the prompt has been dropped in the meantime.
    pub(super) fn on_prompt_checked(&mut self, run: RunId, verdict: Result<Message, Veto>) {
        let Some(prompt) = self.hook_queue.remove(run) else { return };
        match verdict {
            Ok(message) => self.submit_prompt(IncomingPrompt { message, ..prompt }),
            Err(Veto::Refuse(reason)) => {
                self.refuse_prompt(prompt, Error::Vetoed(masked(&reason).into()));
            }
            Err(Veto::Halt(message)) => {
                let text = masked(&message).into_owned();
                if let Some(run) = self.steered_run(&prompt) {
                    let _ =
                        self.step(Input::Stop { run, status: RunStatus::Halted, text: message });
                }
                let outcome = Outcome::new(RunStatus::Halted, text.clone());
                self.end_prompt(prompt, Ok(outcome), Error::Vetoed(text));
            }
        }
    }

    /// Drops the prompts that this input cancels.
    pub(super) fn cancel_in_hook_queue(&mut self, input: &Input) {
        match input {
            Input::CancelAll => self.drop_hook_queue(),
            Input::CancelRun(run) => {
                if let Some(prompt) = self.hook_queue.remove(*run) {
                    self.drop_prompt(prompt);
                }
            }
            _ => {}
        }
    }

    /// Drops all prompts if this transition halts the run.
    pub(super) fn halt_hook_queue(&mut self, transition: &Transition) {
        let halts = |entry: &Entry| {
            matches!(entry.kind(), EntryKind::Stopping { status: RunStatus::Halted, .. })
        };
        if !self.hook_queue.is_empty() && transition.entries.iter().any(halts) {
            self.drop_hook_queue();
        }
    }

    fn drop_hook_queue(&mut self) {
        for prompt in mem::take(&mut self.hook_queue).prompts {
            self.drop_prompt(prompt);
        }
    }

    fn drop_prompt(&mut self, prompt: IncomingPrompt) {
        let unsent = vec![masked(&prompt.message.text()).into_owned()];
        let outcome = Outcome { unsent, ..Outcome::new(RunStatus::Cancelled, String::new()) };
        let reason = "the session was stopped before the hooks had accepted this; send it again";
        self.end_prompt(prompt, Ok(outcome), Error::Refused(reason.into()));
    }

    fn refuse_prompt(&mut self, prompt: IncomingPrompt, error: Error) {
        self.end_prompt(prompt, Err(error.clone()), error);
    }

    /// Answers for a prompt that is never stored. A run's handle gets the `outcome`, and the sender
    /// of a command gets the `error`.
    fn end_prompt(
        &mut self,
        prompt: IncomingPrompt,
        outcome: Result<Outcome, Error>,
        error: Error,
    ) {
        match prompt.origin {
            Origin::Run { waiter, .. } => {
                self.effects.event_bus.end_run(prompt.new_run);
                let _ = waiter.send(outcome);
            }
            Origin::Command(requester) => _ = requester.reply.send(Err(error)),
        }
    }

    /// Gives the machine a prompt or a steer that has passed the hooks.
    fn submit_prompt(&mut self, prompt: IncomingPrompt) {
        let steered_run = self.steered_run(&prompt);
        let IncomingPrompt { message, destination, new_run: run, values, origin } = prompt;

        // Only the host knows of a restart, so only its prompt can mean to replace a run.
        let on_interrupted = match &origin {
            Origin::Command(Requester { sender: Some(_), .. }) => OnInterrupted::Resume,
            _ => OnInterrupted::End,
        };
        let input = match (destination, steered_run) {
            (Destination::Schedule(mut schedule), _) => {
                schedule.text = message.text();
                schedule.id.get_or_insert_with(|| MessageId::new().to_schedule_id());
                Input::Schedule(Box::new(ZonedSchedule::new(*schedule)))
            }
            (Destination::Event { name }, _) => {
                // A hook may have left text that is no longer JSON.
                let text = message.text();
                let data = serde_json::from_str(&text).unwrap_or_else(|_| text.into());
                Input::Event { id: MessageId::new(), name, data }
            }
            (_, Some(run)) => Input::Steer(run, message),
            (_, None) => Input::Prompt { run, message, on_interrupted },
        };

        match origin {
            Origin::Command(requester) => self.submit_for(requester, input, &values),
            Origin::Run { cancel_scope, waiter } => match self.submit(input, None, &values) {
                Ok(_) => {
                    let live_run = self.ensure_run(run);
                    live_run.cancel_scope = cancel_scope;
                    live_run.waiter = Some(waiter);
                    live_run.is_waiters_prompt = true;
                }
                Err(error) => {
                    self.effects.event_bus.end_run(run);
                    let _ = waiter.send(Err(error));
                }
            },
        }
    }

    /// Returns the run that a message would steer now, or `None` if it would start one.
    fn steered_run(&self, prompt: &IncomingPrompt) -> Option<RunId> {
        match prompt.destination {
            Destination::NewRun | Destination::Schedule(_) | Destination::Event { .. } => None,
            Destination::CurrentRun => self.state.current_run(),
            Destination::Run(run) => Some(run),
        }
    }

    /// Returns the agent that would get a message now, whose hooks therefore see it.
    fn workplace_for(&self, prompt: &IncomingPrompt) -> Workplace {
        let steered = self.steered_run(prompt).map(Target::Run);
        steered.and_then(|run| self.effects.locate(run, &self.state)).unwrap_or_else(|| {
            let root = &self.effects.agent;
            let agent = root.config.handoff_target(self.state.next_agent()).unwrap_or(root).clone();
            Workplace { agent, session: self.effects.event_bus.session, run: prompt.new_run }
        })
    }
}
