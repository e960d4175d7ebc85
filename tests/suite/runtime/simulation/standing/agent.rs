//! The agent of each session: a model that sets things up at random, and the tools that it uses.

use std::time::Duration;

use haltable::{
    Agent, AgentBuilder, CallResult, DynTool, ExecuteContext, NewSchedule, Question, Rule,
    SubAgent, ToolError, Usage,
    hook::{Hook, HookContext, Veto},
    model::{
        Deltas, DynModel, Message, Model, ModelError, ModelErrorKind, Reply, Request, Role,
        ToolCall,
    },
    store::StoredQuota,
    tool::Nature,
};
use serde_json::json;

use crate::runtime::simulation::{
    store::name_of,
    tools::is_repeatable,
    trace::{Fact, HaltSource, SessionIndex, Tag},
    world::{MODEL_ERROR, World},
};

/// The text of the schedule, event or message with this tag.
pub fn mark(tag: Tag) -> String {
    format!("#{tag}#")
}

/// The tag of the schedule, event or message that has brought the model this message.
pub fn tag_in(message: &Message) -> Option<Tag> {
    message.text().split('#').nth(1)?.parse().ok().filter(|_| message.role() == Role::User)
}

/// The model's answer to the message with this tag, or to anything else.
pub fn answer_to(tag: Option<Tag>) -> String {
    format!("Done with {tag:?}.")
}

/// A schedule whose id is its tag. The tag decides the rest, so a repeated call makes the same one.
pub fn schedule_for(tag: Tag) -> NewSchedule {
    let schedule = match tag % 7 {
        0 => NewSchedule::cron("* * * * *", mark(tag)),
        1 => NewSchedule::after(Duration::from_secs(3600), mark(tag)),
        seconds => NewSchedule::after(Duration::from_secs(seconds - 1), mark(tag)),
    };
    let schedule = schedule.id(tag.to_string());
    if tag.is_multiple_of(5) { schedule.unless_prompted() } else { schedule }
}

pub fn agent(world: &World, session: SessionIndex, quota: Option<StoredQuota>) -> Agent {
    let config = world.config;
    let mut agent = member(world, session, false)
        .approve_by_command()
        .rule(Rule::ask("pay").in_background())
        .max_steps(if config.policy { 8 } else { 100 });
    if config.team {
        let helper = member(world, session, true).build().unwrap();
        agent = agent.sub_agent(SubAgent::new("helper", "Helps.", helper));
    }
    if config.time_limit {
        agent = agent.max_time(Duration::from_secs(8)).approval_expiry(Duration::from_secs(6));
    }
    if let Some(quota) = quota {
        agent = agent.quota(quota);
    }
    if config.hooks {
        agent = agent.hook(SlowHook(world.clone()));
    }
    agent.build().unwrap()
}

fn member(world: &World, session: SessionIndex, is_sub_agent: bool) -> AgentBuilder {
    let model = RandomModel { world: world.clone(), session, is_sub_agent };
    let mut agent = Agent::builder(DynModel::new(model).max_retries(0));
    for name in ["schedule", "ask", "tell", "consult", "pay", "work"] {
        let world = world.clone();
        let run =
            move |args: Args, cx: ExecuteContext| run_tool(world.clone(), session, name, args, cx);
        let nature = |args: &Args| {
            if is_repeatable(args.tag) { Nature::reads().repeatable() } else { Nature::reads() }
        };
        agent = agent.tool(DynTool::builder(run).name(name).nature(nature));
    }
    agent
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Args {
    tag: Tag,
    /// The receiver of a message.
    to: SessionIndex,
}

async fn run_tool(
    world: World,
    session: SessionIndex,
    name: &'static str,
    Args { tag, to }: Args,
    cx: ExecuteContext,
) -> Result<(), ToolError> {
    if name == "pay" {
        world.note(session, Fact::Paying(tag));
    }
    // The tool ignores its token here, and so may try to set things up after a cancel.
    world.delay_from(&[100, 200]).await;
    match name {
        "schedule" => {
            cx.schedule(schedule_for(tag)).await?;
            world.note(session, Fact::ScheduleAccepted(tag));
        }
        "tell" => {
            cx.send_message(&name_of(to), mark(tag)).await?;
            world.note(session, Fact::MessageAccepted(tag));
        }
        "ask" => cx.ask_user(Question::new("Well?"))?,
        "consult" => cx.ask_session(&name_of(to), mark(tag)).await?,
        "work" if world.config.halts && !world.is_calm() && world.one_in(3) => {
            return Err(world.halt(session, HaltSource::Tool(tag)).into());
        }
        _ => {}
    }
    Ok(cx.or_cancelled(world.random_delay()).await?)
}

struct RandomModel {
    world: World,
    session: SessionIndex,
    is_sub_agent: bool,
}

impl Model for RandomModel {
    fn name(&self) -> &str {
        "random"
    }

    async fn respond(&self, request: Request<'_>, _: &mut Deltas<'_>) -> Result<Reply, ModelError> {
        let world = &self.world;
        let task = request.messages.iter().rfind(|it| it.role() == Role::User).and_then(tag_in);
        if let Some(tag) = task {
            world.note(self.session, Fact::WorkingOn(tag));
        }
        world.delay_from(&[100, 200, 1000]).await;

        let mut reply = Reply::new().with_text(answer_to(task)).with_usage(Usage::new(100, 10));
        if world.is_calm() {
            return Ok(reply);
        }
        if world.config.model_errors && world.one_in(16) {
            return Err(ModelError::new(ModelErrorKind::Rejected, MODEL_ERROR));
        }
        for _ in 0..world.pick(&[0, 0, 0, 1, 1, 2, 3]) {
            let tools = [
                "schedule", "schedule", "ask", "tell", "tell", "consult", "consult", "pay", "work",
            ];
            let to = (self.session + 1 + world.below(2) as usize) % world.config.sessions;
            reply = if world.config.team && !self.is_sub_agent && world.one_in(6) {
                let mut arguments = json!({"task": "Help."});
                if world.config.background && world.one_in(2) {
                    arguments["background"] = true.into();
                }
                reply.with_call("helper", arguments)
            } else {
                reply.with_call(world.pick(&tools), json!({"tag": world.next_id(), "to": to}))
            };
        }
        Ok(reply)
    }
}

/// Changes nothing, and takes its time.
struct SlowHook(World);

impl Hook for SlowHook {
    async fn before_prompt(&self, _: &mut Message, _: &HookContext) -> Result<(), Veto> {
        self.0.delay_from(&[100, 200]).await;
        Ok(())
    }

    async fn after_call(
        &self,
        _: &ToolCall,
        _: &mut CallResult,
        _: &HookContext,
    ) -> Result<(), Veto> {
        self.0.delay_from(&[100, 200]).await;
        Ok(())
    }
}
