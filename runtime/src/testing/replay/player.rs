//! Follows a journal entry by entry, and has each decision in it compared before it is applied.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Replay, ReplayError,
    calls::FollowedCall,
    costs::with_cost,
    difference::{Difference, Finding},
    outline::{Fact, Outline},
    real_tools::RealTools,
};
use crate::{
    agent::Agent,
    hook::HookContext,
    journal::{Entry, EntryKind, Grounds},
    machine::{Probe, State},
    protocol::{CallId, RunId, SessionId},
    store::Snapshot,
    tool::DynTool,
};

/// How many entries are followed before other tasks get a turn.
const ENTRIES_PER_YIELD: usize = 256;

/// One replay of one recording. The other files of this folder add the methods that compare.
pub(super) struct Player<'a> {
    pub replay: &'a Replay,
    recording: &'a Snapshot,
    /// The root agent, with the tools that its registries had when the replay began.
    root: Agent,
    pub outline: Outline,
    pub may_have_had_hooks: bool,
    /// The recorded state, as it was before the entry that is being followed.
    state: State,
    /// The calls that have no result yet, at any depth.
    pub calls: HashMap<CallId, FollowedCall>,
    /// The grounds of the nested call whose verdict is the next entry.
    pub nested_grounds: Option<(CallId, Grounds)>,
    /// The pairs of a recorded setup and today's that have been compared, by their digests.
    pub compared_setups: HashSet<(u32, u32)>,
    /// What stands in for the tools that are called from tools and that the agent does not know.
    pub foreign_tools: HashMap<Arc<str>, DynTool>,
    pub real_tools: RealTools,
    difference: Option<Difference>,
}

/// An entry, with the session in the tree that it belongs to.
pub(super) struct Place<'a> {
    pub fact: Fact<'a>,
    /// The entry's time, in milliseconds since the Unix epoch.
    pub time: u64,
    pub session: SessionId,
    /// The agent that has the conversation.
    pub agent: Agent,
    /// The agent that has it from the next request on.
    pub next_agent: Agent,
    /// Whether the entry is compared, and not just taken as it was.
    pub is_compared: bool,
    position: usize,
    root_run: RunId,
    sub_agents: Vec<Arc<str>>,
}

impl<'a> Player<'a> {
    pub fn new(replay: &'a Replay, recording: &'a Snapshot) -> Self {
        let outline = Outline::of(&recording.contents.entries);
        Self {
            replay,
            recording,
            root: replay.agent.snapshot().into_owned(),
            may_have_had_hooks: outline.may_have_had_hooks(),
            outline,
            state: State::default(),
            calls: HashMap::new(),
            nested_grounds: None,
            compared_setups: HashSet::new(),
            foreign_tools: HashMap::new(),
            real_tools: RealTools::default(),
            difference: None,
        }
    }

    pub async fn play(mut self) -> Result<Option<Difference>, ReplayError> {
        let result = self.follow_journal().await;
        self.real_tools.close(&self.root).await;
        result.map(|()| self.difference)
    }

    async fn follow_journal(&mut self) -> Result<(), ReplayError> {
        let recording = self.recording;
        for (position, entry) in recording.contents.entries.iter().enumerate() {
            match self.locate(position, entry) {
                Some(place) => self.follow(&place, entry).await?,
                // The sub-agent is gone, and that difference has been ignored.
                None => self.state.apply(entry),
            }
            if self.has_difference() {
                break;
            }
            if (position + 1).is_multiple_of(ENTRIES_PER_YIELD) {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn follow(&mut self, place: &Place<'_>, entry: &Entry) -> Result<(), ReplayError> {
        let priced = with_cost(entry, &place.agent.config.model);
        let entry = priced.as_ref().unwrap_or(entry);
        self.follow_calls(place).await;
        if !place.is_compared {
            self.state.apply(entry);
            return Ok(());
        }

        self.compare_prompt(place).await;
        self.compare_limits(place);
        let had_run = self.state(place).current_run().is_some();
        match place.fact.kind {
            // Only a reply that is complete has a size.
            EntryKind::Replied { message, size: 1.., .. } => {
                self.compare_request(place, message.as_ref()).await?;
                self.compare_reply(place, message.as_ref()).await;
            }
            EntryKind::Withheld => self.compare_withheld_request(place).await,
            // The run gets today's limit on time instead.
            EntryKind::TimeLimit { .. } => return Ok(()),
            _ => {}
        }

        self.state.apply(entry);
        if had_run && matches!(place.fact.kind, EntryKind::Requested | EntryKind::Resumed) {
            self.probe(place, |probe| probe.start_time_limit());
        }
        Ok(())
    }

    /// Finds today's agent for an entry, as a resume of the session would.
    fn locate(&self, position: usize, entry: &'a Entry) -> Option<Place<'a>> {
        let in_charge = |agent: &Agent, name: Option<&str>| {
            agent.config.handoff_target(name).unwrap_or(agent).clone()
        };

        let fact = Fact::of(entry);
        let (mut state, mut owner) = (&self.state, self.root.clone());
        let mut session = self.recording.info().id;
        let mut sub_agents = Vec::new();
        for &call in &fact.path {
            let child = state.child(call)?;
            let parent = in_charge(&owner, child.parent_agent.as_deref());
            owner = parent.config.sub_agent(&child.tool)?.clone();
            (state, session) = (&child.state, child.session);
            sub_agents.push(child.tool.clone());
        }

        Some(Place {
            fact,
            time: entry.time(),
            session,
            agent: in_charge(&owner, state.active_agent()),
            next_agent: in_charge(&owner, state.next_agent()),
            is_compared: position >= self.replay.start,
            position,
            root_run: entry.run(),
            sub_agents,
        })
    }

    /// Returns the state of the session that an entry belongs to.
    pub fn state(&self, place: &Place<'_>) -> &State {
        let mut state = &self.state;
        for &call in &place.fact.path {
            state = state.child(call).map_or(state, |child| &child.state);
        }
        state
    }

    /// Puts a question to the machine of the session that an entry belongs to, at the entry's time.
    pub fn probe<T>(
        &mut self,
        place: &Place<'_>,
        question: impl FnOnce(&mut Probe<'_>) -> T,
    ) -> Option<T> {
        self.probe_at(place, place.time, question)
    }

    pub fn probe_at<T>(
        &mut self,
        place: &Place<'_>,
        time: u64,
        question: impl FnOnce(&mut Probe<'_>) -> T,
    ) -> Option<T> {
        let now = Duration::from_millis(time);
        let mut probe = Probe::new(&mut self.state, &*self.root.config, now, &place.fact.path)?;
        Some(question(&mut probe))
    }

    pub fn root_session(&self) -> SessionId {
        self.recording.info().id
    }

    pub fn hook_context(&self, place: &Place<'_>, agent: &Agent) -> HookContext {
        let policy = &agent.config.policy;
        HookContext {
            session: place.session,
            root_session: self.root_session(),
            run: place.fact.run,
            agent_name: policy.agent_name().cloned(),
            call: None,
            extensions: policy.values().merged_with(&self.replay.values),
        }
    }

    pub fn has_difference(&self) -> bool {
        self.difference.is_some()
    }

    /// Ends the replay with this difference, unless it is expected or is not the first.
    pub fn report(&mut self, place: &Place<'_>, finding: Finding) {
        if self.has_difference() {
            return;
        }
        let difference = Difference {
            position: place.position,
            run: place.root_run,
            run_number: self.outline.run_numbers.get(&place.root_run).copied().unwrap_or(0),
            agents: place.sub_agents.iter().map(ToString::to_string).collect(),
            finding: Box::new(finding),
        };
        if !self.replay.ignored.iter().any(|is_expected| is_expected(&difference)) {
            self.difference = Some(difference);
        }
    }
}
