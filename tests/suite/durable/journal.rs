//! The journal: effects wait for it, and cancels do not.

use haltable::{
    CallStatus, Command, Error, EventKind, RunStatus, Runtime,
    store::{MemoryStore, Store, StoreError},
};
use serde_json::json;
use tokio::sync::watch;

use crate::support::{assert_has, probe::*, store::Gated};

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Well,
    Stuck,
    Full,
}

fn moody() -> (Runtime, watch::Sender<Health>) {
    let (health, watched) = watch::channel(Health::Well);
    let gate = move || {
        let mut watched = watched.clone();
        async move {
            match *watched.wait_for(|health| *health != Health::Stuck).await.unwrap() {
                Health::Full => Err(StoreError::failed("the disk is full")),
                _ => Ok(()),
            }
        }
    };
    (Runtime::with_store(Gated(MemoryStore::default(), gate)), health)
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

    health.send_replace(Health::Well);
    assert_eq!(session.resume().await.unwrap().unwrap().await.unwrap().text, "Done.");
    assert_eq!(
        (results(&session).await.0, &*log.read()),
        (vec![CallStatus::Unknown, CallStatus::Ok], "+a a +b b")
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_announced_or_acknowledged_before_it_is_written() {
    let ((runtime, health), (agent, _, log)) =
        (moody(), probing(json!([{"name": "x", "seconds": 5}])));
    let mut run = runtime.spawn(&agent.build().unwrap()).run("Go.");
    running(&mut run).await;
    health.send_replace(Health::Stuck);
    let mut steer = Box::pin(run.session().send(Command::steer("Turn.")));
    let either = async {
        tokio::select! { _ = &mut steer => {}, _ = finished(&mut run) => {} }
    };
    assert!(tokio::time::timeout(std::time::Duration::from_secs(60), either).await.is_err());
    assert_eq!(log.read(), "+x x");

    health.send_replace(Health::Well);
    assert_eq!((steer.await.unwrap(), finished(&mut run).await.status), (None, CallStatus::Ok));
}

#[tokio::test(start_paused = true)]
async fn a_second_writer_fences_the_first() {
    let store = MemoryStore::default();
    let session = Runtime::with_store(store.clone()).spawn(&probing(json!([])).0.build().unwrap());
    session.run("Go.").await.unwrap();
    store.release(session.id(), 1).await.unwrap();
    store.claim(session.id()).await.unwrap();
    assert!(matches!(session.run("Again.").await, Err(Error::Store(StoreError::Fenced))));
}
