//! The tabs of one browser context: the first page, and those that pages have opened.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Weak},
};

use futures::future::join_all;
use haltable::Image;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    connection::CdpConnection,
    context::BrowserContext,
    page::{self, Page},
    proxy::FailureLog,
    read::Awaited,
    upload::UploadCopy,
};
use crate::browser::{
    driver::{Query, Step, StepAction, TabCommand},
    error::{BrowserError, ErrorCode},
    observation::Observation,
    policy::Policy,
};

const MAX_TABS: usize = 8;
const MAX_NOTES: usize = 16;
/// How many uploads keep their copies. A page reads a file only when it sends or shows it.
const MAX_UPLOADS: usize = 16;

pub(super) struct Tabs {
    policy: Policy,
    list: Arc<Mutex<TabList>>,
    current: Arc<Page>,
    /// The highest number of a tab that the model has been told of.
    last_announced: usize,
    notes: Vec<String>,
    uploads: VecDeque<UploadCopy>,
}

#[derive(Default)]
struct TabList {
    /// The pages, oldest first.
    pages: Vec<Arc<Page>>,
    last_number: usize,
    has_overflowed: bool,
}

impl Tabs {
    /// Opens a blank page in `context`, with these cookies.
    pub async fn open(context: &BrowserContext, cookies: &Value) -> Result<Self, BrowserError> {
        context.call("Browser.setDownloadBehavior", json!({"behavior": "deny"})).await?;
        // Cookies are set one by one, so that a rejected one does not lose the others.
        for cookie in cookies.as_array().into_iter().flatten() {
            let _ = context.call("Storage.setCookies", json!({"cookies": [cookie]})).await;
        }

        let policy = context.policy.clone();
        let list = Arc::new(Mutex::new(TabList::default()));
        let listener = listener(Arc::downgrade(&list), policy.clone(), context.failures());
        context.listen_for_pages(listener).await?;

        // The browser reports the new page before it replies.
        context.call("Target.createTarget", json!({"url": "about:blank"})).await?;
        let first = list.lock().pages.first().cloned();
        let current = first.ok_or_else(|| {
            BrowserError::new(ErrorCode::Crashed, "The browser has opened no page.")
        })?;
        // A navigation that starts before the page is known to run can leave it paused for good.
        current.call("Runtime.runIfWaitingForDebugger", json!({})).await?;
        Ok(Self {
            policy,
            list,
            last_announced: current.number,
            current,
            notes: Vec::new(),
            uploads: VecDeque::new(),
        })
    }

    pub fn is_alive(&self) -> bool {
        self.pages().iter().any(|page| page.is_alive())
    }

    pub async fn visit(&mut self, url: &str) -> Result<(), BrowserError> {
        self.remove_closed();
        self.current.attend(self.current.visit(url)).await
    }

    pub async fn read(&mut self, query: &Query) -> Result<Observation, BrowserError> {
        self.announce_new().await;
        self.remove_closed();
        let mut page = self.current.read(query).await?;
        let notes = mem::take(&mut self.notes).into_iter().chain(self.current.take_notes());
        page.notes.splice(..0, notes);
        Ok(page)
    }

    pub async fn screenshot(&mut self) -> Result<Image, BrowserError> {
        self.remove_closed();
        self.current.attend(self.current.screenshot()).await
    }

    pub async fn perform(&mut self, step: &Step) -> Result<(), BrowserError> {
        let page = self.page_for_step().await?;
        match step.action {
            StepAction::Click => page.attend(page.click(&step.selector)).await?,
            StepAction::TextFieldSet => {
                let value = step.value.as_deref().unwrap_or_default();
                page.attend(page.set_field(&step.selector, value)).await?;
            }
        }
        self.follow_popup().await;
        Ok(())
    }

    pub async fn execute(&mut self, command: &TabCommand) -> Result<String, BrowserError> {
        if matches!(
            command,
            TabCommand::ListTabs | TabCommand::SwitchTab(_) | TabCommand::ReadConsole
        ) {
            self.remove_closed();
        }
        let page = self.page_for_step().await?;
        let result = match command {
            TabCommand::ListTabs => return self.describe().await,
            TabCommand::ReadConsole => return Ok(page.console_errors()),
            TabCommand::Scroll { selector, direction } => {
                return page.attend(page.scroll(selector.as_deref(), *direction)).await;
            }
            TabCommand::SwitchTab(number) => self.find(*number).map(|page| self.switch_to(page)),
            TabCommand::CloseTab(number) => self.close(number.unwrap_or(page.number)),
            TabCommand::Hover { selector } => page.attend(page.hover(selector)).await,
            TabCommand::PressKey { key, selector } => {
                page.attend(page.press_key(key, selector.as_deref())).await
            }
            TabCommand::WaitForElement { selector, is_gone, limit } => {
                page.attend(page.wait_for(Awaited::Element(selector), *is_gone, *limit)).await
            }
            TabCommand::WaitForText { text, is_gone, limit } => {
                page.attend(page.wait_for(Awaited::Text(text), *is_gone, *limit)).await
            }
            TabCommand::AnswerDialog { accept, text } => {
                page.unless_endless_dialogs(page.answer_dialog(*accept, text.as_deref())).await
            }
            TabCommand::Upload { selector, files } => {
                let copy = UploadCopy::create(files.clone()).await?;
                let result = page.attend(page.upload(selector, &copy.paths)).await;
                self.uploads.truncate(MAX_UPLOADS - 1);
                self.uploads.push_front(copy);
                result
            }
        };
        result?;
        self.follow_popup().await;
        Ok(String::new())
    }

    /// Returns the current page. Fails if it has closed, since the step was not meant for another.
    async fn page_for_step(&mut self) -> Result<Arc<Page>, BrowserError> {
        self.announce_new().await;
        let meant = self.current.number;
        self.remove_closed();
        if self.current.number != meant {
            let message = format!(
                "Nothing was done, since tab {meant} has closed. Tab {} is now the current one.",
                self.current.number
            );
            return Err(BrowserError::new(ErrorCode::ElementNotFound, message));
        }
        Ok(self.current.clone())
    }

    /// Goes to the tab that a step has opened, as a browser does for a person.
    async fn follow_popup(&mut self) {
        if let Some(opened) = self.announce_new().await
            && !self.current.has_open_dialog()
        {
            self.switch_to(opened);
        }
    }

    /// Notes the tabs that have opened, closes those that cannot be used, and returns the newest.
    async fn announce_new(&mut self) -> Option<Arc<Page>> {
        if mem::take(&mut self.list.lock().has_overflowed) {
            self.note(format!("A popup was closed, because {MAX_TABS} tabs are open."));
        }
        let mut pages = self.pages();
        pages.retain(|page| page.number > self.last_announced);
        self.last_announced = pages.last()?.number;
        join_all(pages.iter().map(|page| page.settle())).await;

        let mut newest = None;
        for page in pages {
            let url = page.place().await.map(|place| place.url).unwrap_or_default();
            // A tab has no URL until its first response has come.
            let is_usable = page.is_alive()
                && page.check_loaded().is_ok()
                && (url.is_empty() || self.policy.check_shown(&url).is_ok());
            if is_usable {
                self.note(format!("Tab {} has opened: {url:.2000}", page.number));
                newest = Some(page);
            } else {
                self.note(format!(
                    "A popup was closed, since it led to no usable page: {url:.2000}"
                ));
                page.close();
                self.list.lock().pages.retain(|other| other.number != page.number);
            }
        }
        newest
    }

    /// Forgets the tabs that have closed or crashed, unless none is left to go on with.
    fn remove_closed(&mut self) {
        let (open, closed): (Vec<_>, Vec<_>) =
            self.pages().into_iter().partition(|page| page.is_alive());
        let Some(newest) = open.last() else { return };

        for page in closed {
            page.close();
            self.list.lock().pages.retain(|other| other.number != page.number);
            self.note(format!("Tab {} has closed.", page.number));
            if page.number == self.current.number {
                self.switch_to(newest.clone());
            }
        }
    }

    fn switch_to(&mut self, page: Arc<Page>) {
        // Tabs may share a process, so a dialog in one that is left would block the others.
        self.current.release_dialogs();
        drop(page.call("Page.bringToFront", json!({})));
        self.note(format!("Tab {} is now the current one.", page.number));
        self.current = page;
    }

    fn close(&mut self, number: usize) -> Result<(), BrowserError> {
        let page = self.find(number)?;
        if self.pages().len() == 1 {
            let message = "The only tab cannot be closed. Visit another page in it.";
            return Err(BrowserError::new(ErrorCode::InvalidRequest, message));
        }
        page.close();
        self.remove_closed();
        Ok(())
    }

    async fn describe(&self) -> Result<String, BrowserError> {
        let mut lines = Vec::new();
        for page in self.pages() {
            let Observation { url, title, .. } = page.place().await?;
            let mark = if page.number == self.current.number { " (current)" } else { "" };
            lines.push(format!("Tab {}{mark}: {title} <{url}>", page.number));
        }
        Ok(lines.join("\n"))
    }

    fn find(&self, number: usize) -> Result<Arc<Page>, BrowserError> {
        self.pages().into_iter().find(|page| page.number == number).ok_or_else(|| {
            let message = format!("There is no tab {number}. `tab_list` shows the open ones.");
            BrowserError::new(ErrorCode::InvalidRequest, message)
        })
    }

    fn pages(&self) -> Vec<Arc<Page>> {
        self.list.lock().pages.clone()
    }

    fn note(&mut self, note: String) {
        if self.notes.len() == MAX_NOTES {
            self.notes.remove(0);
        }
        self.notes.push(note);
    }
}

/// Returns the listener that takes over each new page of a context. It must not keep the pages
/// alive, because the connection drops it while holding the lock that their `drop` needs.
fn listener(
    list: Weak<Mutex<TabList>>,
    policy: Policy,
    failures: FailureLog,
) -> impl Fn(&CdpConnection, &str, &Value) {
    move |connection, _, event| {
        let Some(list) = list.upgrade() else { return page::discard(connection, event) };
        let mut list = list.lock();
        if list.pages.len() >= MAX_TABS {
            list.has_overflowed = true;
            return page::discard(connection, event);
        }
        list.last_number += 1;
        let page =
            Page::attach(list.last_number, connection, event, policy.clone(), failures.clone());
        list.pages.push(Arc::new(page));
    }
}
