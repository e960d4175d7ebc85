//! Arguments are mended where that is safe, and otherwise all their faults are named.

use haltable::{
    Agent, CallStatus, DynTool,
    model::{Part, Reply, ScriptedModel, ToolCall, Turn},
};
use serde_json::{Value, json};

use crate::support::{assert_has, probe::*};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[allow(dead_code, reason = "only the schema is used")]
struct Order {
    item: String,
    #[serde(default)]
    count: u8,
    gift: Option<bool>,
    size: Option<Size>,
    tags: Option<Vec<String>>,
    address: Option<Address>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Size {
    Small,
    Large,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[allow(dead_code, reason = "only the schema is used")]
struct Address {
    floor: i32,
}

fn check(arguments: Value) -> Result<Value, String> {
    let tool = DynTool::builder(async |_: Order| Ok(())).build().unwrap();
    tool.execution(arguments)
        .map(|execution| execution.arguments().clone())
        .map_err(|error| error.to_string())
}

#[test]
fn slips_with_one_reading_are_mended_and_no_default_is_filled_in() {
    let sent = json!({"item": "7", "gift": "true", "size": null, "tags": "[\"1\"]", "address": "{\"floor\": \"-2\"}"});
    assert_eq!(
        check(sent),
        Ok(json!({"item": "7", "gift": true, "tags": ["1"], "address": {"floor": -2}}))
    );
    assert_eq!(
        check(json!({"item": "x", "count": 3.0})).unwrap().to_string(),
        r#"{"item":"x","count":3}"#
    );
}

#[test]
fn what_would_lose_something_is_not_mended() {
    for (key, value) in [
        ("count", json!("3.5")),
        ("count", json!(300)),
        ("gift", json!("yes")),
        ("tags", json!("a")),
    ] {
        assert_has(&check(json!({"item": "x", key: value})).unwrap_err(), key);
    }
    assert_has(&check(json!({"item": null})).unwrap_err(), "`item` must be of type string");
}

#[test]
fn all_faults_come_at_once_with_their_paths_and_nearest_spellings() {
    let faults =
        check(json!({"itme": "x", "size": "lrage", "address": {"floor": "top"}})).unwrap_err();
    for part in [
        "Invalid arguments for order",
        "`item` (string) is required",
        "`itme` is not a known key. Did you mean `item`?",
        "Did you mean `large`?",
        "`address.floor` must be of type integer",
    ] {
        assert_has(&faults, part);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invented_tool_and_broken_json_go_to_the_model_and_no_text_is_no_arguments() {
    let calls = [("porbe", "{}"), ("probe", r#"{"name": "cut"#), ("probe", "")];
    let reply = calls.into_iter().fold(Reply::new(), |reply, (tool, text)| {
        reply.with_part(Part::Call(ToolCall::parse(tool, text)))
    });
    let model = ScriptedModel::new([reply.into(), Turn::text("Done.")]);
    let (statuses, texts) = results_of(Agent::builder(model).tool(probe())).await;
    assert_eq!(statuses, [CallStatus::Error, CallStatus::Error, CallStatus::Ok]);
    assert_has(&texts[0], "Did you mean `probe`? The tools are: probe.");
    assert_has(&texts[1], "not valid JSON");
}
