//! What every store must do for standing agents: index their wake-ups, and keep their notes.

use std::time::{Duration, SystemTime};

use futures::StreamExt;
use haltable::{
    CallStatus, Clock, Command, EventKind, NewSchedule, Runtime,
    store::{Notes, SessionInfo, Store},
};
use tokio::time::timeout;

use crate::{
    runtime::standing::desk::{DAY, HOUR, clerk, consult, order, remind, tell},
    support::{TEST_TIMEOUT, assert_has, probe::results},
};

/// `other` is the same storage, as another process would have it. It must have no wake-ups yet.
pub async fn assert_it_serves_standing_agents(store: impl Store, other: &impl Store) {
    let clock = Clock::new();
    let runtime = Runtime::with_store(store).clock(clock.clone());
    assert_it_lists_wakeups(&runtime, other).await;
    assert_it_keeps_notes(&runtime).await;
    assert_it_searches_notes(&runtime).await;
    assert_it_wakes_sessions(&runtime, &clock).await;
    runtime.shutdown().await;
}

async fn assert_it_lists_wakeups(runtime: &Runtime, other: &impl Store) {
    let at = |days| SystemTime::UNIX_EPOCH + Duration::from_millis(4_000_000_000_123) + days * DAY;
    let mut sessions = Vec::new();
    for days in [3, 1, 2, 2] {
        let session = runtime.spawn(&clerk().build().unwrap());
        session.send(Command::schedule(NewSchedule::at(at(days), "Go.").id("a"))).await.unwrap();
        sessions.push(session);
    }
    let listed = async |after, limit| {
        let listed = other.list_wakeups(after, limit).await.unwrap();
        listed.into_iter().map(|info| (info.wakes.unwrap(), info.id)).collect::<Vec<_>>()
    };
    let all =
        [(1, 1), (2, 2), (2, 3), (3, 0)].map(|(days, index)| (at(days), sessions[index].id()));
    assert_eq!(listed(None, 9).await, all);
    assert_eq!(listed(None, 2).await, all[..2]);
    assert_eq!(listed(Some(all[1]), usize::MAX).await, all[2..]);

    // Writes that say nothing of the wake-up keep it.
    sessions[1].import(["Hello.".into()]).await.unwrap();
    runtime.save(SessionInfo::of(all[0].1).name("renamed")).await.unwrap();
    assert_eq!(other.find("renamed").await.unwrap().unwrap().wakes, Some(at(1)));

    sessions[2].send(Command::unschedule("a")).await.unwrap();
    runtime.delete(sessions[3].id()).await.unwrap();
    assert_eq!(listed(None, 9).await, [all[0], all[3]]);
}

async fn names(notes: &Notes, query: &str) -> Vec<String> {
    notes.search(query, 9).await.unwrap().into_iter().map(|note| note.name).collect()
}

async fn assert_it_keeps_notes(runtime: &Runtime) {
    let users = [Some("ann"), Some("ANN"), Some("a\" OR '1"), None].map(|user| runtime.notes(user));
    for (index, notes) in users.iter().enumerate() {
        notes.write("door'; --", "An old parcel.").await.unwrap();
        notes.write("door'; --", &format!("Gate {index}.")).await.unwrap();
    }
    assert!(users[0].delete("door'; --").await.unwrap());
    assert!(!users[0].delete("door'; --").await.unwrap());
    assert_eq!(users[0].read("door'; --").await.unwrap(), None);
    assert!(names(&users[0], "gate").await.is_empty() && names(&users[0], "").await.is_empty());

    for (index, notes) in users.iter().enumerate().skip(1) {
        let note = notes.read("door'; --").await.unwrap().unwrap();
        assert_eq!(note.text, format!("Gate {index}."));
        assert_eq!(notes.search("gate", 9).await.unwrap(), [note]);
        assert!(names(notes, "parcel").await.is_empty());
    }

    let largest: String = (0..9000).map(|index| format!("w{index} ")).collect();
    users[0].write("large", &(largest + &"x".repeat(9000))).await.unwrap();
    assert_eq!(names(&users[0], "w8999").await, ["large"]);
    let too_large = "x".repeat(65 * 1024);
    for (name, text, error) in
        [("", "", "1 to 200"), ("a", "\0", "NUL"), ("a", &too_large, "64 KiB")]
    {
        assert_has(&users[0].write(name, text).await.unwrap_err().to_string(), error);
    }
}

async fn assert_it_searches_notes(runtime: &Runtime) {
    let notes = runtime.notes(Some("reader"));
    for (name, text) in [
        ("both", "The red bicycle."),
        ("one", "The blue bicycle."),
        ("invoice", "INV-2031 goes to ann@example.com."),
        ("Ærø", "Привет, 東京!"),
        ("about", "Ask IT, and say no."),
    ] {
        notes.write(name, text).await.unwrap();
    }
    assert_eq!(names(&notes, "").await, ["about", "Ærø", "invoice", "one", "both"]);
    assert_eq!(names(&notes, "Red BICYCLE").await, ["both", "one"]);
    assert_eq!(notes.search("red bicycle", 1).await.unwrap()[0].name, "both");
    for (name, queries) in [
        ("invoice", ["invoice", "inv-2031", "example.com"]),
        ("Ærø", ["ærø", "ПРИВЕТ", "東京"]),
        ("about", ["about", "IT", "no"]),
        ("one", ["blue*", "\"blue", "text:blue & !(x) | NEAR('\\ <->\0"]),
    ] {
        for query in queries {
            assert_eq!(names(&notes, query).await, [name], "{query}");
        }
    }
    for query in ["*", "'", "%", "OR NOT", "owner u", "Ⅷ ² ः", &"y".repeat(9000)] {
        assert!(names(&notes, query).await.is_empty(), "{query}");
    }
    assert_has(&notes.search(&"a ".repeat(257), 9).await.unwrap_err().to_string(), "256 words");
}

async fn assert_it_wakes_sessions(runtime: &Runtime, clock: &Clock) {
    let agent = clerk().build().unwrap();
    runtime.save(SessionInfo::new().name("stock")).await.unwrap();
    let sales = runtime.open_named(agent.clone(), "sales").await.unwrap();
    let later = order([consult("stock", "Hello.")]);
    sales.run(order([tell("st\0ck", "Hello."), remind(&later, HOUR)])).await.unwrap();
    let (statuses, outputs) = results(&sales).await;
    assert_eq!(statuses, [CallStatus::Error, CallStatus::Ok]);
    assert_has(&outputs[0], "no session named");

    // Only the index can lead to the session "stock", which is not open.
    let ends = sales.subscribe().filter_map(async |event| match event.kind {
        EventKind::RunFinished(outcome) => Some(outcome.text),
        _ => None,
    });
    runtime.wake_sessions(agent).unwrap();
    clock.advance(HOUR);
    let text = timeout(TEST_TIMEOUT, Box::pin(ends).next()).await.unwrap();
    assert_eq!(text.unwrap(), "Seen: Seen: Hello.");
}
