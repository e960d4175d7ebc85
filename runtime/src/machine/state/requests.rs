//! What the latest request was made of, so that only a change needs an entry.

use crate::journal::{Edits, EntryKind};

/// How many setups a session recognises. One that it has forgotten is only written again.
const MAX_KNOWN_SETUPS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Requests {
    /// The digest of the latest setup. Format 1 recorded none.
    pub setup: Option<u32>,
    pub edits: Edits,
    /// The digests of the setups that the journal has in full, those of sub-agents included.
    known_setups: Vec<u32>,
}

impl Requests {
    pub fn knows_setup(&self, digest: u32) -> bool {
        self.known_setups.contains(&digest)
    }

    pub(super) fn apply(&mut self, fact: &EntryKind) {
        match fact {
            EntryKind::SetUp { digest, .. } => self.setup = Some(*digest),
            EntryKind::Edited(edits) => self.edits = *edits,
            _ => {}
        }
        self.note_setup(fact);
    }

    /// Notes a setup that is written in full, by this session or by a descendant.
    pub(super) fn note_setup(&mut self, fact: &EntryKind) {
        match fact {
            EntryKind::Child { entry, .. } => self.note_setup(entry.kind()),
            EntryKind::SetUp { digest, setup: Some(_) } => {
                if self.known_setups.len() == MAX_KNOWN_SETUPS {
                    self.known_setups.remove(0);
                }
                self.known_setups.push(*digest);
            }
            _ => {}
        }
    }
}
