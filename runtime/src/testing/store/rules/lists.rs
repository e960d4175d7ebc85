//! Sessions are listed, filtered, counted and paged through.

use std::cmp::Reverse;

use uuid::Uuid;

use super::declare_rules;
use crate::{
    protocol::{SessionId, SessionStatus},
    store::{Filter, SessionInfo},
    testing::store::{
        answer::{Checked, names},
        client::{Client, Storage},
        entries::numbered,
    },
};

declare_rules! {
    "lists";
    order: "`list` returns up to `limit` sessions as `find` does, in descending order of \
        `(updated, id)`. A later write never has an earlier time.",
    filters: "`list` and `count` take exactly the sessions for which `Filter::matches` holds.",
    paging: "`Filter::before` continues a list just after the session with that time and id.",
}

/// Returns the sessions as the store finds them, in the order of a list.
pub(super) fn in_list_order(store: &Client<'_>, ids: &[SessionId]) -> Checked<Vec<SessionInfo>> {
    let mut sessions = ids.iter().map(|id| store.info(*id)?.ok()).collect::<Checked<Vec<_>>>()?;
    sessions.sort_by_key(|info| Reverse((info.updated, info.id)));
    Ok(sessions)
}

/// Stores a session for each pair of a status and a user, and returns them in the order of a list.
fn populate(stores: &[Client<'_>; 2]) -> Checked<Vec<SessionInfo>> {
    let mut writes = Vec::new();
    for status in [SessionStatus::Idle, SessionStatus::Running, SessionStatus::Waiting] {
        for user in [None, Some("ann"), Some("Ann"), Some("o'b%")] {
            let name = format!("{status} of {}", user.unwrap_or("nobody"));
            let mut info = SessionInfo::new().name(name).metadata(writes.len().into());
            info.user = user.map(String::from);
            let store = &stores[writes.len() % 2];
            writes.push((store, store.create(&info)?, status));
        }
    }

    // The order of the writes is neither that of the ids nor its reverse.
    writes.rotate_left(5);
    let mut latest = None;
    for (store, writer, status) in &writes {
        store.append(*writer, &numbered(1), *status).ok()?;
        let updated = store.info(writer.id)?.map(|info| Some(info.updated));
        let expected = format!("at least {latest:?}, the time of another session's earlier write");
        latest = updated.satisfies(&expected, |updated| *updated >= latest)?;
    }
    in_list_order(&stores[0], &writes.iter().map(|(_, writer, _)| writer.id).collect::<Vec<_>>())
}

fn order(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    let (store, filter) = (&stores[1], Filter::new());
    store.list(&filter, 9).when("in an empty store").is(Vec::new())?;

    let all = populate(&stores)?;
    for limit in [0, 1, all.len(), usize::MAX] {
        store.list(&filter, limit).lists(&names(&all[..limit.min(all.len())]))?;
    }
    store.list(&filter, usize::MAX).when("compared with `find`").is(all)
}

fn assert_filter(store: &Client<'_>, all: &[SessionInfo], filter: &Filter) -> Checked {
    let matching: Vec<_> = all.iter().filter(|info| filter.matches(info)).cloned().collect();
    store.list(filter, usize::MAX).lists(&names(&matching))?;
    store.list(filter, 2).lists(&names(&matching[..matching.len().min(2)]))?;
    store.count(filter).is(matching.len())
}

fn filters(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    let all = populate(&stores)?;
    for user in [None, Some("ann"), Some("o'b%"), Some("%"), Some(""), Some("ann\0")] {
        for (unfinished, waiting) in [(false, false), (true, false), (false, true), (true, true)] {
            let filter = Filter { user: user.map(String::from), unfinished, waiting, before: None };
            assert_filter(&stores[1], &all, &filter)?;
        }
    }
    Ok(())
}

fn paging(storage: &Storage) -> Checked {
    let stores = storage.open_twice();
    let all = populate(&stores)?;
    for info in &all {
        // The other two ids stand for sessions that were written at the very same time.
        for id in [info.id, Uuid::nil().into(), Uuid::max().into()] {
            assert_filter(&stores[1], &all, &Filter::new().before(info.updated, id))?;
        }
        let narrow = Filter::new().user("ann").unfinished().before(info.updated, info.id);
        assert_filter(&stores[1], &all, &narrow)?;
    }
    Ok(())
}
