//! Replaces the property names that a provider refuses, and translates arguments to match.
//!
//! A substitute ends in a digest of the name. No other key looks like it by chance, so arguments
//! can be translated at any depth without following the schema.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
};

use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{pointer, subschema::visit_schemas};
use crate::text::digest::{FNV_OFFSET_BASIS, fnv1a};

const MAX_NAME_BYTES: usize = 64;
/// The bytes of a substitute that are left for the name, before an underscore and the digest.
const MAX_STEM_BYTES: usize = MAX_NAME_BYTES - 7;

/// The names that a provider accepts for properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameRule {
    /// Letters, digits, `_`, `.` and `-`.
    Anthropic,
    /// Letters, digits and `_`, with no digit at the start.
    Gemini,
}

impl NameRule {
    fn allows(self, name: &str) -> bool {
        let starts_well = self == Self::Anthropic || !starts_with_digit(name);
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && starts_well
            && name.chars().all(|character| self.allows_character(character))
    }

    fn allows_character(self, character: char) -> bool {
        character.is_ascii_alphanumeric()
            || character == '_'
            || (self == Self::Anthropic && matches!(character, '.' | '-'))
    }

    /// Returns an allowed name that resembles `name`, and is not taken.
    pub fn substitute(self, name: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let mut stem = name.replace(|character| !self.allows_character(character), "_");
        if starts_with_digit(&stem) {
            stem.insert(0, '_');
        }
        stem.truncate(MAX_STEM_BYTES);

        let mut digest = fnv1a(FNV_OFFSET_BASIS, name.as_bytes());
        loop {
            let substitute = format!("{stem}_{:06x}", digest & 0xff_ffff);
            if !is_taken(&substitute) {
                return substitute;
            }
            digest = digest.wrapping_add(1);
        }
    }
}

fn starts_with_digit(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit())
}

/// A schema in which some properties have substitutes for names.
pub(crate) struct Renamed {
    pub json: Box<RawValue>,
    /// The substitute for each name.
    substitutes: HashMap<String, String>,
    /// The name behind each substitute.
    names: HashMap<String, String>,
}

impl Renamed {
    /// Returns `None` if the rule allows all of the schema's names.
    pub(super) fn new(mut schema: Value, rule: NameRule) -> Option<Self> {
        let mut declared = BTreeSet::new();
        visit_schemas(&mut schema, &mut |schema| {
            let properties = schema.get("properties").and_then(Value::as_object);
            declared.extend(properties.into_iter().flat_map(Map::keys).cloned());
        });

        let mut substitutes = HashMap::new();
        let mut names = HashMap::new();
        for name in declared.iter().filter(|name| !rule.allows(name)) {
            let substitute = rule
                .substitute(name, |taken| declared.contains(taken) || names.contains_key(taken));
            substitutes.insert(name.clone(), substitute.clone());
            names.insert(substitute, name.clone());
        }
        if names.is_empty() {
            return None;
        }

        visit_schemas(&mut schema, &mut |schema| rename_in_schema(schema, &substitutes));
        Some(Self { json: to_raw_value(&schema).unwrap_or_default(), substitutes, names })
    }

    /// Replaces the names in a call's arguments with their substitutes.
    pub fn rename_arguments(&self, arguments: &mut Value) {
        rename_in_value(arguments, &self.substitutes);
    }

    /// Replaces the substitutes in a call's arguments with the names.
    pub fn restore_arguments(&self, arguments: &mut Value) {
        pointer::visit(arguments, |_, part| {
            match part {
                Value::Object(fields) => rename_keys(fields, &self.names),
                // A model may send JSON as a string, which is unwrapped when it is validated.
                Value::String(json) if json.trim_start().starts_with(['{', '[']) => {
                    *json = self.restore_in_text(json);
                }
                _ => {}
            }
            pointer::Retention::Keep
        });
    }

    fn restore_in_text(&self, json: &str) -> String {
        let pieces = json.split('"').map(|piece| match self.names.get(piece) {
            Some(name) => {
                let quoted = Value::from(name.as_str()).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            None => piece.to_owned(),
        });
        pieces.collect::<Vec<_>>().join("\"")
    }
}

/// Renames properties wherever the keywords of one schema name them.
fn rename_in_schema(schema: &mut Map<String, Value>, substitutes: &HashMap<String, String>) {
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties.iter_mut() {
                    if substitutes.contains_key(name) {
                        describe_name(property, name);
                    }
                }
                rename_keys(properties, substitutes);
            }
            ("dependentRequired" | "dependentSchemas" | "dependencies", Value::Object(named)) => {
                rename_keys(named, substitutes);
                for list in named.values_mut() {
                    rename_in_list(list, substitutes);
                }
            }
            ("required", list) => rename_in_list(list, substitutes),
            ("default" | "examples" | "const" | "enum", value) => {
                rename_in_value(value, substitutes)
            }
            ("$ref", Value::String(reference)) => {
                *reference = rename_in_reference(reference, substitutes);
            }
            _ => {}
        }
    }
}

/// Tells the model a property's own name, which carries its meaning and appears in errors.
fn describe_name(property: &mut Value, name: &str) {
    let Value::Object(property) = property else { return };
    let description = match property.get("description").and_then(Value::as_str) {
        Some(description) => format!("Stands for `{name}`. {description}"),
        None => format!("Stands for `{name}`."),
    };
    property.insert("description".into(), description.into());
}

fn rename_in_reference(reference: &str, substitutes: &HashMap<String, String>) -> String {
    let mut segments: Vec<_> = reference.split('/').collect();
    for position in 1..segments.len() {
        if segments[position - 1] == "properties"
            && let Some(substitute) =
                substitutes.get(&pointer::key_in_reference(segments[position]))
        {
            segments[position] = substitute;
        }
    }
    segments.join("/")
}

fn rename_in_list(list: &mut Value, substitutes: &HashMap<String, String>) {
    for item in list.as_array_mut().into_iter().flatten() {
        if let Some(substitute) = item.as_str().and_then(|name| substitutes.get(name)) {
            *item = substitute.as_str().into();
        }
    }
}

fn rename_in_value(value: &mut Value, substitutes: &HashMap<String, String>) {
    pointer::visit(value, |_, part| {
        if let Value::Object(fields) = part {
            rename_keys(fields, substitutes);
        }
        pointer::Retention::Keep
    });
}

fn rename_keys(fields: &mut Map<String, Value>, new_keys: &HashMap<String, String>) {
    if fields.keys().any(|key| new_keys.contains_key(key)) {
        let entries = mem::take(fields).into_iter();
        *fields = entries
            .map(|(key, value)| (new_keys.get(&key).cloned().unwrap_or(key), value))
            .collect();
    }
}
