//! Making, ending and firing schedules.

use jiff::tz::TimeZone;

use super::inbox::check_name;
use crate::{
    journal::{EntryKind, ScheduleRecord},
    machine::{InputError, Machine, Plan, state::PendingCall},
    protocol::{CallId, NewSchedule, RunId, Schedule, UnscheduleReason},
    timing::{self, ZonedSchedule},
};

/// The most schedules that a session's tools can have set at once.
const MAX_TOOL_SCHEDULES: usize = 256;
/// The same for the host. The two are counted apart, so that a model cannot crowd the host out.
const MAX_HOST_SCHEDULES: usize = 1024;
const MAX_TEXT_KIB: usize = 64;

impl Machine<'_> {
    /// Carries out what the tool of a running call, which may be a sub-agent's, sets up for later.
    pub fn on_plan(&mut self, call: CallId, plan: Plan) -> Result<(), InputError> {
        // What a stopped call sets up would escape the stop.
        let runs = self.state.runs_above(call).ok_or(InputError::RunEnding)?;
        match plan {
            Plan::Schedule(new) if self.has_scheduled_before(call, &runs, &new.schedule) => Ok(()),
            Plan::Schedule(new) => self.add_schedule(new, Some(runs)),
            Plan::Unschedule(id) => self.cancel_schedule(id, Some(runs)),
            Plan::Send(message) => self.send_message(message, runs, None),
        }
    }

    /// Whether a call that is repeated after a crash made this schedule the first time. The schedule
    /// then keeps its time, which may have passed.
    fn has_scheduled_before(&self, call: CallId, runs: &[RunId], new: &NewSchedule) -> bool {
        let is_same = |ScheduleRecord { schedule, made_by, .. }: &ScheduleRecord| {
            new.id.as_ref() == Some(&schedule.id) && new.text == schedule.text && made_by == runs
        };
        self.state.pending_call_in_tree(call).is_some_and(PendingCall::has_earlier_start)
            && self.state.schedules.iter().any(is_same)
    }

    /// Adds a schedule for a tool that works for the runs `made_by`, or else for the host.
    pub fn add_schedule(
        &mut self,
        new: ZonedSchedule,
        made_by: Option<Vec<RunId>>,
    ) -> Result<(), InputError> {
        let due = new.first_due(self.now_millis())?;
        let NewSchedule { id, text, cron, zone, unless_prompted, .. } = new.schedule;
        let schedule = Schedule {
            id: id.unwrap_or_default(),
            text,
            due,
            zone: zone.filter(|_| cron.is_some()),
            cron,
            unless_prompted,
            by_host: made_by.is_none(),
        };
        self.check_schedule(&schedule)?;

        // A host declares its cron lines at every start, and one that was missed must still fire.
        if let Some(known) = self.state.schedules.find(&schedule.id)
            && schedule.cron.is_some()
            && *known == (Schedule { due: known.due, ..schedule.clone() })
        {
            return Ok(());
        }

        let made_by = made_by.unwrap_or_default();
        let run = made_by.first().copied();
        let chain = run.map(|run| self.current_chain(run));
        let record = ScheduleRecord { schedule, made_by, chain };
        self.record_for(run.unwrap_or(RunId::NONE), EntryKind::Scheduled(Box::new(record)));
        Ok(())
    }

    fn check_schedule(&self, schedule: &Schedule) -> Result<(), InputError> {
        let Schedule { id, text, by_host, .. } = schedule;
        check_name(id, "a schedule's id")?;

        let replaced = self.state.schedules.find(id);
        let all = self.state.schedules.iter().map(|record| &record.schedule);
        let others = all.filter(|other| other.by_host == *by_host && other.id != *id);
        let max_schedules = if *by_host { MAX_HOST_SCHEDULES } else { MAX_TOOL_SCHEDULES };

        if text.trim().is_empty() {
            Err(InputError::EmptyText)
        } else if text.len() > MAX_TEXT_KIB * 1024 {
            Err(InputError::TooLarge { what: "the schedule's text", max_kib: MAX_TEXT_KIB })
        } else if !by_host && replaced.is_some_and(|replaced| replaced.by_host) {
            Err(InputError::HostSchedule(id.clone()))
        } else if others.count() >= max_schedules {
            Err(InputError::TooManySchedules { max_schedules })
        } else {
            Ok(())
        }
    }

    /// Ends a schedule for a tool that works for `runs`, or else for the host.
    pub fn cancel_schedule(
        &mut self,
        id: String,
        runs: Option<Vec<RunId>>,
    ) -> Result<(), InputError> {
        let run = runs.and_then(|runs| runs.first().copied());
        match self.state.schedules.find(&id) {
            None => return Err(InputError::UnknownSchedule(id)),
            Some(schedule) if schedule.by_host && run.is_some() => {
                return Err(InputError::HostSchedule(id));
            }
            Some(_) => {}
        }

        let reason = UnscheduleReason::Cancelled;
        self.record_for(run.unwrap_or(RunId::NONE), EntryKind::Unscheduled { id, reason });
        Ok(())
    }

    /// Ends all schedules that `applies` holds for.
    pub fn end_schedules(
        &mut self,
        reason: UnscheduleReason,
        applies: impl Fn(&ScheduleRecord) -> bool,
    ) {
        let records = self.state.schedules.iter().filter(|record| applies(record));
        let ids: Vec<_> = records.map(|record| record.schedule.id.clone()).collect();
        for id in ids {
            self.record_always(EntryKind::Unscheduled { id, reason });
        }
    }

    /// Ends the reminders that were set for the case that the user stays silent.
    pub fn call_off_reminders(&mut self) {
        self.end_schedules(UnscheduleReason::Prompted, |record| record.schedule.unless_prompted);
    }

    /// Gives a schedule's text to the run that has just started. However often a cron line has
    /// matched since it was due, it fires once.
    pub fn fire_schedule(&mut self, schedule: Schedule, zone: Option<&TimeZone>) {
        let Schedule { id, text, cron, .. } = schedule;
        let now = self.now_millis();
        let next =
            cron.zip(zone).and_then(|(line, zone)| timing::next_match(&line, zone, now).ok());
        self.record(EntryKind::ScheduleFired { id, text, next });
    }
}
