//! Calls that run to their end.

use haltable::{
    Agent, CallStatus, DynTool,
    model::ScriptedModel,
    tool::{Arguments, Exposure, IntoTool},
};
use haltable_tools::eval::{ContainerEval, EvalTool};
use serde_json::json;

use super::{BASH, BUSYBOX, PYTHON, SH, Sandbox, three};
use crate::support::assert_has;

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn an_image_with_only_sh_runs_shell_code_and_names_a_missing_interpreter() {
    let sandbox = Sandbox::new(SH);
    let result = sandbox.shell("read -r _; echo 'out é'; printf 'err \\377' >&2; exit 127").await;
    assert_eq!(
        (result.status, result.data),
        (CallStatus::Ok, json!({"stdout": "out é\n", "stderr": "err \u{fffd}", "exit_code": 127}))
    );
    for (action, program) in [("python", "python3"), ("ruby", "ruby")] {
        let result = sandbox.call(json!({"action": action, "code": "1"})).await;
        assert_eq!(result.status, CallStatus::Error);
        assert_has(&result.output, &format!("the image has no `{program}`"));
    }
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn bash_and_python_run_code_of_any_length_and_a_flood_of_output_is_cut() {
    let sandbox = Sandbox::new(PYTHON);
    assert_eq!(sandbox.stdout("words=(a b); echo ${words[1]}").await, "b");
    let code = format!(
        "# {}\nimport sys\nprint('é', repr(sys.stdin.read()), 'x' * 10_000_000, 'LAST')",
        "x".repeat(1 << 20)
    );
    let output = sandbox.call(json!({"action": "python", "code": code})).await.output;
    assert!(
        output.len() <= 64 * 1024 && output.starts_with("é '' x") && output.ends_with("LAST\n")
    );
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn what_a_command_leaves_running_is_ended_and_counted() {
    for image in [BUSYBOX, BASH, PYTHON] {
        let sandbox = Sandbox::new(image);
        let container = sandbox.container().await;
        let result = sandbox.shell(&three(600)).await;
        assert_eq!(&*result.output, "ready\n[3 processes were left running, and have been ended]");
        assert_eq!(container.count("sleep").await, 0);
        sandbox.close().await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn a_command_that_kills_all_it_can_is_accounted_for_and_the_session_goes_on() {
    let sandbox = Sandbox::new(BUSYBOX);
    let container = sandbox.container().await;
    for code in ["kill -KILL 0", "kill -KILL $PPID; sleep 600", "kill -KILL -1 $$"] {
        let result = sandbox.shell(code).await;
        let outcome = (result.status, &result.data["exit_code"]);
        assert_eq!(outcome, (CallStatus::Ok, &json!(137)), "{code}: {}", result.output);
        assert_eq!(container.count("sleep").await, 0);
    }
    assert_has(&sandbox.shell("setsid sleep 600 &").await.output, "1 process was left running");
    assert_eq!(sandbox.container().await.id, container.id);
    sandbox.close().await;
}

#[test]
fn only_local_code_counts_as_a_way_out() {
    fn warning(eval: impl IntoTool) -> Option<String> {
        let web = DynTool::declare("web", async |_: Arguments| Ok(""));
        let agent = Agent::builder(ScriptedModel::new([]))
            .tool(web.exposes([Exposure::UntrustedContent]))
            .tool(eval);
        agent.approve_all().build().unwrap().warning()
    }
    assert_has(&warning(EvalTool::new(".")).unwrap(), "eval_tool");
    assert_eq!(warning(EvalTool::with_driver(ContainerEval::new(SH, "."))), None);
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn no_editor_opens_and_a_progress_bar_is_its_last_frame() {
    let sandbox = Sandbox::new(BUSYBOX);
    let result = sandbox.shell(r#"printf '1%%\r2%%\n'; eval "$EDITOR notes""#).await;
    assert_has(&result.output, "2%\n[stderr]\nNo editor can open here.");
    assert!(!result.output.contains("1%"), "{}", result.output);
    sandbox.close().await;
}
