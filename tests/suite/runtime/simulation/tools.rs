//! A tool of each kind. At random they take time, ask for approval, call other tools, fail, panic,
//! halt and hang.

use std::{future::pending, iter::repeat_with, panic::resume_unwind, time::Duration};

use futures::future::join_all;
use haltable::{
    Agent, DynTool, ExecuteContext, Question, SessionTool, Tool, ToolError,
    model::DynModel,
    tool::{Nature, ParamType, Registry},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    model::ToolModel,
    registry::registry,
    trace::{Execution, Exit, HaltSource, Record, SessionIndex, Tag, WorkKind},
    world::{TOOL_ERROR, WorkGuard, World},
};

pub const TIMEOUT: Duration = Duration::from_secs(3);
pub const GRACE: Duration = Duration::from_millis(500);

/// How long a hanging call takes. It must end, or calls that are kept in the background could hold
/// all of a tool's concurrency permits for ever.
const HANG: Duration = Duration::from_secs(300);

// The arguments of every tool. The model is sent their names and doc comments, so a change to those
// alters the size of requests, and with it what a seed does.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct ToolArgs {
    #[serde(rename = "seat")]
    pub session: SessionIndex,
    pub tag: Tag,
    /// What an approver or a hook changes.
    #[allow(dead_code, reason = "it is only validated")]
    amended: Option<bool>,
}

pub fn is_repeatable(tag: Tag) -> bool {
    tag.is_multiple_of(2)
}

pub fn is_uninterruptible(tag: Tag) -> bool {
    tag.is_multiple_of(7)
}

/// Derives a call's nature from its tag, so that it stays the same after a crash and the checks can
/// work it out too.
pub fn nature(&ToolArgs { tag, .. }: &ToolArgs) -> Nature {
    refine(if tag.is_multiple_of(3) { Nature::changes() } else { Nature::reads() }, tag)
}

/// Adds all that the tag decides, apart from whether the call changes anything.
pub fn refine(nature: Nature, tag: Tag) -> Nature {
    let nature = if tag.is_multiple_of(5) { nature.exclusive() } else { nature };
    let nature = if is_repeatable(tag) { nature.repeatable() } else { nature };
    if is_uninterruptible(tag) { nature.uninterruptible() } else { nature }
}

/// The tools that other tools call. They have no state, because a nested call does not share an
/// instance with the model's calls.
pub struct NestedTools(Vec<DynTool>);

impl NestedTools {
    pub fn among(tools: &[DynTool]) -> Self {
        let is_stateless = |tool: &&DynTool| matches!(tool.name(), "plain" | "with_context");
        Self(tools.iter().filter(is_stateless).cloned().collect())
    }
}

/// The tools of one process. All its agents use them, and so share the instance of `shared` and the
/// concurrency limit of `with_context`.
pub struct Tools {
    pub fixed: Vec<DynTool>,
    pub registry: Option<Registry>,
}

pub fn tools(world: &World) -> Tools {
    let plain = {
        let world = world.clone();
        DynTool::builder(move |args| run_tool(world.clone(), args, None, None))
    };
    let with_context = {
        let world = world.clone();
        DynTool::builder(move |args, cx| run_tool(world.clone(), args, Some(cx), None))
    };
    let shared = {
        let world = world.clone();
        DynTool::builder(move || Shared { world: world.clone(), id: world.next_id() })
    };
    let per_session = {
        let world = world.clone();
        DynTool::builder(move || PerSession {
            world: world.clone(),
            id: world.next_id(),
            lifetime: None,
        })
    };
    let local = [
        plain.name("plain").background(),
        with_context.name("with_context").concurrency(2).background(),
        shared.name("shared"),
        per_session.name("per_session"),
    ];
    let client = DynTool::client("client").param("seat", ParamType::Integer, "");
    let client = client.param("tag", ParamType::Integer, "");

    let local = local.into_iter().map(|tool| tool.nature(nature).build());
    Tools {
        fixed: local.chain([client.build()]).map(Result::unwrap).collect(),
        registry: world.config.extras.registry.then(|| registry(world)),
    }
}

/// The code of every tool: it works for a while, and then ends in a random way.
pub async fn run_tool(
    world: World,
    ToolArgs { session, tag, .. }: ToolArgs,
    cx: Option<ExecuteContext>,
    instance: Option<u64>,
) -> Result<Tag, ToolError> {
    let ignores_cancel = cx.is_some() && world.one_in(3);
    let key = cx.as_ref().map(ExecuteContext::idempotency_key);
    let execution = Execution { tag, ignores_cancel, instance, key };
    let guard = world.start_work(session, WorkKind::Tool(execution));
    if let Some(cx) = &cx
        && world.one_in(4)
    {
        register_scoped_tasks(&world, session, tag, cx);
    }

    let work = async {
        if let Some(cx) = &cx
            && world.one_in(8)
        {
            // The tool ignores the answer, because a halt must work even if it is not passed on.
            let _ = cx.ask("Go on?").await;
        }
        if let Some(cx) = &cx {
            if world.config.extras.questions && world.one_in(3) {
                ask_question(&world, session, tag, cx).await;
            }
            if world.config.extras.tool_requests && world.one_in(3) {
                make_request(&world, session, tag, cx).await;
            }
        }
        if let Some(cx) = &cx
            && world.config.policy
            && !is_uninterruptible(tag)
        {
            make_nested_calls(&world, session, cx).await;
        }
        if world.one_in(16) { sleep(HANG).await } else { world.random_delay().await }
    };
    match &cx {
        Some(cx) if !ignores_cancel => {
            if let Err(cancelled) = cx.or_cancelled(work).await {
                guard.end(Exit::Cancelled);
                return Err(cancelled.into());
            }
        }
        _ => work.await,
    }

    match world.below(16) {
        0 if world.config.halts => {
            let halt = world.halt(session, HaltSource::Tool(tag));
            guard.end(Exit::Halted);
            Err(halt.into())
        }
        1 | 2 => {
            guard.end(Exit::Failed);
            Err(TOOL_ERROR.into())
        }
        3 | 4 => {
            guard.end(Exit::Panicked);
            resume_unwind(Box::new(TOOL_ERROR))
        }
        _ => {
            guard.end(Exit::Done);
            Ok(tag)
        }
    }
}

/// Asks the user a question whose text is the call's tag, and may withdraw it.
async fn ask_question(world: &World, session: SessionIndex, tag: Tag, cx: &ExecuteContext) {
    let patience = Duration::from_millis(world.pick(&[100, 1000, 10_000]));
    let answer = timeout(patience, cx.answer_to(Question::new(tag.to_string()))).await;
    world.record(session, Record::AnswerReceived(tag, answer.ok().and_then(Result::ok)));
}

/// Makes a model request that is charged to the call's run, and may give up on it.
async fn make_request(world: &World, session: SessionIndex, tag: Tag, cx: &ExecuteContext) {
    let model = DynModel::new(ToolModel { world: world.clone(), session, tag });
    let agent = Agent::builder(model.charged_to(cx).unwrap()).build().unwrap();
    let patience = Duration::from_millis(world.pick(&[100, 10_000]));
    let _ = timeout(patience, agent.spawn().run("Help.").into_future()).await;
}

/// Makes up to two calls at once, and ignores their results, so that a halt is never passed on.
///
/// No call of a chain is uninterruptible, so that a stop must end the whole chain.
async fn make_nested_calls(world: &World, session: SessionIndex, cx: &ExecuteContext) {
    let NestedTools(tools) = cx.value().unwrap();
    let calls = (0..world.pick(&[0, 0, 1, 2])).map(|_| {
        let tag = repeat_with(|| world.next_id()).find(|tag| !is_uninterruptible(*tag));
        let tool = &tools[world.below(tools.len() as u64) as usize];
        tool.call_with(json!({"seat": session, "tag": tag}), cx)
    });
    join_all(calls).await;
}

/// Registers a task that never ends, and a clean-up that takes a while or, rarely, too long.
fn register_scoped_tasks(world: &World, session: SessionIndex, tag: Tag, cx: &ExecuteContext) {
    let task = world.start_work(session, WorkKind::ScopedTask(tag));
    let cleanup = world.start_work(session, WorkKind::ScopedTask(tag));
    let time = Duration::from_millis(world.pick(&[0, 100, 100, 100, 1000, 1000, 1000, 60_000]));

    cx.spawn(async move {
        let _task = task;
        pending::<()>().await;
    });
    cx.defer(async move |_| {
        sleep(time).await;
        cleanup.end(Exit::Done);
    });
}

/// A tool with one instance for all sessions.
struct Shared {
    world: World,
    id: u64,
}

impl Tool for Shared {
    type Args = ToolArgs;
    type Output = Tag;

    async fn call(&self, args: ToolArgs, cx: ExecuteContext) -> Result<Tag, ToolError> {
        run_tool(self.world.clone(), args, Some(cx), Some(self.id)).await
    }
}

/// A tool with one instance for each session.
struct PerSession {
    world: World,
    id: u64,
    /// The work item that lasts from the instance's first call until it is closed or dropped.
    lifetime: Option<WorkGuard>,
}

impl SessionTool for PerSession {
    type Args = ToolArgs;
    type Output = Tag;

    async fn call(&mut self, args: ToolArgs, cx: ExecuteContext) -> Result<Tag, ToolError> {
        if self.lifetime.is_none() {
            self.lifetime = Some(self.world.start_work(args.session, WorkKind::Instance(args.tag)));
        }
        run_tool(self.world.clone(), args, Some(cx), Some(self.id)).await
    }

    async fn close(self) {
        self.world.delay_from(&[100]).await;
        if let Some(lifetime) = self.lifetime {
            lifetime.end(Exit::Done);
        }
    }
}
