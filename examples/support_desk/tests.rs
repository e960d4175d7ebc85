//! The desk's tests. Run them with `cargo test --example support_desk`.

use haltable::AgentSource;
use haltable::model::ScriptedModel;
use haltable::store::SessionInfo;
use haltable::testing::{CrashTest, Fault, assert_replays};
use serde_json::json;

use crate::agents::Agents;
use crate::recording::{RECORDING, refunding_model};
use crate::shop::Shop;

fn anns_ticket() -> SessionInfo {
    SessionInfo::new().user("ann").metadata(json!({"language": "English"}))
}

#[tokio::test]
async fn a_refund_goes_as_it_was_recorded() {
    let agents = Agents::new(ScriptedModel::new([]), Shop::sample());
    assert_replays(&agents.agent(anns_ticket()).await.unwrap(), RECORDING).await;
}

#[tokio::test]
async fn a_refund_survives_any_stop_or_crash() {
    CrashTest::new(
        async || Shop::sample(),
        |shop| Ok(Agents::new(refunding_model(), shop.clone())),
    )
    .session(anns_ticket())
    .prompt("Please refund order 1001.")
    .approve("refund")
    .check(async |shop, trial| {
        let is_refunded = shop.order("ann", 1001).unwrap().status == "refunded";
        let model_knows = trial.results("refund").iter().any(|result| result.is_ok());
        assert_eq!(is_refunded, model_knows);
        if matches!(trial.fault, None | Some(Fault::Crash)) {
            assert!(is_refunded);
        }
    })
    .await;
}
