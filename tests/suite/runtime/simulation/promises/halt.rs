//! A halt ends its run and those above it at once, with its message, and nothing else halts.

use anyhow::{Result, ensure};
use haltable::{CallStatus, RunStatus};

use super::{
    super::{
        story::{At, Call, Run, Story},
        trace::{Halter, Note, Target},
    },
    scope::{run_has_cause, starts_nothing, stops_at_once},
};

pub fn check(story: &Story<'_>) -> Result<()> {
    for (at, seat, note) in story.notes() {
        let Note::Halt(by, _) = *note else { continue };
        match by {
            Halter::Tool(tag) => story.tagged(tag).into_iter().try_for_each(|call| {
                let status = call.end().map(|result| result.status);
                let is_lost = story.is_interrupted(seat, call.span.clone());
                ensure!(
                    is_lost || matches!(status, Some(CallStatus::Halted | CallStatus::Unknown)),
                    "the call that halts at {at} is {status:?}"
                );
                spreads(story, call, at)
            })?,
            Halter::Vetting(id) => {
                story.call(id).into_iter().try_for_each(|call| spreads(story, call, at))?
            }
            Halter::Hook(id) => {
                let run = story.run(id).filter(|run| {
                    run.span.contains(&at) && !story.is_interrupted(seat, run.span.clone())
                });
                run.into_iter().try_for_each(|run| ends(story, run, at, run.span.end))?;
            }
            Halter::Person(_) => {}
        }
    }
    // What is in the journal holds after a crash too.
    for call in story
        .calls
        .iter()
        .filter(|call| call.end().is_some_and(|end| end.status == CallStatus::Halted))
    {
        let at = call.span.end;
        let is_hit = |run: &&Run<'_>| match call.is_background() {
            true => run.seat == call.seat && run.parent.is_none() && run.span.contains(&at),
            false => run.id == call.run,
        };
        story.runs.iter().filter(is_hit).try_for_each(|run| ends(story, run, at, run.span.end))?;
    }
    for run in story.runs.iter().filter(|run| run.status() == Some(RunStatus::Halted)) {
        let end = run.span.end;
        ensure!(
            has_source(story, run),
            "nothing halted the run that ends at {end} with that message"
        );
        let Some(call) = story.parent(run) else { continue };
        let expected = if is_contained(call) { CallStatus::Error } else { CallStatus::Halted };
        let is_told = call.end().is_some_and(|result| {
            result.status == expected && result.output.contains(&run.outcomes[0].text)
        });
        let is_lost = call.is_background() && story.is_interrupted(call.seat, call.span.clone());
        ensure!(
            is_told || is_lost,
            "the parent of the run that ends at {end} is not given its halt as {expected:?}"
        );
    }
    Ok(())
}

fn is_contained(call: &Call<'_>) -> bool {
    &*call.call.tool == "contained"
}

/// The halt of a running call stops all beside it, and goes on upwards unless it came second.
fn spreads(story: &Story<'_>, call: &Call<'_>, at: At) -> Result<()> {
    let (seat, run) = (call.seat, story.run_of(call));
    if call.is_background() {
        if story.is_interrupted(seat, call.span.clone()) {
            return Ok(());
        }
        stops_at_once(story, seat, Target::Session, at)?;
        let spoke = story
            .notes()
            .skip(story.shortly_before(at))
            .find(|(_, own, note)| *own == seat && matches!(note, Note::Spoke));
        return starts_nothing(
            story,
            seat,
            Target::Session,
            at..spoke.map_or(story.lines.len(), |(at, ..)| at),
        );
    }
    if story.is_interrupted(seat, call.span.start..run.span.end) {
        return Ok(());
    }
    stops_at_once(story, seat, Target::Run(run.id), at)?;
    starts_nothing(story, seat, Target::Run(run.id), at..story.lines.len())?;
    ends(story, run, at, story.after_instant(at))?;
    match story.parent(run) {
        _ if run.status() != Some(RunStatus::Halted) => Ok(()),
        Some(parent) if is_contained(parent) => Ok(()),
        Some(parent) => spreads(story, parent, at),
        None => stops_at_once(story, seat, Target::Session, at),
    }
}

/// The run asks the model no more, and ends as halted unless it was stopped before `by`.
fn ends(story: &Story<'_>, run: &Run<'_>, at: At, by: At) -> Result<()> {
    let mut requests =
        story.pieces.iter().filter(|piece| piece.is_request() && piece.run == Some(run.id));
    ensure!(
        requests.all(|piece| piece.span.start < story.after_instant(at)),
        "a request follows the halt at {at}"
    );
    let is_obeyed = match run.status() {
        Some(RunStatus::Cancelled) => run_has_cause(story, run, by),
        _ => run.was_stopped(),
    };
    ensure!(is_obeyed, "the run that is halted at {at} ends as {:?}", run.status());
    Ok(())
}

/// Whether its message was raised in the run itself, or came with a result that it had to heed.
fn has_source(story: &Story<'_>, run: &Run<'_>) -> bool {
    let text = &run.outcomes[0].text;
    let is_heeded =
        |call: &Call<'_>| call.run == run.id || (call.is_background() && run.parent.is_none());
    let is_raised = story.has(run.seat, 0..run.span.end, |note| match note {
        Note::Halt(Halter::Hook(id), message) => {
            message == text && (*id == run.id || run.parent.is_none())
        }
        Note::Halt(Halter::Tool(tag), message) => {
            message == text && story.tagged(*tag).is_some_and(is_heeded)
        }
        Note::Halt(Halter::Vetting(id) | Halter::Person(id), message) => {
            message == text && story.call(*id).is_some_and(is_heeded)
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
        !is_contained(call) && story.runs.iter().any(is_halted)
    };
    is_raised
        || story.calls.iter().any(|call| {
            call.seat == run.seat && is_heeded(call) && (by_rule(call) || by_child(call))
        })
}
