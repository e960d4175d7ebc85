//! What a store knows of a journal without reading it, and the lists that follow from that.

use super::{declare_rules, lists::in_list_order};
use crate::{
    protocol::RunStatus::{Cancelled, Completed, Failed, Limit},
    store::{Filter, SessionInfo, Summary},
    testing::store::{
        answer::{Checked, Stop, names},
        client::Storage,
        entries::{background_call, run_finished, run_started, text},
    },
};

declare_rules! {
    "summaries";
    kept: "A session's summary is what `Summary::update` makes of its journal, without the \
        background calls of an earlier writer.",
    failed: "`list_failed` is like `list`, for the sessions whose last run failed or reached a limit.",
    background: "`list_in_background` is like `list`, and has each session in which a background \
        call is running.",
}

fn kept(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let info = SessionInfo::new();
    let mut writer = store.create(&info)?;
    let mut expected = Summary::default();
    let summary = || Ok::<_, Stop>(other.info(info.id)?.map(|info| info.summary));

    let ([first, first_end], [second, _]) = (background_call(), background_call());
    for entries in [
        vec![text("It's\0the\ntitle."), run_started(), first],
        vec![text("No title."), run_finished(Failed)],
        vec![run_started(), first_end, second],
        vec![run_finished(Limit)],
    ] {
        store.extend(&mut writer, &entries)?;
        if expected.title.is_none() && summary()?.ok()?.is_none() {
            return Err(Stop::Lacks(
                "A list of sessions reads the journal of each. Call `Summary::update` in `append`, \
                and return the result as `SessionInfo::summary`.",
            ));
        }
        expected.update(&entries);
        summary()?.when("after an append").is(Some(expected.clone()))?;
    }

    other.save(&info).ok()?;
    summary()?.when("after a save").is(Some(expected.clone()))?;
    store.release(writer).ok()?;
    expected.background_calls.clear();
    summary()?.when("after a release").is(Some(expected.clone()))?;
    other.claim(info.id).ok()?;
    summary()?.when("after a new claim").is(Some(expected))
}

fn failed(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let mut writers = Vec::new();
    for (name, user, entries) in [
        ("failed", "ann", vec![run_finished(Failed), text("Waits for its turn.")]),
        ("limit", "bob", vec![run_finished(Completed), run_finished(Limit)]),
        ("completed", "ann", vec![run_finished(Failed), run_finished(Completed)]),
        ("cancelled", "ann", vec![run_finished(Cancelled)]),
        ("started again", "ann", vec![run_finished(Failed), run_started()]),
    ] {
        let info = SessionInfo::new().name(name).user(user);
        let mut writer = store.create(&info)?;
        for entry in entries.chunks(1) {
            store.extend(&mut writer, entry)?;
        }
        store.save(&info).ok()?;
        writers.push(writer);
    }

    let failed = in_list_order(&other, &[writers[0].id, writers[1].id])?;
    let rest = Filter::new().before(failed[0].updated, failed[0].id);
    other.list_failed(&Filter::new(), usize::MAX).lists(&names(&failed))?;
    other.list_failed(&Filter::new(), 1).lists(&names(&failed[..1]))?;
    other.list_failed(&rest, 9).lists(&names(&failed[1..]))?;
    other.list_failed(&Filter::new().user("ann"), 9).lists(&["failed"])?;
    store.delete(writers[0]).ok()?;
    other.list_failed(&Filter::new(), 9).when("after a delete").lists(&["limit"])
}

fn background(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let mut writers = Vec::new();
    for user in ["ann", "bob"] {
        let mut writer = store.create(&SessionInfo::new().name(user).user(user))?;
        let ([first, first_end], [second, _]) = (background_call(), background_call());
        store.extend(&mut writer, &[first, second])?;
        store.extend(&mut writer, &[first_end, run_finished(Completed)])?;
        writers.push(writer);
    }

    let running = in_list_order(&other, &[writers[0].id, writers[1].id])?;
    let rest = Filter::new().before(running[0].updated, running[0].id);
    other.list_in_background(&Filter::new(), usize::MAX).lists(&names(&running))?;
    other.list_in_background(&Filter::new(), 1).lists(&names(&running[..1]))?;
    other.list_in_background(&rest, 9).lists(&names(&running[1..]))?;
    other.list_in_background(&Filter::new().user("ann"), 9).lists(&["ann"])?;
    store.delete(writers[0]).ok()?;
    other.list_in_background(&Filter::new(), 9).when("after a delete").lists(&["bob"])
}
