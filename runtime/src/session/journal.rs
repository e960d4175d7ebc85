//! Writes a session's entries in order, and holds its effects back until they are written.

use std::{
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use super::feed::Feed;
use crate::{
    entry::Entry,
    error::StoreError,
    event::{Event, EventKind},
    machine::{Effect, Step},
    outcome::RunStatus,
};

pub(super) struct Journal {
    feed: Arc<Feed>,
    epoch: Option<u64>,
    position: u64,
    /// All that was decided while a write was under way. It goes out as one.
    waiting: Step,
    writing: bool,
    failure: Option<StoreError>,
}

/// A write that is over.
pub(super) struct Written {
    step: Step,
    epoch: Result<u64, StoreError>,
}

impl Journal {
    pub fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            epoch: None,
            position: 0,
            waiting: Step::default(),
            writing: false,
            failure: None,
        }
    }

    /// After a failed write nothing more is written, as the journal would have a gap.
    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.as_ref()
    }

    pub fn is_idle(&self) -> bool {
        !self.writing && self.waiting.entries.is_empty() && self.waiting.effects.is_empty()
    }

    pub fn push(&mut self, mut step: Step) {
        self.waiting.entries.append(&mut step.entries);
        self.waiting.effects.append(&mut step.effects);
    }

    /// Writes what is waiting. A store that answers at once costs no task; otherwise `later` is
    /// given the outcome, to be passed to [`written`](Self::written).
    pub fn flush<F>(&mut self, later: impl FnOnce() -> F) -> Option<Vec<Effect>>
    where
        F: FnOnce(Written) + Send + 'static,
    {
        if self.writing || self.is_idle() {
            return None;
        }
        let step = mem::take(&mut self.waiting);
        if step.entries.is_empty() || self.failure.is_some() {
            self.announce_unwritten(&step.entries);
            return Some(step.effects);
        }
        let (feed, epoch, position) = (self.feed.clone(), self.epoch, self.position);
        let mut write = Box::pin(async move {
            let epoch = append(&feed, epoch, position, &step.entries).await;
            Written { step, epoch }
        });
        self.writing = true;
        if let Poll::Ready(written) = write.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(self.written(written));
        }
        let later = later();
        tokio::spawn(async move { later(write.await) });
        None
    }

    /// Announces the entries, and gives the effects that waited for them.
    pub fn written(&mut self, Written { step, epoch }: Written) -> Vec<Effect> {
        self.writing = false;
        match epoch {
            Ok(epoch) => {
                self.epoch = Some(epoch);
                self.position += step.entries.len() as u64;
                self.feed.advance(self.position);
            }
            Err(error) => {
                self.failure = Some(error);
                self.announce_unwritten(&step.entries);
            }
        }
        step.effects
    }

    /// Subscribers still hear how each call ended, and that the run has failed.
    fn announce_unwritten(&self, entries: &[Entry]) {
        let Some(failure) = &self.failure else { return };
        for mut event in entries.iter().filter_map(|entry| Event::project(self.feed.session, entry))
        {
            if let EventKind::RunFinished(outcome) = &mut event.kind {
                (outcome.status, outcome.text) = (RunStatus::Failed, failure.to_string());
            }
            self.feed.send(event);
        }
    }
}

async fn append(
    feed: &Feed,
    epoch: Option<u64>,
    position: u64,
    entries: &[Entry],
) -> Result<u64, StoreError> {
    let epoch = match epoch {
        Some(epoch) => epoch,
        None => feed.store.claim(feed.session).await?,
    };
    feed.store.append(feed.session, epoch, position, entries).await.map(|()| epoch)
}
