//! Finds or creates the session of `run`, `chat`, `resume` or `acp`, and opens it with its team.

use std::{
    io::{IsTerminal, stderr},
    path::{Path, PathBuf},
    time::Duration,
};

use haltable::{
    Error, Runtime, Session, SessionStatus,
    store::{Filter, SessionInfo},
};
use haltable_agents::team::Team;
use tokio::time::timeout;

use crate::{
    cli::{AgentArgs, SessionArgs},
    exit::CliError,
    session::{saved::SavedSettings, setup, store},
    stdio::console::print_error,
    ui::{context::WhenUnattended, edits::Edits},
};

/// How many sessions are fetched from the store at a time.
pub const PAGE_SIZE: usize = 200;
/// How long [`catch_up`] can hold a command up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// What the session is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    Chat,
    /// `chat --continue`.
    ContinueChat,
    Resume,
    /// A chat that an editor holds.
    Editor,
}

pub struct OpenSession {
    pub team: Team,
    pub root: PathBuf,
    /// The diffs of the agent's edits, which are kept only for a terminal or an editor.
    pub edits: Edits,
    pub session: Session,
    /// The session's runtime, whose wake-ups are paused until an interface is ready to show them.
    pub runtime: Runtime,
    /// The session's name or id, if it is stored.
    pub key: Option<String>,
    pub when_unattended: WhenUnattended,
    /// Whether this process has created the session in a store.
    is_new: bool,
}

impl OpenSession {
    /// Opens the session that the options name, with the settings that it has saved.
    pub async fn open(
        args: &AgentArgs,
        which: &SessionArgs,
        purpose: Purpose,
    ) -> Result<Self, CliError> {
        let runtime = choose_runtime(which, purpose).await?;
        let found = match &runtime {
            Some(runtime) => find(runtime, args, which, purpose).await?,
            None => None,
        };
        let is_new = found.is_none();
        let mut info = match found {
            Some(info) => info,
            None => new_session(which, purpose)?,
        };
        if is_new {
            info.metadata.clone_from(&which.metadata);
        }

        let mut saved = SavedSettings::read(&info.metadata)?;
        if is_new {
            (saved.changed_at, saved.has_always_asked) = (0, !args.yes);
        }
        let old_root = saved.root.clone();
        saved.is_chat |= matches!(purpose, Purpose::Chat | Purpose::ContinueChat | Purpose::Editor);
        if which.reset_rules {
            saved.reset_rules();
        }
        let mut team = setup::start_team(args, &mut saved, setup::TeamUse::Session).await?;
        setup::confine(&mut team, which.store.as_deref()).await?;

        // A request is left pending only in a session that the user knows how to come back to.
        let name = which.session.clone().or(info.name.clone());
        let is_editor = purpose == Purpose::Editor;
        let when_unattended =
            if name.is_some() || is_editor { WhenUnattended::Wait } else { WhenUnattended::Deny };
        let mut builder = setup::with_protection(team.builder()?, args, which.store.as_deref());
        let (root, edits) = (saved.root.clone().unwrap_or_default(), Edits::default());
        if is_editor || (!args.json && stderr().is_terminal()) {
            builder = builder.value(edits.observer());
        }
        let agent = setup::build_and_warn(setup::with_approval(builder, args, when_unattended))?;
        let is_stored = runtime.is_some();
        let runtime = runtime.unwrap_or_default();
        runtime.pause_wakeups();
        if !is_stored {
            if setup::session_tools(team.lead())?.contains(&"memory_tool") {
                print_error(
                    "the notes of memory_tool will be lost, because the session is not stored; pass --session NAME",
                );
            }
            let session = runtime.spawn(&agent);
            return Ok(Self {
                team,
                root,
                edits,
                session,
                runtime,
                key: None,
                when_unattended,
                is_new: false,
            });
        }

        saved.write(&mut info.metadata)?;
        let key = name.unwrap_or_else(|| info.id.to_string());
        if is_new {
            runtime.save(info.clone()).await.map_err(session_error(&key))?;
        } else {
            catch_up(&runtime, &info).await;
        }
        let session = runtime.open(agent, info.id).await.map_err(session_error(&key))?;

        // In another folder, the arguments of an unfinished call would mean something else.
        let has_moved = old_root.is_some_and(|old| old.exists() && Some(old) != saved.root);
        if has_moved && session.status().await? != SessionStatus::Idle {
            return Err(CliError::usage(format!(
                "session `{key}` has an unfinished run in another root; leave out --root until it has ended"
            )));
        }
        // The settings are saved last, so that a process that is refused the session changes nothing.
        // Until it was opened, the session could still be renamed.
        if !is_new && let Some(current) = runtime.find(&info.id.to_string()).await? {
            if current.metadata != info.metadata {
                saved.changed_at = session.subscribe().cursor();
            }
            saved.has_always_asked &= !args.yes;
            saved.write(&mut info.metadata)?;
            runtime.save(current.metadata(info.metadata)).await.map_err(session_error(&key))?;
        }
        Ok(Self { team, root, edits, session, runtime, key: Some(key), when_unattended, is_new })
    }

    /// Whether nothing has happened in the session.
    pub fn is_empty(&self) -> bool {
        self.session.subscribe().cursor() == 0
    }

    /// Returns what the store has about the session, if it is stored.
    pub async fn info(&self) -> Result<Option<SessionInfo>, CliError> {
        if self.key.is_none() {
            return Ok(None);
        }
        Ok(self.runtime.find(&self.session.id().to_string()).await?)
    }

    /// Closes the session and its team. A new session in which nothing was said is deleted.
    pub async fn close(self) {
        let is_empty = self.is_empty();
        self.session.close().await;
        self.team.close().await;
        if is_empty && self.is_new {
            let _ = self.runtime.delete(self.session.id()).await;
        }
    }
}

/// Delivers the messages, answers and cancels that earlier commands could not, so that a session
/// has them before it runs. Whatever fails stays in the store for the next command.
pub async fn catch_up(runtime: &Runtime, info: &SessionInfo) {
    let _ = timeout(CATCH_UP_TIMEOUT, runtime.deliver_outboxes(info.user.as_deref())).await;
}

pub fn no_such_session(key: &str) -> CliError {
    CliError::usage(format!(
        "there is no session `{key}` in this store; `haltable sessions` lists them"
    ))
}

/// Returns a function that adds the session's name or id to an error.
pub fn session_error(key: &str) -> impl Fn(Error) -> CliError {
    move |error| {
        let error = CliError::from(error);
        CliError { message: format!("session `{key}`: {}", error.message), ..error }
    }
}

/// Opens the store, if the session is to have one. A chat is always stored, so that it can be
/// continued. A run is stored only on request.
async fn choose_runtime(
    which: &SessionArgs,
    purpose: Purpose,
) -> Result<Option<Runtime>, CliError> {
    if which.no_store {
        return Ok(None);
    }
    let location = which.store.as_deref();
    let is_requested = which.session.is_some() || location.is_some();
    let runtime = match purpose {
        Purpose::Resume | Purpose::ContinueChat => store::open_existing(location).await?,
        _ if is_requested => Some(store::open_or_create(location).await?),
        Purpose::Run => None,
        Purpose::Chat | Purpose::Editor => match store::open_or_create(None).await {
            Ok(runtime) => Some(runtime),
            Err(error) => {
                print_error(&format!("this conversation will not be kept: {}", error.message));
                None
            }
        },
    };
    let runtime = runtime.map(|runtime| {
        if which.no_undo { runtime } else { store::with_checkpoints(runtime, location) }
    });
    // A person who comes back to a chat expects its tools as they left them.
    Ok(runtime.map(|runtime| runtime.idle_timeout(Duration::MAX)))
}

async fn find(
    runtime: &Runtime,
    args: &AgentArgs,
    which: &SessionArgs,
    purpose: Purpose,
) -> Result<Option<SessionInfo>, CliError> {
    if let Some(key) = &which.session {
        runtime.find(key).await.map_err(session_error(key))
    } else if purpose == Purpose::ContinueChat {
        last_chat(runtime, args.settings.tools.root()).await
    } else {
        Ok(None)
    }
}

/// Describes a new session, unless the command needs an existing one.
fn new_session(which: &SessionArgs, purpose: Purpose) -> Result<SessionInfo, CliError> {
    match (purpose, &which.session) {
        (Purpose::Resume, name) => Err(no_such_session(name.as_deref().unwrap_or_default())),
        (Purpose::ContinueChat, _) => Err(CliError::usage(
            "there is no earlier conversation in this folder; start one without --continue",
        )),
        (_, Some(name)) => Ok(SessionInfo::new().name(name)),
        (_, None) => Ok(SessionInfo::new()),
    }
}

/// Finds the latest chat in this root.
async fn last_chat(runtime: &Runtime, root: &Path) -> Result<Option<SessionInfo>, CliError> {
    let root = root.canonicalize().ok();
    let is_chat_in_root = |info: &SessionInfo| {
        SavedSettings::read(&info.metadata).is_ok_and(|saved| saved.is_chat && saved.root == root)
    };

    let mut filter = Filter::new();
    loop {
        let page = runtime.list(&filter, PAGE_SIZE).await?;
        let Some(last) = page.last() else { return Ok(None) };
        filter = filter.before(last.updated, last.id);

        for info in page.into_iter().filter(is_chat_in_root) {
            // An empty chat is skipped, since it may be open in another terminal. A damaged one is
            // returned, so that opening it reports the damage.
            let snapshot = runtime.snapshot(info.id).await;
            if !snapshot.is_ok_and(|snapshot| snapshot.transcript().is_empty()) {
                return Ok(Some(info));
            }
        }
    }
}
