//! The slash commands that are about the session as a whole: its model, its size and its cost, and
//! leaving it for another.

use crate::{
    exit::CliError,
    ui::terminal::{ChatEnd, ChatHost, Switch, Terminal, format, style::Style, view::Activity},
};

impl Terminal<'_> {
    pub(super) async fn show_or_switch_model(
        &mut self,
        host: &dyn ChatHost,
        name: &str,
    ) -> Result<(), CliError> {
        let text = if name.is_empty() {
            format!("The model is {}. /model NAME switches to another.", host.model())
        } else if name.contains(char::is_whitespace) {
            return Err(CliError::usage("give the model's name alone, without spaces"));
        } else {
            host.switch_model(name).await?;
            let has_run = self.view.activity() == Activity::Run;
            format!(
                "The model is {name} {}.",
                if has_run { "after this run" } else { "from now on" }
            )
        };
        self.view.print(&[(Style::Plain, text)]).await;
        Ok(())
    }

    pub(super) async fn compact(&mut self) -> Result<(), CliError> {
        let run = self.context.session.compact().await?.detach();
        self.view.expect_run(Some(run));
        Ok(())
    }

    pub(super) async fn show_cost(&mut self) -> Result<(), CliError> {
        let usage = self.context.session.usage().await?;
        let mut lines =
            vec![(Style::Plain, format!("This session so far. {}", format::usage(&usage)))];
        if usage.cost.is_none() && usage.total_tokens() > 0 {
            let text = "The cost is not known. --prices gives the model's prices.";
            lines.push((Style::Dim, text.into()));
        }
        self.view.print(&lines).await;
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
        let index = which.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let listed = index.and_then(|index| self.slash.listed_chats.get(index));
        let key = listed.map_or(which, String::as_str);
        host.check_stored(key).await?;
        self.end = Some(ChatEnd::Switch(Switch::Stored(key.into())));
        Ok(())
    }
}
