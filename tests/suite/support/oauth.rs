//! The MCP server in `tests/fixtures/mcp` that needs a sign-in.

use std::process::Command;

use reqwest::{Client, redirect::Policy};
use serde_json::Value;

use super::{
    mcp::{fixture, sdk_python},
    program::PipedChild,
};

/// The secret of the client `fixed`.
pub const CLIENT_SECRET: &str = "secret-of-the-fixed-client";

pub struct OAuthServer {
    pub url: String,
    process: PipedChild,
    pub browser: Client,
}

impl OAuthServer {
    pub fn start(args: &[&str]) -> Self {
        let mut command = Command::new(sdk_python());
        command.arg(fixture("oauth_server.py")).args(args);
        let process = PipedChild::start(command);
        let browser = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
        Self { url: process.line(), process, browser: browser.build().unwrap() }
    }

    /// Opens an authorization URL, and returns the URL that the browser is sent to.
    pub async fn consent(&self, url: &str) -> String {
        let response = self.browser.get(url).send().await.unwrap();
        assert!(response.status().is_redirection(), "{}", response.text().await.unwrap());
        response.headers()["location"].to_str().unwrap().into()
    }

    /// Changes the server's state, and returns it.
    pub async fn control(&self, change: Value) -> Value {
        let request = self.browser.post(self.url.replace("/mcp", "/control")).json(&change);
        request.send().await.unwrap().json().await.unwrap()
    }

    /// Waits until a refresh token has been used. This blocks.
    pub fn wait_for_refresh(&self) {
        assert_eq!(self.process.line(), "refreshing");
    }
}
