//! The things that can be given to an agent as a tool.

use super::{
    builder::ToolBuilder,
    dyn_tool::DynTool,
    handler::{Args, Handler},
};
use crate::error::BuildError;

/// Anything that can be given to an agent as a tool: a [`Handler`], a [`ToolBuilder`] or a
/// [`DynTool`].
///
/// You can implement it, without naming `Shape`, for a type that holds a tool's settings.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tool",
    note = "write `async fn(args: A) -> Result<T, ToolError>`, with `cx: ExecuteContext` after `args` if you want it",
    note = "`A` must derive `Deserialize` and `JsonSchema`, `T` must be `Serialize`, and the future must be `Send`",
    note = "for a `Tool` or a `SessionTool`, pass a function that makes one, such as `MyTool::default`"
)]
pub trait IntoTool<Shape = ()> {
    /// Builds the tool.
    #[track_caller]
    fn into_tool(self) -> Result<DynTool, BuildError>;
}

impl<H: Handler<Shape>, Shape> IntoTool<(Shape,)> for H {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        DynTool::builder(self).build()
    }
}

impl<A: Args> IntoTool for ToolBuilder<A> {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        self.build()
    }
}

impl IntoTool for DynTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        Ok(self)
    }
}
