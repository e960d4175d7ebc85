//! Mends the slips that models make, where the schema leaves only one reading.

use serde_json::Value;

/// How many references and choices are followed for one value. It also ends reference cycles.
const MAX_SCHEMAS: usize = 256;
/// Every integer up to this size has an exact `f64`.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

pub(super) fn mend(root: &Value, value: &mut Value) {
    if value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty()) {
        *value = Value::Object(Default::default());
    }
    mend_against(root, vec![root], value);
}

/// JSON Schema takes `3.0` as an integer and serde does not, so a valid value may need mending.
pub(super) fn has_whole_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_whole_float),
        Value::Object(fields) => fields.values().any(has_whole_float),
        _ => whole_float(value).is_some(),
    }
}

fn whole_float(value: &Value) -> Option<i64> {
    let number = value.as_f64().filter(|_| value.is_f64())?;
    (number.fract() == 0.0 && number.abs() <= MAX_EXACT).then_some(number as i64)
}

fn mend_against<'a>(root: &'a Value, schemas: Vec<&'a Value>, value: &mut Value) {
    let schemas = expand(root, schemas);
    if let Value::String(text) = value
        && !takes(&schemas, "string")
        && let Some(parsed) = unquote(text, &schemas)
    {
        *value = parsed;
    }
    if let Some(integer) = whole_float(value).filter(|_| !takes(&schemas, "number")) {
        *value = integer.into();
    }
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            let declared = present(schemas.iter().map(|schema| &schema["properties"][key]));
            if field.is_null() {
                let required = schemas.iter().any(|schema| lists(&schema["required"], key));
                return required || declared.is_empty() || takes(&expand(root, declared), "null");
            }
            let others = || present(schemas.iter().map(|schema| &schema["additionalProperties"]));
            mend_against(root, if declared.is_empty() { others() } else { declared }, field);
            true
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let each =
                    schemas.iter().map(|s| s["prefixItems"].get(index).unwrap_or(&s["items"]));
                mend_against(root, present(each), item);
            }
        }
        _ => {}
    }
}

/// The value that a string spells, if the schema wants that type and nothing is lost.
fn unquote(text: &str, schemas: &[&Value]) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    let wanted = match &value {
        Value::Bool(_) => takes(schemas, "boolean"),
        Value::Array(_) => takes(schemas, "array"),
        Value::Object(_) => takes(schemas, "object"),
        Value::Number(_) if value.is_f64() && text.matches(char::is_numeric).count() > 15 => false,
        Value::Number(_) if value.is_f64() && whole_float(&value).is_none() => {
            takes(schemas, "number")
        }
        Value::Number(_) => takes(schemas, "integer") || takes(schemas, "number"),
        Value::Null | Value::String(_) => false,
    };
    wanted.then_some(value)
}

/// The schemas, and all that they refer to or choose among.
fn expand<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    for index in 0..MAX_SCHEMAS {
        let Some(&schema) = schemas.get(index) else { break };
        schemas.extend(schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)));
        for keyword in ["anyOf", "oneOf", "allOf"] {
            schemas.extend(schema[keyword].as_array().into_iter().flatten());
        }
    }
    schemas
}

/// Whether a value of this type could be right as it is. Where no type is named, any could.
fn takes(schemas: &[&Value], wanted: &str) -> bool {
    let is_leaf =
        |schema: &Value| ["$ref", "anyOf", "oneOf", "allOf"].iter().all(|k| schema[k].is_null());
    schemas.is_empty()
        || schemas.iter().any(|schema| match &schema["type"] {
            Value::Null => is_leaf(schema),
            types => types == wanted || lists(types, wanted),
        })
}

fn lists(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|list| list.iter().any(|item| item == name))
}

fn present<'a>(schemas: impl Iterator<Item = &'a Value>) -> Vec<&'a Value> {
    schemas.filter(|schema| !schema.is_null()).collect()
}
