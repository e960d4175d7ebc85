//! Signing in to MCP servers from the console.

use super::*;
use crate::support::oauth::OAuthServer;

#[tokio::test]
#[cfg_attr(
    not(all(service = "chromium", service = "mcp_sdk")),
    ignore = "needs Chromium and the MCP SDK"
)]
async fn a_person_is_led_to_sign_in_to_a_server_and_signs_out() {
    let (home, server) = (TestHome::new(), OAuthServer::start(&[]));
    home.write("users.toml", format!("[users.ann]\ntoken = '{}'", token("ann")));
    home.write("mcp.json", json!({"mcpServers": {"tracker": {"url": server.url}}}).to_string());
    let model = Server::new([text_reply("Done.")]);
    let words = ["serve", "--users", "users.toml", "--mcp-config", "mcp.json"];
    let served = Served::start(home.haltable_with(&model, &words));

    let console = format!("http://{}/#token={}", served.address, token("ann"));
    let policy = Policy::builder().timeout(TEST_TIMEOUT);
    let [own, provider] = [&console, &server.url].map(|url| url.split('/').nth(2).unwrap());
    let mut ann = Visitor(Chromium::new().tab(&policy.allow(own).allow(provider).build().unwrap()));
    ann.0.visit(&console).await.unwrap();

    ann.sees("Sign in to use the tools of tracker.").await;
    ann.click(".banner a").await;
    ann.click(".log-in").await;
    ann.click(".log-out").await;
    ann.sees("Sign in to use its tools.").await;
    let place = ann.0.read(&Query::Place).await.unwrap().url;
    assert_eq!(place, format!("http://{}/#/mcp-servers", served.address));
}
