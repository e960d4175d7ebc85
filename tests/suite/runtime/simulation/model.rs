//! A model that asks for random calls, and fails in every way.

use std::{future::pending, panic::resume_unwind};

use haltable::model::{Deltas, Model, ModelError, ModelErrorKind, Reply, Request, Role};
use serde_json::{Value, json};

use super::{
    trace::{Exit, Seat, Tag, Work},
    world::World,
};

const TASK: &str = "task#";

pub struct RandomModel {
    pub world: World,
    pub seat: Seat,
    pub is_sub_agent: bool,
}

/// The tag of the last task in this text.
pub fn task_in(text: &str) -> Option<Tag> {
    text.rsplit_once(TASK)?.1.split('.').next()?.parse().ok()
}

impl Model for RandomModel {
    fn name(&self) -> &str {
        "random"
    }

    async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let world = &self.world;
        if request.tools.is_empty() {
            world.pause().await;
            return Ok(Reply::new().with_text("A summary."));
        }
        let prompts = request.messages.iter().filter(|message| message.role() == Role::User);
        let task = prompts.rev().filter(|_| self.is_sub_agent).find_map(|it| task_in(&it.text()));
        let working = world.begin(self.seat, Work::Request(task));
        world.show(self.seat, request.messages);
        deltas.text("Hm.");
        world.pause().await;

        let fault = |kind| Err(ModelError::new(kind, "model fault"));
        let reply = match if world.plan.model_faults { world.below(24) } else { u64::MAX } {
            0 => fault(ModelErrorKind::Rejected),
            1 | 2 => fault(ModelErrorKind::Unavailable),
            3 => fault(ModelErrorKind::ContextExceeded),
            4 => resume_unwind(Box::new("model fault")),
            5 => pending().await,
            6 => Ok(self.reply(&request).with_cut()),
            7 => Ok(Reply::new()),
            _ => Ok(self.reply(&request)),
        };
        working.end(if reply.is_ok() { Exit::Done } else { Exit::Failed });
        reply
    }
}

impl RandomModel {
    fn reply(&self, request: &Request<'_>) -> Reply {
        (0..self.world.pick(&[0, 0, 1, 2, 3, 5])).fold(Reply::new().with_text("Hm."), |reply, _| {
            let (tool, arguments) = self.call(request);
            reply.with_call(tool, arguments)
        })
    }

    fn call<'a>(&self, request: &Request<'a>) -> (&'a str, Value) {
        let (world, tag) = (&self.world, self.world.number());
        let tool = request.tools[world.below(request.tools.len() as u64) as usize].name();
        let tool = if world.one_in(4) { world.pick(&["with_context", "shared"]) } else { tool };
        let mut arguments = match tool {
            _ if world.one_in(24) => return (world.pick(&["invented", tool]), json!({"no": 1})),
            "helper" | "contained" if world.one_in(2) => json!({"task": format!("{TASK}{tag}.")}),
            "helper" | "contained" => json!({"task": format!("{TASK}{tag}."), "conversation": "c"}),
            "background" if world.plan.background => {
                let action = world.pick(&["list", "read", "wait", "cancel"]);
                json!({"action": action, "handle": world.below(4)})
            }
            "background" => return ("shared", json!({"seat": self.seat, "tag": tag})),
            "final_answer" => json!({"done": world.pick(&[true, true, false])}),
            "transfer_to_other" | "transfer_back" => json!({}),
            _ => json!({"seat": self.seat, "tag": tag}),
        };
        let can_go_on = matches!(tool, "plain" | "with_context" | "helper" | "contained");
        if world.plan.background
            && can_go_on
            && world.one_in(if self.is_sub_agent { 16 } else { 2 })
        {
            arguments[world.pick(&["background", "background", "keep"])] = true.into();
        }
        (tool, arguments)
    }
}
