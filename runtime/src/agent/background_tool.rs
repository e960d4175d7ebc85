//! The tool through which a model manages its background calls.

use std::sync::LazyLock;

use crate::{error::BuildError, machine::BACKGROUND_TOOL, policy::Nature, tool::DynTool};

/// Lists your background calls, or reads, waits for or cancels one.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[allow(dead_code, reason = "the state machine reads the arguments")]
struct BackgroundArgs {
    action: Action,
    #[schemars(extend("x-haltable-actions" = [Action::Read, Action::Wait, Action::Cancel]))]
    handle: Option<u64>,
    /// The most seconds to wait.
    #[schemars(range(min = 0))]
    #[schemars(extend("x-haltable-actions" = [Action::Wait, Action::Cancel]))]
    timeout: Option<f64>,
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Read,
    Wait,
    Cancel,
}

/// Returns the tool, which all agents share. Its handler never runs in a session, where the state
/// machine answers its calls.
pub(super) fn tool() -> Result<DynTool, BuildError> {
    static TOOL: LazyLock<Result<DynTool, BuildError>> = LazyLock::new(declare);
    TOOL.clone()
}

fn declare() -> Result<DynTool, BuildError> {
    let handler = async |_: BackgroundArgs| Err::<(), _>("it works only within a session".into());
    DynTool::builder(handler).name(BACKGROUND_TOOL).nature(|_| Nature::reads().repeatable()).build()
}
