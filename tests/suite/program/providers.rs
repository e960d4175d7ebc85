//! The program's key command, its proxies, and a limit on cost without typed prices.

use std::{fs, process::Command};

use serde_json::json;

use crate::support::{
    KEY, assert_has, program::*, server::*, socks::SocksProxy, tree::ProcessTree,
};

/// Notes each of its runs, and prints a token that says whether the last one was refused.
const PRINT_TOKEN: &str = r#"echo "$PROFILE,$OPENAI_API_KEY" >>runs; echo chatter >&2
    echo "a-printed-token-${HALTABLE_KEY_REFUSED:-0}""#;

#[test]
fn a_commands_key_is_shared_by_the_team_and_renewed_after_a_401() {
    let home = TestHome::new();
    let helper = "[agents.helper]\ndescription = 'Helps.'";
    home.write("team.toml", format!("api_key_command = '''{PRINT_TOKEN}'''\n{helper}"));
    let server = Server::new([
        error_reply(401, "Expired."),
        call_reply(&[("helper", json!({"task": "Go."}))]),
        text_reply("Helped."),
        text_reply("They were a-printed-token-0 and a-printed-token-1."),
    ]);
    let mut command =
        home.haltable_with(&server, &["run", "--json", "--agent", "team.toml", "Go."]);
    command.env("PROFILE", "work");

    let (code, stdout, stderr) = run_to_exit(command);
    assert_eq!((code, home.read("runs").as_deref()), (0, Some("work,\nwork,\n")), "{stderr}");
    let printed = stdout + &stderr;
    assert!(!printed.contains("printed-token") && !printed.contains("chatter"), "{printed}");
    for (request, number) in server.requests().iter().zip([0, 1, 1, 1]) {
        assert_has(&request.head, &format!("authorization: bearer a-printed-token-{number}\r"));
    }
}

#[test]
fn a_command_runs_again_at_its_age_and_may_print_the_same_key() {
    let home = TestHome::new();
    let server = Server::new([error_reply(404, "No such model."), text_reply("Done.")]);
    let key = ["--api-key-command", PRINT_TOKEN, "--api-key-max-age", "0.000001"];
    let options = [&["run", "--tools", "none", "--fallback-model", "spare", "Go."], &key[..]];
    assert_eq!(run_to_exit(home.haltable_with(&server, &options.concat())).0, 0);
    assert_eq!(home.read("runs").unwrap().lines().count(), 2);
    assert_has(&server.requests()[1].head, "bearer a-printed-token-0\r");
}

#[test]
fn a_commands_key_does_not_go_to_a_sub_agents_own_server() {
    let home = TestHome::new();
    let server =
        Server::new([call_reply(&[("helper", json!({"task": "Go."}))]), text_reply("Done.")]);
    let other = Server::new([text_reply("Helped.")]);
    let helper = format!("[agents.helper]\ndescription = 'Helps.'\nbase_url = '{}'", other.url);
    home.write("team.toml", helper);
    let options = ["run", "--agent", "team.toml", "--api-key-command", PRINT_TOKEN, "Go."];
    assert_eq!(run_to_exit(home.haltable_with(&server, &options)).0, 0);
    assert_has(&server.requests()[0].head, "a-printed-token");
    assert!(!other.requests()[0].head.contains("a-printed-token"));
}

#[test]
fn a_command_that_gives_no_key_is_an_error_that_quotes_nothing() {
    let home = TestHome::new();
    let server = Server::new([]);
    for (command, cause) in [
        ("echo private; echo private >&2; exit 3", "exited with code 3"),
        ("echo Your key is private", "must print the key, and nothing else"),
        ("true", "must print the key"),
        ("yes private", "more than 64 KiB"),
    ] {
        let options = ["run", "--api-key-command", command, "Go."];
        let (code, _, stderr) = run_to_exit(home.haltable_with(&server, &options));
        assert_has(&stderr, cause);
        assert!(code != 0 && !stderr.contains("private"), "{stderr}");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_cancel_ends_a_command_that_hangs() {
    let home = TestHome::new();
    let pipe = home.root().join("pid");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let options = ["chat", "--json", "--api-key-command", "echo $$ >pid; exec sleep 600"];
    let mut chat = PipedChild::start(home.haltable_with(&Server::new([]), &options));
    chat.send(json!({"type": "prompt", "text": "Go."}));

    let command = ProcessTree::of([fs::read_to_string(pipe).unwrap().trim().parse().unwrap()]);
    assert_eq!(command.alive(), 1);
    chat.send(json!({"type": "cancel"}));
    assert_eq!(chat.event("run_finished")["status"], "cancelled");
    command.wait_until_gone();
}

#[test]
fn a_socks_proxy_is_taken_from_the_environment() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Done.")]);
    let proxy = SocksProxy::to(&server);
    let mut command = home.haltable_with(&server, &["run", "--tools", "none", "Go."]);
    command.env("OPENAI_BASE_URL", &proxy.server_url).env("ALL_PROXY", &proxy.url);
    assert_eq!(run_to_exit(command).1, "Done.\n");
    assert_eq!(proxy.hosts(), ["model.localhost"]);
    assert_has(&server.requests()[0].head, KEY);
}

#[test]
fn a_limit_on_cost_takes_a_public_models_prices_from_the_table() {
    let home = TestHome::new();
    let list = ("disk_tool", json!({"action": "directory_list", "path": "."}));
    let server = Server::from_fn(move |_| Some(call_reply(std::slice::from_ref(&list))));
    // Each request has 10 tokens of input and 2 of output, which cost 45 millionths of a dollar.
    let options = ["run", "--model", "gpt-4o", "--max-cost", "0.0001", "Go."];
    assert_eq!(run_to_exit(home.haltable_with(&server, &options)).0, 4);
    assert_eq!(server.requests().len(), 3);

    let check = |helper_model: &str| {
        let helper = format!("[agents.helper]\ndescription = 'Helps.'\nmodel = '{helper_model}'");
        home.write("team.toml", format!("model = 'gpt-4o'\nmax_cost = 1\n{helper}"));
        run_to_exit(home.haltable(&["check", "team.toml"]))
    };
    assert_eq!(check("gpt-4o-mini").0, 0);
    assert_has(&check("mine").2, "team.toml:3: the model `mine` has no prices");
}
