//! The rules, in one module for each part of the contract.

mod activity;
mod deletion;
mod journal;
mod lists;
mod notes;
mod quotas;
mod reopening;
mod sessions;
mod summaries;
mod wakeups;
mod writers;

use super::{answer::Checked, client::Storage};

/// How often a race is run, because a store that is open to one does not lose it each time.
const ROUNDS: usize = 10;

/// One obligation of a store.
pub(super) struct Rule {
    pub name: &'static str,
    pub requirement: &'static str,
    pub check: fn(&Storage) -> Checked,
}

pub(super) fn all() -> impl Iterator<Item = &'static Rule> {
    let parts = [
        journal::RULES,
        writers::RULES,
        sessions::RULES,
        lists::RULES,
        deletion::RULES,
        reopening::RULES,
        summaries::RULES,
        wakeups::RULES,
        quotas::RULES,
        notes::RULES,
        activity::RULES,
    ];
    parts.into_iter().flatten()
}

/// Declares a module's `RULES`. Each is named after the module and the function that checks it.
macro_rules! declare_rules {
    ($part:literal; $($check:ident: $requirement:literal,)+) => {
        pub(super) const RULES: &[super::Rule] = &[$(super::Rule {
            name: concat!($part, "::", stringify!($check)),
            requirement: $requirement,
            check: $check,
        }),+];
    };
}
use declare_rules;
