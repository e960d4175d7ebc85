//! A tool of each kind. They dawdle, ask, fail, panic, halt and hang at random.

use std::{future::pending, panic::resume_unwind, time::Duration};

use haltable::{
    DynTool, ExecuteContext, SessionTool, Tool, ToolError,
    tool::{Nature, ParamType},
};
use tokio::time::sleep;

use super::{
    trace::{Body, Exit, Halter, Seat, Tag, Work},
    world::{Working, World},
};

pub const TIMEOUT: Duration = Duration::from_secs(3);
/// Not for ever, or calls that are kept in the background could take all of a tool's slots for good.
const HANG: Duration = Duration::from_secs(300);
pub const GRACE: Duration = Duration::from_millis(500);

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Act {
    seat: Seat,
    tag: Tag,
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

fn nature(&Act { tag, .. }: &Act) -> Nature {
    let nature = if tag.is_multiple_of(3) { Nature::changes() } else { Nature::reads() };
    let nature = if tag.is_multiple_of(5) { nature.exclusive() } else { nature };
    let nature = if is_repeatable(tag) { nature.repeatable() } else { nature };
    if is_uninterruptible(tag) { nature.uninterruptible() } else { nature }
}

/// All agents of a process share these, and so the shared tool's instance and the limit of slots.
pub fn tools(world: &World) -> Vec<DynTool> {
    let [a, b, c, d] = [(); 4].map(|()| world.clone());
    let own = [
        DynTool::builder(move |args| act(a.clone(), args, None, None)).name("plain").background(),
        DynTool::builder(move |args, cx| act(b.clone(), args, Some(cx), None))
            .name("with_context")
            .concurrency(2)
            .background(),
        DynTool::builder(move || Shared(c.clone(), c.number())).name("shared"),
        DynTool::builder(move || PerSession(d.clone(), d.number(), None)).name("per_session"),
    ];
    let client = ["seat", "tag"]
        .into_iter()
        .fold(DynTool::client("client"), |tool, name| tool.param(name, ParamType::Integer, ""));
    let own = own.into_iter().map(|tool| tool.nature(nature).build());
    own.chain([client.build()]).map(Result::unwrap).collect()
}

async fn act(
    world: World,
    Act { seat, tag, .. }: Act,
    cx: Option<ExecuteContext>,
    instance: Option<u64>,
) -> Result<Tag, ToolError> {
    let deaf = cx.is_some() && world.one_in(3);
    let key = cx.as_ref().map(ExecuteContext::idempotency_key);
    let working = world.begin(seat, Work::Body(Body { tag, deaf, instance, key }));
    if let Some(cx) = cx.as_ref().filter(|_| world.one_in(4)) {
        leave_work(&world, seat, tag, cx);
    }
    let work = async {
        if let Some(cx) = cx.as_ref().filter(|_| world.one_in(8)) {
            // It goes on whatever the answer. A halt must not depend on the tool's passing it on.
            let _ = cx.ask("Go on?").await;
        }
        if world.one_in(16) { sleep(HANG).await } else { world.pause().await }
    };
    match cx.as_ref().filter(|_| !deaf) {
        None => work.await,
        Some(cx) => {
            if let Err(cancelled) = cx.or_cancelled(work).await {
                working.end(Exit::Stopped);
                return Err(cancelled.into());
            }
        }
    }
    match world.below(16) {
        0 if world.plan.halts => {
            let halt = world.halt(seat, Halter::Tool(tag));
            working.end(Exit::Halted);
            Err(halt.into())
        }
        1 | 2 => {
            working.end(Exit::Failed);
            Err("tool fault".into())
        }
        3 | 4 => {
            working.end(Exit::Panicked);
            resume_unwind(Box::new("tool fault"))
        }
        _ => {
            working.end(Exit::Done);
            Ok(tag)
        }
    }
}

/// Leaves a task that never ends, and a clean-up that takes a while or, rarely, for ever.
fn leave_work(world: &World, seat: Seat, tag: Tag, cx: &ExecuteContext) {
    let [task, cleanup] = [(); 2].map(|()| world.begin(seat, Work::Helper(tag)));
    let time = Duration::from_millis(world.pick(&[0, 100, 100, 100, 1000, 1000, 1000, 60_000]));
    cx.spawn(async move { (pending::<()>().await, task) });
    cx.defer(async move |_| {
        sleep(time).await;
        cleanup.end(Exit::Done);
    });
}

struct Shared(World, u64);

impl Tool for Shared {
    type Args = Act;
    type Output = Tag;

    async fn call(&self, args: Act, cx: ExecuteContext) -> Result<Tag, ToolError> {
        act(self.0.clone(), args, Some(cx), Some(self.1)).await
    }
}

struct PerSession(World, u64, Option<Working>);

impl SessionTool for PerSession {
    type Args = Act;
    type Output = Tag;

    async fn call(&mut self, args: Act, cx: ExecuteContext) -> Result<Tag, ToolError> {
        self.2.get_or_insert_with(|| self.0.begin(args.seat, Work::Instance(args.tag)));
        act(self.0.clone(), args, Some(cx), Some(self.1)).await
    }

    async fn close(self) {
        self.0.wait(&[100]).await;
        self.2.into_iter().for_each(|open| open.end(Exit::Done));
    }
}
