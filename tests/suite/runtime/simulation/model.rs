//! A model that makes random calls, and fails in every way that a model can.

use std::{future::pending, panic::resume_unwind};

use haltable::model::{
    Deltas, Model, ModelError, ModelErrorKind, Opaque, Part, Reply, Request, Role,
};
use serde_json::{Value, json};

use super::{
    registry::LISTED,
    trace::{Exit, Member, Record, SessionIndex, Tag, WorkKind},
    world::{MODEL_ERROR, World},
};

/// What precedes the tag in the text of a sub-agent's task.
const TASK: &str = "task#";

pub struct RandomModel {
    pub world: World,
    pub session: SessionIndex,
    pub member: Member,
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
        // Only a compaction's request for a summary has no tools.
        if request.tools.is_empty() {
            world.random_delay().await;
            return Ok(Reply::new().with_text(world.replays.new_summary()));
        }

        let guard = world.start_work(self.session, WorkKind::Request(self.task(&request)));
        world.record_transcript(self.session, request.messages);
        let seen = Record::RequestSeen {
            member: self.member,
            task: self.task(&request),
            instructions: request.instructions.into(),
        };
        world.record_for_policy(self.session, seen);
        deltas.text("Hm.");
        world.random_delay().await;

        let error = |kind| Err(ModelError::new(kind, MODEL_ERROR));
        let reply = if world.config.extras.repairs && self.finds_invalid(&request) {
            error(ModelErrorKind::Rejected).map_err(|error| error.with_http_status(400))
        } else if world.config.model_errors {
            match world.below(24) {
                0 => error(ModelErrorKind::Rejected),
                1 | 2 => error(ModelErrorKind::Unavailable),
                3 => error(ModelErrorKind::ContextExceeded),
                4 => resume_unwind(Box::new(MODEL_ERROR)),
                5 => pending().await,
                6 => Ok(self.random_reply(&request).with_cut()),
                7 => Ok(Reply::new()),
                _ => Ok(self.random_reply(&request)),
            }
        } else {
            Ok(self.random_reply(&request))
        };
        guard.end(if reply.is_ok() { Exit::Done } else { Exit::Failed });
        reply
    }
}

/// The model of the requests that the tool of the call with this tag makes.
pub struct ToolModel {
    pub world: World,
    pub session: SessionIndex,
    pub tag: Tag,
}

impl Model for ToolModel {
    fn name(&self) -> &str {
        "tool's"
    }

    async fn respond(&self, _: Request<'_>, _: &mut Deltas<'_>) -> Result<Reply, ModelError> {
        let guard = self.world.start_work(self.session, WorkKind::ScopedTask(self.tag));
        self.world.record(self.session, Record::ToolRequested);
        self.world.random_delay().await;
        guard.end(Exit::Done);
        Ok(Reply::new().with_text("Helped."))
    }
}

impl RandomModel {
    fn is_sub_agent(&self) -> bool {
        matches!(self.member, Member::Middle | Member::Leaf)
    }

    /// The tag of the task that a sub-agent is working on.
    fn task(&self, request: &Request<'_>) -> Option<Tag> {
        if !self.is_sub_agent() {
            return None;
        }
        let prompts = request.messages.iter().filter(|message| message.role() == Role::User);
        prompts.rev().find_map(|prompt| task_in(&prompt.text()))
    }

    /// Whether the model refuses the request. It does that often if there is reasoning in it.
    fn finds_invalid(&self, request: &Request<'_>) -> bool {
        let mut parts = request.messages.iter().flat_map(|message| message.parts());
        let has_reasoning = parts.any(|part| matches!(part, Part::Opaque(_)));
        self.world.one_in(if has_reasoning { 2 } else { 16 })
    }

    fn random_reply(&self, request: &Request<'_>) -> Reply {
        let mut reply = Reply::new();
        if self.world.config.extras.repairs {
            reply = reply.with_part(Part::Opaque(Opaque::new("random", json!("Thoughts."))));
        }
        reply = reply.with_text("Hm.");
        for _ in 0..self.world.pick(&[0, 0, 1, 2, 3, 5]) {
            let (tool, arguments) = self.random_call(request);
            reply = reply.with_call(tool, arguments);
        }
        reply
    }

    /// Draws a tool's name and its arguments, which are now and then invalid.
    fn random_call<'a>(&self, request: &Request<'a>) -> (&'a str, Value) {
        let world = &self.world;
        let tag = world.next_id();
        world.record_for_policy(self.session, Record::CallMade(self.member, tag));
        let tool = request.tools[world.below(request.tools.len() as u64) as usize].name();
        let tool = if world.one_in(4) { world.pick(&["with_context", "shared"]) } else { tool };
        // A search runs on another thread, which would make the seed's order of events uncertain.
        let uses_registry =
            tool == "tool_search" || (world.config.extras.registry && world.one_in(4));
        let tool = if uses_registry { LISTED } else { tool };
        if world.one_in(24) {
            return (world.pick(&["invented", tool]), json!({"no": 1}));
        }

        let tool_args = || json!({"seat": self.session, "tag": tag});
        let mut arguments = match tool {
            "helper" | "contained" if world.one_in(2) => json!({"task": format!("{TASK}{tag}.")}),
            "helper" | "contained" => json!({"task": format!("{TASK}{tag}."), "conversation": "c"}),
            "background" if world.config.background => {
                let action = world.pick(&["list", "read", "wait", "cancel"]);
                json!({"action": action, "handle": world.below(4)})
            }
            "background" => return ("shared", tool_args()),
            "final_answer" => json!({"done": world.pick(&[true, true, false])}),
            "transfer_to_other" | "transfer_back" => json!({}),
            _ => tool_args(),
        };

        let allows_background = matches!(tool, "plain" | "with_context" | "helper" | "contained");
        let odds = if self.is_sub_agent() { 16 } else { 2 };
        if world.config.background && allows_background && world.one_in(odds) {
            arguments[world.pick(&["background", "background", "keep"])] = true.into();
        }
        (tool, arguments)
    }
}
