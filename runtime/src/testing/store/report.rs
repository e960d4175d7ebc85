//! What the suite has found.

use std::{collections::BTreeMap, fmt};

use super::{
    answer::{Checked, Stop},
    rules::Rule,
};

/// The result of a [`StoreSuite`](super::StoreSuite). It displays as text for a person.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "a report fails no test by itself; call `assert_passed`"]
pub struct StoreReport {
    /// The names of the rules that the store keeps.
    pub passed: Vec<&'static str>,
    /// The rules that the store breaks.
    pub broken: Vec<BrokenRule>,
    /// The rules for optional parts that the store does not have. Each has a text that says what
    /// goes without that part, and how to add it.
    pub lacks: BTreeMap<&'static str, &'static str>,
    /// The rules that could not be checked, each with the reason.
    pub skipped: BTreeMap<&'static str, &'static str>,
}

/// A rule that a store breaks, with the first call that showed it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokenRule {
    /// The rule's name, such as `writers::stale_epoch`.
    pub rule: &'static str,
    /// What the rule requires.
    pub requirement: &'static str,
    /// The call, and the circumstances in which it was made.
    pub call: String,
    /// What the call should have given.
    pub expected: String,
    /// What it gave.
    pub seen: String,
}

impl StoreReport {
    /// Fails the test if the store breaks a rule. Otherwise this prints the report to standard error.
    ///
    /// # Panics
    ///
    /// Panics with the whole report if a rule is broken.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.broken.is_empty(), "{self}");
        eprintln!("{self}");
    }

    pub(super) fn add(&mut self, rule: &Rule, result: Checked) {
        let Rule { name, requirement, .. } = *rule;
        match result {
            Ok(()) => self.passed.push(name),
            Err(Stop::Broken { call, expected, seen }) => {
                self.broken.push(BrokenRule { rule: name, requirement, call, expected, seen });
            }
            Err(Stop::Lacks(advice)) => self.lacks.extend([(name, advice)]),
            Err(Stop::Skipped(reason)) => self.skipped.extend([(name, reason)]),
        }
    }
}

impl fmt::Display for StoreReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The store keeps {} rules, and breaks {}.",
            self.passed.len(),
            self.broken.len()
        )?;
        for broken in &self.broken {
            write!(f, "\n\n{broken}")?;
        }
        for (heading, rules) in
            [("It lacks these optional parts", &self.lacks), ("Not checked", &self.skipped)]
        {
            if !rules.is_empty() {
                write!(f, "\n\n{heading}:")?;
            }
            for (rule, text) in rules {
                write!(f, "\n  {rule}: {text}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for BrokenRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, requirement, call, expected, seen } = self;
        writeln!(f, "{rule}: {requirement}")?;
        write!(f, "      call: {call}\n  expected: {expected}\n      seen: {seen}")
    }
}
