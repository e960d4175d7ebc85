//! Replays: each kind of change to an agent is found, and nothing else is.

mod calls;
mod files;
mod limits;
mod real;
mod requests;

use haltable::{
    AgentBuilder, ApprovalRequest, CallResult, Decision,
    hook::{Draft, Hook, HookContext, Veto},
    model::{Message, Reply, ToolCall},
    store::Snapshot,
    testing::{Difference, Replay},
};
use serde_json::Value;

/// Records a session with the one prompt "Go.", as an export would keep it.
async fn record(agent: &AgentBuilder) -> Snapshot {
    let session = agent.clone().build().unwrap().spawn();
    let _ = session.run("Go.").await;
    Snapshot::from_json(&session.snapshot().await.unwrap().to_json()).unwrap()
}

fn replay(agent: AgentBuilder) -> Replay {
    Replay::new(&agent.build().unwrap())
}

async fn assert_alike(replay: Replay, recording: &Snapshot) {
    if let Some(difference) = replay.play(recording).await.unwrap() {
        panic!("{difference}");
    }
}

async fn difference(replay: Replay, recording: &Snapshot) -> Difference {
    replay.play(recording).await.unwrap().expect("nothing differs")
}

/// Records `old`, checks that it replays, and returns what `new` does otherwise.
async fn change(old: AgentBuilder, new: AgentBuilder) -> Difference {
    let recording = record(&old).await;
    assert_alike(replay(old), &recording).await;
    difference(replay(new), &recording).await
}

fn statuses(difference: &Difference) -> (&str, &str) {
    (difference.old_status().unwrap(), difference.new_status().unwrap())
}

fn answering(agent: AgentBuilder, decision: Decision) -> AgentBuilder {
    agent.approver(move |_: ApprovalRequest| std::future::ready(decision.clone()))
}

/// A hook for one point.
#[derive(Clone, Copy)]
enum On {
    Prompt(fn(&mut Message) -> Result<(), Veto>),
    Request(fn(&mut Draft) -> Result<(), Veto>),
    Reply(fn(&mut Reply) -> Result<(), Veto>),
    Call(fn(&mut Value) -> Result<(), Veto>),
    Result(fn(&mut CallResult) -> Result<(), Veto>),
}

impl Hook for On {
    async fn before_prompt(&self, prompt: &mut Message, _: &HookContext) -> Result<(), Veto> {
        if let Self::Prompt(hook) = self { hook(prompt) } else { Ok(()) }
    }

    async fn before_request(&self, request: &mut Draft, _: &HookContext) -> Result<(), Veto> {
        if let Self::Request(hook) = self { hook(request) } else { Ok(()) }
    }

    async fn after_request(&self, reply: &mut Reply, _: &HookContext) -> Result<(), Veto> {
        if let Self::Reply(hook) = self { hook(reply) } else { Ok(()) }
    }

    async fn before_call(
        &self,
        _: &str,
        arguments: &mut Value,
        _: &HookContext,
    ) -> Result<(), Veto> {
        if let Self::Call(hook) = self { hook(arguments) } else { Ok(()) }
    }

    async fn after_call(
        &self,
        _: &ToolCall,
        result: &mut CallResult,
        _: &HookContext,
    ) -> Result<(), Veto> {
        if let Self::Result(hook) = self { hook(result) } else { Ok(()) }
    }
}
