//! Groups a trace into runs, calls and work items, and answers the questions that the checks ask.

use std::{iter::successors, ops::Range, time::Duration};

use haltable::{
    CallId, CallResult, Event, EventKind, Limit, Outcome, RunId, RunStatus, model::ToolCall,
};

use super::{
    model::task_in,
    store::LAG,
    trace::{Execution, Exit, Line, Record, SessionIndex, Tag, Target, WorkKind},
    world::{Config, STORE_ERROR},
};

/// The time of anything after the last line. It is small enough to be added to without overflow.
const NEVER: Duration = Duration::from_secs(u64::MAX / 2);

/// The number of a line in the trace.
pub type LineNo = usize;

/// The runs, calls and work items of a trace, in the order in which they began.
pub struct History<'a> {
    pub config: Config,
    pub lines: &'a [Line],
    pub runs: Vec<Run<'a>>,
    pub calls: Vec<Call<'a>>,
    pub work: Vec<WorkItem<'a>>,
}

/// What the journal says about one run.
pub struct Run<'a> {
    pub id: RunId,
    pub session: SessionIndex,
    /// The call that delegated to this run, if it is a sub-agent's.
    pub parent: Option<CallId>,
    /// The lines from the run's first start to its end, or to the end of the trace.
    pub span: Range<LineNo>,
    /// The run's final outcomes, without `Waiting`. A correct run has exactly one.
    pub outcomes: Vec<&'a Outcome>,
}

/// What the journal says about one call.
pub struct Call<'a> {
    pub id: CallId,
    pub session: SessionIndex,
    pub run: RunId,
    pub call: &'a ToolCall,
    pub tag: Option<Tag>,
    /// The call whose tool made this one, if this one is nested.
    pub caller: Option<CallId>,
    /// The lines from the call's first event to the end of its work, or to the end of the trace.
    pub span: Range<LineNo>,
    /// The lines at which a start of the call was stored.
    pub starts: Vec<LineNo>,
    /// The call's results, with their lines. A correct call has exactly one.
    pub results: Vec<(LineNo, &'a CallResult)>,
    /// How the call's work ended, if it went on in the background.
    pub background_results: Vec<&'a CallResult>,
}

/// Work that the simulation saw start, with its run and call if the journal knew them by then.
pub struct WorkItem<'a> {
    id: u64,
    pub session: SessionIndex,
    pub kind: &'a WorkKind,
    pub run: Option<RunId>,
    pub call: Option<CallId>,
    pub span: Range<LineNo>,
    pub exit: Option<Exit>,
}

impl<'a> History<'a> {
    pub fn new(config: Config, lines: &'a [Line]) -> Self {
        let mut history =
            Self { config, lines, runs: Vec::new(), calls: Vec::new(), work: Vec::new() };
        for (at, &Line { session, ref record, .. }) in lines.iter().enumerate() {
            match record {
                Record::Stored(event) => history.add_event(at, session, event),
                Record::WorkStarted(id, kind) => history.start_work(at, session, *id, kind),
                Record::WorkEnded(id, exit) => history.end_work(at, *exit, |item| item.id == *id),
                Record::Crashed => history.end_work(at, Exit::Killed, |_| true),
                _ => {}
            }
        }
        history
    }

    fn add_event(&mut self, at: LineNo, session: SessionIndex, event: &'a Event) {
        self.register(at, session, event);
        match &event.kind {
            EventKind::CallStarted { call, .. } => self.call_mut(call.id).unwrap().starts.push(at),
            EventKind::CallFinished { call, result, .. } => {
                let call = self.call_mut(call.id).unwrap();
                call.results.push((at, result));
                if !call.is_background() {
                    call.span.end = at;
                }
            }
            EventKind::BackgroundFinished { call, result, .. } => {
                if let Some(call) = self.call_mut(*call) {
                    call.background_results.push(result);
                    call.span.end = at;
                }
            }
            EventKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                let run = self.runs.iter_mut().find(|run| Some(run.id) == event.run).unwrap();
                run.outcomes.push(outcome);
                run.span.end = at;
            }
            _ => {}
        }
    }

    /// Adds the event's run and call, if this is the first event that mentions them.
    fn register(&mut self, at: LineNo, session: SessionIndex, event: &'a Event) {
        let run = event.run.unwrap();
        let span = at..self.lines.len();
        if let EventKind::ApprovalRequested { call, .. }
        | EventKind::CallStarted { call, .. }
        | EventKind::CallFinished { call, .. } = &event.kind
            && self.call(call.id).is_none()
        {
            let arguments = &call.arguments;
            let tag = arguments["tag"].as_u64().or_else(|| task_in(arguments["task"].as_str()?));
            self.calls.push(Call {
                id: call.id,
                session,
                run,
                call,
                tag,
                caller: event.parent.filter(|_| event.nested),
                span: span.clone(),
                starts: Vec::new(),
                results: Vec::new(),
                background_results: Vec::new(),
            });
        }
        if self.run(run).is_none() {
            let parent = event.parent;
            self.runs.push(Run { id: run, session, parent, span, outcomes: Vec::new() });
        }
    }

    fn start_work(&mut self, at: LineNo, session: SessionIndex, id: u64, kind: &'a WorkKind) {
        let (run, call) = match kind {
            WorkKind::Request(task) => {
                let parent = task.and_then(|tag| self.call_with_tag(tag)).map(|call| call.id);
                let run =
                    self.runs.iter().rfind(|run| run.session == session && run.parent == parent);
                (run.map(|run| run.id), None)
            }
            WorkKind::Tool(Execution { tag, .. }) | WorkKind::ScopedTask(tag) => {
                self.call_with_tag(*tag).map(|call| (call.run, call.id)).unzip()
            }
            WorkKind::Instance(tag) => (self.call_with_tag(*tag).map(|call| call.run), None),
        };
        let span = at..self.lines.len();
        self.work.push(WorkItem { id, session, kind, run, call, span, exit: None });
    }

    fn end_work(&mut self, at: LineNo, exit: Exit, which: impl Fn(&WorkItem<'_>) -> bool) {
        for item in self.work.iter_mut().filter(|item| item.exit.is_none() && which(item)) {
            item.span.end = at;
            item.exit = Some(exit);
        }
    }

    pub fn run(&self, id: RunId) -> Option<&Run<'a>> {
        self.runs.iter().find(|run| run.id == id)
    }

    pub fn call(&self, id: CallId) -> Option<&Call<'a>> {
        self.calls.iter().find(|call| call.id == id)
    }

    fn call_mut(&mut self, id: CallId) -> Option<&mut Call<'a>> {
        self.calls.iter_mut().find(|call| call.id == id)
    }

    pub fn call_with_tag(&self, tag: Tag) -> Option<&Call<'a>> {
        self.calls.iter().find(|call| call.tag == Some(tag))
    }

    /// The call that delegated to this run, if it is a sub-agent's.
    pub fn parent(&self, run: &Run<'_>) -> Option<&Call<'a>> {
        self.call(run.parent?)
    }

    /// The call, followed by the calls that it is nested in, from the inside out.
    pub fn chain(&self, call: CallId) -> impl Iterator<Item = &Call<'a>> {
        successors(self.call(call), |call| self.call(call.caller?))
    }

    /// The model's call that this one is nested in, or else the call itself.
    pub fn outermost(&self, call: &Call<'_>) -> &Call<'a> {
        self.chain(call.id).last().unwrap()
    }

    pub fn run_of(&self, call: &Call<'_>) -> &Run<'a> {
        self.run(call.run).unwrap()
    }

    /// Each execution of the call's tool, with its work item.
    pub fn executions(&self, call: &Call<'_>) -> Vec<(&WorkItem<'a>, &'a Execution)> {
        let work = self.work.iter().filter(|item| item.call == Some(call.id));
        work.filter_map(|item| Some((item, item.execution()?))).collect()
    }

    /// Whether stopping the target must stop this work. A background call belongs to its session,
    /// and not to its run.
    pub fn belongs_to(&self, item: &WorkItem<'_>, session: SessionIndex, target: Target) -> bool {
        let enclosing = |scope: &Target| match *scope {
            Target::Call(id) => self.call(id).map(|call| match call.caller {
                Some(caller) => Target::Call(caller),
                None if call.is_background() => Target::Session,
                None => Target::Run(call.run),
            }),
            Target::Run(id) => {
                self.run(id).map(|run| run.parent.map_or(Target::CurrentRun, Target::Call))
            }
            Target::CurrentRun => Some(Target::Session),
            Target::Session => None,
        };
        let innermost = item.call.map(Target::Call).or(item.run.map(Target::Run));
        item.session == session && successors(innermost, enclosing).any(|scope| scope == target)
    }

    pub fn records(&self) -> impl Iterator<Item = (LineNo, SessionIndex, &'a Record)> + use<'a> {
        self.lines.iter().enumerate().map(|(at, line)| (at, line.session, &line.record))
    }

    /// Whether the session has a matching record in this span.
    pub fn has(
        &self,
        session: SessionIndex,
        span: Range<LineNo>,
        which: impl Fn(&Record) -> bool,
    ) -> bool {
        let lines = self.lines.get(span).unwrap_or_default();
        lines.iter().any(|line| line.session == session && which(&line.record))
    }

    pub fn time(&self, at: LineNo) -> Duration {
        self.lines.get(at).map_or(NEVER, |line| line.time)
    }

    /// The first line whose time is later than that of line `at`.
    pub fn after_instant(&self, at: LineNo) -> LineNo {
        self.lines.partition_point(|line| line.time <= self.time(at))
    }

    /// The first line that the session may not have dealt with yet when line `at` was stored.
    pub fn shortly_before(&self, at: LineNo) -> LineNo {
        self.lines.partition_point(|line| line.time + self.lag() < self.time(at))
    }

    /// The longest time from a decision until it is stored.
    pub fn lag(&self) -> Duration {
        if self.config.slow_store || self.config.unloads || self.config.store_errors {
            LAG
        } else {
            Duration::ZERO
        }
    }

    /// Whether, in this span, the session lost what it had not stored (by a crash or a store
    /// error), or left its run to be resumed (by a drain, or as waiting).
    pub fn is_interrupted(&self, session: SessionIndex, span: Range<LineNo>) -> bool {
        let is_draining = self.is_in_progress(
            session,
            span.clone(),
            |record| matches!(record, Record::Draining),
            |record| matches!(record, Record::Exited),
        );
        let interrupts = |record: &Record| match record {
            Record::Stored(Event { kind: EventKind::RunFinished(outcome), .. }) => {
                outcome.status == RunStatus::Waiting
            }
            record => matches!(record, Record::Crashed | Record::StoreFailed),
        };
        is_draining || self.has(session, span, interrupts)
    }

    /// Whether the user cancelled exactly this target in this span.
    pub fn has_cancel(&self, session: SessionIndex, span: Range<LineNo>, target: Target) -> bool {
        self.has(
            session,
            span,
            |record| matches!(record, Record::Cancel(named) if *named == target),
        )
    }

    /// Whether the session was being closed at some point in this span.
    pub fn is_closing(&self, session: SessionIndex, span: Range<LineNo>) -> bool {
        self.is_in_progress(
            session,
            span,
            |record| matches!(record, Record::Cancel(Target::Session)),
            |record| matches!(record, Record::Closed),
        )
    }

    /// Whether an operation overlaps this span. The operation lasts from a record that `begins` it
    /// to one that `ends` it, or to a crash.
    fn is_in_progress(
        &self,
        session: SessionIndex,
        span: Range<LineNo>,
        begins: fn(&Record) -> bool,
        ends: fn(&Record) -> bool,
    ) -> bool {
        self.records()
            .take(span.end)
            .filter(|(_, owner, record)| *owner == session && begins(record))
            .any(|(at, ..)| {
                !self.has(session, at..span.start, |record| {
                    ends(record) || matches!(record, Record::Crashed)
                })
            })
    }
}

impl Run<'_> {
    pub fn status(&self) -> Option<RunStatus> {
        self.outcomes.first().map(|outcome| outcome.status)
    }

    pub fn is_out_of_time(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.limit == Some(Limit::Time))
    }

    /// Whether the run was ended from outside, together with all its work.
    pub fn was_stopped(&self) -> bool {
        matches!(self.status(), Some(RunStatus::Cancelled | RunStatus::Halted))
            || self.is_out_of_time()
            || self.outcomes.iter().any(|outcome| outcome.text.contains(STORE_ERROR))
    }
}

impl<'a> Call<'a> {
    /// The handle of the call's work, if that went on in the background.
    pub fn handle(&self) -> Option<u64> {
        self.results.first()?.1.data["handle"].as_u64()
    }

    pub fn is_background(&self) -> bool {
        self.handle().is_some()
    }

    /// Whether the model asked that the call outlive a cancel of its run.
    pub fn is_kept(&self) -> bool {
        self.call.arguments["keep"] == true
    }

    /// The call's final result. For a background call, that is the one which ends its work.
    pub fn end(&self) -> Option<&'a CallResult> {
        if self.is_background() {
            self.background_results.first().copied()
        } else {
            self.results.first().map(|(_, result)| *result)
        }
    }
}

impl<'a> WorkItem<'a> {
    pub fn execution(&self) -> Option<&'a Execution> {
        if let WorkKind::Tool(execution) = self.kind { Some(execution) } else { None }
    }

    pub fn is_request(&self) -> bool {
        matches!(self.kind, WorkKind::Request(_))
    }
}
