//! A store keeps the counts of quotas.

use std::time::{Duration, SystemTime};

use super::{ROUNDS, declare_rules};
use crate::{
    store::Allowance,
    testing::store::{
        answer::{Answer, Checked, Stop},
        client::{Client, RACERS, Storage, race},
        entries::TIME,
    },
};

const HOUR: Duration = Duration::from_secs(3600);

declare_rules! {
    "quotas";
    counts: "`add_to_allowance` keeps a count for each name, and changes it as `Allowance::plus` does.",
    racing: "No amount is lost when several are added to one count at once.",
}

pub(super) fn add(store: &Client<'_>, name: &str, amount: i64) -> Answer<Allowance> {
    store.add_to_allowance(name, amount, HOUR, SystemTime::UNIX_EPOCH + TIME)
}

fn counts(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    let start = SystemTime::UNIX_EPOCH + TIME;
    // Each step has an amount, a period, and how many seconds have passed.
    let steps = [
        (0, HOUR, 0),
        (100, HOUR, 1),
        (-30, 2 * HOUR, 2),
        (0, HOUR, 3600),
        (5, HOUR, 3601),
        (-500, HOUR, 3602),
        (i64::MAX - 1, Duration::MAX, 3603),
        (i64::MAX, HOUR, 3604),
        (-1, HOUR, 3605),
    ];

    let mut expected = Allowance::default();
    for (index, (amount, period, seconds)) in steps.into_iter().enumerate() {
        let now = start + Duration::from_secs(seconds);
        let circumstances = format!("to {expected:?}");
        expected = expected.plus(amount, period, now);
        for name in ["tokens-ann", "tokens-Ann", "tokens-o'b 🦀"] {
            let added = stores[index % 2].add_to_allowance(name, amount, period, now);
            added.when(&circumstances).is(expected)?;
        }
    }
    Ok(())
}

fn racing(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    add(&stores[0], "probe", 1).ok()?;
    // Only the default method keeps a count as a session.
    if stores[0].find("probe").ok()?.is_some() {
        return Err(Stop::Lacks(
            "Processes that share a quota can lose each other's amounts. Implement \
            `add_to_allowance` as one atomic write.",
        ));
    }

    let results = race(&stores, |store, _| {
        (0..ROUNDS).try_for_each(|_| add(store, "raced", 1).ok().map(drop))
    });
    results.into_iter().collect::<Checked>()?;
    let used = add(&stores[0], "raced", 0).map(|allowance| allowance.used as usize);
    used.when("after additions of 1 from several threads").is(RACERS * ROUNDS)
}
