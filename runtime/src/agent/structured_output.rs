//! Structured output, which the model gives as the arguments of a tool that never runs.
//!
//! A tool works with every provider, even alongside other tools, and its arguments are coerced,
//! validated and explained like any others. The providers' own JSON modes cannot be relied on for
//! any of that.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    error::BuildError,
    policy::Nature,
    protocol::ToolCall,
    schema::derive,
    tool::{Args, Arguments, DynTool, InvalidArguments, ToolBuilder},
};

pub(crate) const ANSWER_TOOL: &str = "final_answer";
const DESCRIPTION: &str =
    "Gives your answer, and ends your work. Always answer by calling this, never in plain text.";

/// What a model is told when it answers in plain text.
pub(super) const REMINDER: &str = "Give your answer by calling the tool final_answer.";

/// The tool through which an agent gives its structured answer.
#[derive(Clone)]
pub(crate) struct StructuredOutput {
    pub tool: DynTool,
    layout: AnswerLayout,
}

/// Where the answer is in the tool's arguments, which are always an object.
#[derive(Clone, Copy, PartialEq)]
enum AnswerLayout {
    /// The answer is an object, and is the arguments themselves.
    Direct,
    /// The answer is under the key `value`.
    Wrapped,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Wrapped<T> {
    #[allow(dead_code, reason = "the value is only validated")]
    value: T,
}

impl StructuredOutput {
    pub fn of_type<T: Args>() -> Result<Self, BuildError> {
        let derived = derive::<T>();
        if derived.schema["type"] == "object" {
            let tool = DynTool::builder(async |_: T| Ok(()));
            Self::new(tool, &derived.description, AnswerLayout::Direct)
        } else {
            let tool = DynTool::builder(async |_: Wrapped<T>| Ok(()));
            Self::new(tool, &derived.description, AnswerLayout::Wrapped)
        }
    }

    pub fn of_schema(schema: Value) -> Result<Self, BuildError> {
        let tool = DynTool::declare(ANSWER_TOOL, async |_: Arguments| Ok(()));
        if schema["type"] == "object" {
            Self::new(tool.parameters(schema), "", AnswerLayout::Direct)
        } else {
            Self::new(tool.parameters(wrap_schema(schema)), "", AnswerLayout::Wrapped)
        }
    }

    fn new<A: Args>(
        tool: ToolBuilder<A>,
        answer_description: &str,
        layout: AnswerLayout,
    ) -> Result<Self, BuildError> {
        let tool = tool
            .name(ANSWER_TOOL)
            .description(format!("{DESCRIPTION} {answer_description}").trim())
            .nature(|_| Nature::reads())
            .build()?;
        Ok(Self { tool, layout })
    }

    /// Returns the answer's schema, if the answer is an object.
    pub fn object_schema(&self) -> Option<&Value> {
        (self.layout == AnswerLayout::Direct).then(|| self.tool.parameters())
    }

    /// Validates a call of the tool, and returns the answer in its arguments.
    pub fn read_call(&self, call: &ToolCall) -> Result<Value, InvalidArguments> {
        let (call, _) = self.tool.validate(call)?;
        Ok(match self.layout {
            AnswerLayout::Direct => Value::clone(&call.arguments),
            AnswerLayout::Wrapped => call.arguments["value"].clone(),
        })
    }

    /// Returns the call that a model meant if it wrote its answer as JSON text, perhaps in a code
    /// fence, instead of calling the tool.
    pub fn call_from_text(&self, text: &str) -> Option<ToolCall> {
        let json = find_json(text)?;
        let fields = serde_json::from_str::<HashMap<String, IgnoredAny>>(json).unwrap_or_default();
        if self.layout == AnswerLayout::Wrapped && !fields.contains_key("value") {
            Some(ToolCall::parse(ANSWER_TOOL, &format!(r#"{{"value": {json}}}"#)))
        } else {
            Some(ToolCall::parse(ANSWER_TOOL, json))
        }
    }
}

/// Returns the text if it is JSON, or else its first code block if that is.
fn find_json(text: &str) -> Option<&str> {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    if is_json(text) {
        return Some(text);
    }
    let block = text.split("```").nth(1)?.trim_start_matches("json");
    is_json(block).then_some(block)
}

/// Moves a schema under the property `value` of an object. Its definitions stay at the root.
fn wrap_schema(mut schema: Value) -> Value {
    rebase_references(&mut schema);

    let mut wrapper = json!({"type": "object", "properties": {}, "required": ["value"]});
    if let Some(fields) = schema.as_object_mut() {
        for key in ["$schema", "$defs", "definitions"] {
            if let Some(value) = fields.shift_remove(key) {
                wrapper[key] = value;
            }
        }
    }
    wrapper["properties"]["value"] = schema;
    wrapper
}

/// Rewrites a schema's references to itself for its new place under `value`.
fn rebase_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            for item in items {
                rebase_references(item);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                if key == "$ref"
                    && let Some(pointer) = value.as_str().and_then(|text| text.strip_prefix('#'))
                    && !pointer.starts_with("/$defs")
                    && !pointer.starts_with("/definitions")
                {
                    *value = format!("#/properties/value{pointer}").into();
                } else {
                    rebase_references(value);
                }
            }
        }
        _ => {}
    }
}
