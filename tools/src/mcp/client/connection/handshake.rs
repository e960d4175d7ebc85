//! Keeps what a server has said of itself in its latest HTTP session.
//!
//! rmcp replaces an expired session by itself, but goes on reporting the first one's handshake.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{JsonRpcMessage, ServerJsonRpcMessage, ServerPeerInfo, ServerResult};

#[derive(Clone, Default)]
pub(super) struct LatestHandshake(Arc<Mutex<Option<Arc<ServerPeerInfo>>>>);

impl LatestHandshake {
    pub fn get(&self) -> Option<Arc<ServerPeerInfo>> {
        self.0.lock().clone()
    }

    /// Takes the server's reply to `initialize`, unless that is an error.
    pub fn record(&self, reply: &ServerJsonRpcMessage) {
        if let JsonRpcMessage::Response(response) = reply
            && let ServerResult::InitializeResult(result) = &response.result
        {
            *self.0.lock() = Some(Arc::new(ServerPeerInfo::from(result.clone())));
        }
    }
}
