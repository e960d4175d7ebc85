//! One user's reading does not fill the store's queue.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use haltable::{
    SessionId, SessionStatus,
    store::{Entry, Filter, SessionInfo, Store, StoreError},
};

use super::*;
use crate::support::store::passed_on;

/// Its reads take many turns, and it notes the most that were under way at once.
#[derive(Default)]
struct Slow {
    store: MemoryStore,
    reading: AtomicUsize,
    most: Arc<AtomicUsize>,
}

impl Store for Slow {
    async fn read(&self, id: SessionId, at: u64, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.most.fetch_max(self.reading.fetch_add(1, Relaxed) + 1, Relaxed);
        for _ in 0..1000 {
            tokio::task::yield_now().await;
        }
        self.reading.fetch_sub(1, Relaxed);
        self.store.read(id, at, limit).await
    }

    passed_on! {
        fn claim(id: SessionId) -> u64;
        fn release(id: SessionId, epoch: u64) -> ();
        fn append(id: SessionId, epoch: u64, at: u64, new: &[Entry], status: SessionStatus) -> ();
        fn save(info: &SessionInfo) -> ();
        fn find(key: &str) -> Option<SessionInfo>;
        fn list(filter: &Filter, limit: usize) -> Vec<SessionInfo>;
        fn count(filter: &Filter) -> usize;
        fn delete(id: SessionId, epoch: u64) -> ();
    }
}

#[tokio::test]
async fn each_user_has_one_journal_read_at_a_time() {
    let store = Slow::default();
    let most = store.most.clone();
    let service = Service::builder(Runtime::with_store(store)).agent("main", "", |_| Ok(prober()));
    let service =
        service.token(&token("ann"), User::new("ann")).token(&token("bob"), User::new("bob"));
    let ann = host(service.build().unwrap().router()).await;
    // Their streams keep the sessions in memory, since loading one reads its journal too.
    let mut users = Vec::new();
    for user in [ann.of("bob"), ann] {
        let (session, mut events) = user.run("Hello.").await;
        events.event("run_finished").await;
        users.push((user, session, events));
    }
    most.store(0, Relaxed);

    let read = async |(user, session, _): &(Client, String, Stream)| {
        let transcript = format!("{session}/transcript");
        let calls = format!("{session}/calls");
        let replay = async { user.events(session, "").await.event("run_finished").await };
        let (transcript, calls, _) = tokio::join!(user.get(&transcript), user.get(&calls), replay);
        assert_eq!((transcript.status, calls.status), (200, 200));
    };
    let all = futures::future::join_all(users.iter().cycle().take(10).map(read));
    timeout(TEST_TIMEOUT, all).await.unwrap();
    assert_eq!(most.load(Relaxed), 2);
}

#[tokio::test]
async fn a_stream_that_has_caught_up_holds_no_turn() {
    let ann = start(Agent::builder(ScriptedModel::new([Turn::hang("")]))).await;
    let (session, mut events) = ann.run("Hello.").await;
    events.event("run_started").await;
    let transcript =
        timeout(TEST_TIMEOUT, ann.get(&format!("{session}/transcript"))).await.unwrap();
    assert_eq!(transcript.body["messages"][0]["parts"][0]["text"], "Hello.");
}
