//! Checks that every session replays with no difference.
//!
//! Each process draws its agents' limits and hooks anew, so the entries that a process has written
//! are replayed with that process's agent. Its hooks then repeat their verdicts and draw nothing, so
//! a replay changes nothing that a seed does.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Mutex, MutexGuard},
};

use haltable::{
    Agent, CallId, RunId, Session,
    hook::{Draft, HookContext, Veto},
    testing::{Difference, Replay},
};
use serde_json::Value;

use super::{
    registry::LISTED,
    store::Disk,
    trace::{Member, SessionIndex},
};

/// The value by which a hook knows that it is being replayed.
pub struct Replaying;

/// The replays of one seed.
#[derive(Default)]
pub struct Replays(Mutex<State>);

#[derive(Default)]
struct State {
    /// The agents whose entries have yet to be replayed, each with its session if no store has that.
    pending: BTreeMap<SessionIndex, (Agent, Option<Session>)>,
    /// How many entries of each session have been replayed.
    positions: HashMap<SessionIndex, usize>,
    /// The latest verdict of a hook on each occasion. An earlier one has been
    /// lost with its request or its call.
    verdicts: HashMap<Occasion, Verdict>,
    /// The calls whose arguments an approver has amended, so that the hooks see them again.
    amended: HashSet<CallId>,
    has_repeated_veto: bool,
    summaries: u32,
    differences: Vec<String>,
}

/// What a member's hook decides on.
#[derive(PartialEq, Eq, Hash)]
pub enum Occasion {
    /// A request, by a hash of its messages. That for a summary has none.
    Request(u8, RunId, Option<u64>),
    Call {
        member: u8,
        call: CallId,
        is_amended: bool,
    },
}

#[derive(Clone, Default)]
pub struct Verdict {
    pub changes_arguments: bool,
    pub veto: Option<Veto>,
}

impl Replays {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Notes the agent that a process runs a session with.
    pub fn add(&self, index: SessionIndex, agent: &Agent, session: Option<&Session>) {
        self.state().pending.insert(index, (agent.clone(), session.cloned()));
    }

    /// Replays what has been written since the last time, and lets go of the agents.
    pub async fn play(&self, disk: &Disk) {
        let pending = self.state().pending.clone();
        for (index, (agent, session)) in pending {
            let recording = match session {
                Some(session) => session.snapshot().await,
                None => disk.reader().snapshot(disk.sessions[index]).await,
            };
            self.state().amended.clear();

            let start = self.state().positions.get(&index).copied().unwrap_or(0);
            let replay =
                Replay::new(&agent).value(Replaying).starting_at(start).ignore(is_registrys);
            let difference = replay.play(&recording.unwrap()).await.unwrap();
            let length = disk.length(index).await;

            let mut state = self.state();
            state.differences.extend(difference.map(|it| format!("session {index}: {it}")));
            state.positions.insert(index, length);
            state.pending.remove(&index);
        }
        self.state().verdicts.clear();
    }

    /// Describes each difference that was found, as a broken promise.
    pub fn violations(&self) -> Vec<String> {
        let describe = |difference: &String| format!("Every session replays: {difference}");
        self.state().differences.iter().map(describe).collect()
    }

    pub fn has_repeated_veto(&self) -> bool {
        self.state().has_repeated_veto
    }

    /// Returns a summary that no other is like, so that it tells two compacted requests apart.
    pub fn new_summary(&self) -> String {
        let mut state = self.state();
        state.summaries += 1;
        format!("Sum {:05}.", state.summaries)
    }

    pub fn request(member: Member, request: &Draft, cx: &HookContext) -> Occasion {
        let mut hasher = DefaultHasher::new();
        for message in &request.messages {
            message.text().hash(&mut hasher);
            message.result().map(|result| result.call).hash(&mut hasher);
        }
        let messages = (!request.tools.is_empty()).then(|| hasher.finish());
        Occasion::Request(member as u8, cx.run_id(), messages)
    }

    pub fn call(&self, member: Member, arguments: &Value, cx: &HookContext) -> Occasion {
        let (call, mut state) = (cx.call_id().unwrap(), self.state());
        if arguments["amended"] == true {
            state.amended.insert(call);
        }
        Occasion::Call { member: member as u8, call, is_amended: state.amended.contains(&call) }
    }

    pub fn keep(&self, occasion: Occasion, verdict: Verdict) {
        self.state().verdicts.insert(occasion, verdict);
    }

    pub fn repeat(&self, occasion: &Occasion) -> Verdict {
        let mut state = self.state();
        let verdict = state.verdicts.get(occasion).cloned().unwrap_or_default();
        state.has_repeated_veto |= verdict.veto.is_some();
        verdict
    }
}

/// Whether a difference comes from the registry, whose tool really has changed since.
fn is_registrys(difference: &Difference) -> bool {
    matches!(difference.tool(), Some(LISTED | "tool_search"))
}
