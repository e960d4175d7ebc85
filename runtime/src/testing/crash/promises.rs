//! The checks that every trial must pass. Each returns the problem in words for the user.

use std::collections::{HashMap, HashSet};

use super::log::{Log, Record};
use crate::{
    journal::EntryKind,
    policy::NO_APPROVER,
    protocol::{CallId, CallStatus, RunId, RunStatus, ToolCall},
};

type Verdict = Result<(), String>;

/// Checks for the failures that the runtime contains, and that a check of the world could overlook.
/// `hint` ends the messages about a tool.
pub(super) fn nothing_fails(log: &Log, hint: &str) -> Verdict {
    for record in &log.records {
        if let Record::Panicked(call, message) = record {
            return Err(format!("The tool {} panics: {message}{hint}", call.tool));
        }
    }
    for (call, result) in log.results() {
        if result.status == CallStatus::TimedOut && result.has_started() {
            return Err(format!("The call of {} hangs until its timeout.{hint}", call.tool));
        }
    }
    for fact in log.facts() {
        if let EntryKind::RunFinished(outcome) = fact.kind
            && outcome.status == RunStatus::Failed
        {
            return Err(format!("A run fails: {}", outcome.text));
        }
    }
    Ok(())
}

/// Checks that no mistake in the script or the agent keeps a tool out of the test.
pub(super) fn calls_reach_their_tools(log: &Log) -> Verdict {
    let started: HashSet<_> = started_calls(log).collect();
    for (call, result) in log.results() {
        let is_mistake = result.status == CallStatus::Error || result.output.contains(NO_APPROVER);
        if is_mistake && !started.contains(&call.id) {
            return Err(format!("The call of {} never starts: {}", call.tool, result.output));
        }
    }
    Ok(())
}

pub(super) fn a_call_starts(log: &Log) -> Verdict {
    match started_calls(log).next() {
        Some(_) => Ok(()),
        None => Err("No call starts, so there is nothing to test. Add a prompt to which the \
            model replies with a call."
            .into()),
    }
}

fn started_calls(log: &Log) -> impl Iterator<Item = CallId> {
    log.facts().filter_map(|fact| match fact.kind {
        EntryKind::CallStarted(call) => Some(call.id),
        _ => None,
    })
}

/// Checks the promises of docs/cancellation.md on the log of a trial that has come to its end.
pub(super) fn are_kept(log: &Log) -> Verdict {
    no_work_outlives_its_call(log)?;
    nothing_starts_after_a_stop(log)?;
    each_call_has_one_result(log)?;
    nothing_is_done_twice(log)?;
    transcripts_are_valid(log)
}

/// Checks that a shutdown leaves no more tasks than the undisturbed run leaves for good, such as
/// those of a pool of connections.
pub(super) fn no_task_is_left(log: &Log, undisturbed: &Log) -> Verdict {
    let tasks_left = |log: &Log| {
        let counts = log.records.iter().filter_map(|record| match record {
            Record::Exited(tasks) => Some(*tasks),
            _ => None,
        });
        counts.max().unwrap_or_default()
    };
    if tasks_left(log) > tasks_left(undisturbed) {
        return Err(
            "Work goes on after a stop: a task still runs when the runtime has shut down. \
            In a tool, start tasks with `cx.spawn`, and not with `tokio::spawn`."
                .into(),
        );
    }
    Ok(())
}

fn no_work_outlives_its_call(log: &Log) -> Verdict {
    for record in &log.records {
        if let Record::Survived(call, work) = record {
            return Err(format!(
                "Work goes on after a stop: the call of {} has its result, but this was not seen \
                 to end: {work}.",
                call.tool
            ));
        }
    }
    Ok(())
}

fn nothing_starts_after_a_stop(log: &Log) -> Verdict {
    let mut stops = HashMap::<RunId, RunStatus>::new();
    // An uninterruptible call or a clean-up may still make nested calls.
    for fact in log.facts().filter(|fact| fact.caller.is_none() && !fact.is_deferred) {
        match (fact.kind, stops.get(&fact.run).copied()) {
            (EntryKind::Stopping { status, .. }, None) => _ = stops.insert(fact.run, *status),
            (EntryKind::Requested, Some(_)) => {
                return Err("The model is asked again after its run was stopped.".into());
            }
            (EntryKind::CallStarted(call), Some(_)) => {
                return Err(format!("A call of {} starts after its run was stopped.", call.tool));
            }
            (EntryKind::RunFinished(outcome), Some(status)) if outcome.status != status => {
                return Err(format!("A run is {status}, but ends as {}.", outcome.status));
            }
            _ => {}
        }
    }
    Ok(())
}

fn each_call_has_one_result(log: &Log) -> Verdict {
    let mut calls: Vec<&ToolCall> = Vec::new();
    for fact in log.facts() {
        match fact.kind {
            EntryKind::Replied { message: Some(message), .. } => calls.extend(message.calls()),
            EntryKind::ApprovalRequested { call, .. } | EntryKind::CallStarted(call) => {
                calls.push(call);
            }
            _ => {}
        }
    }

    let mut counts = HashMap::<CallId, usize>::new();
    for (call, _) in log.results() {
        *counts.entry(call.id).or_default() += 1;
    }
    for call in calls {
        let count = counts.get(&call.id).copied().unwrap_or_default();
        if count != 1 {
            return Err(format!("A call of {} has {count} results, and not one.", call.tool));
        }
    }
    Ok(())
}

fn nothing_is_done_twice(log: &Log) -> Verdict {
    let callers: HashMap<CallId, CallId> =
        log.facts().filter_map(|fact| fact.kind.advanced_call().zip(fact.caller)).collect();
    let outermost = |mut call: CallId| {
        while let Some(caller) = callers.get(&call) {
            call = *caller;
        }
        call
    };

    let mut earlier_processes: Vec<&ToolCall> = Vec::new();
    let mut this_process: Vec<&ToolCall> = Vec::new();
    for record in &log.records {
        let (call, nature) = match record {
            Record::Ran(call, nature) => (call, nature),
            Record::Restarted => {
                earlier_processes.append(&mut this_process);
                continue;
            }
            _ => continue,
        };

        let is_same = |earlier: &&ToolCall| earlier.id == call.id;
        let tool = &call.tool;
        if this_process.iter().any(is_same)
            || (!nature.repeatable && earlier_processes.iter().any(is_same))
        {
            return Err(format!("Something is done twice: one call of {tool} runs twice."));
        }
        // A tool that is repeated makes its nested calls anew, with new ids.
        let is_made_anew = |earlier: &&ToolCall| {
            (&earlier.tool, &earlier.arguments) == (tool, &call.arguments)
                && outermost(earlier.id) == outermost(call.id)
        };
        if !nature.repeatable && !nature.only_reads() && earlier_processes.iter().any(is_made_anew)
        {
            return Err(format!(
                "Something is done twice: {tool} is not repeatable, but a repeatable tool calls it \
                 again after the crash. Declare the caller not repeatable, or else declare that \
                 {tool} only reads or is repeatable."
            ));
        }
        this_process.push(call);
    }
    Ok(())
}

fn transcripts_are_valid(log: &Log) -> Verdict {
    let checked = log.sessions.iter().try_for_each(|session| session.state.check());
    checked.map_err(|error| format!("A provider would refuse the transcript: {error}."))
}

/// No agent can make the runtime break these promises, so the tests forge the logs.
#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        journal::Entry,
        policy::Nature,
        protocol::{CallResult, Message, Outcome, Part, Role},
        store::SessionInfo,
    };

    fn call() -> ToolCall {
        ToolCall::new("pay", serde_json::Value::Null)
    }

    fn stored(kinds: impl IntoIterator<Item = EntryKind>) -> Log {
        let run = RunId::new();
        let entries = kinds.into_iter().map(|kind| Entry::new(run, kind, Duration::ZERO));
        let records = vec![Record::Stored(SessionInfo::new().id, entries.collect())];
        Log { records, ..Log::default() }
    }

    fn problem(log: &Log) -> String {
        are_kept(log).unwrap_err()
    }

    #[test]
    fn a_missing_or_second_result_is_found() {
        let call = call();
        let with_results = |count| {
            let finished = (0..count).map(|_| EntryKind::CallFinished {
                call: call.clone(),
                result: Box::new(CallResult::interrupted()),
            });
            stored([EntryKind::CallStarted(call.clone())].into_iter().chain(finished))
        };
        assert_eq!(problem(&with_results(0)), "A call of pay has 0 results, and not one.");
        assert_eq!(are_kept(&with_results(1)), Ok(()));
        assert_eq!(problem(&with_results(2)), "A call of pay has 2 results, and not one.");
    }

    #[test]
    fn work_that_starts_after_a_stop_is_found() {
        let completed = Box::new(Outcome::new(RunStatus::Completed, String::new()));
        for (late, expected) in [
            (EntryKind::Requested, "The model is asked again"),
            (EntryKind::CallStarted(call()), "A call of pay starts after"),
            (EntryKind::RunFinished(completed), "A run is halted, but ends as completed."),
        ] {
            let status = RunStatus::Halted;
            let stop = EntryKind::Stopping { status, text: String::new(), drops_queue: false };
            assert!(problem(&stored([stop, late])).starts_with(expected));
        }
    }

    #[test]
    fn only_a_repeatable_call_may_run_again() {
        let call = call();
        let twice = |nature| {
            let ran = || Record::Ran(call.clone(), nature);
            Log { records: vec![ran(), Record::Restarted, ran()], ..Log::default() }
        };
        assert!(problem(&twice(Nature::changes())).ends_with("one call of pay runs twice."));
        assert_eq!(are_kept(&twice(Nature::changes().repeatable())), Ok(()));
    }

    #[test]
    fn a_transcript_with_an_unanswered_call_is_found() {
        let info = SessionInfo::new();
        let mut log = Log::new(std::slice::from_ref(&info));
        log.store(info.id, &[Entry::message(Message::new(Role::Assistant, [Part::Call(call())]))]);
        assert!(problem(&log).starts_with("A provider would refuse the transcript"));
    }
}
