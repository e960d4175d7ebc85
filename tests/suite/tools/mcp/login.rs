//! `haltable mcp login` and `logout`, and the commands that use their tokens.

use std::{fs, os::unix::fs::PermissionsExt};

use haltable::tool::IntoTool;
use haltable_tools::bash::BashTool;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{KEY, assert_has, oauth::OAuthServer, program::*};

const CONFIG: [&str; 2] = ["--mcp-config", "mcp.json"];

fn home_with(server: &OAuthServer) -> TestHome {
    let home = TestHome::new();
    home.write("mcp.json", json!({"mcpServers": {"s": {"url": server.url}}}).to_string());
    home
}

fn haltable(home: &TestHome, words: &[&str]) -> std::process::Command {
    home.haltable(&[words, &CONFIG].concat())
}

/// Signs in as a user does whose browser is on another machine.
async fn sign_in_by_pasting(home: &TestHome, server: &OAuthServer) {
    let mut login = PipedChild::start(haltable(home, &["mcp", "login", "s"]));
    let url = login.line();
    login.send("something else");
    login.send(&url);
    login.send(format!(" {}\r", server.consent(&url).await));
    assert_eq!(login.line(), "You are signed in to s.");
    assert_eq!(login.program.finish(), Some(0));
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn login_opens_the_browser_and_logout_ends_the_access() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    let whoami = || run_to_exit(haltable(&home, &["call", "s_whoami", "{}"]));
    assert_has(&whoami().2, "`haltable mcp login s`");

    let open = "import os, sys, urllib.request\nopen('seen', 'w').write(str(os.environ))\nurllib.request.urlopen(sys.argv[1])";
    home.write("browser", format!("#!/usr/bin/env python3\n{open}"));
    fs::set_permissions(home.root().join("browser"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut login = haltable(&home, &["mcp", "login", "s"]);
    login.env("BROWSER", "no-such-browser:./browser %s");
    let (code, stdout, stderr) = run_to_exit(login);
    assert_eq!(code, 0, "{stderr}");
    assert_has(&stdout, "code_challenge_method=S256");
    assert!(!home.read("seen").unwrap().contains(KEY));
    assert_has(&whoami().1, "person-1");

    let logout = || run_to_exit(home.haltable(&["mcp", "logout", &server.url])).1;
    assert_has(&logout(), "You are signed out");
    assert_has(&logout(), "You were not signed in");
    assert_has(&whoami().2, "`haltable mcp login s`");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn login_outlasts_a_stray_request_and_stops_on_ctrl_c() {
    let server = OAuthServer::start(&[]);
    let home = TestHome::new();
    home.write(
        "a.toml",
        format!("[agents.a]\ndescription = 'A.'\nmcp_servers.s.url = '{}'", server.url),
    );
    let mut login = PipedChild::start(home.haltable(&["mcp", "login", "s", "--agent", "a.toml"]));
    let stray = server.consent(&login.line()).await.replace("state=", "state=x");
    assert_eq!(server.browser.get(&stray).send().await.unwrap().status(), 404);

    login.program.signal(Signal::INT);
    assert_eq!(login.program.finish(), Some(130));
    let (code, _, stderr) = run_to_exit(home.haltable(&["mcp", "login", "t", "--agent", "a.toml"]));
    assert_eq!(code, 2);
    assert_has(&stderr, "name one of `s`");
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn a_refresh_survives_ctrl_c_and_other_processes() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    sign_in_by_pasting(&home, &server).await;

    server.control(json!({"expire": true, "hold": true})).await;
    let start = || PipedChild::start(haltable(&home, &["call", "s_whoami", "{}"]));
    let mut interrupted = start();
    server.wait_for_refresh();
    interrupted.program.signal(Signal::INT);
    let others = [start(), start()];
    // The others have been refused too, and so wait for the same refresh.
    while server.control(json!({})).await["refusals"].as_u64() < Some(3) {}
    server.control(json!({"hold": false})).await;

    assert_eq!(interrupted.program.finish(), Some(130));
    for other in others {
        assert_has(&other.line(), "person-1");
    }
    assert_eq!(server.control(json!({})).await["refreshes"], 1);
}

#[tokio::test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
async fn no_tool_reads_the_tokens_even_with_the_home_folder_as_its_root() {
    let server = OAuthServer::start(&[]);
    let home = home_with(&server);
    sign_in_by_pasting(&home, &server).await;
    let folder = ".local/state/haltable/mcp-tokens";
    let mut files =
        fs::read_dir(home.path().join(folder)).unwrap().map(|file| file.unwrap().path());
    let file = files.find(|file| fs::read_to_string(file).unwrap().contains("access-")).unwrap();
    let path = file.strip_prefix(home.path()).unwrap().to_str().unwrap();

    for (tool, arguments, expected) in [
        ("disk", json!({"action": "file_read", "path": path}), "denied"),
        ("disk", json!({"action": "search", "path": folder, "pattern": "access"}), "\"ok\""),
    ] {
        let words = ["call", tool, &arguments.to_string(), "--root", home.path().to_str().unwrap()];
        let (_, stdout, stderr) = run_to_exit(home.haltable(&words));
        assert_has(&(stderr + &stdout), expected);
        assert!(!stdout.contains("access-"), "{stdout}");
    }

    std::os::unix::fs::symlink(path, home.path().join("link")).unwrap();
    for arguments in [
        json!({"action": "file_read", "path": path}),
        json!({"action": "file_read", "path": "link"}),
        json!({"action": "search", "path": path, "pattern": "access"}),
        json!({"action": "file_move", "path": path, "destination": "notes"}),
        json!({"action": "file_write", "path": path, "text": "{}"}),
    ] {
        let root = home.path().to_str().unwrap();
        let words = ["call", "disk", &arguments.to_string(), "--root", root, "--yes"];
        let (_, stdout, stderr) = run_to_exit(home.haltable(&words));
        assert_has(&stdout, "OAuth tokens");
        assert!(!(stderr + &stdout).contains("access-"), "{stdout}");
    }

    let bash = BashTool::new().mount(home.path(), "/host").into_tool().unwrap();
    let cat = bash.call(json!({"commands": format!("cat /host/{path}")})).await;
    assert_has(&cat.output, "holds secrets");
}
