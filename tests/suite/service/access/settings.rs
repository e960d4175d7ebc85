//! The service does not start with any of its settings in a user's folder.

use std::os::unix::fs::symlink;

use super::*;

const IN_ANNS_FOLDER: &str = "is in the folder of `ann`";

fn home_with(folders: [&str; 2]) -> TestHome {
    let home = TestHome::new();
    let users = ["ann", "bob"].into_iter().zip(folders).map(|(name, folder)| {
        format!("[users.{name}]\ntoken = '{}'\nfolder = '{folder}'\n", token(name))
    });
    home.write("users.toml", users.collect::<String>());
    home
}

fn command(home: &TestHome, words: &[&str]) -> Command {
    let mut command = home.haltable(words);
    command.args(["--model", "m", "--tools", "disk", "--users", "users.toml"]);
    command
}

/// Why it exits with 2. It is given no address to listen on, so that it exits in any case.
fn refusal(mut command: Command) -> String {
    command.args(["--listen", "no-port"]);
    let (code, _, stderr) = run_to_exit(command);
    assert_eq!(code, 2, "{stderr}");
    stderr
}

#[test]
fn no_option_may_name_a_file_there() {
    let home = home_with(["ann", "bob"]);
    home.write("ann/agents/main.toml", "");
    home.write("ann/any.json", json!({"type": "object", "mcpServers": {}}).to_string());
    let clerk = "description = 'Files.'\ntools = ['database']\ndatabase = 'ann/shop.db'";
    home.write("database.toml", format!("[agents.clerk]\n{clerk}"));
    let url = "postgres:///db?host=/nowhere&sslmode=verify-ca&sslrootcert=ann%2Fca.pem";
    for (option, value, path) in [
        ("--agent", "ann/agents/main.toml", "ann/agents/main.toml"),
        ("--agents", "ann/agents", "ann/agents"),
        ("--mcp-config", "ann/any.json", "ann/any.json"),
        ("--instructions", "ann/any.json", "ann/any.json"),
        ("--output-schema", "ann/any.json", "ann/any.json"),
        ("--extract-schema", "ann/any.json", "ann/any.json"),
        ("--chromium", "ann/chromium", "ann/chromium"),
        ("--store", "ann/new/all.db", "ann/new/all.db"),
        ("--store", url, "ann/ca.pem"),
        ("--database", "ann/shop.db", "ann/shop.db"),
        ("--agent", "database.toml", "ann/shop.db"),
    ] {
        let refusal = refusal(command(&home, &["serve", option, value]));
        assert_has(&refusal, &format!("{path} {IN_ANNS_FOLDER}"));
    }
    assert!(!home.root().join("ann/new").exists());

    let cluster = ["--store", "postgres:///db?host=/nowhere", "--temporal", "unused"];
    let worker = [&["worker", "--instructions", "ann/any.json"], &cluster[..]].concat();
    assert_has(&refusal(command(&home, &worker)), IN_ANNS_FOLDER);
}

#[test]
fn no_variable_may_name_a_file_there() {
    let home = home_with(["ann", "bob"]);
    for name in ["SSL_CERT_FILE", "HALTABLE_CHROMIUM", "PATH", "XDG_STATE_HOME"] {
        let mut command = command(&home, &["serve"]);
        command.env(name, home.root().join("ann/any"));
        assert_has(&refusal(command), IN_ANNS_FOLDER);
    }
}

#[test]
fn no_mcp_server_may_come_from_there_and_none_is_started() {
    let home = home_with(["ann", "bob"]);
    let ran = home.root().join("ran");
    home.write("ann/server.sh", format!("touch {}", ran.display()));
    for entry in [
        json!({"command": "ann/server.sh"}),
        json!({"command": "sh", "args": ["ann/server.sh"]}),
        json!({"command": "sh", "args": ["-c", "sh ann/server.sh"], "shared": true}),
        json!({"command": "sh", "args": ["server.sh"], "cwd": "ann"}),
        json!({"command": "true", "args": ["--config=ann/not-yet.json"]}),
        json!({"command": "true", "env": {"PYTHONPATH": "/usr/lib:ann/lib"}}),
        json!({"command": "true", "envFile": "${workspaceFolder}/ann/not-yet.env"}),
    ] {
        home.write("mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
        let refusal = refusal(command(&home, &["serve", "--mcp-config", "mcp.json"]));
        assert_has(&refusal, IN_ANNS_FOLDER);
        assert_has(&refusal, "the MCP server `s`");
    }
    assert!(!ran.exists());
}

#[test]
fn no_link_hides_it() {
    let home = home_with(["home", "bob"]);
    home.write("real/inside.md", "Be brief.");
    home.write("outside/rules.md", "Be brief.");
    for (target, link) in [
        ("real", "home"),
        ("real/inside.md", "into.md"),
        ("../outside", "real/out"),
        ("real/out/rules.md", "through.md"),
        ("real/not-yet.db", "dangling.db"),
        ("real/log", "all.db-wal"),
    ] {
        symlink(target, home.root().join(link)).unwrap();
    }
    for (option, path) in [
        ("--instructions", "real/inside.md"),
        ("--instructions", "into.md"),
        ("--instructions", "home/out/rules.md"),
        ("--instructions", "through.md"),
        ("--store", "dangling.db"),
        ("--store", "all.db"),
    ] {
        assert_has(&refusal(command(&home, &["serve", option, path])), IN_ANNS_FOLDER);
    }
    drop(Served::start(command(&home, &["serve", "--instructions", "bob/../outside/rules.md"])));
}

#[test]
fn users_may_share_a_folder_but_not_nest_theirs() {
    let home = home_with(["team", "team/bob"]);
    let nested = refusal(command(&home, &["serve"]));
    assert_has(&nested, &format!("the folder of `bob` {IN_ANNS_FOLDER}"));
    let home = home_with(["team", "team"]);
    drop(Served::start(command(&home, &["serve"])));
}
