//! Follows a page's DevTools events, to tell when it has settled and what went wrong.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde_json::Value;
use tokio::{sync::watch, time::timeout};

use super::{console::Console, dialog::Dialogs};

/// A page has settled once it has loaded, and has made no request for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
/// A page that has not settled after this long is read as it is.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// A document that is still being parsed gets another timeout for each MiB, up to this many in all.
const MAX_ROUNDS: u64 = 6;
const MAX_REQUESTS: usize = 1000;
const MAX_NOTES: usize = 8;

#[derive(Default)]
pub(super) struct PageActivity {
    main_frame: String,
    main_session: String,
    /// The frame of the last step. The page waits for it too, but not for frames such as adverts.
    used_frame: String,
    /// The IDs of those two frames, while they are loading.
    loading: HashSet<String>,
    /// The main document, until it has been parsed.
    parsing: Option<PendingDocument>,
    /// The unfinished requests that the page must wait for, each with the ID of its frame.
    requests: HashMap<String, String>,
    /// The URL that failed to load, if the browser is showing its error page.
    pub unreachable: Option<String>,
    /// Chromium's error text for the last document that failed to load.
    pub failure: String,
    /// Notes for the next observation of the page.
    pub notes: Vec<String>,
    pub dialogs: Dialogs,
    pub console: Console,
    /// The event with which the page has last asked for a file.
    pub file_chooser: Option<Value>,
    pub frame_sessions: Vec<FrameSession>,
}

/// The DevTools session of a frame that runs in another process than its parent.
pub(super) struct FrameSession {
    pub frame: String,
    pub session: String,
    pub parent_session: String,
}

struct PendingDocument {
    request_id: String,
    received_bytes: u64,
}

impl PageActivity {
    pub fn new(main_frame: &str, main_session: &str) -> Self {
        Self { main_frame: main_frame.into(), main_session: main_session.into(), ..Self::default() }
    }

    /// Records an event, and returns whether it counts as activity, which restarts the quiet
    /// period.
    pub fn record_event(&mut self, method: &str, event: &Value) -> bool {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let frame = event["frameId"].as_str().unwrap_or_else(|| text("/frame/id"));
        let is_main = frame == self.main_frame;
        let is_awaited = is_main || (frame == self.used_frame && !frame.is_empty());
        let is_document = text("/type") == "Document";

        match method {
            "Page.frameStartedLoading" if is_awaited => _ = self.loading.insert(frame.into()),
            // A new tab may have started to load before its events were turned on.
            "Network.requestWillBeSent" if is_main && is_document => {
                self.loading.insert(frame.into());
            }
            "Page.frameStoppedLoading" => return self.loading.remove(frame),
            "Page.frameDetached" if is_awaited => self.stop_awaiting(frame),
            "Page.domContentEventFired" => self.parsing = None,
            "Network.dataReceived" => {
                if let Some(document) = &mut self.parsing
                    && document.request_id == text("/requestId")
                {
                    document.received_bytes += event["dataLength"].as_u64().unwrap_or(0);
                }
                return false;
            }
            "Page.frameNavigated" if is_main => {
                self.use_frame("");
                self.requests.clear();
                let request_id = text("/frame/loaderId").into();
                self.parsing = Some(PendingDocument { request_id, received_bytes: 0 });
                self.unreachable = event["frame"]["unreachableUrl"].as_str().map(String::from);
            }
            "Page.frameNavigated" if is_awaited => self.requests.retain(|_, owner| owner != frame),
            // Other requests are not tracked. Either the page's load already waits for them, or
            // their end is reported to another session, or never.
            "Network.requestWillBeSent"
                if is_awaited && matches!(text("/type"), "Fetch" | "XHR" | "Script") =>
            {
                if self.requests.len() < MAX_REQUESTS && !text("/loaderId").is_empty() {
                    self.requests.insert(text("/requestId").into(), frame.into());
                }
            }
            "Network.loadingFailed" if is_document => self.failure = text("/errorText").into(),
            "Network.loadingFinished" | "Network.loadingFailed" => {
                return self.requests.remove(text("/requestId")).is_some();
            }
            "Network.responseReceived" if is_main && is_document => {
                if let Some(status @ 400..) = event["response"]["status"].as_u64() {
                    self.note(format!("The server answered with HTTP status {status}."));
                }
            }
            // A person may have answered it in the window.
            "Page.javascriptDialogClosed" => return self.dialogs.open.take().is_some(),
            "Page.fileChooserOpened" => self.file_chooser = Some(event.clone()),
            "Page.downloadWillBegin" => self.note("A download was refused.".into()),
            _ => {
                self.console.record_event(method, event);
                return false;
            }
        }
        true
    }

    pub fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Makes the page wait for this frame, in place of the frame of the step before.
    pub fn use_frame(&mut self, frame: &str) {
        let previous = std::mem::replace(&mut self.used_frame, frame.into());
        if previous != self.main_frame {
            self.stop_awaiting(&previous);
        }
    }

    /// Stops waiting for the frame of a session that has ended, and returns whether it was awaited.
    pub fn forget_session(&mut self, session: &str) -> bool {
        if session == self.main_session {
            self.loading.clear();
            self.requests.clear();
            self.dialogs.open = None;
            return true;
        }
        let Some(index) = self.frame_sessions.iter().position(|it| it.session == session) else {
            return false;
        };
        let frame = self.frame_sessions.swap_remove(index).frame;
        self.stop_awaiting(&frame);
        frame == self.used_frame
    }

    fn stop_awaiting(&mut self, frame: &str) {
        self.loading.remove(frame);
        self.requests.retain(|_, owner| owner != frame);
    }

    /// Whether there is nothing to wait for. An open dialog stops the page until it is answered.
    fn is_idle(&self) -> bool {
        self.dialogs.open.is_some() || (self.loading.is_empty() && self.requests.is_empty())
    }

    /// Whether a document of at least `bytes` is still being parsed.
    fn is_parsing_at_least(&self, bytes: u64) -> bool {
        self.parsing.as_ref().is_some_and(|document| document.received_bytes >= bytes)
    }
}

/// Waits until the page has settled. If that takes too long, it adds a note and returns anyway.
pub(super) async fn wait_until_settled(activity: &watch::Sender<PageActivity>) {
    let mut changes = activity.subscribe();
    let mut quiet = std::pin::pin!(async {
        while changes.wait_for(PageActivity::is_idle).await.is_ok()
            && timeout(QUIET_PERIOD, changes.changed()).await.is_ok()
        {}
    });

    for round in 1..=MAX_ROUNDS {
        if timeout(SETTLE_TIMEOUT, &mut quiet).await.is_ok() {
            return;
        }
        if !activity.borrow().is_parsing_at_least(round << 20) {
            break;
        }
    }
    activity.send_modify(|activity| activity.note("The page is still loading.".into()));
}
