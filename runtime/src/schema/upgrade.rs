//! Rewrites the forms of older drafts of JSON Schema that draft 2020-12 forbids.

use serde_json::{Map, Value};

use super::{pointer, subschema::visit_schemas};

/// Returns the upgrade of a schema that has older forms but names no draft, and that would
/// therefore fail to compile as 2020-12.
pub(super) fn upgrade_undeclared(schema: &Value) -> Option<Value> {
    if schema.get("$schema").is_some() {
        return None;
    }

    let mut upgraded = schema.clone();
    upgrade(&mut upgraded);
    (upgraded != *schema).then_some(upgraded)
}

/// Rewrites a schema so that it means in draft 2020-12 what it meant in its own draft.
pub(super) fn upgrade(root: &mut Value) {
    let mut has_old_tuples = false;
    visit_schemas(root, &mut |schema| {
        has_old_tuples |= schema.get("items").is_some_and(Value::is_array);
        upgrade_tuple(schema);
        upgrade_bound(schema, "exclusiveMinimum", "minimum");
        upgrade_bound(schema, "exclusiveMaximum", "maximum");
        upgrade_anchor(schema);
    });

    if has_old_tuples {
        let upgraded = root.clone();
        visit_schemas(root, &mut |schema| {
            if let Some(Value::String(reference)) = schema.get_mut("$ref") {
                *reference = follow_tuples(reference, &upgraded);
            }
        });
    }
}

fn upgrade_tuple(schema: &mut Map<String, Value>) {
    if !schema.get("items").is_some_and(Value::is_array) {
        return;
    }

    // A list of schemas must not be empty.
    if let Some(items) = schema.shift_remove("items").filter(|items| items.get(0).is_some()) {
        schema.insert("prefixItems".into(), items);
    }
    if let Some(rest) = schema.shift_remove("additionalItems") {
        schema.insert("items".into(), rest);
    }
}

/// Replaces the flag that made a bound exclusive in draft 4.
fn upgrade_bound(schema: &mut Map<String, Value>, exclusive: &str, inclusive: &str) {
    let Some(is_exclusive) = schema.get(exclusive).and_then(Value::as_bool) else { return };
    schema.shift_remove(exclusive);
    if is_exclusive && let Some(bound) = schema.shift_remove(inclusive) {
        schema.insert(exclusive.into(), bound);
    }
}

/// Replaces an `$id` that is only a fragment. One that is a pointer just repeats where it stands.
fn upgrade_anchor(schema: &mut Map<String, Value>) {
    let id = schema.get("$id").and_then(Value::as_str);
    let Some(name) = id.and_then(|id| id.strip_prefix('#')).map(String::from) else { return };
    schema.shift_remove("$id");
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        schema.insert("$anchor".into(), name.into());
    }
}

/// Returns a reference with the new keywords of the tuples that it leads through.
fn follow_tuples(reference: &str, root: &Value) -> String {
    let Some(path) = reference.strip_prefix("#/") else { return reference.into() };
    let mut followed = String::from("#");
    let mut target = root;

    let mut segments = path.split('/').peekable();
    while let Some(segment) = segments.next() {
        let is_tuple = target["prefixItems"].is_array();
        let precedes_index = segments.peek().is_some_and(|next| next.parse::<usize>().is_ok());
        let segment = match segment {
            "items" if is_tuple && precedes_index => "prefixItems",
            "additionalItems" if is_tuple => "items",
            other => other,
        };
        followed.extend(["/", segment]);
        let step = pointer::segment(&pointer::key_in_reference(segment));
        target = target.pointer(&step).unwrap_or(&Value::Null);
    }
    followed
}
