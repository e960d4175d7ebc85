//! Compares what a store answers with what a rule expects.

use std::fmt::Debug;

use crate::{
    error::StoreError,
    store::{Entry, SessionInfo},
};

/// How much of a long value is shown before the first difference, and how much in all.
const CONTEXT_BYTES: usize = 60;
const MAX_SHOWN_BYTES: usize = 240;

/// The result of a rule, or of one of its steps.
pub(super) type Checked<T = ()> = Result<T, Stop>;

/// Why a rule ends early.
pub(super) enum Stop {
    Broken {
        call: String,
        expected: String,
        seen: String,
    },
    /// The rule is for an optional part, which the store does not have.
    Lacks(&'static str),
    Skipped(&'static str),
}

impl Stop {
    pub fn broken(
        call: impl Into<String>,
        expected: impl Into<String>,
        seen: impl Into<String>,
    ) -> Self {
        Self::Broken { call: call.into(), expected: expected.into(), seen: seen.into() }
    }
}

/// What one call of a store has returned.
#[must_use]
pub(super) struct Answer<T> {
    pub call: String,
    pub result: Result<T, StoreError>,
}

impl<T> Answer<T> {
    /// Adds the circumstances of the call to its description.
    pub fn when(self, circumstances: &str) -> Self {
        Self { call: format!("{} {circumstances}", self.call), ..self }
    }

    /// Narrows the answer to the part that the rule is about.
    pub fn map<U>(self, part: impl FnOnce(T) -> U) -> Answer<U> {
        Answer { call: self.call, result: self.result.map(part) }
    }

    /// Ends the rule without a failure if the method is one that fails by default.
    pub fn or_lacks(self, advice: &'static str) -> Checked<Self> {
        match self.result {
            Err(StoreError::Unusable(_)) => Err(Stop::Lacks(advice)),
            _ => Ok(self),
        }
    }

    pub fn ok(self) -> Checked<T> {
        self.result.map_err(|error| Stop::broken(self.call, "success", format!("{error:?}")))
    }
}

impl<T: Debug> Answer<T> {
    pub fn is(self, expected: T) -> Checked
    where
        T: PartialEq,
    {
        let seen = match self.result {
            Ok(seen) if seen == expected => return Ok(()),
            Ok(seen) => format!("{seen:?}"),
            Err(error) => format!("{error:?}"),
        };
        Err(difference(self.call, &format!("{expected:?}"), &seen))
    }

    /// Returns the value if it passes `test`, which `expected` describes.
    pub fn satisfies(self, expected: &str, test: impl FnOnce(&T) -> bool) -> Checked<T> {
        match self.result {
            Ok(seen) if test(&seen) => Ok(seen),
            Ok(seen) => Err(Stop::broken(self.call, expected, excerpt(&format!("{seen:?}"), 0))),
            Err(error) => Err(Stop::broken(self.call, expected, format!("{error:?}"))),
        }
    }

    pub fn fails(self, expected: StoreError) -> Checked {
        match self.result {
            Err(error) if is_same_kind(&error, &expected) => Ok(()),
            seen => Err(Stop::broken(self.call, format!("Err({expected:?})"), format!("{seen:?}"))),
        }
    }
}

impl Answer<Vec<Entry>> {
    /// Like [`is`](Self::is), but shows only the first entry that differs, as JSON.
    pub fn has(self, expected: &[Entry]) -> Checked {
        let call = self.call.clone();
        let seen = self.ok()?;
        if seen.len() != expected.len() {
            let count = |entries: &[Entry]| format!("{} entries", entries.len());
            return Err(Stop::broken(call, count(expected), count(&seen)));
        }
        let Some(index) = expected.iter().zip(&seen).position(|(one, other)| one != other) else {
            return Ok(());
        };
        let call = format!("{call}, at index {index} of the result");
        Err(difference(call, &expected[index].to_json(), &seen[index].to_json()))
    }
}

impl Answer<Vec<SessionInfo>> {
    /// Checks which sessions are listed, and their order, by their names.
    pub fn lists(self, expected: &[impl AsRef<str>]) -> Checked {
        let expected = expected.iter().map(|name| name.as_ref().to_owned()).collect();
        self.map(|sessions| names(&sessions)).is(expected)
    }
}

impl Answer<Option<SessionInfo>> {
    /// Requires that the session was found.
    pub fn found(self) -> Checked<Answer<SessionInfo>> {
        let call = self.call.clone();
        match self.ok()? {
            Some(info) => Ok(Answer { call, result: Ok(info) }),
            None => Err(Stop::broken(call, "the session", "None")),
        }
    }
}

pub(super) fn names(sessions: &[SessionInfo]) -> Vec<String> {
    sessions.iter().map(|info| info.name.clone().unwrap_or_else(|| info.id.to_string())).collect()
}

/// Requires that one of several calls that were made at once has succeeded, and that the others have
/// failed with `refusal`. Returns the index of that one.
pub(super) fn only_winner<T: Debug>(
    answers: Vec<Answer<T>>,
    refusal: StoreError,
) -> Checked<usize> {
    let call = format!("{}, {} times at once", answers[0].call, answers.len());
    let results: Vec<_> = answers.into_iter().map(|answer| answer.result).collect();
    let is_refused = |result: &&Result<T, StoreError>| {
        result.as_ref().is_err_and(|error| is_same_kind(error, &refusal))
    };
    let refusals = results.iter().filter(is_refused).count();
    let winner = results.iter().position(Result::is_ok).filter(|_| refusals + 1 == results.len());
    winner.ok_or_else(|| {
        let expected = format!("one success, and Err({refusal:?}) for the others");
        Stop::broken(call, expected, format!("{results:?}"))
    })
}

fn is_same_kind(one: &StoreError, other: &StoreError) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

/// Shows two texts, or their parts around the first difference if they are long.
fn difference(call: String, expected: &str, seen: &str) -> Stop {
    let common = expected.bytes().zip(seen.bytes()).take_while(|(one, other)| one == other).count();
    let is_long = expected.len().max(seen.len()) > MAX_SHOWN_BYTES;
    let start = if is_long { common.saturating_sub(CONTEXT_BYTES) } else { 0 };
    Stop::broken(call, excerpt(expected, start), excerpt(seen, start))
}

fn excerpt(text: &str, start: usize) -> String {
    let [start, end] = [start, start + MAX_SHOWN_BYTES].map(|at| text.floor_char_boundary(at));
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), &text[start..end], dots(end < text.len()))
}
