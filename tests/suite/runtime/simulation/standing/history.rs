//! A seed's trace, grouped into the calls and runs that the promises are about.

use std::collections::{BTreeSet, HashMap};

use haltable::{CallId, CallResult, Event, EventKind, Outcome, RunId, RunStatus, model::ToolCall};

use crate::runtime::simulation::{
    history::LineNo,
    trace::{Fact, Line, Record, SessionIndex, Tag},
    world::Config,
};

pub struct History<'a> {
    pub config: Config,
    pub lines: &'a [Line],
    /// The calls that have their result, in the order of their ends.
    pub calls: Vec<Call<'a>>,
    /// How each run has ended for good.
    ends: HashMap<RunId, End<'a>>,
}

pub struct Call<'a> {
    pub call: &'a ToolCall,
    pub session: SessionIndex,
    pub run: RunId,
    /// The call of the sub-agent that has made this one.
    parent: Option<CallId>,
    pub result: &'a CallResult,
    pub end: LineNo,
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub at: LineNo,
    pub outcome: &'a Outcome,
}

impl Call<'_> {
    pub fn tag(&self) -> Tag {
        self.call.arguments["tag"].as_u64().unwrap()
    }

    pub fn receiver(&self) -> SessionIndex {
        self.call.arguments["to"].as_u64().unwrap() as SessionIndex
    }
}

impl End<'_> {
    pub fn is_stop(&self) -> bool {
        matches!(self.outcome.status, RunStatus::Cancelled | RunStatus::Halted)
    }
}

impl<'a> History<'a> {
    pub fn new(config: Config, lines: &'a [Line]) -> Self {
        let mut history = Self { config, lines, calls: Vec::new(), ends: HashMap::new() };
        for (at, session, event) in history.events() {
            let (Some(run), parent) = (event.run, event.parent) else { continue };
            match &event.kind {
                EventKind::CallFinished { call, result, .. } => {
                    history.calls.push(Call { call, session, run, parent, result, end: at })
                }
                EventKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                    history.ends.insert(run, End { at, outcome });
                }
                _ => {}
            }
        }
        history
    }

    pub fn events(&self) -> impl Iterator<Item = (LineNo, SessionIndex, &'a Event)> + use<'a> {
        self.lines.iter().enumerate().filter_map(|(at, line)| match &line.record {
            Record::Stored(event) => Some((at, line.session, event)),
            _ => None,
        })
    }

    pub fn facts(&self) -> impl Iterator<Item = (LineNo, SessionIndex, &'a Fact)> + use<'a> {
        self.lines.iter().enumerate().filter_map(|(at, line)| match &line.record {
            Record::Standing(fact) => Some((at, line.session, fact)),
            _ => None,
        })
    }

    pub fn calls_of(&self, tool: &'a str) -> impl Iterator<Item = &Call<'a>> {
        self.calls.iter().filter(move |call| &*call.call.tool == tool)
    }

    /// The end of the run that has made the call.
    pub fn end_of(&self, call: &Call<'_>) -> Option<End<'a>> {
        self.ends.get(&call.run).copied()
    }

    /// The end of the session's own run that the call has worked for.
    pub fn root_end_of(&self, call: &Call<'_>) -> Option<End<'a>> {
        match call.parent {
            Some(parent) => self.end_of(self.calls.iter().find(|call| call.call.id == parent)?),
            None => self.end_of(call),
        }
    }

    /// The lines at which the schedule with this tag has fired.
    pub fn firings(&self, tag: Tag) -> Vec<LineNo> {
        let tag = tag.to_string();
        let is_firing = |event: &Event| matches!(&event.kind, EventKind::ScheduleFired { id, .. } if *id == tag);
        self.events().filter(|(.., event)| is_firing(event)).map(|(at, ..)| at).collect()
    }

    /// How often the session's final transcript has the tag.
    pub fn times_heard(&self, session: SessionIndex, tag: Tag) -> usize {
        let heard = self.facts().find_map(|(_, index, fact)| match fact {
            Fact::Heard(tags) if index == session => Some(tags),
            _ => None,
        });
        heard.into_iter().flatten().filter(|heard| **heard == tag).count()
    }

    /// Whether anything has tried to halt the session.
    pub fn has_halt(&self, session: SessionIndex) -> bool {
        self.lines.iter().any(|it| it.session == session && matches!(it.record, Record::Halt(..)))
    }

    /// Whether anything has tried to halt the session or to cancel some of its work.
    pub fn has_stop(&self, session: SessionIndex) -> bool {
        let is_cancelled = |(_, index, event): (_, _, &Event)| {
            let is_stop = |outcome: &Outcome| outcome.status == RunStatus::Cancelled;
            index == session && matches!(&event.kind, EventKind::RunFinished(it) if is_stop(it))
        };
        // A run that another session cancels can still end at a limit, or with a failure of the store.
        let is_recalled = self.calls_of("consult").any(|call| {
            call.receiver() == session && call.result.output.starts_with("The wait was cancelled")
        });
        self.has_halt(session)
            || is_recalled
            || self.facts().any(|(_, index, fact)| index == session && *fact == Fact::StopSent)
            || self.events().any(is_cancelled)
    }

    /// The noteworthy situations that occur, which measure the simulation's coverage.
    pub fn situations(&self) -> BTreeSet<String> {
        let of_event = |(.., event): (_, _, &Event)| {
            Some(match &event.kind {
                EventKind::RunStarted { cause: Some(cause), .. } => {
                    format!("a run has the cause {cause}")
                }
                EventKind::Unscheduled { reason, .. } => format!("a schedule is {reason}"),
                EventKind::ScheduleFired { next: Some(_), .. } => "a cron line fires".into(),
                EventKind::BackgroundFinished { result, .. } => {
                    format!("a background call is {}", result.status)
                }
                EventKind::RunFinished(outcome) if !outcome.not_recalled.is_empty() => {
                    "a message is not recalled".into()
                }
                EventKind::Warning { message, .. } if message.contains("for the day") => {
                    "a budget is spent".into()
                }
                EventKind::Warning { message, .. } if message.contains("for the period") => {
                    "a quota is spent".into()
                }
                _ => return None,
            })
        };
        let ends_of_waits = [
            "Done with",
            "wait for ever",
            "never saw",
            "was stopped, and",
            "before it had seen",
            "run ended as",
        ];
        let waits = ends_of_waits
            .into_iter()
            .filter(|text| self.calls_of("consult").any(|call| call.result.output.contains(text)));
        let waits = waits.map(|text| format!("a wait ends with \"{text}\""));
        self.events().filter_map(of_event).chain(waits).collect()
    }
}
