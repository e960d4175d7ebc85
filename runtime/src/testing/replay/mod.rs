//! Plays a recorded session through today's agent, and reports the first difference.
//!
//! Running the session again would not do, because its races would come out otherwise. Only the
//! first difference matters, so the replay follows the journal exactly, entry by entry (`player.rs`).
//! Wherever an entry records a decision, it asks the machine, the policy and the hooks what they
//! would decide in that very state:
//!
//! - `requests.rs` compares what the model is sent.
//! - `calls.rs` follows each call, and `verdicts.rs` compares whether it may run.
//! - `hooks.rs` shows the hooks the prompts, the replies and the results.
//! - `limits.rs` compares where a run is stopped, and `costs.rs` prices the replies for that.
//! - `real_tools.rs` and `real_model.rs` do the real work, if that is asked for.

mod calls;
mod costs;
mod difference;
mod file;
mod hooks;
mod limits;
mod outline;
mod player;
mod real_model;
mod real_tools;
mod requests;
mod verdicts;

use std::{
    any::Any,
    collections::BTreeSet,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    agent::Agent,
    context::Extensions,
    error::{Error, ModelError, StoreError},
    policy::QuotaError,
    store::Snapshot,
};
use player::Player;

pub use costs::lacks_costs;
pub use difference::{Difference, DifferenceKind};
pub use file::save_recording;
pub use outline::{recorded_instructions, recorded_tools};

/// Replays an export with no model and no effect. See [`Replay`] for more ways to do so.
///
/// ```no_run
/// # async fn test(agent: haltable::Agent) {
/// haltable::testing::assert_replays(&agent, "tests/refund.json").await;
/// # }
/// ```
///
/// # Panics
///
/// Panics with the first [`Difference`], or if the file cannot be read.
pub async fn assert_replays(agent: &Agent, path: impl AsRef<Path>) {
    Replay::new(agent).assert(path).await;
}

type IsExpected = Arc<dyn Fn(&Difference) -> bool + Send + Sync>;

/// Plays recorded sessions through an agent, to find what it would do otherwise.
///
/// The replies, results and approvals come from the recording. The agent's rules, hooks and limits
/// decide anew, and its model, tools, approver and quotas are not called.
///
/// ```
/// use haltable::{Agent, DynTool, Rule, model::{ScriptedModel, Turn}, testing::Replay, tool::Arguments};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let model = ScriptedModel::new([Turn::call("refund", serde_json::json!({})), Turn::text("Done.")]);
/// let refund = DynTool::declare("refund", async |_: Arguments| Ok("Refunded."));
/// let desk = Agent::builder(model).tool(refund);
///
/// let session = desk.clone().build()?.spawn();
/// session.run("Refund my order.").await?;
/// let recording = session.snapshot().await?;
///
/// let stricter = desk.rule(Rule::deny("refund")).build()?;
/// let difference = Replay::new(&stricter).play(&recording).await?.unwrap();
/// assert_eq!(difference.summary(), "The call of refund was ok, and is now denied.");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Replay {
    agent: Agent,
    uses_real_tools: bool,
    uses_real_model: bool,
    values: Extensions,
    ignored: Vec<IsExpected>,
    start: usize,
    stand_ins: BTreeSet<String>,
}

impl Replay {
    /// Prepares to replay sessions with this agent and its team.
    pub fn new(agent: &Agent) -> Self {
        Self {
            agent: agent.clone(),
            uses_real_tools: false,
            uses_real_model: false,
            values: Extensions::default(),
            ignored: Vec::new(),
            start: 0,
            stand_ins: BTreeSet::new(),
        }
    }

    /// Runs the recorded calls with the agent's tools, and compares their results. **The calls have
    /// their real effects.** A call runs only if it ran then, and today's agent allows it too.
    pub fn real_tools(self) -> Self {
        Self { uses_real_tools: true, ..self }
    }

    /// Sends each recorded request to the agent's model, and compares the calls that it chooses.
    /// The requests have today's instructions and tools, so a change to those is no difference.
    pub fn real_model(self) -> Self {
        Self { uses_real_model: true, ..self }
    }

    /// Gives the hooks and tools a value, as [`Session::with_value`](crate::Session::with_value)
    /// did when the session ran.
    pub fn value(mut self, value: impl Any + Send + Sync) -> Self {
        self.values.insert(value);
        self
    }

    /// Goes on past each difference for which `is_expected` returns true, as the recording did.
    pub fn ignore(
        mut self,
        is_expected: impl Fn(&Difference) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.ignored.push(Arc::new(is_expected));
        self
    }

    /// Takes the entries before this [position](Difference::position) as they were, for a session
    /// that began with an earlier version of the agent.
    pub fn starting_at(self, position: usize) -> Self {
        Self { start: position, ..self }
    }

    /// Names the agent's tools that only stand in for those of servers which are not running. They
    /// must take any arguments and declare changes. Their calls are judged as the real tools declared
    /// them, and nothing that a server adds to a request is compared. This is for the `haltable`
    /// command.
    #[doc(hidden)]
    pub fn stand_ins(self, names: BTreeSet<String>) -> Self {
        Self { stand_ins: names, ..self }
    }

    /// Returns the first difference, if there is one. This fails only if a real model does.
    ///
    /// To replay a stored session, take its [snapshot](crate::Runtime::snapshot). That only reads,
    /// so another process may have the session open.
    pub async fn play(&self, recording: &Snapshot) -> Result<Option<Difference>, ReplayError> {
        Box::pin(Player::new(self, recording).play()).await
    }

    /// Like [`play`](Self::play), for the export in this file.
    pub async fn play_file(
        &self,
        path: impl AsRef<Path>,
    ) -> Result<Option<Difference>, ReplayError> {
        let path = path.as_ref().to_owned();
        self.play(&file::read(path).await?).await
    }

    /// Like [`play_file`](Self::play_file), for a test.
    ///
    /// # Panics
    ///
    /// Panics with the first difference, or with the error.
    pub async fn assert(&self, path: impl AsRef<Path>) {
        let path = path.as_ref().to_owned();
        match self.play_file(&path).await {
            Ok(None) => {}
            Ok(Some(difference)) => panic!(
                "{} does not replay.\n\n{difference}\n\nIf this change is meant, record the \
                 session again.",
                path.display()
            ),
            Err(error) => panic!("{error}"),
        }
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("agent", &self.agent).finish_non_exhaustive()
    }
}

/// Why a recording could not be saved or played.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The file could not be read.
    #[error(
        "cannot read the recording {}: {source}; make it with `save_recording` or `haltable \
         sessions export`",
        path.display()
    )]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The file is no export that this release can read.
    #[error("cannot replay {}: {source}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        source: StoreError,
    },
    /// The file could not be written.
    #[error("cannot write the recording {}: {source}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The session could not be read from its store.
    #[error(transparent)]
    Session(#[from] Error),
    /// The real model gave no reply.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A quota kept a request from the real model.
    #[error(transparent)]
    Quota(#[from] QuotaError),
}
