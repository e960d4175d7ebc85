//! A session is deleted whole, and only by its writer.

use super::declare_rules;
use crate::{
    error::StoreError::{Busy, Fenced},
    protocol::SessionStatus,
    store::{Filter, SessionInfo},
    testing::store::{
        answer::Checked,
        client::{Storage, Writer},
        entries::numbered,
    },
};

declare_rules! {
    "deletion";
    whole: "`delete` removes one session with its entries, its name and its claim.",
    stays_deleted: "The writer of a deleted session cannot bring it back, and can delete it again.",
    stale_epoch: "`delete` is refused, and changes nothing, unless its epoch is the latest.",
}

fn whole(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let entries = numbered(3);
    let mut kept = store.create(&SessionInfo::new().name("kept"))?;
    let mut gone = store.create(&SessionInfo::new().name("gone").user("ann"))?;
    store.extend(&mut kept, &entries)?;
    store.extend(&mut gone, &entries)?;
    store.delete(gone).ok()?;

    for key in ["gone", &gone.id.to_string()] {
        other.find(key).when("after a delete").is(None)?;
    }
    other.journal(gone.id).when("after a delete").has(&[])?;
    other.list(&Filter::new(), 9).when("after a delete").lists(&["kept"])?;
    other.count(&Filter::new()).when("after a delete").is(1)?;
    other.journal(kept.id).when("after another session was deleted").has(&entries)?;
    other.save(&SessionInfo::new().name("gone")).when("after that session was deleted").ok()?;

    // A session that is moved to another store and back has the same id.
    let epoch = store.claim(gone.id).when("after a delete").ok()?;
    store.extend(&mut Writer { epoch, position: 0, ..gone }, &entries[2..])?;
    other.journal(gone.id).when("of a new session with a deleted one's id").has(&entries[2..])?;
    let found = other.info(gone.id)?.map(|info| (info.name, info.user));
    found.when("for a new session with a deleted one's id").is((None, None))
}

fn stays_deleted(storage: &Storage) -> Checked {
    let store = storage.open();
    let writer = store.create(&SessionInfo::new())?;
    store.delete(writer).ok()?;

    store.append(writer, &numbered(1), SessionStatus::Idle).when("after a delete").fails(Fenced)?;
    store.release(writer).when("after a delete").ok()?;
    store.count(&Filter::new()).when("after writes to a deleted session").is(0)?;
    store.delete(writer).when("of a session that does not exist").ok()
}

fn stale_epoch(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let entries = numbered(2);
    let mut stale = store.create(&SessionInfo::new())?;
    store.extend(&mut stale, &entries)?;
    store.release(stale).ok()?;
    other.claim(stale.id).ok()?;

    for either in [&store, &other] {
        either.delete(stale).when("with an earlier epoch").fails(Fenced)?;
        either.journal(stale.id).when("after a refused delete").has(&entries)?;
        either.claim(stale.id).when("after a refused delete").fails(Busy)?;
    }
    Ok(())
}
