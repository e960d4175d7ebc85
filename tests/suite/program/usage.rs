//! Options, exit codes, and one clear line for each mistake.

use serde_json::{Value, json};

use crate::support::{KEY, assert_has, program::*, server::*};

#[test]
fn each_mistake_gets_one_line_and_its_exit_code() {
    let home = TestHome::new();
    let server = Server::new([error_reply(401, "That key was revoked.\x1b[2J")]);
    home.write("latin1.md", b"caf\xe9");
    // Bound but not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = format!("http://{}/v1", closed.local_addr().unwrap());
    let mistakes: [(&[&str], i32, &str); 18] = [
        (&["--modle", "m", "Go."], 2, "--model"),
        (&[], 2, "<PROMPT>"),
        (&[" "], 2, "empty"),
        (&["--model", "", "Go."], 2, "HALTABLE_MODEL"),
        (&["--tools", "disc", "Go."], 2, "Did you mean `disk_tool`?"),
        (
            &["--tools", "eval", "--deny", "disk:file_delte", "Go."],
            2,
            "Did you mean `file_delete`?",
        ),
        (&["--root", "nowhere", "Go."], 2, "nowhere"),
        (&["--tool-timeout", "0", "Go."], 2, "above 0"),
        (&["--instructions", "absent.md", "Go."], 2, "absent.md"),
        (&["--instructions", "latin1.md", "Go."], 2, "save it as UTF-8"),
        (&["--dialect", "olama", "Go."], 2, "Did you mean `ollama`?"),
        (&["--max-cost", "1", "Go."], 2, "--prices"),
        (&["--context-window", "8", "Go."], 2, "at least 256"),
        (&["--image", "latin1.md", "Go."], 2, "no PNG, JPEG"),
        (&["--body-field", "messages=[]", "Go."], 2, "runtime's own"),
        (&["--base-url", "nonsense", "Go."], 2, "base URL"),
        (&["--base-url", &closed, "--max-retries", "1", "Go."], 1, "that the server is running"),
        (&["Go."], 1, r"That key was revoked.\u{1b}[2J"),
    ];
    for (args, code, words) in mistakes {
        let (exit, stdout, stderr) =
            run_to_exit(home.haltable_with(&server, &[&["run"], args].concat()));
        assert_eq!((exit, &*stdout, stderr.lines().count()), (code, "", 1), "{args:?}: {stderr}");
        assert_has(&stderr, words);
    }
}

#[test]
fn how_a_run_ends_is_its_exit_code_and_only_an_answer_goes_to_stdout() {
    let run = |options: &[&str]| {
        let home = TestHome::new();
        let server = Server::new([call_reply(&[shell("touch made")]), text_reply("Done.\x07")]);
        let (code, stdout, _) =
            run_to_exit(home.haltable_with(&server, &[&["run", "Go."], options].concat()));
        (code, stdout, home.read("made").is_some())
    };
    assert_eq!(run(&["--allow", "eval:shell"]), (0, "Done.\x07\n".into(), true));
    assert_eq!(run(&[]), (0, "Done.\x07\n".into(), false));
    assert_eq!(run(&["--yes", "--deny", "eval_tool"]), (0, "Done.\x07\n".into(), false));
    assert_eq!(run(&["--yes", "--halt-on", "eval"]), (3, String::new(), false));
    assert_eq!(run(&["--yes", "--max-steps", "1"]), (4, String::new(), true));
}

#[test]
fn call_prints_one_event_and_passes_on_only_the_variables_named() {
    let home = TestHome::new();
    let call = |options: &[&str]| {
        let mut command = home.haltable(
            &[&["call", "eval", r#"{"action": "shell", "code": "env"}"#], options].concat(),
        );
        command.env("WANTED", "yes").env("UNWANTED", "no");
        let (code, stdout, stderr) = run_to_exit(command);
        assert_eq!(stderr, "");
        (code, serde_json::from_str::<Value>(&stdout).unwrap())
    };
    let (code, event) = call(&[]);
    assert_eq!(
        (code, &event["type"], &event["status"]),
        (1, &json!("call_finished"), &json!("denied"))
    );

    let (code, event) = call(&["--yes", "--env", "WANTED"]);
    let printed = event["data"]["stdout"].as_str().unwrap();
    assert!(
        code == 0
            && printed.contains("WANTED=yes")
            && !printed.contains("UNWANTED")
            && !printed.contains(KEY),
        "{printed}"
    );
}

#[test]
fn tools_lists_each_with_its_schema() {
    let home = TestHome::new();
    assert_has(&run_to_exit(home.haltable(&["tools"])).1, "string, required  shell, python, ruby");
    let (_, lines, _) = run_to_exit(home.haltable(&["tools", "--json"]));
    let tools: Vec<_> =
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(
        (&tools[0]["name"], &tools[1]["parameters"]["required"]),
        (&json!("disk_tool"), &json!(["action", "code"]))
    );
}

#[test]
fn agents_md_is_added_to_the_instructions_however_they_were_saved() {
    let home = TestHome::new();
    let server = Server::new([text_reply("One."), text_reply("Two."), text_reply("Three.")]);
    home.write("AGENTS.md", "\u{feff}Use tabs.\r\nBe kind.\r\n");
    home.write(
        "own.md",
        "\u{feff}Sei kurz.".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let mut chat =
        PipedChild::start(home.haltable_with(&server, &["chat", "--instructions", "own.md"]));
    chat.send("First.\n\nSecond.");
    assert_eq!((chat.program.finish(), chat.rest()), (Some(0), vec!["One.".into(), "Two.".into()]));
    assert_eq!(server.last_messages("system"), ["Sei kurz.\n\nUse tabs.\nBe kind."]);

    run_to_exit(home.haltable_with(&server, &["run", "Go."]));
    assert_has(&server.last_messages("system")[0], "\n\nUse tabs.\nBe kind.");
}

#[test]
fn bash_completes_commands_and_options() {
    let home = TestHome::new();
    home.write("completions", run_to_exit(home.haltable(&["completions", "bash"])).1);
    let script = "source completions
        COMP_WORDS=(haltable res); COMP_CWORD=1; _haltable haltable res haltable; echo $COMPREPLY
        COMP_WORDS=(haltable run --mod); COMP_CWORD=2; _haltable haltable --mod run; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", script]).current_dir(home.root());
    assert_eq!(run_to_exit(bash).1, "resume\n--model\n");
}
