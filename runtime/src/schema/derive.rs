//! Turns a type into the plain, compact kind of schema that models and providers handle best.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};

/// What an argument type says about its tool.
pub(crate) struct Derived {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub(crate) fn derive<T: JsonSchema>() -> Derived {
    let mut schema = generate::<T>(SchemaSettings::draft2020_12());
    RecursiveTransform(simplify).transform(&mut schema);
    close(schema.as_object_mut());
    let description = match schema.remove("description") {
        Some(Value::String(text)) => text,
        _ => String::new(),
    };
    // A tagged enum is a choice among objects, and providers want the root to say so.
    let choices = schema.get("oneOf").or(schema.get("anyOf")).and_then(Value::as_array);
    if choices.is_some_and(|choices| choices.iter().all(|choice| choice["type"] == "object")) {
        schema.insert("type".into(), "object".into());
    }
    Derived { name: tool_name(&T::schema_name()), description, schema: schema.into() }
}

pub(crate) fn derive_output<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize()).into()
}

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Schema {
    let settings = settings.with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    merge_constants(schema);
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for (key, property) in properties {
            if let Some(property) = property.as_object_mut()
                && !required.iter().any(|name| name == key)
            {
                drop_null(property);
            }
        }
    }
}

/// An optional key is left out, not set to null. A null that comes anyway is mended.
fn drop_null(schema: &mut Map<String, Value>) {
    if schema.get("default") == Some(&Value::Null) {
        schema.shift_remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            schema["type"] = only.clone();
        }
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &choices[..] {
            let only = only.clone();
            schema.shift_remove("anyOf");
            for (key, value) in only {
                schema.entry(key).or_insert(value);
            }
        }
    }
}

/// An enum with documented variants comes as a `oneOf` of constants. One `enum` is shorter.
fn merge_constants(schema: &mut Map<String, Value>) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else { return };
    let mut values = Vec::new();
    let mut lines =
        Vec::from_iter(schema.get("description").and_then(Value::as_str).map(String::from));
    for choice in choices {
        match (&choice["const"], &choice["enum"]) {
            (Value::String(name), _) => {
                values.push(json!(name));
                lines.extend(choice["description"].as_str().map(|text| format!("{name}: {text}")));
            }
            (_, Value::Array(names)) if choice["type"] == "string" => values.extend(names.clone()),
            _ => return,
        }
    }
    schema.shift_remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), values.into());
    if !lines.is_empty() {
        schema.insert("description".into(), lines.join("\n").into());
    }
}

/// Forbids unknown keys, which serde would drop in silence.
fn close(schema: Option<&mut Map<String, Value>>) {
    let Some(schema) = schema else { return };
    let composed = ["oneOf", "anyOf", "allOf", "$ref"].iter().any(|key| schema.contains_key(*key));
    // With a flattened enum the keys are spread over several schemas, and none knows them all.
    let spread = composed && schema.contains_key("properties");
    let open = ["additionalProperties", "patternProperties", "unevaluatedProperties"];
    if schema.get("type").is_some_and(|name| name == "object")
        && !composed
        && !open.iter().any(|key| schema.contains_key(*key))
    {
        schema.entry("properties").or_insert_with(|| json!({}));
        schema.insert("additionalProperties".into(), false.into());
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs", Value::Object(named)) => {
                named.values_mut().for_each(|inner| close(inner.as_object_mut()));
            }
            ("oneOf" | "anyOf" | "prefixItems", Value::Array(list)) if !spread => {
                list.iter_mut().for_each(|inner| close(inner.as_object_mut()));
            }
            ("items" | "additionalProperties", inner) => close(inner.as_object_mut()),
            _ => {}
        }
    }
}

/// `HTTPFetch` and `HttpFetchArgs` both give `http_fetch`.
fn tool_name(type_name: &str) -> String {
    let stem = ["Args", "Arguments", "Params"]
        .iter()
        .find_map(|suffix| type_name.strip_suffix(suffix).filter(|stem| !stem.is_empty()));
    let letters: Vec<char> = stem.unwrap_or(type_name).chars().collect();
    let mut name = String::new();
    for (index, letter) in letters.iter().enumerate() {
        if letter.is_uppercase() && index > 0 && letters[index - 1] != '_' {
            let ends_acronym = letters.get(index + 1).is_some_and(|next| next.is_lowercase());
            if !letters[index - 1].is_uppercase() || ends_acronym {
                name.push('_');
            }
        }
        name.extend(letter.to_lowercase());
    }
    name
}
