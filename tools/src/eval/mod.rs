//! `eval_tool`: runs shell, Python or Ruby code.

#[cfg(all(feature = "confine", target_os = "linux"))]
mod confined;
#[cfg(feature = "sandbox")]
mod container;
mod driver;
mod interpreter;
mod local;
mod unattended;
#[cfg(all(any(feature = "confine", feature = "sandbox"), target_os = "linux"))]
mod user_namespace;

use std::{future::ready, sync::Arc, time::Duration};

use futures::FutureExt;
use haltable::{
    BuildError, DynTool, ExecuteContext, ToolError,
    tool::{self, IntoTool, Nature, Output, ToolBuilder},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{command_output, operation_log::OperationLog};

#[cfg(all(feature = "confine", target_os = "linux"))]
pub use confined::ConfinedEval;
#[cfg(feature = "sandbox")]
pub use container::ContainerEval;
pub use driver::{EvalAction, EvalDriver};
pub use local::LocalEval;

const DESCRIPTION: &str = "Runs code, and gives its output. Whatever it leaves running is ended.";
const UNCONFINED_WARNING: &str = "This code leaves the sandbox. It runs with all your rights, and can \
    reach the network and every file that you can.";

/// Runs code. Every call needs approval, unless the driver [confines](EvalDriver::confinement) it.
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

impl EvalTool {
    /// Runs code on this machine, starting in `folder`. See [`LocalEval`].
    pub fn new(folder: impl Into<std::path::PathBuf>) -> Self {
        Self(LocalEval::new(folder))
    }
}

impl<D: EvalDriver> EvalTool<D> {
    /// Runs code with `driver`.
    pub fn with_driver(driver: D) -> Self {
        Self(driver)
    }
}

impl<D: EvalDriver> IntoTool for EvalTool<D> {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let driver = Arc::new(self.0);
        let call_driver = driver.clone();
        let is_confined = driver.confinement().is_some();
        let nature =
            move |args: &Args| if is_confined { args.nature().confined() } else { args.nature() };

        let Some(outside) = driver.unconfined().map(Arc::new) else {
            let tool = DynTool::builder(move |args, cx| eval(call_driver.clone(), args, cx));
            return build(tool.validate(Args::validate).nature(nature), driver);
        };

        let handler = move |args: ConfinedArgs, cx: ExecuteContext| {
            if args.is_unconfined() {
                eval(outside.clone(), args.common, cx).left_future()
            } else {
                eval(call_driver.clone(), args.common, cx).right_future()
            }
        };
        let tool = DynTool::builder(handler)
            .validate(|args: &ConfinedArgs| args.common.validate())
            .nature(move |args: &ConfinedArgs| {
                let nature = nature(&args.common);
                if args.is_unconfined() { nature.unconfined() } else { nature }
            })
            .preview(|args: ConfinedArgs| {
                ready(args.is_unconfined().then(|| UNCONFINED_WARNING.into()))
            });
        build(tool, driver)
    }
}

/// Declares what does not depend on the tool's arguments.
fn build<A: tool::Args>(
    tool: ToolBuilder<A>,
    driver: Arc<impl EvalDriver>,
) -> Result<DynTool, BuildError> {
    let description = match driver.confinement() {
        Some(confinement) => format!("{DESCRIPTION} {confinement}"),
        None => DESCRIPTION.into(),
    };
    let mut tool = tool
        .name("eval_tool")
        .description(description)
        .version(env!("CARGO_PKG_VERSION"))
        .output::<command_output::Data>()
        .exposes(driver.exposures())
        .background();

    if let Some(root) = driver.local_root() {
        tool = tool.changes_files(move |_| Some(root.clone()));
    }
    if driver.has_session_state() {
        tool = tool.on_session_end(move |session| {
            let driver = driver.clone();
            async move { driver.end_session(session).await }
        });
    }
    tool.build()
}

// The arguments of a tool whose code may leave its sandbox.
#[derive(Deserialize, JsonSchema)]
struct ConfinedArgs {
    #[serde(flatten)]
    common: Args,
    /// Run outside the sandbox, if the user approves. Only for code that the sandbox has stopped.
    unconfined: Option<bool>,
}

impl ConfinedArgs {
    fn is_unconfined(&self) -> bool {
        self.unconfined == Some(true)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Args {
    action: EvalAction,
    code: String,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout: Option<f64>,
}

impl Args {
    fn validate(&self) -> Result<(), ToolError> {
        // A shell drops NUL characters, so it would run different code from what was approved.
        if self.code.contains('\0') {
            return Err("`code` holds a NUL character. Write it as an escape.".into());
        }
        Ok(())
    }

    fn nature(&self) -> Nature {
        match self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(timeout) => Nature::changes().timeout(timeout),
            None => Nature::changes(),
        }
    }
}

async fn eval(
    driver: Arc<impl EvalDriver>,
    args: Args,
    cx: ExecuteContext,
) -> Result<Output, ToolError> {
    let mut log = OperationLog::start("eval_tool", args.action, &cx);
    let outcome = driver.run(args.action, args.code, &cx).await;
    log.details.exit_code = outcome.as_ref().ok().map(|exit| exit.code);
    log.finish(command_output::result(outcome))
}
