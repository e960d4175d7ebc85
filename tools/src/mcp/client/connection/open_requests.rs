//! Finds the request that has caused a server's elicitation, so that the right user is asked.
//!
//! Over HTTP, an elicitation comes on the response stream of its cause. On stdio nothing says which
//! request that is, so it is put to a user only if no other session can have caused it.

use std::{sync::Arc, time::Duration};

use haltable::SessionId;
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ClientRequest, ElicitResult, ErrorData, RequestId},
    service::{InboundStreamOrigin, PeerRequestOptions, RequestHandle},
};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

/// How many elicitations can wait behind the one that a call is asking.
const MAX_WAITING_ELICITATIONS: usize = 16;
/// How long a request that got no response may still cause an elicitation. A server need not heed
/// a cancel, and does not confirm it.
const ABANDONED_FOR: Duration = Duration::from_secs(600);

/// A server's request for the user's input.
pub(crate) struct Elicitation {
    pub params: Value,
    /// This is closed if the server withdraws the request.
    pub reply: oneshot::Sender<ElicitResult>,
}

/// The requests on one connection that can cause an elicitation.
#[derive(Default)]
pub(crate) struct OpenRequests {
    /// Held from when a request is sent until it is listed, so that no elicitation misses it.
    sending: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The open requests, the oldest first.
    entries: Vec<Entry>,
    /// The last two sessions that have abandoned a request, the latest first. Whichever session is
    /// about to be asked, one of them is the last other one.
    abandoned: [Option<(Option<SessionId>, Instant)>; 2],
    /// The elicitations that have arrived, and whose cause has not been looked for yet.
    unrouted: usize,
}

struct Entry {
    id: RequestId,
    /// The root session of the call, or `None` outside a session.
    session: Option<SessionId>,
    elicitations: mpsc::Sender<Elicitation>,
    /// How many elicitations the request has been given.
    given: usize,
}

/// A request that is listed as open until this is dropped.
pub(crate) struct OpenRequest {
    pub handle: RequestHandle<RoleClient>,
    pub elicitations: mpsc::Receiver<Elicitation>,
    /// Whether the server is known to do no more work on the request.
    pub is_settled: bool,
    list: Arc<OpenRequests>,
}

impl OpenRequests {
    /// Sends a request on behalf of `session`.
    pub async fn send(
        self: &Arc<Self>,
        peer: &Peer<RoleClient>,
        request: ClientRequest,
        session: Option<SessionId>,
    ) -> Result<OpenRequest, ServiceError> {
        let _sending = self.sending.lock().await;
        let handle =
            peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;

        let (sender, elicitations) = mpsc::channel(MAX_WAITING_ELICITATIONS);
        let entry = Entry { id: handle.id.clone(), session, elicitations: sender, given: 0 };
        self.state.lock().entries.push(entry);
        Ok(OpenRequest { handle, elicitations, is_settled: false, list: self.clone() })
    }

    /// Notes an elicitation as it arrives, because the response behind it may be handled first.
    pub(super) fn expect_elicitation(&self) {
        self.state.lock().unrouted += 1;
    }

    /// Returns the requests that may have caused an elicitation, the likeliest first. They all
    /// belong to one session.
    pub(super) async fn possible_causes(
        &self,
        origin: Option<&InboundStreamOrigin>,
    ) -> Result<Vec<mpsc::Sender<Elicitation>>, ErrorData> {
        let _sending = self.sending.lock().await;
        let mut state = self.state.lock();
        state.unrouted = state.unrouted.saturating_sub(1);

        if let Some(InboundStreamOrigin::OutboundRequest(id)) = origin {
            let cause = state.entries.iter().filter(|entry| entry.id == *id);
            return Ok(cause.map(|entry| entry.elicitations.clone()).collect());
        }
        if state.has_several_sessions() {
            let message = "Several sessions are using this server, and the client cannot tell whose user to ask. Try again later.";
            return Err(ErrorData::invalid_request(message, None));
        }

        let mut causes: Vec<_> = state.entries.iter_mut().collect();
        causes.sort_by_key(|entry| entry.given);
        if let Some(likeliest) = causes.first_mut() {
            likeliest.given += 1;
        }
        Ok(causes.iter().map(|entry| entry.elicitations.clone()).collect())
    }
}

impl State {
    fn has_several_sessions(&self) -> bool {
        let abandoned = self.abandoned.iter().flatten();
        let recent = abandoned.filter(|(_, time)| time.elapsed() < ABANDONED_FOR);
        let open = self.entries.iter().map(|entry| entry.session);
        let mut sessions = open.chain(recent.map(|(session, _)| *session));
        let first = sessions.next();
        sessions.any(|session| Some(session) != first)
    }

    fn abandon(&mut self, session: Option<SessionId>) {
        let [latest, earlier] = &mut self.abandoned;
        let replaced = latest.replace((session, Instant::now()));
        if replaced.is_some_and(|(other, _)| other != session) {
            *earlier = replaced;
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut state = self.list.state.lock();
        let index = state.entries.iter().position(|entry| entry.id == self.handle.id);
        let Some(entry) = index.map(|index| state.entries.remove(index)) else { return };
        if !self.is_settled || state.unrouted > 0 {
            state.abandon(entry.session);
        }
    }
}
