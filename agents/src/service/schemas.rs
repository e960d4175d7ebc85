//! The limits on a client's schemas. A validator follows references with none of its own, so a few
//! kilobytes could overflow its stack, and end the service for every user.

use serde_json::Value;

/// Of all of a session's schemas, with their references written out.
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 64;

/// What is left for one session's schemas.
pub(super) struct Room(usize);

impl Room {
    pub fn new() -> Self {
        Self(MAX_VALUES)
    }

    /// The error says what is wrong with the schema, and what to do.
    pub fn take(&mut self, schema: &Value) -> Result<(), String> {
        self.visit(schema, schema, 0, false)
    }

    /// Under an id, `#` would mean that part and not the root.
    fn visit(
        &mut self,
        root: &Value,
        at: &Value,
        depth: usize,
        is_under_id: bool,
    ) -> Result<(), String> {
        self.0 = self.0.checked_sub(1).ok_or_else(|| {
            format!("makes over {MAX_VALUES} values once each `$ref` is written out; simplify it")
        })?;
        if depth > MAX_DEPTH {
            return Err(format!(
                "refers to itself, or is over {MAX_DEPTH} levels deep; flatten it"
            ));
        }
        let is_under_id =
            is_under_id || (depth > 0 && (at["$id"].is_string() || at["id"].is_string()));
        let mut below = match at {
            Value::Array(items) => Vec::from_iter(items),
            Value::Object(fields) => Vec::from_iter(fields.values()),
            _ => return Ok(()),
        };
        for key in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let Some(reference) = at[key].as_str() else { continue };
            let is_plain = key == "$ref" && !is_under_id && !reference.contains('%');
            let target = reference.strip_prefix('#').and_then(|path| root.pointer(path));
            below.push(target.filter(|_| is_plain).ok_or_else(|| {
                format!("refers to `{reference:.80}`; use a `$ref` such as `#/$defs/name`, under no `$id`")
            })?);
        }
        // These make a validator go through their siblings again.
        let again = ["unevaluatedProperties", "unevaluatedItems"];
        let passes = 1 + again.iter().filter(|key| at.get(key).is_some()).count();
        below
            .repeat(passes)
            .into_iter()
            .try_for_each(|next| self.visit(root, next, depth + 1, is_under_id))
    }
}
