//! Notes, which belong to a user and outlast sessions.

use std::{
    fmt,
    future::{Ready, ready},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::DynStore;
use crate::{
    error::{Error, StoreError},
    text::{name::is_valid_name, secret::masked},
};

const MAX_NAME_BYTES: usize = 200;
const MAX_TEXT_KIB: usize = 64;
const MAX_NOTES: usize = 10_000;
const MAX_QUERY_WORDS: usize = 256;

/// One of a user's [`Notes`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// The name, which is unique among the user's notes.
    pub name: String,
    /// What the note says.
    pub text: String,
}

impl Note {
    /// Creates a note.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Returns the words by which a search finds the note.
    pub(super) fn words(&self) -> impl Iterator<Item = String> {
        words(&self.name).chain(words(&self.text))
    }
}

/// The notes of one user, which all of that user's sessions share. Sessions that have no user count
/// as one user.
///
/// A host gets them from [`Runtime::notes`](crate::Runtime::notes), and a tool from
/// [`ExecuteContext::notes`](crate::ExecuteContext::notes). A user can have 10,000 notes of 64 KiB.
///
/// ```
/// use haltable::{Runtime, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let notes = Runtime::with_store(MemoryStore::default()).notes(Some("ann"));
/// notes.write("delivery", "Ann wants parcels left at the back door.").await?;
/// assert_eq!(notes.search("parcels", 10).await?[0].name, "delivery");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Notes {
    store: Arc<dyn DynStore>,
    user: String,
}

impl Notes {
    pub(crate) fn new(store: Arc<dyn DynStore>, user: Option<&str>) -> Self {
        Self { store, user: user.unwrap_or_default().into() }
    }

    /// Stores a note, in place of any that has this name.
    pub async fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let note = Note::new(checked_name(name)?, masked(text));
        let refusal = if text.len() > MAX_TEXT_KIB * 1024 {
            format!("a note may take at most {MAX_TEXT_KIB} KiB; split it into several")
        } else if text.contains('\0') {
            "a note cannot hold a NUL character; leave it out".into()
        } else if self.store.count_notes(&self.user).await? >= MAX_NOTES
            && self.read(name).await?.is_none()
        {
            format!("a user can have at most {MAX_NOTES} notes; delete or merge some")
        } else {
            return Ok(self.store.write_note(&self.user, &note).await?);
        };
        Err(Error::Refused(refusal))
    }

    /// Returns the note with this name.
    pub async fn read(&self, name: &str) -> Result<Option<Note>, Error> {
        Ok(self.store.read_note(&self.user, &checked_name(name)?).await?)
    }

    /// Deletes the note with this name, and returns whether there was one.
    pub async fn delete(&self, name: &str) -> Result<bool, Error> {
        Ok(self.store.delete_note(&self.user, &checked_name(name)?).await?)
    }

    /// Returns at most `limit` notes whose name or text has any of the query's words, the best
    /// match first. An empty query returns the notes that were written last.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<Note>, Error> {
        let words: Vec<_> = words(query).take(MAX_QUERY_WORDS + 1).collect();
        if words.len() > MAX_QUERY_WORDS {
            let reason = format!("a query may have at most {MAX_QUERY_WORDS} words; shorten it");
            return Err(Error::Refused(reason));
        }
        if words.is_empty() && !query.trim().is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.store.search_notes(&self.user, &words, limit).await?)
    }
}

impl fmt::Debug for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Notes").field(&self.user).finish()
    }
}

fn checked_name(name: &str) -> Result<String, Error> {
    if !is_valid_name(name, MAX_NAME_BYTES) {
        let reason = format!("a note's name must be one line of 1 to {MAX_NAME_BYTES} bytes");
        return Err(Error::Refused(reason));
    }
    Ok(masked(name).into())
}

/// Splits text into words, which then have no meaning in any database's query language.
fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The result of the methods for notes in a store that does not implement them.
pub(super) fn unsupported<T>() -> Ready<Result<T, StoreError>> {
    let reason = "it keeps no notes; implement `Store::write_note` and the methods after it";
    ready(Err(StoreError::Unusable(reason.into())))
}
