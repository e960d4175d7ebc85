//! The traits that a browser implements, and the queries, steps and commands that they take.

use std::{sync::Arc, time::Duration};

use haltable::Image;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{BrowserError, ErrorCode},
    observation::Observation,
    policy::Policy,
};

/// A browser that the tools can drive, such as [`Chromium`](super::Chromium).
pub trait BrowserDriver: Send + Sync + 'static {
    /// The type of this browser's tabs.
    type Tab: Tab;

    /// The driver's name, which reports give as the `backend` of their provenance.
    fn name(&self) -> &str;

    /// Creates a tab with no page, which shares no cookies or storage with any other.
    ///
    /// Everything in the tab must connect only to the addresses that [`Policy::addresses`] returns.
    fn tab(&self, policy: &Policy) -> Self::Tab;

    /// Shuts the browser down until a tab needs it again.
    fn close(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A browser tab, which shows one page at a time.
///
/// Any of its futures may be dropped. The caller then calls `close` or drops the tab, so dropping
/// a tab must close its page too.
pub trait Tab: Send + 'static {
    /// Opens a URL that the policy has checked, and waits until the page can be read.
    fn visit(&mut self, url: &str) -> impl Future<Output = Result<(), BrowserError>> + Send;

    /// Reads the page without changing it. The caller redacts and truncates the result.
    fn read(
        &mut self,
        query: &Query,
    ) -> impl Future<Output = Result<Observation, BrowserError>> + Send;

    /// Performs a step, and waits for the page to settle. An error about the element must mean that
    /// nothing was done.
    fn perform(&mut self, step: &Step) -> impl Future<Output = Result<(), BrowserError>> + Send;

    /// Carries out a command, and waits for the page to settle. Returns a text for the model, which
    /// may be empty and which the caller redacts. By default, no command is supported.
    fn execute(
        &mut self,
        _command: &TabCommand,
    ) -> impl Future<Output = Result<String, BrowserError>> + Send {
        async { Err(BrowserError::new(ErrorCode::Unsupported, "This browser lacks that action.")) }
    }

    /// Takes a screenshot of the window.
    fn screenshot(&mut self) -> impl Future<Output = Result<Image, BrowserError>> + Send;

    /// Closes the page and ends all that it started. A later visit opens another, with the same
    /// cookies.
    fn close(&mut self) -> impl Future<Output = Result<(), BrowserError>> + Send;
}

/// What to read from a page, in addition to its URL and title.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "query", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Query {
    /// Only the URL and the title.
    Place,
    /// The page's visible text, and its fields, buttons and links.
    Summary,
    /// The page's HTML.
    Html,
    /// The elements that contain a text, with their HTML.
    Text {
        /// The text to find. Letter case is ignored.
        text: String,
        /// How many levels of parents to include in each element's HTML.
        parents: usize,
    },
    /// The elements that match a selector, with their HTML.
    Selector {
        /// The CSS selector.
        selector: String,
        /// How many levels of parents to include in each element's HTML.
        parents: usize,
    },
}

/// One interaction with a page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
#[non_exhaustive]
pub struct Step {
    /// What the step does.
    #[schemars(description = "")]
    pub action: StepAction,
    /// A CSS selector for one element.
    pub selector: String,
    /// For `text_field_set`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-haltable-actions" = [StepAction::TextFieldSet]))]
    pub value: Option<String>,
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum StepAction {
    Click,
    TextFieldSet,
}

/// An action of `browser_tool` that is neither a [`Query`] nor a [`Step`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TabCommand {
    /// Moves the mouse onto an element.
    Hover {
        /// The selector of one element.
        selector: String,
    },
    /// Scrolls. With neither field, it scrolls the page down.
    Scroll {
        /// The element to scroll in or, without a direction, to bring into view.
        selector: Option<String>,
        /// Where to scroll.
        direction: Option<Direction>,
    },
    /// Presses and releases a key.
    PressKey {
        /// The key's name, such as `Enter` or `Shift+Tab`.
        key: String,
        /// The element to focus first.
        selector: Option<String>,
    },
    /// Waits until an element is visible.
    WaitForElement {
        /// The selector, which may match several elements.
        selector: String,
        /// Whether to wait until no match is visible instead.
        is_gone: bool,
        /// How long to wait at most.
        limit: Duration,
    },
    /// Waits until a text is visible.
    WaitForText {
        /// The text. Letter case is ignored.
        text: String,
        /// Whether to wait until it is not visible instead.
        is_gone: bool,
        /// How long to wait at most.
        limit: Duration,
    },
    /// Answers the dialog that is open.
    AnswerDialog {
        /// Whether to accept the dialog or to dismiss it.
        accept: bool,
        /// The answer to a prompt, in place of the one that it proposes.
        text: Option<String>,
    },
    /// Gives files to the page.
    Upload {
        /// The selector of a file field, or of an element that asks for files when it is clicked.
        selector: String,
        /// The files, which the caller has checked and read.
        files: Vec<UploadFile>,
    },
    /// Lists the tabs that pages have opened, with their numbers.
    ListTabs,
    /// Makes the tab with this number the current one.
    SwitchTab(usize),
    /// Closes the tab with this number, or else the current one.
    CloseTab(Option<usize>),
    /// Lists the errors in the page's console.
    ReadConsole,
}

/// Where to scroll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum Direction {
    Up,
    Down,
    Left,
    Right,
    Top,
    Bottom,
}

/// A file to give to a page.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UploadFile {
    /// The file's name, without its folder.
    pub name: String,
    /// The file's bytes.
    pub contents: Arc<[u8]>,
}

impl Step {
    /// Clicks an element, or submits a form.
    pub fn click(selector: impl Into<String>) -> Self {
        Self { action: StepAction::Click, selector: selector.into(), value: None }
    }

    /// Replaces a field's text, or picks an option of a list.
    pub fn set(selector: impl Into<String>, value: impl Into<String>) -> Self {
        let value = Some(value.into());
        Self { action: StepAction::TextFieldSet, selector: selector.into(), value }
    }
}
