//! Declaring, describing and registering tools.

use haltable::{
    Agent, DynTool, ToolError,
    model::ScriptedModel,
    tool::{Args, Arguments, ParamType, Registry, ToolBuilder},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::support::{assert_has, probe::probe};

fn taking<A: Args>() -> ToolBuilder<A> {
    DynTool::builder(async |_: A| Ok::<_, ToolError>(()))
}

fn declared(name: &str) -> ToolBuilder<Arguments> {
    DynTool::declare(name, async |args: Arguments| Ok(args))
}

/// Fetches a page.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only the schema is used")]
struct HttpFetchArgs {
    /// Where from.
    url: String,
    follow: Option<bool>,
}

#[test]
fn a_type_gives_the_name_the_description_and_a_plain_schema() {
    #[derive(Deserialize, JsonSchema)]
    struct HTTPFetch {}

    assert_eq!(taking::<HTTPFetch>().build().unwrap().name(), "http_fetch");
    let properties = json!({"url": {"type": "string", "description": "Where from."}, "follow": {"type": "boolean"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["url"], "additionalProperties": false});
    let function =
        json!({"name": "http_fetch", "description": "Fetches a page.", "parameters": parameters});
    assert_eq!(
        taking::<HttpFetchArgs>().build().unwrap().function_definition(),
        json!({"type": "function", "function": function})
    );
}

#[test]
fn each_part_can_be_overridden() {
    let tool = taking::<HttpFetchArgs>()
        .name("get")
        .description("Gets.")
        .version("2")
        .output::<bool>()
        .build()
        .unwrap();
    assert_eq!((tool.name(), tool.description(), tool.version()), ("get", "Gets.", Some("2")));
    assert_eq!(tool.output_schema().unwrap()["type"], "boolean");
}

#[test]
fn recursive_types_and_tagged_enums_are_validated() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "op", rename_all = "snake_case")]
    #[allow(dead_code, reason = "only the schema is used")]
    enum Formula {
        Number { value: i32 },
        Sum { terms: Vec<Formula> },
    }
    let tool = taking::<Formula>().build().unwrap();
    let sum = |value| json!({"op": "sum", "terms": [{"op": "number", "value": value}]});
    assert_eq!(tool.execution(sum("1")).unwrap().arguments()["terms"][0]["value"], 1);
    assert_has(
        &tool.execution(sum("one")).unwrap_err().to_string(),
        "`terms.0.value` must be of type integer",
    );
}

#[tokio::test]
async fn a_tool_is_declared_at_run_time_by_parameters_or_by_a_schema() {
    let by_parameters =
        declared("sum").param("terms", ParamType::array(ParamType::Number), "What to add.");
    let terms = json!({"type": "array", "items": {"type": "number"}});
    let by_schema = declared("sum").parameters(
        json!({"type": "object", "properties": {"terms": terms}, "required": ["terms"]}),
    );
    for tool in [by_parameters, by_schema].map(|tool| tool.build().unwrap()) {
        assert_eq!(tool.call(json!({"terms": ["1.5", 2]})).await.data, json!({"terms": [1.5, 2]}));
        assert_has(&tool.call(json!({})).await.output, "`terms` (array) is required");
    }
}

#[test]
fn a_declaration_that_cannot_work_says_why() {
    let outside =
        json!({"type": "object", "properties": {"a": {"$ref": "file:///no/such/schema.json"}}});
    assert_has(&declared("a b").build().unwrap_err().to_string(), "needs a name");
    assert_has(&taking::<String>().build().unwrap_err().to_string(), "must take an object");
    assert_has(
        &declared("x").parameters(outside).build().unwrap_err().to_string(),
        "schema that is not valid",
    );
    assert_has(&declared("x").concurrency(0).build().unwrap_err().to_string(), "concurrency of 0");
}

#[test]
fn two_tools_of_one_name_are_both_named() {
    let registry = Registry::new();
    registry.register(probe()).unwrap();
    let in_registry = registry.register(declared("probe")).unwrap_err();
    let in_agent = Agent::builder(ScriptedModel::new([]))
        .tool(probe())
        .tool(declared("probe"))
        .build()
        .unwrap_err();
    for error in [in_registry, in_agent] {
        assert_has(&error.to_string(), "probe.rs");
        assert_has(&error.to_string(), "declaring.rs");
    }
    assert_eq!(registry.list().len(), 1);
}
