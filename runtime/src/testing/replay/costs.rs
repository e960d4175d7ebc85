//! Prices the replies that were recorded without a cost, so that a limit on cost can be tried on them.

use std::time::Duration;

use super::outline::Fact;
use crate::{
    journal::{Entry, EntryKind},
    model::DynModel,
    protocol::Usage,
    store::Snapshot,
};

/// Returns the entry with the cost of its reply at the model's prices, if it is a reply that lacks one.
pub(super) fn with_cost(entry: &Entry, model: &DynModel) -> Option<Entry> {
    let kind = match entry.kind() {
        &EntryKind::Child { call, session, ref entry } => {
            EntryKind::Child { call, session, entry: with_cost(entry, model)? }
        }
        EntryKind::Replied { message, usage, estimated, size, model: name }
            if lacks_cost(*usage) =>
        {
            EntryKind::Replied {
                message: message.clone(),
                usage: Usage { cost: Some(model.cost_of(*usage)?), ..*usage },
                estimated: *estimated,
                size: *size,
                model: name.clone(),
            }
        }
        _ => return None,
    };
    Some(Entry::new(entry.run(), kind, Duration::from_millis(entry.time())))
}

/// Whether a reply was recorded without a cost. This is for the `haltable` command, which then needs
/// the prices of a model that it does not ask.
#[doc(hidden)]
pub fn lacks_costs(recording: &Snapshot) -> bool {
    recording.contents.entries.iter().any(|entry| {
        matches!(Fact::of(entry).kind, EntryKind::Replied { usage, .. } if lacks_cost(*usage))
    })
}

fn lacks_cost(usage: Usage) -> bool {
    usage.cost.is_none() && usage.total_tokens() > 0
}
