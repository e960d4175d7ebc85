//! JSON Schemas: derived from types, compiled once, and used to mend and check what a model sent.

mod derive;
mod fault;
mod mend;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use derive::{Derived, derive, derive_output};

/// A compiled schema.
pub(crate) struct Schema {
    json: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// Compiles a schema. References to anything outside it are refused.
    pub fn new(json: Value) -> Result<Self, String> {
        let validator = jsonschema::options().offline().build(&json).map_err(|e| e.to_string())?;
        Ok(Self { json, validator })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The value with its unambiguous slips mended, or a line for each of its faults.
    pub fn check(&self, value: &Arc<Value>) -> Result<Arc<Value>, Vec<String>> {
        if self.validator.is_valid(value) && !mend::has_whole_float(value) {
            return Ok(value.clone());
        }
        let mut mended = Value::clone(value);
        mend::mend(&self.json, &mut mended);
        match fault::explain(&self.json, self.validator.iter_errors(&mended)) {
            faults if faults.is_empty() => Ok(Arc::new(mended)),
            faults => Err(faults),
        }
    }
}
