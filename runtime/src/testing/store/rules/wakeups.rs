//! A store knows when each session next has something to do.

use std::time::{Duration, SystemTime};

use super::declare_rules;
use crate::{
    store::{Filter, SessionInfo},
    sys::clock,
    testing::store::{
        answer::{Checked, Stop},
        client::Storage,
        entries::{text, wake_at},
    },
};

declare_rules! {
    "wakeups";
    order: "`list_wakeups` returns up to `limit` sessions with their wake-ups, in ascending order of \
        `(wakes, id)`, from just after `after` on.",
    changes: "A session's wake-up is set by the last entry for which `Entry::wakes` has a value, and \
        ends with the session.",
    found: "`find` and `list` return a session's wake-up.",
}

/// Returns a time in the future that is not a whole second.
pub(super) fn day(number: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(4_000_000_000_123 + number * 86_400_000)
}

fn order(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let [overdue, last] = [1000, clock::END_OF_TIME].map(clock::to_system_time);
    let mut sessions = [day(3), day(2), last, day(1), day(2), overdue]
        .map(|time| (Some(time), SessionInfo::new().id));
    for (time, id) in sessions.into_iter().rev() {
        store.extend(&mut store.writer(id)?, &[wake_at(time)])?;
    }
    store.save(&SessionInfo::new().name("no wake-up")).ok()?;
    sessions.sort();

    let listed = |after, limit| {
        let keys = |list: Vec<SessionInfo>| list.iter().map(|it| (it.wakes, it.id)).collect();
        other.list_wakeups(after, limit).map::<Vec<_>>(keys)
    };
    for limit in [0, 2, usize::MAX] {
        listed(None, limit).is(sessions[..limit.min(sessions.len())].to_vec())?;
    }
    for (index, (time, id)) in sessions.into_iter().enumerate() {
        listed(time.map(|time| (time, id)), 9).is(sessions[index + 1..].to_vec())?;
    }
    Ok(())
}

fn changes(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let info = SessionInfo::new();
    let mut writer = store.create(&info)?;
    let listed = |circumstances: &str| {
        let times = |list: Vec<SessionInfo>| list.iter().map(|info| info.wakes).collect();
        other.list_wakeups(None, 9).map::<Vec<_>>(times).when(circumstances)
    };

    store.extend(&mut writer, &[wake_at(Some(day(1))), wake_at(Some(day(3))), text("Go.")])?;
    listed("after an append with two wake-ups").is(vec![Some(day(3))])?;
    store.extend(&mut writer, &[wake_at(Some(day(2)))])?;
    listed("after the wake-up was moved").is(vec![Some(day(2))])?;
    store.extend(&mut writer, &[text("Go.")])?;
    listed("after an append that says nothing of it").is(vec![Some(day(2))])?;
    store.save(&info).ok()?;
    store.release(writer).ok()?;
    listed("after a save and a release").is(vec![Some(day(2))])?;

    writer.epoch = store.claim(info.id).ok()?;
    store.extend(&mut writer, &[wake_at(None)])?;
    listed("after the wake-up was ended").is(Vec::new())?;
    store.extend(&mut writer, &[wake_at(Some(day(1)))])?;
    store.delete(writer).ok()?;
    listed("after a delete").is(Vec::new())
}

fn found(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let info = SessionInfo::new();
    let mut writer = store.create(&info)?;
    store.extend(&mut writer, &[wake_at(Some(day(1)))])?;
    if other.info(info.id)?.ok()?.wakes.is_none() {
        return Err(Stop::Lacks(
            "Lists do not show when a session wakes, and the default `list_wakeups` reads all \
            journals. Keep `Entry::wakes` in `append`, return it as `SessionInfo::wakes`, and \
            implement `list_wakeups`.",
        ));
    }

    for time in [Some(day(2)), None] {
        store.extend(&mut writer, &[wake_at(time)])?;
        store.save(&SessionInfo { wakes: Some(day(9)), ..info.clone() }).ok()?;
        other.info(info.id)?.map(|info| info.wakes).when("after an append and a save").is(time)?;
        let listed = other.list(&Filter::new(), 1);
        listed.map(|list| list.first().map(|info| info.wakes)).is(Some(time))?;
    }
    Ok(())
}
