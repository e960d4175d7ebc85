//! Follows a session until the request's run ends, or can do nothing without the front end.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, future::OptionFuture, stream};
use haltable::{Event, EventKind, Limit, RunId, RunStatus, store::SessionInfo};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    history::read_events,
    output::{OutputKind, RunOutcome},
    translator::{BETWEEN_REPLIES, Translator},
    waits::Waits,
};
use crate::host::{
    backend::EventStream, error::ApiError, session_host::SessionHost, text_stream::ends_reply,
    user::User,
};

/// How AG-UI's run ends.
pub enum Ending {
    Finished { outcome: RunOutcome, result: Value, metadata: Value },
    Error { message: String, code: &'static str },
}

pub struct Follower {
    host: Arc<SessionHost>,
    user: User,
    info: SessionInfo,
    pub translator: Translator,
    events: EventStream,
    /// The run whose end is the stream's, or `None` if the thread has had no run.
    run: Option<RunId>,
    /// The journal's cursor after the last stored event that has been translated.
    cursor: u64,
    gaps: Gaps,
    /// Finds out whether the run is blocked. It has a task, because it holds the user's read lock.
    check: Option<AbortOnDropHandle<Result<Option<Waits>, ApiError>>>,
}

/// The replies that the deltas do not bring in full. Each is read from the journal when it ends.
#[derive(Default)]
pub struct Gaps {
    /// The runs that may have been in the middle of a reply when the subscription began.
    joined_late: HashSet<RunId>,
    /// Whether deltas have been dropped. The notice does not say which, so none is used after it.
    has_lagged: bool,
    /// The journal's cursor before the current reply of each run.
    reply_starts: HashMap<RunId, u64>,
}

impl Gaps {
    pub fn new(past_events: &[(Event, u64)], joined_late: HashSet<RunId>) -> Self {
        let boundaries = past_events.iter().filter(|(event, _)| ends_reply(event));
        let reply_starts = boundaries.filter_map(|(event, cursor)| Some((event.run?, *cursor)));
        Self { joined_late, has_lagged: false, reply_starts: reply_starts.collect() }
    }

    fn affect(&self, run: RunId) -> bool {
        self.has_lagged || self.joined_late.contains(&run)
    }
}

/// A subscription, and what was known when it began.
pub struct Start {
    pub events: EventStream,
    pub cursor: u64,
    pub gaps: Gaps,
    pub run: Option<RunId>,
}

impl Follower {
    pub fn new(
        host: Arc<SessionHost>,
        user: User,
        info: SessionInfo,
        translator: Translator,
        Start { events, cursor, gaps, run }: Start,
    ) -> Self {
        let mut follower =
            Self { host, user, info, translator, events, run, cursor, gaps, check: None };
        follower.restart_check();
        follower
    }

    /// Takes one step, which may write events. Returns the ending once there is one.
    pub async fn advance(&mut self) -> Option<Ending> {
        if self.run.is_none_or(|run| self.translator.writer.progress.is_over(run)) {
            return Some(self.ending_of_run());
        }

        let result = tokio::select! {
            Some(checked) = OptionFuture::from(self.check.as_mut()) => {
                self.check = None;
                match checked {
                    Ok(Ok(Some(waits))) => return Some(self.suspend(waits).await),
                    Ok(result) => result.map(drop),
                    Err(_) => Err(ApiError::session_unreadable()),
                }
            }
            next = self.events.next() => match next {
                Some((event, cursor)) => self.on_event(&event, cursor).await,
                None => return Some(self.broken_off("the session's events have ended")),
            },
        };
        result.err().map(|error| self.broken_off(&error.to_string()))
    }

    async fn on_event(&mut self, event: &Event, cursor: u64) -> Result<(), ApiError> {
        self.gaps.has_lagged |= matches!(event.kind, EventKind::Lagged { .. });
        if let Some(run) = event.run
            && self.translator.writer.progress.is_in_foreground(event)
            && !(matches!(event.kind, EventKind::TextDelta { .. }) && self.gaps.affect(run))
        {
            let text = if ends_reply(event) { self.end_reply(run, cursor).await? } else { None };
            self.translator.translate(event, cursor, text.as_deref());
        }

        // Only stored events have a time, and only they can change what the run waits for.
        if event.time.is_some() {
            self.cursor = cursor;
            self.restart_check();
        }
        Ok(())
    }

    /// Notes that a run's reply has ended, and reads its text if the deltas have not brought it.
    async fn end_reply(&mut self, run: RunId, cursor: u64) -> Result<Option<String>, ApiError> {
        let start = self.gaps.reply_starts.insert(run, cursor);
        let has_gap = self.gaps.affect(run);
        self.gaps.joined_late.remove(&run);
        let Some(start) = start.filter(|_| has_gap) else { return Ok(None) };

        let events = read_events(&self.host, &self.user, &self.info, start..cursor).await?;
        let texts = events.into_iter().filter_map(|(event, _)| match event.kind {
            EventKind::TextDelta { text, .. } if event.run == Some(run) => Some(text),
            _ => None,
        });
        Ok(Some(texts.collect::<Vec<_>>().join(BETWEEN_REPLIES)))
    }

    fn restart_check(&mut self) {
        self.check = self.translator.has_waits().then(|| {
            let (host, user, info) = (self.host.clone(), self.user.clone(), self.info.clone());
            AbortOnDropHandle::new(tokio::spawn(blocking_waits(host, user, info, self.cursor)))
        });
    }

    async fn suspend(&mut self, waits: Waits) -> Ending {
        // A subscription that is left in mid-read would keep the user's read lock.
        self.events = stream::empty().boxed();
        let progress = &self.translator.writer.progress;
        let interrupts = waits.interrupts(&self.host, &self.info, progress).await;
        let outcome = self.translator.suspend(&waits, interrupts);
        Ending::Finished { outcome, result: Value::Null, metadata: Value::Null }
    }

    fn ending_of_run(&mut self) -> Ending {
        let writer = &mut self.translator.writer;
        writer.close_all(&[]);
        let Some(run) = self.run else { return Ending::success(Value::Null) };
        let cancelled = |metadata| Ending::Finished {
            outcome: RunOutcome::Cancelled,
            result: Value::Null,
            metadata,
        };
        // A prompt that was dropped from the queue has no outcome.
        let Some(outcome) = writer.progress.outcome(run) else { return cancelled(Value::Null) };

        let message = outcome.text.clone();
        match outcome.status {
            RunStatus::Completed => Ending::success(outcome.data.clone()),
            RunStatus::Cancelled => cancelled(Value::Null),
            RunStatus::Halted => cancelled(json!({"halted": message})),
            RunStatus::Limit if outcome.limit == Some(Limit::OutputTokens) => {
                let message = "The model's limit on output tokens has cut its answer off.".into();
                Ending::Error { message, code: "limit" }
            }
            RunStatus::Limit => Ending::Error { message, code: "limit" },
            _ => Ending::Error { message, code: "failed" },
        }
    }

    /// Ends a stream that cannot follow its run any further. The run itself goes on.
    fn broken_off(&mut self, cause: &str) -> Ending {
        self.translator.writer.close_all(&[]);
        let (cause, code) = if self.host.draining.is_cancelled() {
            ("the service is stopping", "draining")
        } else {
            (cause, "stream_lost")
        };
        let message = format!("The run cannot be followed: {cause}. Send the request again.");
        Ending::Error { message, code }
    }
}

impl Ending {
    pub fn success(result: Value) -> Self {
        let outcome = RunOutcome::Success { pending_tool_call_ids: Vec::new() };
        Self::Finished { outcome, result, metadata: Value::Null }
    }

    pub fn into_event(self, thread_id: String, run_id: String) -> OutputKind {
        match self {
            Self::Finished { outcome, result, metadata } => {
                OutputKind::RunFinished { thread_id, run_id, outcome, result, metadata }
            }
            Self::Error { message, code } => OutputKind::RunError { message, code },
        }
    }
}

/// Returns the waits that block the session's run, unless it has events after `cursor`.
async fn blocking_waits(
    host: Arc<SessionHost>,
    user: User,
    info: SessionInfo,
    cursor: u64,
) -> Result<Option<Waits>, ApiError> {
    let snapshot = host.snapshot(&user.name, &info).await?;
    let waits = Waits::among(snapshot.open_calls());
    if !waits.block_the_run {
        return Ok(None);
    }
    let unseen = read_events(&host, &user, &info, cursor..snapshot.cursor()).await?;
    Ok(unseen.iter().all(|(event, _)| event.time.is_none()).then_some(waits))
}
