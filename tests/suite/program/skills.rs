//! Skills on the command line, in agent files and in `haltable check`.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{assert_has, program::*, pty::Pty, server::*};

/// Writes a skill into a folder, whose path starts at the root.
fn write_skill(home: &TestHome, folder: &str) {
    let name = folder.rsplit('/').next().unwrap();
    let text = format!(
        "---\nname: {name}\ndescription: About {name}.\nallowed-tools: eval_tool Bash\n---\nBody of {name}.\n"
    );
    home.write(&format!("{folder}/SKILL.md"), text);
}

/// A home with one skill of the project's and one of the user's.
fn home_with_skills() -> TestHome {
    let home = TestHome::new();
    write_skill(&home, ".agents/skills/project");
    write_skill(&home, "../.agents/skills/own");
    home
}

/// Returns the names of the skills that a request lists.
fn listed_in(request: &Value) -> Vec<String> {
    let tools = request["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]);
    let tool = tools.filter(|tool| tool["name"] == "skill_tool");
    let lines = tool.flat_map(|tool| tool["description"].as_str().unwrap().lines().skip(1));
    lines.map(|line| line[2..].split(':').next().unwrap().into()).collect()
}

/// Runs a prompt with a model that makes these calls in turn, and returns the model and stderr.
fn run(home: &TestHome, calls: &[(&str, Value)], options: &[&str]) -> (Server, String) {
    let replies = calls.iter().map(|call| call_reply(std::slice::from_ref(call)));
    let server = Server::new(replies.chain([text_reply("Done."), text_reply("Done.")]));
    let (code, _, stderr) =
        run_to_exit(home.haltable_with(&server, &[&["run", "Go."], options].concat()));
    assert_eq!(code, 0, "{stderr}");
    (server, stderr)
}

fn listed(home: &TestHome, options: &[&str]) -> Vec<String> {
    listed_in(&run(home, &[], options).0.requests()[0].body)
}

fn load(name: &str, path: &str) -> (&'static str, Value) {
    ("skill_tool", json!({"name": name, "path": path}))
}

#[test]
fn a_skill_is_loaded_on_demand_and_approves_nothing() {
    let home = home_with_skills();
    let (server, _) = run(&home, &[load("own", ""), shell("touch made")], &[]);

    let first = &server.requests()[0].body;
    assert_eq!(listed_in(first), ["project", "own"]);
    assert!(!first.to_string().contains("Body of"));
    assert_has(&server.last_messages("tool")[0], "Body of own.");
    assert_eq!(home.read("made"), None);
}

#[test]
fn a_skill_is_a_command_of_the_chat() {
    let home = home_with_skills();
    let server = Server::new([call_reply(&[load("own", "")]), text_reply("Done.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat"]));
    terminal.prompt_after("");
    terminal.enter("/help", "/skill:own [TEXT]");
    terminal.enter("/skill:gone", "There is no command");
    terminal.enter("/skill:own version 2", "Done.");

    let sent = "Load the skill `own` with skill_tool, and follow it.\n\nversion 2";
    assert_eq!(server.last_messages("user"), [sent]);
    assert_has(&server.last_messages("tool")[0], "Body of own.");
}

#[test]
fn the_options_choose_the_skills() {
    let home = home_with_skills();
    write_skill(&home, "more/named");
    let cases: [(&[&str], &[&str]); 7] = [
        (&["--tools", "disk"], &["project", "own"]),
        (&["--tools", "skill"], &["project", "own"]),
        (&["--tools", "none"], &[]),
        (&["--skills", "more"], &["named", "project", "own"]),
        (&["--tools", "none", "--skills", "more/named"], &["named"]),
        (&["--deny", "skill", "--skills", "more"], &[]),
        (&["--deny", "skill(pro*)"], &["own"]),
    ];
    for (options, expected) in cases {
        assert_eq!(listed(&home, options), expected, "{options:?}");
    }

    let (server, _) = run(&TestHome::new(), &[], &["--tools", "disk,skill", "--ask", "skill(a)"]);
    assert!(!server.requests()[0].body.to_string().contains("skill"));
}

#[test]
fn rules_for_reading_files_and_for_skills_hold() {
    let home = home_with_skills();
    for folder in [".agents/skills/project", "../.agents/skills/own"] {
        home.write(&format!("{folder}/private/plan.md"), "MARK");
        symlink("private/plan.md", home.root().join(folder).join("alias.md")).unwrap();
    }
    let calls = [
        load("project", ""),
        load("project", "private/plan.md"),
        load("project", "alias.md"),
        load("own", "alias.md"),
    ];
    let (server, _) = run(&home, &calls, &["--yes", "--deny", "disk(**/private/**)"]);
    let results = server.last_messages("tool");
    assert_has(&results[0], "- alias.md\n\n");
    assert!(!results.concat().contains("MARK"), "{results:?}");

    let (server, _) = run(&home, &calls[..1], &["--deny", "disk(private/**)"]);
    assert!(!server.last_messages("tool")[0].contains("plan.md"));

    let (server, _) = run(&home, &[load("own", ""), load("project", "")], &["--ask", "skill(own)"]);
    let results = server.last_messages("tool");
    assert!(!results[0].contains("Body of"));
    assert_has(&results[1], "Body of project.");
}

#[test]
fn an_agent_file_names_skills_for_each_agent_and_a_session_keeps_them() {
    let home = home_with_skills();
    write_skill(&home, "team/skills/lead");
    write_skill(&home, "../mine/helping");
    write_skill(&home, "extra");
    let file =
        "skills = ['skills']\n[agents.helper]\ndescription = 'Helps.'\nskills = '~/mine/helping'";
    home.write("team/a.toml", file);

    let options = ["--agent", "team/a.toml", "--skills", "extra", "--session", "s"];
    let (server, _) = run(&home, &[("helper", json!({"task": "Help."}))], &options);
    assert_eq!(listed_in(&server.requests()[0].body), ["extra", "lead", "project", "own"]);
    assert_eq!(listed_in(&server.requests()[1].body), ["helping"]);

    let options = ["--agent", "team/a.toml", "--deny", "skill"];
    let (server, _) = run(&home, &[("helper", json!({"task": "Help."}))], &options);
    assert_eq!(listed_in(&server.requests()[1].body), [""; 0]);

    write_skill(&home, "team/skills/new");
    let server = Server::from_fn(obey);
    let mut again = home.haltable_with(&server, &["run", "Again.", "--session", "s"]);
    again.current_dir(home.path());
    assert_eq!(run_to_exit(again).0, 0);
    assert_eq!(listed_in(&server.requests()[0].body), ["extra", "lead", "new", "project", "own"]);
}

#[test]
fn a_bad_skill_is_a_warning_with_its_line_and_check_finds_it() {
    let home = home_with_skills();
    home.write("a.toml", "tools = ['disk']");
    home.write(".agents/skills/keys/SKILL.md", "---\nname: keys\ndescription: D.\nmodel: x\n---\n");
    let (code, stdout, stderr) = run_to_exit(home.haltable(&["check"]));
    assert_eq!(code, 0, "{stderr}");
    assert_has(&stdout, "The skill `own` has no faults.");
    assert_has(&stderr, "keys/SKILL.md:4: These keys");

    home.write(".agents/skills/bad/SKILL.md", "---\nname: bad\ndescription: ''\n---\n");
    let (server, stderr) = run(&home, &[], &[]);
    assert_eq!(listed_in(&server.requests()[0].body), ["keys", "project", "own"]);
    assert_has(&stderr, "bad/SKILL.md:3: The skill is left out.");
    assert!(!stderr.contains("These keys"));

    let paths =
        ["a.toml", ".", ".agents/skills", ".agents/skills/bad", ".agents/skills/bad/SKILL.md"];
    for args in paths.map(|path| vec!["check", path]).into_iter().chain([vec!["check"]]) {
        let (code, _, stderr) = run_to_exit(home.haltable(&args));
        assert_eq!((code, stderr.matches("bad/SKILL.md:3:").count()), (2, 1), "{args:?} {stderr}");
    }

    home.write("b.toml", "tools = []\nskills = ['gone']");
    let (code, _, stderr) = run_to_exit(home.haltable(&["check", "b.toml"]));
    assert_eq!(code, 2);
    assert_has(&stderr, "b.toml:2: ");
}

#[test]
fn an_agent_that_is_offered_to_others_lacks_the_homes_skills() {
    let home = home_with_skills();
    let mut server = PipedChild::start(home.haltable(&["mcp"]));
    let client = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    server.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}));
    server.line();
    server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    server.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}));

    let tools = server.line();
    assert_has(&tools, "About project.");
    assert!(!tools.contains("About own."));
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap")]
fn confined_code_runs_a_skills_script_and_cannot_change_a_skill() {
    let home = home_with_skills();
    home.write("../.agents/skills/own/run.sh", "echo $((40+2))");
    home.write("../.agents/skills/own/.env", "MARK");
    write_skill(&home, "../.agents/skills/removed");
    write_skill(&home, "more/named");
    let own = home.path().join(".agents/skills/own");
    let code = format!(
        "sh {0}/run.sh; cat {0}/.env; mkdir .agents/skills/new
        echo changed | tee {0}/SKILL.md .agents/skills/project/SKILL.md more/named/SKILL.md",
        own.display()
    );

    // A skill that is removed during a session does not keep other code from running.
    let removed = home.path().join(".agents/skills/removed");
    let server = Server::from_fn(move |request| {
        let _ = fs::remove_dir_all(&removed);
        obey(request)
    });
    let prompt = format!("$ {code}");
    run_to_exit(home.haltable_with(&server, &["run", &prompt, "--confine", "--skills", "more"]));

    let result = &server.last_messages("tool")[0];
    assert!(result.contains("42\n") && !result.contains("MARK"), "{result}");
    for folder in ["../.agents/skills/own", ".agents/skills/project", "more/named"] {
        assert_has(&home.read(&format!("{folder}/SKILL.md")).unwrap(), "Body of");
    }
    assert!(!home.root().join(".agents/skills/new").exists());
}
