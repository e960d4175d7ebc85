//! Checks a skill's front matter against the specification.
//!
//! Real skills often stray from it, so a skill is left out only if it cannot be listed or named.

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::{
    front_matter::FrontMatter,
    problem::{Finding, ProblemKind, one_line},
};

// The specification's limits, in characters.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;
const MAX_COMPATIBILITY: usize = 500;
/// A skill whose name has more characters than this is left out.
const MAX_USABLE_NAME: usize = 128;

/// The keys of the specification, and one that many programs agree on.
const KNOWN_KEYS: [&str; 7] = [
    "name",
    "description",
    "license",
    "compatibility",
    "metadata",
    "allowed-tools",
    "disable-model-invocation",
];

/// What is kept of a skill's front matter.
#[derive(Clone, Debug)]
pub(super) struct Properties {
    pub name: String,
    pub name_line: usize,
    /// The description, as one line without control characters.
    pub description: String,
    /// Whether the model is told of the skill. If not, only the user can bring it up.
    pub is_listed: bool,
}

/// Returns the properties of the skill in the folder `folder_name`. What does not keep the skill from
/// being used goes to `findings`.
pub(super) fn validate(
    front_matter: &FrontMatter,
    folder_name: &str,
    findings: &mut Vec<Finding>,
) -> Result<Properties, Finding> {
    let fields = &front_matter.fields;
    let name_line = front_matter.line_of("name");
    let name = validate_name(fields.name.as_deref(), folder_name, name_line, findings)?;

    let description = fields.description.as_deref().unwrap_or_default().trim();
    if description.is_empty() {
        let message = "It needs a `description`, by which the model knows when to load it.";
        return Err(Finding::skipped(front_matter.line_of("description"), message));
    }
    findings.extend(check_length(front_matter, "description", description, MAX_DESCRIPTION));

    match &fields.compatibility {
        Some(Value::String(text)) => {
            findings.extend(check_length(front_matter, "compatibility", text, MAX_COMPATIBILITY));
        }
        Some(Value::Array(_) | Value::Object(_)) => {
            let line = front_matter.line_of("compatibility");
            findings.push(Finding::nonconforming(line, "Write `compatibility` as text."));
        }
        _ => {}
    }
    findings.extend(check_keys(front_matter));

    let is_unlisted =
        matches!(&fields.disable_model_invocation, Some(it) if *it == true || *it == "true");
    Ok(Properties { name, name_line, description: one_line(description), is_listed: !is_unlisted })
}

fn validate_name(
    given: Option<&str>,
    folder_name: &str,
    line: usize,
    findings: &mut Vec<Finding>,
) -> Result<String, Finding> {
    let folder_name: String = folder_name.nfkc().collect();
    let given = given.map(str::trim).filter(|name| !name.is_empty());
    let name: String = given.unwrap_or(&folder_name).nfkc().collect();
    let length = name.chars().count();

    let rule =
        format!("up to {MAX_NAME} lowercase letters and digits, with single hyphens between");
    // The model must be able to repeat the name exactly as the listing shows it.
    if name.is_empty() || length > MAX_USABLE_NAME || one_line(&name) != name || name.contains('<')
    {
        return Err(Finding::skipped(line, format!("Give it a `name` of {rule}.")));
    }

    let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphanumeric);
    let message = if given.is_none() {
        format!("The skill has no `name`, and is called `{name}` after its folder. Add the key.")
    } else if length > MAX_NAME || name != name.to_lowercase() || !name.split('-').all(is_word) {
        format!("The name `{name}` should be {rule}.")
    } else if name != folder_name {
        format!("The name `{name}` differs from that of the folder, `{folder_name}`. Rename one.")
    } else {
        return Ok(name);
    };
    findings.push(Finding::nonconforming(line, message));
    Ok(name)
}

fn check_length(front_matter: &FrontMatter, key: &str, text: &str, max: usize) -> Option<Finding> {
    let length = text.chars().count();
    (length > max).then(|| {
        let message = format!("The `{key}` has {length} characters. Shorten it to {max}.");
        Finding::nonconforming(front_matter.line_of(key), message)
    })
}

fn check_keys(front_matter: &FrontMatter) -> Option<Finding> {
    let keys = front_matter.keys.iter().map(String::as_str);
    let unknown: Vec<&str> = keys.filter(|key| !KNOWN_KEYS.contains(key)).collect();
    let line = front_matter.line_of(unknown.first()?);
    let message = format!(
        "These keys are not in the specification, and are ignored: {:.200}.",
        unknown.join(", ")
    );
    Some(Finding { kind: ProblemKind::UnknownKey, line, message })
}
