//! Offers skills and the prompts of MCP servers as commands, and sends them.

use haltable::{Command, Image};
use haltable_agents::__private::ServerPrompt;

use crate::{
    exit::CliError,
    stdio::tty::is_attended,
    ui::{
        format,
        slash::{ChatHost, prompts},
        style::Style,
        terminal::Terminal,
    },
};

/// How much of the text that a prompt sends is shown.
const SHOWN_COLUMNS: usize = 400;

impl Terminal<'_> {
    /// Makes the skills, and the servers' prompts as they are now, commands of the chat.
    pub(in crate::ui::terminal) async fn load_prompts(&mut self) {
        let Some(host) = self.host else { return };
        let loading = prompts::load(host);
        let Ok((commands, warnings)) = self.context.signals.unless_raised(loading).await else {
            return;
        };
        self.view.commands = commands;
        for warning in warnings {
            self.view.notice(&warning).await;
        }
    }

    /// Fetches a prompt with the arguments in `line`, and starts a run with it.
    pub(super) async fn send_prompt(
        &mut self,
        host: &dyn ChatHost,
        prompt: &ServerPrompt,
        line: &str,
    ) -> Result<(), CliError> {
        let fetching = prompts::fetch(host.servers(), prompt, line);
        let Ok(fetched) = self.context.signals.unless_raised(fetching).await else {
            return Ok(());
        };
        let (text, images) = fetched?;
        self.send_for_user(text, images).await
    }

    /// Starts a run with a prompt that the user has not typed, and shows how that prompt begins.
    pub(super) async fn send_for_user(
        &mut self,
        text: String,
        images: Vec<Image>,
    ) -> Result<(), CliError> {
        if is_attended() {
            self.view.print(&[(Style::Dim, format::excerpt(&text, SHOWN_COLUMNS))]).await;
        }
        let run = self.context.session.send(Command::prompt_with(text, images)).await?;
        self.view.expect_run(run);
        Ok(())
    }
}
