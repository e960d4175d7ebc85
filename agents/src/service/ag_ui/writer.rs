//! Writes AG-UI's events in the order that its clients insist on: whatever is continued has been
//! opened, whatever is opened gets closed, and a sub-agent is announced before its first event.

use std::collections::{HashMap, VecDeque};

use haltable::{CallResult, Outcome, RunId, RunStatus, model::ToolCall};
use serde_json::json;
use uuid::Uuid;

use super::{
    conversation::Conversation,
    ids,
    input::Role,
    output::{Interrupt, Output, OutputKind, SubagentOutcome},
    progress::Progress,
};

#[derive(Default)]
pub struct Writer {
    pub progress: Progress,
    pub conversation: Conversation,
    /// Whether `conversation` is all that the front end shows. Otherwise restating it would erase the rest.
    has_whole_thread: bool,
    /// The events that have yet to be sent.
    pub ready: VecDeque<Output>,
    /// The reply that is streaming in each run.
    replies: HashMap<RunId, Reply>,
    /// The message in each run that holds the calls of the latest reply.
    call_holders: HashMap<RunId, String>,
    /// The sub-agents that have been announced and not closed, each after its parent.
    sub_agents: Vec<RunId>,
}

#[derive(Default)]
struct Reply {
    /// The id of the text message, which stays open until the reply ends.
    text: Option<String>,
    /// The id of the reasoning message that is open.
    reasoning: Option<String>,
    /// The ids of all the messages that the reply has made.
    messages: Vec<String>,
}

/// Replies.
impl Writer {
    pub fn new(conversation: Conversation, has_whole_thread: bool) -> Self {
        Self { conversation, has_whole_thread, ..Self::default() }
    }

    pub fn has_open_text(&self, run: RunId) -> bool {
        self.replies.get(&run).is_some_and(|reply| reply.text.is_some())
    }

    pub fn write_text(&mut self, run: RunId, delta: &str) {
        if delta.is_empty() {
            return;
        }
        self.close_reasoning(run);
        let open = self.replies.get(&run).and_then(|reply| reply.text.clone());
        let message_id = open.unwrap_or_else(|| self.open_text(run));
        self.emit(run, OutputKind::TextMessageContent { message_id, delta: delta.into() });
    }

    fn open_text(&mut self, run: RunId) -> String {
        let key = self.progress.reply_key(run);
        // The front end may hold the start of this reply from a stream that broke off.
        if let Some(stale) = self.conversation.reply(&key).map(|message| message.id.clone()) {
            self.retract(&[stale]);
        }

        let id = ids::new_attempt(&key);
        let reply = self.replies.entry(run).or_default();
        reply.text = Some(id.clone());
        reply.messages.push(id.clone());
        self.call_holders.insert(run, id.clone());
        self.emit(
            run,
            OutputKind::TextMessageStart { message_id: id.clone(), role: Role::Assistant },
        );
        id
    }

    /// Leaves the front end with exactly this text for the run's reply, whatever it has of it.
    pub fn complete_text(&mut self, run: RunId, text: &str) {
        if text.is_empty() {
            return;
        }
        let held = self.conversation.reply(&self.progress.reply_key(run));
        let missing = held.and_then(|message| text.strip_prefix(message.content.as_str()?));
        match missing {
            Some(rest) if self.has_open_text(run) || rest.is_empty() => self.write_text(run, rest),
            _ => {
                self.discard_reply(run);
                self.write_text(run, text);
            }
        }
    }

    pub fn write_reasoning(&mut self, run: RunId, delta: &str) {
        if delta.is_empty() {
            return;
        }
        let open = self.replies.get(&run).and_then(|reply| reply.reasoning.clone());
        let message_id = open.unwrap_or_else(|| self.open_reasoning(run));
        self.emit(run, OutputKind::ReasoningMessageContent { message_id, delta: delta.into() });
    }

    fn open_reasoning(&mut self, run: RunId) -> String {
        let id = Uuid::new_v4().to_string();
        let reply = self.replies.entry(run).or_default();
        reply.reasoning = Some(id.clone());
        reply.messages.push(id.clone());
        self.emit(run, OutputKind::ReasoningStart { message_id: id.clone() });
        let role = Role::Reasoning;
        self.emit(run, OutputKind::ReasoningMessageStart { message_id: id.clone(), role });
        id
    }

    fn close_reasoning(&mut self, run: RunId) {
        if let Some(id) = self.replies.get_mut(&run).and_then(|reply| reply.reasoning.take()) {
            self.emit(run, OutputKind::ReasoningMessageEnd { message_id: id.clone() });
            self.emit(run, OutputKind::ReasoningEnd { message_id: id });
        }
    }

    /// Closes the run's reply, and returns the ids of its messages.
    pub fn close_reply(&mut self, run: RunId) -> Vec<String> {
        self.close_reasoning(run);
        let reply = self.replies.remove(&run).unwrap_or_default();
        if let Some(message_id) = reply.text {
            self.emit(run, OutputKind::TextMessageEnd { message_id });
        }
        reply.messages
    }

    pub fn discard_reply(&mut self, run: RunId) {
        let messages = self.close_reply(run);
        self.call_holders.remove(&run);
        if !messages.is_empty() {
            self.retract(&messages);
        }
    }

    fn retract(&mut self, messages: &[String]) {
        let snapshot = self.conversation.remove(messages);
        let warning = || OutputKind::warning("The last reply broke off, and does not count.");
        self.emit_for_thread(if self.has_whole_thread { snapshot } else { warning() });
    }

    pub fn write_prompt(&mut self, message_id: String, text: &str) {
        let id = || message_id.clone();
        self.emit_for_thread(OutputKind::TextMessageStart { message_id: id(), role: Role::User });
        self.emit_for_thread(OutputKind::TextMessageContent {
            message_id: id(),
            delta: text.into(),
        });
        self.emit_for_thread(OutputKind::TextMessageEnd { message_id });
    }
}

/// Calls.
impl Writer {
    /// Writes a call, unless the front end has it.
    pub fn write_call(&mut self, run: RunId, call: &ToolCall) {
        let tool_call_id = call.id;
        if self.conversation.has_call(tool_call_id) {
            return;
        }
        let holder = self.call_holders.entry(run).or_insert_with(|| ids::calls(tool_call_id));
        let (tool_call_name, parent_message_id) = (call.tool.clone(), holder.clone());
        self.emit(
            run,
            OutputKind::ToolCallStart { tool_call_id, tool_call_name, parent_message_id },
        );
        self.emit(
            run,
            OutputKind::ToolCallArgs { tool_call_id, delta: call.arguments.to_string() },
        );
        self.emit(run, OutputKind::ToolCallEnd { tool_call_id });
    }

    pub fn write_result(&mut self, run: RunId, call: &ToolCall, result: &CallResult) {
        self.call_holders.remove(&run);
        let result = OutputKind::ToolCallResult {
            message_id: ids::result(call.id),
            tool_call_id: call.id,
            content: result.output.clone(),
            role: Role::Tool,
            metadata: json!({"status": result.status}),
        };
        self.emit(run, result);
    }
}

/// Sub-agents and runs.
impl Writer {
    /// Writes an event of a run, which may be a sub-agent's.
    pub fn emit(&mut self, run: RunId, kind: OutputKind) {
        let subagent_run_id = self.announce(run);
        self.push(Output { kind, subagent_run_id });
    }

    /// Writes an event that belongs to no sub-agent.
    pub fn emit_for_thread(&mut self, kind: OutputKind) {
        self.push(Output { kind, subagent_run_id: None });
    }

    fn push(&mut self, output: Output) {
        self.conversation.apply(&output);
        self.ready.push_back(output);
    }

    /// Returns `run` if it is a sub-agent's, which has been announced from then on.
    ///
    /// This waits for a sub-agent's first event, because one that has started may turn out to work
    /// in the background, and so to outlast the stream.
    fn announce(&mut self, run: RunId) -> Option<RunId> {
        let (parent_tool_call_id, name, parent_run) = self.progress.delegation(run)?;
        if !self.sub_agents.contains(&run) {
            let parent_subagent_run_id = self.announce(parent_run);
            self.sub_agents.push(run);
            let kind =
                OutputKind::SubagentStarted { name, parent_tool_call_id, parent_subagent_run_id };
            self.push(Output { kind, subagent_run_id: Some(run) });
        }
        Some(run)
    }

    pub fn finish_sub_agent(&mut self, run: RunId, outcome: &Outcome) {
        let code = outcome.status.to_string();
        let kind = match outcome.status {
            RunStatus::Completed => {
                OutputKind::SubagentFinished { outcome: SubagentOutcome::Success }
            }
            RunStatus::Cancelled => {
                OutputKind::SubagentError { message: "The sub-agent was cancelled.".into(), code }
            }
            _ => OutputKind::SubagentError { message: outcome.text.clone(), code },
        };
        self.emit(run, kind);
        self.sub_agents.retain(|active| *active != run);
    }

    /// Closes all that is open, as the stream's last event requires.
    pub fn close_all(&mut self, interrupts: &[Interrupt]) {
        for run in self.replies.keys().copied().collect::<Vec<_>>() {
            self.close_reply(run);
        }
        for run in interrupts.iter().filter_map(|interrupt| interrupt.subagent_run_id) {
            self.announce(run);
        }
        while let Some(run) = self.sub_agents.pop() {
            let own = interrupts.iter().filter(|interrupt| interrupt.subagent_run_id == Some(run));
            let interrupt_ids = own.map(|interrupt| interrupt.id.clone()).collect();
            let outcome = SubagentOutcome::Suspended { interrupt_ids };
            let kind = OutputKind::SubagentFinished { outcome };
            self.push(Output { kind, subagent_run_id: Some(run) });
        }
    }
}
