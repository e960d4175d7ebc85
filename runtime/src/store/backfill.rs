//! Works out the summaries and the activity that a store of format 1 lacks, as it is migrated.

use std::collections::{BTreeMap, HashSet};

use super::{
    Activity, Summary,
    activity::{ActivityCounter, ActivityKey, hour_of_entry},
    columns, format,
};
use crate::protocol::RunId;

/// Takes in a store's sessions, the oldest first.
#[derive(Default)]
pub(super) struct Backfill {
    pub activity: BTreeMap<ActivityKey, Activity>,
    /// A fork has copies of its original's runs, which must not be counted again.
    counted_runs: HashSet<RunId>,
}

impl Backfill {
    /// Counts the activity of the session with these columns, and returns its agent and its summary.
    /// What is damaged is passed over, so that it cannot keep the store from being migrated.
    pub fn add_session(
        &mut self,
        user: Option<String>,
        metadata: String,
        journal: Vec<String>,
    ) -> (Option<String>, Summary) {
        let decode = |json: String| columns::decode_entry(0, Some(&json)).ok();
        let entries: Vec<_> = journal.into_iter().filter_map(decode).collect();

        let agent = format::agent_in_format_1(&format::parse(&metadata).unwrap_or_default());
        if let Some(agent) = &agent {
            let user = user.unwrap_or_default();
            let mut counter = ActivityCounter::default();
            for entry in entries.iter().filter(|entry| !self.counted_runs.contains(&entry.run())) {
                let activity = counter.count(entry);
                if activity != Activity::default() {
                    let key = (hour_of_entry(entry), user.clone(), agent.clone());
                    *self.activity.entry(key).or_default() += activity;
                }
            }
            self.counted_runs.extend(entries.iter().map(|entry| entry.run()));
        }

        let mut summary = Summary::default();
        summary.update(&entries);
        (agent, summary)
    }
}
