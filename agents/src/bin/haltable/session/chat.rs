//! Gives a chat's slash commands what only the command line knows: models, and the stored sessions.

use std::cell::RefCell;

use futures::{FutureExt, future::LocalBoxFuture};
use haltable::store::Filter;
use haltable_agents::__private::{McpServers, ModelSettings};
use haltable_tools::skill::Skills;

use crate::{
    cli::AgentArgs,
    exit::CliError,
    session::{
        open::{OpenSession, PAGE_SIZE, no_such_session},
        saved::SavedSettings,
    },
    stdio::escape::one_line,
    ui::{
        slash::{ChatHost, StoredChat},
        wording::{age, key_of, title_of},
    },
};

const MAX_LISTED_CHATS: usize = 20;

pub struct ChatSession<'a> {
    open: &'a OpenSession,
    /// The settings of the model that `/model` has switched to.
    switched: RefCell<Option<ModelSettings>>,
}

impl<'a> ChatSession<'a> {
    pub fn new(open: &'a OpenSession) -> Self {
        Self { open, switched: RefCell::default() }
    }

    /// Changes the options, so that the chat keeps a model that it has switched to in its next session.
    pub fn apply_to(&self, args: &mut AgentArgs) {
        let Some(switched) = self.switched.take() else { return };
        let given = &mut args.settings.model;
        if given.model != switched.model {
            (given.context_window, given.prices) = (None, None);
        }
        given.model = switched.model;
    }

    async fn switch(&self, name: &str) -> Result<(), CliError> {
        let OpenSession { team, session, runtime, .. } = self.open;
        let mut settings = team.lead().settings.model.clone();
        if settings.model.as_deref() != Some(name) {
            (settings.context_window, settings.prices) = (None, None);
            settings.model = Some(name.into());
        }
        session.set_model(team.model(&settings)?).await?;
        self.switched.replace(Some(settings.clone()));

        let Some(mut info) = self.open.info().await? else { return Ok(()) };
        let mut saved = SavedSettings::read(&info.metadata)?;
        saved.switch_model(&settings);
        saved.write(&mut info.metadata)?;
        runtime.save(info).await?;
        Ok(())
    }

    async fn list(&self) -> Result<Vec<StoredChat>, CliError> {
        self.require_store()?;
        let OpenSession { session, runtime, .. } = self.open;
        let mut others = Vec::new();
        for info in runtime.list(&Filter::new(), PAGE_SIZE).await? {
            if info.id != session.id()
                && let Ok(saved) = SavedSettings::require(&info.metadata)
            {
                others.push((saved.root.filter(|root| *root != self.open.root), info));
            }
        }
        others.sort_by_key(|(other_root, _)| other_root.is_some());

        let mut chats = Vec::new();
        for (other_root, info) in others {
            let title = runtime.snapshot(info.id).await.map(|snapshot| title_of(&snapshot));
            let Some(title) = title.ok().filter(|title| !title.is_empty()) else { continue };
            let mut description = format!("{:>8}  ", age(info.updated));
            if info.name.is_some() {
                description += &format!("{}: ", key_of(&info));
            }
            description += &title;
            if let Some(root) = other_root {
                description += &format!(" (in {})", one_line(&root.to_string_lossy()));
            }
            chats.push(StoredChat { key: info.name.unwrap_or(info.id.to_string()), description });
            if chats.len() == MAX_LISTED_CHATS {
                break;
            }
        }
        Ok(chats)
    }

    async fn check(&self, key: &str) -> Result<(), CliError> {
        self.require_store()?;
        let info = self.open.runtime.find(key).await?.ok_or_else(|| no_such_session(key))?;
        if info.id == self.open.session.id() {
            return Err(CliError::usage("the chat is in that session already"));
        }
        SavedSettings::require(&info.metadata).map(drop)
    }

    fn require_store(&self) -> Result<(), CliError> {
        let error = || CliError::usage("that needs a store; leave out --no-store");
        self.open.key.as_ref().map(drop).ok_or_else(error)
    }
}

impl ChatHost for ChatSession<'_> {
    fn model(&self) -> String {
        let switched = self.switched.borrow();
        let settings = switched.as_ref().unwrap_or(&self.open.team.lead().settings.model);
        one_line(settings.model.as_deref().unwrap_or_default())
    }

    fn switch_model<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<(), CliError>> {
        self.switch(name).boxed_local()
    }

    fn servers(&self) -> &McpServers {
        self.open.team.servers()
    }

    fn skills(&self) -> Skills {
        self.open.team.skills()
    }

    fn stored_chats(&self) -> LocalBoxFuture<'_, Result<Vec<StoredChat>, CliError>> {
        self.list().boxed_local()
    }

    fn check_stored<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<(), CliError>> {
        self.check(key).boxed_local()
    }
}
