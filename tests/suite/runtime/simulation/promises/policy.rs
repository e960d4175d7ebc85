//! Promise 7: no request, call or result gets past a rule or a hook of its agent or of any agent
//! above it, and the hooks run from the innermost agent to the root.

use anyhow::{Result, bail, ensure};
use haltable::{CallStatus, EventKind};

use crate::runtime::simulation::{
    history::{Call, History},
    team::{RULED_TOOLS, asks, denies},
    trace::{Member, Record, Tag},
};

pub fn check(history: &History<'_>) -> Result<()> {
    let mut records = history.records();
    if let Some((at, ..)) = records.find(|(.., record)| matches!(record, Record::RanUnapproved)) {
        bail!("a call that needs approval runs without it at {at}");
    }
    if !history.config.policy {
        return Ok(());
    }

    check_requests(history)?;
    for call in history.calls.iter().filter(|call| !call.starts.is_empty()) {
        let Some(tag) = call.tag else { continue };
        let members = members_above(history, call);
        ensure!(
            members.last() == Some(&Member::Root),
            "the call of {} is below no root",
            call.span.start
        );

        check_rules(history, call, tag, &members)?;
        let hooked = with_hooks(history, members);
        check_hooks_before(history, call, &hooked)?;
        check_hooks_after(history, call, &hooked)?;
    }
    Ok(())
}

/// Returns the member that has made a call, followed by its ancestors.
fn members_above(history: &History<'_>, call: &Call<'_>) -> Vec<Member> {
    let outermost = history.outermost(call);
    let member = history.records().find_map(|(.., record)| match record {
        Record::CallMade(member, tag) if Some(*tag) == outermost.tag => Some(*member),
        _ => None,
    });
    let parent = history.parent(history.run_of(outermost));
    member.map(|member| lineage(history, member, parent)).unwrap_or_default()
}

/// Returns a member followed by its ancestors, given the call whose task it works on.
fn lineage(history: &History<'_>, member: Member, task: Option<&Call<'_>>) -> Vec<Member> {
    let mut members = vec![member];
    if member == Member::Other {
        members.push(Member::Root);
    }
    if let Some(task) = task {
        members.extend(members_above(history, task));
    }
    members
}

fn with_hooks(history: &History<'_>, mut members: Vec<Member>) -> Vec<Member> {
    members.retain(|member| history.config.has_hook(*member));
    members
}

/// Checks that each request has passed exactly the hooks above its model, in order.
fn check_requests(history: &History<'_>) -> Result<()> {
    for (at, _, record) in history.records() {
        let Record::RequestSeen { member, task, instructions } = record else { continue };
        let task = task.and_then(|tag| history.call_with_tag(tag));
        let members = lineage(history, *member, task);
        // A compaction may have cut a sub-agent's task out of the request.
        if members.last() != Some(&Member::Root) {
            continue;
        }

        let expected: String =
            with_hooks(history, members).iter().map(|member| format!("{member:?} ")).collect();
        ensure!(*instructions == expected, "the request at {at} has not passed {expected}");
    }
    Ok(())
}

/// Checks that no member denies a call that has started, and that it was asked about if one asks.
fn check_rules(history: &History<'_>, call: &Call<'_>, tag: Tag, members: &[Member]) -> Result<()> {
    if !RULED_TOOLS.contains(&&*call.call.tool) {
        return Ok(());
    }

    let start = call.starts[0];
    let was_asked = history.has(call.session, 0..start, |record| {
        matches!(record, Record::Stored(event) if matches!(
            &event.kind,
            EventKind::ApprovalRequested { call: asked, .. } if asked.id == call.id
        ))
    });
    for &member in members {
        ensure!(!denies(member, tag), "the call starts at {start}, though {member:?} denies it");
        ensure!(
            was_asked || !asks(member, tag),
            "the call starts at {start} unasked, though {member:?} asks"
        );
    }
    Ok(())
}

/// Checks that the hooks have passed a call in order, and that it starts with the very arguments
/// that the last of them saw.
fn check_hooks_before(history: &History<'_>, call: &Call<'_>, hooked: &[Member]) -> Result<()> {
    let start = call.starts[0];
    let (members, mut arguments): (Vec<_>, Vec<_>) = history
        .records()
        .take(start)
        .filter_map(|(.., record)| match record {
            Record::CallPassed(member, id, arguments) if *id == call.id => {
                Some((*member, arguments))
            }
            _ => None,
        })
        .unzip();
    ensure!(members.ends_with(hooked), "the call starts at {start} without passing {hooked:?}");

    if let Some(passed) = arguments.pop()
        && let Record::Stored(event) = &history.lines[start].record
        && let EventKind::CallStarted { call: started, .. } = &event.kind
    {
        ensure!(
            *started.arguments == *passed,
            "the call starts at {start} with arguments that the hooks have not seen"
        );
    }
    Ok(())
}

/// Checks that the hooks have passed a call's successful result in order, unless it was withheld.
fn check_hooks_after(history: &History<'_>, call: &Call<'_>, hooked: &[Member]) -> Result<()> {
    let is_shown = call.end().is_some_and(|result| {
        result.status == CallStatus::Ok && !result.output.contains("withheld")
    });
    let end = call.span.end;
    let members: Vec<_> = history
        .records()
        .take(end)
        .filter_map(|(.., record)| match record {
            Record::ResultPassed(member, id) if *id == call.id => Some(*member),
            _ => None,
        })
        .collect();
    ensure!(
        !is_shown || members.ends_with(hooked),
        "the result at {end} has not passed {hooked:?}"
    );
    Ok(())
}
