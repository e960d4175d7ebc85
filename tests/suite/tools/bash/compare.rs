//! Runs the scripts in `scripts/` in `bash_tool` and in the real bash, and compares what they do.
//!
//! Each line is a script, and one that starts with two spaces continues it. A script starts in a
//! fresh copy of the files that `inputs.sh` makes. Its output, its exit code and the files that it
//! leaves must be the same in both shells, unless it is marked:
//!
//! - `fails: SCRIPT` must give a message and an exit code other than 0 in `bash_tool`.
//! - `SCRIPT #=> OUTPUT` must print this, with `\n` for a line's end. That is for a program which
//!   the machine may lack, or whose answer depends on the machine or on its version.
//!
//! A script in `inputs.txt` runs once for each kind of input, which `$f` names. It may be marked
//! `fails(KIND KIND): SCRIPT`.

use std::{collections::HashSet, fs, path::Path, process::Stdio};

use haltable_tools::bash::BashTool;
use tokio::process::Command;

use super::Shell;

const KINDS: [&str; 7] = ["plain", "crlf", "latin1", "binary", "empty", "unended", "utf8"];
const INPUTS: &str = include_str!("inputs.sh");
const LIST_FILES: &str =
    r"cd ~/work; find . -printf '%p %y %m %l\n' -type f -exec md5sum {} + | cat";

struct Case {
    script: String,
    expected: Expected,
}

enum Expected {
    Same,
    Failure,
    Output(String),
}

fn cases(subject: &str) -> Vec<Case> {
    let path = format!("{}/suite/tools/bash/scripts/{subject}.txt", env!("CARGO_MANIFEST_DIR"));
    let text = fs::read_to_string(path).unwrap().replace("\n  ", "\0");
    let mut cases = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let line = line.replace('\0', "\n");
        let marked = line.split_once(": ").filter(|(mark, _)| mark.starts_with("fails"));
        let (mark, script) = marked.unwrap_or(("", &line));
        if let Some((script, output)) = script.split_once(" #=> ") {
            let expected = Expected::Output(output.replace(r"\n", "\n") + "\n");
            cases.push(Case { script: script.into(), expected });
        } else if subject == "inputs" {
            cases.extend(KINDS.map(|kind| Case {
                // A result's text would hide a change to bytes that are not UTF-8.
                script: format!("{{ {}; }} > output", script.replace("$f", kind)),
                expected: if mark.contains(kind) { Expected::Failure } else { Expected::Same },
            }));
        } else {
            let expected = if mark.is_empty() { Expected::Same } else { Expected::Failure };
            cases.push(Case { script: script.into(), expected });
        }
    }
    cases
}

struct Ran {
    stdout: String,
    stderr: String,
    exit_code: i64,
}

async fn run_virtual(shell: &Shell, script: &str) -> Ran {
    let data = shell.run(script).await.data;
    let text = |name: &str| data[name].as_str().unwrap_or_default().to_owned();
    Ran {
        stdout: text("stdout"),
        stderr: text("stderr"),
        exit_code: data["exit_code"].as_i64().unwrap(),
    }
}

async fn run_real(home: &Path, script: &str) -> Ran {
    let output = Command::new("bash")
        .args(["-c", &format!("umask 022; cd; {script}")])
        .env_clear()
        .envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C.UTF-8"), ("TZ", "UTC")])
        .env("HOME", home)
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap();
    Ran {
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
        exit_code: output.status.code().unwrap().into(),
    }
}

fn shell() -> Shell {
    Shell::of(BashTool::new().jq().env("LC_ALL", "C.UTF-8"))
}

/// What is wrong with the way that `shell` runs a case, if anything is.
async fn mismatch(case: &Case, shell: &Shell, home: &Path) -> Option<String> {
    let script = format!("cd; rm -rf work; cp -a inputs work; cd work; (\n{}\n)", case.script);
    let ours = run_virtual(shell, &script).await;
    let Ran { stdout, stderr, exit_code } = &ours;
    let said = format!("gave {stdout:?}, {stderr:?} and {exit_code}");
    match &case.expected {
        Expected::Failure => (*exit_code == 0 || stderr.is_empty()).then_some(said),
        Expected::Output(output) => (stdout != output || *exit_code != 0).then_some(said),
        Expected::Same => {
            let real = run_real(home, &script).await;
            if (stdout, exit_code) != (&real.stdout, &real.exit_code) {
                return Some(format!(
                    "{said}\n  not  {:?}, {:?} and {}",
                    real.stdout, real.stderr, real.exit_code
                ));
            }
            let (ours, real) =
                tokio::join!(run_virtual(shell, LIST_FILES), run_real(home, LIST_FILES));
            let ours: HashSet<_> = ours.stdout.lines().collect();
            let real: HashSet<_> = real.stdout.lines().collect();
            (ours != real).then(|| format!("left {:?}\n  not  {:?}", &ours - &real, &real - &ours))
        }
    }
}

async fn compare(subject: &str) {
    let shell = shell();
    let home = tempfile::tempdir().unwrap();
    let make_inputs = format!("mkdir inputs; cd inputs\n{INPUTS}");
    shell.output_of(&make_inputs).await;
    assert_eq!(run_real(home.path(), &make_inputs).await.exit_code, 0);
    let mut mismatches = Vec::new();
    for case in cases(subject) {
        if let Some(mismatch) = mismatch(&case, &shell, home.path()).await {
            mismatches.push(format!("{}\n  {mismatch}", case.script));
        }
    }
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}

macro_rules! subjects {
    ($($subject:ident),*) => {
        const SUBJECTS: &[&str] = &[$(stringify!($subject)),*];
        $(
            #[tokio::test]
            #[cfg_attr(not(service = "gnu"), ignore = "needs the GNU tools and jq")]
            async fn $subject() {
                compare(stringify!($subject)).await;
            }
        )*
    };
}

subjects!(awk, diff, files, grep, inputs, jq, language, numbers, others, sed, text, xargs);

#[tokio::test]
async fn every_command_that_is_offered_has_a_script() {
    let scripts: Vec<_> =
        SUBJECTS.iter().flat_map(|subject| cases(subject)).map(|case| case.script).collect();
    let is_prefix =
        |word: &&str| ["do", "then", "if", "while", "!"].contains(word) || word.contains('=');
    let used: HashSet<_> = scripts
        .iter()
        .flat_map(|script| script.split([';', '|', '&', '(', ')', '{', '\n']))
        .filter_map(|command| command.split_whitespace().find(|word| !is_prefix(word)))
        .collect();
    let shell = shell();
    let keywords = shell.output_of("compgen -k").await;
    let offered = shell.output_of("compgen -b; compgen -c").await;
    assert!(offered.lines().any(|name| name == "sort"), "{offered}");
    let is_covered =
        |name: &&str| used.contains(name) || keywords.lines().any(|keyword| keyword == *name);
    let uncovered: HashSet<_> = offered.lines().filter(|name| !is_covered(name)).collect();
    assert!(uncovered.is_empty(), "{uncovered:?}");
}
