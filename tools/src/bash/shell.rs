//! One session's shell.

use std::{sync::Arc, time::Duration};

use haltable::{
    ExecuteContext, SessionTool, ToolError,
    process::{Capture, ProcessError},
    tool::Output,
};
use tokio::time::{Instant, sleep};

use super::{
    args::Args,
    guard::Guard,
    interpreter::{Ending, Script, State},
    settings::Settings,
};
use crate::exit;

/// As bash reports a script that SIGTERM ended.
const STOPPED: i32 = 143;
/// Stands in for no deadline, as bashkit adds it to the clock.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(super) struct Shell {
    settings: Arc<Settings>,
    /// `None` until the first call has opened the mounts.
    state: Option<State>,
}

impl Shell {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, state: None }
    }

    async fn run(
        &mut self,
        text: String,
        capture: Arc<Capture>,
        cx: &ExecuteContext,
    ) -> Result<Ending, ToolError> {
        // jq heeds no cancel, but only this deadline. It comes just after the call's own.
        let left = cx.deadline().map_or(A_YEAR, |deadline| deadline - Instant::now());
        let timeout = left.min(A_YEAR).saturating_add(cx.grace().min(A_YEAR) / 4);
        let (settings, state) = (self.settings.clone(), self.state.clone());
        let max_growth = settings.max_growth();
        let script = Script { settings, state, text, timeout, capture };

        let running = cx.blocking(move |cx| {
            let guard = Arc::new(Guard::default());
            guard.run(cx, max_growth, async || script.run(&guard).await)
        });
        // To outlast the grace period would cost the session its state. The runtime still waits
        // for the thread, and says so if it does not end.
        let given_up = async {
            cx.token().cancelled().await;
            sleep(cx.grace() - cx.grace() / 4).await;
        };
        let ran = tokio::select! {
            biased;
            ran = running => ran?,
            () = given_up => return Ok(Ending::Cancelled),
        };
        let (ending, state) =
            ran.map_err(|error| format!("The shell's thread could not be started: {error}"))??;
        self.state = Some(state);
        Ok(ending)
    }
}

impl SessionTool for Shell {
    type Args = Args;
    type Output = Output;

    async fn call(&mut self, args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
        let capture = Arc::new(Capture::new(&cx));
        match self.run(args.commands, capture.clone(), &cx).await? {
            Ending::Exited(exit_code) => exit::result(Ok(capture.finish(exit_code))),
            Ending::Cancelled => exit::result(Err(ProcessError::Stopped(capture.finish(STOPPED)))),
            Ending::Refused(fault) => {
                Err(ToolError::from(fault).with_output(exit::result(Ok(capture.finish(STOPPED)))?))
            }
        }
    }
}
