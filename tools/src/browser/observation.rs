//! The content that was read from a page.

use serde::{Deserialize, Serialize};

use super::{policy::redact::Redactor, truncate::truncate_with_ellipsis};

/// The size limit of a title, and of an element's kind, label and state.
const MAX_SHORT_FIELD_BYTES: usize = 200;
const MAX_NOTE_BYTES: usize = 400;
const MAX_NOTES: usize = 32;
/// The size limit of an element's value.
const MAX_VALUE_BYTES: usize = 800;

/// The content of a page. All of it is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Observation {
    /// The page's URL. It is not serialised, because a report has it in its provenance.
    #[serde(skip_serializing)]
    pub url: String,
    /// The page's title.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub title: String,
    /// Notes on what happened to the page, such as an HTTP error, a dialog or a refused request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The page's visible text, or the HTML that was asked for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The page's fields, buttons and links, or the elements that were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<Element>,
    /// Whether the content was truncated. It is not serialised, because a report's status says so.
    #[serde(skip_serializing)]
    pub is_cut: bool,
}

/// One element of a page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Element {
    /// A CSS selector that matches only this element. In it, `>>>` enters a shadow tree or a frame.
    pub selector: String,
    /// The kind of element, such as `link`, `button`, `checkbox` or `text`.
    pub kind: String,
    /// The element's label on the page.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// A link's URL, what a field holds, or `checked` or `mixed`. A password is never read.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The states that the element is in, separated by commas, such as `disabled, selected`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
}

impl Element {
    /// Creates an element with no value.
    pub fn new(selector: &str, kind: &str, label: &str) -> Self {
        Self {
            selector: selector.into(),
            kind: kind.into(),
            label: label.into(),
            ..Self::default()
        }
    }
}

impl Observation {
    /// Creates a page with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds an element.
    #[must_use]
    pub fn element(mut self, element: Element) -> Self {
        self.elements.push(element);
        self
    }

    /// Redacts every field, and limits the size of the short ones.
    ///
    /// Redaction must come before any truncation, since no pattern would match half of a secret.
    pub(super) fn redact(&mut self, redactor: &Redactor) {
        let redact_and_shorten = |text: &mut String, limit| {
            redactor.redact_text(text);
            truncate_with_ellipsis(text, limit);
        };

        redactor.redact_text(&mut self.text);
        redact_and_shorten(&mut self.title, MAX_SHORT_FIELD_BYTES);
        self.notes.truncate(MAX_NOTES);
        for note in &mut self.notes {
            redact_and_shorten(note, MAX_NOTE_BYTES);
        }
        for Element { selector, kind, label, value, state } in &mut self.elements {
            redactor.redact_text(selector);
            redact_and_shorten(kind, MAX_SHORT_FIELD_BYTES);
            redact_and_shorten(label, MAX_SHORT_FIELD_BYTES);
            redact_and_shorten(value, MAX_VALUE_BYTES);
            redact_and_shorten(state, MAX_SHORT_FIELD_BYTES);
        }
    }
}
