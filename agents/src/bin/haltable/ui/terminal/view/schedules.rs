//! Shows a session's schedules, and lets the user stop one.

use haltable::{Command, EventKind, Schedule, Session, UnscheduleReason};

use super::View;
use crate::ui::{
    terminal::{format, style::Style},
    wording,
};

#[derive(Default)]
pub(super) struct Schedules {
    all: Vec<Schedule>,
    /// The ids in the last listing, so that a number means what the user saw.
    listed: Vec<String>,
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
                (Style::Bold, format!("◷ Woken by a schedule: {}", format::detail(text)))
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

    pub async fn list_schedules(&mut self) {
        let Schedules { all, listed } = &mut self.schedules;
        all.sort_by_key(|schedule| schedule.due);
        *listed = all.iter().map(|schedule| schedule.id.clone()).collect();

        let mut lines = Vec::new();
        for (index, schedule) in all.iter().enumerate() {
            lines.push((Style::Plain, format!("{}. {}", index + 1, wording::schedule(schedule))));
        }
        let last = if all.is_empty() {
            "There are no schedules."
        } else {
            "/unschedule NUMBER stops one."
        };
        lines.push((Style::Dim, last.into()));
        self.screen.print(&lines).await;
    }

    /// Stops the schedule that had this number in the last listing.
    pub async fn stop_schedule(&mut self, number: &str) {
        let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let Some(id) = index.and_then(|index| self.schedules.listed.get(index)) else {
            return self.notice("/unschedule needs a number that /schedules has shown.").await;
        };
        if let Err(error) = self.session.send(Command::unschedule(id)).await {
            self.notice(&format!("Not stopped: {error}")).await;
        }
    }
}
