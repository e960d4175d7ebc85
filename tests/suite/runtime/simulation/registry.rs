//! A registry whose one tool is removed and replaced at random, as an MCP server's may be.

use haltable::{
    DynTool, ExecuteContext,
    tool::{Nature, Registry},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    tools::{ToolArgs, nature, refine, run_tool},
    trace::Record,
    world::World,
};

/// The name of the registry's tool.
pub const LISTED: &str = "listed";

pub fn registry(world: &World) -> Registry {
    let world = world.clone();
    let tool = DynTool::builder(move |args, cx| run_tool(world.clone(), args, Some(cx), None));
    let registry = Registry::new();
    registry.register(tool.name(LISTED).nature(nature)).unwrap();
    registry
}

/// Starts the task that makes a few changes to the registry.
pub fn change_at_random(world: &World, registry: &Registry) -> AbortOnDropHandle<()> {
    let (world, registry) = (world.clone(), registry.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let usual = registry.get(LISTED).unwrap();
        for _ in 0..8 {
            world.random_delay().await;
            match world.below(4) {
                0 => registry.remove(LISTED),
                1 => registry.replace(strict_tool(&world)),
                _ => registry.replace(usual.clone()),
            };
        }
    }))
}

/// Builds a version of the tool whose every call needs approval.
fn strict_tool(world: &World) -> DynTool {
    let world = world.clone();
    let run = move |args: ToolArgs, cx: ExecuteContext| {
        if !cx.is_approved() {
            world.record(args.session, Record::RanUnapproved);
        }
        run_tool(world.clone(), args, Some(cx), None)
    };
    let nature = |args: &ToolArgs| refine(Nature::changes(), args.tag);
    DynTool::builder(run).name(LISTED).nature(nature).build().unwrap()
}
