//! Describes a tool to a client.

use std::sync::Arc;

use haltable::{
    DynTool,
    tool::{Exposure, Hint},
};
use rmcp::model::{Tool, ToolAnnotations};
use serde_json::Value;

pub(super) fn describe(tool: &DynTool, output_schema: Option<&Value>) -> Tool {
    let schema = tool.parameters().as_object().cloned().unwrap_or_default();
    let mut listing = Tool::new(tool.name().to_owned(), tool.description().to_owned(), schema);
    listing.title =
        Some(tool.display_name()).filter(|title| *title != tool.name()).map(String::from);
    listing.output_schema = output_schema.and_then(Value::as_object).cloned().map(Arc::new);

    let is_read_only = tool.has_hint(Hint::ReadOnly);
    let mut annotations = ToolAnnotations::new()
        .read_only(is_read_only)
        .destructive(!is_read_only && !tool.has_hint(Hint::NonDestructive))
        .idempotent(tool.has_hint(Hint::Idempotent))
        .open_world(is_open_world(tool));
    // The revision 2025-03-26 has a title only here.
    annotations.title.clone_from(&listing.title);
    listing.with_annotations(annotations)
}

/// A tool stays in a closed world only if it says that it works on private data, and has no way out.
fn is_open_world(tool: &DynTool) -> bool {
    tool.has_exposure(Exposure::WayOut)
        || tool.has_exposure(Exposure::WayOutIfApproved)
        || !tool.has_exposure(Exposure::PrivateData)
}
