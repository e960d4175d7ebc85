//! Undo, diffs and rewinding, as a person sees them in `chat` and `haltable sessions`.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    program::{TestHome, run_to_exit},
    pty::Pty,
    server::{Server, obey},
};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

fn chat(options: &[&str]) -> (Pty, TestHome, Server) {
    let home = TestHome::new();
    home.write("a", "same\nold\n");
    let server = Server::from_fn(obey);
    let args = [&["chat", "--yes"], options].concat();
    let mut terminal = Pty::start(&home.haltable_with(&server, &args));
    terminal.prompt_after("");
    (terminal, home, server)
}

#[test]
fn a_stopped_call_names_its_files_and_undo_brings_them_back() {
    let (mut terminal, home, _server) = chat(&[]);
    terminal.enter("/undo", "no run yet");
    terminal.press("$ sed -i s/old/new/ a; echo $'\\e[2J' >$'b\\n'; echo $((6*7))s; sleep 600\r");
    terminal.wait_for("42s");
    terminal.press("/undo\r");
    terminal.wait_for("/undo works between runs.");
    terminal.press(CTRL_C);
    terminal.prompt_after("/undo brings the files back.");
    assert_has(&terminal.screen(), "  modified a\n  added b\\n\n");

    terminal.enter("/diff", "a (modified)\n│ @@ -1,2 +1,2 @@\n│  same\n│ -old\n│ +new\n");
    assert_has(&terminal.screen(), "│ +\\u{1b}[2J\n");
    home.write("b\n", "mine");
    terminal.enter("/undo", "  a\nKept, because somebody else has changed them:\n  b\\n\n");
    assert_eq!(home.read("a").unwrap(), "same\nold\n");
    terminal.enter("/redo", "Restored 1 file");
    assert_eq!(home.read("a").unwrap(), "same\nnew\n");
    terminal.enter("/undo 1", "Went back to before run 1.");
    terminal.enter("Hello.", "Done.");
    terminal.enter("/redo", "no /undo since the last run");
    terminal.enter("/diff 9", "no run has that number");
}

#[test]
fn a_rewind_goes_on_in_a_fork_and_offers_the_old_prompt() {
    let (mut terminal, home, server) = chat(&["--session", "work"]);
    terminal.enter("$ echo one >a", "Done.");
    terminal.enter("$ echo two >a", "Done.");
    terminal.press("/rewind\r");
    assert_has(&terminal.wait_for("which number?"), "2. $ echo two >a (1 file changed)\n");
    terminal.press(CTRL_C);
    terminal.prompt_after("nothing was changed");

    terminal.press("/rewind 2\r");
    terminal.wait_for("[y/n]");
    terminal.press("y\r");
    terminal.wait_until(|screen| screen.trim_end().ends_with("\n> $ echo two >a"));
    assert_has(&terminal.screen(), "/resume work");
    assert_eq!(home.read("a").unwrap(), "one\n");
    terminal.enter("b", "Done.");
    assert_eq!(server.last_messages("user"), ["$ echo one >a", "$ echo two >ab"]);

    terminal.press("/rewind 1\r");
    terminal.wait_until(|screen| screen.trim_end().ends_with("[y/n]"));
    terminal.press("n\r");
    terminal.wait_until(|screen| screen.trim_end().ends_with("\n> $ echo one >a"));
    terminal.enter("c", "Done.");
    assert_eq!(server.last_messages("user"), ["$ echo one >ac"]);
    assert_eq!(home.read("ab").unwrap(), "two\n");
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn an_unknown_command_gets_a_hint_and_a_path_stays_a_prompt() {
    let (mut terminal, _home, server) = chat(&["--no-store"]);
    terminal.enter("/udno", "There is no command /udno.");
    terminal.enter("/help", "/rewind [NUMBER]");
    let prompts = ["/etc/hosts is what?", "/tmp is full", " /udno now"];
    for prompt in prompts {
        terminal.enter(prompt, "Done.");
    }
    assert_eq!(server.last_messages("user"), prompts);
    terminal.enter("/undo", "needs a stored session");
}

#[test]
fn stored_runs_are_listed_undone_and_forked_from() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let run = |session: &str, prompt: &str| {
        let args = ["run", "--yes", "--session", session, prompt];
        assert_eq!(run_to_exit(home.haltable_with(&server, &args)).0, 0);
    };
    let sessions = |args: &[&str]| run_to_exit(home.haltable(&[&["sessions"], args].concat()));
    run("work", "$ echo one >a");
    run("work", "$ echo two >a; echo X=1 >.env");

    let listed = sessions(&["runs", "work"]).1;
    let ids: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_has(&listed, "$ echo one >a (1 file changed)\n");

    let (code, report, advice) = sessions(&["undo", "work"]);
    assert_eq!((code, &*home.read("a").unwrap()), (0, "one\n"));
    assert_has(&report, "Restored 1 file:\n  a\nCannot be restored:\n  .env (secret");
    let undo_id = advice.split_once("haltable sessions undo work --run ").unwrap().1.trim();
    let report = sessions(&["undo", "work", "--run", undo_id, "--json"]).1;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["restored"], json!(["a"]));

    assert_ne!(sessions(&["fork", "work", "work", "--before", ids[0], "--undo"]).0, 0);
    assert_eq!(sessions(&["fork", "work", "kept", "--before", ids[1]]).1, "kept\n");
    assert_eq!(home.read("a").unwrap(), "two\n");
    assert_eq!(sessions(&["fork", "work", "retry", "--before", ids[1], "--undo"]).1, "retry\n");
    assert_eq!(home.read("a").unwrap(), "one\n");
    run("retry", "Again.");
    assert_eq!(server.last_messages("user"), ["$ echo one >a", "Again."]);
    assert_has(&sessions(&["undo", "work", "--run", "7"]).2, "haltable sessions runs");
}
