//! What a replay needs to know ahead of the entry that it is at, gathered in one pass.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    agent::{ANSWER_TOOL, SEARCH_TOOL},
    journal::{Entry, EntryKind, Setup},
    machine::BACKGROUND_TOOL,
    protocol::{CallId, CallStatus, RunId, RunStatus, ToolCall},
    store::Snapshot,
    text::pointer::READ_OUTPUT_TOOL,
};

/// An entry without its wrappers.
pub(super) struct Fact<'a> {
    /// The delegated calls that lead from the root session to the one that the fact is about.
    pub path: Vec<CallId>,
    /// That session's run.
    pub run: RunId,
    /// The call whose tool has made the one that the fact is about, if that is nested.
    pub caller: Option<CallId>,
    /// Whether the fact is about a call that went to the background for its approval.
    pub is_deferred: bool,
    pub kind: &'a EntryKind,
}

impl<'a> Fact<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        let (run, kind) = (entry.run(), entry.kind());
        let mut fact = Self { path: Vec::new(), run, caller: None, is_deferred: false, kind };
        loop {
            match fact.kind {
                EntryKind::Child { call, entry, .. } => {
                    fact.path.push(*call);
                    (fact.run, fact.kind) = (entry.run(), entry.kind());
                }
                EntryKind::Nested { parent, fact: inner } => {
                    (fact.caller, fact.kind) = (Some(*parent), &**inner);
                }
                EntryKind::Deferred(inner) => (fact.is_deferred, fact.kind) = (true, &**inner),
                _ => return fact,
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Outline {
    /// The setups of all agents, by their digests.
    pub setups: HashMap<u32, Arc<Setup>>,
    /// The root session's runs, numbered from 1.
    pub run_numbers: HashMap<RunId, usize>,
    pub run_statuses: HashMap<RunId, RunStatus>,
    pub calls: HashMap<CallId, CallOutline>,
}

/// What became of a call.
#[derive(Default)]
pub(super) struct CallOutline {
    /// The status of its result. For a background call, that is not the result with its handle.
    pub status: Option<CallStatus>,
    /// Whether the result came from the code of a tool.
    pub has_run: bool,
    pub is_background: bool,
    /// Whether it, or a call that it made, has asked a person, a session or a model.
    pub has_asked: bool,
    /// The calls below it that were started, if a model has made it.
    pub nested_calls: Vec<ToolCall>,
    /// The model's call that it is nested in.
    outermost: Option<CallId>,
}

impl Outline {
    pub fn of(entries: &[Entry]) -> Self {
        let mut outline = Self::default();
        for entry in entries {
            if entry.kind().starts_run() || matches!(entry.kind(), EntryKind::Queued(_)) {
                let next = outline.run_numbers.len() + 1;
                outline.run_numbers.entry(entry.run()).or_insert(next);
            }
            outline.add(&Fact::of(entry));
        }
        outline
    }

    /// Whether what is recorded may have been changed by hooks. Format 1 does not say.
    pub fn may_have_had_hooks(&self) -> bool {
        self.setups.is_empty() || self.setups.values().any(|setup| setup.has_hooks)
    }

    fn add(&mut self, fact: &Fact<'_>) {
        match fact.kind {
            EntryKind::SetUp { digest, setup: Some(setup) } => {
                self.setups.insert(*digest, setup.clone());
            }
            EntryKind::RunFinished(outcome) => {
                self.run_statuses.insert(fact.run, outcome.status);
            }
            EntryKind::CallStarted(call) => {
                if let Some(caller) = fact.caller {
                    let outermost = self.outermost(caller);
                    self.call(call.id).outermost = Some(outermost);
                    self.call(outermost).nested_calls.push(call.clone());
                }
            }
            EntryKind::Backgrounded { call, .. } => self.call(call.id).is_background = true,
            EntryKind::Awaiting { call, .. }
            | EntryKind::QuestionOpened { call, .. }
            | EntryKind::ToolRequested(call)
            | EntryKind::ApprovalRequested {
                call: ToolCall { id: call, .. },
                question: Some(_),
                ..
            } => {
                let outermost = self.outermost(*call);
                self.call(*call).has_asked = true;
                self.call(outermost).has_asked = true;
            }
            EntryKind::CallFinished { call: ToolCall { id: call, .. }, result }
            | EntryKind::BackgroundFinished { call, result, .. } => {
                let call = self.call(*call);
                if call.is_background == matches!(fact.kind, EntryKind::BackgroundFinished { .. }) {
                    call.status = Some(result.status);
                    call.has_run = result.has_started();
                }
            }
            _ => {}
        }
    }

    fn call(&mut self, id: CallId) -> &mut CallOutline {
        self.calls.entry(id).or_default()
    }

    fn outermost(&self, id: CallId) -> CallId {
        self.calls.get(&id).and_then(|call| call.outermost).unwrap_or(id)
    }
}

/// Returns the name of every tool that was offered, found or reviewed for a call, at any depth,
/// apart from the built-in ones. This is for the `haltable` command, which starts no servers.
#[doc(hidden)]
pub fn recorded_tools(recording: &Snapshot) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for entry in &recording.contents.entries {
        match Fact::of(entry).kind {
            EntryKind::SetUp { setup: Some(setup), .. } => {
                names.extend(setup.tools.iter().map(|tool| tool.name.clone()));
            }
            EntryKind::ToolsFound(found) => names.extend(found.iter().map(ToString::to_string)),
            EntryKind::Allowed { call, .. } | EntryKind::ApprovalRequested { call, .. } => {
                names.insert(call.tool.to_string());
            }
            // Only the call of a tool that exists gets as far as the rules.
            EntryKind::CallFinished { call, result }
                if matches!(result.status, CallStatus::Denied | CallStatus::Halted) =>
            {
                names.insert(call.tool.to_string());
            }
            _ => {}
        }
    }
    for built_in in [ANSWER_TOOL, BACKGROUND_TOOL, READ_OUTPUT_TOOL, SEARCH_TOOL] {
        names.remove(built_in);
    }
    names
}

/// Returns the latest instructions of the session's own agent, unless none are recorded. This is for
/// the `haltable` command, whose instructions quote files.
#[doc(hidden)]
pub fn recorded_instructions(recording: &Snapshot) -> Option<String> {
    let entries = &recording.contents.entries;
    let (mut latest, mut is_handed_off) = (None, false);
    for entry in entries {
        match entry.kind() {
            EntryKind::HandedOff(target) => is_handed_off = target.is_some(),
            EntryKind::SetUp { digest, .. } if !is_handed_off => latest = Some(*digest),
            _ => {}
        }
    }
    Some(Outline::of(entries).setups.get(&latest?)?.instructions.clone())
}
