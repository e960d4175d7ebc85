//! Commands that were written for a person at a terminal: progress bars, editors and pagers.

use std::{env, fs, os::unix::fs::PermissionsExt};

use haltable::{
    CallResult, CallStatus, Decision, DynTool, ExecuteContext, ToolError,
    process::{Capture, Exit},
    tool::{Arguments, IntoTool},
};
use haltable_tools::{
    bash::BashTool,
    eval::{ConfinedEval, EvalTool},
};
use serde_json::json;

use crate::support::{
    assert_has,
    program::{TestHome, run_to_exit},
};

const NO_EDITOR: &str = "No editor can open here.";

async fn run(tool: &DynTool, code: &str) -> CallResult {
    let cx = ExecuteContext::default().with_approver(async |_| Decision::Approve);
    let result = tool.call_with(json!({"action": "shell", "code": code, "timeout": 60}), &cx).await;
    assert_eq!(result.status, CallStatus::Ok, "{code}: {}", result.output);
    result
}

fn captured(written: &str, chunk_bytes: usize) -> Exit {
    let capture = Capture::new(&ExecuteContext::default());
    written.as_bytes().chunks(chunk_bytes).for_each(|chunk| capture.stdout(chunk));
    capture.finish(0)
}

#[test]
fn the_model_is_shown_what_a_terminal_would_be_left_with_however_it_is_split() {
    let ordinary = "é\tb\r\n\r\n\r\r\nnul\0 feed\x0c  \nend";
    for (written, shown) in [
        (ordinary, ordinary),
        ("town,n\rBergen,1\r", "town,n\rBergen,1\r"),
        ("got 1%\rgot 2%\r", "got 2%"),
        ("a\n 10%\r 50%\r100%\nb", "a\n100%\nb"),
        ("| wörking\r/\r-\n", "- wörking\n"),
        ("a long frame\r\x1b[Kshort\x1b[2K\x1b[1Gend\n", "end\n"),
        ("wait |\x08/\x08done N\x08N", "wait done N"),
        ("a: 1\nb: 1\n\x1b[2A\x1b[2K\ra: 22\r\x1b[2Bend", "a: 22\nb: 1\nend"),
        ("keep\nx\ny\n\x1b[2F\x1b[Jz\n", "keep\nz\n"),
        ("keep\n\x1b[H\x1b[2Jone\n1\n\x1b[H\x1b[2Jtwo\n", "keep\ntwo\n"),
        ("at \x1b710%\x1b899%", "at 99%"),
        ("\x1b[?25l\x1b[1;31mred\x1b(B\x1b[m\r\x1b[m\x1b[K\n", "red\r\n"),
        ("\x1b]0;tïtle\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]stray\nkept \x1bé \x1b]too", "]stray\nkept é ]too"),
    ] {
        for chunk_bytes in [1, 2, 7, 1000] {
            let exit = captured(written, chunk_bytes);
            assert_eq!((&*exit.text(), &*exit.stdout), (shown, written), "{chunk_bytes}");
        }
    }
}

#[test]
fn frames_are_dropped_before_the_cut_and_no_secret_comes_out_of_them() {
    let frames: String = (0..9000).map(|n| format!("\r\x1b[Kfetching {n}")).collect();
    let mut exit = captured(&format!("{frames}\nMIDDLE\n{frames}"), 4096);
    assert_eq!(exit.text(), "fetching 8999\nMIDDLE\nfetching 8999");
    exit.stdout = "What a driver has left.".into();
    assert_eq!(exit.text(), exit.stdout);

    haltable::add_secret("redrawn-0123456789");
    for written in ["redrawn-0123456789\rX", "redrawn\x1b[1m-0123456789"] {
        assert!(!captured(written, 3).text().contains("0123"), "{written:?}");
    }
}

#[tokio::test]
async fn the_virtual_shell_and_a_stopped_call_show_last_frames_too() {
    let script = r"printf '1%%\r\033[32m2%%\n'";
    let bash = BashTool::new().into_tool().unwrap();
    assert_eq!(&*bash.call(json!({"commands": script})).await.output, "2%\n");

    let draw = DynTool::declare("draw", async |_: Arguments, cx: ExecuteContext| {
        cx.stderr("1%\r2%");
        Err::<(), ToolError>("it broke".into())
    });
    assert_has(&draw.build().unwrap().call(json!({})).await.output, "Output so far:\n2%");
}

async fn assert_git_never_waits(tool: DynTool) {
    for code in ["git commit --allow-empty", "git rebase -i HEAD~", "git tag -a v1"] {
        let result = run(&tool, code).await;
        assert_has(&result.output, NO_EDITOR);
        assert_ne!(result.data["exit_code"], 0, "{code}");
    }
    for code in [
        "GIT_EDITOR=true git rebase -i HEAD~",
        "git -c sequence.editor=true rebase -i HEAD~",
        "git -c core.editor='echo by-option >' commit --allow-empty",
        "EDITOR='echo by-variable >' git commit --allow-empty",
    ] {
        let result = run(&tool, code).await;
        assert_eq!(result.data["exit_code"], 0, "{code}: {}", result.output);
    }
    let log = run(&tool, "git --paginate log --format=%s").await;
    assert_eq!(&*log.output, "by-variable\nby-option\ntwo\none\n");
}

/// A repository whose editors and pager never return.
async fn repository() -> TestHome {
    let home = TestHome::new();
    let setup = "git init -q; git config user.name T; git config user.email t@example.invalid
        for key in core.editor sequence.editor core.pager; do git config $key 'sleep 600 #'; done
        git commit -q --allow-empty -m one; git commit -q --allow-empty -m two";
    run(&EvalTool::new(home.root()).into_tool().unwrap(), setup).await;
    home
}

#[tokio::test]
async fn git_opens_no_editor_unless_the_code_chooses_one() {
    let home = repository().await;
    assert_git_never_waits(EvalTool::new(home.root()).into_tool().unwrap()).await;
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn confined_git_opens_no_editor_either() {
    let home = repository().await;
    let tool = EvalTool::with_driver(ConfinedEval::new(home.root()));
    assert_git_never_waits(tool.into_tool().unwrap()).await;
}

#[test]
fn an_editor_that_is_run_directly_is_refused_and_the_hosts_variable_wins() {
    let home = TestHome::new();
    home.write("bin/nano", "#!/bin/sh\necho started with \"$@\"");
    let executable = fs::Permissions::from_mode(0o755);
    fs::set_permissions(home.root().join("bin/nano"), executable).unwrap();
    let path = format!("{}/bin:{}", home.root().display(), env::var("PATH").unwrap());

    let code = "nano notes; nano --version; echo $EDITOR $PAGER";
    let arguments = json!({"action": "shell", "code": code}).to_string();
    let mut command = home.haltable(&["call", "eval_tool", &arguments, "--yes", "--env", "EDITOR"]);
    command.env("PATH", path).env("EDITOR", "mine").env("PAGER", "less");
    let (_, stdout, _) = run_to_exit(command);
    assert_has(&stdout, &format!("nano: {NO_EDITOR}"));
    assert_has(&stdout, r"started with --version\nmine cat");
    assert!(!stdout.contains("started with notes"));
}

#[test]
fn a_table_with_cr_line_endings_keeps_its_rows_amid_other_output() {
    for table in ["name,city\rAnn,Oslo\rBo,Rome\r\n", "a.csv:\nid;note\r1;one\r2;two\nend\n"] {
        assert_eq!(captured(table, 4096).text(), table);
    }
    for frames in ["get a, 1\rget b, 2\n", "a,1\ra,2\rget b, 2\n", "get a\rget b, 2\n"] {
        assert_eq!(captured(frames, 4096).text(), "get b, 2\n");
    }
}
