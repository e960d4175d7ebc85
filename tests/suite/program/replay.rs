//! `haltable replay`, on sessions that the command has recorded.

use std::{fs, process::Command};

use haltable::{
    Runtime,
    store::{Snapshot, SqliteStore},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    assert_has, fixtures, mcp, postgres::Postgres, program::*, project::tree, server::*,
};

const SAME: &str = "Nothing differs.\n";

/// The machine on which sessions are recorded.
struct Desk {
    home: TestHome,
}

impl Desk {
    fn new() -> Self {
        Self { home: TestHome::new() }
    }

    /// Runs a prompt in the session `work`. The model makes these calls one by one, and then answers.
    fn run(&self, options: &[&str], calls: &[(&str, Value)]) -> i32 {
        self.run_in("work", options, calls)
    }

    fn run_in(&self, session: &str, options: &[&str], calls: &[(&str, Value)]) -> i32 {
        let replies = calls.iter().map(|call| call_reply(std::slice::from_ref(call)));
        let server = Server::new(replies.chain([text_reply("Done.")]).collect::<Vec<_>>());
        let args = [&["run", "--session", session, "Go."], options].concat();
        run_to_exit(self.home.haltable_with(&server, &args)).0
    }

    fn command(&self, args: &[&str]) -> (i32, String, String) {
        run_to_exit(self.home.haltable(args))
    }

    fn export(&self) -> String {
        self.command(&["sessions", "export", "work"]).1
    }

    /// Takes the export of `work` to another machine. Nothing of this one remains.
    fn ship(self) -> Elsewhere {
        Elsewhere::with(self.export())
    }
}

/// A machine that has nothing but an export, and neither a model nor a key.
struct Elsewhere {
    home: TestHome,
}

impl Elsewhere {
    fn with(export: impl AsRef<[u8]>) -> Self {
        let home = TestHome::new();
        home.write("work.json", export);
        Self { home }
    }

    /// Replays the export, and checks that this leaves every file as it was.
    fn replay(&self, options: &[&str]) -> (i32, String, String) {
        let mut command = self.home.haltable(&[&["replay", "work.json"], options].concat());
        command.env_remove("OPENAI_API_KEY");
        let before = tree(self.home.path());
        let printed = run_to_exit(command);
        assert_eq!(tree(self.home.path()), before);
        printed
    }

    #[track_caller]
    fn assert_same(&self, options: &[&str]) {
        assert_eq!(self.replay(options), (0, SAME.into(), String::new()));
    }

    #[track_caller]
    fn assert_differs(&self, options: &[&str], part: &str) -> String {
        let (code, stdout, stderr) = self.replay(options);
        assert_eq!((code, &*stderr), (1, ""), "{stdout}");
        assert_has(&stdout, part);
        stdout
    }

    #[track_caller]
    fn assert_refused(&self, options: &[&str], part: &str) {
        let (code, stdout, stderr) = self.replay(options);
        assert_eq!((code, &*stdout), (2, ""), "{stderr}");
        assert_has(&stderr, part);
    }
}

fn read(path: &str) -> (&'static str, Value) {
    ("disk_tool", json!({"action": "file_read", "path": path}))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn rules_budgets_and_tools_are_tried_on_an_export_whose_root_is_gone() {
    let desk = Desk::new();
    desk.home.write("private/plan.txt", "Expand.");
    let private =
        format!("disk({}/private/**)", desk.home.root().canonicalize().unwrap().display());
    assert_eq!(desk.run(&["--yes"], &[shell("touch made"), read("private/plan.txt")]), 0);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_same(&["--deny", "eval(rm)", "--deny", "disk(src/**)", "--max-steps", "3"]);
    ci.assert_differs(&["--deny", "eval:shell"], "eval_tool was ok, and is now denied");
    ci.assert_differs(&["--halt-on", "disk(private/**)"], "disk_tool was ok, and is now halted");
    ci.assert_differs(&["--deny", &private], "disk_tool was ok, and is now denied");
    ci.assert_differs(&["--ask", "eval"], "is now waiting for approval");
    ci.assert_differs(&["--max-steps", "2"], "a limit now stops it");
    ci.assert_differs(&["--tools", "disk"], "eval_tool was offered, and is now missing");
    ci.assert_differs(&["--tools", "disk,eval,bash"], "bash_tool is now offered");
    ci.assert_same(&["--tools", "disk,eval,bash", "--ignore", "request"]);
}

#[test]
fn a_session_replays_with_its_own_rules_and_they_can_be_dropped() {
    let desk = Desk::new();
    let rules = ["--allow", "eval(true)", "--deny", "eval(rm)"];
    assert_eq!(desk.run(&rules, &[shell("rm x"), shell("true"), shell("false")]), 5);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_differs(&["--allow", "eval(false)"], "was waiting for approval, and is now allowed");
    ci.assert_differs(&["--reset-rules"], "was denied, and is now waiting");
    ci.assert_differs(&["--reset-rules", "--deny", "eval(rm)"], "was ok, and is now waiting");
}

#[test]
fn settings_that_changed_during_a_session_are_named_and_are_no_difference() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--yes", "--max-steps", "1"], &[shell("echo first")]), 4);
    let later = ["--yes", "--max-steps", "9", "--deny", "eval(echo)"];
    assert_eq!(desk.run(&later, &[shell("echo second"), shell("true")]), 0);
    let ci = desk.ship();

    let (code, stdout, _) = ci.replay(&[]);
    assert_eq!(code, 0);
    assert_has(&stdout, "except in runs from before the session's settings last changed");
    ci.assert_differs(&["--deny", "eval(true)"], r#""code":"true""#);
}

#[test]
fn a_change_to_the_users_settings_is_found() {
    const CONFIG: &str = "../.config/haltable/config.toml";
    let (desk, old) = (Desk::new(), "instructions = 'One.'\nallow = ['eval']");
    desk.home.write(CONFIG, old);
    assert_eq!(desk.run(&[], &[read("plan.txt"), shell("true")]), 0);
    assert_eq!(desk.run(&["--max-steps", "77"], &[]), 0);
    let ci = desk.ship();

    ci.home.write(CONFIG, old);
    ci.assert_same(&[]);
    for (config, found) in [
        (old.replace("One", "Two"), "\n+Two."),
        (format!("{old}\nask = ['disk']"), "disk_tool was an error, and is now waiting"),
        (format!("{old}\ndeny = ['disk']"), "disk_tool was an error, and is now denied"),
        (format!("{old}\n[agents.helper]\ndescription = 'Helps.'"), "is now offered too"),
    ] {
        ci.home.write(CONFIG, config);
        ci.assert_differs(&[], found);
    }
}

#[test]
fn a_rule_that_the_users_settings_have_lost_is_found() {
    let desk = Desk::new();
    desk.home.write("../.config/haltable/config.toml", "allow = ['eval']");
    assert_eq!(desk.run(&[], &[shell("true")]), 0);
    desk.ship().assert_differs(&[], "eval_tool was ok, and is now waiting");
}

#[test]
fn a_tool_choice_is_compared_once_it_is_given() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--tool-choice", "none"], &[]), 0);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_same(&["--tool-choice", "none"]);
    ci.assert_differs(&["--tool-choice", "auto"], "The tool choice has changed.");
}

#[test]
fn a_limit_on_cost_is_tried_on_replies_that_had_no_cost() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--yes"], &[shell("true")]), 0);
    let ci = desk.ship();

    ci.assert_same(&["--max-cost", "1000", "--prices", "3,15"]);
    ci.assert_differs(&["--max-cost", "0.000001", "--prices", "3,15"], "a limit now stops it");
    let (code, stdout, _) = ci.replay(&["--max-cost", "0.000001", "--model", "gpt-4o"]);
    assert_eq!(code, 1, "{stdout}");
    assert_eq!(ci.replay(&["--max-cost", "1000"]).0, 2);
}

#[test]
fn a_secret_in_the_instructions_is_no_difference_where_it_is_not_known() {
    let (desk, prompt) =
        (Desk::new(), "Be brief.\n- sk-0123456789abcdef\n- https://example.com/docs");
    desk.home.write("prompt.txt", prompt);
    let server = Server::new([text_reply("Done.")]);
    let args = ["run", "--session", "work", "--instructions", "prompt.txt", "Go."];
    let mut run = desk.home.haltable_with(&server, &args);
    run.env("SHOP_API_KEY", "sk-0123456789abcdef");
    assert_eq!(run_to_exit(run).0, 0);
    let ci = desk.ship();

    ci.home.write("prompt.txt", prompt);
    ci.assert_same(&["--instructions", "prompt.txt"]);
    ci.home.write("prompt.txt", prompt.replace("brief", "kind"));
    assert!(!ci.assert_differs(&["--instructions", "prompt.txt"], "+Be kind.").contains("sk-"));
}

#[test]
fn new_instructions_keep_the_projects_and_a_root_brings_todays() {
    let desk = Desk::new();
    desk.home.write("AGENTS.md", "Use tabs.\n\nRun the tests.");
    assert_eq!(desk.run(&[], &[]), 0);
    let ci = desk.ship();
    ci.home.write("AGENTS.md", "Use spaces.\n\nRun the tests.");
    ci.home.write("prompt.txt", "Be formal.");

    ci.assert_same(&[]);
    let diff = ci.assert_differs(&["--instructions", "prompt.txt"], "\n+Be formal.");
    assert_has(&diff, "\n Use tabs.");
    ci.assert_differs(&["--root", "."], "\n-Use tabs.\n+Use spaces.");
    ci.home.write("AGENTS.md", "Use tabs.\n\nRun the tests.");
    ci.assert_same(&["--root", "."]);
}

const TEAM: &str = r#"
    instructions = "You lead."
    tools = []
    [agents.helper]
    description = "Runs commands."
    instructions = "You help."
    tools = ["eval"]
"#;

#[test]
fn a_team_is_replayed_with_the_file_that_it_had_or_with_an_edited_one() {
    let desk = Desk::new();
    desk.home.write("team.toml", TEAM);
    let replies = [
        call_reply(&[("helper", json!({"task": "Look."}))]),
        call_reply(&[shell("ls")]),
        text_reply("Seen."),
        text_reply("Done."),
    ];
    let run = ["run", "--yes", "--session", "work", "--agent", "team.toml", "Go."];
    assert_eq!(run_to_exit(desk.home.haltable_with(&Server::new(replies), &run)).0, 0);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_differs(&["--deny", "eval"], "sub-agent: helper");
    ci.home.write("team.toml", TEAM);
    ci.assert_same(&["--agent", "team.toml"]);
    ci.home.write("team.toml", TEAM.replace("You help.", "You serve."));
    ci.assert_differs(&["--agent", "team.toml"], "\n-You help.\n+You serve.");
    ci.home.write("team.toml", &TEAM[..TEAM.find("[agents").unwrap()]);
    ci.assert_differs(&["--agent", "team.toml"], "helper was offered, and is now missing");
    ci.home.write("agents/renamed.toml", TEAM);
    ci.assert_refused(&["--agents", "agents"], "no file for its agent `team`");
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn rules_are_tried_on_mcp_tools_and_no_server_is_started() {
    let logs = TestHome::new();
    let script = format!(
        "echo started >> {}/starts; exec python3 {} \"$0\"",
        logs.root().display(),
        mcp::fixture("raw_server.py").display()
    );
    let schema = json!({"type": "object", "properties": {"bytes": {"type": "integer"}}});
    let tools = json!([
        {"name": "pid", "annotations": {"readOnlyHint": true}},
        {"name": "huge", "inputSchema": schema},
    ]);
    let args = json!(["-c", script, tools.to_string()]);
    let config = json!({"mcpServers": {"shop": {"command": "sh", "args": args}}});
    let calls = [
        ("shop_pid", json!({})),
        ("shop_huge", json!({"bytes": "many"})),
        ("shop_huge", json!({"bytes": "3"})),
    ];

    for source in [["--mcp-config", "servers.json"], ["--agent", "shop.toml"]] {
        let desk = Desk::new();
        desk.home.write("servers.json", config.to_string());
        desk.home.write("shop.toml", format!("[mcp_servers.shop]\ncommand = 'sh'\nargs = {args}"));
        assert_eq!(desk.run(&[source[0], source[1], "--allow", "shop_huge"], &calls), 0);
        let starts = logs.read("starts").unwrap();
        let ci = desk.ship();

        ci.assert_same(&[]);
        ci.assert_same(&["--deny", "shop_refund"]);
        ci.assert_differs(&["--deny", "shop"], "shop_pid was ok, and is now denied");
        ci.assert_differs(&["--ask", "shop_huge"], "shop_huge was ok, and is now waiting");
        ci.assert_refused(&["--deny", "shpo"], "`shpo`");
        assert_eq!(logs.read("starts").unwrap(), starts);
    }
}

#[test]
fn the_commands_and_places_that_an_export_names_are_left_alone() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--yes"], &[shell("touch made")]), 0);
    let ci = Elsewhere::with("");
    let here = ci.home.root();
    let mut export: Value = desk.export().parse().unwrap();
    let settings = &mut export["info"]["metadata"]["haltable"];
    let text =
        "api_key_command = 'touch key'\n[mcp_servers.s]\ncommand = 'touch'\nargs = ['server']";
    settings["agent"] = json!({"name": "theirs.toml", "text": text});
    settings["root"] = json!(ci.home.path());
    settings["settings"]["database"] = json!(here.join("new.db"));
    settings["settings"]["mcp_config"] = json!([here.join("no-such.json")]);
    settings["settings"]["allow_host"] = json!(["example.com"]);
    ci.home.write("work.json", export.to_string());

    ci.assert_same(&[]);
    ci.assert_differs(&["--confine"], "eval_tool");
    ci.assert_differs(&["--deny", "eval", "--sandbox", "no-such-image"], "is now denied");
}

#[test]
fn a_database_and_skills_need_not_exist_any_more() {
    let desk = Desk::new();
    desk.home.write("shop.db", "");
    let skill = |text| format!("---\nname: greet\ndescription: {text}\n---\nSay hello.");
    desk.home.write(".agents/skills/greet/SKILL.md", skill("Greets."));
    let calls = [
        ("skill_tool", json!({"name": "greet"})),
        ("database_tool", json!({"statements": ["SELECT 1"]})),
    ];
    assert_eq!(desk.run(&["--yes", "--database", "shop.db"], &calls), 0);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_differs(&["--deny", "skill(greet)"], "skill_tool was ok, and is now denied");
    ci.assert_differs(&["--deny", "database"], "database_tool was ok, and is now denied");
    ci.home.write(".agents/skills/greet/SKILL.md", skill("Greets."));
    ci.assert_same(&["--root", "."]);
    ci.home.write(".agents/skills/greet/SKILL.md", skill("Waves."));
    ci.assert_differs(&["--root", "."], "Waves.");

    // An import drops the database from the settings.
    assert_eq!(run_to_exit(ci.home.haltable(&["sessions", "import", "work.json"])).0, 0);
    assert_eq!(run_to_exit(ci.home.haltable(&["replay", "--session", "work"])).1, SAME);
}

#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap")]
fn confined_code_is_replayed_as_confined() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--confine"], &[shell("touch made")]), 0);
    let ci = desk.ship();

    ci.assert_same(&[]);
    ci.assert_differs(&["--confine=false", "--ignore", "request"], "was ok, and is now waiting");
}

#[test]
fn an_export_reads_alike_however_it_was_saved() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--yes"], &[shell("echo grüß")]), 0);
    let export = desk.export();
    let pretty = format!("\u{feff}{:#}\n", export.parse::<Value>().unwrap()).replace('\n', "\r\n");
    let utf16: Vec<u8> = pretty.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for bytes in [pretty.as_bytes(), &utf16] {
        Elsewhere::with(bytes).assert_differs(&["--deny", "eval"], "echo grüß");
    }
    Elsewhere::with(&utf16[2..]).assert_refused(&[], "save it as UTF-8");
    Elsewhere::with(&export[..200]).assert_refused(&[], "no whole export");
    let store = fs::read(fixtures::fixture("store-1.db")).unwrap();
    Elsewhere::with(store).assert_refused(&[], "pass it as --store");
}

#[test]
fn bad_options_are_refused() {
    let desk = Desk::new();
    assert_eq!(desk.run(&[], &[]), 0);
    for (args, part) in [
        (&["replay"][..], "<FILE>"),
        (&["replay", "work"], "--session"),
        (&["replay", "--session", "other"], "no session `other`"),
        (&["replay", "--store", "none.db"], "no store at none.db"),
        (&["replay", "--since", "lately"], "an age such as 30d"),
        (&["replay", "--all", "--deny", "eval:shel"], "shell"),
        (&["replay", "--all", "--agent", "none.toml"], "none.toml cannot be read"),
    ] {
        let (code, stdout, stderr) = desk.command(args);
        assert_eq!((code, &*stdout, stderr.lines().count()), (2, "", 1), "{args:?}: {stderr}");
        assert_has(&stderr, part);
    }
    assert_eq!(desk.home.read("none.db"), None);
}

fn assert_store_is_replayed(store: &str) {
    let desk = Desk::new();
    for (name, code) in [("lists", "ls"), ("removes", "rm -f x"), ("counts", "wc -l < /dev/null")] {
        assert_eq!(desk.run_in(name, &["--yes", "--store", store], &[shell(code)]), 0);
    }
    let replay =
        |options: &[&str]| desk.command(&[&["replay", "--store", store], options].concat());

    assert_eq!(replay(&[]), (0, "3 sessions: 3 the same, 0 different.\n".into(), String::new()));
    let (code, stdout, _) = replay(&["--deny", "eval(rm)", "--since", "1h"]);
    assert_eq!(code, 1);
    assert!(stdout.starts_with("== session removes\nThe call of eval_tool was ok"), "{stdout}");
    assert!(stdout.ends_with("\n3 sessions: 2 the same, 1 different.\n"), "{stdout}");
    assert_eq!(replay(&["--deny", "eval(rm)", "--session", "lists"]).1, SAME);
    let (code, _, stderr) = replay(&["--deny", "eval", "--since", "2999-01-01"]);
    assert_eq!(code, 2);
    assert_has(&stderr, "no stored session was found");

    let lines = json_lines(&replay(&["--deny", "eval(rm)", "--json"]).1);
    let (session, difference) = (&lines[1], &lines[1]["difference"]);
    assert_eq!(json!([session["name"], session["result"]]), json!(["removes", "different"]));
    assert_eq!(
        json!([difference["tool"], difference["old_status"], difference["new_status"]]),
        json!(["eval_tool", "ok", "denied"])
    );
    assert_eq!(json!([lines[3]["type"], lines[3]["same"], lines.len()]), json!(["summary", 2, 4]));
}

#[test]
fn a_store_of_sqlite_is_replayed() {
    assert_store_is_replayed("../store.db");
}

#[test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
fn a_store_of_postgresql_is_replayed() {
    assert_store_is_replayed(&Postgres::start().url());
}

#[test]
fn a_damaged_session_is_reported_and_hides_no_other() {
    let desk = Desk::new();
    for name in ["first", "damaged", "last"] {
        assert_eq!(desk.run_in(name, &["--yes", "--store", "../s.db"], &[shell("true")]), 0);
    }
    let db = rusqlite::Connection::open(desk.home.path().join("s.db")).unwrap();
    let damage = "UPDATE entries SET entry = '{' WHERE position = 2
        AND session = (SELECT key FROM sessions WHERE name = 'damaged')";
    assert_eq!(db.execute(damage, []).unwrap(), 1);
    drop(db);

    let (code, stdout, stderr) = desk.command(&["replay", "--store", "../s.db"]);
    assert_eq!((code, &*stdout), (2, "3 sessions: 2 the same, 0 different, 1 not replayed.\n"));
    assert_has(&stderr, "damaged");
    let (code, stdout, _) = desk.command(&["replay", "--store", "../s.db", "--deny", "eval"]);
    assert_eq!((code, stdout.matches("is now denied").count()), (1, 2));
}

#[tokio::test]
async fn a_store_of_several_pages_is_replayed_whole() {
    let desk = Desk::new();
    assert_eq!(desk.run(&["--tools", "none"], &[]), 0);
    let snapshot = Snapshot::from_json(&desk.export()).unwrap();
    let runtime = Runtime::with_store(SqliteStore::open(desk.home.path().join("many.db")).unwrap());
    let copies = (0..450).map(|_| runtime.restore(snapshot.clone(), None));
    futures::future::try_join_all(copies).await.unwrap();

    let (code, stdout, _) = desk.command(&["replay", "--store", "../many.db"]);
    assert_eq!((code, &*stdout), (0, "450 sessions: 450 the same, 0 different.\n"));
}

#[test]
fn ctrl_c_ends_a_replay_with_the_summary_so_far() {
    let desk = Desk::new();
    assert_eq!(desk.run(&[], &[]), 0);
    let ci = desk.ship();
    assert!(Command::new("mkfifo").arg(ci.home.root().join("endless")).status().unwrap().success());

    let mut replay =
        PipedChild::start(ci.home.haltable(&["replay", "work.json", "endless", "--json"]));
    assert_eq!(replay.event("session")["result"], "same");
    replay.program.signal(Signal::INT);
    let summary = replay.event("summary");
    assert_eq!(json!([summary["sessions"], summary["interrupted"]]), json!([1, true]));
    assert_eq!(replay.program.finish(), Some(130));
}

#[test]
fn the_released_formats_are_replayed_and_not_migrated() {
    let ci = Elsewhere::with(fs::read(fixtures::fixture("export-1.json")).unwrap());
    ci.assert_refused(&[], "made by another program");
    ci.home.write("payer.toml", "tools = []");
    ci.assert_same(&["--agent", "payer.toml"]);
    ci.assert_differs(&["--agent", "payer.toml", "--deny", "probe"], "is now denied");

    let store = fixtures::load_sqlite("store-1-sqlite", &ci.home.root());
    let before = tree(ci.home.path());
    let replay = ["replay", "--store", store.to_str().unwrap(), "--agent", "payer.toml", "--json"];
    let lines = json_lines(&run_to_exit(ci.home.haltable(&replay)).1);
    let waiting = lines.iter().find(|line| line["name"] == "waiting").unwrap();
    assert_eq!(
        json!([waiting["result"], lines[5]["sessions"], lines[5]["failed"]]),
        json!(["same", 5, 0])
    );
    assert_eq!(tree(ci.home.path()), before);
}
