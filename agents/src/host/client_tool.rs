//! The tools that a client declares when it creates a session.
//!
//! The doc comments on `ClientTool` and its fields appear in the OpenAPI document.

use std::{panic::resume_unwind, thread};

use haltable::{__private::SchemaBudget, BuildError, DynTool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::{ApiError, ErrorCode};

const MAX_TOOLS: usize = 128;
const MAX_TOOLS_BYTES: usize = 256 << 10;

/// A tool that the client itself runs.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTool {
    #[schemars(regex(pattern = "^[A-Za-z0-9_-]{1,64}$"))]
    pub name: String,
    /// What the model is told that it does.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, which are an object. Without it, it takes none. A `$ref`
    /// must point into it.
    #[serde(alias = "input_schema", alias = "schema")]
    pub parameters: Option<Map<String, Value>>,
}

/// What to do with a client's tool whose schema exceeds the limits.
#[derive(Clone, Copy, PartialEq)]
pub enum OversizedSchema {
    /// Fail, so that the session is not created.
    Reject,
    /// Make the tool's calls fail. A session that was stored under wider limits must still open.
    DisableTool,
}

pub fn check_size(tools: &[ClientTool]) -> Result<(), ApiError> {
    if tools.len() > MAX_TOOLS || json!(tools).to_string().len() > MAX_TOOLS_BYTES {
        let message = format!("`tools` may be {MAX_TOOLS}, and take {MAX_TOOLS_BYTES} bytes");
        return Err(ApiError::new(ErrorCode::TooLarge, message));
    }
    Ok(())
}

/// Builds a session's client tools, and blocks until that is done.
///
/// Their schemas are compiled on a thread of low priority, so that one user's costly schemas do not
/// delay another user's cancel.
pub fn build_all(
    tools: Vec<ClientTool>,
    oversized: OversizedSchema,
) -> Result<Vec<DynTool>, BuildError> {
    if tools.is_empty() {
        return Ok(Vec::new());
    }

    let span = tracing::Span::current();
    let build = move || {
        // Only Linux gives each thread a priority of its own.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);

        let _entered = span.enter();
        let mut budget = SchemaBudget::for_client();
        tools.into_iter().map(|tool| tool.build(&mut budget, oversized)).collect()
    };
    let thread = thread::Builder::new().spawn(build).map_err(|error| {
        BuildError::new(format!("no thread could be started for the client's tools: {error}"))
    })?;
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

impl ClientTool {
    /// Builds the tool, and charges its schema to the session's `budget`.
    fn build(
        self,
        budget: &mut SchemaBudget,
        oversized: OversizedSchema,
    ) -> Result<DynTool, BuildError> {
        let tool = DynTool::client(&self.name).description(self.description);
        let Some(schema) = self.parameters.map(Value::Object) else { return tool.build() };
        let Err(error) = budget.take(&schema) else { return tool.parameters(schema).build() };

        let reason = format!("the tool `{:.80}` {error}", self.name);
        if oversized == OversizedSchema::Reject {
            return Err(BuildError::new(reason));
        }

        tracing::warn!("a stored session cannot call one of its client's tools: {reason}");
        let message = format!("No arguments can work in this session, because {reason}.");
        tool.parameters(json!({"type": "object"}))
            .validate(move |_| Err(message.clone().into()))
            .build()
    }
}
