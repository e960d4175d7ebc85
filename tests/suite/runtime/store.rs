//! The journal: effects wait for it, and cancels do not.

use haltable::{
    Error, EventKind, RunStatus, Runtime, SessionId,
    store::{Entry, MemoryStore, Store, StoreError},
};
use serde_json::json;
use tokio::sync::watch;

use crate::support::{assert_has, probe::*};

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Well,
    Stuck,
    Full,
}

/// Keeps entries through serde, as a store on disk would.
struct Moody(MemoryStore, watch::Receiver<Health>);

impl Store for Moody {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        self.0.claim(session).await
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
    ) -> Result<(), StoreError> {
        if *self.1.clone().wait_for(|health| *health != Health::Stuck).await.unwrap()
            == Health::Full
        {
            return Err(StoreError::failed("the disk is full"));
        }
        let entries: Vec<Entry> = serde_json::from_str(&json!(entries).to_string()).unwrap();
        self.0.append(session, epoch, position, &entries).await
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.0.read(session, position, limit).await
    }
}

fn moody() -> (Runtime, watch::Sender<Health>) {
    let (health, watched) = watch::channel(Health::Well);
    (Runtime::with_store(Moody(MemoryStore::default(), watched)), health)
}

#[tokio::test(start_paused = true)]
async fn a_stuck_store_delays_no_cancel() {
    let ((runtime, health), (agent, _, log)) =
        (moody(), probing(json!([{"name": "x", "seconds": 5}])));
    let mut run = runtime.spawn(&agent.build().unwrap()).run("Go.");
    running(&mut run).await;
    health.send_replace(Health::Stuck);
    run.session().cancel();
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    assert_eq!(log.read(), "+x");

    health.send_replace(Health::Well);
    assert_eq!(run.await.unwrap().status, RunStatus::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_start_cannot_be_written_never_starts() {
    let calls = json!([{"name": "a", "seconds": 1}, {"name": "b", "exclusive": true}]);
    let ((runtime, health), (agent, _, log)) = (moody(), probing(calls));
    let mut run = runtime.spawn(&agent.build().unwrap()).run("Go.");
    let session = run.session().clone();
    running(&mut run).await;
    health.send_replace(Health::Full);

    let end = next(&mut run, |event| {
        if let EventKind::RunFinished(outcome) = event { Some(outcome) } else { None }
    })
    .await;
    assert_eq!((end.status, &*log.read()), (RunStatus::Failed, "+a a"));
    assert_has(&end.text, "the disk is full");
    assert!(matches!(run.await, Err(Error::Store(_))));
    assert!(matches!(session.run("Again.").await, Err(Error::Store(_))));
}

#[tokio::test(start_paused = true)]
async fn a_second_writer_fences_the_first() {
    let store = MemoryStore::default();
    let session = Runtime::with_store(store.clone()).spawn(&probing(json!([])).0.build().unwrap());
    session.run("Go.").await.unwrap();
    store.claim(session.id()).await.unwrap();
    assert!(matches!(session.run("Again.").await, Err(Error::Store(StoreError::Fenced))));
}
