//! Tracks the unfinished calls as a tree, in which a sub-agent's calls and a tool's nested calls
//! are below the call that caused them.

use std::time::Instant;

use haltable::{CallId, CallResult, CallStatus, model::ToolCall};

use super::format;
use crate::ui::context::{MESSAGE_TOOL, asks_for_background};

/// How much of the end of a call's output is kept for its status line.
const TAIL_BYTES: usize = 400;
const LAST_LINE_COLUMNS: usize = 200;

#[derive(Default)]
pub struct CallTree {
    /// The unfinished calls, in depth-first order.
    calls: Vec<OpenCall>,
    /// The last number given to a call. None is reused in a run, so that a number that is typed too
    /// late cancels nothing.
    last_number: usize,
}

pub struct OpenCall {
    pub id: CallId,
    /// The number that the user types to cancel the call.
    pub number: usize,
    /// The names of the sub-agents and tools above the call, outermost first.
    pub ancestors: Vec<String>,
    tool: String,
    pub summary: String,
    pub started: Option<Instant>,
    pub in_background: bool,
    /// Whether the user has been shown what the call would do.
    pub was_previewed: bool,
    output_tail: String,
}

impl CallTree {
    pub fn all(&self) -> &[OpenCall] {
        &self.calls
    }

    pub fn get(&self, id: CallId) -> Option<&OpenCall> {
        self.calls.iter().find(|call| call.id == id)
    }

    /// Whether a call has had this number, even if that call has finished.
    pub fn has_issued(&self, number: usize) -> bool {
        (1..=self.last_number).contains(&number)
    }

    pub fn get_or_insert(&mut self, call: &ToolCall, parent: Option<CallId>) -> &mut OpenCall {
        let index = match self.index_of(call.id) {
            Some(index) => index,
            None => self.insert(call, parent),
        };
        &mut self.calls[index]
    }

    /// Adds a call after the other descendants of its parent, and returns its index.
    fn insert(&mut self, call: &ToolCall, parent: Option<CallId>) -> usize {
        let mut index = self.calls.len();
        let mut ancestors = Vec::new();
        if let Some(parent_index) = parent.and_then(|parent| self.index_of(parent)) {
            let parent = &self.calls[parent_index];
            ancestors.clone_from(&parent.ancestors);
            ancestors.push(parent.tool.clone());

            let descendants = self.calls[parent_index + 1..]
                .iter()
                .take_while(|next| next.ancestors.len() >= ancestors.len());
            index = parent_index + 1 + descendants.count();
        }

        self.last_number += 1;
        let open = OpenCall {
            id: call.id,
            number: self.last_number,
            ancestors,
            tool: call.tool.to_string(),
            summary: format::summary(call),
            started: None,
            in_background: false,
            was_previewed: false,
            output_tail: match call.arguments["to"].as_str() {
                Some(to) if &*call.tool == MESSAGE_TOOL && call.arguments["wait"] == true => {
                    format!("Waiting for {}", format::detail(to))
                }
                _ => String::new(),
            },
        };
        self.calls.insert(index, open);
        index
    }

    /// Takes away the status line of a call that only waits for the user.
    pub fn stop_clock(&mut self, id: CallId) {
        if let Some(index) = self.index_of(id) {
            self.calls[index].started = None;
        }
    }

    /// Gives a call its status line back, when it goes on after a question.
    pub fn restart_clock(&mut self, id: CallId) {
        if let Some(index) = self.index_of(id) {
            self.calls[index].started = Some(Instant::now());
        }
    }

    /// Records a call's output, or the text of the sub-agent that it runs.
    pub fn push_output(&mut self, id: CallId, text: &str) {
        if let Some(index) = self.index_of(id) {
            let tail = &mut self.calls[index].output_tail;
            tail.push_str(text);
            tail.drain(..tail.floor_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
        }
    }

    /// Records a call's result, and returns whether it is only the handle of work that goes on in
    /// the background.
    pub fn moves_to_background(&mut self, call: &ToolCall, result: &CallResult) -> bool {
        let in_background = asks_for_background(call)
            && result.status == CallStatus::Ok
            && result.data["handle"].is_u64();
        if let Some(index) = self.index_of(call.id) {
            self.calls[index].in_background = in_background;
        }
        in_background
    }

    pub fn remove(&mut self, id: CallId) -> Option<OpenCall> {
        let index = self.index_of(id)?;
        Some(self.calls.remove(index))
    }

    /// Removes all but the background calls and their descendants, which outlast a run.
    pub fn end_run(&mut self) {
        let mut root_is_in_background = false;
        self.calls.retain(|call| {
            if call.ancestors.is_empty() {
                root_is_in_background = call.in_background;
            }
            root_is_in_background
        });
        if self.calls.is_empty() {
            self.last_number = 0;
        }
    }

    fn index_of(&self, id: CallId) -> Option<usize> {
        self.calls.iter().position(|call| call.id == id)
    }
}

impl OpenCall {
    pub fn last_output_line(&self) -> String {
        let line = self.output_tail.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
        format::excerpt(line, LAST_LINE_COLUMNS)
    }

    /// Returns the call's summary, after its [breadcrumbs](Self::breadcrumbs).
    pub fn title(&self) -> String {
        self.breadcrumbs() + &self.summary
    }

    /// Returns the sub-agents and tools above the call, as in `chief › worker › `.
    pub fn breadcrumbs(&self) -> String {
        self.ancestors.iter().map(|name| format!("{name} › ")).collect()
    }

    /// Returns the breadcrumbs of the calls right below this one.
    pub fn child_breadcrumbs(&self) -> String {
        format!("{}{} › ", self.breadcrumbs(), self.tool)
    }
}
