//! A store keeps each user's notes, and searches them.

use super::declare_rules;
use crate::{
    store::Note,
    testing::store::{
        answer::{Answer, Checked},
        client::{Client, Storage},
    },
};

const ADVICE: &str = "`Runtime::notes` and the memory tool fail. Implement `write_note`, \
    `read_note`, `delete_note`, `search_notes` and `count_notes`.";

declare_rules! {
    "notes";
    kept: "Each user has notes of their own, which are written, replaced, counted and deleted by name.",
    search: "`search_notes` finds the notes with any of the words in any case, the best match first. \
        Without words it returns those that were written last.",
}

fn found(store: &Client<'_>, user: &str, words: &[&str], limit: usize) -> Answer<Vec<String>> {
    let notes = store.search_notes(user, words, limit);
    notes.map(|notes| notes.into_iter().map(|note| note.name).collect())
}

fn kept(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let (users, name) = (["ann", "ANN", "a\" OR '1", ""], "door'; --");
    let note_of = |index: usize| Note::new(name, format!("Gate {index}.\n🦀 "));
    store.write_note("ann", &Note::new(name, "")).or_lacks(ADVICE)?.ok()?;
    for (index, user) in users.into_iter().enumerate() {
        store.write_note(user, &Note::new(name, "An old parcel.")).ok()?;
        store.write_note(user, &note_of(index)).ok()?;
    }

    other.read_note("ann", "DOOR'; --").is(None)?;
    other.delete_note("ann", name).is(true)?;
    other.delete_note("ann", name).when("for the second time").is(false)?;
    for (index, user) in users.into_iter().enumerate() {
        let note = (index > 0).then(|| note_of(index));
        let circumstances = "after each user's note was replaced, and ann's was deleted";
        store.read_note(user, name).when(circumstances).is(note.clone())?;
        store.count_notes(user).when(circumstances).is(note.iter().count())?;
        for words in [&["gate"][..], &[]] {
            store
                .search_notes(user, words, 9)
                .when(circumstances)
                .is(Vec::from_iter(note.clone()))?;
        }
        store.search_notes(user, &["parcel"], 9).when(circumstances).is(Vec::new())?;
    }

    let mut text: String = (0..9000).map(|index| format!("w{index} ")).collect();
    text += &"x".repeat((64 << 10) - text.len());
    let largest = Note::new("é".repeat(100), text);
    store.write_note("ann", &largest).ok()?;
    other.search_notes("ann", &["w8999"], 9).is(vec![largest])
}

fn search(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    for (name, text) in [
        ("about", "To be replaced."),
        ("both", "The red bicycle."),
        ("one", "The blue bicycle."),
        ("invoice", "INV-2031 goes to ann@example.com."),
        ("Ærø", "Привет, 東京!"),
        ("about", "Ask IT, and say no."),
    ] {
        store.write_note("ann", &Note::new(name, text)).or_lacks(ADVICE)?.ok()?;
    }
    let finds = |words: &[&str], limit, names: &[&str]| {
        found(&other, "ann", words, limit).is(names.iter().copied().map(String::from).collect())
    };

    finds(&[], usize::MAX, &["about", "Ærø", "invoice", "one", "both"])?;
    finds(&[], 2, &["about", "Ærø"])?;
    finds(&["red", "bicycle"], usize::MAX, &["both", "one"])?;
    finds(&["red", "bicycle"], 1, &["both"])?;
    finds(&["bicycle"], 0, &[])?;
    finds(&["or", "not", "near", "owner"], 9, &[])?;
    for (name, words) in [
        ("invoice", ["invoice", "2031", "example"]),
        ("Ærø", ["ærø", "привет", "東京"]),
        ("about", ["about", "it", "no"]),
    ] {
        for word in words {
            finds(&[word], 9, &[name])?;
        }
    }
    Ok(())
}
