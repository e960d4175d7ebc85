//! A child can only tighten what its file, the options and its stored session set above it.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{assert_has, program::*, server::*};

/// A lead with a sub-agent that hands over to `leaf`, whose keys can be appended.
const TEAM: &str = "
[agents.chief]
description = 'C'
instructions = 'chief'
[agents.chief.handoffs.leaf]
description = 'L'
instructions = 'leaf'
";

/// A model that passes each prompt down [`TEAM`], whose leaf makes these calls in one reply.
fn team_model(calls: Vec<(&'static str, Value)>) -> Server {
    Server::from_fn(move |request| {
        let messages = request["messages"].as_array()?;
        let last = messages.last()?;
        Some(match messages[0]["content"].as_str()? {
            "chief" => call_reply(&[("transfer_to_leaf", json!({}))]),
            "leaf" if messages.len() == 4 => call_reply(&calls),
            "leaf" => {
                let results = messages[5..].iter().filter_map(|result| result["content"].as_str());
                text_reply(&results.collect::<Vec<_>>().join("\n"))
            }
            _ if last["role"] == "user" => call_reply(&[("chief", json!({"task": "Go."}))]),
            _ => text_reply(last["content"].as_str()?),
        })
    })
}

/// Runs a prompt, and returns the results of the leaf's calls.
fn leaf_results(home: &TestHome, server: &Server, options: &[&str]) -> String {
    let options = [&["run", "--yes", "Go."], options].concat();
    let (code, answer, stderr) = run_to_exit(home.haltable_with(server, &options));
    assert_eq!(code, 0, "{stderr}");
    answer
}

fn check(text: &str) -> (i32, String) {
    let home = TestHome::new();
    home.write("a.toml", text);
    let (code, _, stderr) = run_to_exit(home.haltable(&["check", "a.toml"]));
    (code, stderr)
}

#[test]
fn a_looser_key_at_any_depth_is_an_error_with_its_line() {
    let keys = [
        ("max_steps", "10", "11"),
        ("max_tokens", "10", "11"),
        ("max_cost", "0.5", "0.6"),
        ("max_time", "1.5", "2"),
        ("max_parallel_calls", "2", "3"),
        ("tool_timeout", "10", "11"),
        ("sandbox_memory", "64", "65"),
        ("sandbox_cpus", "0.5", "1"),
        ("sandbox_processes", "32", "33"),
        ("browser_run_bytes", "4096", "4097"),
        ("show_browser", "false", "true"),
        ("database_access", "'read-only'", "'read-write'"),
        ("allow_host", "['a.example']", "['a.example', 'b.example']"),
    ];
    let file = |top: &str, leaf: &str| {
        let tools = "tools = ['eval', 'database', 'inspect']";
        format!("prices = [1, 1]\nsandbox = 'image'\n{top}{TEAM}{tools}\n{leaf}")
    };
    let tight = keys.map(|(key, tight, _)| format!("{key} = {tight}\n")).concat();
    let loose = keys.map(|(key, _, loose)| format!("{key} = {loose}\n")).concat();
    assert_eq!(check(&file(&loose, &tight)), (0, String::new()));
    assert_eq!(check(&file(&tight, &tight)), (0, String::new()));

    let (code, stderr) = check(&file(&tight, &loose));
    assert_eq!((code, stderr.lines().count()), (2, keys.len()), "{stderr}");
    let first_line = file(&tight, "").lines().count() + 1;
    for ((error, (key, ..)), line) in stderr.lines().zip(keys).zip(first_line..) {
        assert_has(error, &format!("a.toml:{line}: This `{key}` allows more"));
    }

    assert_has(&check(&file("", "max_steps = 1001")).1, "more than the 1000");
    assert_has(&check(&file("", "sandbox_memory = 2048")).1, "more than the 1024");
}

#[test]
fn a_childs_hosts_must_lie_within_its_parents() {
    for (above, below, is_within) in [
        ("'*.a.example'", "'x.A.example:443', '*.y.a.example'", true),
        ("'a.example:80', 'a.example:443'", "'a.example'", true),
        ("'*.a.example'", "'a.example'", false),
        ("'a.example'", "'*.a.example'", false),
        ("'a.example'", "'a.example:8080'", false),
        ("'a.example:443'", "'a.example'", false),
        ("", "'a.example'", false),
        ("'*'", "'*', 'a.example', '*.b.example:443', '1.2.3.4'", true),
        ("'*'", "'*:8080'", false),
        ("'*:3000'", "'localhost:3000'", false),
        ("'*'", "'10.0.0.5:80'", false),
        ("'*.example'", "'*'", false),
    ] {
        let text = format!("allow_host = [{above}]{TEAM}tools = 'inspect'\nallow_host = [{below}]");
        assert_eq!(check(&text).0 == 0, is_within, "{above} over {below}");
    }
}

#[test]
fn a_key_that_cannot_apply_is_an_error_and_a_childs_allow_only_warns() {
    for (key, expected) in [
        ("database_access = 'read-only'", "a.toml:8: `database_access` is only for database_tool"),
        ("sandbox = 'image'", "a.toml:8: `sandbox` is only for eval_tool"),
        ("contain_halt = true", "a.toml:8: Only a sub-agent"),
        ("approval_expiry = 5", "a.toml:8: Approvals are the first agent's"),
    ] {
        let (code, stderr) = check(&format!("{TEAM}{key}"));
        assert!(code == 2 && stderr.starts_with(expected), "{stderr}");
    }

    let text = format!("{TEAM}allow = ['eval']\ntools = ['eval']");
    let warning = "a.toml:8: This `allow` has no effect";
    let (code, stderr) = check(&text);
    assert!(code == 0 && stderr.starts_with(warning), "{stderr}");

    let home = TestHome::new();
    home.write("a.toml", text);
    let server = team_model(vec![shell("touch made")]);
    let (code, _, stderr) =
        run_to_exit(home.haltable_with(&server, &["run", "--agent", "a.toml", "Go."]));
    assert_eq!((code, stderr.matches(warning).count(), home.read("made")), (0, 1, None));

    let call = ["call", "disk", "{}", "--max-steps", "1"];
    assert_has(&run_to_exit(home.haltable(&call)).2, "this command runs none");
}

#[test]
fn read_only_holds_for_a_childs_own_database_and_for_a_stored_session() {
    let home = TestHome::new();
    let database = Connection::open(home.root().join("own.db")).unwrap();
    database.execute_batch("CREATE TABLE visits (n)").unwrap();
    let keys = "tools = ['database']\ndatabase = 'own.db'\ndatabase_access = 'read-write'";
    home.write("a.toml", format!("{TEAM}{keys}"));
    home.write(
        "b.toml",
        format!("database_access = 'read-only'{TEAM}tools = ['database']\ndatabase = 'own.db'"),
    );

    let insert = json!({"statements": ["INSERT INTO visits VALUES (1)"]});
    let server = team_model(vec![("database_tool", insert)]);
    let visits_after = |options: &[&str]| -> i64 {
        leaf_results(&home, &server, &[&["--session", "s"], options].concat());
        database.query_row("SELECT count(*) FROM visits", [], |row| row.get(0)).unwrap()
    };
    assert_eq!(visits_after(&["--agent", "a.toml"]), 1);
    assert_eq!(visits_after(&["--database-access", "read-only"]), 1);
    assert_eq!(visits_after(&[]), 1);
    assert_eq!(visits_after(&["--database-access", "read-write"]), 2);
    assert_eq!(visits_after(&["--agent", "b.toml"]), 2);
}

#[test]
fn a_rule_against_listing_holds_for_finding_files() {
    let home = TestHome::new();
    home.write("a.toml", format!("{TEAM}tools = ['disk']"));
    home.write("plans.txt", "");
    let find = ("disk_tool", json!({"action": "file_find", "path": ".", "pattern": "*.txt"}));
    let server = team_model(vec![find]);
    for (rule, is_found) in [("disk:file_delete", true), ("disk:directory_list", false)] {
        let results = leaf_results(&home, &server, &["--agent", "a.toml", "--deny", rule]);
        assert_eq!(results.contains("plans.txt"), is_found, "{results}");
    }
}

#[test]
fn options_narrow_a_childs_hosts_and_timeout() {
    let home = TestHome::new();
    let hosts = "allow_host = ['*.a.example', 'b.example', 'c.example']";
    home.write("a.toml", format!("{TEAM}tools = ['inspect', 'eval']\ntool_timeout = 600\n{hosts}"));

    // No list has this host, so no browser starts, and the refusal names the hosts that are allowed.
    let inspect = ("inspect_tool", json!({"url": "https://unlisted.example/"}));
    let server = team_model(vec![inspect]);
    for (option, expected) in [
        ("x.a.example:443,b.example,d.example", "Allowed: x.a.example:443, b.example."),
        ("d.example", "Allowed: none."),
    ] {
        let options = ["--agent", "a.toml", "--allow-host", option];
        assert_has(&leaf_results(&home, &server, &options), expected);
    }
    let unlimited = leaf_results(&home, &server, &["--agent", "a.toml"]);
    assert_has(&unlimited, "Allowed: *.a.example, b.example, c.example.");

    let server = team_model(vec![shell("sleep 600")]);
    let results = leaf_results(&home, &server, &["--agent", "a.toml", "--tool-timeout", "0.2"]);
    assert_has(&results.to_lowercase(), "timed out");
}

#[test]
fn a_session_stores_its_budgets_and_the_prices_of_its_model() {
    let list = ("disk_tool", json!({"action": "directory_list", "path": "."}));
    for budget in [&["--max-steps", "2"][..], &["--max-cost", "15", "--prices", "1000000,0"]] {
        let home = TestHome::new();
        let list = list.clone();
        let server = Server::from_fn(move |_| Some(call_reply(std::slice::from_ref(&list))));
        let run = |options: &[&str]| {
            let options = [&["run", "--session", "s", "Go."], options].concat();
            run_to_exit(home.haltable_with(&server, &options))
        };

        assert_eq!(run(budget).0, 4);
        let requests = server.requests().len();
        assert_eq!((run(&[]).0, server.requests().len()), (4, 2 * requests));
        if budget.contains(&"--prices") {
            assert_has(&run(&["--model", "another"]).2, "needs prices");
        }
    }
}

#[test]
fn a_restriction_can_start_at_the_home_folder() {
    let home = TestHome::new();
    home.write("private/plan.txt", "Expand.");
    let read = ("disk_tool", json!({"action": "file_read", "path": "private/plan.txt"}));
    let server = Server::new([call_reply(&[read]), text_reply("Done.")]);
    let root = home.root();
    let rule = format!("disk(~/{}/private/**)", root.strip_prefix(home.path()).unwrap().display());

    assert_eq!(run_to_exit(home.haltable_with(&server, &["run", "--deny", &rule, "Go."])).0, 0);
    assert_has(&server.last_messages("tool")[0], "denied");
}
