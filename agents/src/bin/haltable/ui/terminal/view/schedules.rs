//! Shows a session's schedules, as they are made, fire and end.

use haltable::{EventKind, Schedule, Session, UnscheduleReason};

use super::View;
use crate::ui::{
    terminal::{format, style::Style},
    wording,
};

#[derive(Default)]
pub(super) struct Schedules {
    all: Vec<Schedule>,
}

impl Schedules {
    pub async fn load(&mut self, session: &Session) {
        self.all = session.schedules().await.unwrap_or_default();
    }

    pub fn next(&self) -> Option<&Schedule> {
        self.all.iter().min_by_key(|schedule| schedule.due)
    }

    fn remove(&mut self, id: &str) -> Option<Schedule> {
        self.all.extract_if(.., |schedule| schedule.id == id).next()
    }
}

impl View {
    pub(super) async fn show_schedule_event(&mut self, kind: &EventKind) {
        let line = match kind {
            EventKind::Scheduled(schedule) => {
                self.schedules.remove(&schedule.id);
                self.schedules.all.push(schedule.clone());
                (Style::Dim, format!("◷ A schedule is {}", wording::schedule(schedule)))
            }
            EventKind::ScheduleFired { id, text, next, .. } => {
                if let Some((mut schedule, next)) = self.schedules.remove(id).zip(*next) {
                    schedule.due = next;
                    self.schedules.all.push(schedule);
                }
                format::woken_by_schedule(text)
            }
            EventKind::Unscheduled { id, reason, .. } => {
                let Some(schedule) = self.schedules.remove(id) else { return };
                let how = match reason {
                    // The run's outcome lists these.
                    UnscheduleReason::Withdrawn => return,
                    UnscheduleReason::Prompted => "Called off by your prompt",
                    _ => "Stopped",
                };
                (Style::Dim, format!("◷ {how}: {}", format::detail(&schedule.text)))
            }
            _ => return,
        };
        self.screen.print(&[line]).await;
    }
}
