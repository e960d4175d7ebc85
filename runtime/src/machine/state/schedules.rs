//! The schedules of a session.

use crate::{
    journal::{Entry, EntryKind, ScheduleRecord},
    protocol::{Message, Schedule, format_time},
};

/// A schedule that fires later than this after it was due is said to be late.
const LATE_MILLIS: u64 = 60_000;

#[derive(Debug, Default)]
pub(crate) struct Schedules {
    records: Vec<ScheduleRecord>,
}

impl Schedules {
    /// Lists the schedules, the next to fire first.
    pub fn list(&self) -> Vec<Schedule> {
        let mut schedules: Vec<_> = self.iter().map(|record| record.schedule.clone()).collect();
        schedules.sort_by_key(|schedule| schedule.due);
        schedules
    }

    pub(in crate::machine) fn iter(&self) -> impl Iterator<Item = &ScheduleRecord> {
        self.records.iter()
    }

    pub fn find(&self, id: &str) -> Option<&Schedule> {
        self.iter().map(|record| &record.schedule).find(|schedule| schedule.id == id)
    }

    /// Applies an entry. Returns the message for the model if a schedule fires.
    pub(super) fn apply(&mut self, entry: &Entry) -> Option<Message> {
        match entry.kind() {
            EntryKind::Scheduled(record) => {
                self.remove(&record.schedule.id);
                self.records.push(ScheduleRecord::clone(record));
            }
            EntryKind::Unscheduled { id, .. } => _ = self.remove(id),
            EntryKind::ScheduleFired { id, next, .. } => {
                let mut record = self.remove(id)?;
                let message = announce(&record.schedule, entry.time());
                if let Some(next) = next {
                    record.schedule.due = *next;
                    self.records.push(record);
                }
                return Some(message);
            }
            _ => {}
        }
        None
    }

    fn remove(&mut self, id: &str) -> Option<ScheduleRecord> {
        self.records.extract_if(.., |record| record.schedule.id == id).next()
    }
}

/// Builds the message that tells the model of a schedule that fires at `now`.
fn announce(schedule: &Schedule, now: u64) -> Message {
    let in_seconds = |time: u64| format_time(time - time % 1000);
    let maker = if schedule.by_host { "the host" } else { "you" };
    let mut timing = format!("It is {}", in_seconds(now));
    if now.saturating_sub(schedule.due) > LATE_MILLIS {
        timing += &format!(", and it was due at {}", in_seconds(schedule.due));
    }

    let Schedule { id, text, .. } = schedule;
    Message::user(format!(
        "[This is the schedule {id:?}, which {maker} set, and not the user speaking. {timing}.]\n{text}"
    ))
}
