//! A journal gives back exactly what was appended.

use serde_json::json;

use super::{ROUNDS, declare_rules};
use crate::{
    protocol::{SessionId, SessionStatus},
    store::Entry,
    testing::store::{
        answer::Checked,
        client::{Storage, race},
        entries::{call, numbered, text},
    },
};

declare_rules! {
    "journal";
    order: "Each session's entries are read in the order in which they were appended.",
    ranges: "`read` returns `limit` entries from `position` on, and fewer only at the end.",
    length: "One append, and one read, can have thousands of entries.",
    unicode: "An entry's text can have any character, NUL included.",
    json: "An entry's numbers, and the order of its keys, stay as they are.",
    nesting: "An entry can be nested more deeply than serde_json reads by default. \
        `Entry::from_json` reads it.",
    size: "An entry can hold a prompt of 16 MiB.",
    status: "`append` sets the session's status, even if it has no entries.",
    atomic: "The entries and the status of one append are stored together or not at all.",
}

fn order(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let mut entries = numbered(24);
    // Neither an entry's ids nor its content tell its place, and two entries can be equal.
    entries.reverse();
    entries[1] = entries[0].clone();

    let mut first = store.writer(SessionId::new())?;
    let mut second = store.writer(SessionId::new())?;
    for (one, another) in entries[..12].chunks(3).zip(entries[12..].chunks(3)) {
        store.extend(&mut first, one)?;
        store.extend(&mut second, another)?;
        other.journal(first.id).has(&entries[..first.position as usize])?;
    }
    other.journal(second.id).has(&entries[12..])
}

fn ranges(storage: &Storage) -> Checked {
    let store = storage.open();
    let entries = numbered(5);
    let mut writer = store.writer(SessionId::new())?;
    store.journal(writer.id).when("before any append").has(&[])?;
    store.extend(&mut writer, &entries[..2])?;
    store.extend(&mut writer, &entries[2..])?;

    for position in [0, 1, 2, 4, 5, 6, u64::MAX] {
        for limit in [0, 1, 3, 5, usize::MAX] {
            let rest = &entries[position.min(5) as usize..];
            let read = store.read(writer.id, position, limit).when("of 5 entries");
            read.has(&rest[..limit.min(rest.len())])?;
        }
    }
    store.journal(SessionId::new()).when("of a session that does not exist").has(&[])
}

fn length(storage: &Storage) -> Checked {
    let store = storage.open();
    let entries = numbered(5000);
    let mut writer = store.writer(SessionId::new())?;
    store.extend(&mut writer, &entries)?;
    store.read(writer.id, 0, 4096).has(&entries[..4096])?;
    store.read(writer.id, 4096, 4096).has(&entries[4096..])
}

fn round_trip(storage: &Storage, entries: &[Entry]) -> Checked {
    let [store, other] = storage.open_twice();
    let mut writer = store.writer(SessionId::new())?;
    store.extend(&mut writer, entries)?;
    other.journal(writer.id).has(entries)
}

fn unicode(storage: &Storage) -> Checked {
    let texts = [
        "a\0b",
        "",
        " \t\r\n\u{1b}\u{7f}\u{85}\u{2028} ",
        "'; -- \" \\ \\u0000 % $1 ?",
        "é e\u{301} 東京 🦀 \u{feff}\u{fffd}\u{ffff}\u{10ffff}",
    ];
    round_trip(storage, &texts.map(text))
}

fn json(storage: &Storage) -> Checked {
    let values = [
        json!([u64::MAX, i64::MIN, (1_u64 << 53) + 1]),
        json!([0.1, 1.0, -0.0, 0.1 + 0.2, f64::MAX, 5e-324]),
        json!({"zebra": 1, "a": null, "": {}, "$ref": [], "a.b": "1", "\0": true}),
    ];
    round_trip(storage, &values.map(call))
}

fn nesting(storage: &Storage) -> Checked {
    // A model can write arguments as deep as serde_json reads, and the entry adds its own levels.
    round_trip(storage, &[call((0..127).fold(json!(1), |inner, _| json!([inner])))])
}

fn size(storage: &Storage) -> Checked {
    round_trip(storage, &[text("0123456789abcdef".repeat(1 << 20)), text("After it.")])
}

fn status(storage: &Storage) -> Checked {
    use SessionStatus::{Idle, Running, Waiting};
    let [store, other] = storage.open_twice();
    let mut writer = store.writer(SessionId::new())?;
    other.info(writer.id)?.map(|info| info.status).when("before any append").is(Idle)?;

    for (status, count) in [(Waiting, 0), (Running, 1), (Waiting, 2), (Idle, 1)] {
        store.append(writer, &numbered(count), status).ok()?;
        writer.position += count as u64;
        let found = other.info(writer.id)?.map(|info| info.status);
        found.when(&format!("after an append of {count} entries")).is(status)?;
    }
    Ok(())
}

fn atomic(storage: &Storage) -> Checked {
    const COUNT: usize = 100;
    let stores = storage.open_twice();
    let entries = numbered(COUNT);
    let all_or_none = format!("none of the entries, or all {COUNT}");
    let is_whole = |length: &usize| [0, COUNT].contains(length);

    for _ in 0..ROUNDS {
        let writer = stores[0].writer(SessionId::new())?;
        let results = race(&stores, |store, number| {
            if number == 0 {
                return store.append(writer, &entries, SessionStatus::Running).ok();
            }
            let status_before = store.info(writer.id)?.ok()?.status;
            let length = store.journal(writer.id).map(|entries| entries.len());
            if status_before == SessionStatus::Running {
                return length.when("once the append's status is found").is(COUNT);
            }
            if length.when("during an append").satisfies(&all_or_none, is_whole)? == COUNT {
                let status = store.info(writer.id)?.map(|info| info.status);
                status.when("once the append's entries are read").is(SessionStatus::Running)?;
            }
            Ok(())
        });
        results.into_iter().collect::<Checked>()?;
    }

    // To the store, an append that is dropped is like one whose process has died.
    let writer = stores[0].writer(SessionId::new())?;
    stores[0].abandon_append(writer, &entries);
    let length = stores[1].journal(writer.id).map(|entries| entries.len());
    length.when("after an append was dropped").satisfies(&all_or_none, is_whole).map(drop)
}
