//! What standing agents must find on each store: their notes, and their wake-ups.

use futures::StreamExt;
use haltable::{
    CallStatus, Clock, EventKind, Runtime,
    store::{Notes, SessionInfo, Store},
};
use tokio::time::timeout;

use crate::{
    runtime::standing::desk::{HOUR, clerk, consult, order, remind, tell},
    support::{TEST_TIMEOUT, assert_has, probe::results},
};

/// The store must have no wake-ups yet.
pub async fn assert_it_serves_standing_agents(store: impl Store) {
    let clock = Clock::new();
    let runtime = Runtime::with_store(store).clock(clock.clone());
    assert_it_takes_any_note_or_query(&runtime.notes(Some("reader"))).await;
    assert_it_wakes_sessions(&runtime, &clock).await;
    runtime.shutdown().await;
}

async fn assert_it_takes_any_note_or_query(notes: &Notes) {
    let too_large = "x".repeat(65 * 1024);
    for (name, text, error) in
        [("", "", "1 to 200"), ("a", "\0", "NUL"), ("a", &too_large, "64 KiB")]
    {
        assert_has(&notes.write(name, text).await.unwrap_err().to_string(), error);
    }

    notes.write("bicycle", "It is blue, and has the number INV-2031.").await.unwrap();
    let found = async |query: &str| notes.search(query, 9).await.unwrap().len();
    for query in ["BLUE", "inv-2031", "blue*", "\"blue", "text:blue & !(x) | NEAR('\\ <->\0"] {
        assert_eq!(found(query).await, 1, "{query}");
    }
    for query in ["*", "'", "%", "OR NOT", "owner u", "Ⅷ ² ः", &"y".repeat(9000)] {
        assert_eq!(found(query).await, 0, "{query}");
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
    let ends = sales.subscribe().filter_map(|event| {
        std::future::ready(match event.kind {
            EventKind::RunFinished(outcome) => Some(outcome.text),
            _ => None,
        })
    });
    runtime.wake_sessions(agent).unwrap();
    clock.advance(HOUR);
    let text = timeout(TEST_TIMEOUT, Box::pin(ends).next()).await.unwrap();
    assert_eq!(text.unwrap(), "Seen: Seen: Hello.");
}
