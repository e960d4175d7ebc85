//! A session has one writer, and all others are refused.

use std::slice;

use super::{ROUNDS, declare_rules};
use crate::{
    error::StoreError::{Busy, Fenced},
    protocol::{SessionId, SessionStatus},
    testing::store::{
        answer::{Checked, only_winner},
        client::{RACERS, Storage, Writer, race},
        entries::numbered,
    },
};

declare_rules! {
    "writers";
    exclusive: "`claim` creates a session, which nobody can claim again until it is released.",
    epochs: "Each claim of a session has a higher epoch than those before it.",
    stale_release: "`release` does nothing unless its epoch is the latest.",
    stale_epoch: "`append` is refused, and changes nothing, unless its epoch is the latest.",
    position: "`append` is refused, and changes nothing, unless its position is the journal's end.",
    racing_claims: "Of several claims at once, one succeeds.",
    racing_appends: "Of several appends at one position, one succeeds. Those to different sessions \
        all do.",
}

fn exclusive(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let writer = store.writer(SessionId::new())?;
    other.info(writer.id)?.map(|info| info.id).is(writer.id)?;
    store.claim(writer.id).when("while the same store has the claim").fails(Busy)?;
    other.claim(writer.id).when("while another writer has the claim").fails(Busy)?;
    other.claim(SessionId::new()).when("while another session is claimed").ok()?;
    store.append(writer, &numbered(1), SessionStatus::Idle).when("after a refused claim").ok()?;

    store.release(writer).ok()?;
    other.claim(writer.id).when("after a release").ok().map(drop)
}

fn epochs(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let mut writer = store.writer(SessionId::new())?;
    store.release(writer).ok()?;
    for next in [&store, &other, &other, &store] {
        let expected = format!("an epoch above {}", writer.epoch);
        let claim = next.claim(writer.id).when("after a release");
        writer.epoch = claim.satisfies(&expected, |epoch| *epoch > writer.epoch)?;
        next.release(writer).ok()?;
    }
    Ok(())
}

fn stale_release(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let stale = store.writer(SessionId::new())?;
    store.release(stale).ok()?;
    other.writer(stale.id)?;
    for either in [&store, &other] {
        either.release(stale).when("with an earlier epoch").ok()?;
        either.claim(stale.id).when("after a release with an earlier epoch").fails(Busy)?;
    }

    let unknown = Writer { id: SessionId::new(), ..stale };
    store.release(unknown).when("of a session that does not exist").ok()?;
    store.find(&unknown.id.to_string()).when("after a release of no session").is(None)
}

fn stale_epoch(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let entries = numbered(2);
    let mut stale = store.writer(SessionId::new())?;
    store.extend(&mut stale, &entries)?;
    store.release(stale).ok()?;
    let latest = Writer { epoch: other.claim(stale.id).ok()?, ..stale };
    let future = Writer { epoch: latest.epoch.wrapping_add(1), ..latest };

    let circumstances = format!("while the latest epoch is {}", latest.epoch);
    for (either, writer) in [(&store, stale), (&other, stale), (&other, future)] {
        either
            .append(writer, &entries, SessionStatus::Running)
            .when(&circumstances)
            .fails(Fenced)?;
    }
    store.journal(stale.id).when("after a refused append").has(&entries)?;
    let status = store.info(stale.id)?.map(|info| info.status);
    status.when("after a refused append").is(SessionStatus::Idle)?;
    other.append(latest, &entries, SessionStatus::Running).when(&circumstances).ok()
}

fn position(storage: &Storage) -> Checked {
    let store = storage.open();
    let entries = numbered(2);
    let mut writer = store.writer(SessionId::new())?;
    store.extend(&mut writer, &entries)?;

    for position in [0, 1, 3] {
        let append = store.append(Writer { position, ..writer }, &entries, SessionStatus::Running);
        append.when("to a journal of 2 entries").fails(Fenced)?;
    }
    store.journal(writer.id).when("after a refused append").has(&entries)?;
    let status = store.info(writer.id)?.map(|info| info.status);
    status.when("after a refused append").is(SessionStatus::Idle)?;
    store.extend(&mut writer, &entries)
}

fn racing_claims(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    for round in 0..ROUNDS {
        let id = SessionId::new();
        // Creating a session and taking one over are different writes in most stores.
        if round % 2 == 1 {
            stores[0].release(stores[0].writer(id)?).ok()?;
        }
        only_winner(race(&stores, |store, _| store.claim(id)), Busy)?;
    }
    Ok(())
}

fn racing_appends(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    let entries = numbered(RACERS);
    let mut writer = stores[0].writer(SessionId::new())?;
    for _ in 0..ROUNDS {
        let appends = race(&stores[..1], |store, number| {
            store.append(writer, slice::from_ref(&entries[number]), SessionStatus::Running)
        });
        let winner = only_winner(appends, Fenced)?;
        let read = stores[1].read(writer.id, writer.position, RACERS).when("after a race");
        read.has(slice::from_ref(&entries[winner]))?;
        writer.position += 1;
    }

    let results = race(&stores, |store, _| {
        let entries = numbered(ROUNDS);
        let mut writer = store.writer(SessionId::new())?;
        for entry in entries.chunks(1) {
            store.extend(&mut writer, entry)?;
        }
        store.journal(writer.id).when("while other sessions are written").has(&entries)
    });
    results.into_iter().collect()
}
