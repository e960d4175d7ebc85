//! A check of a seed's history for each promise. Numbers after "at" are lines of the trace.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use haltable::{CallStatus, EventKind, RunStatus, Schedule, UnscheduleReason};

use super::{
    agent::answer_to,
    history::{End, History},
};
use crate::runtime::simulation::{
    store::name_of,
    tools::is_repeatable,
    trace::{Fact, Record, Tag},
};

type Check = fn(&History<'_>) -> Result<()>;

const PROMISES: [(&str, Check); 7] = [
    ("A schedule fires once, and not early", schedules_fire_once),
    ("An approved call runs once, and no other does", deferred_calls_run_once),
    ("Nothing that was acknowledged is lost", nothing_is_lost),
    ("What is in the inbox starts a run, unless a stop holds it", the_inbox_wakes),
    ("Nothing that a stopped run has set up fires", a_stop_reaches_the_future),
    ("A message arrives exactly once", messages_arrive_once),
    ("A wait ends with its answer, or with the end of its run", waits_end_well),
];

/// Describes the first violation of each promise that is broken.
pub fn violations(history: &History<'_>) -> Vec<String> {
    // The other checks need sessions that have come to rest.
    if history.lines.iter().any(|line| matches!(line.record, Record::Hung)) {
        return vec!["No wait hangs for ever".into()];
    }
    let violation =
        |(promise, check): &(&str, Check)| Some(format!("{promise}: {}", check(history).err()?));
    PROMISES.iter().filter_map(violation).collect()
}

/// Follows each schedule from its start to its end, which must have a cause.
fn schedules_fire_once(history: &History<'_>) -> Result<()> {
    let mut open = HashMap::<&str, Schedule>::new();
    let mut seen = HashSet::new();
    for (at, session, event) in history.events() {
        match &event.kind {
            EventKind::Scheduled(schedule) => {
                let is_new = seen.insert(&schedule.id);
                ensure!(is_new || !open.contains_key(&*schedule.id), "one is made again at {at}");
                open.insert(&schedule.id, schedule.clone());
            }
            EventKind::ScheduleFired { id, next, .. } => {
                let Some(mut schedule) = open.remove(&**id) else { bail!("none is open at {at}") };
                ensure!(event.time >= Some(schedule.due), "one fires early at {at}");
                ensure!(next.is_some() == schedule.cron.is_some(), "the wrong `next` at {at}");
                if let Some(next) = *next {
                    ensure!(Some(next) > event.time, "a cron line is due again at {at}");
                    schedule.due = next;
                    open.insert(id, schedule);
                }
            }
            EventKind::Unscheduled { id, reason, .. } => {
                let Some(schedule) = open.remove(&**id) else { bail!("none is open at {at}") };
                let has_cause = match reason {
                    UnscheduleReason::Prompted => schedule.unless_prompted,
                    UnscheduleReason::Withdrawn => !schedule.by_host && history.has_stop(session),
                    _ => schedule.cron.is_some(),
                };
                ensure!(has_cause, "nothing has called for the end of a schedule at {at}");
            }
            _ => {}
        }
    }
    ensure!(open.is_empty(), "these have never fired: {open:?}");

    for (_, session, event) in history.events() {
        if let EventKind::Scheduled(schedule) = &event.kind {
            let tag = schedule.id.parse()?;
            let (fired, heard) = (history.firings(tag).len(), history.times_heard(session, tag));
            ensure!(fired == heard, "{tag} has fired {fired} times, and was heard {heard} times");
            ensure!(fired <= 1 || schedule.cron.is_some(), "{tag} has fired {fired} times");
        }
    }
    Ok(())
}

fn deferred_calls_run_once(history: &History<'_>) -> Result<()> {
    for call in history.calls_of("pay") {
        let (id, tag) = (call.call.id, call.tag());
        let lines_of = |wanted: Fact| {
            let facts = history.facts().filter(move |(.., fact)| **fact == wanted);
            facts.map(|(at, ..)| at).collect::<Vec<_>>()
        };
        let (starts, approvals) = (lines_of(Fact::Paying(tag)), lines_of(Fact::ApprovalSent(id)));
        ensure!(starts.len() <= 1 || is_repeatable(tag), "{tag} has run at {starts:?}");
        if let Some(start) = starts.first() {
            ensure!(approvals.first().is_some_and(|at| at < start), "{tag} has run unapproved");
        }
        if call.result.data.get("handle").is_none() {
            continue;
        }

        let ends = history.events().filter_map(|(_, _, event)| match &event.kind {
            EventKind::BackgroundFinished { call, result, .. } if *call == id => {
                Some(result.status)
            }
            _ => None,
        });
        match ends.collect::<Vec<_>>()[..] {
            [CallStatus::Ok] => ensure!(!starts.is_empty(), "{tag} has never run"),
            [CallStatus::Denied] => ensure!(starts.is_empty(), "{tag} is denied, and has run"),
            [_] => {}
            ref ends => bail!("{tag} has ended as {ends:?}"),
        }
    }
    Ok(())
}

fn nothing_is_lost(history: &History<'_>) -> Result<()> {
    for (at, session, fact) in history.facts() {
        let is_kept = match *fact {
            Fact::EventAccepted(tag) => history.times_heard(session, tag) == 1,
            Fact::ScheduleAccepted(tag) => history.events().any(|(stored, _, event)| {
                let is_it = |schedule: &Schedule| schedule.id == tag.to_string();
                stored < at && matches!(&event.kind, EventKind::Scheduled(it) if is_it(it))
            }),
            Fact::AnswerAccepted(id, answer) => history.calls_of("ask").any(|call| {
                // A stop can keep the hooks from letting the answer through.
                let is_withheld = history.config.hooks && call.result.data.is_null();
                call.call.id == id && (call.result.data == answer || is_withheld)
            }),
            _ => true,
        };
        ensure!(is_kept, "what was acknowledged at {at} is lost, or has come twice");
    }
    Ok(())
}

fn the_inbox_wakes(history: &History<'_>) -> Result<()> {
    for (rest, session, fact) in history.facts() {
        let Fact::HeardUnprompted(early) = fact else { continue };
        let late = history.facts().find_map(|(_, index, fact)| match fact {
            Fact::Heard(all) if index == session => Some(&all[early.len()..]),
            _ => None,
        });
        let statuses = history.events().filter_map(|(at, index, event)| match &event.kind {
            EventKind::RunFinished(it)
                if at < rest && index == session && event.parent.is_none() =>
            {
                Some(it.status)
            }
            _ => None,
        });

        // Only a halt needs no run, and only a failing store loses the start of one.
        let is_held = history.has_halt(session)
            || history.has_stop(session)
                && (history.config.store_errors || statuses.last() != Some(RunStatus::Completed));
        ensure!(is_held || late.is_some_and(<[Tag]>::is_empty), "{late:?} needed a prompt");
    }
    Ok(())
}

fn a_stop_reaches_the_future(history: &History<'_>) -> Result<()> {
    for call in history.calls_of("schedule") {
        let Some(root) = history.root_end_of(call) else { continue };
        // A failure, a limit or a crash cancels a sub-agent too, and withdraws nothing.
        let is_alone = root.outcome.status == RunStatus::Completed && !history.config.background;
        let is_stopped =
            root.is_stop() || is_alone && history.end_of(call).is_some_and(|end| end.is_stop());
        let firings = history.firings(call.tag());
        ensure!(!is_stopped || firings.is_empty(), "a schedule fires at {firings:?}");
    }

    for (halt, session, event) in history.events() {
        let EventKind::RunFinished(outcome) = &event.kind else { continue };
        if outcome.status == RunStatus::Halted && event.parent.is_none() {
            let calls = history.calls_of("schedule").filter(|call| call.session == session);
            for call in calls.filter(|call| call.end < halt) {
                let last = history.firings(call.tag()).pop();
                ensure!(
                    last < Some(halt),
                    "a schedule fires at {last:?}, after the halt at {halt}"
                );
            }
        }
    }

    for call in history.calls_of("tell") {
        if let Some(End { at, outcome }) = history.root_end_of(call).filter(End::is_stop) {
            let is_heard = history.times_heard(call.receiver(), call.tag()) > 0;
            let is_reported = outcome.not_recalled.contains(&name_of(call.receiver()));
            ensure!(!is_heard || is_reported, "{} has escaped the stop at {at}", call.tag());
        }
    }

    for call in history.calls_of("pay") {
        if let Some(End { at: stop, .. }) = history.root_end_of(call).filter(End::is_stop) {
            let paying = Fact::Paying(call.tag());
            let is_late = history.facts().any(|(at, _, fact)| at > stop && *fact == paying);
            ensure!(!is_late, "{} runs after the stop at {stop}", call.tag());
        }
    }
    Ok(())
}

fn messages_arrive_once(history: &History<'_>) -> Result<()> {
    for call in history.calls_of("tell").chain(history.calls_of("consult")) {
        let tag = call.tag();
        let times = history.times_heard(call.receiver(), tag);
        ensure!(times <= 1, "{tag} was heard {times} times");

        let has_completed =
            |end: Option<End<'_>>| end.is_some_and(|it| it.outcome.status == RunStatus::Completed);
        let may_be_recalled = history.has_stop(call.session)
            && !(has_completed(history.end_of(call)) && has_completed(history.root_end_of(call)));
        let is_accepted = history.facts().any(|(.., fact)| *fact == Fact::MessageAccepted(tag));
        ensure!(times == 1 || !is_accepted || may_be_recalled, "{tag} is lost");
    }
    Ok(())
}

fn waits_end_well(history: &History<'_>) -> Result<()> {
    for call in history.calls_of("consult") {
        let (tag, output) = (call.tag(), &*call.result.output);
        let is_heard = history.times_heard(call.receiver(), tag) > 0;
        if output.starts_with("Done with") {
            let is_own =
                [Some(tag), None].into_iter().any(|task| output.starts_with(&answer_to(task)));
            ensure!(is_heard && is_own, "{tag} has the answer {output:?}");
        }

        let claims = ["never saw", "not delivered", "gets no answer"];
        let is_unseen = claims.iter().any(|claim| output.contains(claim));
        ensure!(!(is_unseen && is_heard), "{tag} was heard, but its result is {output:?}");

        let working = Fact::WorkingOn(tag);
        let goes_on = history.facts().any(|(at, _, fact)| at > call.end && *fact == working);
        ensure!(
            !goes_on || call.result.status == CallStatus::Unknown,
            "the run for {tag} goes on after the end of the wait at {}",
            call.end
        );
    }
    Ok(())
}
