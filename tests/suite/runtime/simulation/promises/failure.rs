//! Promise 5: a tool's failure becomes an error for its model, and the run goes on. The tool's
//! instance survives an error, and is replaced after a panic.

use anyhow::{Result, ensure};
use haltable::{CallStatus, EventKind, RunStatus};

use crate::runtime::simulation::{
    history::{Call, History, WorkItem},
    trace::{Exit, Record},
    world::{HOOK_ERROR, MODEL_ERROR, STORE_ERROR, TOOL_ERROR},
};

/// The errors with which a run may fail: those of its own model, its own hooks and its store.
const OWN_ERRORS: [&str; 5] =
    [STORE_ERROR, MODEL_ERROR, "sent nothing", HOOK_ERROR, "no acceptable answer"];

pub fn check(history: &History<'_>) -> Result<()> {
    check_tool_failures(history)?;
    check_run_outcomes(history)?;
    check_instances(history)
}

/// Checks that the model is told of each error or panic of a tool.
fn check_tool_failures(history: &History<'_>) -> Result<()> {
    for call in &history.calls {
        let (Some(result), Some((work, _))) = (call.end(), history.executions(call).pop()) else {
            continue;
        };
        if matches!(work.exit, Some(Exit::Failed | Exit::Panicked)) {
            // A stop that came first gives the status, and a hook may withhold the text.
            let is_told = match result.status {
                CallStatus::Error => {
                    result.output.contains(TOOL_ERROR) || result.output.contains("withheld")
                }
                status => matches!(
                    status,
                    CallStatus::Cancelled | CallStatus::TimedOut | CallStatus::Unknown
                ),
            };
            ensure!(is_told, "the model is not told of the failure at {}", work.span.end);
        }
    }
    Ok(())
}

/// Checks that a run fails only with its own error, and otherwise goes on after its last result.
fn check_run_outcomes(history: &History<'_>) -> Result<()> {
    for run in &history.runs {
        let Some(outcome) = run.outcomes.first() else { continue };
        let end = run.span.end;
        if outcome.status == RunStatus::Failed {
            ensure!(
                OWN_ERRORS.iter().any(|error| outcome.text.contains(error)),
                "the run that ends at {end} fails with an error that is not its own"
            );
            let result = history.parent(run).and_then(|call| call.end());
            ensure!(
                result.is_none_or(|result| result.status == CallStatus::Error),
                "the failure at {end} is no error for the parent"
            );
        }
        if outcome.status == RunStatus::Completed && outcome.data.is_null() {
            let results = history
                .calls
                .iter()
                .filter(|call| call.run == run.id && call.caller.is_none())
                .flat_map(|call| &call.results);
            let last = results.map(|(at, _)| *at).max().unwrap_or(run.span.start);
            let goes_on = |item: &WorkItem<'_>| {
                item.is_request() && item.run == Some(run.id) && item.span.start > last
            };
            // A run that the user has started only to compact makes no request of its own.
            let is_compaction = last == run.span.start
                && history.has(run.session, run.span.clone(), |record| {
                    matches!(record, Record::Stored(event) if event.run == Some(run.id)
                        && matches!(event.kind, EventKind::Compacted { .. }))
                });
            ensure!(
                history.work.iter().any(goes_on)
                    || (is_compaction && history.config.extras.compactions),
                "the run does not go on after the result at {last}"
            );
        }
    }
    Ok(())
}

/// One execution of a tool that has an instance.
struct InstanceUse<'a> {
    instance: u64,
    work: &'a WorkItem<'a>,
    call: &'a Call<'a>,
}

fn check_instances(history: &History<'_>) -> Result<()> {
    let uses: Vec<_> = history
        .work
        .iter()
        .filter_map(|work| {
            let instance = work.execution()?.instance?;
            Some(InstanceUse { instance, work, call: history.call(work.call?)? })
        })
        .collect();
    for index in 0..uses.len() {
        check_not_reused_after_panic(history, &uses, index)?;
        check_not_replaced_needlessly(history, &uses, index)?;
    }
    Ok(())
}

/// Checks that the use at `index` does not get an instance that is known to have panicked.
fn check_not_reused_after_panic(
    history: &History<'_>,
    uses: &[InstanceUse<'_>],
    index: usize,
) -> Result<()> {
    let InstanceUse { instance, work, call } = uses[index];
    let at = work.span.start;
    for earlier in uses[..index].iter().filter(|earlier| earlier.instance == instance) {
        // Within one instant, a call counts as later only if it started after the other's result.
        let started = call.starts.iter().rfind(|start| **start < at);
        let is_known = history.after_instant(earlier.work.span.end) <= at
            || started.is_some_and(|start| earlier.call.span.end < *start);
        ensure!(
            !(earlier.work.exit == Some(Exit::Panicked) && is_known),
            "the call at {at} gets the instance that panicked at {}",
            earlier.work.span.end
        );
    }
    Ok(())
}

/// Checks that the use at `index` gets a new instance only if the previous one was lost.
fn check_not_replaced_needlessly(
    history: &History<'_>,
    uses: &[InstanceUse<'_>],
    index: usize,
) -> Result<()> {
    let InstanceUse { instance, work, call } = uses[index];
    let at = work.span.start;
    let is_shared = &*call.call.tool == "shared";
    let same_tool = uses[..index].iter().filter(|other| {
        other.call.call.tool == call.call.tool && (is_shared || other.call.run == call.run)
    });
    let Some(previous) = same_tool.max_by_key(|other| other.instance) else { return Ok(()) };

    let loses_instance = |work: &WorkItem<'_>| {
        work.span.end < at
            && (work.exit == Some(Exit::Panicked)
                || (!is_shared && work.exit == Some(Exit::Dropped)))
    };
    let span = history.shortly_before(previous.work.span.start)..at;
    let is_closed = if is_shared {
        history.has(0, span.clone(), |record| matches!(record, Record::Closed))
    } else {
        history.config.unloads || history.is_interrupted(call.session, span.clone())
    };
    let is_lost = is_closed
        || uses
            .iter()
            .any(|other| other.instance == previous.instance && loses_instance(other.work))
        || history.has(0, span, |record| matches!(record, Record::Crashed));
    ensure!(
        instance <= previous.instance || is_lost,
        "the call at {at} gets a new instance, though the old one was sound"
    );
    Ok(())
}
