//! Holds the conversation of one open session: each prompt is a *turn*, which ends with its run.

use std::path::PathBuf;

use agent_client_protocol::{
    Error,
    v1::schema::{ContentBlock, PromptResponse, SessionInfoUpdate, SessionUpdate, StopReason},
};
use futures::FutureExt;
use haltable::{CallStage, Limit, OpenCall, Outcome, Run, RunStatus, Session};
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    commands::Commands,
    connection::{Responder, failure, invalid_params},
    prompt::Prompt,
    relay::Relay,
    updates::Updates,
};
use crate::{
    cli::SessionArgs,
    exit::Exit,
    session::{chat::ChatSession, open::OpenSession, peers::Peers},
    stdio::signals::Signals,
    ui::{
        closing::{POLL_INTERVAL, flatten},
        context::next_obstacle,
    },
};

/// A prompt, and the request that it came in.
pub struct Turn {
    pub blocks: Vec<ContentBlock>,
    pub responder: Responder,
}

pub struct Conversation<'a> {
    open: &'a OpenSession,
    updates: Updates,
    cwd: PathBuf,
    relay: Relay,
    /// The last prompt's run, until it has finished. It outlasts a turn that ends with a question.
    run: Option<Run>,
    has_sent_title: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(open: &'a OpenSession, updates: Updates, cwd: PathBuf) -> Self {
        let relay = Relay::new(open, updates.clone(), cwd.clone());
        Self { open, updates, cwd, relay, run: None, has_sent_title: false }
    }

    pub async fn replay_history(&mut self) {
        self.relay.replay_history().await;
    }

    /// Takes turns until no more can come, beside the sessions whose answers this one waits for. It
    /// then closes the session.
    pub async fn hold(mut self, turns: mpsc::Receiver<Turn>, which: &SessionArgs) {
        let OpenSession { session, runtime, team, key, .. } = self.open;
        team.warnings().iter().for_each(|warning| self.updates.warn(warning));
        if key.is_none() && !which.no_store {
            self.updates.warn("This conversation will not be kept: the store cannot be opened.");
        }
        self.relay.show_unfinished_work().await;

        let mut peers = Peers::new(runtime, session, which.store.as_deref(), false);
        let (mut obstacle, updates) = (peers.obstacle(), self.updates.clone());
        let report_obstacles = async {
            loop {
                updates.say(&next_obstacle(&mut obstacle).await);
            }
        };
        tokio::select! {
            () = self.take_turns(turns) => {}
            () = report_obstacles => {}
            never = peers.serve() => match never {},
        }

        runtime.pause_wakeups();
        self.detach_run();
        session.close().await;
        // The peers have worked for this session, so they stop with it, as after a signal.
        let stopped = Signals::default();
        stopped.raise(Exit::HungUp);
        peers.close(&stopped).await;
        self.relay.catch_up().await;
    }

    async fn take_turns(&mut self, mut turns: mpsc::Receiver<Turn>) {
        let host = ChatSession::new(self.open);
        let mut commands = Commands::new(self.open, &host, self.updates.clone());
        commands.offer().await;
        self.open.runtime.resume_wakeups();

        // A prompt that was sent before the last turn ended cannot be the answer to its question.
        let mut is_early = false;
        while let Some(Turn { blocks, responder }) = self.relay.during(turns.recv()).await {
            let token = &responder.token;
            let mut end = self.take_turn(blocks, &mut commands, token, is_early).await;
            self.relay.catch_up().await;
            self.relay.awaited_run = None;
            self.send_title().await;
            if token.is_cancelled() {
                self.stop_other_run().await;
                end = Ok(StopReason::Cancelled);
            }
            responder.respond(end.map(PromptResponse::new));
            is_early = !turns.is_empty();
        }
    }

    async fn take_turn(
        &mut self,
        blocks: Vec<ContentBlock>,
        commands: &mut Commands<'_>,
        token: &CancellationToken,
        is_early: bool,
    ) -> Result<StopReason, Error> {
        let cwd = self.cwd.clone();
        let prompt = spawn_blocking(move || Prompt::new(blocks, &cwd)).await;
        // Nothing is awaited between this check and the start of the run, so no cancel is missed.
        if token.is_cancelled() {
            self.updates.say("The prompt was cancelled before it was sent.");
            return Ok(StopReason::Cancelled);
        }
        let prompt = prompt.map_err(Error::into_internal_error)??;
        prompt.warnings.iter().for_each(|warning| self.updates.warn(warning));

        let started = if let Some(command) = commands.parse(&prompt.text) {
            let run = commands.run(command, prompt, &mut self.relay, token).await;
            let Some(run) = run else { return Ok(StopReason::EndTurn) };
            Some(run)
        } else if self.relay.requests.awaits_prompt() && !is_early {
            if !prompt.images.is_empty() {
                self.updates.warn("An answer can have only text. Send the images with a prompt.");
            }
            self.relay.requests.take_prompt(&prompt.into_message().text()).await;
            None
        } else {
            Some(self.open.session.run(prompt.into_message()))
        };
        if started.is_some() {
            self.detach_run();
            self.run = started;
        }
        self.follow_run(token).await
    }

    /// Relays until the run's work is over, or until it can go on only with the next prompt.
    async fn follow_run(&mut self, token: &CancellationToken) -> Result<StopReason, Error> {
        let Self { open, relay, run, .. } = self;
        let session = &open.session;
        relay.awaited_run = run.as_ref().map(Run::id);

        let mut is_cancelled = false;
        let end = loop {
            let needs_prompt = relay.requests.awaits_prompt() && !is_cancelled;
            let finished = async {
                match run.as_mut() {
                    Some(run) => stop_reason(run.await),
                    // The prompt has answered the question of a run that no prompt has started.
                    None => session.idle().map(|()| Ok(StopReason::EndTurn)).await,
                }
            };
            tokio::select! {
                biased;
                () = token.cancelled(), if !is_cancelled => {
                    is_cancelled = true;
                    session.cancel();
                }
                end = finished => break end,
                input = relay.next_input() => relay.handle(input).await,
                () = only_questions_remain(session), if needs_prompt => {
                    return Ok(StopReason::EndTurn);
                }
            }
        };
        self.run = None;
        end
    }

    /// Ends a run other than the turn's own, such as the one that its prompt was queued behind.
    async fn stop_other_run(&mut self) {
        let session = &self.open.session;
        if self.relay.current_run.is_some() {
            session.cancel();
            self.relay.during(session.idle()).await;
            self.relay.catch_up().await;
        }
    }

    /// Lets go of the last run, which dropping it would cancel.
    fn detach_run(&mut self) {
        if let Some(run) = self.run.take() {
            run.detach();
        }
    }

    async fn send_title(&mut self) {
        if !self.has_sent_title
            && let Ok(Some(info)) = self.open.info().await
            && let Some(title) = self.open.runtime.summary(&info).await.ok().and_then(|it| it.title)
        {
            self.has_sent_title = true;
            self.updates
                .send(SessionUpdate::SessionInfoUpdate(SessionInfoUpdate::new().title(title)));
        }
    }
}

/// Waits until the run does nothing but wait for answers. A turn that ended earlier would leave work
/// going on without the editor's stop button.
async fn only_questions_remain(session: &Session) {
    fn is_still(open: &OpenCall) -> bool {
        match open.stage {
            CallStage::Question | CallStage::Queued => true,
            CallStage::Running => !open.calls.is_empty() && open.calls.iter().all(is_still),
            _ => false,
        }
    }
    loop {
        let mut calls = session.open_calls().await.unwrap_or_default();
        calls.retain(|open| open.stage != CallStage::Background && !open.background);
        if calls.iter().all(is_still)
            && flatten(calls).iter().any(|open| open.stage == CallStage::Question)
        {
            return;
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn stop_reason(end: Result<Outcome, haltable::Error>) -> Result<StopReason, Error> {
    match end {
        Ok(Outcome { status: RunStatus::Cancelled, .. }) => Ok(StopReason::Cancelled),
        Ok(Outcome { limit: Some(Limit::OutputTokens | Limit::Tokens | Limit::Cost), .. }) => {
            Ok(StopReason::MaxTokens)
        }
        Ok(Outcome { status: RunStatus::Limit, .. }) => Ok(StopReason::MaxTurnRequests),
        // A halt is no refusal, for which an editor would remove the turn from the conversation.
        Ok(_) => Ok(StopReason::EndTurn),
        Err(haltable::Error::Model(error)) if error.is_policy_block() => Ok(StopReason::Refusal),
        Err(haltable::Error::Refused(reason)) => Err(invalid_params(reason)),
        Err(error) => Err(failure(error)),
    }
}
