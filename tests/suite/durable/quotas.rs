//! The quota that is kept in a store.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use haltable::{
    Agent, AgentBuilder, Clock, EventKind, Limit, Runtime, Usage,
    model::{Deltas, DynModel, Model, ModelError, Prices, Reply, Request, ScriptedModel, Turn},
    store::{MemoryStore, Store},
};

use crate::support::{assert_has, probe::*, store::runtime_with_health};

const HOUR: Duration = Duration::from_secs(3600);

/// Takes a second and 110 tokens for each answer.
struct Slow;

impl Model for Slow {
    fn name(&self) -> &str {
        "slow"
    }

    async fn respond(&self, _: Request<'_>, _: &mut Deltas<'_>) -> Result<Reply, ModelError> {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Reply::new().with_text("Done.").with_usage(Usage::new(100, 10)))
    }
}

/// Runs 50 sessions at once, and returns how many of them meet no limit.
async fn answered(agent: impl Fn() -> AgentBuilder) -> usize {
    let outcomes = join_all((0..50).map(|_| start_run(agent()).into_future())).await;
    outcomes.into_iter().filter(|outcome| outcome.as_ref().unwrap().limit.is_none()).count()
}

#[tokio::test(start_paused = true)]
async fn sessions_that_start_at_once_use_a_quota_up_and_no_more() {
    let store = MemoryStore::default();
    // This store has only the methods that every store must have.
    for runtime in [Runtime::with_store(store.clone()), runtime_with_health(&store).0] {
        let quota = runtime.token_quota("ann", 200, HOUR);
        assert_eq!(answered(|| Agent::builder(Slow).quota(quota.clone())).await, 2);
        quota.flush().await.unwrap();

        let later = runtime.token_quota("ann", 200, HOUR);
        assert!(later.exhausted_for().await.unwrap().is_some());
    }
    let count = store.add_to_allowance("tokens-ann", 0, HOUR, SystemTime::now());
    assert_eq!(count.await.unwrap().used, 220);
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_renewed_by_the_runtimes_clock() {
    let store = MemoryStore::default();
    for runtime in [Runtime::with_store(store.clone()), runtime_with_health(&store).0] {
        let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + 24 * HOUR);
        let quota = runtime.clock(clock.clone()).token_quota("ann", 100, HOUR);
        let limit =
            async || start_run(Agent::builder(Slow).quota(quota.clone())).await.unwrap().limit;
        assert_eq!([limit().await, limit().await], [None, Some(Limit::Tokens)]);

        clock.advance(HOUR / 2);
        let wait = quota.exhausted_for().await.unwrap().unwrap();
        assert_eq!(wait.as_secs().div_ceil(60), 30);
        clock.advance(HOUR / 2);
        assert_eq!(limit().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn processes_see_each_others_reservations() {
    let store = MemoryStore::default();
    let quota = || Runtime::with_store(store.clone()).token_quota("ann", 200, HOUR);
    assert_eq!(answered(|| Agent::builder(Slow).quota(quota())).await, 1);
    assert_eq!(start_run(Agent::builder(Slow).quota(quota())).await.unwrap().text, "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_cost_needs_prices() {
    let quota = Runtime::new().cost_quota("ann", 0.3, HOUR);
    let error = Agent::builder(Slow).quota(quota.clone()).build().unwrap_err();
    assert_has(&error.to_string(), "has no prices");

    let model = DynModel::new(Slow).prices(Prices::per_million(1000.0, 1000.0));
    let agent = || Agent::builder(model.clone()).quota(quota.clone());
    assert_eq!(answered(agent).await, 3);
    assert_eq!(start_run(agent()).await.unwrap().limit, Some(Limit::Cost));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_gives_the_rest_of_a_reservation_back() {
    let quota = Runtime::new().token_quota("ann", 200, HOUR);
    let mut run =
        start_run(Agent::builder(ScriptedModel::new([Turn::hang("Hm.")])).quota(quota.clone()));
    next_matching(&mut run, |event| matches!(event, EventKind::TextDelta { .. }).then_some(()))
        .await;
    run.cancel();
    run.await.unwrap();
    assert_eq!(answered(|| Agent::builder(Slow).quota(quota.clone())).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_a_child_has_too_is_reserved_once() {
    let quota = Runtime::new().token_quota("ann", 1000, HOUR);
    let child = Agent::builder(Slow).quota(quota.clone()).build().unwrap();
    let agent = Agent::builder(ScriptedModel::new([delegate_to("child"), Turn::text("Done.")]))
        .sub_agent(haltable::SubAgent::new("child", "Helps.", child))
        .quota(quota);
    assert_eq!(results_of(agent).await.0, [haltable::CallStatus::Ok]);
}
