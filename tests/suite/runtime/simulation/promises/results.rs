//! Promise 3: each call has one result and each run one outcome. They say what really happened, and
//! the model, subscribers and callers all see the same ones.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use haltable::{CallStatus, Error, Outcome, RunId, RunStatus};

use crate::runtime::simulation::{
    history::{Call, History, LineNo},
    trace::{Exit, Record, SessionIndex, Target, WorkKind},
};

/// How long a clean-up may take after the grace period.
const CLEANUP: Duration = Duration::from_secs(5);

pub fn check(history: &History<'_>) -> Result<()> {
    for run in &history.runs {
        let ends = run.outcomes.len();
        ensure!(ends == 1, "the run of {} has {ends} ends", run.span.start);
    }
    for call in &history.calls {
        let first = call.span.start;
        let results = call.results.len();
        let background_results = call.background_results.len();
        ensure!(results == 1, "the call of {first} has {results} results");
        ensure!(
            background_results == usize::from(call.is_background()),
            "the work of {first} has {background_results} ends"
        );
        let end_above = match call.caller.and_then(|caller| history.call(caller)) {
            Some(caller) => caller.span.end,
            None => history.run_of(call).span.end,
        };
        ensure!(
            call.results[0].0 < end_above,
            "the call of {first} outlasts its run or its caller"
        );
        check_result_is_accurate(history, call)?;
    }
    check_observers(history)
}

/// Checks that each result and outcome that anybody saw is the one in the journal.
fn check_observers(history: &History<'_>) -> Result<()> {
    for (at, session, record) in history.records() {
        match record {
            Record::TranscriptSeen(Err(error)) => bail!("at {at}, {error}"),
            Record::TranscriptSeen(Ok(results)) => {
                for (id, status) in results {
                    let stored = history.call(*id).map(|call| call.results[0]);
                    let is_stored =
                        stored.is_some_and(|(when, result)| when < at && result.status == *status);
                    // Unlike a model, the user can read a result that the store then fails to append.
                    let by_model = matches!(
                        history.lines[at - 1].record,
                        Record::WorkStarted(_, WorkKind::Request(_))
                    );
                    ensure!(
                        is_stored || (!by_model && history.config.store),
                        "a result at {at} is not the journal's"
                    );
                }
            }
            Record::ResultReceived(id, status) => {
                let call = history.call(*id);
                let is_stored = call.is_some_and(|call| {
                    call.span.end < at && call.end().is_some_and(|end| end.status == *status)
                });
                ensure!(is_stored, "the result received at {at} is not the journal's");
            }
            Record::AnswerReceived(tag, Some(answer)) => {
                let asked = tag.to_string();
                ensure!(*answer == asked, "a tool gets another's answer at {at}");
            }
            Record::RunAwaited(run, outcome) => {
                check_awaited_outcome(history, session, *run, outcome, at)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks that a call's result says what its tool did. Promises 4 and 5 cover halts and failures.
fn check_result_is_accurate(history: &History<'_>, call: &Call<'_>) -> Result<()> {
    let (Some(result), Some((work, _))) = (call.end(), history.executions(call).pop()) else {
        return Ok(());
    };
    let end = call.span.end;
    let status = result.status;
    ensure!(
        status != CallStatus::Denied && !result.output.contains("Nothing was done"),
        "the call that ends at {end} has run"
    );
    let is_accurate = match work.exit {
        _ if status == CallStatus::Unknown => {
            let is_stuck = history.work.iter().any(|item| {
                // A stuck clean-up of a nested call also holds up the calls above it.
                history.belongs_to(item, call.session, Target::Call(history.outermost(call).id))
                    && matches!(item.kind, WorkKind::ScopedTask(_))
                    && item
                        .call
                        .and_then(|id| history.executions(history.call(id)?).pop())
                        .is_some_and(|(owner, _)| {
                            history.time(item.span.end) >= history.time(owner.span.end) + CLEANUP
                        })
            });
            is_stuck || history.is_interrupted(call.session, call.span.clone())
        }
        Some(Exit::Done) => status == CallStatus::Ok,
        Some(Exit::Cancelled | Exit::Dropped) => {
            matches!(status, CallStatus::Cancelled | CallStatus::TimedOut)
        }
        _ => status != CallStatus::Ok,
    };
    ensure!(
        is_accurate,
        "the call that ends at {end} is {status:?}, but its tool was {:?}",
        work.exit
    );
    Ok(())
}

/// Checks that awaiting a run gave the journal's outcome, or an error that has a cause.
fn check_awaited_outcome(
    history: &History<'_>,
    session: SessionIndex,
    run: RunId,
    given: &Result<Outcome, Error>,
    at: LineNo,
) -> Result<()> {
    let stored = history.run(run).filter(|run| run.span.end < at).map(|run| run.outcomes[0]);
    let is_right = match (given, stored) {
        (Err(Error::Store(_)), _) => history
            .has(session, 0..at, |record| matches!(record, Record::StoreFailed | Record::Draining)),
        // A cancel, or a halt in the background, can still reach the run that a close has just suspended.
        (Ok(outcome), Some(stored)) if outcome.status == RunStatus::Waiting => {
            outcome == stored || matches!(stored.status, RunStatus::Cancelled | RunStatus::Halted)
        }
        (Ok(outcome), Some(stored)) => outcome == stored,
        (Err(error), Some(stored)) => {
            stored.status == RunStatus::Failed && stored.text == error.to_string()
        }
        (Ok(outcome), None) if outcome.status == RunStatus::Waiting => true,
        // The run was dropped from the queue, and hands its prompt back.
        (Ok(outcome), None) => {
            history.run(run).is_none()
                && outcome.status == RunStatus::Cancelled
                && outcome.unsent.len() == 1
        }
        (Err(Error::Closed), None) => history.has(session, 0..at, |record| {
            matches!(record, Record::Cancel(Target::Session) | Record::Draining)
        }),
        (Err(_), None) => false,
    };
    ensure!(is_right, "the caller's outcome at {at} is not the journal's");
    Ok(())
}
