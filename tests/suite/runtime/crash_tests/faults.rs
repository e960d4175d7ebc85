//! Each kind of fault, and the report on it.

use std::{cell::RefCell, collections::HashSet};

use haltable::{CallStatus, RunStatus, model::Reply, testing::Fault, tool::CancelReason};

use super::*;

#[tokio::test]
async fn a_right_agent_passes_with_every_fault_injected() {
    let seen = RefCell::new(HashSet::new());
    let check = async |ledger: &Ledger, trial: &Trial| {
        pays_at_most_once(ledger, trial).await;
        seen.borrow_mut().insert((trial.fault, trial.outcomes[0].status));
        if trial.fault == Some(Fault::Crash) {
            assert_eq!(ledger.count("paid"), 1);
            assert_eq!(trial.results("pay")[0].status, CallStatus::Ok);
            assert_eq!(trial.transcript.len(), 4);
        }
    };
    let report = one_call(|| pay(true)).check(check).await;

    // Of four writes, three leave the run at work. The tool waits once.
    assert_eq!((report.points, report.trials), (21, 21));
    let expected = [
        (None, RunStatus::Completed),
        (Some(Fault::Cancel), RunStatus::Cancelled),
        (Some(Fault::Halt), RunStatus::Halted),
        (Some(Fault::Shutdown), RunStatus::Cancelled),
        (Some(Fault::Crash), RunStatus::Completed),
    ];
    assert_eq!(seen.into_inner(), expected.into());
}

#[tokio::test(start_paused = true)]
async fn a_crash_finds_an_ignored_key_and_the_report_says_where() {
    let failure = one_call(|| pay(false)).try_check(pays_at_most_once).await.unwrap_err();
    let expected = r#"The crash test fails at point 15 of 21, which is a crash just before this is stored: pay ends as ok; the model is asked.

Your check fails: paid twice

The steps were:
    stored: a prompt "Go."; the model is asked
    stored: the model calls pay {}; pay may start
    the code of pay runs
    the code of pay waits
--> CRASH
    lost: pay ends as ok "(no output)"; the model is asked
    a new process starts
    stored: the run resumes; pay may start
    the code of pay runs
    the code of pay waits
    stored: pay ends as ok "(no output)"; the model is asked
    stored: the model answers "Done."; the run ends as completed

To run only this point, set HALTABLE_CRASH_POINT=15 or call `.only(15)`."#;
    assert_eq!(failure.to_string(), expected);

    let alone = one_call(|| pay(false)).only(15).try_check(pays_at_most_once).await.unwrap_err();
    assert_eq!(alone.to_string(), expected);
    assert_eq!(one_call(|| pay(false)).only(14).check(pays_at_most_once).await.trials, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[should_panic(expected = "The crash test fails at point 15 of 21")]
async fn check_panics_with_the_report() {
    one_call(|| pay(false)).check(pays_at_most_once).await;
}

fn transfer() -> ToolBuilder<Arguments> {
    tool("pay", async |ledger, cx| {
        ledger.add("debited");
        cx.or_cancelled(latency()).await?;
        cx.or_cancelled(sleep(Duration::from_secs(30))).await?;
        ledger.add("credited");
        Ok(())
    })
}

async fn is_balanced(ledger: &Ledger, _: &Trial) {
    assert_eq!(ledger.count("debited"), ledger.count("credited"));
}

#[tokio::test]
async fn each_fault_finds_a_transfer_that_is_left_half_done() {
    for fault in [Fault::Cancel, Fault::Halt, Fault::Shutdown, Fault::Crash] {
        let failure = one_call(transfer).faults([fault]).try_check(is_balanced).await.unwrap_err();
        assert_eq!(failure.fault, Some(fault));
        assert_has(&failure.to_string(), &format!("a {fault} while pay is at work"));
    }

    let mended = || transfer().nature(|_| Nature::changes().uninterruptible());
    let stops = [Fault::Cancel, Fault::Halt, Fault::Shutdown];
    one_call(mended).faults(stops).check(is_balanced).await;
}

#[tokio::test]
async fn a_halt_finds_a_clean_up_that_only_a_cancel_gets() {
    let careless = || {
        tool("pay", async |ledger, cx| {
            ledger.add("debited");
            let _ = cx.or_cancelled(sleep(Duration::from_secs(1))).await;
            if cx.cancel_reason() != Some(CancelReason::Halted) {
                ledger.add("credited");
            }
            Ok(())
        })
    };
    let failure = one_call(careless).try_check(is_balanced).await.unwrap_err();
    assert_eq!(failure.fault, Some(Fault::Halt));
}

struct AddOnDrop(Ledger);

impl Drop for AddOnDrop {
    fn drop(&mut self) {
        self.0.add("dropped");
    }
}

#[tokio::test]
async fn nothing_of_a_crashed_process_goes_on() {
    let tidy = || {
        tool("pay", async |ledger, cx| {
            ledger.add("began");
            let _guard = AddOnDrop(ledger.clone());
            let (deferred, spawned) = (ledger.clone(), ledger.clone());
            cx.defer(async move |_| deferred.add("cleaned up"));
            tokio::spawn(async move {
                sleep(Duration::from_secs(1)).await;
                spawned.add("spawned");
            });
            sleep(Duration::from_secs(2)).await;
            ledger.add("ended");
            Ok(())
        })
    };
    let seen = RefCell::new(HashSet::new());
    let check = async |ledger: &Ledger, _: &Trial| {
        let lines = ledger.0.lock().unwrap().join(", ");
        seen.borrow_mut().insert(lines);
    };
    one_call(tidy).faults([Fault::Crash]).check(check).await;
    let expected = ["", "began", "began, spawned, ended, dropped, cleaned up"];
    assert_eq!(seen.into_inner(), expected.map(String::from).into());
}

#[tokio::test]
async fn parallel_calls_are_each_caught_midway() {
    let both = || Reply::new().with_call("pay", json!({})).with_call("mail", json!({})).into();
    let test = with_ledger(move |ledger| {
        let mail = tool("mail", async |_, _| {
            sleep(Duration::from_secs(1)).await;
            Ok(())
        });
        agent(ledger, both()).tool(pay(true)).tool(mail).approve_all()
    });
    let seen = RefCell::new(HashSet::new());
    let check = async |ledger: &Ledger, trial: &Trial| {
        assert_eq!(ledger.count("paid"), 1);
        seen.borrow_mut().insert(trial.results("mail")[0].status);
    };
    test.prompt("Go.").faults([Fault::Crash]).check(check).await;
    assert_eq!(seen.into_inner(), [CallStatus::Ok, CallStatus::Unknown].into());
}

#[tokio::test]
async fn blocking_work_is_the_same_in_each_trial() {
    let blocking = || {
        let pay =
            tool("pay", async |ledger, cx| Ok(cx.blocking(move |_| ledger.add("paid")).await?));
        pay.nature(|_| Nature::changes())
    };
    assert_eq!(one_call(blocking).check(pays_at_most_once).await.points, 17);
}

#[tokio::test]
async fn real_time_lets_a_tool_reach_a_server() {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    // The server runs on the test's own runtime, which no crash touches.
    let world = async || {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, ledger) = (listener.local_addr().unwrap(), Ledger::default());
        let books = ledger.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut key = String::new();
                if stream.read_to_string(&mut key).await.is_ok_and(|length| length > 0) {
                    books.pay(&key);
                }
            }
        });
        (address, ledger)
    };
    let test = |uses_key: bool| {
        let test = CrashTest::new(world, move |(address, ledger)| {
            let address = *address;
            let pay = tool("pay", move |_, cx| async move {
                let key =
                    if uses_key { cx.idempotency_key() } else { fastrand::u64(..).to_string() };
                let mut stream = TcpStream::connect(address).await?;
                stream.write_all(key.as_bytes()).await?;
                stream.shutdown().await?;
                stream.read_to_end(&mut Vec::new()).await?;
                Ok(())
            });
            let pay = pay.nature(|_| Nature::changes().repeatable());
            agent(ledger, call("pay")).tool(pay).approve_all().build()
        });
        test.prompt("Go.")
    };
    let check =
        async |(_, ledger): &(_, Ledger), trial: &Trial| pays_at_most_once(ledger, trial).await;

    let simulated = test(true).try_check(check).await.unwrap_err();
    assert_has(&simulated.to_string(), "call `real_time` on the test");
    test(true).real_time().check(check).await;
    let failure = test(false).real_time().try_check(check).await.unwrap_err();
    assert_has(&failure.to_string(), "paid twice");
}
