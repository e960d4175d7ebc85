//! Runs one script, and finds out what it leaves for the next.
//!
//! Each script gets a new interpreter. bashkit stops one by dropping its work, which leaves it in
//! whatever function or subshell it was in, and fixes its deadline when it is built.

use std::{future::ready, sync::Arc, time::Duration};

use bashkit::{Bash, Error, FileSystem, LimitExceeded, ShellState};
use haltable::{ToolError, process::Capture};

use super::{
    guard::{Guard, Stop},
    settings::Settings,
};

/// What a session keeps from call to call.
#[derive(Clone)]
pub(super) struct State {
    files: Arc<dyn FileSystem>,
    /// Variables, functions, aliases and the folder.
    shell: Arc<ShellState>,
}

pub(super) enum Ending {
    Exited(i32),
    Cancelled,
    /// It went over a limit, which this names.
    Refused(String),
}

pub(super) struct Script {
    pub settings: Arc<Settings>,
    pub state: Option<State>,
    pub text: String,
    pub timeout: Duration,
    pub capture: Arc<Capture>,
}

impl Script {
    pub async fn run(self, guard: &Arc<Guard>) -> Result<(Ending, State), ToolError> {
        let Self { settings, state, text, timeout, capture } = self;
        let files = match &state {
            Some(state) => state.files.clone(),
            None => settings.file_system().await?,
        };
        let mut bash = guard.build(settings.interpreter(files.clone(), timeout));
        let before = state.map_or_else(|| Arc::new(bash.shell_state()), |state| state.shell);
        bash.restore_shell_state(&before);

        let ran = bash
            .execute(&text)
            .stdout_fn(|bytes| {
                capture.stdout(&bytes);
                ready(Ok(()))
            })
            .stderr_fn(|bytes| {
                capture.stderr(&bytes);
                ready(Ok(()))
            })
            .await;
        let stop = guard.release();
        if ran.as_ref().is_ok_and(|ran| ran.stdout_truncated || ran.stderr_truncated) {
            let limit = settings.max_memory_bytes;
            capture.stderr(format!("[Output after {limit} bytes was dropped.]\n").as_bytes());
        }

        let mut shell = Arc::new(bash.shell_state());
        let is_inside = ran.is_err() && is_inside(&mut bash, &before, &shell).await;
        let ending = ending(ran.map(|ran| ran.exit_code), stop, &capture);
        if is_inside {
            shell = before;
            capture.stderr(b"[The variables and the folder are as they were before this call.]\n");
        }
        Ok((ending, State { files, shell }))
    }
}

/// Whether a script was cut off in a function, a subshell or another script, so that the state
/// `after` it is not the session's own.
async fn is_inside(bash: &mut Bash, before: &ShellState, after: &ShellState) -> bool {
    let has = |name| after.arrays.get(name).is_some_and(|array| !array.is_empty());
    has("FUNCNAME")
        || has("BASH_SOURCE")
        || after.env.get("SHLVL") != before.env.get("SHLVL")
        || !bash.exec("((BASH_SUBSHELL == 0))").await.is_ok_and(|test| test.exit_code == 0)
}

fn ending(ran: Result<i32, Error>, stop: Option<Stop>, capture: &Capture) -> Ending {
    let fault = match (ran, stop) {
        (_, Some(Stop::TooDeep)) => {
            "It is nested too deeply. Use a loop, or a flatter expression.".into()
        }
        (Ok(exit_code), _) => return Ending::Exited(exit_code),
        (_, Some(Stop::Cancelled)) => return Ending::Cancelled,
        (_, Some(Stop::TooLarge)) => "It took too much memory. Work on less at a time.".into(),
        (Err(Error::ResourceLimit(limit @ LimitExceeded::MaxFunctionDepth(_))), _) => {
            format!("It went over a limit: {limit}. Use a loop.")
        }
        (Err(Error::ResourceLimit(limit)), _) => {
            format!("It went over a limit: {limit}. Work on less at a time.")
        }
        (Err(error), None) => {
            capture.stderr(format!("bash: {error}\n").as_bytes());
            return Ending::Exited(if matches!(error, Error::Parse { .. }) { 2 } else { 1 });
        }
    };
    Ending::Refused(format!("The script was stopped. {fault}"))
}
