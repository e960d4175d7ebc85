//! Records a call's output for the model: the head and the tail to show, and all of it to read later.
//!
//! Streamed text goes through a `screen`, which keeps only the last frame of what is redrawn. A
//! `spool` holds the whole text on disk. If the text is then shown cut, the spool becomes one of the
//! session's `saved` outputs, and the note at the cut points to it.

pub(crate) mod saved;
mod screen;
mod spool;
mod window;

use crate::{
    protocol::SessionId,
    text::{
        pointer,
        secret::{StreamMask, masked},
        truncate::{Excerpt, cut, cut_pointing_to},
    },
};
use screen::Screen;
use spool::Spool;

/// A stream of output as a terminal would leave it, gathered in bounded memory.
#[derive(Debug)]
pub(crate) struct Recording {
    screen: Screen,
    /// Masks the secrets that only become whole once the escape sequences in them are gone.
    mask: StreamMask,
    excerpt: Excerpt,
    /// This is `None` if the output cannot be read later.
    saving: Option<Box<Saving>>,
    limit: usize,
}

#[derive(Debug)]
struct Saving {
    owner: SessionId,
    id: String,
    spool: Spool,
}

impl Recording {
    /// Creates a recording that shows up to `limit` bytes. The session `owner` can read the rest.
    pub fn new(limit: usize, owner: Option<SessionId>) -> Self {
        let saving = |owner| Saving { owner, id: pointer::new_id(), spool: Spool::default() };
        Self {
            screen: Screen::default(),
            mask: StreamMask::default(),
            excerpt: Excerpt::new(limit),
            saving: owner.map(saving).map(Box::new),
            limit,
        }
    }

    /// Appends text whose secrets have been masked. A secret that is partly overwritten here could
    /// not be recognised afterwards.
    pub fn push(&mut self, text: &str) {
        let settled = self.screen.push(text);
        let settled = self.mask.push_strict(&settled);
        self.excerpt.push_masked(&settled);
        if let Some(saving) = &mut self.saving {
            saving.spool.push(&settled);
        }
    }

    /// The length of the whole text so far.
    pub fn len(&self) -> usize {
        self.excerpt.len() + self.screen.unsettled().len()
    }

    /// Returns the text so far, in at most `limit` bytes. If that cuts it, all of it is saved.
    pub fn show(&self, limit: usize) -> String {
        let limit = limit.min(self.limit);
        let mut mask = self.mask.clone();
        let ending = mask.push_strict(&self.screen.unsettled()).into_owned() + &mask.rest();
        let mut excerpt = self.excerpt.clone();
        excerpt.push_masked(&ending);

        let text = excerpt.with_gap();
        match &self.saving {
            Some(saving) if excerpt.len() > limit => {
                saved::keep(saving.owner, &saving.id, saving.spool.snapshot(&ending));
                cut_pointing_to(&text, limit, &saving.id)
            }
            _ => cut(&text, limit).into_owned(),
        }
    }
}

/// Truncates a whole text to `limit` bytes. If that cuts it, it is saved for the session `owner`.
pub(crate) fn cut_and_save(text: &str, limit: usize, owner: Option<SessionId>) -> String {
    let text = masked(text);
    let Some(owner) = owner.filter(|_| text.len() > limit) else {
        return cut(&text, limit).into_owned();
    };

    let id = pointer::new_id();
    let mut spool = Spool::default();
    spool.push(&text);
    saved::keep(owner, &id, spool.snapshot(""));
    cut_pointing_to(&text, limit, &id)
}
