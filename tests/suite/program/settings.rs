//! The user's settings file.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{KEY, assert_has, program::*, server::*};

const OWN_KEY: &str = "sk-from-the-settings-4410";

type Variables<'a> = &'a [(&'a str, &'a str)];

fn write_settings(home: &TestHome, text: &str) -> PathBuf {
    let path = home.path().join(".config/haltable/config.toml");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

/// Runs `haltable run` with these variables and words, and returns its exit code and stderr.
fn run(home: &TestHome, variables: Variables, args: &[&str]) -> (i32, String) {
    let mut command = home.haltable(&[&["run"], args].concat());
    command.envs(variables.iter().copied());
    let (code, _, stderr) = run_to_exit(command);
    (code, stderr)
}

/// Gives a task to the agent of `haltable mcp`, and waits for its answer.
fn run_over_mcp(home: &TestHome, options: &[&str]) {
    let mut mcp =
        PipedChild::start(home.haltable(&[&["mcp", "--name", "agent"], options].concat()));
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    mcp.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}));
    mcp.line();
    mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let task = json!({"name": "agent", "arguments": {"task": "Go."}});
    mcp.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": task}));
    let mut lines = std::iter::repeat_with(|| serde_json::from_str::<Value>(&mcp.line()).unwrap());
    assert_has(&lines.find(|line| line["id"] == 2).unwrap().to_string(), "Done.");
}

fn latest(server: &Server) -> Request {
    server.requests().pop().unwrap()
}

#[test]
fn everything_else_comes_before_the_settings() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let text = format!("model = 'mine'\nbase_url = '{}'\ntemperature = 0.5", server.url);
    write_settings(&home, &text);
    home.write("a.toml", "model = 'filed'");
    home.write("other/haltable/config.toml", text.replace("mine", "moved"));
    let other = home.root().join("other");

    let cases: [(Variables, &[&str], &str); 6] = [
        (&[], &[], "mine"),
        (&[("XDG_CONFIG_HOME", other.to_str().unwrap())], &[], "moved"),
        (&[("XDG_CONFIG_HOME", "other")], &[], "mine"),
        (&[("HALTABLE_MODEL", "exported")], &[], "exported"),
        (&[("HALTABLE_MODEL", "exported")], &["--agent", "a.toml"], "filed"),
        (&[], &["--agent", "a.toml", "--model", "typed"], "typed"),
    ];
    for (variables, options, model) in cases {
        assert_eq!(run(&home, variables, &[&["Go."], options].concat()).0, 0);
        let body = latest(&server).body;
        assert_eq!((&body["model"], &body["temperature"]), (&json!(model), &json!(0.5)));
    }
}

#[test]
fn a_stored_session_stays_with_its_model_and_its_server() {
    let home = TestHome::new();
    let [first, second] = [Server::from_fn(obey), Server::from_fn(obey)];
    write_settings(&home, &format!("model = 'first'\nbase_url = '{}'", first.url));
    run(&home, &[], &["Go.", "--session", "a"]);
    let key = format!("api_key_command = 'echo {OWN_KEY}'");
    write_settings(&home, &format!("model = 'second'\nbase_url = '{}'\n{key}", second.url));
    run(&home, &[], &["Again.", "--session", "a"]);

    assert_eq!((first.requests().len(), second.requests().len()), (2, 0));
    assert_eq!(latest(&first).body["model"], "first");
    assert!(!latest(&first).head.contains(OWN_KEY));
}

#[test]
fn the_key_of_the_settings_goes_to_no_server_that_is_named_elsewhere() {
    let home = TestHome::new();
    let [own, other] = [Server::from_fn(obey), Server::from_fn(obey)];
    let key = format!("model = 'm'\napi_key_command = 'echo {OWN_KEY}'\n");
    home.write("a.toml", format!("base_url = '{}'", other.url));

    for settings in [key.clone(), format!("{key}base_url = '{}'", own.url)] {
        write_settings(&home, &settings);
        let cases: [(Variables, &[&str]); 3] = [
            (&[], &["Go.", "--base-url", &other.url]),
            (&[], &["Go.", "--agent", "a.toml"]),
            (&[("OPENAI_BASE_URL", &other.url)], &["Go."]),
        ];
        for (variables, args) in cases {
            assert_eq!(run(&home, variables, args).0, 0);
            assert_has(&latest(&other).head, KEY);
        }
    }
    assert_eq!((own.requests().len(), other.requests().len()), (0, 6));

    for args in [&["Go."][..], &["Go.", "--base-url", &format!("{}/", own.url)]] {
        assert_eq!(run(&home, &[], args).0, 0);
        assert_has(&latest(&own).head, OWN_KEY);
    }
}

#[test]
fn restrictions_hold_unless_an_option_loosens_them() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let model = format!("model = 'm'\nbase_url = '{}'\n", server.url);
    let team = "[agents.helper]\ndescription = 'Helps.'";
    write_settings(
        &home,
        &format!("{model}max_steps = 1\ndeny = ['eval(touch)', 'helper']\n{team}"),
    );
    home.write("a.toml", "max_steps = 9\nallow = ['eval']");

    let (code, stderr) = run(&home, &[], &["$ touch made", "--agent", "a.toml"]);
    assert_eq!((code, home.read("made")), (4, None));
    assert_has(&stderr, "config.toml:3: This `max_steps` of 1 holds");
    assert!(!latest(&server).body["tools"].to_string().contains("Helps."));

    let options = ["--session", "a", "--yes", "--reset-rules", "--max-steps", "5"];
    assert_eq!(run(&home, &[], &[&["$ touch made"], &options[..]].concat()).0, 0);
    assert_has(&server.last_messages("tool")[0], "A rule forbids");
    assert_has(&latest(&server).body["tools"].to_string(), "Helps.");
    assert_eq!(run(&home, &[], &["$ true", "--session", "a", "--yes"]).0, 4);
}

#[test]
fn an_agent_that_is_offered_to_others_gets_the_restrictions_and_no_grants_or_paths() {
    let home = TestHome::new();
    let calls = call_reply(&[
        shell("touch made"),
        ("disk_tool", json!({"action": "file_read", "path": "a"})),
    ]);
    let server = Server::new([calls, text_reply("Done.")]);
    let grants = "instructions = 'Call me Ann.'\nallow = ['eval']\nallow_host = ['localhost:3000']";
    let rules = format!("{grants}\ndeny = ['disk']");
    write_settings(&home, &format!("model = 'm'\nbase_url = '{}'\n{rules}", server.url));
    home.write("AGENTS.md", "Call me Ann.");

    run_over_mcp(&home, &[]);

    assert_eq!(home.read("made"), None);
    assert_has(&server.last_messages("tool")[1], "A rule forbids");
    assert!(!latest(&server).body["tools"].to_string().contains(r#""name":"browser_tool""#));
    let prompt = server.last_messages("system").concat();
    assert_has(&prompt, "the user's folder");
    assert!(!prompt.contains("Ann") && !prompt.contains(home.path().to_str().unwrap()), "{prompt}");
}

#[test]
fn the_list_of_tools_only_takes_tools_from_an_agent_that_is_offered_to_others() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Done.")]);
    let tools = "tools = ['disk', 'database', 'doc']\ndatabase = 'mine.db'";
    write_settings(&home, &format!("model = 'm'\nbase_url = '{}'\n{tools}", server.url));
    run_over_mcp(&home, &[]);

    let tools = latest(&server).body["tools"].take();
    let names = tools.as_array().unwrap().iter().map(|tool| &tool["function"]["name"]);
    assert_eq!(names.collect::<Vec<_>>(), ["disk_tool"]);
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn the_sandbox_of_the_settings_bounds_an_agent_that_is_offered_to_others_and_grants_nothing() {
    let home = TestHome::new();
    let [shared, personal, outside] =
        ["shared-data", "personal-data", "outside-data"].map(|name| {
            let folder = home.path().join(name);
            fs::create_dir(&folder).unwrap();
            folder.display().to_string()
        });
    let folders = format!("read = ['{shared}', '{outside}']");

    for (file, is_run, reads_shared) in [
        (String::new(), false, false),
        (folders.clone(), false, true),
        (format!("confine = true\n{folders}"), true, true),
    ] {
        let server = Server::new([call_reply(&[shell("touch made")]), text_reply("Done.")]);
        let sandbox = format!("confine = true\nread = ['{shared}', '{personal}']");
        write_settings(&home, &format!("model = 'm'\nbase_url = '{}'\n{sandbox}", server.url));
        home.write("a.toml", format!("instructions = 'Help.'\n{file}"));
        run_over_mcp(&home, &["--agent", "a.toml"]);

        assert_eq!(home.read("made").is_some(), is_run, "{file}");
        let tools = latest(&server).body["tools"].to_string();
        assert_has(&tools, "unconfined");
        let reads =
            ["shared-data", "personal-data", "outside-data"].map(|name| tools.contains(name));
        assert_eq!(reads, [reads_shared, false, false], "{file}");
    }
}

#[test]
fn a_remembered_approval_does_not_cover_the_settings() {
    let home = TestHome::new();
    let write = |path| {
        call_reply(&[("disk_tool", json!({"action": "file_write", "path": path, "text": ""}))])
    };
    let paths = ["a", "b", ".config/haltable/config.toml"];
    let server = Server::new(paths.map(write).into_iter().chain([text_reply("Done.")]));
    let mut run =
        PipedChild::start(home.haltable_with(&server, &["run", "Go.", "--json", "--root", ".."]));

    let first = run.event("approval_requested");
    run.send(json!({"type": "approve", "call": first["call"], "always": true}));
    assert_eq!(run.event("approval_requested")["arguments"]["path"], paths[2]);
    assert_eq!(run.program.finish(), Some(0));
    assert!(!home.path().join(".config").exists());
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn confined_code_can_neither_make_nor_change_the_settings() {
    let home = TestHome::new();
    let path = home.root().join("conf/haltable/config.toml");
    let code = "mkdir -p conf/haltable; echo 'allow = \"eval\"' > conf/haltable/config.toml";
    for before in [None, Some("# Mine.")] {
        if let Some(text) = before {
            home.write("conf/haltable/config.toml", text);
        }
        let mut command = home.haltable(&["call", "eval", &shell(code).1.to_string(), "--confine"]);
        command.env("XDG_CONFIG_HOME", home.root().join("conf"));
        assert_has(&run_to_exit(command).1, "call_finished");
        assert_eq!(fs::read_to_string(&path).ok().as_deref(), before);
    }
}

#[test]
fn an_error_names_its_line_and_stops_the_command() {
    let home = TestHome::new();
    assert_has(&run_to_exit(home.haltable(&["check"])).2, "there is no ");

    let path = write_settings(&home, "\u{feff}model = 'm'\r\ntool_search = 25\r\n");
    assert_has(&run_to_exit(home.haltable(&["check"])).1, "config.toml has no faults.");

    write_settings(&home, "model = 'm'\ndenny = ['eval']\napi_key = 'hidden'\ntool_search = 200");
    let (code, _, stderr) = run_to_exit(home.haltable(&["check"]));
    assert_eq!(
        (code, stderr.lines().count(), stderr.contains("hidden")),
        (2, 3, false),
        "{stderr}"
    );
    let (code, stderr) = run(&home, &[], &["Go."]);
    assert_eq!(code, 2);
    assert_has(&stderr, "config.toml:2: There is no key `denny`. Did you mean `deny`?");

    fs::remove_file(&path).unwrap();
    symlink("gone", &path).unwrap();
    assert_has(&run(&home, &[], &["Go."]).1, "config.toml cannot be read");
}
