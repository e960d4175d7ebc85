//! Finds the element of a step, and operates it with the mouse as a person would.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{frame::Frame, page::Page, read::POLL_INTERVAL};
use crate::browser::{
    driver::Direction,
    error::{BrowserError, ErrorCode},
};

/// How long a step waits for its element to appear and become usable.
const ELEMENT_TIMEOUT: Duration = Duration::from_secs(3);

type Point = (f64, f64);

/// What a step needs of its element.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Present,
    Visible,
    Enabled,
}

/// How an element is activated.
enum Activation {
    Click(Point),
    Submit,
    /// It is a file field, which takes its files without a click.
    FileField,
}

impl Page {
    pub async fn click(&self, selector: &str) -> Result<(), BrowserError> {
        let (frame, activation) = self.retry(|| self.prepare_click(selector)).await?;
        match activation {
            Activation::Click(point) => self.conclude(self.press_mouse(point)).await?,
            _ => self.conclude(frame.run(json!({"task": "submit"}))).await?,
        }

        // The read that follows a step finds the invalid fields of only the main frame.
        if frame.owner.is_some() {
            let notes = frame.run::<Vec<String>>(json!({"task": "validation_notes"}));
            for note in self.unless_dialog(notes).await.ok().flatten().unwrap_or_default() {
                self.note(note);
            }
        }
        Ok(())
    }

    pub async fn hover(&self, selector: &str) -> Result<(), BrowserError> {
        let attempt = || async { self.point_at(&self.find(selector, Need::Visible).await?).await };
        self.retry(attempt).await?;
        self.settle().await;
        Ok(())
    }

    /// Scrolls, and says which part is then in view.
    pub async fn scroll(
        &self,
        selector: Option<&str>,
        direction: Option<Direction>,
    ) -> Result<String, BrowserError> {
        let direction = direction.or(selector.is_none().then_some(Direction::Down));
        let request =
            json!({"task": "scroll", "direction": direction, "has_target": selector.is_some()});
        let attempt = || async {
            let frame = match selector {
                Some(selector) => self.find(selector, Need::Visible).await?,
                None => self.main_frame().await?,
            };
            frame.run::<String>(request.clone()).await
        };
        let position = self.retry(attempt).await?;
        self.settle().await;
        Ok(position)
    }

    /// Gives local files to a file field, or to the chooser that a click on the element opens.
    pub async fn upload(&self, selector: &str, paths: &[String]) -> Result<(), BrowserError> {
        let (frame, activation) = self.retry(|| self.prepare_upload(selector, paths.len())).await?;
        let field = match activation {
            Activation::Click(point) => self.open_file_chooser(point, paths.len()).await?,
            _ => frame.nodes("file_field", Vec::new()).await?.pop().unwrap_or_default(),
        };
        let params = json!({"files": paths, "backendNodeId": field["backendNodeId"]});
        self.conclude(async { frame.call("DOM.setFileInputFiles", params).await.map(drop) }).await
    }

    /// Repeats an attempt that changes nothing, until it succeeds or the element's time is up.
    pub async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, BrowserError>
    where
        F: Future<Output = Result<T, BrowserError>>,
    {
        let started_at = Instant::now();
        // A page that is slow to answer can use up the time in one attempt, which proves little.
        let mut is_first = true;
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if !self.is_alive() || (!is_first && started_at.elapsed() >= ELEMENT_TIMEOUT) {
                self.check_loaded()?;
                return Err(error);
            }
            is_first = false;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Sends the event that completes a step, and waits until the page settles or opens a dialog.
    pub async fn conclude(
        &self,
        event: impl Future<Output = Result<(), BrowserError>>,
    ) -> Result<(), BrowserError> {
        self.hold_dialogs();
        // The event is sent when it is first polled, which a dialog must not prevent.
        tokio::select! {
            biased;
            // A popup that the event closes gives no reply to it.
            sent = event => if self.is_alive() { sent? },
            () = self.until(|activity| activity.dialogs.open.is_some()) => {}
        }
        self.settle().await;
        Ok(())
    }

    /// Returns the frame of the one element that `selector` matches. The frame's tasks then work on
    /// that element.
    pub async fn find(&self, selector: &str, need: Need) -> Result<Arc<Frame>, BrowserError> {
        let found = self.find_targets(selector).await?;
        let elements = &found.page.elements;
        let name = format!("`{selector:.200}`");
        let unusable = |state: &str| {
            Err(BrowserError::new(ErrorCode::ElementUnusable, format!("{name} is {state}.")))
        };

        let Some(frame) = found.frame else {
            let message = format!("Nothing fits {name}. Inspect the page for a selector.");
            return Err(BrowserError::new(ErrorCode::ElementNotFound, message));
        };
        let mut visible = elements.iter().filter(|element| !element.state.contains("hidden"));
        if found.matches > 1 {
            let examples: Vec<_> = visible.take(3).map(|element| &*element.selector).collect();
            let (count, examples) = (found.matches, examples.join("  "));
            let message = format!("{count} elements fit {name}. Pick one, such as: {examples}");
            return Err(BrowserError::new(ErrorCode::ElementNotFound, message));
        }
        match visible.next() {
            None if need != Need::Present || elements.len() > 1 => return unusable("not visible"),
            Some(element) if need != Need::Visible && element.state.contains("disabled") => {
                return unusable("disabled");
            }
            _ => {}
        }
        self.activity.send_modify(|activity| activity.use_frame(&frame.id));
        Ok(frame)
    }

    async fn prepare_click(
        &self,
        selector: &str,
    ) -> Result<(Arc<Frame>, Activation), BrowserError> {
        let frame = self.find(selector, Need::Enabled).await?;
        if frame.run::<bool>(json!({"task": "is_form"})).await? {
            return Ok((frame, Activation::Submit));
        }
        let point = self.point_at(&frame).await?;
        Ok((frame, Activation::Click(point)))
    }

    async fn prepare_upload(
        &self,
        selector: &str,
        count: usize,
    ) -> Result<(Arc<Frame>, Activation), BrowserError> {
        let frame = self.find(selector, Need::Present).await?;
        if frame.run::<bool>(json!({"task": "is_file_field", "count": count})).await? {
            return Ok((frame, Activation::FileField));
        }
        let point = self.point_at(&frame).await?;
        Ok((frame, Activation::Click(point)))
    }

    /// Clicks, and returns the event with which the page then asks for files.
    async fn open_file_chooser(&self, point: Point, count: usize) -> Result<Value, BrowserError> {
        self.activity.send_modify(|activity| activity.file_chooser = None);
        self.press_mouse(point).await?;
        let _ = timeout(ELEMENT_TIMEOUT, self.until(|it| it.file_chooser.is_some())).await;

        let mut chooser = None;
        self.activity.send_modify(|activity| chooser = activity.file_chooser.take());
        let problem = match chooser {
            Some(chooser) if count > 1 && chooser["mode"] != "selectMultiple" => "only one file",
            Some(chooser) if chooser["backendNodeId"].is_number() => return Ok(chooser),
            _ => "no file",
        };
        let message = format!("The element was clicked, but the page asked for {problem}.");
        Err(BrowserError::new(ErrorCode::UploadRefused, message))
    }

    /// Moves the mouse onto the frame's element, and returns that point of the window.
    async fn point_at(&self, frame: &Arc<Frame>) -> Result<Point, BrowserError> {
        let mut point: Point = frame.run(json!({"task": "aim"})).await?;
        let mut inner = frame;
        while let Some(owner) = &inner.owner {
            let request = json!({"task": "leave_frame", "index": owner.index, "point": point});
            point = owner.parent.run(request).await?;
            inner = &owner.parent;
        }
        let event = json!({"type": "mouseMoved", "x": point.0, "y": point.1});
        self.call("Input.dispatchMouseEvent", event).await?;

        // The browser picks the frame for an event by what it has last drawn, which lags behind.
        if frame.owner.is_some() && !frame.run::<bool>(json!({"task": "is_hovered"})).await? {
            let message = "The mouse does not reach the element in its frame.";
            return Err(BrowserError::new(ErrorCode::ElementUnusable, message));
        }
        Ok(point)
    }

    async fn press_mouse(&self, (x, y): Point) -> Result<(), BrowserError> {
        let events = ["mousePressed", "mouseReleased"]
            .map(|kind| json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}));
        self.send_both("Input.dispatchMouseEvent", events).await
    }

    /// Sends a press and its release together, so that no interruption leaves anything held down.
    pub async fn send_both(&self, method: &str, events: [Value; 2]) -> Result<(), BrowserError> {
        let [press, release] = events.map(|event| self.call(method, event));
        press.await?;
        release.await.map(drop)
    }
}
