//! One open page: its navigation, its dialogs and its notes. Other files add the actions.

use std::{mem, sync::Arc};

use haltable::Image;
use serde_json::{Value, json};
use tokio::sync::watch;
use url::Url;

use super::{
    activity::{PageActivity, wait_until_settled},
    connection::{BROWSER_SESSION, CdpConnection, string_of},
    console::Console,
    dialog::Hold,
    events,
    frame::{Frame, FrameOwner},
    proxy::FailureLog,
};
use crate::browser::{
    error::{BrowserError, ErrorCode},
    observation::Observation,
    policy::Policy,
};

pub(super) struct Page {
    /// The number by which the model knows the page's tab.
    pub number: usize,
    connection: CdpConnection,
    session: String,
    /// The ID of the main frame, which is also the ID of the DevTools target.
    target: String,
    pub activity: watch::Sender<PageActivity>,
    policy: Policy,
    failures: FailureLog,
}

impl Page {
    /// Takes over the page of a `Target.attachedToTarget` event.
    pub fn attach(
        number: usize,
        connection: &CdpConnection,
        event: &Value,
        policy: Policy,
        failures: FailureLog,
    ) -> Self {
        let session = string_of(&event["sessionId"]);
        let target = string_of(&event["targetInfo"]["targetId"]);
        let activity = watch::Sender::new(PageActivity::new(&target, &session));
        events::follow(connection, &session, activity.clone());
        Self { number, connection: connection.clone(), session, target, activity, policy, failures }
    }

    pub fn is_alive(&self) -> bool {
        self.connection.is_listening_to(&self.session)
    }

    /// Sends a command at once, even if the returned future is never awaited.
    pub fn call(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value, BrowserError>> + use<> {
        self.connection.call(&self.session, method, params)
    }

    pub async fn main_frame(&self) -> Result<Arc<Frame>, BrowserError> {
        Frame::open(self.connection.clone(), self.session.clone(), self.target.clone(), None).await
    }

    /// Opens the frame that `element` holds, which is a node of the owner's parent.
    pub async fn inner_frame(
        &self,
        owner: FrameOwner,
        element: &Value,
    ) -> Result<Arc<Frame>, BrowserError> {
        let id = owner.parent.frame_held_by(element).await?;
        let session = self.session_of(&id).unwrap_or_else(|| owner.parent.session.clone());
        Frame::open(self.connection.clone(), session, id, Some(owner)).await
    }

    pub async fn visit(&self, url: &str) -> Result<(), BrowserError> {
        // Discard what is left over from the previous URL.
        self.activity.send_modify(|activity| {
            activity.notes.clear();
            activity.console = Console::default();
            activity.dialogs.hold = Hold::ExceptLeaving;
        });
        self.failures.take_newly_refused();

        let reply = self.unless_dialog(self.call("Page.navigate", json!({"url": url}))).await?;
        let Some(reply) = reply else { return Ok(()) };
        self.settle().await;
        self.check_loaded()?;

        // These failures show no error page: the previous page just stays.
        let reason = match reply["errorText"].as_str() {
            _ if reply["isDownload"] == true => "it is a download, and nothing is downloaded",
            Some("net::ERR_ABORTED") => "it has no content, or leads to something that is no page",
            Some(reason) => reason,
            None => return Ok(()),
        };
        Err(BrowserError::new(ErrorCode::LoadFailed, format!("The URL was not opened: {reason}.")))
    }

    pub async fn screenshot(&self) -> Result<Image, BrowserError> {
        let reply = self.call("Page.captureScreenshot", json!({"format": "png"})).await?;
        let data_url = format!("data:image/png;base64,{}", string_of(&reply["data"]));
        Image::try_from(data_url).map_err(|error| {
            BrowserError::new(ErrorCode::Crashed, format!("No screenshot: {error}."))
        })
    }

    /// Returns the URL and the title without running a script, so that it works beside a dialog.
    pub async fn place(&self) -> Result<Observation, BrowserError> {
        let params = json!({"targetId": self.target});
        let reply = self.connection.call(BROWSER_SESSION, "Target.getTargetInfo", params).await?;
        let info = &reply["targetInfo"];
        let (url, title) = (string_of(&info["url"]), string_of(&info["title"]));
        Ok(Observation { url, title, ..Observation::default() })
    }

    /// Closes the page's tab, without asking the page.
    pub fn close(&self) {
        let params = json!({"targetId": self.target});
        drop(self.connection.call(BROWSER_SESSION, "Target.closeTarget", params));
        events::end(&self.connection, &self.session, &self.activity);
    }

    pub async fn settle(&self) {
        wait_until_settled(&self.activity).await;
    }

    pub fn note(&self, note: String) {
        self.activity.send_modify(|activity| activity.note(note));
    }

    /// Returns the notes on what has happened since the last call, the most pressing first.
    pub fn take_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        self.activity.send_modify(|activity| {
            notes.extend(activity.dialogs.open.as_ref().map(|dialog| dialog.note_while_open()));
            if activity.file_chooser.take().is_some() {
                notes.push("The page asks for a file. Use `upload` on the same element.".into());
            }
            notes.extend(mem::take(&mut activity.notes));
            notes.extend(activity.console.take_note());
        });

        let refused = self.failures.take_newly_refused().join(", ");
        if !refused.is_empty() {
            notes.push(format!("Not allowed to load: {refused}"));
        }
        notes
    }

    pub fn console_errors(&self) -> String {
        let mut errors = String::new();
        self.activity.send_modify(|activity| {
            activity.console.take_note();
            errors = activity.console.list(self.policy.redactor());
        });
        errors
    }

    /// Awaits an action, during which only the dialogs that it [holds](Self::hold_dialogs) stay
    /// open. A dialog that the model has left unanswered gets its default answer first.
    pub async fn attend<T>(
        &self,
        action: impl Future<Output = Result<T, BrowserError>>,
    ) -> Result<T, BrowserError> {
        self.unless_endless_dialogs(async {
            if self.release_dialogs() {
                self.settle().await;
            }
            action.await
        })
        .await
    }

    /// Awaits `work`, but fails if the page keeps it from ending with one dialog after another.
    pub async fn unless_endless_dialogs<T>(
        &self,
        work: impl Future<Output = Result<T, BrowserError>>,
    ) -> Result<T, BrowserError> {
        self.activity.send_modify(|activity| activity.dialogs.count = 0);
        tokio::select! {
            result = work => result,
            () = self.until(|activity| activity.dialogs.are_endless()) => {
                let message = "The page opens dialogs without end, so it was closed.";
                Err(BrowserError::new(ErrorCode::Crashed, message))
            }
        }
    }

    /// Awaits `work`, or returns `None` if a dialog stops the page first.
    pub async fn unless_dialog<T>(
        &self,
        work: impl Future<Output = Result<T, BrowserError>>,
    ) -> Result<Option<T>, BrowserError> {
        tokio::select! {
            biased;
            () = self.until(|activity| activity.dialogs.open.is_some()) => Ok(None),
            result = work => result.map(Some),
        }
    }

    /// Leaves the dialogs that open from now on for the model to answer.
    pub fn hold_dialogs(&self) {
        self.activity.send_modify(|activity| activity.dialogs.hold = Hold::All);
    }

    /// Gives dialogs their default answers from now on, and returns whether one was open.
    pub fn release_dialogs(&self) -> bool {
        self.activity.send_modify(|activity| activity.dialogs.hold = Hold::None);
        self.send_answer(None, None)
    }

    pub fn has_open_dialog(&self) -> bool {
        self.activity.borrow().dialogs.open.is_some()
    }

    /// Answers the open dialog, and leaves the next one open in turn.
    pub async fn answer_dialog(
        &self,
        accept: bool,
        text: Option<&str>,
    ) -> Result<(), BrowserError> {
        if !self.send_answer(Some(accept), text) {
            let message = "No dialog is open. A dialog must be answered right after it has opened.";
            return Err(BrowserError::new(ErrorCode::InvalidRequest, message));
        }
        self.hold_dialogs();
        self.settle().await;
        Ok(())
    }

    pub async fn until(&self, condition: impl FnMut(&PageActivity) -> bool) {
        // This cannot fail, because the page holds the sender.
        let _ = self.activity.subscribe().wait_for(condition).await;
    }

    /// Answers the open dialog, by default if `accept` is `None`, and returns whether there was one.
    fn send_answer(&self, accept: Option<bool>, text: Option<&str>) -> bool {
        self.activity.send_if_modified(|activity| {
            let Some(dialog) = activity.dialogs.open.take() else { return false };
            let accept = accept.unwrap_or(dialog.default_answer());
            let answer = json!({"accept": accept, "promptText": text.unwrap_or(&dialog.proposal)});
            drop(self.call("Page.handleJavaScriptDialog", answer));
            activity.note(dialog.note_on_answer(accept));
            true
        })
    }

    fn session_of(&self, frame: &str) -> Option<String> {
        let activity = self.activity.borrow();
        let found = activity.frame_sessions.iter().rfind(|it| it.frame == frame)?;
        Some(found.session.clone())
    }

    /// Fails with the most specific reason known, if the browser is showing its error page.
    pub fn check_loaded(&self) -> Result<(), BrowserError> {
        let PageActivity { unreachable: Some(url), failure, notes, .. } = &*self.activity.borrow()
        else {
            return Ok(());
        };

        if let Ok(url) = Url::parse(url) {
            self.policy.check_location(&url).map_err(|BrowserError { code, message }| {
                BrowserError::new(code, format!("The page led elsewhere. {message}"))
            })?;
            if let Some(host) = url.host_str()
                && let Some(port) = url.port_or_known_default()
                && let Some(error) = self.failures.error_for(host, port)
            {
                return Err(error);
            }
        }

        let message = format!("{url:.200} did not load ({failure}). {}", notes.join(" "));
        Err(BrowserError::new(ErrorCode::LoadFailed, message.trim_end()))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        events::end(&self.connection, &self.session, &self.activity);
    }
}

/// Closes the page of a `Target.attachedToTarget` event that no tab will take over.
pub(super) fn discard(connection: &CdpConnection, event: &Value) {
    // The page that has opened it is stopped for as long as this one waits.
    let session = string_of(&event["sessionId"]);
    drop(connection.call(&session, "Runtime.runIfWaitingForDebugger", json!({})));
    let params = json!({"targetId": event["targetInfo"]["targetId"]});
    drop(connection.call(BROWSER_SESSION, "Target.closeTarget", params));
}
