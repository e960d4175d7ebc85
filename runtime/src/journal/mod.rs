//! The entries that a session stores, and the events that they stand for.

mod entry;
mod projection;
mod request;
mod standing;

pub use entry::Entry;
pub(crate) use entry::{EntryKind, Grounds, ModifiedBy, Receipt};
pub(crate) use request::{Capacity, Edits, OfferedTool, SentRequest, Setup};
pub(crate) use standing::{
    Chain, ChainLimits, EnvelopeBody, EnvelopeKey, InboxContent, InboxItem, PeerMessage,
    ScheduleRecord, SentMessage, Wait,
};
pub use standing::{Delivery, Envelope};
