//! Builds the team under test: agents three deep, with a handoff, hooks, rules and an approver.

use std::{panic::resume_unwind, time::Duration};

use haltable::{
    Agent, AgentBuilder, ApprovalRequest, CallResult, Decision, Rule, SubAgent, ToolSearch,
    hook::{Draft, Hook, HookContext, Veto},
    model::{DynModel, Reply, ToolCall},
};
use serde_json::{Value, json};

use super::{
    model::RandomModel,
    quota::RandomQuota,
    replay::{Replaying, Replays, Verdict},
    tools::{GRACE, NestedTools, TIMEOUT, Tools},
    trace::{HaltSource, Member, Record, SessionIndex, Tag},
    world::{HOOK_ERROR, World},
};

pub const TIME_LIMIT: Duration = Duration::from_secs(8);

pub const ROOT_STEPS: u32 = 16;
pub const MEMBER_STEPS: u32 = 8;
/// The limits on parallel calls, in a seed with `policy`. Other seeds draw them at random.
pub const ROOT_SLOTS: usize = 3;
pub const SUB_AGENT_SLOTS: usize = 2;

/// The tools for which each member has rules, in a seed with `policy`.
pub const RULED_TOOLS: [&str; 3] = ["plain", "with_context", "client"];

/// Whether this member has a rule that denies the call with this tag.
pub fn denies(member: Member, tag: Tag) -> bool {
    tag % 19 == member as Tag
}

/// Whether this member has a rule that asks about the call with this tag.
pub fn asks(member: Member, tag: Tag) -> bool {
    tag % 13 == member as Tag
}

/// Builds the root agent of a session, with the features that the seed uses.
pub fn agent(world: &World, session: SessionIndex, tools: &Tools) -> Agent {
    let config = world.config;
    let member = |which| member(world, session, tools, which);
    let with_helpers = |agent: AgentBuilder, helper: &Agent| {
        let sub_agent = |name| SubAgent::new(name, "Helps.", helper.clone());
        agent.sub_agent(sub_agent("helper")).sub_agent(sub_agent("contained").contain_halt())
    };

    let mut root =
        member(Member::Root).max_steps(ROOT_STEPS).value(NestedTools::among(&tools.fixed));
    if config.team {
        let leaf = member(Member::Leaf).build().unwrap();
        let middle = with_helpers(member(Member::Middle), &leaf).build().unwrap();
        let other = with_helpers(member(Member::Other), &leaf).build().unwrap();
        root = with_helpers(root, &middle).handoff(SubAgent::new("other", "Takes over.", other));
    }
    if config.halts {
        let is_forbidden =
            |arguments: &Value| arguments["tag"].as_u64().is_some_and(|n| n % 11 == 0);
        root = root.rule(Rule::halt("plain").when(is_forbidden));
    }
    if config.extras.quota {
        root = root.quota(RandomQuota { world: world.clone(), session });
    }
    if config.extras.questions {
        root = root.answer_by_command();
    }
    if config.structured {
        let done = json!({"done": {"const": true}});
        root =
            root.output_schema(json!({"type": "object", "properties": done, "required": ["done"]}));
    }
    if !config.store {
        // There is no store to read the events from afterwards.
        let world = world.clone();
        root = root.on_event(move |event| world.record(session, Record::Stored(event.clone())));
    }
    if config.by_command {
        root = root.approve_by_command();
    } else {
        let world = world.clone();
        root = root
            .approver(move |request: ApprovalRequest| decide(world.clone(), session, request.call));
    }
    root.build().unwrap()
}

/// One agent of the team, with random limits.
fn member(world: &World, session: SessionIndex, tools: &Tools, member: Member) -> AgentBuilder {
    let config = world.config;
    let new_model = || {
        let model = DynModel::new(RandomModel { world: world.clone(), session, member });
        model.max_retries(1).stall_timeout(Duration::from_secs(5))
    };
    let model = if config.extras.repairs { new_model().fallback(new_model()) } else { new_model() };
    let mut agent = Agent::builder(model)
        .max_steps(MEMBER_STEPS)
        .max_parallel_calls(world.pick(&[1, 2, 5, 5]))
        .tool_timeout(TIMEOUT)
        .grace(GRACE);
    let has_hook =
        if config.policy { config.has_hook(member) } else { config.hooks && !world.one_in(3) };
    if has_hook {
        agent = agent.hook(RandomHook { world: world.clone(), session, member });
    }
    if config.policy {
        let is_sub_agent = matches!(member, Member::Middle | Member::Leaf);
        let slots = if is_sub_agent { SUB_AGENT_SLOTS } else { ROOT_SLOTS };
        agent = with_rules(agent, member).max_parallel_calls(slots);
    }
    if world.config.time_limit && world.one_in(2) {
        agent = agent.max_time(TIME_LIMIT);
    }
    if let Some(registry) = &tools.registry {
        let search = if config.extras.tool_search { ToolSearch::Always } else { ToolSearch::Never };
        agent = agent.tools_from(registry).tool_search(search);
    }
    tools.fixed.iter().cloned().fold(agent, AgentBuilder::tool)
}

/// Adds a member's rules. Each member below the root also tries to allow everything.
fn with_rules(mut agent: AgentBuilder, member: Member) -> AgentBuilder {
    let applies = |test: fn(Member, Tag) -> bool| {
        move |arguments: &Value| arguments["tag"].as_u64().is_some_and(|tag| test(member, tag))
    };
    for tool in RULED_TOOLS {
        agent = agent.rule(Rule::deny(tool).when(applies(denies)));
        agent = agent.rule(Rule::ask(tool).when(applies(asks)));
        if member != Member::Root {
            agent = agent.rule(Rule::allow(tool));
        }
    }
    agent
}

/// Answers an approval request at random, after a delay.
pub async fn decide(world: World, session: SessionIndex, call: ToolCall) -> Decision {
    world.random_delay().await;
    match world.below(16) {
        0 if world.config.halts => {
            Decision::Halt(world.halt(session, HaltSource::User(call.id)).message().into())
        }
        1 | 2 => Decision::Deny(String::new()),
        3 => Decision::ApproveAlways(None),
        4 => {
            let mut arguments = Value::clone(&call.arguments);
            arguments["amended"] = true.into();
            Decision::ApproveWith(arguments)
        }
        _ => Decision::Approve,
    }
}

/// A hook that at random takes time, halts, fails, panics or changes arguments. In a replay it
/// repeats what it did. A replay never shows it a reply or a result that it has vetoed.
struct RandomHook {
    world: World,
    session: SessionIndex,
    member: Member,
}

impl RandomHook {
    /// Draws a verdict. `keep` gets it first, with a panic as the refusal that it counts as.
    async fn veto(&self, source: HaltSource, keep: impl FnOnce(Option<Veto>)) -> Result<(), Veto> {
        let Self { world, session, .. } = self;
        if world.one_in(3) {
            world.random_delay().await;
        }
        let draw = world.below(40);
        let veto: Option<Veto> = match draw {
            0 if world.config.halts => Some(world.halt(*session, source).into()),
            1 | 2 => Some(HOOK_ERROR.into()),
            _ => None,
        };
        keep(veto.clone());
        if draw == 2 {
            resume_unwind(Box::new(HOOK_ERROR));
        }
        veto.map_or(Ok(()), Err)
    }
}

fn is_replay(cx: &HookContext) -> bool {
    cx.value::<Replaying>().is_some()
}

impl Hook for RandomHook {
    async fn before_request(&self, request: &mut Draft, cx: &HookContext) -> Result<(), Veto> {
        request.instructions.push_str(&format!("{:?} ", self.member));
        let (replays, occasion) = (&self.world.replays, Replays::request(self.member, request, cx));
        if is_replay(cx) {
            return replays.repeat(&occasion).veto.map_or(Ok(()), Err);
        }
        let keep = |veto| replays.keep(occasion, Verdict { changes_arguments: false, veto });
        self.veto(HaltSource::Hook(cx.run_id()), keep).await
    }

    async fn after_request(&self, _: &mut Reply, cx: &HookContext) -> Result<(), Veto> {
        if is_replay(cx) {
            return Ok(());
        }
        self.veto(HaltSource::Hook(cx.run_id()), drop).await
    }

    async fn before_call(
        &self,
        tool: &str,
        arguments: &mut Value,
        cx: &HookContext,
    ) -> Result<(), Veto> {
        let replays = &self.world.replays;
        let occasion = replays.call(self.member, arguments, cx);
        let repeated = is_replay(cx).then(|| replays.repeat(&occasion));
        let changes_arguments = match &repeated {
            Some(verdict) => verdict.changes_arguments,
            None => tool == "shared" && self.world.one_in(8),
        };
        if changes_arguments {
            arguments["amended"] = false.into();
        }
        if let Some(verdict) = repeated {
            return verdict.veto.map_or(Ok(()), Err);
        }

        let keep = |veto| replays.keep(occasion, Verdict { changes_arguments, veto });
        self.veto(HaltSource::Hook(cx.run_id()), keep).await?;

        let passed = Record::CallPassed(self.member, cx.call_id().unwrap(), arguments.clone());
        self.world.record_for_policy(self.session, passed);
        Ok(())
    }

    async fn after_call(
        &self,
        call: &ToolCall,
        _: &mut CallResult,
        cx: &HookContext,
    ) -> Result<(), Veto> {
        if is_replay(cx) {
            return Ok(());
        }
        self.veto(HaltSource::AfterCallHook(call.id), drop).await?;
        self.world.record_for_policy(self.session, Record::ResultPassed(self.member, call.id));
        Ok(())
    }
}
