//! JSON Schemas: derived from types, compiled once, and used to mend and check what a model sent.

mod adapt;
mod derive;
mod fault;
mod mend;

use std::sync::{Arc, OnceLock};

use serde_json::{Value, value::RawValue};

pub(crate) use adapt::Flavor;
pub(crate) use derive::{Derived, derive, derive_output};

/// A compiled schema.
pub(crate) struct Schema {
    json: Value,
    validator: jsonschema::Validator,
    /// Its text in each flavor, made on first use.
    adapted: [OnceLock<Box<RawValue>>; 2],
}

/// Why a value does not fit.
pub(crate) struct Misfit {
    pub faults: Vec<String>,
    /// The mended value, if all that is wrong with it is unknown keys.
    pub otherwise_valid: Option<Value>,
}

impl Schema {
    /// Compiles a schema. References to anything outside it are refused.
    pub fn new(json: Value) -> Result<Self, String> {
        let validator = jsonschema::options().offline().build(&json).map_err(|e| e.to_string())?;
        Ok(Self { json, validator, adapted: Default::default() })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn adapted(&self, flavor: Flavor) -> &RawValue {
        self.adapted[flavor as usize].get_or_init(|| {
            serde_json::value::to_raw_value(&adapt::adapt(&self.json, flavor)).unwrap_or_default()
        })
    }

    /// The value with its unambiguous slips mended, or a line for each of its faults.
    pub fn check(&self, value: &Arc<Value>) -> Result<Arc<Value>, Misfit> {
        if self.validator.is_valid(value) && !mend::has_whole_float(value) {
            return Ok(value.clone());
        }
        let mut mended = Value::clone(value);
        mend::mend(&self.json, &mut mended);
        match fault::explain(&self.json, self.validator.iter_errors(&mended)) {
            faults if faults.is_empty() => Ok(Arc::new(mended)),
            faults => {
                let only_keys =
                    self.validator.iter_errors(&mended).all(|error| fault::is_unknown_key(&error));
                Err(Misfit { faults, otherwise_valid: only_keys.then_some(mended) })
            }
        }
    }
}
