//! Messages between sessions, and how a stop reaches the run that a message has caused.

use haltable::{
    CallStage, CallStatus, Command, DynTool, EventKind, ExecuteContext, SubAgent, ToolError,
    process, store::SessionInfo, tool::Arguments,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::desk::*;
use crate::support::{
    TEST_TIMEOUT, assert_has,
    tree::{ProcessTree, TREE_SCRIPT},
};

async fn office() -> Desk {
    let desk = Desk::new(clerk().tool_timeout(2 * MINUTE));
    desk.create(&["sales", "stock", "legal"]).await;
    desk
}

#[tokio::test(start_paused = true)]
async fn each_message_starts_one_run_in_the_order_of_sending() {
    let mut desk = office().await;
    desk.prompt(
        "sales",
        [tell("stock", "One."), tell("stock", "Two."), consult("stock", "Three.")],
    )
    .await;
    desk.restart(DAY).await;

    assert_eq!(desk.causes("stock").await, ["message"; 3]);
    let texts = desk.fields("stock", "run_finished", "text").await;
    assert_eq!(texts, ["Seen: One.", "Seen: Two.", "Seen: Three."]);
    assert_has(&desk.heard("stock").await[0], r#"from the agent "sales", and not from the user"#);
    desk.assert_result("sales", CallStatus::Ok, "Seen: Three.").await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_the_tool_timeout_and_restarts_out_of_memory() {
    let mut desk = office().await;
    desk.prompt("sales", [consult("stock", &order([ask("How many?")]))]).await;
    sleep(10 * MINUTE).await;
    assert_eq!(desk.runtime.loaded_sessions(), 0);
    desk.restart(DAY).await;
    desk.runtime.shutdown().await;
    desk.restart(DAY).await;
    sleep(10 * MINUTE).await;

    let waiting = &desk.snapshot("sales").await.open_calls()[0];
    assert_eq!((waiting.stage, waiting.to.as_deref()), (CallStage::Message, Some("stock")));
    desk.send("stock", Command::result(desk.open_call("stock").await, Ok(json!(4471)))).await;
    desk.assert_result("sales", CallStatus::Ok, "4471").await;
    assert_eq!(desk.causes("stock").await, ["message"]);
}

#[tokio::test(start_paused = true)]
async fn a_cycle_of_two_or_three_waits_is_refused() {
    let back = order([consult("sales", "Why?")]);
    for (text, last) in [(back.clone(), "stock"), (order([consult("legal", &back)]), "legal")] {
        let desk = office().await;
        desk.prompt("sales", [consult("stock", &text)]).await;
        desk.assert_result(last, CallStatus::Error, "both would wait for ever").await;
        assert_eq!(desk.endings("sales").await, ["completed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_that_begin_to_wait_for_each_other_at_once_both_go_on() {
    let desk = office().await;
    for (from, to) in [("sales", "stock"), ("stock", "sales")] {
        let prompt = order([work(from, 1), consult(to, "Well?")]);
        desk.try_send(from, Command::prompt(prompt)).await.unwrap();
    }
    settle().await;
    for name in ["sales", "stock"] {
        assert_eq!(desk.endings(name).await[0], "completed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_the_wait_stops_the_runs_that_it_has_caused_and_their_plans() {
    for (cancels_run, ending) in [(true, "cancelled"), (false, "completed")] {
        let desk = office().await;
        let slow = json!(["probe", {"name": "read", "seconds": 99, "cleanup": 1}]);
        let task = order([remind("Recount.", HOUR), consult("legal", &order([slow]))]);
        desk.prompt("sales", [consult("stock", &task)]).await;
        desk.send("stock", Command::event("delivery", json!(1))).await;

        let sales = desk.open("sales").await;
        let call = Command::cancel_call(desk.open_call("sales").await);
        sales.send(if cancels_run { Command::cancel() } else { call }).await.unwrap();
        sales.idle().await;
        assert_eq!(desk.endings("legal").await, ["cancelled"]);
        assert_eq!(desk.endings("sales").await, [ending]);
        desk.assert_result("sales", CallStatus::Cancelled, "was stopped").await;

        // Nobody has told the receiver itself to stop, so its inbox is not held.
        desk.pass(DAY).await;
        assert_eq!(desk.causes("stock").await, ["message", "event"]);
        assert_eq!(desk.endings("stock").await, ["cancelled", "completed"]);
    }
}

#[tokio::test]
async fn a_cancel_of_the_wait_returns_when_the_other_sessions_processes_are_gone() {
    let shell = DynTool::declare("shell", async |_: Arguments, cx: ExecuteContext| {
        process::Command::new("sh").args(["-c", TREE_SCRIPT]).run(&cx).await?;
        Ok::<_, ToolError>(())
    });
    let desk = Desk::new(clerk().tool(shell));
    let stock = desk.open("stock").await;
    let mut events = stock.subscribe();
    let run =
        desk.open("sales").await.run(order([consult("stock", &order([json!(["shell", {}])]))]));

    let mut tree = ProcessTree::default();
    let started = async {
        loop {
            let event = events.next().await.unwrap();
            if matches!(event.kind, EventKind::CallOutput { .. })
                && tree.track(json!(event)["data"].as_str().unwrap())
            {
                return;
            }
        }
    };
    timeout(TEST_TIMEOUT, started).await.unwrap();
    run.cancel();
    assert!(run.await.unwrap().not_recalled.is_empty());
    assert_eq!(tree.alive(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_calls_back_a_message_unless_its_run_has_begun() {
    let desk = office().await;
    desk.prompt("legal", [work("busy", 30)]).await;
    let begun = tell("stock", &order([work("count", 30)]));
    desk.prompt("sales", [begun, tell("legal", "Unseen."), consult("legal", "Unseen.")]).await;
    desk.send("sales", Command::cancel()).await;
    sleep(MINUTE).await;

    assert_eq!(desk.fields("sales", "run_finished", "not_recalled").await, [json!(["stock"])]);
    desk.assert_result("sales", CallStatus::Cancelled, "never saw the message").await;
    assert_eq!(desk.endings("stock").await, ["completed"]);
    desk.prompt("legal", []).await;
    assert_eq!(desk.heard("legal").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_time_stops_the_run_that_is_waited_for() {
    let mut desk = Desk::new(clerk().max_time(HOUR));
    desk.create(&["stock"]).await;
    desk.prompt("sales", [ask("Ready?"), consult("stock", &order([ask("How many?")]))]).await;
    desk.pass(HOUR / 2).await;
    desk.send("sales", Command::result(desk.open_call("sales").await, Ok(json!("Yes.")))).await;
    desk.restart(HOUR / 2).await;
    assert_eq!(desk.endings("sales").await, ["limit"]);
    assert_eq!(desk.endings("stock").await, ["cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn the_stop_of_a_receiver_is_an_error_for_all_who_wait() {
    for ending in ["cancelled", "halted"] {
        let desk = office().await;
        desk.prompt("sales", [consult("stock", &order([halt_after(20)]))]).await;
        desk.prompt("legal", [tell("stock", "Kept."), consult("stock", "Withdrawn.")]).await;
        if ending == "cancelled" {
            desk.send("stock", Command::cancel()).await;
        }
        sleep(MINUTE).await;

        desk.assert_result("sales", CallStatus::Error, ending).await;
        desk.assert_result("legal", CallStatus::Error, "stopped before it had seen").await;
        assert_eq!(desk.endings("sales").await, ["completed"]);
        assert_eq!(desk.endings("stock").await, [ending]);
        desk.prompt("stock", []).await;
        let heard = desk.heard("stock").await;
        assert!(heard.len() == 3 && heard[1].ends_with("Kept."), "{heard:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_a_receiver_gives_an_error_to_all_who_wait() {
    for task in [ask("How many?"), work("count", 99)] {
        let desk = office().await;
        desk.prompt("sales", [consult("stock", &order([remind("Later.", HOUR), task]))]).await;
        desk.prompt("legal", [consult("stock", "Queued.")]).await;
        desk.runtime.delete(desk.id("stock").await).await.unwrap();
        desk.pass(DAY).await;

        for name in ["sales", "legal"] {
            desk.assert_result(name, CallStatus::Error, "other session").await;
            assert_eq!(desk.endings(name).await, ["completed"]);
        }
        assert_eq!(desk.runtime.count(&Default::default()).await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_a_sender_cancels_the_run_that_it_waits_for() {
    for task in [ask("How many?"), work("count", 99)] {
        let desk = office().await;
        desk.prompt("sales", [consult("stock", &order([task]))]).await;
        desk.runtime.delete(desk.id("sales").await).await.unwrap();
        assert_eq!(desk.endings("stock").await, ["cancelled"]);
        desk.pass(DAY).await;
        assert_eq!(desk.runtime.count(&Default::default()).await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_reaches_only_those_of_its_own_user() {
    let peers = DynTool::declare("peers", async |_: Arguments, cx: ExecuteContext| {
        Ok::<_, ToolError>(cx.peers().await?.join(" "))
    });
    let desk = Desk::new(clerk().tool(peers));
    desk.create(&["public"]).await;
    for (user, name) in [("ann", "sales"), ("ann", "stock"), ("bob", "stock"), ("bob", "vault")] {
        let info = SessionInfo::new().name(format!("{user}/{name}")).user(user);
        desk.runtime.save(info).await.unwrap();
    }

    desk.prompt("ann/sales", [consult("stock", "Hello."), json!(["peers", {}])]).await;
    assert_eq!(desk.results("ann/sales").await[1].1, "stock");
    let vault = desk.id("bob/vault").await.to_string();
    for to in ["vault", "bob/vault", &vault, "public", "stok", ""] {
        desk.prompt("ann/sales", [tell(to, "Hello.")]).await;
        desk.assert_result("ann/sales", CallStatus::Error, &format!("no session named {to:?}"))
            .await;
    }
    desk.prompt("public", [tell("ann/stock", "Hello."), json!(["peers", {}])]).await;
    let results = desk.results("public").await;
    assert!(results[0].0 == CallStatus::Error && !results[1].1.contains("stock"), "{results:?}");

    assert_eq!(desk.causes("ann/stock").await, ["message"]);
    for name in ["bob/stock", "bob/vault"] {
        assert!(desk.causes(name).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_message_is_an_error_for_the_model() {
    let desk = office().await;
    let huge = "x".repeat((1 << 20) + 1);
    for (call, error) in [
        (consult("sales", "Me?"), "is this session"),
        (consult("stock", " "), "empty"),
        (tell("stock", &huge), "over 1024 KiB"),
    ] {
        desk.prompt("sales", [call]).await;
        desk.assert_result("sales", CallStatus::Error, error).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_to_a_session_that_another_process_has_open_arrives_when_that_lets_go() {
    let desk = office().await;
    let other = haltable::Runtime::with_store(desk.store.clone());
    let held = other.open_named(desk.agent.clone(), "stock").await.unwrap();
    desk.prompt("sales", [consult("stock", "Hello.")]).await;
    // This sender has no run left, so only the store's index has it try again.
    desk.prompt("legal", [tell("stock", "Hello.")]).await;
    sleep(10 * MINUTE).await;
    assert!(desk.causes("stock").await.is_empty());

    held.close().await;
    sleep(2 * MINUTE).await;
    desk.assert_result("sales", CallStatus::Ok, "Seen: Hello.").await;
    assert_eq!(desk.causes("stock").await, ["message"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_message_reaches_a_session_whose_run_another_process_has_left_unfinished() {
    let desk = office().await;
    settle().await;
    let other = haltable::Runtime::with_store(desk.store.clone());
    let stock = other.open_named(desk.agent.clone(), "stock").await.unwrap();
    stock.send(Command::prompt(order([work("count", 99)]))).await.unwrap();
    other.drain(MINUTE).await;

    desk.prompt("sales", [consult("stock", "Hello.")]).await;
    sleep(2 * MINUTE).await;
    desk.assert_result("sales", CallStatus::Ok, "Seen: Hello.").await;
    assert_eq!(desk.causes("stock").await, ["prompt", "message"]);
}

#[tokio::test(start_paused = true)]
async fn closing_a_waiting_session_ends_the_wait_of_its_sub_agent_in_the_background() {
    let aide = SubAgent::new("aide", "Helps.", clerk().build().unwrap());
    let desk = Desk::new(clerk().sub_agent(aide));
    desk.create(&["stock"]).await;
    let task = order([consult("stock", &order([work("count", 99)]))]);
    desk.prompt("sales", [json!(["aide", {"task": task, "background": true}]), ask("Well?")]).await;

    timeout(MINUTE, desk.runtime.close(desk.id("sales").await)).await.unwrap();
    assert_eq!(desk.endings("stock").await, ["cancelled"]);
    assert_eq!(desk.snapshot("sales").await.questions().len(), 1);
}
