//! Reads a page: asks each of its frames, and joins their answers in page order.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    frame::{Frame, FrameOwner},
    page::Page,
};
use crate::browser::{
    driver::Query,
    error::{BrowserError, ErrorCode},
    observation::Observation,
};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Reading is retried, because each navigation destroys the script's execution context.
const MAX_READ_ATTEMPTS: usize = 5;
const MAX_FRAMES: usize = 50;
/// Marks the place of a frame's text in the text of its parent.
const FRAME_MARKER: char = '\u{2}';

/// What the script has found in one document.
#[derive(Deserialize)]
struct Answer {
    page: Observation,
    matches: usize,
    frames: Vec<InnerFrame>,
}

/// A frame in which the query goes on.
#[derive(Deserialize)]
struct InnerFrame {
    /// The selector of the frame's element.
    frame: String,
    /// What is left of the query's selector.
    selector: Option<String>,
    /// Where the frame's elements belong among those of its parent.
    position: Option<usize>,
}

/// What a query has found in a frame and in the frames inside it.
#[derive(Default)]
pub(super) struct Findings {
    pub page: Observation,
    pub matches: usize,
    /// The frame of the first match or, if none counts as one, of the first element.
    pub frame: Option<Arc<Frame>>,
}

/// What a wait looks for.
#[derive(Clone, Copy)]
pub(super) enum Awaited<'a> {
    Element(&'a str),
    Text(&'a str),
}

impl Page {
    /// Reads the page. Only [`Query::Place`] leaves a dialog open, because it needs no script.
    pub async fn read(&self, query: &Query) -> Result<Observation, BrowserError> {
        if *query != Query::Place {
            return self.attend(self.observe(query)).await;
        }
        match self.unless_endless_dialogs(self.unless_dialog(self.observe(query))).await? {
            Some(page) => Ok(page),
            None => self.place().await,
        }
    }

    /// Waits until something is visible, or with `is_gone` until it is not. A dialog ends the wait.
    pub async fn wait_for(
        &self,
        awaited: Awaited<'_>,
        is_gone: bool,
        limit: Duration,
    ) -> Result<(), BrowserError> {
        let started_at = Instant::now();
        let poll = async {
            loop {
                match self.shows(awaited).await {
                    Ok(is_shown) if is_shown != is_gone => return Ok(()),
                    // The page may be in the middle of a navigation.
                    Err(error) if !error.is_interruption() || !self.is_alive() => {
                        return Err(error);
                    }
                    _ if started_at.elapsed() >= limit => break,
                    _ => sleep(POLL_INTERVAL).await,
                }
            }
            let (Awaited::Element(name) | Awaited::Text(name)) = awaited;
            let state = if is_gone { "still" } else { "not" };
            let message = format!("After {limit:?}, `{name:.200}` is {state} visible.");
            Err(BrowserError::new(ErrorCode::WaitExpired, message))
        };
        self.hold_dialogs();
        self.unless_dialog(poll).await.map(drop)
    }

    /// Finds the elements that a step's selector matches. Each frame remembers its first.
    pub async fn find_targets(&self, selector: &str) -> Result<Findings, BrowserError> {
        self.search(json!({"query": "target", "selector": selector})).await
    }

    async fn shows(&self, awaited: Awaited<'_>) -> Result<bool, BrowserError> {
        let plain =
            |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        Ok(match awaited {
            Awaited::Element(selector) => self.find_targets(selector).await?.matches > 0,
            Awaited::Text(text) => {
                let found = self.search(json!({"query": "visible_text"})).await?;
                plain(&found.page.text).contains(&plain(text))
            }
        })
    }

    async fn observe(&self, query: &Query) -> Result<Observation, BrowserError> {
        let mut result = self.search(json!(query)).await;
        for _ in 1..MAX_READ_ATTEMPTS {
            if result.as_ref().is_err_and(BrowserError::is_interruption) && self.is_alive() {
                self.settle().await;
                result = self.search(json!(query)).await;
            }
        }
        self.check_loaded()?;

        let Findings { mut page, matches, .. } = result?;
        if matches != 1 && matches!(query, Query::Text { .. } | Query::Selector { .. }) {
            page.notes.push(format!("{matches} elements were found."));
        }
        Ok(page)
    }

    async fn search(&self, request: Value) -> Result<Findings, BrowserError> {
        let entered = AtomicUsize::new(0);
        self.search_frame(self.main_frame().await?, request, &entered).await
    }

    /// `entered` counts the inner frames of the whole search.
    fn search_frame<'a>(
        &'a self,
        frame: Arc<Frame>,
        request: Value,
        entered: &'a AtomicUsize,
    ) -> BoxFuture<'a, Result<Findings, BrowserError>> {
        async move {
            if request["query"] != "place" && request["query"] != "html" {
                frame.reveal_closed_roots().await?;
            }
            let Answer { page, matches, mut frames } = frame.run(request.clone()).await?;
            let own_frame = (!page.elements.is_empty()).then(|| frame.clone());
            let mut findings = Findings { page, matches, frame: own_frame };
            if frames.is_empty() {
                return Ok(findings);
            }

            let room =
                MAX_FRAMES.saturating_sub(entered.fetch_add(frames.len(), Ordering::Relaxed));
            findings.page.is_cut |= frames.len() > room;
            frames.truncate(room);

            let elements = frame.nodes("frames", Vec::new()).await?;
            let mut searches = Vec::new();
            for (index, (inner, element)) in frames.iter().zip(elements).enumerate() {
                let owner =
                    FrameOwner { parent: frame.clone(), index, selector: inner.frame.clone() };
                let mut request = request.clone();
                request["selector"] = json!(inner.selector);
                searches.push(self.search_inner_frame(owner, element, request, entered));
            }
            let inner = join_all(searches).await.into_iter().collect::<Result<_, _>>()?;
            findings.insert(&frames, inner);
            Ok(findings)
        }
        .boxed()
    }

    /// A frame that hangs, has crashed or is navigating gets a note, and the rest is still read.
    async fn search_inner_frame(
        &self,
        owner: FrameOwner,
        element: Value,
        request: Value,
        entered: &AtomicUsize,
    ) -> Result<Findings, BrowserError> {
        let note = format!("The frame `{}` could not be read.", owner.selector);
        let result = match self.inner_frame(owner, &element).await {
            Ok(frame) => self.search_frame(frame, request, entered).await,
            Err(error) => Err(error),
        };
        if result.as_ref().is_err_and(BrowserError::is_interruption) {
            let page = Observation { notes: vec![note], ..Observation::default() };
            return Ok(Findings { page, ..Findings::default() });
        }
        result
    }
}

impl Findings {
    /// Puts what was found in each of `frames` in its place.
    fn insert(&mut self, frames: &[InnerFrame], mut inner: Vec<Self>) {
        let texts = inner.iter_mut().map(|found| mem::take(&mut found.page.text));
        self.page.text = join_texts(&self.page.text, texts);

        let elements = &mut self.page.elements;
        let end = elements.len();
        for (frame, found) in frames.iter().zip(&mut inner).rev() {
            let position = frame.position.unwrap_or(end).min(end);
            elements.splice(position..position, mem::take(&mut found.page.elements));
        }

        for found in inner {
            if self.frame.is_none() || (self.matches == 0 && found.matches > 0) {
                self.frame = found.frame;
            }
            self.matches += found.matches;
            self.page.notes.extend(found.page.notes);
            self.page.is_cut |= found.page.is_cut;
        }
    }
}

/// Replaces the markers in `outer` with the texts of its frames. Those without a marker come last.
fn join_texts(outer: &str, mut inner: impl Iterator<Item = String>) -> String {
    let mut parts = outer.split(FRAME_MARKER);
    let mut joined = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let text = inner.next().unwrap_or_default();
        joined += &text;
        joined += part.strip_prefix('\n').filter(|_| text.is_empty()).unwrap_or(part);
    }
    for text in inner.filter(|text| !text.is_empty()) {
        joined += if joined.is_empty() { "" } else { "\n\n" };
        joined += &text;
    }
    joined.trim_end().into()
}
