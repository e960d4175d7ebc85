//! Sends one session's updates to the editor.

use std::rc::Rc;

use agent_client_protocol::v1::schema::{
    ClientCapabilities, ContentBlock, ContentChunk, Notice, NoticeSeverity, SessionId,
    SessionNotification, SessionUpdate,
};

use super::{connection::Connection, content::code_block};
use crate::{stdio::escape::one_line, ui::style::Line};

#[derive(Clone)]
pub struct Updates {
    pub connection: Rc<Connection>,
    pub session: SessionId,
    /// Whether the editor can ask its user to fill in a form.
    pub has_forms: bool,
    /// Whether the editor shows notices apart from the conversation.
    has_notices: bool,
}

impl Updates {
    pub fn new(
        connection: Rc<Connection>,
        session: SessionId,
        editor: &ClientCapabilities,
    ) -> Self {
        Self {
            connection,
            session,
            has_forms: editor.elicitation.as_ref().is_some_and(|modes| modes.form.is_some()),
            has_notices: editor.session.as_ref().is_some_and(|session| session.notices.is_some()),
        }
    }

    pub fn send(&self, update: SessionUpdate) {
        self.connection.notify(SessionNotification::new(self.session.clone(), update));
    }

    /// Repeats a part of an earlier prompt.
    pub fn user(&self, content: ContentBlock) {
        self.send(SessionUpdate::UserMessageChunk(ContentChunk::new(content)));
    }

    /// Adds to the agent's message.
    pub fn text(&self, text: &str) {
        if !text.is_empty() {
            self.send(SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into())));
        }
    }

    pub fn thought(&self, text: &str) {
        self.send(SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into())));
    }

    /// Adds a paragraph of the program's own to the conversation.
    pub fn say(&self, text: &str) {
        self.text(&format!("\n\n{text}\n\n"));
    }

    /// Says what the terminal would print. Several lines keep their layout.
    pub fn print(&self, lines: &[Line]) {
        let lines: Vec<_> = lines.iter().map(|(_, line)| line.as_str()).collect();
        match lines[..] {
            [] => {}
            [line] => self.say(line),
            _ => self.say(&code_block(&lines.join("\n"))),
        }
    }

    pub fn warn(&self, text: &str) {
        if !self.notice(NoticeSeverity::Warning, text) {
            self.say(&format!("Warning: {}", one_line(text)));
        }
    }

    /// Reports what is of interest only for the moment, and so stays out of the agent's message.
    pub fn remark(&self, text: &str) {
        if !self.notice(NoticeSeverity::Info, text) {
            self.thought(&format!("\n\n{}\n\n", one_line(text)));
        }
    }

    /// Sends a notice if the editor takes any, and returns whether it does.
    fn notice(&self, severity: NoticeSeverity, text: &str) -> bool {
        if self.has_notices {
            self.send(SessionUpdate::Notice(Notice::new(severity, one_line(text))));
        }
        self.has_notices
    }
}
