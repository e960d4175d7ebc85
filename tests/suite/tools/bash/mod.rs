//! `bash_tool`.

mod compare;
mod refusals;

use std::{fs, os::unix::fs::symlink, time::Duration};

use haltable::{
    Agent, AgentBuilder, CallResult, CallStatus, ExecuteContext, Toolbox,
    model::{ScriptedModel, Turn},
    tool::{Chunk, IntoTool},
};
use haltable_tools::bash::BashTool;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::support::{TEST_TIMEOUT, assert_has, probe::*};

/// One session's shell. Nobody is there to approve its calls.
struct Shell(Toolbox);

fn agent(tool: BashTool) -> AgentBuilder {
    Agent::builder(ScriptedModel::new([])).tool(tool).grace(TEST_TIMEOUT)
}

impl Shell {
    fn new() -> Self {
        Self::of(BashTool::new())
    }

    fn of(tool: BashTool) -> Self {
        Self(agent(tool).build().unwrap().toolbox())
    }

    async fn run(&self, commands: &str) -> CallResult {
        self.0.execution("bash_tool", json!({"commands": commands})).unwrap().run().await
    }

    /// The output of commands that must succeed.
    async fn output_of(&self, commands: &str) -> String {
        let result = self.run(commands).await;
        assert_eq!(
            (result.status, &result.data["exit_code"]),
            (CallStatus::Ok, &json!(0)),
            "{commands}: {}",
            result.output
        );
        result.data["stdout"].as_str().unwrap().to_owned()
    }

    /// Cancels the commands at their first output.
    async fn cancel(&self, commands: &str) -> CallResult {
        let token = CancellationToken::new();
        let cx = ExecuteContext::default().with_token(&token);
        let mut execution = self.0.execution("bash_tool", json!({"commands": commands})).unwrap();
        let mut output = execution.output();
        let cancel = async {
            assert!(matches!(output.next().await, Some(Chunk::Stdout(_))), "{commands}");
            token.cancel();
        };
        let (result, ()) = tokio::join!(execution.run_with(&cx), cancel);
        assert_eq!(result.status, CallStatus::Cancelled, "{commands}: {}", result.output);
        result
    }
}

#[tokio::test]
async fn a_failing_script_is_ok_with_both_streams_and_its_code() {
    let shell = Shell::new();
    let result = shell.run("cat; echo 'out é'; echo err >&2; exit 7").await;
    assert_eq!(
        (result.status, result.data),
        (CallStatus::Ok, json!({"stdout": "out é\n", "stderr": "err\n", "exit_code": 7}))
    );
    assert_eq!(&*result.output, "out é\n[stderr]\nerr\n[exit code 7]");

    let result = shell.run("if true; then").await;
    assert_eq!((result.status, &result.data["exit_code"]), (CallStatus::Ok, &json!(2)));
    assert_has(&result.output, "[stderr]\nbash: ");
}

#[tokio::test]
async fn state_lasts_for_a_session_and_is_its_own() {
    let agent = agent(BashTool::new()).build().unwrap();
    let one = Shell(agent.toolbox());
    let other = Shell(agent.toolbox());
    one.output_of("x=1; a=(p q); export E=2; f() { echo \"f$1\"; }; cd /tmp; echo kept > file")
        .await;
    assert_eq!(
        one.output_of("echo $x ${a[1]} $PWD; printenv E; f 3; cat file").await,
        "1 q /tmp\n2\nf3\nkept\n"
    );
    assert_eq!(other.output_of("echo \"[$x]\" $PWD; ls /tmp").await, "[] /home/user\n");
}

#[tokio::test]
async fn the_builder_sets_the_shell_up() {
    let tool = BashTool::new()
        .user("ada")
        .hostname("engine")
        .env("TOKEN", "hush")
        .file("notes/a.txt", "one\n")
        .file("/etc/b.bin", [0, 255]);
    assert!(!format!("{tool:?}").contains("hush"));
    assert_eq!(
        Shell::of(tool)
            .output_of(
                "whoami; hostname; pwd; printenv TOKEN; cat ~/notes/a.txt; base64 /etc/b.bin"
            )
            .await,
        "ada\nengine\n/home/ada\nhush\none\nAP8=\n"
    );
    assert!(!Shell::new().output_of("env; set").await.contains("CARGO"));

    let german = BashTool::new().locale("de-CH").into_tool().unwrap();
    assert_eq!((german.name(), german.display_name()), ("bash_tool", "Virtuelle Bash"));
    assert_has(BashTool::new().locale("xx").into_tool().unwrap().description(), "virtual bash");
    assert_has(&BashTool::new().user("a/b").into_tool().unwrap_err().to_string(), "without `/`");
}

// The test's runtime has one thread, so a script that held it could never be cancelled.
#[tokio::test]
async fn endless_scripts_are_cancelled_and_keep_their_output() {
    let shell = Shell::new();
    for endless in [
        "while :; do :; done",
        "for ((;;)); do ((n++)); done",
        "sleep 60; sleep 60; sleep 60",
        "while :; do echo y; done | while read -r line; do :; done",
        "while :; do :; done & wait",
        "x=$(while :; do :; done)",
        "bc <<< 'while (1) n += 1'",
        "trap '' TERM INT; while :; do :; done",
        "awk 'BEGIN { while (1) n++ }'",
    ] {
        let result = shell.cancel(&format!("echo before; {endless}; echo after")).await;
        assert_has(&result.output, "before");
        assert_eq!(result.data["stdout"], "before\n", "{endless}");
    }
}

#[tokio::test]
async fn a_busy_session_does_not_hold_up_another() {
    let call = |commands| Turn::call("bash_tool", json!({"commands": commands}));
    let agent = |commands| {
        Agent::builder(ScriptedModel::new([call(commands), Turn::text("Done.")]))
            .tool(BashTool::new())
            .grace(TEST_TIMEOUT)
    };
    let mut busy = start_run(agent("echo busy; while :; do :; done"));
    next_running_call(&mut busy).await;
    assert_eq!(results_of(agent("echo free")).await, (vec![CallStatus::Ok], vec!["free\n".into()]));
    busy.cancel();
    assert_eq!(next_result(&mut busy).await.status, CallStatus::Cancelled);
}

#[tokio::test]
async fn state_survives_a_cancel_and_a_timeout() {
    let shell = Shell::new();
    shell.cancel("x=1; cd /tmp; echo a > file; echo go; while :; do :; done").await;
    let endless = json!({"commands": "while :; do :; done", "timeout": 0.05});
    let result = shell.0.execution("bash_tool", endless).unwrap().run().await;
    assert_eq!(result.status, CallStatus::TimedOut, "{}", result.output);
    assert_eq!(shell.output_of("echo $x $PWD; cat file").await, "1 /tmp\na\n");
}

#[tokio::test]
async fn a_cancel_does_not_leave_the_session_in_a_function_or_subshell() {
    let shell = Shell::new();
    let inner = "x=inner; cd /; echo go; while :; do :; done";
    shell.output_of(&format!("x=outer; cd /tmp; echo '{inner}' > s; chmod +x s")).await;
    for commands in [
        format!("({inner})"),
        "f() { local x=inner; echo go; while :; do :; done; }; f a".into(),
        format!("true | {{ {inner}; }}"),
        format!("bash -c '{inner}'"),
        "bash s".into(),
        "./s".into(),
    ] {
        shell.cancel(&commands).await;
        assert_eq!(shell.output_of("echo $x $PWD $# $BASH_SUBSHELL").await, "outer /tmp 0 0\n");
    }
    let result = shell.cancel("x=new; (echo go; sleep 60)").await;
    let is_reset = result.output.contains("as they were before this call");
    assert_eq!(shell.output_of("echo $x").await, if is_reset { "outer\n" } else { "new\n" });
}

#[tokio::test]
async fn a_jq_that_heeds_no_cancel_ends_with_its_timeout_and_costs_no_state() {
    let agent = agent(BashTool::new()).grace(Duration::from_secs(2));
    let shell = Shell(agent.build().unwrap().toolbox());
    assert_eq!(shell.output_of("x=1; echo '[1, 2]' | jq -c reverse").await, "[2,1]\n");
    let endless = json!({"commands": "jq -n 'last(range(1e18))'", "timeout": 0.2});
    let result = shell.0.execution("bash_tool", endless).unwrap().run().await;
    assert_eq!(result.status, CallStatus::TimedOut, "{}", result.output);
    assert_eq!(shell.output_of("echo $x").await, "1\n");
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_head_and_tail() {
    let flood =
        "echo FIRST; x=$(printf %9999s); for i in {1..400}; do echo \"$x\"; done; echo LAST";
    let output = Shell::new().run(flood).await.output;
    assert!(output.len() <= 64 * 1024 && output.starts_with("FIRST") && output.ends_with("LAST\n"));
}

#[tokio::test]
async fn ordinary_work_is_over_none_of_the_limits() {
    let shell = Shell::new();
    assert_eq!(
        shell.output_of("for ((i = 0; i < 12000; i++)); do :; done; echo $i").await,
        "12000\n"
    );
    assert_eq!(
        shell.output_of("seq 20000 | awk '{ n += $1 } END { print n }'").await,
        "200010000\n"
    );
    assert_eq!(shell.output_of("echo 'scale=2; 1/4 + 1' | bc; bc <<< '2 > 1'").await, "1.25\n1\n");
    let large = "dd if=/dev/zero of=a bs=1M count=12 2>/dev/null; wc -c < a";
    assert_eq!(shell.output_of(large).await.trim(), "12582912");
}

#[tokio::test]
async fn a_limit_is_named_and_the_session_goes_on() {
    let tool = BashTool::new().max_commands(100).max_memory_bytes(1 << 20).max_file_bytes(1000);
    let shell = Shell::of(tool);
    for (commands, limit) in [
        ("echo before; while :; do :; done", "command count exceeded (100)"),
        ("echo before; x=a; while :; do x=$x$x; done", "1048576"),
    ] {
        let result = shell.run(commands).await;
        assert_eq!(
            (result.status, &result.data["stdout"]),
            (CallStatus::Error, &json!("before\n"))
        );
        assert_has(&result.output, limit);
    }
    let flood = "x=$(printf %9999s); x=$x$x$x$x; for i in {1..30}; do echo \"$x\"; done";
    assert_has(&shell.run(flood).await.output, "Output after 1048576 bytes was dropped");
    assert_has(&shell.run("shuf -i 1-10000000000").await.output, "[exit code 1]");
    assert_has(&shell.run("printf %2000s > a").await.output, "[exit code 1]");
    assert_eq!(shell.output_of("echo still").await, "still\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_that_bashkit_does_not_count_is_limited_too() {
    let shell = Shell::of(BashTool::new().max_memory_bytes(16 << 20).max_file_bytes(1 << 20));
    let hoard = "x=$(printf %8192s); for i in {1..8}; do x=$x$x; done
        y=$(for i in {1..1000}; do echo \"$x\"; done)";
    assert_has(&shell.run(hoard).await.output, "more than its 577 MiB of memory");
}

#[tokio::test]
async fn endless_recursion_of_functions_is_an_error_that_costs_no_state() {
    let shell = Shell::new();
    assert_has(&shell.run("x=1; f() { f; }; f").await.output, "function depth");
    assert_has(&shell.run("echo '. ./s' > s; . ./s").await.output, "depth");
    assert_eq!(shell.output_of("cat s").await, ". ./s\n");
}

#[tokio::test]
async fn bc_adds_up_a_long_column_and_rejects_deep_nesting() {
    let tool = BashTool::new()
        .file("sum", "1+".repeat(100_000) + "0")
        .file("parentheses", "(".repeat(100_000))
        .file("blocks", "{".repeat(100_000))
        .file("powers", "1^".repeat(100_000));
    let shell = Shell::of(tool);

    assert_eq!(shell.output_of("bc sum").await, "100000\n");
    for file in ["parentheses", "blocks", "powers"] {
        let result = shell.run(&format!("bc {file}")).await;
        assert_eq!(result.data["exit_code"], 1, "{file}");
        assert_has(&result.output, "nested over 1000 deep");
    }
}

#[tokio::test]
async fn a_function_of_bc_cannot_shadow_a_setting() {
    let shell = Shell::new();
    for program in ["define f(ibase) { return .5 }; f(0)", "define f() { auto obase; 5 }; f()"] {
        let result = shell.run(&format!("bc <<< '{program}'")).await;
        assert_eq!(result.data["exit_code"], 1, "{program}");
        assert_has(&result.output, "syntax error");
    }
}

#[tokio::test]
async fn a_script_that_crashes_the_interpreter_costs_only_its_shell() {
    let shell = Shell::of(BashTool::new().file("given", "1"));
    let other = Shell::new();
    other.output_of("echo kept > file").await;
    for (commands, expected_error) in [
        ("x='eval \"$x\"'; eval \"$x\"", "overflowed its stack"),
        ("jq -n 'reduce range(1e6) as $i (0; [.]) | tojson'", "overflowed its stack"),
    ] {
        let result = shell.run(&format!("echo before; touch made; {commands}")).await;
        assert_eq!(result.status, CallStatus::Error, "{commands}: {}", result.output);
        assert_has(&result.output, expected_error);
        assert_has(&result.output, "files and variables are gone");
        assert_eq!(result.data["stdout"], "before\n");
        assert_eq!(shell.output_of("ls").await, "given\n");
    }
    assert_eq!(other.output_of("cat file").await, "kept\n");
}

#[tokio::test]
async fn a_script_that_heeds_no_cancel_is_killed_and_the_model_is_told_what_that_cost() {
    let agent = agent(BashTool::new()).grace(Duration::from_secs(2));
    let shell = Shell(agent.build().unwrap().toolbox());
    let endless =
        json!({"commands": "touch made; echo before; awk 'BEGIN { while (1); }'", "timeout": 1});
    let result = shell.0.execution("bash_tool", endless).unwrap().run().await;
    assert_eq!(result.status, CallStatus::TimedOut, "{}", result.output);
    assert_has(&result.output, "files and variables are gone");
    assert_eq!(result.data["stdout"], "before\n");
    assert_eq!(shell.output_of("ls").await, "");
}

#[tokio::test]
async fn a_refusal_stops_the_script_and_cannot_be_hidden() {
    let shell = Shell::new();
    shell.output_of(r"printf 'b\ncaf\xe9\n' > old; cp old copy").await;
    for (commands, remedy) in [
        ("sort old 2> /dev/null > new; mv new old", "iconv"),
        ("x=$(sed s/a/b/ old 2>&1) || true; rm old", "iconv"),
        ("x=$(cat old); echo \"$x\" > old", "iconv"),
        ("rm -i old &> /dev/null", "Its options are -r -f"),
        ("rm old; for i in {1..20000}; do :; done", "seq"),
        ("x=$(seq 2500); y=${x%%[0-9]*}", "Use sed"),
    ] {
        let result = shell.run(commands).await;
        assert_eq!(
            (result.status, &result.data["exit_code"]),
            (CallStatus::Ok, &json!(2)),
            "{commands}"
        );
        assert_has(result.data["stderr"].as_str().unwrap(), remedy);
        shell.output_of("cmp old copy").await;
    }
}

#[tokio::test]
async fn functions_and_the_locale_of_earlier_calls_are_taken_into_account() {
    let shell = Shell::new();
    shell.output_of("echo é > a; echo b > b; each() { ls | while read f; do cat $f; done; }").await;
    shell.output_of("all() { each; }; first() { head -1; }; export LC_ALL=C").await;
    assert_eq!(shell.output_of("seq 2 | wc -l; all").await, "2\né\nb\n");
    assert_eq!(shell.output_of("grep -c '^..$' a").await, "1\n");
    assert_has(&shell.run("{ first; cat; } < a").await.output, "`head` has already read");
}

#[tokio::test]
async fn no_real_file_is_touched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    fs::write(folder.path().join("real"), "real").unwrap();
    let commands = format!("mkdir -p {path}; echo x > {path}/made; ls {path}; rm -r {path}");
    assert_eq!(Shell::new().output_of(&commands).await, "made\n");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_mount_can_only_be_read_and_not_be_left() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let secret = folder.path().join("secret");
    fs::create_dir_all(root.join("sub")).unwrap();
    fs::write(root.join("sub/a"), "inside\n").unwrap();
    fs::write(root.join("large"), [b'x'; 2000]).unwrap();
    fs::write(&secret, "hush").unwrap();
    symlink("sub/a", root.join("within")).unwrap();
    symlink("../secret", root.join("relative")).unwrap();
    symlink(&secret, root.join("absolute")).unwrap();
    symlink("..", root.join("up")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(root.join("fifo")).status().unwrap().success()
    );
    let modified = || fs::metadata(root.join("sub/a")).unwrap().modified().unwrap();
    let before = modified();

    let shell = Shell::of(BashTool::new().mount(&root, "/work").max_file_bytes(1000));
    assert_eq!(
        shell.output_of("cd /work; cat within; cp sub/a ~/b; cat ~/b; grep -r side sub").await,
        "inside\ninside\nsub/a:inside\n"
    );
    for refused in [
        "cat relative",
        "cat absolute",
        "cat up/secret",
        "cat ../secret",
        "cat fifo",
        "cat large",
        "echo x > sub/a",
        "echo x >> sub/a",
        "echo x > new",
        "rm sub/a",
        "mv sub/a ~/c",
        "mkdir new",
        "cp ~/b new",
        "chmod 0 sub/a",
        "ln -s a new",
        "sed -i s/i/o/ sub/a",
    ] {
        let result = shell.run(refused).await;
        assert_ne!(result.data["exit_code"], 0, "{refused}");
        assert!(!result.output.contains("hush"), "{refused}");
    }
    shell.run("touch sub/a").await;
    assert_eq!(fs::read_to_string(root.join("sub/a")).unwrap(), "inside\n");
    assert!(modified() == before && !root.join("new").exists());
}

#[tokio::test]
async fn what_cannot_be_set_up_is_an_error_of_the_call() {
    let folder = tempfile::tempdir().unwrap();
    for (tool, expected_error) in [
        (BashTool::new().mount(folder.path().join("gone"), "/work"), "gone cannot be mounted"),
        (BashTool::new().max_file_bytes(1000).file("/a", [0; 2000]), "/a cannot be put"),
    ] {
        let result = Shell::of(tool).run("true").await;
        assert_eq!(result.status, CallStatus::Error);
        assert_has(&result.output, expected_error);
    }
}
