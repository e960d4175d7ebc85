//! Finds the schemas inside a schema, for the code that rewrites them.

use serde_json::{Map, Value};

/// The keywords whose value is an object of schemas.
const NAMED: &[&str] = &[
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
];
/// The keywords whose value is a schema or a list of them.
const UNNAMED: &[&str] = &[
    "oneOf",
    "anyOf",
    "allOf",
    "not",
    "if",
    "then",
    "else",
    "prefixItems",
    "items",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "contentSchema",
];

/// Returns the schemas that are directly inside a schema.
pub(super) fn subschemas(schema: &mut Map<String, Value>) -> Vec<&mut Value> {
    schema.iter_mut().flat_map(|(keyword, value)| subschemas_of(keyword, value)).collect()
}

/// Returns the schemas that are directly inside the value of a keyword.
pub(super) fn subschemas_of<'a>(keyword: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    if NAMED.contains(&keyword) {
        value.as_object_mut().into_iter().flat_map(Map::values_mut).collect()
    } else if UNNAMED.contains(&keyword) {
        match value {
            Value::Array(list) => list.iter_mut().collect(),
            single => vec![single],
        }
    } else {
        Vec::new()
    }
}

/// Calls `visitor` on a schema, and then on the schemas that it has left inside, at any depth.
pub(super) fn visit_schemas(schema: &mut Value, visitor: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    visitor(schema);
    for subschema in subschemas(schema) {
        visit_schemas(subschema, visitor);
    }
}
