//! Promise 4: a halt ends its run and the runs above it at once, with its message. No run is halted
//! without one.

use anyhow::{Result, ensure};
use haltable::{CallStatus, RunStatus};

use super::scope::{check_starts_nothing, check_stops_at_once, run_has_cause};
use crate::runtime::simulation::{
    history::{Call, History, LineNo, Run},
    trace::{HaltSource, Record, Target},
};

pub fn check(history: &History<'_>) -> Result<()> {
    check_raised_halts(history)?;
    check_stored_halts(history)?;
    check_halted_runs(history)
}

/// Checks that each halt that a tool or a hook raised takes effect.
fn check_raised_halts(history: &History<'_>) -> Result<()> {
    for (at, session, record) in history.records() {
        let Record::Halt(source, ref message) = *record else { continue };
        match source {
            HaltSource::Tool(tag) => {
                let Some(call) = history.call_with_tag(tag) else { continue };
                let status = call.end().map(|result| result.status);
                let is_lost = history.is_interrupted(session, call.span.clone());
                ensure!(
                    is_lost || matches!(status, Some(CallStatus::Halted | CallStatus::Unknown)),
                    "the call that halts at {at} is {status:?}"
                );
                check_propagation(history, call, at)?;
            }
            HaltSource::AfterCallHook(id) => {
                if let Some(call) = history.call(id).filter(|call| !is_given_up(history, call, at))
                {
                    check_propagation(history, call, at)?;
                }
            }
            HaltSource::Hook(id) => {
                if let Some(run) = history.run(id)
                    && run.span.contains(&at)
                    && !history.is_interrupted(session, run.span.clone())
                    && !has_ended_beside(history, run, at, message)
                {
                    check_run_ends(history, run, at, run.span.end)?;
                }
            }
            HaltSource::User(_) => {}
        }
    }
    Ok(())
}

/// Whether the hooks' time for a nested call ran out at the instant of line `at`.
fn is_given_up(history: &History<'_>, call: &Call<'_>, at: LineNo) -> bool {
    call.caller.is_some()
        && call.end().is_some_and(|end| end.output.starts_with("The call was interrupted"))
        && history.time(call.span.end) <= history.time(at) + history.lag()
}

/// Whether a run's end was decided before a hook halted on a call in the background, although the
/// trace shows that end only once it is stored.
fn has_ended_beside(history: &History<'_>, run: &Run<'_>, at: LineNo, message: &str) -> bool {
    let has_raised_it = |call: &Call<'_>| {
        history.outermost(call).is_background()
            && call.end().is_some_and(|result| &*result.output == message)
    };
    history.time(run.span.end) <= history.time(at) + history.lag()
        && history.calls.iter().any(has_raised_it)
}

/// Checks that each halted result in the journal ends its run, even if a crash follows it.
fn check_stored_halts(history: &History<'_>) -> Result<()> {
    let is_halted =
        |call: &&Call<'_>| call.end().is_some_and(|end| end.status == CallStatus::Halted);
    for call in history.calls.iter().filter(is_halted) {
        let at = call.span.end;
        // The halt of a nested call does not reach a run that began during its clean-up.
        let is_over = |run: &Run<'_>| {
            call.caller.is_some()
                && history.has(
                    call.session,
                    call.span.start..run.span.start.max(call.span.start),
                    |record| matches!(record, Record::Halt(..)),
                )
        };
        let is_affected = |run: &&Run<'_>| {
            if history.outermost(call).is_background() {
                run.session == call.session
                    && run.parent.is_none()
                    && run.span.contains(&at)
                    && !is_over(run)
            } else {
                run.id == call.run
            }
        };
        for run in history.runs.iter().filter(is_affected) {
            check_run_ends(history, run, at, run.span.end)?;
        }
    }
    Ok(())
}

/// Checks that each halted run has a source, and passes the message on to its parent call.
fn check_halted_runs(history: &History<'_>) -> Result<()> {
    for run in history.runs.iter().filter(|run| run.status() == Some(RunStatus::Halted)) {
        let end = run.span.end;
        ensure!(
            has_source(history, run),
            "nothing halted the run that ends at {end} with that message"
        );
        let Some(call) = history.parent(run) else { continue };
        let expected = if is_contained(call) { CallStatus::Error } else { CallStatus::Halted };
        let is_told = call.end().is_some_and(|result| {
            let output = &result.output;
            result.status == expected
                && (output.contains(&run.outcomes[0].text) || output.contains("withheld"))
        });
        let is_lost =
            call.is_background() && history.is_interrupted(call.session, call.span.clone());
        ensure!(
            is_told || is_lost,
            "the parent of the run that ends at {end} is not given its halt as {expected:?}"
        );
    }
    Ok(())
}

/// Whether the call is to the sub-agent whose halts become errors for its parent.
fn is_contained(call: &Call<'_>) -> bool {
    &*call.call.tool == "contained"
}

/// Checks that the halt of a running call stops all work beside it, and climbs to the parent run
/// unless another stop came first.
fn check_propagation(history: &History<'_>, call: &Call<'_>, at: LineNo) -> Result<()> {
    let call = history.outermost(call);
    let session = call.session;
    let run = history.run_of(call);
    if call.is_background() {
        if history.is_interrupted(session, call.span.clone()) {
            return Ok(());
        }
        check_stops_at_once(history, session, Target::Session, at)?;
        // The session stays quiet until the user sends something.
        let next_input = history
            .records()
            .skip(history.shortly_before(at))
            .find(|(_, owner, record)| *owner == session && matches!(record, Record::InputSent));
        let until = next_input.map_or(history.lines.len(), |(at, ..)| at);
        return check_starts_nothing(history, session, Target::Session, at..until);
    }

    if history.is_interrupted(session, call.span.start..run.span.end) {
        return Ok(());
    }
    check_stops_at_once(history, session, Target::Run(run.id), at)?;
    check_starts_nothing(history, session, Target::Run(run.id), at..history.lines.len())?;
    check_run_ends(history, run, at, history.after_instant(at))?;
    match history.parent(run) {
        _ if run.status() != Some(RunStatus::Halted) => Ok(()),
        Some(parent) if is_contained(parent) => Ok(()),
        Some(parent) => check_propagation(history, parent, at),
        None => check_stops_at_once(history, session, Target::Session, at),
    }
}

/// Checks that a run makes no request after the halt at line `at`, and ends as stopped. It may end
/// as cancelled only for a cause before line `by`.
fn check_run_ends(history: &History<'_>, run: &Run<'_>, at: LineNo, by: LineNo) -> Result<()> {
    let mut requests =
        history.work.iter().filter(|item| item.is_request() && item.run == Some(run.id));
    ensure!(
        requests.all(|item| item.span.start < history.after_instant(at)),
        "a request follows the halt at {at}"
    );
    let is_stopped = match run.status() {
        Some(RunStatus::Cancelled) => run_has_cause(history, run, by),
        _ => run.was_stopped(),
    };
    ensure!(is_stopped, "the run that is halted at {at} ends as {:?}", run.status());
    Ok(())
}

/// Whether a halted run's message was raised in that run, or came with a result that can halt it.
fn has_source(history: &History<'_>, run: &Run<'_>) -> bool {
    let text = &run.outcomes[0].text;
    let can_halt_run = |call: &Call<'_>| {
        call.run == run.id || (history.outermost(call).is_background() && run.parent.is_none())
    };
    let is_raised = history.has(run.session, 0..run.span.end, |record| match record {
        Record::Halt(HaltSource::Hook(id), message) => {
            message == text && (*id == run.id || run.parent.is_none())
        }
        Record::Halt(HaltSource::Tool(tag), message) => {
            message == text && history.call_with_tag(*tag).is_some_and(can_halt_run)
        }
        Record::Halt(HaltSource::AfterCallHook(id) | HaltSource::User(id), message) => {
            message == text && history.call(*id).is_some_and(can_halt_run)
        }
        _ => false,
    });

    // A rule's halt is seen only as a result.
    let by_rule = |call: &Call<'_>| {
        call.starts.is_empty()
            && call
                .end()
                .is_some_and(|end| end.status == CallStatus::Halted && *end.output == **text)
    };
    let by_child = |call: &Call<'_>| {
        let is_halted = |child: &Run<'_>| {
            child.parent == Some(call.id)
                && child.status() == Some(RunStatus::Halted)
                && child.outcomes[0].text == *text
        };
        !is_contained(call) && history.runs.iter().any(is_halted)
    };
    // A run that began during the clean-up after a halt gets its text only as the hooks have left it.
    let by_earlier_halt = |call: &Call<'_>| {
        call.run != run.id
            && run.span.contains(&call.span.end)
            && call
                .end()
                .is_some_and(|end| end.status == CallStatus::Halted && *end.output == **text)
    };
    // A failing store can lose the result or the sub-agent's run that a halt came with.
    let has =
        |is_wanted: &dyn Fn(&Record) -> bool| history.has(run.session, run.span.clone(), is_wanted);
    let by_lost_halt = has(&|record| matches!(record, Record::StoreFailed))
        && (text.starts_with("A rule halts")
            || has(&|record| matches!(record, Record::Halt(_, message) if message == text)));
    let is_source = |call: &Call<'_>| by_rule(call) || by_child(call) || by_earlier_halt(call);
    is_raised
        || by_lost_halt
        || history
            .calls
            .iter()
            .any(|call| call.session == run.session && can_halt_run(call) && is_source(call))
}
