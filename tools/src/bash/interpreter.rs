//! The child's side of a session's shell. It runs each script, and saves the state for the next.
//!
//! Each script gets a new interpreter, for two reasons. bashkit stops a script by dropping its
//! future, which leaves the interpreter in whatever function or subshell it was in. It also fixes
//! the deadline when the interpreter is built.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bashkit::{Bash, Error, ExecResult, FileSystem, LimitExceeded, ShellState, StreamData};
use haltable::{__private::CancelWatch, ExecuteContext, ToolError, process::Capture};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Builder, time::Instant};

use super::{locale::Locale, monitor::Monitor, settings::Settings};

/// The exit code of a refused script, which is the one that bash gives for a misused builtin.
const REFUSED_EXIT_CODE: i32 = 2;
const OUTPUT_LOST: &str = "bash: some of the output is missing, as happens in this shell when `find` \
    both prints and runs commands. Add `| cat` to that command.";
/// The timeout of a call without a deadline. bashkit adds it to the clock, so it must not overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// bashkit parses a long script on the blocking pool, so those threads need a deep stack too.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The one session that this child process serves.
static SESSION: Mutex<Option<ShellSession>> = Mutex::new(None);

/// What a shell keeps from one call to the next.
struct ShellSession {
    settings: Arc<Settings>,
    files: Arc<dyn FileSystem>,
    /// The variables, functions, aliases and working folder. It is `None` before the first script.
    state: Option<ShellState>,
}

/// What the host sends to the child for each call.
#[derive(Serialize, Deserialize)]
pub(super) struct ScriptRequest {
    /// The settings, which are sent only with a new child's first script.
    pub settings: Option<Arc<Settings>>,
    pub host_pid: u32,
    pub text: String,
}

/// How a script ended. This is the child's reply to a [`ScriptRequest`].
#[derive(Serialize, Deserialize)]
pub(super) enum ScriptOutcome {
    Exited(i32),
    Cancelled,
    /// The script went over a limit, which the message names.
    #[serde(rename = "Refused")]
    OverLimit(String),
    /// The shell could not be set up, for the reason that the message gives.
    NotStarted(String),
}

/// Runs one script. This is the entry point that the child process executes for each call.
pub(super) fn run(request: ScriptRequest, cx: &ExecuteContext) -> ScriptOutcome {
    try_run(request, cx).unwrap_or_else(|error| ScriptOutcome::NotStarted(error.to_string()))
}

fn try_run(request: ScriptRequest, cx: &ExecuteContext) -> Result<ScriptOutcome, ToolError> {
    let mut session = SESSION.lock();
    let runtime = Builder::new_current_thread()
        .enable_time()
        .thread_stack_size(PARSER_STACK_BYTES)
        .build()?;

    runtime.block_on(async {
        if let Some(settings) = request.settings {
            *session = Some(ShellSession::start(settings, request.host_pid).await?);
        }
        let session = session.as_mut().ok_or("The shell has no settings.")?;
        session.run(&request.text, cx).await
    })
}

impl ShellSession {
    async fn start(mut settings: Arc<Settings>, host_pid: u32) -> Result<Self, ToolError> {
        let files = settings.build_file_system(host_pid).await?;
        // The file system now has its own copies, so these would only take up memory.
        Arc::make_mut(&mut settings).files.clear();
        Ok(Self { settings, files, state: None })
    }

    async fn run(&mut self, script: &str, cx: &ExecuteContext) -> Result<ScriptOutcome, ToolError> {
        let timeout = interpreter_timeout(cx);
        let functions = self.state.as_ref().map(|state| state.functions.clone());
        let functions = functions.unwrap_or_default();
        let variables = self.variables();
        let predicted_locale = Locale::predict(script, variables.iter().copied(), &functions);
        let monitor = Arc::new(Monitor::new(script, functions, &variables));
        // `grep` is wrapped only in a call that may use the C locale.
        let locale = if monitor.needs_wrapped_grep() { Locale::C } else { predicted_locale };
        let mut bash =
            self.settings.build_interpreter(self.files.clone(), timeout, &monitor, locale);

        let cancel_flag = bash.cancellation_token();
        monitor.register_cancel_flag(&cancel_flag);
        // A busy script never yields, so another thread has to wait for the call to be cancelled.
        let _watch = CancelWatch::new(cx.token(), {
            let monitor = monitor.clone();
            move || monitor.stop()
        })?;

        let before = self.state.take().unwrap_or_else(|| bash.shell_state());
        bash.restore_shell_state(&before);
        // The monitor learns from this lookup whether the working folder's path has a link.
        monitor.note_command("cd", &[]);
        let _ = bash.fs().stat(&before.cwd).await;
        monitor.note_command(":", &[]);

        // This capture only decodes the output and streams it. The host collects the text.
        let capture = Arc::new(Capture::new(cx));
        let result = execute(&mut bash, script, &capture, &monitor).await;
        // The flag is cleared because `was_interrupted_in_nested_scope` runs one more command.
        let was_stopped = cancel_flag.swap(false, Ordering::Relaxed);
        if result.as_ref().is_ok_and(|result| result.stdout_truncated || result.stderr_truncated) {
            let limit = self.settings.max_memory_bytes;
            capture.stderr(format!("[Output after {limit} bytes was dropped.]\n").as_bytes());
        }

        let mut after = bash.shell_state();
        let mut refusal = monitor.take_refusal();
        if refusal.is_none() && result.is_ok() {
            refusal = monitor.check_final_state(&after);
        }
        let must_roll_back =
            result.is_err() && was_interrupted_in_nested_scope(&mut bash, &before, &after).await;

        let outcome = match (refusal, result) {
            (Some(refusal), _) => {
                capture.stderr(format!("{refusal}\n[The script was stopped.]\n").as_bytes());
                ScriptOutcome::Exited(REFUSED_EXIT_CODE)
            }
            (None, Ok(result)) => ScriptOutcome::Exited(result.exit_code),
            (None, Err(_)) if was_stopped => ScriptOutcome::Cancelled,
            (None, Err(error)) => report_error(error, &capture),
        };
        if must_roll_back {
            after = before;
            capture.stderr(b"[The variables and the folder are as they were before this call.]\n");
        }

        capture.finish(0);
        self.state = Some(after);
        Ok(outcome)
    }

    /// Returns the session's variables. An array is listed once for each of its elements.
    fn variables(&self) -> Vec<(&String, &String)> {
        let Some(state) = &self.state else {
            return self.settings.env.iter().map(|(name, value)| (name, value)).collect();
        };
        let mut variables: Vec<_> = state.env.iter().chain(&state.variables).collect();
        for (name, array) in &state.arrays {
            variables.extend(array.values().map(|value| (name, value)));
        }
        for (name, array) in &state.assoc_arrays {
            variables.extend(array.values().map(|value| (name, value)));
        }
        variables
    }
}

/// Returns a timeout that expires just after the call's own deadline.
///
/// The interpreter needs one because jq ignores cancellation, and stops only for this timeout.
fn interpreter_timeout(cx: &ExecuteContext) -> Duration {
    let remaining = cx.deadline().map_or(MAX_TIMEOUT, |deadline| deadline - Instant::now());
    let margin = cx.grace().min(MAX_TIMEOUT) / 4;
    remaining.min(MAX_TIMEOUT).saturating_add(margin)
}

/// Runs the script and streams its output. It is refused if bashkit fails to stream some of that.
async fn execute(
    bash: &mut Bash,
    script: &str,
    capture: &Arc<Capture>,
    monitor: &Monitor,
) -> bashkit::Result<ExecResult> {
    let streamed_bytes = Arc::new(AtomicUsize::new(0));
    // This is a callback because bashkit's other sinks are async, and wait for a busy command.
    let on_output = Box::new({
        let capture = capture.clone();
        let streamed_bytes = streamed_bytes.clone();
        move |stdout: &StreamData, stderr: &StreamData| {
            streamed_bytes.fetch_add(stdout.len(), Ordering::Relaxed);
            capture.stdout(stdout.as_bytes());
            capture.stderr(stderr.as_bytes());
        }
    });

    let result = bash.exec_streaming(script, on_output).await?;
    if result.stdout.len() > streamed_bytes.load(Ordering::Relaxed) && !result.stdout_truncated {
        monitor.refuse(OUTPUT_LOST.into());
    }
    Ok(result)
}

/// Whether the script was interrupted inside a function, a subshell or another script.
///
/// If it was, the state `after` belongs to that scope, and must not become the session's.
async fn was_interrupted_in_nested_scope(
    bash: &mut Bash,
    before: &ShellState,
    after: &ShellState,
) -> bool {
    let has_entries = |name| after.arrays.get(name).is_some_and(|array| !array.is_empty());
    has_entries("FUNCNAME")
        || has_entries("BASH_SOURCE")
        || after.env.get("SHLVL") != before.env.get("SHLVL")
        || !bash.exec("((BASH_SUBSHELL == 0))").await.is_ok_and(|test| test.exit_code == 0)
}

/// Turns an error of the interpreter into an outcome. All but limits are printed, as bash would.
fn report_error(error: Error, capture: &Capture) -> ScriptOutcome {
    if let Error::ResourceLimit(limit) = &error {
        let advice = match limit {
            LimitExceeded::MaxFunctionDepth(_) => "Use a loop.",
            _ => "Work on less at a time.",
        };
        return ScriptOutcome::OverLimit(format!(
            "The script was stopped. It went over a limit: {limit}. {advice}"
        ));
    }

    capture.stderr(format!("bash: {error}\n").as_bytes());
    let exit_code = if matches!(error, Error::Parse { .. }) { 2 } else { 1 };
    ScriptOutcome::Exited(exit_code)
}
