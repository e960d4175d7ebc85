//! What a crash test tells its user.

use std::{fmt, sync::Arc};

use super::{
    log::Log,
    narration,
    points::{Fault, Point},
    runner::POINT_VARIABLE,
};
use crate::{
    journal::EntryKind,
    protocol::{CallResult, Message, Outcome},
    text::escape::visible,
};

/// What has happened in one trial of a [`CrashTest`](super::CrashTest).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The trial's fault, or `None` if it was undisturbed.
    pub fault: Option<Fault>,
    /// The conversation of the scenario's first session.
    pub transcript: Vec<Message>,
    /// The outcomes of the runs of all sessions, in order. Sub-agents' runs are left out.
    pub outcomes: Vec<Outcome>,
    results: Vec<(Arc<str>, CallResult)>,
}

impl Trial {
    pub(super) fn new(log: &Log, fault: Option<Fault>) -> Self {
        let first = log.sessions.first();
        let transcript = first.map(|session| session.state.history().transcript().to_vec());
        let outcomes = log.facts().filter_map(|fact| match fact.kind {
            EntryKind::RunFinished(outcome) if !fact.in_sub_agent => Some(Outcome::clone(outcome)),
            _ => None,
        });
        let results = log.results().into_iter();
        Self {
            fault,
            transcript: transcript.unwrap_or_default(),
            outcomes: outcomes.collect(),
            results: results.map(|(call, result)| (call.tool.clone(), result.clone())).collect(),
        }
    }

    /// Returns the results of the calls of this tool in order, with those of sub-agents and nested
    /// calls. A background call has the result that its work has ended with.
    pub fn results(&self, tool: &str) -> Vec<&CallResult> {
        self.results.iter().filter(|(name, _)| &**name == tool).map(|(_, result)| result).collect()
    }
}

/// How much a [`CrashTest`](super::CrashTest) that has passed has tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CrashReport {
    /// The trials in which a fault took effect. There is at least one.
    pub trials: usize,
    /// The points that the scenario has, whether or not they were chosen.
    pub points: usize,
}

/// Why a [`CrashTest`](super::CrashTest) has failed. It displays as a report of several lines.
#[derive(Clone, thiserror::Error)]
#[error("{report}")]
#[non_exhaustive]
pub struct CrashFailure {
    /// The number of the first point that fails, unless the test has failed before any fault.
    pub point: Option<usize>,
    /// The fault at that point.
    pub fault: Option<Fault>,
    report: String,
}

impl CrashFailure {
    /// A mistake in the test itself.
    pub(super) fn of_test(problem: String) -> Self {
        Self::without_point(format!("The crash test cannot run.\n\n{problem}"))
    }

    pub(super) fn of_undisturbed(problem: &str, log: &Log) -> Self {
        let steps = narration::steps(log);
        Self::without_point(format!(
            "The crash test fails even without a fault.\n\n{problem}\n\nThe steps were:\n{steps}"
        ))
    }

    pub(super) fn at(point: Point, count: usize, place: &str, problem: &str, log: &Log) -> Self {
        let (number, steps) = (point.number, narration::steps(log));
        let report = format!(
            "The crash test fails at point {number} of {count}, which is {place}.\n\n\
             {problem}\n\nThe steps were:\n{steps}\n\n\
             To run only this point, set {POINT_VARIABLE}={number} or call `.only({number})`."
        );
        Self { point: Some(number), fault: Some(point.fault), ..Self::without_point(report) }
    }

    fn without_point(report: String) -> Self {
        Self { point: None, fault: None, report: visible(&report) }
    }
}

/// Shows the report as it is, so that `unwrap` and `?` in a test print something readable.
impl fmt::Debug for CrashFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}
