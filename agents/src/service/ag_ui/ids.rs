//! The ids of the messages that the service gives a front end.
//!
//! A front end sends its messages back with each request. Their ids say where in the journal they
//! come from, so the service needs no record of what it has sent. Each id starts with the id of a
//! run or a call, and a dot.

use haltable::{CallId, RunId};
use uuid::Uuid;

/// Names a reply by its run, and by how many calls the run had made before it.
pub fn reply_key(run: RunId, earlier_calls: usize) -> String {
    format!("{run}.{earlier_calls}")
}

/// Makes an id for one attempt at a reply. A discarded attempt thus shares none with the next.
pub fn new_attempt(reply_key: &str) -> String {
    format!("{reply_key}.{}", Uuid::new_v4().simple())
}

/// Returns the key of the reply that a message is an attempt at, if it is one.
pub fn reply_key_of(message_id: &str) -> Option<&str> {
    Some(message_id.rsplit_once('.')?.0)
}

/// Names the message that holds the calls of a reply which has no text.
pub fn calls(first_call: CallId) -> String {
    format!("{first_call}.calls")
}

pub fn result(call: CallId) -> String {
    format!("{call}.result")
}

/// Names a prompt or a steer by its run, and by the journal's cursor after it.
pub fn prompt(run: RunId, cursor: u64) -> String {
    format!("{run}.prompt-{cursor}")
}

/// Returns the id of the run or the call that an id starts with.
pub fn source_of(id: &str) -> Option<Uuid> {
    id.split('.').next()?.parse().ok()
}

/// Whether an id has the form of those that the service makes.
pub fn is_made_by_service(id: &str) -> bool {
    id.contains('.') && source_of(id).is_some()
}
