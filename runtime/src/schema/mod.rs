//! JSON Schemas for tools: deriving and compiling them, and checking a model's arguments.
//!
//! - `derive` makes a schema from a Rust type, and `adapt` rewrites one for a provider, with the
//!   help of `upgrade`. `rename` replaces the property names that a provider refuses.
//! - [`Schema::check`] validates arguments. It first fixes unambiguous mistakes (`coerce`,
//!   `integer`, `placeholder` and `actions`), and describes the remaining ones for the model
//!   (`explain`).
//! - A schema may come from an untrusted client or MCP server. `limits` and `graph` therefore bound
//!   what it costs to compile, and `meter` and `instance` what it costs to check a value. `pattern`
//!   does both for regular expressions, once `ecma` has rewritten them. `lenient` removes those that
//!   cannot be used.

mod actions;
mod adapt;
mod coerce;
mod derive;
mod ecma;
mod error;
mod explain;
mod graph;
mod instance;
mod integer;
mod lenient;
mod limits;
mod meter;
mod pattern;
mod placeholder;
mod pointer;
mod rename;
mod subschema;
mod upgrade;

use std::{
    collections::HashMap,
    panic::resume_unwind,
    sync::{Arc, OnceLock},
    thread,
};

use jsonschema::{PatternOptions, ValidationError};
use serde_json::{Value, value::RawValue};

use crate::text::truncate::json_len;
use actions::Actions;
use error::SchemaError;
use instance::{Metered, MeteredJson, Validator};
use limits::{Analysis, MemoryEstimate};
use meter::{Exhausted, Rates, metered};
use pattern::NAME_BACKTRACK_LIMIT;

pub(crate) use adapt::Flavor;
pub(crate) use derive::{Derived, derive, derive_output};
pub use lenient::PatternBudget;
pub use limits::SchemaBudget;
pub(crate) use meter::with_shared_budget;
pub(crate) use rename::{NameRule, Renamed};

/// The most subschemas that are compiled on the caller's thread. The compiler recurses with large
/// frames, so a larger schema gets a thread whose stack fits the deepest one that the limits allow.
const MAX_SUBSCHEMAS_ON_ANY_STACK: usize = 64;
const COMPILER_STACK_BYTES: usize = 64 << 20;

const TOO_COSTLY_TO_CHECK: &str = "Checking them against the schema takes too much work. Send less at once: \
    fewer calls, shorter texts, or values that are nested less deeply.";
const TOO_COSTLY_TO_EXPLAIN: &str = "They do not fit the schema, and finding out where takes too much work. \
    Compare them with the schema, or send a smaller part.";

/// The most rounds of coercion. Each round unwraps one level of JSON that was sent as a string.
const MAX_COERCION_ROUNDS: usize = 16;

/// A compiled schema.
pub(crate) struct Schema {
    json: Value,
    json_bytes: usize,
    validator: Validator,
    rates: Rates,
    actions: Actions,
    /// The schema's text for each [`Flavor`], which is made on first use.
    adapted: [OnceLock<Box<RawValue>>; 2],
    /// The same for each [`Flavor`] and [`NameRule`], if the rule refuses any of the names.
    renamed: [[OnceLock<Option<Box<Renamed>>>; 2]; 2],
}

/// Why a value does not match a schema.
pub(crate) struct ValidationErrors {
    /// One line for each error, written for the model.
    pub messages: Vec<String>,
    /// The value, as far as it could be coerced.
    pub coerced: Value,
    /// Whether the value's only errors are keys that it should not have.
    pub is_otherwise_valid: bool,
}

impl Schema {
    /// Compiles a schema. Fails if it exceeds a limit or refers to anything outside itself.
    pub fn new(json: Value) -> Result<Self, SchemaError> {
        let (analysis, upgraded) = limits::analyse(&json, &mut MemoryEstimate::default())?;
        let mut json = upgraded.unwrap_or(json);
        let actions = Actions::extract(&mut json).unwrap_or_default();

        let Analysis { subschemas, rates, .. } = analysis;
        let build = || compile(analysis);
        let validator = if subschemas <= MAX_SUBSCHEMAS_ON_ANY_STACK {
            build()?
        } else {
            on_large_stack(build)?
        };
        Ok(Self {
            json_bytes: json_len(&json),
            json,
            validator,
            rates,
            actions,
            adapted: Default::default(),
            renamed: Default::default(),
        })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn json_bytes(&self) -> usize {
        self.json_bytes
    }

    /// The schema as it is sent to a provider.
    pub fn adapted(&self, flavor: Flavor) -> &RawValue {
        self.adapted[flavor as usize].get_or_init(|| {
            serde_json::value::to_raw_value(&adapt::adapt(&self.json, flavor)).unwrap_or_default()
        })
    }

    /// The schema as it is sent to a provider that refuses some of its property names.
    pub fn renamed(&self, flavor: Flavor, rule: NameRule) -> Option<&Renamed> {
        let rename = || Renamed::new(adapt::adapt(&self.json, flavor), rule).map(Box::new);
        self.renamed[flavor as usize][rule as usize].get_or_init(rename).as_deref()
    }

    /// Validates a value, and returns it with its unambiguous mistakes fixed.
    pub fn check(&self, value: &Arc<Value>) -> Result<Arc<Value>, Box<ValidationErrors>> {
        with_shared_budget(|| {
            let was_valid = self
                .is_valid(value)
                .map_err(|_| ValidationErrors::single(TOO_COSTLY_TO_CHECK, value))?;
            if was_valid && !integer::has_whole_float(value) {
                return Ok(value.clone());
            }

            let coerced = match self.coerce(value) {
                Ok(coerced) => coerced,
                Err(Exhausted) if was_valid => return Ok(value.clone()),
                Err(Exhausted) => {
                    return Err(ValidationErrors::single(TOO_COSTLY_TO_EXPLAIN, value));
                }
            };
            match self.is_valid(&coerced) {
                Ok(true) => Ok(Arc::new(coerced)),
                Ok(false) => Err(self.explain(coerced)),
                Err(Exhausted) => Err(ValidationErrors::single(TOO_COSTLY_TO_CHECK, value)),
            }
        })
    }

    /// Removes the placeholders for which the schema or `is_acceptable` rejects a value. Returns
    /// `None` if removing placeholders does not make the value pass.
    pub fn without_placeholders(
        &self,
        value: &Value,
        is_acceptable: impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let passes = |value: &Value| self.accepts(value) && is_acceptable(value);
        metered(value, self.rates, || placeholder::omit_until(&self.json, value, passes)).ok()?
    }

    fn is_valid(&self, value: &Value) -> Result<bool, Exhausted> {
        metered(value, self.rates, || self.accepts(value))
    }

    /// Whether a value is valid. This may only be called inside [`metered`].
    fn accepts(&self, value: &Value) -> bool {
        self.validator.is_valid(Metered(value)) && self.actions.errors(value).is_empty()
    }

    fn coerce(&self, value: &Value) -> Result<Value, Exhausted> {
        metered(value, self.rates, || {
            let mut coerced = value.clone();
            for _ in 0..MAX_COERCION_ROUNDS {
                self.actions.remove_fillers(&mut coerced);
                if !coerce::coerce(&self.validator, &mut coerced) {
                    break;
                }
            }
            integer::convert_whole_floats(&self.validator, &mut coerced);
            coerced
        })
    }

    fn explain(&self, coerced: Value) -> Box<ValidationErrors> {
        let explained = metered(&coerced, self.rates, || {
            let errors: Vec<_> = self.validator.iter_errors(Metered(&coerced)).collect();
            let messages = explain::explain(&self.json, self.actions.errors(&coerced), &errors);
            (messages, errors.iter().all(explain::is_unknown_key))
        });
        match explained {
            Ok((messages, is_otherwise_valid)) => {
                Box::new(ValidationErrors { messages, coerced, is_otherwise_valid })
            }
            Err(Exhausted) => ValidationErrors::single(TOO_COSTLY_TO_EXPLAIN, &coerced),
        }
    }
}

impl ValidationErrors {
    fn single(message: &str, value: &Value) -> Box<Self> {
        Box::new(Self {
            messages: vec![message.into()],
            coerced: value.clone(),
            is_otherwise_valid: false,
        })
    }
}

fn compile(analysis: Analysis) -> Result<Validator, SchemaError> {
    let Analysis { strict, originals, patterns: plans, .. } = analysis;
    let mut patterns = HashMap::new();
    for (text, plan) in plans {
        if let Some(pattern) = plan.compile(originals.get(&text).unwrap_or(&text)) {
            patterns.insert(text, pattern);
        }
    }

    jsonschema::options_for::<MeteredJson>()
        .offline()
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(NAME_BACKTRACK_LIMIT))
        .with_keyword("pattern", move |_, text, _| {
            match text.as_str().and_then(|text| patterns.get(text)) {
                Some(pattern) => Ok(Box::new(pattern.clone())),
                None => Err(ValidationError::custom(format!(
                    "{text} is not a regular expression, or is too large to compile"
                ))),
            }
        })
        .build(&strict)
        .map_err(SchemaError::invalid)
}

fn on_large_stack<T: Send>(
    work: impl FnOnce() -> Result<T, SchemaError> + Send,
) -> Result<T, SchemaError> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .name("schema".into())
            .stack_size(COMPILER_STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(SchemaError::NoThread)?;
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}
