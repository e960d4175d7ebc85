//! Whatever is reported finished has no work left.

use anyhow::{Result, bail, ensure};
use haltable::{CallStatus, RunStatus};

use super::super::{
    story::{At, Piece, Story},
    trace::{Note, Seat, Target, Work},
};

pub fn check(story: &Story<'_>) -> Result<()> {
    for call in story.calls.iter().filter(|call| call.end().is_some()) {
        is_over(story, call.seat, Target::Call(call.id), call.span.end, story.lines.len())?;
    }
    for run in story.runs.iter().filter(|run| run.status().is_some()) {
        is_over(story, run.seat, Target::Run(run.id), run.span.end, story.lines.len())?;
        for job in story
            .calls
            .iter()
            .filter(|job| job.seat == run.seat && job.span.contains(&run.span.end))
        {
            let is_doomed = (run.parent.is_none() && run.status() == Some(RunStatus::Halted))
                || (run.was_stopped() && job.run == run.id && !job.is_kept());
            ensure!(
                !is_doomed,
                "the call of {} outlasts the run that was stopped at {}",
                job.span.start,
                run.span.end
            );
        }
    }
    for (at, seat, note) in story.notes() {
        match *note {
            Note::Heard(call, _) => is_over(story, seat, Target::Call(call), at, at)?,
            Note::Closed => is_over(story, seat, Target::Session, at, at)?,
            Note::Hung => bail!("the process never ends"),
            Note::Leaked(tasks) => bail!("{tasks} tasks outlive their runtime at {at}"),
            _ => {}
        }
    }
    Ok(())
}

/// No work of the target is under way at `at`, or begins between that and `until`.
fn is_over(story: &Story<'_>, seat: Seat, target: Target, at: At, until: At) -> Result<()> {
    let is_late = |piece: &&Piece<'_>| piece.span.end > at && piece.span.start < until;
    for piece in
        story.pieces.iter().filter(is_late).filter(|piece| story.is_under(piece, seat, target))
    {
        let is_excused = match piece.work {
            // A session's instance outlasts its runs.
            Work::Instance(_) => target != Target::Session,
            // A clean-up that hangs is aborted, and the result says that its end was not seen.
            Work::Helper(_) => {
                let end = piece.call.and_then(|call| story.call(call)?.end());
                piece.span.end < story.after_instant(at)
                    && end.is_some_and(|end| end.status == CallStatus::Unknown)
            }
            Work::Request(_) | Work::Body(_) => false,
        };
        ensure!(
            is_excused,
            "the work of {} goes on after its end was reported at {at}",
            piece.span.start
        );
    }
    Ok(())
}
