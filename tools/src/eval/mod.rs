//! `eval_tool`: runs shell, Python or Ruby code.

mod local;

use std::{sync::Arc, time::Duration};

use haltable::{
    BuildError, DynTool, ExecuteContext, ToolError,
    process::{Exit, ProcessError},
    tool::{IntoTool, Nature, Output},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use local::LocalEval;

/// Runs code. Every call needs approval.
///
/// Its data is `stdout`, `stderr` and `exit_code`. An exit code other than 0 is still `ok`.
///
/// ```
/// use haltable::{Decision, ExecuteContext, tool::IntoTool};
/// use haltable_tools::eval::EvalTool;
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
/// let cx = ExecuteContext::default().with_approver(async |_| Decision::Approve);
/// let arguments = serde_json::json!({"action": "shell", "code": "echo $((6 * 7))"});
///
/// let result = EvalTool::new(".").into_tool()?.call_with(arguments, &cx).await;
/// assert_eq!(result.data["stdout"], "42\n");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct EvalTool<D = LocalEval>(D);

/// The languages of [`EvalTool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum EvalAction {
    Shell,
    Python,
    Ruby,
}

/// Where [`EvalTool`] runs its code.
pub trait EvalDriver: Send + Sync + 'static {
    /// Runs the code with an empty standard input, and streams its output to `cx`.
    ///
    /// When the token of `cx` fires, it ends all that the code started, and only then gives
    /// [`ProcessError::Stopped`].
    fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<Exit, ProcessError>> + Send;
}

impl EvalTool {
    /// Runs code on this machine, starting in `folder`. See [`LocalEval`].
    pub fn new(folder: impl Into<std::path::PathBuf>) -> Self {
        Self(LocalEval::new(folder))
    }
}

impl<D: EvalDriver> EvalTool<D> {
    /// Runs code wherever `driver` does.
    pub fn with_driver(driver: D) -> Self {
        Self(driver)
    }
}

impl<D: EvalDriver> IntoTool for EvalTool<D> {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let driver = Arc::new(self.0);
        DynTool::builder(move |args, cx| eval(driver.clone(), args, cx))
            .name("eval_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .output_schema::<Data>()
            .validate(Args::validate)
            .nature(Args::nature)
            .background()
            .build()
    }
}

/// Runs code, and gives its output. Whatever it leaves running is ended.
#[derive(Deserialize, JsonSchema)]
struct Args {
    action: EvalAction,
    code: String,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Data<'a> {
    stdout: &'a str,
    stderr: &'a str,
    exit_code: i32,
}

impl Args {
    fn validate(&self) -> Result<(), ToolError> {
        // A shell drops it, and so would run other code than was approved.
        if self.code.contains('\0') {
            return Err("`code` holds a NUL character. Write it as an escape.".into());
        }
        Ok(())
    }

    fn nature(&self) -> Nature {
        let timeout = self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        timeout.into_iter().fold(Nature::changes(), Nature::timeout)
    }
}

async fn eval(
    driver: Arc<impl EvalDriver>,
    args: Args,
    cx: ExecuteContext,
) -> Result<Output, ToolError> {
    match driver.run(args.action, args.code, &cx).await {
        Ok(exit) => Ok(output(&exit)?.text(report(&exit)).metadata("exit_code", exit.exit_code)),
        Err(ProcessError::Stopped(exit)) => {
            // The runtime shows the model what was streamed.
            let partial = output(&exit)?.text("");
            Err(ToolError::from(ProcessError::Stopped(exit)).with_output(partial))
        }
        Err(error) => Err(error.into()),
    }
}

fn output(Exit { stdout, stderr, exit_code, .. }: &Exit) -> serde_json::Result<Output> {
    serde_json::to_value(Data { stdout, stderr, exit_code: *exit_code }).map(Output::new)
}

/// What the model is shown: the output as it is, and only what is out of the ordinary beside it.
fn report(exit: &Exit) -> String {
    let mut text = exit.stdout.clone();
    let mut add = |part: String| {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &part;
    };
    if !exit.stderr.is_empty() {
        add(format!("[stderr]\n{}", exit.stderr));
    }
    if exit.exit_code != 0 {
        add(format!("[exit code {}]", exit.exit_code));
    }
    match exit.left_running {
        0 => {}
        1 => add("[1 process was left running, and has been ended]".into()),
        count => add(format!("[{count} processes were left running, and have been ended]")),
    }
    text
}
