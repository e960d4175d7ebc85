//! Each user of a service signs in to an MCP server for themselves.

use super::{
    mcp::{answer, home_with_users, obey, serve},
    *,
};
use crate::support::{oauth::OAuthServer, postgres::Postgres, temporal::Temporal};

const LOGIN: &str = "/v1/mcp-servers/s/login";
const CALLBACK: &str = "/v1/mcp-servers/s/callback";

fn home_with(server: &OAuthServer) -> TestHome {
    let home = home_with_users();
    home.write("mcp.json", json!({"mcpServers": {"s": {"url": server.url}}}).to_string());
    home
}

/// Starts a sign-in, and returns the body of the request that finishes it.
async fn consent(user: &Client, server: &OAuthServer) -> Value {
    let started = user.post(LOGIN, json!({"redirect_uri": "https://app.example/done"})).await;
    let url = started.body["authorization_url"].as_str();
    json!({"url": server.consent(url.unwrap_or_else(|| panic!("{}", started.body))).await})
}

async fn sign_in(user: &Client, server: &OAuthServer) {
    let finished = user.post(CALLBACK, consent(user, server).await).await.body;
    assert_eq!(finished["signed_in"], true, "{finished}");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_users_tokens_serve_only_that_user_under_the_rules_and_outlast_a_restart() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    let mut own = PipedChild::start(home.haltable(&["mcp", "login", &server.url]));
    own.send(server.consent(&own.line()).await);
    assert_eq!(own.program.finish(), Some(0));

    let model = Server::from_fn(obey);
    let words = ["serve", "--mcp-config", "mcp.json", "--deny", "s_leak", "--deny", "s_of_others"];
    let served = serve(&home, &model, &words);
    let ann = Client::new(&served.address, &token("ann"));
    let bob = ann.of("bob");
    let status = |signed_in| json!({"name": "s", "login_required": true, "signed_in": signed_in});
    assert_eq!(ann.get("/v1/mcp-servers").await.body["servers"], json!([status(false)]));
    assert_has(&answer(&ann, "default", "s_whoami").await, "no tool");
    assert_eq!(ann.post(LOGIN, json!({})).await.refusal(), (422, "refused"));
    assert_eq!(ann.post("/v1/mcp-servers/t/login", json!({})).await.refusal(), (404, "not_found"));

    let callback = consent(&ann, &server).await;
    assert_eq!(bob.post(CALLBACK, callback.clone()).await.refusal(), (422, "refused"));
    assert_eq!(ann.post(CALLBACK, callback).await.body, status(true));
    assert_eq!(answer(&ann, "default", "s_whoami").await, "person-2");
    assert_has(&answer(&ann, "default", "s_leak").await, "rule");
    assert_has(&answer(&ann, "default", "s_write").await, &format!("`POST {LOGIN}`"));
    assert_has(&answer(&bob, "default", "s_whoami").await, "no tool");
    sign_in(&bob, &server).await;

    drop(served);
    server.control(json!({"expire": true})).await;
    let served = serve(&home, &model, &words);
    let ann = Client::new(&served.address, &token("ann"));
    assert_eq!(answer(&ann, "default", "s_whoami").await, "person-2");
    assert_eq!(Answer::to(ann.request(Method::DELETE, LOGIN)).await.body, status(false));
    assert_has(&answer(&ann, "default", "s_whoami").await, "no tool");
    assert_eq!(answer(&ann.of("bob"), "default", "s_whoami").await, "person-3");

    let other = serve(&home, &model, &[&words[..], &["--store", "other.db"]].concat());
    let namesake = Client::new(&other.address, &token("bob"));
    assert_eq!(namesake.get("/v1/mcp-servers").await.body["servers"], json!([status(false)]));
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "mcp_sdk", service = "postgres")),
    ignore = "needs PostgreSQL and the MCP SDK"
)]
async fn a_service_on_another_database_has_other_tokens() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    let (model, postgres) = (Server::from_fn(obey), Postgres::start());
    postgres.query("CREATE DATABASE postgres2").await;
    let start = |store: &str| {
        serve(&home, &model, &["serve", "--mcp-config", "mcp.json", "--store", store])
    };
    sign_in(&Client::new(&start(&postgres.url()).address, &token("ann")), &server).await;

    for (suffix, is_signed_in) in [("2", false), ("?application_name=next", true)] {
        let served = start(&(postgres.url() + suffix));
        let listed = Client::new(&served.address, &token("ann")).get("/v1/mcp-servers").await;
        assert_eq!(listed.body["servers"][0]["signed_in"], is_signed_in);
    }
}

#[tokio::test]
#[cfg_attr(
    not(all(service = "mcp_sdk", service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL, Temporal and the MCP SDK"
)]
async fn a_worker_uses_a_sign_in_that_two_frontends_have_made() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    let model = Server::from_fn(obey);
    let (postgres, temporal) = (Postgres::start(), Temporal::start());
    let store = postgres.url();
    let [first, second, _worker] = ["serve", "serve", "worker"].map(|role| {
        let cluster = ["--store", &store, "--temporal", &temporal.address];
        serve(&home, &model, &[&[role, "--mcp-config", "mcp.json"], &cluster[..]].concat())
    });

    let callback = consent(&Client::new(&first.address, &token("ann")), &server).await;
    let ann = Client::new(&second.address, &token("ann"));
    assert_eq!(ann.post(CALLBACK, callback).await.status, 200);
    assert_eq!(answer(&ann, "default", "s_whoami").await, "person-1");
}
