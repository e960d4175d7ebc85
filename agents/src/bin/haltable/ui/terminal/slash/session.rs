//! The slash commands that compact the session, or leave it for another.

use crate::{
    exit::CliError,
    ui::{
        slash::{ChatHost, numbered},
        style::Style,
        terminal::{ChatEnd, Switch, Terminal},
    },
};

impl Terminal<'_> {
    pub(super) async fn compact(&mut self) -> Result<(), CliError> {
        let run = self.context.session.compact().await?.detach();
        self.view.expect_run(Some(run));
        Ok(())
    }

    pub(super) async fn clear(&mut self) {
        self.view.clear_screen().await;
        self.end = Some(ChatEnd::Switch(Switch::New));
    }

    pub(super) async fn list_chats(&mut self, host: &dyn ChatHost) -> Result<(), CliError> {
        let chats = host.stored_chats().await?;
        let mut lines = Vec::new();
        for (index, chat) in chats.iter().enumerate() {
            lines.push((Style::Plain, format!("{:>2}. {}", index + 1, chat.description)));
        }
        let last = if chats.is_empty() {
            "No other session is stored."
        } else {
            "/resume NUMBER switches to one. `haltable sessions` lists more."
        };
        lines.push((Style::Dim, last.into()));
        self.view.print(&lines).await;
        self.slash.listed_chats = chats.into_iter().map(|chat| chat.key).collect();
        Ok(())
    }

    /// Switches to the session with this number in the last listing, or with this name or id.
    pub(super) async fn resume(
        &mut self,
        host: &dyn ChatHost,
        which: &str,
    ) -> Result<(), CliError> {
        let key = numbered(&self.slash.listed_chats, which).map_or(which, String::as_str);
        host.check_stored(key).await?;
        self.end = Some(ChatEnd::Switch(Switch::Stored(key.into())));
        Ok(())
    }
}
