//! Runs the trials of a crash test in order, until one fails.

use std::{env, sync::Arc};

use super::{
    builder::CrashTest,
    log::Log,
    narration,
    points::{self, Moment, Point},
    promises,
    report::{CrashFailure, CrashReport, Trial},
    trial::{self, Setup},
};
use crate::sys::panic::catch_panic;

pub(super) const POINT_VARIABLE: &str = "HALTABLE_CRASH_POINT";
/// Each point is a trial of the whole scenario, so the time grows with the square of this.
const MAX_POINTS: usize = 10_000;

const IO_HINT: &str = " If the tool uses a socket, a process or a thread of its own, call \
    `real_time` on the test.";

impl<W: Send + Sync + 'static> CrashTest<W> {
    /// Runs the scenario undisturbed, and then once for each point. After each trial, `check` gets
    /// the world and what has happened, and fails by panicking.
    ///
    /// # Panics
    ///
    /// Panics with a [report](CrashFailure) on the first point that fails.
    pub async fn check(self, check: impl AsyncFn(&W, &Trial)) -> CrashReport {
        self.try_check(check).await.unwrap_or_else(|failure| panic!("{failure}"))
    }

    /// Like [`check`](Self::check), but returns the failure.
    pub async fn try_check(
        self,
        check: impl AsyncFn(&W, &Trial),
    ) -> Result<CrashReport, CrashFailure> {
        let only = self.selected_point().map_err(CrashFailure::of_test)?;
        let (undisturbed, verdict) = self.run_trial(None, &check).await;
        verdict.map_err(|problem| CrashFailure::of_undisturbed(&problem, &undisturbed))?;

        let all = points::at(&undisturbed.moments);
        let mut trials = 0;
        for point in self.choose(&all, only).map_err(CrashFailure::of_test)? {
            let (log, verdict) = self.run_trial(Some((point, &undisturbed)), &check).await;
            let planned = &undisturbed.moments[..=point.moment];
            require_same(planned, &log.moments).map_err(CrashFailure::of_test)?;
            let place = narration::place(point, &planned[point.moment]);
            verdict
                .map_err(|problem| CrashFailure::at(point, all.len(), &place, &problem, &log))?;
            trials += usize::from(log.has_fault_taken_effect());
        }

        if trials == 0 {
            return Err(CrashFailure::of_test(
                "No fault has taken effect, so nothing was tested. Choose other faults or points."
                    .into(),
            ));
        }
        Ok(CrashReport { trials, points: all.len() })
    }

    fn selected_point(&self) -> Result<Option<usize>, String> {
        let Some(text) = env::var_os(POINT_VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(self.only);
        };
        let number = text.to_str().and_then(|text| text.parse().ok());
        number.map(Some).ok_or_else(|| {
            format!("{POINT_VARIABLE} is {text:?}. Set it to the number of a point, or unset it.")
        })
    }

    fn choose(&self, all: &[Point], only: Option<usize>) -> Result<Vec<Point>, String> {
        let count = all.len();
        if count > MAX_POINTS {
            return Err(format!(
                "The scenario has {count} points, and the limit is {MAX_POINTS}. Split it up."
            ));
        }
        if let Some(number) = only.filter(|number| !(1..=count).contains(number)) {
            return Err(format!(
                "There is no point {number}. This scenario has the points 1 to {count}."
            ));
        }

        let is_chosen = |point: &Point| {
            only.is_none_or(|number| number == point.number)
                && self.faults.as_ref().is_none_or(|faults| faults.contains(&point.fault))
        };
        Ok(all.iter().copied().filter(is_chosen).collect())
    }

    /// Runs and judges one trial. A disturbed one comes with the log of the undisturbed one.
    async fn run_trial(
        &self,
        disturbed: Option<(Point, &Log)>,
        check: &impl AsyncFn(&W, &Trial),
    ) -> (Log, Result<(), String>) {
        let world = Arc::new((self.world)().await);
        let (open, shared_world) = (self.open.clone(), world.clone());
        let point = disturbed.map(|(point, _)| point);
        let setup = Setup {
            open: Box::new(move |runtime, ids| open(&*shared_world, runtime, ids)),
            scenario: self.scenario.clone(),
            point,
            is_real_time: self.is_real_time,
        };
        let (log, ending, remains) = trial::run(setup, self.timeout).await;

        let verdict = async {
            // These come first, because they are often why the scenario could not go on.
            let hint = if disturbed.is_none() && !self.is_real_time { IO_HINT } else { "" };
            promises::nothing_fails(&log, hint)?;
            if disturbed.is_none() {
                promises::calls_reach_their_tools(&log)?;
            }
            ending?;
            promises::are_kept(&log)?;
            match disturbed {
                Some((_, undisturbed)) => promises::no_task_is_left(&log, undisturbed)?,
                None => promises::a_call_starts(&log)?,
            }

            let trial = Trial::new(&log, point.map(|point| point.fault));
            let checked = catch_panic(async { check(&*world, &trial).await }).await;
            checked.map_err(|message| format!("Your check fails: {message}"))
        };
        let verdict = verdict.await;

        // The destructors of a crashed process may write to the world, so they run only now.
        drop(remains);
        (log, verdict)
    }
}

/// Fails unless a trial has come to its point by the same way as the undisturbed run.
fn require_same(planned: &[Moment], reached: &[Moment]) -> Result<(), String> {
    for (index, expected) in planned.iter().enumerate() {
        let found = reached.get(index);
        if found.is_none_or(|found| found.outline != expected.outline) {
            return Err(format!(
                "The scenario differs from trial to trial, so a fault would miss its point.\n  \
                 At first: {}\n  Later:    {}\n\
                 Keep all that changes in the world, and leave nothing to chance or to a race.",
                expected.outline,
                found.map_or("nothing more happens", |found| &found.outline),
            ));
        }
    }
    Ok(())
}
