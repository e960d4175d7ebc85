//! Takes the patterns that cannot be used out of the schema of a server that checks its own arguments.

use std::collections::HashSet;

use jsonschema_regex::is_valid_ecma_regex;
use serde_json::{Map, Value, json};

use super::{
    ecma::strict_form,
    limits::MemoryEstimate,
    pattern::PatternPlan,
    pointer,
    subschema::{subschemas_of, visit_schemas},
};
use crate::text::truncate::truncate_for_message;

/// The memory for the patterns of one schema, and for those of one server. Each is half of the limit
/// on the schemas themselves.
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_SERVER_BYTES: usize = 64 << 20;

/// Each keyword whose subschema can get a value refused by accepting more than it did, with the
/// keywords that then have to go.
const INVERTING: [(&str, &[&str]); 3] =
    [("not", &["not"]), ("if", &["if", "then", "else"]), ("contains", &["maxContains"])];
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// Starts the name under which a removed subschema stays among the `definitions` of its schema.
const UNCHECKED: &str = "unchecked_";

/// A limit on the memory of the patterns in the schemas of one server.
#[derive(Debug, Default)]
pub struct PatternBudget {
    used: usize,
}

impl PatternBudget {
    /// Removes the patterns that are invalid or too large, and returns them. The schema then accepts
    /// all that it was meant to, and its descriptions name the patterns for the model.
    pub fn remove_unusable(&mut self, schema: &mut Value) -> Vec<String> {
        let limit = MAX_SERVER_BYTES.min(self.used + MAX_SCHEMA_BYTES);
        let mut removed = Vec::new();
        let mut has_references = false;
        visit_schemas(schema, &mut |schema| {
            has_references |= has_reference(schema);
            let own = schema.get("pattern").and_then(Value::as_str);
            let named = schema.get("patternProperties").and_then(Value::as_object);
            for pattern in
                own.into_iter().chain(named.into_iter().flat_map(Map::keys).map(String::as_str))
            {
                if !self.take(pattern, limit) {
                    removed.push(pattern.to_owned());
                }
            }
        });

        if !removed.is_empty() {
            let unusable = removed.iter().map(String::as_str).collect();
            Loosening { unusable, has_references }.loosen(schema);
            redirect_references(schema);
        }
        removed
    }

    /// Whether a pattern compiles within `limit`. All work is charged, even if it then fails.
    fn take(&mut self, pattern: &str, limit: usize) -> bool {
        let room = limit.saturating_sub(self.used);
        let mut memory = MemoryEstimate::within(room);
        // The older drafts' meta-schemas refuse what only the engine knows, such as `(?i)`.
        let strict = strict_form(pattern, &mut memory).ok().filter(|it| is_valid_ecma_regex(it));
        let plan = strict.and_then(|strict| PatternPlan::new(&strict, &mut memory).ok()?);
        self.used += memory.granted();
        plan.and_then(|plan| plan.compile(pattern)).is_some()
    }
}

/// The removal of some patterns from one schema.
struct Loosening<'a> {
    unusable: HashSet<&'a str>,
    has_references: bool,
}

impl Loosening<'_> {
    /// Removes the patterns and the keywords that depend on them. Returns whether the schema may now
    /// accept more, which any with a reference may.
    fn loosen(&self, schema: &mut Value) -> bool {
        let Value::Object(schema) = schema else { return false };
        let mut loosened = HashSet::new();
        for (keyword, value) in schema.iter_mut() {
            for subschema in subschemas_of(keyword, value) {
                if self.loosen(subschema) {
                    loosened.insert(keyword.clone());
                }
            }
        }
        if !self.remove_patterns(schema) && loosened.is_empty() && !has_reference(schema) {
            return false;
        }

        for (cause, keywords) in INVERTING {
            if loosened.contains(cause) {
                self.remove(schema, keywords);
            }
        }
        self.remove(schema, &["unevaluatedProperties", "unevaluatedItems"]);
        if loosened.contains("oneOf")
            && let Some(branches) = schema.shift_remove("oneOf")
        {
            if schema.contains_key("anyOf") {
                self.set_aside(schema, "oneOf", json!({"anyOf": branches}));
            } else {
                schema.insert("anyOf".into(), branches);
            }
        }
        true
    }

    /// Removes a schema's own unusable patterns, and returns whether it had any.
    fn remove_patterns(&self, schema: &mut Map<String, Value>) -> bool {
        let mut has_removed = false;
        if let Some(Value::String(pattern)) = schema.get("pattern")
            && self.unusable.contains(pattern.as_str())
        {
            let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
            let described =
                format!("{description} It must match {}", truncate_for_message(pattern));
            schema.insert("description".into(), described.trim_start().into());
            schema.shift_remove("pattern");
            has_removed = true;
        }

        let mut lost = Vec::new();
        if let Some(Value::Object(named)) = schema.get_mut("patternProperties") {
            named.retain(|pattern, subschema| {
                let is_unusable = self.unusable.contains(pattern.as_str());
                if is_unusable {
                    lost.push((pattern.clone(), subschema.take()));
                }
                !is_unusable
            });
        }
        // The names that such a pattern matched would count as additional now.
        if !lost.is_empty() {
            self.remove(schema, &["additionalProperties"]);
            has_removed = true;
        }
        for (pattern, subschema) in lost {
            self.set_aside(schema, &pattern, subschema);
        }
        has_removed
    }

    fn remove(&self, schema: &mut Map<String, Value>, keywords: &[&str]) {
        for &keyword in keywords {
            if let Some(value) = schema.shift_remove(keyword) {
                self.set_aside(schema, keyword, value);
            }
        }
    }

    /// Keeps a removed subschema where it applies to nothing, but a reference can still lead to it.
    fn set_aside(&self, schema: &mut Map<String, Value>, key: &str, subschema: Value) {
        if self.has_references
            && subschema.is_object()
            && let Value::Object(named) = schema.entry("definitions").or_insert_with(|| json!({}))
        {
            named.entry(format!("{UNCHECKED}{key}")).or_insert(subschema);
        }
    }
}

fn has_reference(schema: &Map<String, Value>) -> bool {
    REFERENCES.iter().any(|keyword| schema.contains_key(*keyword))
}

/// Points each reference into a subschema that has moved to that subschema's new place.
fn redirect_references(root: &mut Value) {
    let loosened = root.clone();
    visit_schemas(root, &mut |schema| {
        if let Some(Value::String(reference)) = schema.get_mut("$ref")
            && let Some(followed) = follow_moves(reference, &loosened)
        {
            *reference = followed;
        }
    });
}

/// Returns a reference with the new places of all that it leads through, if it leads anywhere.
fn follow_moves(reference: &str, root: &Value) -> Option<String> {
    let (document, path) = reference.split_once("#/")?;
    let mut followed = format!("{document}#");
    let mut target = root;

    let mut segments = path.split('/').peekable();
    while let Some(segment) = segments.next() {
        let aside = |key: &str| format!("definitions/{UNCHECKED}{key}");
        let mut places = vec![segment.to_owned(), aside(segment)];
        if segment == "oneOf" {
            places = vec![segment.to_owned(), aside("oneOf/anyOf"), "anyOf".to_owned()];
        } else if segment == "patternProperties"
            && let Some(pattern) = segments.next_if(|next| descend(target, &aside(next)).is_some())
        {
            places = vec![aside(pattern)];
        }

        let (place, inner) =
            places.iter().find_map(|place| Some((place, descend(target, place)?)))?;
        followed.extend(["/", place.as_str()]);
        target = inner;
    }
    Some(followed)
}

/// Returns what some segments of a reference lead to from `start`.
fn descend<'a>(start: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('/').try_fold(start, |value, segment| {
        value.pointer(&pointer::segment(&pointer::key_in_reference(segment)))
    })
}
