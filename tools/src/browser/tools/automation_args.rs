//! The arguments of `browser_tool`, and what each action needs of them.

use std::time::Duration;

use haltable::{ToolError, tool::Nature};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::browser::driver::{Direction, Query, Step, TabCommand};

/// The default `context_size`: how many enclosing elements are shown around a match.
const DEFAULT_PARENTS: usize = 1;
const DEFAULT_WAIT: Duration = Duration::from_secs(10);

/// The actions of [`Browser::browser_tool`](crate::browser::Browser::browser_tool).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum BrowserAction {
    Visit,
    PageInspect,
    UiInspect,
    SelectorInspect,
    Click,
    TextFieldSet,
    Screenshot,
    KeyPress,
    Hover,
    Scroll,
    Wait,
    Dialog,
    Upload,
    TabList,
    TabSwitch,
    TabClose,
    ConsoleErrors,
}

/// Drives a web browser. After a visit or a click, `page_inspect` gives the text and the selectors.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    pub action: BrowserAction,
    #[schemars(extend("x-haltable-actions" = [BrowserAction::Visit]))]
    pub url: Option<String>,
    /// CSS. `>>>` enters a shadow tree or a frame.
    #[schemars(extend("x-haltable-actions" = [
        BrowserAction::SelectorInspect,
        BrowserAction::Click,
        BrowserAction::TextFieldSet,
        BrowserAction::KeyPress,
        BrowserAction::Hover,
        BrowserAction::Scroll,
        BrowserAction::Wait,
        BrowserAction::Upload,
    ]))]
    selector: Option<String>,
    /// For `text_field_set`, or a prompt's answer.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::TextFieldSet, BrowserAction::Dialog]))]
    value: Option<String>,
    /// The text for `ui_inspect` or `wait` to find.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::UiInspect, BrowserAction::Wait]))]
    text_content: Option<String>,
    /// How many parents to show of what is found.
    #[schemars(extend("x-haltable-actions" = [
        BrowserAction::UiInspect,
        BrowserAction::SelectorInspect,
    ]))]
    context_size: Option<usize>,
    /// For `page_inspect`.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::PageInspect]))]
    full_html: Option<bool>,
    /// Of a long `page_inspect`, from 1.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::PageInspect]))]
    page: Option<usize>,
    /// Such as Enter or Shift+Tab.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::KeyPress]))]
    key: Option<String>,
    #[schemars(extend("x-haltable-actions" = [BrowserAction::Scroll]))]
    direction: Option<Direction>,
    /// `wait` until it is gone.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::Wait]))]
    gone: Option<bool>,
    /// Seconds to `wait`.
    #[schemars(range(min = 0), extend("x-haltable-actions" = [BrowserAction::Wait]))]
    timeout: Option<f64>,
    /// For `dialog`.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::Dialog]))]
    accept: Option<bool>,
    /// The files to `upload`.
    #[schemars(extend("x-haltable-actions" = [BrowserAction::Upload]))]
    paths: Option<Vec<String>>,
    #[schemars(extend("x-haltable-actions" = [BrowserAction::TabSwitch, BrowserAction::TabClose]))]
    tab: Option<usize>,
}

/// An action together with the arguments that it requires.
pub(super) enum ParsedAction {
    Visit(String),
    /// Reads one page of a long result.
    ReadPage(Query, usize),
    Find(Query),
    Perform(Step),
    Execute(TabCommand),
    /// Executes a command whose text is all of the result, and which needs no loaded page.
    List(TabCommand),
    Upload {
        selector: String,
        paths: Vec<String>,
    },
    Screenshot,
}

impl Args {
    /// No action is repeatable, because the page that it was meant for does not outlast a crash.
    pub fn nature(&self) -> Nature {
        match self.action {
            BrowserAction::Dialog if self.accept == Some(false) => Nature::reads(),
            // An upload must see the file that an earlier call of its batch writes.
            BrowserAction::Upload => Nature::changes().exclusive(),
            BrowserAction::Click
            | BrowserAction::TextFieldSet
            | BrowserAction::KeyPress
            | BrowserAction::Dialog
            | BrowserAction::TabClose => Nature::changes(),
            BrowserAction::Visit
            | BrowserAction::PageInspect
            | BrowserAction::UiInspect
            | BrowserAction::SelectorInspect
            | BrowserAction::Screenshot
            | BrowserAction::Hover
            | BrowserAction::Scroll
            | BrowserAction::Wait
            | BrowserAction::TabList
            | BrowserAction::TabSwitch
            | BrowserAction::ConsoleErrors => Nature::reads(),
        }
    }

    pub fn paths(&self) -> &[String] {
        self.paths.as_deref().unwrap_or_default()
    }

    /// `max_wait` caps `timeout`.
    pub fn parse(&self, max_wait: Duration) -> Result<ParsedAction, ToolError> {
        use ParsedAction::{Execute, Find, List, Perform};

        let selector = || self.require("selector", non_empty(&self.selector));
        let parents = self.context_size.unwrap_or(DEFAULT_PARENTS);
        let tab = self.tab.filter(|number| *number > 0);

        Ok(match self.action {
            BrowserAction::Visit => ParsedAction::Visit(self.require("url", non_empty(&self.url))?),
            BrowserAction::PageInspect => {
                let query = if self.full_html == Some(true) { Query::Html } else { Query::Summary };
                ParsedAction::ReadPage(query, self.page.unwrap_or(1).max(1))
            }
            BrowserAction::UiInspect => {
                let text = self.require("text_content", non_empty(&self.text_content))?;
                Find(Query::Text { text, parents })
            }
            BrowserAction::SelectorInspect => {
                Find(Query::Selector { selector: selector()?, parents })
            }
            BrowserAction::Click => Perform(Step::click(selector()?)),
            // An empty value clears the field.
            BrowserAction::TextFieldSet => {
                Perform(Step::set(selector()?, self.require("value", self.value.clone())?))
            }
            BrowserAction::Screenshot => ParsedAction::Screenshot,
            BrowserAction::KeyPress => Execute(TabCommand::PressKey {
                key: self.require("key", non_empty(&self.key))?,
                selector: non_empty(&self.selector),
            }),
            BrowserAction::Hover => Execute(TabCommand::Hover { selector: selector()? }),
            BrowserAction::Scroll => Execute(TabCommand::Scroll {
                selector: non_empty(&self.selector),
                direction: self.direction,
            }),
            BrowserAction::Wait => Execute(self.parse_wait(max_wait)?),
            BrowserAction::Dialog => Execute(TabCommand::AnswerDialog {
                accept: self.require("accept", self.accept)?,
                text: self.value.clone(),
            }),
            BrowserAction::Upload => ParsedAction::Upload {
                selector: selector()?,
                paths: self.require("paths", self.paths.clone().filter(|all| !all.is_empty()))?,
            },
            BrowserAction::TabList => List(TabCommand::ListTabs),
            BrowserAction::TabSwitch => Execute(TabCommand::SwitchTab(self.require("tab", tab)?)),
            BrowserAction::TabClose => Execute(TabCommand::CloseTab(tab)),
            BrowserAction::ConsoleErrors => List(TabCommand::ReadConsole),
        })
    }

    fn parse_wait(&self, max_wait: Duration) -> Result<TabCommand, ToolError> {
        let is_gone = self.gone == Some(true);
        let to_duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(max_wait);
        let limit = self.timeout.map_or(DEFAULT_WAIT, to_duration).min(max_wait);

        match (non_empty(&self.selector), non_empty(&self.text_content)) {
            (Some(selector), None) => Ok(TabCommand::WaitForElement { selector, is_gone, limit }),
            (None, Some(text)) => Ok(TabCommand::WaitForText { text, is_gone, limit }),
            _ => Err("`wait` needs either `selector` or `text_content`.".into()),
        }
    }

    fn require<T>(&self, name: &str, given: Option<T>) -> Result<T, ToolError> {
        let action = serde_json::to_value(self.action)?;
        let action = action.as_str().unwrap_or_default();
        given.ok_or_else(|| format!("`{action}` needs `{name}`.").into())
    }
}

fn non_empty(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}
