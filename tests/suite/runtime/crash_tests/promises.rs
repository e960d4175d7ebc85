//! The checks that a test makes by itself. Those that only a bug in the runtime could fail are
//! tested beside their code.

use std::future::pending;

use haltable::{
    CallStatus,
    hook::{Draft, Hook, HookContext, Veto},
    testing::Fault,
};

use super::*;

#[tokio::test]
async fn a_task_that_outlives_a_stop_is_found() {
    let detached = |is_tracked: bool| {
        tool("pay", move |ledger, cx| async move {
            let work = async move {
                sleep(Duration::from_secs(1)).await;
                ledger.add("paid");
            };
            let task = if is_tracked { cx.spawn(work) } else { tokio::spawn(work) };
            Ok(cx.or_cancelled(task).await??)
        })
    };
    let failure = assert_fails(one_call(move || detached(false)), "a task still runs").await;
    assert_eq!(failure.fault, Some(Fault::Shutdown));
    one_call(move || detached(true)).check(pays_at_most_once).await;
}

#[tokio::test]
async fn a_clean_up_that_never_ends_is_found() {
    let stuck = || {
        tool("pay", async |_, cx| {
            if cx.or_cancelled(sleep(Duration::from_secs(1))).await.is_err() {
                cx.defer(|_| pending());
            }
            Ok(())
        })
    };
    let failure = assert_fails(one_call(stuck), "not seen to end: a clean-up").await;
    assert_eq!(failure.fault, Some(Fault::Cancel));
}

#[tokio::test]
async fn a_nested_call_that_its_callers_repeat_does_twice_is_found() {
    let checkout = |is_repeatable: bool| {
        let charge = tool("charge", async |ledger, _| {
            ledger.add("paid");
            Ok(())
        });
        let charge = charge.nature(|_| Nature::changes()).build().unwrap();
        let outer = tool("pay", move |_, cx| {
            let charge = charge.clone();
            async move {
                charge.call_with(json!({}), &cx).await;
                Ok(())
            }
        });
        let nature = if is_repeatable { Nature::changes().repeatable() } else { Nature::changes() };
        outer.nature(move |_| nature)
    };
    assert_fails(one_call(move || checkout(true)), "done twice: charge is not repeatable").await;
    one_call(move || checkout(false)).check(pays_at_most_once).await;
}

#[tokio::test]
async fn a_hook_that_fails_the_run_after_a_crash_is_found() {
    struct ExpectsKnownResults;
    impl Hook for ExpectsKnownResults {
        async fn before_request(&self, draft: &mut Draft, _: &HookContext) -> Result<(), Veto> {
            let mut results = draft.messages.iter().filter_map(|message| message.result());
            assert!(results.all(|result| result.status != CallStatus::Unknown));
            Ok(())
        }
    }
    let test = with_ledger(|ledger| {
        agent(ledger, call("pay")).tool(tool("pay", async |_, _| Ok(()))).hook(ExpectsKnownResults)
    });
    let failure = assert_fails(test.prompt("Go."), "A run fails").await;
    assert_eq!(failure.fault, Some(Fault::Crash));
}

/// A repeatable tool that takes a lock in the world, and calls `on_locked` if a dead process has it.
fn locking<F>(on_locked: fn() -> F) -> ToolBuilder<Arguments>
where
    F: Future<Output = ()> + Send + 'static,
{
    let pay = tool("pay", move |ledger, _| async move {
        if ledger.count("locked") > ledger.count("unlocked") {
            on_locked().await;
        }
        ledger.add("locked");
        latency().await;
        ledger.add("unlocked");
        Ok(())
    });
    pay.nature(|_| Nature::changes().repeatable())
}

#[tokio::test]
async fn a_hang_is_reported() {
    assert_fails(one_call(|| locking(pending)), "The call of pay hangs until its timeout.").await;

    let patient = with_ledger(|ledger| {
        let agent = agent(ledger, call("pay")).tool(locking(pending)).approve_all();
        agent.tool_timeout(Duration::from_secs(86_400))
    });
    let failure = assert_fails(patient.prompt("Go."), "still at work after an hour").await;
    assert_eq!(failure.fault, Some(Fault::Crash));
}

#[tokio::test(start_paused = true)]
async fn a_hang_in_which_no_simulated_time_passes_is_reported() {
    let spinning = || {
        tool("pay", async |_, _| {
            loop {
                tokio::task::yield_now().await;
            }
        })
    };
    let test = one_call(spinning).timeout(Duration::from_millis(100));
    assert_fails(test, "has not ended after 100ms of real time").await;
}

#[tokio::test]
async fn a_panic_of_a_tool_is_not_swallowed() {
    let panicking = || locking(|| async { panic!("the lock is taken") });
    let failure = assert_fails(one_call(panicking), "The tool pay panics: the lock is taken").await;
    assert_eq!(failure.fault, Some(Fault::Crash));
}
