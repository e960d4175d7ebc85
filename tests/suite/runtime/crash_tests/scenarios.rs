//! The kinds of step and of call. In each scenario the right tool passes and the wrong one fails.

use std::{cell::RefCell, collections::HashSet};

use haltable::{
    CallStatus, Command, Decision, NewSchedule, Rule, SubAgent, store::SessionInfo, testing::Fault,
};
use haltable_tools::{ask::AskTool, message::MessageTool};

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

/// Asserts that the test reaches `pay`, whose argument says whether it uses its key.
async fn assert_tells_apart(test: impl Fn(bool) -> CrashTest<Ledger>) {
    test(true).check(pays_at_most_once).await;
    let failure = test(false).try_check(pays_at_most_once).await.unwrap_err();
    assert_has(&failure.to_string(), "Your check fails: paid twice");
}

/// Asserts that no crash keeps the scenario from paying.
async fn assert_always_pays(test: CrashTest<Ledger>, times: usize) {
    let test = test.faults([Fault::Crash]);
    test.check(async |ledger, _| assert_eq!(ledger.count("paid"), times)).await;
}

#[tokio::test]
async fn approvals_are_given_with_their_roles() {
    let test = |uses_key| {
        let test = with_ledger(move |ledger| {
            let agent = agent(ledger, call("pay")).tool(pay(uses_key));
            agent.rule(Rule::ask("pay").role("manager")).approve_by_command()
        });
        test.prompt("Go.").approve("pay")
    };
    assert_tells_apart(test).await;
    assert_always_pays(test(true), 1).await;
    let denied = test(true).prompt("Go.").decide("pay", Decision::Deny("Enough.".into()));
    assert_always_pays(denied, 1).await;
}

#[tokio::test]
async fn a_repeated_call_that_asks_again_gets_the_same_answer() {
    let test = with_ledger(|ledger| {
        let pay = tool("pay", async |ledger, cx| {
            cx.ask("Really?").await?;
            ledger.pay(&cx.idempotency_key());
            Ok(())
        });
        let pay = pay.nature(|_| Nature::reads().repeatable());
        agent(ledger, call("pay")).tool(pay).approve_by_command()
    });
    assert_always_pays(test.prompt("Go.").approve("pay"), 1).await;
}

#[tokio::test]
async fn questions_and_clients_calls_are_answered() {
    let test = with_ledger(|_| {
        let ask = Turn::call("ask_tool", json!({"question": "Which colour?"}));
        let model = ScriptedModel::by_prompt([("Go.", [ask, call("locate"), Turn::text("Done.")])]);
        Agent::builder(model).tool(AskTool::new()).tool(DynTool::client("locate"))
    });
    let test = test.prompt("Go.").answer("ask_tool", "white").answer("locate", "Oslo");
    let check = async |_: &Ledger, trial: &Trial| {
        if trial.outcomes[0].text == "Done." {
            assert_eq!(trial.results("locate")[0].data, "Oslo");
        } else {
            assert!(trial.fault.is_some_and(|fault| fault != Fault::Crash));
        }
    };
    test.check(check).await;
}

#[tokio::test]
async fn sub_agents_calls_are_covered() {
    for background in [false, true] {
        let test = |uses_key| {
            let test = with_ledger(move |ledger| {
                let clerk =
                    ScriptedModel::by_prompt([("Pay.", [call("pay"), Turn::text("Paid.")])]);
                let clerk = Agent::builder(clerk).tool(pay(uses_key)).build().unwrap();
                let task = json!({"task": "Pay.", "background": background});
                let lead = agent(ledger, Turn::call("clerk", task)).approve_all();
                lead.sub_agent(SubAgent::new("clerk", "Pays.", clerk))
            });
            test.prompt("Go.")
        };
        if background {
            // A crash ends a sub-agent in the background, so its calls are never repeated.
            test(false).check(pays_at_most_once).await;
        } else {
            assert_tells_apart(test).await;
        }
    }
}

#[tokio::test]
async fn a_background_call_meets_each_fault_after_its_run() {
    let test = with_ledger(|ledger| {
        let slow =
            tool("pay", async |_, cx| Ok(cx.or_cancelled(sleep(Duration::from_secs(60))).await?));
        agent(ledger, Turn::call("pay", json!({"background": true}))).tool(slow.background())
    });
    let seen = RefCell::new(HashSet::new());
    let check = async |_: &Ledger, trial: &Trial| {
        if trial.outcomes[0].text == "Done." {
            seen.borrow_mut().insert((trial.fault, trial.results("pay")[0].status));
        }
    };
    test.prompt("Go.").check(check).await;
    for fault in [Fault::Cancel, Fault::Halt, Fault::Shutdown] {
        assert!(seen.borrow().contains(&(Some(fault), CallStatus::Cancelled)), "{fault}");
    }
    assert!(seen.borrow().contains(&(Some(Fault::Crash), CallStatus::Unknown)));
}

#[tokio::test]
async fn a_call_that_waits_in_the_background_is_approved() {
    let test = with_ledger(|ledger| {
        let agent = agent(ledger, call("pay")).tool(pay(true));
        agent.rule(Rule::ask("pay").in_background()).approve_by_command()
    });
    test.prompt("Go.").approve("pay").check(pays_at_most_once).await;
}

#[tokio::test]
async fn time_passes_for_schedules() {
    let test = |uses_key, days| {
        let test =
            with_ledger(move |ledger| agent(ledger, call("pay")).tool(pay(uses_key)).approve_all());
        test.send(Command::schedule(NewSchedule::cron("0 9 * * MON", "Go."))).wait(DAY * days)
    };
    assert_tells_apart(|uses_key| test(uses_key, 1)).await;
    assert_always_pays(test(true, 20), 3).await;
}

#[tokio::test]
async fn sessions_send_each_other_messages() {
    let test = |uses_key| {
        let test = with_ledger(move |ledger| {
            let message = json!({"action": "send", "to": "clerk", "text": "Pay up.", "wait": true});
            let model = ScriptedModel::by_prompt([
                ("Go.", [Turn::call("message_tool", message), Turn::text("Done.")]),
                ("Pay up.", [call("pay"), Turn::text("Paid.")]),
            ]);
            let agent = Agent::builder(model).value(ledger.clone()).approve_all();
            agent.tool(MessageTool::new()).tool(pay(uses_key))
        });
        let test = test.session(SessionInfo::new().name("clerk"));
        test.session(SessionInfo::new().name("desk")).prompt("Go.")
    };
    assert_tells_apart(test).await;
    assert_always_pays(test(true), 1).await;
}

#[tokio::test]
async fn the_scenario_goes_on_after_a_stop() {
    let test = with_ledger(|ledger| {
        // The flag is the tool's own state, and a cancel leaves it set.
        let is_busy = Arc::new(Mutex::new(false));
        let pay = tool("pay", move |_, cx| {
            let is_busy = is_busy.clone();
            async move {
                assert!(!std::mem::replace(&mut *is_busy.lock().unwrap(), true), "still busy");
                cx.or_cancelled(sleep(Duration::from_secs(1))).await?;
                *is_busy.lock().unwrap() = false;
                Ok(())
            }
        });
        agent(ledger, call("pay")).tool(pay)
    });
    let failure = assert_fails(test.prompt("Go.").prompt("Go."), "still busy").await;
    assert_eq!(failure.fault, Some(Fault::Cancel));
}
