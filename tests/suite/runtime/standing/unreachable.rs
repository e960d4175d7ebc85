//! Messages whose receiver is full, has no agent, is in another process, or is only a copy.

use std::{future::ready, time::Duration};

use haltable::{BuildError, CallStatus, Command, Runtime, store::SessionInfo};
use serde_json::json;
use tokio::time::sleep;

use super::desk::*;
use crate::support::assert_has;

async fn office() -> Desk {
    let desk = Desk::new(clerk());
    desk.create(&["sales", "stock", "legal"]).await;
    desk
}

/// An office in which `stock` waits for its user, with a full inbox.
async fn office_with_backlog() -> Desk {
    let desk = office().await;
    desk.prompt("stock", [ask("Ready?")]).await;
    let stock = desk.open("stock").await;
    for number in 0..1024 {
        stock.send(Command::event("mail", json!(number))).await.unwrap();
    }
    desk
}

async fn answer(desk: &Desk, name: &str) {
    desk.send(name, Command::result(desk.open_call(name).await, Ok(json!("Yes.")))).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_inbox_delays_a_message_and_refuses_a_wait() {
    let desk = office_with_backlog().await;
    desk.prompt("legal", [consult("stock", "Alone.")]).await;
    desk.prompt("sales", [tell("stock", "Refund order 7."), consult("stock", "Behind.")]).await;
    sleep(10 * MINUTE).await;
    for name in ["legal", "sales"] {
        desk.assert_result(name, CallStatus::Error, "inbox is full").await;
    }

    answer(&desk, "stock").await;
    sleep(2 * MINUTE).await;
    let messages = desk.fields("stock", "message_received", "text").await;
    assert_eq!(messages, ["Refund order 7."]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_the_end_of_the_run_names_the_addressee() {
    let desk = office_with_backlog().await;
    desk.prompt("sales", [tell("stock", "Hello.")]).await;
    desk.runtime.delete(desk.id("stock").await).await.unwrap();
    sleep(2 * MINUTE).await;
    desk.prompt("sales", []).await;
    assert_has(&desk.heard("sales").await.concat(), r#"your message to "stock""#);
}

/// Starts a new runtime, which has no agent for `stock`.
async fn restart_without_stock(desk: &mut Desk) {
    desk.runtime.drain(Duration::ZERO).await;
    desk.runtime = Runtime::with_store(desk.store.clone()).clock(desk.clock.clone());
    let agent = desk.agent.clone();
    let source = move |info: SessionInfo| {
        let is_gone = info.name.as_deref() == Some("stock");
        ready(if is_gone { Err(BuildError::new("its file is gone")) } else { Ok(agent.clone()) })
    };
    desk.runtime.wake_sessions(source).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_an_idle_session_with_no_agent_ends_and_other_messages_stay() {
    let mut desk = office().await;
    restart_without_stock(&mut desk).await;
    desk.prompt("sales", [tell("stock", "Kept."), consult("stock", "Hello.")]).await;
    sleep(Duration::from_secs(20)).await;
    assert!(desk.endings("sales").await.is_empty());
    sleep(MINUTE).await;
    desk.assert_result("sales", CallStatus::Error, "its file is gone").await;

    desk.restart(DAY).await;
    assert_eq!(desk.fields("stock", "run_finished", "text").await, ["Seen: Kept."]);
}

#[tokio::test(start_paused = true)]
async fn the_waits_for_an_unfinished_session_with_no_agent_end_and_its_run_is_kept() {
    let mut desk = office().await;
    desk.prompt("sales", [consult("stock", &order([ask("How many?")]))]).await;
    restart_without_stock(&mut desk).await;
    sleep(MINUTE).await;
    desk.assert_result("sales", CallStatus::Error, "may have had effects").await;

    sleep(10 * MINUTE).await;
    desk.prompt("legal", [consult("stock", "Hello.")]).await;
    sleep(MINUTE).await;
    desk.assert_result("legal", CallStatus::Error, "its file is gone").await;

    desk.restart(DAY).await;
    answer(&desk, "stock").await;
    assert_eq!(desk.endings("stock").await.last().unwrap(), "completed");
}

#[tokio::test(start_paused = true)]
async fn the_outbox_of_a_session_with_no_agent_is_delivered() {
    let mut desk = office().await;
    let other = Runtime::with_store(desk.store.clone());
    let held = other.open_named(desk.agent.clone(), "legal").await.unwrap();
    desk.prompt("stock", [tell("legal", "Hello.")]).await;
    restart_without_stock(&mut desk).await;
    held.close().await;
    sleep(MINUTE).await;
    assert_eq!(desk.causes("legal").await, ["message"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_names_the_session_that_it_cannot_reach_and_can_be_repeated() {
    let desk = office().await;
    desk.prompt("sales", [consult("stock", &order([ask("How many?")]))]).await;
    let other = Runtime::with_store(desk.store.clone());
    let held = other.open_named(desk.agent.clone(), "sales").await.unwrap();

    let stock = desk.id("stock").await;
    let error = desk.runtime.delete(stock).await.unwrap_err().to_string();
    for words in ["has been stopped", "`sales`", "another process", "repeat the delete"] {
        assert_has(&error, words);
    }

    held.close().await;
    desk.runtime.delete(stock).await.unwrap();
    settle().await;
    desk.assert_result("sales", CallStatus::Error, "other session").await;
    assert!(desk.runtime.find("stock").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_copy_neither_waits_nor_recalls_nor_answers_for_its_original() {
    let desk = office().await;
    desk.prompt("sales", [consult("stock", &order([ask("How many?")]))]).await;
    desk.prompt("legal", [consult("stock", "Queued.")]).await;

    for name in ["sales", "stock"] {
        let copy = desk.runtime.restore(desk.snapshot(name).await, None).await.unwrap();
        desk.runtime.delete(copy).await.unwrap();
    }
    desk.runtime.restore(desk.snapshot("sales").await, Some("copy")).await.unwrap();
    sleep(MINUTE).await;
    desk.assert_result("copy", CallStatus::Error, "the answer goes to its original").await;

    answer(&desk, "stock").await;
    desk.assert_result("sales", CallStatus::Ok, "Yes.").await;
    desk.assert_result("legal", CallStatus::Ok, "Seen: Queued.").await;
}
