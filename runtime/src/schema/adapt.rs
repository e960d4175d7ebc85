//! Rewrites a schema into a form that providers accept.
//!
//! Arguments are still checked against the original, so the rewritten schema may be looser.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{
    subschema::{subschemas, visit_schemas},
    upgrade::upgrade,
};
use crate::text::truncate::json_len;

/// The most references that are inlined, so that a schema cannot grow without bound.
const MAX_INLINED: usize = 200;
/// The inlined text may take `MAX_GROWTH` times the schema's own size, plus `EXTRA_BYTES`.
const MAX_GROWTH: usize = 8;
const EXTRA_BYTES: usize = 64 << 10;
/// No reference is inlined below this many levels of subschemas.
const MAX_LEVELS: usize = 32;
const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// The keywords of the OpenAPI subset that Gemini knows.
const OPENAPI_KEYWORDS: &[&str] = &[
    "type",
    "description",
    "nullable",
    "enum",
    "properties",
    "required",
    "items",
    "anyOf",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
];

/// The subset of JSON Schema that a provider accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    /// Draft 2020-12 with a plain object at its root, and with `properties` and `items` spelt out.
    Portable,
    /// Like `Portable`, but with no references and only OpenAPI's keywords.
    OpenApi,
}

pub(super) fn adapt(schema: &Value, flavor: Flavor) -> Value {
    let mut upgraded = schema.clone();
    upgrade(&mut upgraded);
    visit_schemas(&mut upgraded, &mut |schema| {
        schema.shift_remove("$schema");
    });

    let mut adapted = upgraded.clone();
    let mut inliner = Inliner {
        root: &upgraded,
        open_references: vec!["#".into()],
        level: 0,
        references_left: MAX_INLINED,
        bytes_left: MAX_GROWTH * json_len(schema) + EXTRA_BYTES,
    };
    if let Value::Object(root) = &mut adapted {
        inliner.flatten(root);
        if flavor == Flavor::OpenApi {
            inliner.restrict_to_openapi(root);
        }
        fill_in_containers(root, flavor);
    }
    adapted
}

/// Rewrites subschemas, and replaces their references with the targets within a budget.
struct Inliner<'a> {
    root: &'a Value,
    /// The references whose targets are being inlined, from the outermost to the innermost.
    open_references: Vec<String>,
    level: usize,
    references_left: usize,
    bytes_left: usize,
}

impl Inliner<'_> {
    /// Inlines the schema's `$ref`, if it has one, and then runs `work` on the schema.
    fn with_inlined(
        &mut self,
        schema: &mut Map<String, Value>,
        work: impl FnOnce(&mut Self, &mut Map<String, Value>),
    ) {
        let outer_references = self.open_references.len();
        while let Some(Value::String(reference)) = schema.shift_remove("$ref") {
            self.copy_target(&reference, schema);
            self.references_left = self.references_left.saturating_sub(1);
            self.open_references.push(reference);
        }

        self.level += 1;
        work(self, schema);
        self.level -= 1;
        self.open_references.truncate(outer_references);
    }

    /// Copies the keywords of a reference's target into `schema`. Past a limit, or deep in a
    /// recursion, only the target's `type` is copied.
    fn copy_target(&mut self, reference: &str, schema: &mut Map<String, Value>) {
        let Some(pointer) = reference.strip_prefix('#') else { return };
        let Some(Value::Object(target)) = self.root.pointer(pointer) else { return };

        // One level of a recursive type is enough to show the model its shape.
        let recursions = self.open_references.iter().filter(|open| *open == reference).count();
        let is_past_limit = self.references_left == 0
            || self.bytes_left == 0
            || self.level >= MAX_LEVELS
            || recursions > 1;

        for (keyword, value) in target {
            let is_copied = match keyword.as_str() {
                "type" => true,
                "$defs" | "definitions" => false,
                _ => !is_past_limit,
            };
            if is_copied && !schema.contains_key(keyword) {
                self.bytes_left = self.bytes_left.saturating_sub(json_len(value));
                schema.insert(keyword.clone(), value.clone());
            }
        }
    }

    /// Turns a combination of objects into one object that has all of their properties.
    fn flatten(&mut self, schema: &mut Map<String, Value>) {
        self.with_inlined(schema, |inliner, schema| {
            for combinator in COMBINATORS {
                let Some(Value::Array(mut branches)) = schema.shift_remove(combinator) else {
                    continue;
                };
                for branch in branches.iter_mut().filter_map(Value::as_object_mut) {
                    inliner.flatten(branch);
                }
                merge_branches(schema, combinator, &branches);
            }
            schema.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const" | "not"));
        });
    }

    /// Rewrites a schema and its subschemas to use only [`OPENAPI_KEYWORDS`].
    fn restrict_to_openapi(&mut self, schema: &mut Map<String, Value>) {
        self.with_inlined(schema, |inliner, schema| {
            if schema.contains_key("allOf") {
                inliner.flatten(schema);
            }
            if let Some(branches) = schema.shift_remove("oneOf") {
                schema.insert("anyOf".into(), branches);
            }
            if let Some(only) = schema.shift_remove("const") {
                schema.insert("enum".into(), json!([only]));
            }
            replace_tuple(schema);
            replace_type_list(schema);
            restrict_enum_to_strings(schema);
            schema.retain(|keyword, _| OPENAPI_KEYWORDS.contains(&keyword.as_str()));

            for subschema in subschemas(schema) {
                match subschema {
                    Value::Object(subschema) => inliner.restrict_to_openapi(subschema),
                    other => *other = json!({}),
                }
            }
        });
    }
}

/// Merges the branches of a `oneOf`, `anyOf` or `allOf` into the schema that held them.
fn merge_branches(schema: &mut Map<String, Value>, combinator: &str, branches: &[Value]) {
    let all_apply = combinator == "allOf";
    let properties = merged_properties(schema, branches);
    if properties.is_empty() {
        // The branches are not objects. The first one of an `allOf` still describes the value.
        if all_apply && let Some(Value::Object(first)) = branches.first() {
            for (keyword, value) in first {
                schema.entry(keyword).or_insert_with(|| value.clone());
            }
        }
        return;
    }

    let required_by_schema = required_keys(schema.get("required"));
    let mut requiring_branches = HashMap::new();
    for key in branches.iter().flat_map(|branch| required_keys(branch.get("required"))) {
        *requiring_branches.entry(key).or_insert(0) += 1;
    }
    let is_required = |key: &str| {
        let count = requiring_branches.get(key).copied().unwrap_or(0);
        count == branches.len() || (all_apply && count > 0) || required_by_schema.contains(key)
    };
    let required: Vec<_> = properties.keys().filter(|key| is_required(key)).collect();

    schema.insert("required".into(), json!(required));
    schema.insert("properties".into(), properties.into());
    schema.insert("type".into(), "object".into());
}

/// The union of a schema's own properties and those of its branches.
fn merged_properties(schema: &Map<String, Value>, branches: &[Value]) -> Map<String, Value> {
    let mut merged =
        schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    for properties in branches.iter().filter_map(|branch| branch["properties"].as_object()) {
        for (key, property) in properties {
            merged
                .entry(key)
                .and_modify(|existing| widen(existing, property))
                .or_insert_with(|| property.clone());
        }
    }

    for property in merged.values_mut() {
        if let Some(Value::Array(values)) = property.get_mut("enum") {
            let mut seen = HashSet::new();
            values.retain(|value| seen.insert(value.clone()));
        }
    }
    merged
}

fn required_keys(required: Option<&Value>) -> HashSet<&str> {
    match required {
        Some(Value::Array(keys)) => keys.iter().filter_map(Value::as_str).collect(),
        _ => HashSet::new(),
    }
}

/// Widens a property's schema to accept what `other` accepts too.
///
/// The tags of an enum's variants become one `enum`, from which the caller removes the duplicates.
fn widen(existing: &mut Value, other: &Value) {
    if existing == other {
        return;
    }

    let has_values = |schema: &Value| schema["enum"].is_array() || schema.get("const").is_some();
    let into_values = |mut schema: Value| match schema["enum"].take() {
        Value::Array(values) => values,
        _ => vec![schema["const"].take()],
    };
    if has_values(existing) && has_values(other) && existing["type"] == other["type"] {
        let mut values = into_values(existing.take());
        values.extend(into_values(other.clone()));
        existing["enum"] = Value::Array(values);
        if let Some(kind) = other.get("type") {
            existing["type"] = kind.clone();
        }
    } else if let Some(Value::Array(branches)) = existing.get_mut("anyOf") {
        branches.push(other.clone());
    } else {
        *existing = json!({"anyOf": [existing.take(), other]});
    }
}

/// Replaces a tuple with a list whose items may have any of the tuple's types.
fn replace_tuple(schema: &mut Map<String, Value>) {
    replace_boolean_items(schema);
    let Some(Value::Array(mut items)) = schema.shift_remove("prefixItems") else { return };
    items.extend(schema.shift_remove("items").filter(|rest| *rest != json!({})));

    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    let item = if items.len() == 1 { items.remove(0) } else { json!({"anyOf": items}) };
    schema.insert("items".into(), item);
}

/// Replaces `true` or `false` in `items`, where providers want an object.
fn replace_boolean_items(schema: &mut Map<String, Value>) {
    let Some(allows_more) = schema.get("items").and_then(Value::as_bool) else { return };
    schema.insert("items".into(), json!({}));
    if !allows_more {
        let length = schema.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
        schema.entry("maxItems").or_insert(length.into());
    }
}

/// Replaces a list of types with `nullable`, and with either a single type or an `anyOf`.
fn replace_type_list(schema: &mut Map<String, Value>) {
    let Some(Value::Array(mut types)) = schema.get("type").cloned() else { return };
    if types.iter().any(|name| name == "null") {
        types.retain(|name| name != "null");
        schema.insert("nullable".into(), true.into());
    }

    schema.shift_remove("type");
    if let [only] = &types[..] {
        schema.insert("type".into(), only.clone());
    } else {
        schema.insert("anyOf".into(), types.iter().map(|name| json!({"type": name})).collect());
    }
}

/// Removes null from an `enum`, and removes the whole `enum` unless the other values are strings.
fn restrict_enum_to_strings(schema: &mut Map<String, Value>) {
    let Some(Value::Array(values)) = schema.get_mut("enum") else { return };
    values.retain(|value| !value.is_null());
    if values.iter().all(Value::is_string) {
        schema.insert("type".into(), "string".into());
    } else {
        schema.shift_remove("enum");
    }
}

/// Gives every object a `properties` keyword, and every array an `items` keyword.
fn fill_in_containers(schema: &mut Map<String, Value>, flavor: Flavor) {
    replace_boolean_items(schema);
    for (kind, keyword) in [("object", "properties"), ("array", "items")] {
        let is_kind = |types: &Value| {
            types == kind || types.as_array().is_some_and(|types| types.contains(&kind.into()))
        };
        if schema.get("type").is_some_and(is_kind) {
            schema.entry(keyword).or_insert_with(|| json!({}));
        }
    }
    // Gemini refuses the empty `properties` that OpenAI requires.
    if flavor == Flavor::OpenApi && schema.get("properties") == Some(&json!({})) {
        schema.shift_remove("properties");
    }

    for subschema in subschemas(schema).into_iter().filter_map(Value::as_object_mut) {
        fill_in_containers(subschema, flavor);
    }
}
