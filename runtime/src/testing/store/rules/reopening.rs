//! A store's data outlasts its process, and its claims do not.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::declare_rules;
use crate::{
    error::StoreError::{Busy, Fenced},
    protocol::{RunStatus, SessionStatus},
    store::{Filter, Note, SessionInfo},
    testing::store::{
        answer::Checked,
        client::{Storage, Writer},
        entries::{background_call, numbered, run_finished, text, wake_at},
        rules::{quotas, wakeups},
    },
};

/// How long to wait before claiming the session of a dead writer again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const REOPENED: &str = "after the store was dropped and opened again";

declare_rules! {
    "reopening";
    data: "All that a method has written is there when the store is opened again.",
    dead_writer: "The session of a writer that is gone can be claimed, with a higher epoch.",
}

fn data(storage: &Storage) -> Checked {
    storage.require_persistence()?;
    let store = storage.open();
    let entries = [text("Go."), run_finished(RunStatus::Failed), wake_at(Some(wakeups::day(1)))];
    let writer = store.create(&SessionInfo::new().name("kept").user("ann").metadata(7.into()))?;
    store.append(writer, &entries, SessionStatus::Waiting).ok()?;
    let info = store.info(writer.id)?.ok()?;
    store.delete(store.create(&SessionInfo::new().user("ann"))?).ok()?;
    let allowance = quotas::add(&store, "count", 5).ok()?;
    let note = Note::new("door", "At the back.");
    let has_notes = store.write_note("ann", &note).result.is_ok();
    drop(store);

    let store = storage.open();
    store.journal(writer.id).when(REOPENED).has(&entries)?;
    store.list(&Filter::new().user("ann"), 9).when(REOPENED).is(vec![info])?;
    store.list_failed(&Filter::new(), 9).when(REOPENED).lists(&["kept"])?;
    store.list_wakeups(None, 9).when(REOPENED).lists(&["kept"])?;
    quotas::add(&store, "count", 0).when(REOPENED).is(allowance)?;
    if has_notes {
        store.search_notes("ann", &["back"], 9).when(REOPENED).is(vec![note])?;
    }
    Ok(())
}

fn dead_writer(storage: &Storage) -> Checked {
    storage.require_persistence()?;
    let [store, other] = storage.open_twice();
    let mut dead = store.create(&SessionInfo::new())?;
    store.extend(&mut dead, &background_call()[..1])?;
    drop(store);

    let start = Instant::now();
    let claim = loop {
        let claim = other.claim(dead.id);
        if !matches!(claim.result, Err(Busy)) || start.elapsed() > storage.timeout {
            break claim.when("after the writer's store was dropped");
        }
        thread::sleep(RETRY_INTERVAL);
    };
    let expected = format!("an epoch above {}, within {:?}", dead.epoch, storage.timeout);
    let epoch = claim.satisfies(&expected, |epoch| *epoch > dead.epoch)?;

    let calls = other.info(dead.id)?.map(|info| info.summary.unwrap_or_default().background_calls);
    calls.when("for the background calls of a writer that is gone").is(Vec::new())?;
    let entries = numbered(1);
    other.append(dead, &entries, SessionStatus::Idle).when("with the old epoch").fails(Fenced)?;
    other.extend(&mut Writer { epoch, ..dead }, &entries)
}
