//! Promise 7, for budgets: a run and all the runs below it stay within that run's steps and slots,
//! and within the root's quota.

use std::iter::successors;

use anyhow::{Result, ensure};
use haltable::RunId;

use crate::runtime::simulation::{
    history::{Call, History, LineNo, Run},
    team::{MEMBER_STEPS, ROOT_SLOTS, ROOT_STEPS, SUB_AGENT_SLOTS},
    trace::{Exit, Record, SessionIndex, WorkKind},
};

/// The tools that the machine carries out, whose calls hold no slot.
const WAITING_TOOLS: [&str; 5] =
    ["helper", "contained", "background", "transfer_to_other", "transfer_back"];

pub fn check(history: &History<'_>) -> Result<()> {
    for run in &history.runs {
        check_steps(history, run)?;
        if history.config.policy {
            check_slots(history, run)?;
        }
    }
    if history.config.extras.quota {
        (0..history.config.sessions).try_for_each(|session| check_quota(history, session))?;
    }
    Ok(())
}

/// Checks that each request has a reservation of its own, and that each is settled once.
fn check_quota(history: &History<'_>, session: SessionIndex) -> Result<()> {
    let mut reserved = 0;
    for (at, _, record) in history.records().filter(|(_, owner, _)| *owner == session) {
        match record {
            Record::Reserved => reserved += 1,
            Record::Settled => {
                ensure!(reserved > 0, "nothing is reserved when the quota is settled at {at}");
                reserved -= 1;
            }
            Record::WorkStarted(_, WorkKind::Request(_)) | Record::ToolRequested => {
                let work = history.work.iter().filter(|item| item.session == session);
                let requests = work.filter(|item| item.is_request() && item.span.contains(&at));
                let needed =
                    requests.count() + usize::from(matches!(record, Record::ToolRequested));
                ensure!(reserved >= needed, "the request at {at} has not passed the quota");
            }
            Record::Closed => ensure!(reserved == 0, "a reservation outlasts the close at {at}"),
            Record::Crashed => reserved = 0,
            _ => {}
        }
    }
    Ok(())
}

/// Whether the run with this id is `top`, or works for it at any depth.
fn is_within(history: &History<'_>, id: RunId, top: &Run<'_>) -> bool {
    let mut lineage = successors(history.run(id), |run| history.run(history.parent(run)?.run));
    lineage.any(|run| run.id == top.id)
}

/// Counts only the requests that were answered, because a retry takes no step of its own.
fn check_steps(history: &History<'_>, run: &Run<'_>) -> Result<()> {
    let limit = if run.parent.is_some() { MEMBER_STEPS } else { ROOT_STEPS };
    let steps = history
        .work
        .iter()
        .filter(|item| item.is_request() && matches!(item.exit, Some(Exit::Done)))
        .filter(|item| run.span.contains(&item.span.start))
        .filter(|item| item.run.is_some_and(|id| is_within(history, id, run)))
        .count();
    ensure!(steps <= limit as usize, "the run of {} takes {steps} steps", run.span.start);
    Ok(())
}

fn check_slots(history: &History<'_>, run: &Run<'_>) -> Result<()> {
    let limit = if run.parent.is_some() { SUB_AGENT_SLOTS } else { ROOT_SLOTS };
    let calls: Vec<_> = history
        .calls
        .iter()
        .filter(|call| is_within(history, call.run, run))
        .filter(|call| !WAITING_TOOLS.contains(&&*call.call.tool))
        .filter(|call| !asks_for_background(history.outermost(call)))
        .collect();

    for &at in calls.iter().flat_map(|call| &call.starts) {
        let running: Vec<_> = calls.iter().filter(|call| is_running(history, call, at)).collect();
        let slots = running
            .iter()
            .filter(|call| running.iter().all(|other| other.caller != Some(call.id)))
            .count();
        ensure!(slots <= limit, "the run of {} has {slots} calls at {at}", run.span.start);
    }
    Ok(())
}

fn asks_for_background(call: &Call<'_>) -> bool {
    ["background", "keep"].iter().any(|key| call.call.arguments[key] == true)
}

fn is_running(history: &History<'_>, call: &Call<'_>, at: LineNo) -> bool {
    let start = call.starts.iter().rfind(|start| **start <= at);
    at < call.span.end
        && start.is_some_and(|&start| !history.is_interrupted(call.session, start..at))
}
