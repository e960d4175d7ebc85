//! Declares a tool's parameters at run time, one by one.

use serde_json::{Value, json};

use super::builder::{Arguments, ToolBuilder};

/// The type of a parameter that is declared at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamType {
    /// Text.
    String,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// True or false.
    Boolean,
    /// A list with items of this type.
    Array(Box<ParamType>),
    /// An object with any keys.
    Object,
}

impl ParamType {
    /// Returns the type of a list with items of this type.
    pub fn array(items: Self) -> Self {
        Self::Array(Box::new(items))
    }

    fn schema(&self) -> Value {
        match self {
            Self::String => json!({"type": "string"}),
            Self::Integer => json!({"type": "integer"}),
            Self::Number => json!({"type": "number"}),
            Self::Boolean => json!({"type": "boolean"}),
            Self::Array(items) => json!({"type": "array", "items": items.schema()}),
            Self::Object => json!({"type": "object"}),
        }
    }
}

// A schema that was set by hand may have any shape. These methods skip a wrong one, which `build`
// then reports.
impl ToolBuilder<Arguments> {
    /// Adds a parameter that each call must have.
    pub fn param(self, name: &str, kind: ParamType, description: &str) -> Self {
        let mut builder = self.optional_param(name, kind, description);
        if let Value::Object(root) = &mut builder.parameters
            && let Value::Array(required) = root.entry("required").or_insert_with(|| json!([]))
        {
            required.retain(|known| known != name);
            required.push(name.into());
        }
        builder
    }

    /// Adds a parameter that a call may leave out.
    pub fn optional_param(mut self, name: &str, kind: ParamType, description: &str) -> Self {
        let mut schema = kind.schema();
        schema["description"] = description.into();
        if let Value::Object(root) = &mut self.parameters
            && let Value::Object(properties) = root.entry("properties").or_insert_with(|| json!({}))
        {
            properties.insert(name.into(), schema);
        }
        self
    }
}
