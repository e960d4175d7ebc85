//! Decides what each of a session's events means to the front end.

use std::collections::{HashMap, HashSet};

use haltable::{
    CallId, CallResult, CallStatus, Event, EventKind, RunId, RunStatus, model::ToolCall,
};

use super::{
    ids,
    output::{Interrupt, OutputKind, RunOutcome},
    progress::call_of,
    prompt::split_context,
    waits::Waits,
    writer::Writer,
};
use crate::host::text_stream::ends_reply;

/// No event separates two replies with only a steer between them, so they are one message's paragraphs.
pub const BETWEEN_REPLIES: &str = "\n\n";

/// Which of the session's events the front end is to get.
#[derive(Clone, Copy)]
pub enum Scope {
    /// Those after this cursor. It has had the others.
    After(u64),
    /// Those of this run. It keeps no history.
    Run(RunId),
    /// All of them, with the user's own messages. It has nothing of the thread.
    All,
}

pub struct Translator {
    pub writer: Writer,
    scope: Scope,
    /// The session's own runs that are left out, whatever the scope.
    left_out: HashSet<RunId>,
    /// The names of the front end's tools.
    client_tools: HashSet<String>,
    /// The calls of those tools that have started, and have no result yet.
    client_calls: HashSet<CallId>,
    /// The calls that an earlier stream has shown, even if the request leaves them out.
    earlier_calls: HashSet<CallId>,
}

impl Translator {
    pub fn new(
        writer: Writer,
        scope: Scope,
        left_out: HashSet<RunId>,
        client_tools: HashSet<String>,
    ) -> Self {
        let (client_calls, earlier_calls) = Default::default();
        Self { writer, scope, left_out, client_tools, client_calls, earlier_calls }
    }

    /// Translates stored events, in which one text delta holds a whole reply.
    pub fn catch_up(&mut self, events: Vec<(Event, u64)>) {
        let mut texts: HashMap<Option<RunId>, Vec<String>> = HashMap::new();
        for (event, cursor) in events {
            if let EventKind::TextDelta { text, .. } = &event.kind {
                texts.entry(event.run).or_default().push(text.clone());
            } else {
                let ended = if ends_reply(&event) { texts.remove(&event.run) } else { None };
                let text = ended.map(|texts| texts.join(BETWEEN_REPLIES));
                self.translate(&event, cursor, text.as_deref());
            }
        }
    }

    /// Translates an event in the foreground. `stored_text` is the whole of the reply that the event
    /// ends, if the deltas have not brought it.
    pub fn translate(&mut self, event: &Event, cursor: u64, stored_text: Option<&str>) {
        let Some(run) = event.run else { return };
        let latest_run = self.writer.progress.latest_run;
        let is_in_scope = match self.scope {
            _ if latest_run.is_some_and(|run| self.left_out.contains(&run)) => false,
            // A delta has the cursor of the entry before it.
            Scope::After(seen) => cursor > seen || event.time.is_none(),
            Scope::Run(own) => latest_run == Some(own),
            Scope::All => true,
        };

        if is_in_scope {
            self.writer.complete_text(run, stored_text.unwrap_or_default());
            self.write(event, run, cursor);
        } else if let Scope::After(_) = self.scope {
            let shown = self.call_to_show(event).map(|call| call.id);
            self.earlier_calls.extend(shown);
        }

        match &event.kind {
            EventKind::CallStarted { call, .. } if self.is_client_call(call) => {
                self.client_calls.insert(call.id);
            }
            EventKind::CallFinished { call, .. } => _ = self.client_calls.remove(&call.id),
            _ => {}
        }
        self.writer.progress.apply(event);
    }

    fn write(&mut self, event: &Event, run: RunId, cursor: u64) {
        if let EventKind::AttemptDiscarded { .. } = event.kind {
            self.writer.discard_reply(run);
        } else if ends_reply(event) {
            self.writer.close_reply(run);
        }
        if let Some(call) = self.call_to_show(event)
            && !self.earlier_calls.contains(&call.id)
        {
            self.writer.write_call(run, call);
        }

        match &event.kind {
            EventKind::TextDelta { text, offset, .. } => {
                if *offset == 0 && self.writer.has_open_text(run) {
                    self.writer.write_text(run, BETWEEN_REPLIES);
                }
                self.writer.write_text(run, text);
            }
            EventKind::ReasoningDelta { text, .. } => self.writer.write_reasoning(run, text),
            EventKind::CallFinished { call, result, .. } => {
                let conversation = &self.writer.conversation;
                let is_shown =
                    conversation.has_call(call.id) || self.earlier_calls.contains(&call.id);
                if is_shown && !self.holds_result(call.id, result) {
                    self.writer.write_result(run, call, result);
                }
            }
            EventKind::RunFinished(outcome)
                if event.parent.is_some() && outcome.status != RunStatus::Waiting =>
            {
                self.writer.finish_sub_agent(run, outcome);
            }
            EventKind::Prompted { text, .. } | EventKind::Steered { text, .. } => {
                let (words, _) = split_context(text);
                if matches!(self.scope, Scope::All) && !words.is_empty() {
                    self.writer.write_prompt(ids::prompt(run, cursor), words);
                }
            }
            EventKind::Warning { message, .. } => {
                self.writer.emit(run, OutputKind::warning(message));
            }
            _ => {}
        }
    }

    /// Returns the event's call, if the front end is to know of it by now.
    fn call_to_show<'a>(&self, event: &'a Event) -> Option<&'a ToolCall> {
        let call = call_of(event)?;
        let is_shown = match event.kind {
            // A front end runs any open call of its tools, so it learns of one only once that may run.
            EventKind::ApprovalRequested { .. } => !self.is_client_call(call),
            _ => !event.nested,
        };
        is_shown.then_some(call)
    }

    /// Whether the front end has a result already, because it has given that result itself.
    fn holds_result(&self, call: CallId, result: &CallResult) -> bool {
        let Some(held) = self.writer.conversation.result(call) else { return false };
        let is_answered = matches!(result.status, CallStatus::Ok | CallStatus::Error);
        // A retry may no longer declare the tool, so the text has to tell.
        (is_answered && self.client_calls.contains(&call)) || held.content == *result.output
    }

    fn is_client_call(&self, call: &ToolCall) -> bool {
        self.client_tools.contains(&*call.tool)
    }

    /// Whether any call waits for the front end. Only the store can say if others are still at work.
    pub fn has_waits(&self) -> bool {
        self.writer.progress.has_asking_call() || !self.client_calls.is_empty()
    }

    /// Closes all that is open in a run that is blocked, and says what it waits for.
    pub fn suspend(&mut self, waits: &Waits, mut interrupts: Vec<Interrupt>) -> RunOutcome {
        for open in &waits.calls {
            if open.client || !self.is_client_call(&open.call) {
                self.writer.write_call(open.run, &open.call);
            }
        }
        for interrupt in &mut interrupts {
            if interrupt.tool_call_id.is_some_and(|call| !self.writer.conversation.has_call(call)) {
                interrupt.tool_call_id = None;
                interrupt.reason = "confirmation";
            }
        }

        self.writer.close_all(&interrupts);
        if interrupts.is_empty() {
            let pending_tool_call_ids = waits.calls.iter().map(|open| open.call.id).collect();
            RunOutcome::Success { pending_tool_call_ids }
        } else {
            RunOutcome::Interrupt { interrupts }
        }
    }
}
