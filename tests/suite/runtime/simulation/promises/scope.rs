//! Promise 2: a cancel stops all of its target at once, and nothing is stopped without a cause.

use std::{ops::Range, time::Duration};

use anyhow::{Result, ensure};
use haltable::{CallStatus, RunStatus};

use crate::runtime::simulation::{
    history::{Call, History, LineNo, Run},
    team::TIME_LIMIT,
    tools::{GRACE, TIMEOUT, is_uninterruptible},
    trace::{HaltSource, Record, SessionIndex, Target, WorkKind},
};

pub fn check(history: &History<'_>) -> Result<()> {
    check_cancels(history)?;
    check_stopped_runs(history)?;
    check_stopped_calls(history)
}

/// Checks that each cancel stops its target, and that nothing starts after it is acknowledged.
fn check_cancels(history: &History<'_>) -> Result<()> {
    for (at, session, record) in history.records() {
        match *record {
            Record::Cancel(target) => check_stops_at_once(history, session, target, at)?,
            // The user can learn of a sub-agent's run whose start a failing store did not append.
            Record::CancelAcknowledged(Target::Run(id))
                if history
                    .run(id)
                    .is_some_and(|run| run.parent.is_some() && run.span.start > at) => {}
            Record::CancelAcknowledged(target) => {
                check_starts_nothing(history, session, target, at..history.lines.len())?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks that each run that was cancelled or ran out of time had a cause.
fn check_stopped_runs(history: &History<'_>) -> Result<()> {
    for run in &history.runs {
        let Range { start, end } = run.span;
        let is_cancelled = run.status() == Some(RunStatus::Cancelled);
        ensure!(
            !is_cancelled || run_has_cause(history, run, end),
            "nobody cancelled the run that ends at {end}"
        );
        // A deadline counts from its decision, which the trace shows only once it is stored.
        let took = history.time(end) - history.time(start) + history.lag();
        ensure!(
            !run.is_out_of_time() || took >= TIME_LIMIT,
            "the run that ends at {end} had time left"
        );
    }
    Ok(())
}

/// Checks that each call that was cancelled or timed out had a cause.
fn check_stopped_calls(history: &History<'_>) -> Result<()> {
    for call in &history.calls {
        let end = call.span.end;
        let execution = history.executions(call).pop();
        match call.end().map(|result| result.status) {
            Some(CallStatus::Cancelled) => {
                let child = history.runs.iter().find(|run| run.parent == Some(call.id));
                let with_child =
                    child.is_some_and(|run| run.status() == Some(RunStatus::Cancelled));
                ensure!(
                    with_child || call_has_cause(history, call, end),
                    "nobody cancelled the call that ends at {end}"
                );
                ensure!(
                    execution.is_none_or(|(_, execution)| !is_uninterruptible(execution.tag)),
                    "the call that ends at {end} is uninterruptible"
                );
            }
            Some(CallStatus::TimedOut) => {
                // A nested call also ends when the time of a call above it runs out.
                let outermost = history.outermost(call);
                let executions = history.executions(outermost);
                let start =
                    executions.iter().map(|(item, _)| item.span.start).rfind(|at| *at < end);
                let start = start.unwrap_or(outermost.span.start);
                // A client's time counts from the decision to start its call.
                let lag = if executions.is_empty() { history.lag() } else { Duration::ZERO };
                ensure!(
                    history.time(end) - history.time(start) + lag >= TIMEOUT,
                    "the call that ends at {end} had time left"
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks that the target's running requests and tools end at the time of line `at`. A tool that
/// ignores its token gets the grace period.
pub fn check_stops_at_once(
    history: &History<'_>,
    session: SessionIndex,
    target: Target,
    at: LineNo,
) -> Result<()> {
    for item in history.work.iter().filter(|item| item.span.contains(&at)) {
        let allowed = match item.kind {
            WorkKind::Tool(execution) if is_uninterruptible(execution.tag) => continue,
            WorkKind::Tool(execution) if execution.ignores_cancel => GRACE,
            WorkKind::Tool(_) | WorkKind::Request(_) => Duration::ZERO,
            WorkKind::ScopedTask(_) | WorkKind::Instance(_) => continue,
        };
        ensure!(
            history.time(item.span.end) <= history.time(at) + allowed
                || !history.belongs_to(item, session, target),
            "the work of {} goes on after the stop at {at}",
            item.span.start
        );
    }
    Ok(())
}

/// Checks that no work of the target starts in this span, after its first instant. A call that is
/// uninterruptible goes on, and can start tasks and requests of its own.
pub fn check_starts_nothing(
    history: &History<'_>,
    session: SessionIndex,
    target: Target,
    span: Range<LineNo>,
) -> Result<()> {
    let later = history.after_instant(span.start)..span.end;
    for item in history.work.iter().filter(|item| later.contains(&item.span.start)) {
        ensure!(
            matches!(item.kind, WorkKind::ScopedTask(tag) if is_uninterruptible(*tag))
                || !history.belongs_to(item, session, target),
            "the work of {} begins after the stop at {}",
            item.span.start,
            span.start
        );
    }
    Ok(())
}

/// Whether something before line `by` was meant to cancel this run.
pub fn run_has_cause(history: &History<'_>, run: &Run<'_>, by: LineNo) -> bool {
    let session = run.session;
    if history.has_cancel(session, 0..by, Target::Run(run.id)) {
        return true;
    }
    if let Some(call) = history.parent(run) {
        return call_has_cause(history, call, by);
    }

    let since = history.shortly_before(run.span.start);
    // A new prompt ends a run that was interrupted.
    let is_replaced = history.is_interrupted(session, run.span.start..by)
        && history.has(session, since..by, |record| matches!(record, Record::InputSent));
    is_replaced
        || history.has_cancel(session, since..by, Target::CurrentRun)
        || history.is_closing(session, run.span.start..by)
}

/// Whether something before line `by` was meant to cancel this call.
fn call_has_cause(history: &History<'_>, call: &Call<'_>, by: LineNo) -> bool {
    let session = call.session;
    let span = call.span.start..by;
    let is_named = history.has_cancel(session, 0..by, Target::Call(call.id));
    if let Some(caller) = call.caller.and_then(|caller| history.call(caller)) {
        return is_named
            || call_has_cause(history, caller, by)
            || history.is_interrupted(session, caller.span.start..by);
    }
    let store_has_failed =
        history.has(session, span.clone(), |record| matches!(record, Record::StoreFailed));
    if is_named
        || store_has_failed
        || (history.run_of(call).was_stopped() && !(call.is_background() && call.is_kept()))
    {
        return true;
    }

    // A background call can also be stopped by another call, a halt, a close or an interruption.
    let Some(handle) = call.handle() else { return false };
    let by_other_call = |other: &Call<'_>| {
        let arguments = &other.call.arguments;
        let cancels = arguments["action"] == "cancel" && arguments["handle"] == handle;
        let halts = history.outermost(other).is_background()
            && other.end().is_some_and(|result| result.status == CallStatus::Halted);
        (cancels || halts)
            && other.session == session
            && other.span.start < by
            && other.span.end > span.start
    };
    let by_halted_run = |run: &Run<'_>| {
        let is_halted = run.session == session
            && run.parent.is_none()
            && run.status() == Some(RunStatus::Halted);
        is_halted && run.span.start < by && run.span.end > span.start
    };
    // A halt in the background shows in no status if a hook raised it, or if its clean-up hung.
    let by_raised_halt = history.has(session, span.clone(), |record| {
        let halting = match record {
            Record::Halt(HaltSource::AfterCallHook(id), _) => history.call(*id),
            Record::Halt(HaltSource::Tool(tag), _) => history.call_with_tag(*tag),
            _ => None,
        };
        halting.is_some_and(|other| history.outermost(other).is_background())
    });
    by_raised_halt
        || history.calls.iter().any(by_other_call)
        || history.runs.iter().any(by_halted_run)
        || history.is_closing(session, span.clone())
        || history.is_interrupted(session, span)
}
