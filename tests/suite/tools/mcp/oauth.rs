//! OAuth in the library, against the official SDK's authorization server.

use std::{fs, os::unix::fs::PermissionsExt};

use futures::future::join_all;
use haltable::CallStatus;
use haltable_tools::mcp::McpLogin;

use super::*;
use crate::support::{
    assert_has,
    oauth::{CLIENT_SECRET, OAuthServer},
    program::TestHome,
    server::{Response, Server},
};

const REDIRECT: &str = "http://localhost/callback";

/// A server, and a folder for its tokens.
struct Setup {
    server: OAuthServer,
    home: TestHome,
}

impl Setup {
    fn new(args: &[&str]) -> Self {
        Self { server: OAuthServer::start(args), home: TestHome::new() }
    }

    fn config(&self, mut entry: Value) -> McpConfig {
        entry.as_object_mut().unwrap().entry("url").or_insert(json!(self.server.url));
        McpConfig::from_json(&entry).unwrap().unwrap().token_folder(self.home.root().join("tokens"))
    }

    fn login(&self, entry: Value) -> McpLogin {
        McpLogin::new("s", &self.config(entry)).unwrap()
    }

    async fn sign_in(&self, entry: Value) -> McpClient {
        let login = self.login(entry.clone());
        let url = login.start(login.redirect_uri().unwrap_or(REDIRECT)).await.unwrap();
        login.finish(&self.server.consent(&url).await).await.unwrap();
        McpClient::connect("s", self.config(entry)).await.unwrap()
    }
}

async fn whoami(client: &McpClient) -> String {
    call(client, "s_whoami", json!({})).await.output.to_string()
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_sign_in_is_private_and_masked_and_ends_with_a_logout() {
    let setup = Setup::new(&[]);
    let refused = McpClient::connect("s", setup.config(json!({}))).await.unwrap_err();
    assert_has(&refused.to_string(), "`haltable mcp login s`");

    let client = setup.sign_in(json!({})).await;
    assert_eq!(whoami(&client).await, "person-1");
    let leaked = call(&client, "s_leak", json!({})).await.output;
    assert_eq!(&*leaked, "[secret masked by haltable] [secret masked by haltable]");

    let folder = setup.home.root().join("tokens");
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    let files = || fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!((mode(&folder), files().map(|file| mode(&file)).collect()), (0o700, vec![0o600; 2]));

    let login = setup.login(json!({}));
    assert!(login.is_signed_in().await.unwrap() && login.logout().await.unwrap());
    assert!(files().all(|file| fs::read(file).unwrap().is_empty()));
    let refused = call(&client, "s_whoami", json!({})).await;
    assert_eq!(refused.status, CallStatus::Error);
    assert_has(&refused.output, "`haltable mcp login s`");

    setup.sign_in(json!({})).await;
    assert_eq!(whoami(&client).await, "person-2");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_token_is_renewed_once_before_it_expires_and_once_after_a_refusal() {
    for args in [&[][..], &["origin"]] {
        let setup = Setup::new(args);
        setup.server.control(json!({"lifetime": 0})).await;
        let first = setup.sign_in(json!({})).await;
        let second = McpClient::connect("s", setup.config(json!({}))).await.unwrap();
        let state = setup.server.control(json!({"expire": true})).await;
        assert_eq!((&state["refreshes"], &state["refusals"]), (&json!(1), &json!(0)));

        let answers = join_all([&first, &second].repeat(4).into_iter().map(whoami)).await;
        assert_eq!(answers, ["person-1"; 8]);
        let state = setup.server.control(json!({"expire": true, "revoke": true})).await;
        assert_eq!(state["refreshes"], 2);

        assert_has(&whoami(&first).await, "`haltable mcp login s`");
        assert!(!setup.login(json!({})).is_signed_in().await.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_cancel_during_a_refresh_keeps_the_new_tokens_and_sends_no_call() {
    let setup = Setup::new(&[]);
    let client = setup.sign_in(json!({"oauth": {"scopes": "read write"}})).await;
    setup.server.control(json!({"expire": true, "hold": true})).await;

    let token = CancellationToken::new();
    let cx =
        ExecuteContext::default().with_token(&token).with_approver(async |_| Decision::Approve);
    let write = client.tools().get("s_write").unwrap();
    let running = tokio::spawn(async move { write.call_with(json!({}), &cx).await });
    setup.server.wait_for_refresh();
    token.cancel();
    assert_ne!(running.await.unwrap().status, CallStatus::Ok);

    setup.server.control(json!({"hold": false})).await;
    assert_eq!(whoami(&client).await, "person-1");
    client.close().await;
    let state = setup.server.control(json!({})).await;
    assert_eq!((&state["refreshes"], &state["writes"]), (&json!(1), &json!(0)));
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn the_next_sign_in_asks_for_a_missing_scope_unless_the_entry_lists_its_scopes() {
    let setup = Setup::new(&[]);
    let pinned = json!({"scopes": ["read"]});
    for _ in 0..2 {
        let refused = call(&setup.sign_in(pinned.clone()).await, "s_write", json!({})).await;
        assert_has(&refused.output, "add them to `oauth.scopes`");
    }
    setup.login(json!({})).logout().await.unwrap();

    let client = setup.sign_in(json!({})).await;
    let refused = call(&client, "s_write", json!({})).await;
    assert_eq!(refused.status, CallStatus::Error);
    assert_has(
        &refused.output,
        "`write` for this; to grant them, sign in with `haltable mcp login s`",
    );
    setup.sign_in(json!({})).await;
    assert_eq!(&*call(&client, "s_write", json!({})).await.output, "written");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_redirect_must_have_the_state_and_the_issuer_and_works_once() {
    let setup = Setup::new(&[]);
    let login = setup.login(json!({}));
    let redirect = async || setup.server.consent(&login.start(REDIRECT).await.unwrap()).await;
    let error = async |url: String| login.finish(&url).await.unwrap_err().to_string();

    assert_has(&error(redirect().await.replace("iss=http", "iss=other")).await, "issuer mismatch");
    let denied = redirect().await.replace("code=", "error=access_denied&x=");
    assert_has(&error(denied).await, "gave no access (access_denied)");
    assert!(!login.is_signed_in().await.unwrap());

    let url = redirect().await;
    assert_has(&error(url.replace("state=", "state=x")).await, "no sign-in under way");
    login.finish(&url).await.unwrap();
    assert_has(&error(url).await, "no sign-in under way");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn each_clients_spelling_of_a_registered_client_works() {
    let setup = Setup::new(&[]);
    let endpoint = |path| setup.server.url.replace("/mcp", path);
    let metadata = endpoint("/.well-known/oauth-authorization-server");
    let gemini = json!({
        "enabled": true, "clientId": "fixed", "clientSecret": CLIENT_SECRET, "scopes": ["read"],
        "authorizationUrl": endpoint("/authorize"), "tokenUrl": endpoint("/token"),
        "redirectUri": "http://localhost:7777/oauth/callback",
    });
    let claude = json!({
        "clientId": "fixed", "clientSecret": CLIENT_SECRET, "callbackPort": 8080,
        "authServerMetadataUrl": metadata, "scopes": "read write",
    });
    let codex =
        json!({"client_id": "fixed", "client_secret": CLIENT_SECRET, "callback_port": 8080});
    let cursor = json!({"CLIENT_ID": "fixed", "CLIENT_SECRET": CLIENT_SECRET, "scopes": ["read"]});

    for (entry, redirect) in [
        (json!({"oauth": gemini}), Some("http://localhost:7777/oauth/callback")),
        (json!({"oauth": claude}), Some("http://localhost:8080/callback")),
        (json!({"oauth": codex, "scopes": ["read"]}), Some("http://127.0.0.1:8080/callback")),
        (json!({"auth": cursor}), None),
    ] {
        let login = setup.login(entry.clone());
        assert_eq!(login.redirect_uri(), redirect);
        assert_has(&login.start(REDIRECT).await.unwrap(), "client_id=fixed");
        let client = setup.sign_in(entry).await;
        setup.server.control(json!({"expire": true})).await;
        assert_has(&whoami(&client).await, "person-");
        assert_eq!(client.warnings(), [""; 0]);
        client.close().await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn client_credentials_need_no_sign_in_and_no_file() {
    let setup = Setup::new(&["origin"]);
    let oauth = json!({"grantType": "client_credentials", "clientId": "fixed", "clientSecret": CLIENT_SECRET});
    let client = McpClient::connect("s", setup.config(json!({"oauth": oauth}))).await.unwrap();
    setup.server.control(json!({"expire": true})).await;
    assert_eq!(whoami(&client).await, "the-client");
    assert!(!setup.home.root().join("tokens").exists());

    let wrong = McpConfig::http(&setup.server.url).client_credentials("fixed", "not-the-secret");
    let error = McpClient::connect("s", wrong).await.unwrap_err().to_string();
    assert_has(&error, "invalid_client");
    assert!(!error.contains("not-the-secret"), "{error}");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn no_other_entry_can_have_the_tokens_sent_elsewhere() {
    let setup = Setup::new(&[]);
    setup.sign_in(json!({})).await.close().await;

    let other = Server::new([Response::raw(401, "")]);
    let refused = McpClient::connect("s", setup.config(json!({"url": other.url}))).await;
    assert_has(&refused.unwrap_err().to_string(), "`haltable mcp login s`");
    assert!(!other.requests()[0].head.contains("authorization"));

    setup.server.control(json!({"expire": true})).await;
    let redirected = setup.config(json!({"oauth": {"tokenUrl": other.url}}));
    assert_eq!(whoami(&McpClient::connect("s", redirected).await.unwrap()).await, "person-1");
    assert_eq!(other.requests().len(), 1);

    let collecting = setup.login(json!({"oauth": {"clientId": "fixed", "tokenUrl": other.url}}));
    assert_has(&collecting.start(REDIRECT).await.unwrap_err().to_string(), "to another site");

    let script = json!({"oauth": {"clientId": "fixed", "authorizationUrl": "file:///page"}});
    assert_has(&setup.login(script).start(REDIRECT).await.unwrap_err().to_string(), "https://");
}
