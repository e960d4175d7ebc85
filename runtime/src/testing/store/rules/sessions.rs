//! A session is saved, and found by its name or its id.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;

use super::{ROUNDS, declare_rules};
use crate::{
    error::StoreError::{Busy, NameTaken},
    protocol::SessionStatus,
    store::{Filter, SessionInfo},
    testing::store::{
        answer::{Checked, Stop, only_winner},
        client::{Client, Storage, race},
        entries::numbered,
    },
};

/// How long a write may go on having the same time as the one before. It allows whole seconds.
const MAX_CLOCK_STEP: Duration = Duration::from_millis(1500);
/// How far a store's clock may be from the system's.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);

declare_rules! {
    "sessions";
    fields: "`save` sets a session's name, user and metadata, and `find` returns them.",
    keys: "`find` matches a name exactly, whatever characters it has.",
    unique_names: "`save` is refused, and changes nothing, if another session has the name.",
    racing_names: "Of several sessions that are saved with one name at once, one is stored.",
    save_keeps: "`save` leaves the journal, the claim and the status as they are.",
    updated: "`append` and `save`, and no other methods, set `updated` to the present time.",
    agent: "`save` sets a session's agent, and `find` returns it.",
}

fn fields(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let bare = SessionInfo::new();
    let metadata = json!({"text": "a\0🦀'", "numbers": [u64::MAX, i64::MIN, 0.1], "none": null});
    let versions = [
        bare.clone().name("first").user("o'b").metadata(metadata),
        bare.clone().name("🦀".repeat(50)).user("é".repeat(100)).metadata(json!("text")),
        bare.clone().user("").metadata("x".repeat((4 << 20) - 2).into()),
        bare,
    ];

    let saved_fields = |info: SessionInfo| (info.id, info.name, info.user, info.metadata);
    for info in versions {
        store.save(&info).ok()?;
        for key in info.name.iter().chain([&info.id.to_string()]) {
            other.find(key).found()?.map(saved_fields).is(saved_fields(info.clone()))?;
        }
    }
    other.count(&Filter::new()).when("after one session was saved four times").is(1)
}

fn keys(storage: &Storage) -> Checked {
    let store = storage.open();
    let names = ["ann", "Ann", "ann ", "änn", "a\u{308}nn", "a%", "a'; --", "../a\\b", "7", "null"];
    let sessions = names.map(|name| SessionInfo::new().name(name));
    for info in &sessions {
        store.save(info).when("while no other session has exactly that name").ok()?;
    }
    for (name, info) in names.iter().zip(&sessions) {
        store.find(name).found()?.map(|found| found.id).is(info.id)?;
    }

    // A model chooses the key when it writes to another session.
    for key in ["", "ANN", "an", "a_n", "%", "*", "07", "ann\0", &SessionInfo::new().id.to_string()]
    {
        store.find(key).map(|found| found.map(|info| info.name)).is(None)?;
    }
    Ok(())
}

fn unique_names(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let holder = SessionInfo::new().name("taken").user("ann");
    let rival = SessionInfo::new().name("rival").user("bob");
    for info in [&holder, &rival, &holder, &SessionInfo::new(), &SessionInfo::new()] {
        store.save(info).ok()?;
    }

    let newcomer = SessionInfo::new().name("taken");
    for info in [newcomer.clone(), rival.clone().name("taken").user("eve")] {
        other.save(&info).when("while another session has that name").fails(NameTaken)?;
    }
    other.find(&newcomer.id.to_string()).when("after its save was refused").is(None)?;
    let found = other.info(rival.id)?.map(|info| (info.name, info.user));
    found.when("after a refused save").is((rival.name, rival.user))?;

    store.save(&holder.name("renamed")).ok()?;
    other.find("taken").when("after that session was renamed").is(None)?;
    other.save(&newcomer).when("after the name's session was renamed").ok()
}

fn racing_names(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    for round in 0..ROUNDS {
        let save = |store: &Client<'_>, _| store.save(&SessionInfo::new().name(round.to_string()));
        only_winner(race(&stores, save), NameTaken)?;
    }
    stores[0].count(&Filter::new()).when("after one save of each name has succeeded").is(ROUNDS)
}

fn save_keeps(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let entries = numbered(2);
    let info = SessionInfo { status: SessionStatus::Running, ..SessionInfo::new().name("kept") };
    let mut writer = store.create(&info)?;
    let status = || Ok::<_, Stop>(other.info(info.id)?.map(|info| info.status));
    status()?.when("after a save with the status `Running`").is(SessionStatus::Idle)?;

    store.append(writer, &entries, SessionStatus::Waiting).ok()?;
    writer.position = 2;
    other.save(&info).when("while another writer has the claim").ok()?;
    status()?.when("after a save").is(SessionStatus::Waiting)?;
    other.journal(info.id).when("after a save").has(&entries)?;
    other.claim(info.id).when("after a save of a claimed session").fails(Busy)?;
    store.append(writer, &entries, SessionStatus::Idle).when("after a save").ok()?;
    other.info(info.id)?.map(|found| found.name).when("after an append").is(info.name.clone())
}

fn updated(storage: &Storage) -> Checked {
    let store = storage.open();
    let info = SessionInfo { updated: SystemTime::UNIX_EPOCH, ..SessionInfo::new() };
    let mut writer = store.create(&info)?;
    let updated = || Ok::<_, Stop>(store.info(info.id)?.map(|info| info.updated));
    let now = SystemTime::now();
    let present = now - MAX_CLOCK_SKEW..now + MAX_CLOCK_SKEW;
    let mut last = updated()?.satisfies("the present time", |time| present.contains(time))?;

    for method in ["append", "save"] {
        let start = Instant::now();
        last = loop {
            let is_last_try = start.elapsed() > MAX_CLOCK_STEP;
            match method {
                "append" => store.extend(&mut writer, &numbered(1))?,
                _ => store.save(&info).ok()?,
            }
            let found = updated()?.when(&format!("after `{method}`"));
            match found.satisfies(&format!("a time after {last:?}"), |time| *time > last) {
                Err(_) if !is_last_try => thread::sleep(MAX_CLOCK_STEP / 50),
                result => break result?,
            }
        };
    }

    // The runtime takes a new time as a sign of progress, and a service as a sign of use.
    store.release(writer).ok()?;
    store.claim(info.id).ok()?;
    store.journal(info.id).ok()?;
    updated()?.when("after a release, a claim and a read").is(last)
}

fn agent(storage: &Storage) -> Checked {
    let store = storage.open();
    let bare = SessionInfo::new();
    store.save(&bare.clone().agent("first")).ok()?;
    if store.info(bare.id)?.ok()?.agent.is_none() {
        return Err(Stop::Lacks(
            "Sessions lose the name of their agent, under which activity is counted. Store \
            `SessionInfo::agent` in `save`.",
        ));
    }
    for info in [bare.clone().agent("o'b 🦀"), bare] {
        store.save(&info).ok()?;
        store.info(info.id)?.map(|found| found.agent).is(info.agent)?;
    }
    Ok(())
}
