//! Records the ticket that `tests.rs` replays.

use haltable::Sender;
use haltable::model::{ScriptedModel, Turn};
use haltable::store::MemoryStore;
use haltable::testing::save_recording;
use serde_json::json;

use crate::desk::Desk;
use crate::shop::Shop;
use crate::steps::Result;

pub const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/support_desk/refund.json");

pub fn refunding_model() -> ScriptedModel {
    let turns = [
        Turn::call("look_up_order", json!({"order": 1001})),
        Turn::call("refund", json!({"order": 1001})),
        Turn::text("Your money is on its way."),
    ];
    ScriptedModel::by_prompt([("Please refund", turns)])
}

pub async fn record() -> Result {
    let desk = Desk::new(MemoryStore::default(), refunding_model(), Shop::sample());
    let ticket = desk.open_ticket("ann", "English").await?;
    let session = desk.session(ticket).await?;
    desk.receive("ann", ticket, "message-1", "Please refund order 1001.").await?;
    let call = desk.approvals(ticket).await?[0].call.id;
    desk.approve(Sender::new("mia").role("manager"), ticket, call).await?;

    session.idle().await;
    save_recording(&session, RECORDING).await?;

    println!("Recorded {RECORDING}.");
    desk.runtime.shutdown().await;
    Ok(())
}
