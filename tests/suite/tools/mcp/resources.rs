//! A server's resources and prompts.

use haltable::{
    Agent, CallStatus, Rule,
    model::{Role, ScriptedModel, ToolCall, Turn},
};

use super::{http_sessions::Web, sdk::every_way, *};
use crate::support::{
    PNG_BASE64, assert_has,
    probe::{batch, results_of},
};

async fn assert_the_model_can_read(client: &McpClient) {
    let read = |uri: &str| Turn::call("s_read_resource", json!({"uri": uri}));
    let model = ScriptedModel::new([
        Turn::call("s_list_resources", json!({})),
        read("notes://day/Monday"),
        read("notes://none"),
        Turn::text("Done."),
    ]);
    let (statuses, outputs) = results_of(Agent::builder(model).tools_from(&client.tools())).await;
    assert_eq!(statuses, [CallStatus::Ok, CallStatus::Ok, CallStatus::Error]);
    for part in [r#""uriTemplate":"notes://day/{day}""#, "notes://menu", "Today's food."] {
        assert_has(&outputs[0], part);
    }
    assert_eq!(outputs[1], "[notes://day/Monday]\nRain on Monday.");
    assert_has(&outputs[2], "notes://none");

    let logo = call(client, "s_read_resource", json!({"uri": "notes://logo"})).await;
    assert_eq!(logo.images[0].base64(), PNG_BASE64);
}

async fn assert_the_host_can_read(client: &McpClient) {
    let resources = client.resources().await.unwrap();
    let uris: Vec<_> = resources.iter().map(|resource| &*resource.uri).collect();
    assert_eq!(uris, ["notes://menu", "notes://logo"]);
    assert_eq!(client.resource_templates().await.unwrap()[0].uri, "notes://day/{day}");
    assert_eq!(client.read_resource("notes://menu").await.unwrap()[0].bytes, b"Soup.");

    let logo = client.read_resource("notes://logo").await.unwrap().remove(0);
    assert_eq!((logo.mime_type.as_deref(), &logo.bytes[1..4]), (Some("image/png"), &b"PNG"[..]));
}

async fn assert_prompts_work(client: &McpClient) {
    let review = client.prompts().await.unwrap().remove(0);
    assert_eq!(
        (&*review.name, review.description.as_deref()),
        ("review", Some("Reviews a branch."))
    );
    let arguments: Vec<_> = review.arguments.iter().map(|it| (&*it.name, it.required)).collect();
    assert_eq!(arguments, [("branch", true), ("focus", false)]);

    let messages = client.get_prompt("review", [("branch", "main")]).await.unwrap();
    assert_eq!(messages[0].text(), "Review main for bugs.");
    let messages = client.get_prompt("critique", [("", ""); 0]).await.unwrap();
    assert_eq!((messages[0].images().count(), messages[1].role()), (1, Role::Assistant));
    let unknown = client.get_prompt("none", [("", ""); 0]).await.unwrap_err();
    assert_has(&unknown.to_string(), "the MCP server `s` answered");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn resources_and_prompts_work_in_every_way() {
    for (client, _server) in every_way().await {
        assert_the_model_can_read(&client).await;
        assert_the_host_can_read(&client).await;
        assert_prompts_work(&client).await;
        client.close().await;
    }
}

#[tokio::test]
async fn the_model_pages_through_a_long_list() {
    let client = Web::with_resources(450).connect().await;
    assert_eq!(client.resources().await.unwrap().len(), 450);

    let mut uris = Vec::new();
    for offset in [0, 200, 400] {
        let page = call(&client, "s_list_resources", json!({"offset": offset})).await;
        let has_more = page.output.contains(&format!("give the offset {}", offset + 200));
        assert_eq!(has_more, offset < 400);
        uris.extend(page.data.as_array().unwrap().iter().map(|item| item["uri"].clone()));
    }
    assert_eq!(uris, (0..450).map(|n| format!("n:{n}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_rule_can_keep_the_model_from_some_resources() {
    let client = Web::with_resources(1).connect().await;
    let uris =
        json!([{"uri": "file:///private/a"}, {"uri": "notes://day/a"}, {"uri": "notes://b"}]);
    let model = ScriptedModel::new([batch("s_read_resource", uris), Turn::text("Done.")]);
    let deny = |pattern| Rule::deny("s_read_resource").pattern(pattern);
    let agent = Agent::builder(model).tools_from(&client.tools());
    let (statuses, outputs) =
        results_of(agent.rule(deny("file:///private/**")).rule(deny("notes://day/**"))).await;
    assert_eq!(statuses[..2], [CallStatus::Denied; 2]);
    assert_has(&outputs[2], "the MCP server `s` answered");
}

#[test]
fn a_pattern_for_uris_restricts_every_spelling_and_allows_none() {
    let cases = [
        ("file:///private/**", "file:///private/a/b", true),
        ("file:///private/**", "FILE://localhost/private/a", true),
        ("file:///private/**", "file:/public/../../%70rivate//a", true),
        ("file:///private/**", "/private/a", true),
        ("file:///private/**", "file:///private2/a", false),
        ("file:///private/**", "notes://private/a", false),
        ("file:///my%20%5Bold%5D/", "file:///my [old]/a", true),
        ("notes://menu", "notes://menu?day=1#soup", true),
        ("notes://menu", "notes://menus", false),
        ("notes://*", "notes://day/a", true),
        ("https://*.test/a/**", "https://ann@docs.test:443/../a/b", true),
        ("https://*.test/a/**", "https://docs.test/b/a", false),
    ];
    for (pattern, uri, is_denied) in cases {
        let call = ToolCall::new("read", json!({"source": uri}));
        let matches = |rule: Rule| rule.pattern(pattern).matches(&call);
        assert_eq!(matches(Rule::deny("read")), is_denied, "{pattern} {uri}");
        assert!(!matches(Rule::allow("read")), "{pattern} {uri}");
    }
}

#[tokio::test]
async fn the_tools_for_resources_pass_the_filter_and_displace_no_tool() {
    let web = Web::with_resources(1);
    let offered = async |config| names(&McpClient::connect("s", config).await.unwrap());
    assert_eq!(offered(web.config().include_tools(["echo"])).await, ["s_echo"]);
    let config = web.config().exclude_tools(["read_resource"]);
    assert_eq!(offered(config).await, ["s_echo", "s_list_resources"]);

    web.add_tool("list_resources");
    let client = web.connect().await;
    assert_has(&call(&client, "s_list_resources", json!({})).await.output, "session");
    assert_has(&call(&client, "s_mcp_list_resources", json!({})).await.output, "n:0");

    let plain = Web::new().connect().await;
    assert_eq!(names(&plain), ["s_echo"]);
    assert_eq!(
        (plain.resources().await.unwrap(), plain.prompts().await.unwrap()),
        (vec![], vec![])
    );
}
