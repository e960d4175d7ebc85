//! A copy of the messages that the front end holds: those that it has sent, and those that the
//! events so far have made. AG-UI can take a message back only by restating all the others.

use std::collections::{HashMap, HashSet};

use haltable::CallId;
use serde_json::{Value, json};

use super::{
    ids,
    input::{Message, Role},
    output::{Output, OutputKind},
};

#[derive(Default)]
pub struct Conversation {
    messages: Vec<Message>,
    /// Where each message is in `messages`, by its id.
    positions: HashMap<String, usize>,
    /// The id of each reply's message, by the reply's key.
    replies: HashMap<String, String>,
    calls: HashSet<CallId>,
    /// Where the result of each call is in `messages`.
    results: HashMap<CallId, usize>,
}

impl Conversation {
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let mut conversation = Self::default();
        for message in messages {
            conversation.push(message);
        }
        conversation
    }

    pub fn has_message(&self, id: &str) -> bool {
        self.positions.contains_key(id)
    }

    pub fn has_call(&self, call: CallId) -> bool {
        self.calls.contains(&call)
    }

    pub fn result(&self, call: CallId) -> Option<&Message> {
        self.messages.get(*self.results.get(&call)?)
    }

    pub fn reply(&self, key: &str) -> Option<&Message> {
        self.messages.get(*self.positions.get(self.replies.get(key)?)?)
    }

    /// Removes messages, and returns the event that makes the front end do the same.
    pub fn remove(&mut self, ids: &[String]) -> OutputKind {
        *self = Self::new(self.messages.drain(..).filter(|message| !ids.contains(&message.id)));
        OutputKind::MessagesSnapshot { messages: self.messages.clone() }
    }

    /// Does what the front end does with an event.
    pub fn apply(&mut self, output: &Output) {
        let owner = output.subagent_run_id.map(|run| run.to_string());
        let new_message = |id: &String, role| Message::new(id.clone(), role, owner.clone());
        match &output.kind {
            OutputKind::TextMessageStart { message_id, role }
            | OutputKind::ReasoningMessageStart { message_id, role } => {
                self.push(Message { content: json!(""), ..new_message(message_id, *role) });
            }
            OutputKind::TextMessageContent { message_id, delta }
            | OutputKind::ReasoningMessageContent { message_id, delta } => {
                if let Some(Message { content: Value::String(text), .. }) = self.get_mut(message_id)
                {
                    text.push_str(delta);
                }
            }
            OutputKind::ToolCallStart { tool_call_id, tool_call_name, parent_message_id } => {
                if !self.has_message(parent_message_id) {
                    self.push(new_message(parent_message_id, Role::Assistant));
                }
                self.calls.insert(*tool_call_id);
                if let Some(message) = self.get_mut(parent_message_id) {
                    let function = json!({"name": tool_call_name, "arguments": ""});
                    let call =
                        json!({"id": tool_call_id, "type": "function", "function": function});
                    message.tool_calls.get_or_insert_default().push(call);
                }
            }
            OutputKind::ToolCallArgs { tool_call_id, delta } => {
                let id = json!(tool_call_id);
                let mut latest_calls = (self.messages.iter_mut().rev())
                    .filter_map(|message| message.tool_calls.as_mut()?.last_mut());
                if let Some(call) = latest_calls.find(|call| call["id"] == id) {
                    call["function"]["arguments"] = json!(delta);
                }
            }
            OutputKind::ToolCallResult { message_id, tool_call_id, content, role, .. } => {
                self.push(Message {
                    content: json!(content),
                    tool_call_id: Some(tool_call_id.to_string()),
                    ..new_message(message_id, *role)
                });
            }
            _ => {}
        }
    }

    fn push(&mut self, message: Message) {
        let calls: Vec<CallId> = message.call_ids().filter_map(|id| id.parse().ok()).collect();
        if message.role == Role::Tool {
            self.results.extend(calls.iter().map(|call| (*call, self.messages.len())));
        }
        self.calls.extend(calls);
        if message.role == Role::Assistant
            && let Some(key) = ids::reply_key_of(&message.id)
        {
            self.replies.insert(key.into(), message.id.clone());
        }
        self.positions.insert(message.id.clone(), self.messages.len());
        self.messages.push(message);
    }

    fn get_mut(&mut self, id: &str) -> Option<&mut Message> {
        self.messages.get_mut(*self.positions.get(id)?)
    }
}
