//! Runs the stored sessions whose answers the command's session waits for.
//!
//! Such a *peer* runs as it would under `haltable resume` with nobody to ask: with its own saved
//! settings, and with none of this command's options.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    path::Path,
    time::{Duration, SystemTime},
};

use haltable::{
    CallStage, Error, EventKind, Events, Runtime, Session, SessionStatus,
    store::{SessionInfo, StoreError},
};
use haltable_agents::team::Team;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    cli::AgentArgs,
    exit::CliError,
    session::{open::catch_up, saved::SavedSettings, setup},
    stdio::signals::Signals,
    ui::{
        closing::{POLL_INTERVAL, all_open_calls},
        context::{EphemeralRequests, MESSAGE_TOOL, WhenUnattended},
    },
};

/// How many peers can be open at once. Further ones wait for their turn.
const MAX_OPEN_PEERS: usize = 64;
/// How long an idle peer is given to start a run, before all peers are looked at again.
const START_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Peers<'a> {
    runtime: &'a Runtime,
    /// The command's own session.
    own: &'a Session,
    /// The value of `--store`.
    store: Option<&'a Path>,
    /// Whether the command keeps wake-ups paused, so that its own schedules do not fire.
    are_wakeups_paused: bool,
    /// The peers, by the name that the message has for them.
    peers: HashMap<String, Peer>,
    obstacle: watch::Sender<Option<String>>,
}

enum Peer {
    Open(Box<OpenPeer>),
    /// Another process has the session open. It is tried again at each look.
    Busy(Box<Team>),
    /// The session cannot answer. It is tried again once somebody else has written to it.
    Stuck {
        reason: String,
        updated: SystemTime,
    },
}

struct OpenPeer {
    session: Session,
    team: Team,
}

impl<'a> Peers<'a> {
    pub fn new(
        runtime: &'a Runtime,
        own: &'a Session,
        store: Option<&'a Path>,
        are_wakeups_paused: bool,
    ) -> Self {
        let obstacle = watch::Sender::new(None);
        Self { runtime, own, store, are_wakeups_paused, peers: HashMap::new(), obstacle }
    }

    /// Returns a channel that says why no awaited answer can come, whenever that is so.
    pub fn obstacle(&self) -> watch::Receiver<Option<String>> {
        self.obstacle.subscribe()
    }

    /// Opens and closes peers as they are needed, until the future is dropped.
    pub async fn serve(&mut self) -> Infallible {
        loop {
            let mut events = self.own.subscribe();
            let calls = all_open_calls(self.own).await;
            if self.peers.is_empty() && calls.iter().all(|open| &*open.call.tool != MESSAGE_TOOL) {
                let starts_message = |kind: &EventKind| match kind {
                    EventKind::CallStarted { call, .. } => &*call.tool == MESSAGE_TOOL,
                    _ => false,
                };
                wait_for(&mut events, starts_message).await;
            }

            let awaited = self.awaited().await;
            self.close_unneeded(&awaited).await;
            for name in &awaited {
                self.advance(name).await;
            }
            self.report(&awaited).await;
            if self.are_wakeups_paused {
                // After one of its calls has finished, the own session may soon be free to wake.
                let ends_call = |kind: &EventKind| matches!(kind, EventKind::CallFinished { .. });
                tokio::select! {
                    biased;
                    () = wait_for(&mut events, ends_call) => {}
                    () = self.start_runs(&awaited) => {}
                }
                self.runtime.pause_wakeups();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Lets the peers finish their runs, unless a signal arrives, and closes them.
    pub async fn close(self, signals: &Signals) {
        self.runtime.pause_wakeups();
        for peer in self.peers.into_values() {
            if let Peer::Open(open) = &peer {
                let _ = signals.unless_raised(open.session.settled()).await;
            }
            peer.close().await;
        }
    }

    /// Names the sessions that the own session waits for, directly or through open peers.
    async fn awaited(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let mut senders = vec![self.own];
        while let Some(sender) = senders.pop() {
            for name in all_open_calls(sender).await.into_iter().filter_map(|open| open.to) {
                if names.insert(name.clone())
                    && let Some(Peer::Open(open)) = self.peers.get(&name)
                {
                    senders.push(&open.session);
                }
            }
        }
        names
    }

    /// Closes the peers that nobody waits for, so that other processes can open them.
    async fn close_unneeded(&mut self, awaited: &BTreeSet<String>) {
        let names = self.peers.keys().filter(|name| !awaited.contains(*name));
        for name in names.cloned().collect::<Vec<_>>() {
            if self.status_of(&name).await != Some(SessionStatus::Running)
                && let Some(peer) = self.peers.remove(&name)
            {
                peer.close().await;
            }
        }
    }

    /// Opens a peer if that is possible now, and closes one that needs a person.
    async fn advance(&mut self, name: &str) {
        let Ok(found) = self.runtime.find(name).await else { return };
        let Some(info) = found else {
            let reason = "is no longer in this store. Move it back, or cancel the run".into();
            let missing = Peer::Stuck { reason, updated: SystemTime::UNIX_EPOCH };
            if let Some(peer) = self.peers.insert(name.into(), missing) {
                peer.close().await;
            }
            return;
        };
        let open_peers = self.peers.values().filter(|peer| matches!(peer, Peer::Open(_))).count();
        let reason = match self.peers.get(name) {
            // The runtime refuses a wait that closes a cycle.
            _ if info.id == self.own.id() => return,
            Some(Peer::Stuck { updated, .. }) if *updated == info.updated => return,
            Some(Peer::Open(open)) if needs_person(&open.session).await => format!(
                "needs an approval or an answer first. Give it with `haltable resume --session {name}`"
            ),
            Some(Peer::Open(_)) => return,
            _ if open_peers >= MAX_OPEN_PEERS => return,
            _ => match self.open(name, &info).await {
                Ok(peer) => return drop(self.peers.insert(name.into(), peer)),
                Err(error) => format!("cannot be run: {}", error.message),
            },
        };

        if let Some(peer) = self.peers.remove(name) {
            peer.close().await;
        }
        // Closing writes to the session.
        let info = self.runtime.find(name).await.ok().flatten().unwrap_or(info);
        self.peers.insert(name.into(), Peer::Stuck { reason, updated: info.updated });
    }

    async fn open(&mut self, name: &str, info: &SessionInfo) -> Result<Peer, CliError> {
        let args = AgentArgs::default();
        let team = match self.peers.remove(name) {
            Some(Peer::Busy(team)) => *team,
            _ => {
                let mut saved = SavedSettings::require(&info.metadata)?;
                let mut team =
                    setup::start_team(&args, &mut saved, setup::TeamUse::Session).await?;
                setup::confine(&mut team, self.store).await?;
                team
            }
        };
        if team.lead().settings.model.model.is_none() {
            team.close().await;
            return Err(CliError::usage(format!(
                "it has no saved model. Set HALTABLE_MODEL, or run it with \
                 `haltable resume --session {name} --model NAME`"
            )));
        }
        let agent = setup::with_protection(team.builder()?, &args, self.store);
        let session = match self.runtime.open(agent.approve_by_command().build()?, info.id).await {
            Err(Error::Store(StoreError::Busy)) => return Ok(Peer::Busy(Box::new(team))),
            opened => opened?,
        };

        deny_ephemeral_requests(session.clone());
        catch_up(self.runtime, info).await;
        session.wake().await?;
        Ok(Peer::Open(Box::new(OpenPeer { session, team })))
    }

    /// Publishes the obstacle, if there is one and no peer is at work.
    async fn report(&self, awaited: &BTreeSet<String>) {
        let mut obstacle = None;
        for name in awaited {
            let reason = match self.peers.get(name) {
                Some(Peer::Stuck { reason, .. }) => reason,
                Some(Peer::Busy(_)) => {
                    "is open in another process. It can answer once that has ended"
                }
                _ if self.status_of(name).await == Some(SessionStatus::Waiting) => continue,
                _ => {
                    obstacle = None;
                    break;
                }
            };
            obstacle = Some(format!("The run waits for the session `{name}`, which {reason}."));
        }
        if *self.obstacle.borrow() != obstacle {
            self.obstacle.send_replace(obstacle);
        }
    }

    /// Allows wake-ups until each awaited peer has started a run. The caller pauses them again.
    async fn start_runs(&self, awaited: &BTreeSet<String>) {
        for name in awaited {
            let Some(Peer::Open(open)) = self.peers.get(name) else { continue };
            let mut events = open.session.subscribe();
            let status = self.status_of(name).await;
            if matches!(status, Some(SessionStatus::Idle | SessionStatus::Interrupted)) {
                self.runtime.resume_wakeups();
                let starts =
                    wait_for(&mut events, |kind| matches!(kind, EventKind::RunStarted { .. }));
                let _ = timeout(START_TIMEOUT, starts).await;
            }
        }
    }

    async fn status_of(&self, name: &str) -> Option<SessionStatus> {
        let Peer::Open(open) = self.peers.get(name)? else { return None };
        open.session.status().await.ok()
    }
}

impl Peer {
    async fn close(self) {
        match self {
            Self::Open(open) => {
                open.session.close().await;
                open.team.close().await;
            }
            Self::Busy(team) => team.close().await,
            Self::Stuck { .. } => {}
        }
    }
}

/// Waits for an event of the wanted kind, or for the end of the events.
async fn wait_for(events: &mut Events, is_wanted: impl Fn(&EventKind) -> bool) {
    while events.next().await.is_some_and(|event| !is_wanted(&event.kind)) {}
}

/// Whether the session's run can go on only after an approval or the answer to a question.
async fn needs_person(session: &Session) -> bool {
    let asks = all_open_calls(session).await.iter().any(|open| {
        matches!(open.stage, CallStage::Waiting | CallStage::Question) && !open.background
    });
    asks && session.status().await.is_ok_and(|status| status == SessionStatus::Waiting)
}

/// Denies the requests that cannot be left pending, until the session is closed.
fn deny_ephemeral_requests(session: Session) {
    let mut events = session.subscribe();
    tokio::spawn(async move {
        let mut requests = EphemeralRequests::default();
        while let Some(event) = events.next().await {
            requests.observe(&event, WhenUnattended::Wait);
            requests.deny_all(&session);
        }
    });
}
