//! Parses the YAML at the top of a `SKILL.md`.

use std::collections::BTreeMap;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, Options, UserMessageFormatter};

use super::problem::Finding;

const MAX_BYTES: usize = 64 << 10;
/// How many values the aliases may stand for in all. Nested aliases would otherwise make billions.
const MAX_ALIASED_VALUES: usize = 1000;
const DELIMITER: &str = "---";

/// The front matter of a skill, before it is validated.
pub(super) struct FrontMatter {
    pub fields: Fields,
    pub keys: Vec<String>,
    /// The YAML, with each line at the number that it has in the file.
    yaml: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Fields {
    pub name: Option<String>,
    pub description: Option<String>,
    pub compatibility: Option<Value>,
    pub disable_model_invocation: Option<Value>,
}

impl FrontMatter {
    /// Parses the top of a file whose lines end in `\n`. What it can put up with goes to `findings`.
    pub fn parse(text: &str, findings: &mut Vec<Finding>) -> Result<Self, Finding> {
        let yaml = extract(text, findings)?;
        let strict = match Self::from_yaml(yaml.clone()) {
            Ok(valid) if entries(&yaml).iter().any(|entry| is_cut_description(entry)) => {
                let message = "YAML would drop text at `#` or `!`. Put the value in quotes.";
                findings.push(Finding::nonconforming(valid.line_of("description"), message));
                return Self::from_yaml(quote_loose_values(&yaml));
            }
            Ok(valid) => return Ok(valid),
            Err(finding) => finding,
        };

        // Some programs split each line at its first colon, so their users' skills lack quotes.
        let repaired = Self::from_yaml(quote_loose_values(&with_plain_spaces(&yaml)))?;
        let has_odd_space = |line: &str| with_plain_spaces(line) != line;
        let message = if yaml.lines().skip(strict.line - 1).take(1).any(has_odd_space) {
            "This is not valid YAML, since it has a tab or a non-breaking space. Use plain spaces."
        } else {
            "This is not valid YAML, and is read as text. Put the value in quotes."
        };
        findings.push(Finding::nonconforming(strict.line, message));
        Ok(repaired)
    }

    fn from_yaml(yaml: String) -> Result<Self, Finding> {
        let keys = deserialize::<BTreeMap<String, IgnoredAny>>(&yaml)?.into_keys().collect();
        Ok(Self { fields: deserialize(&yaml)?, keys, yaml })
    }

    /// Returns the line on which a key is, or else the first line.
    pub fn line_of(&self, key: &str) -> usize {
        let has_key = |line: &str| {
            line.split_once(':')
                .is_some_and(|(it, _)| it.trim_end().trim_matches(['"', '\'']) == key)
        };
        self.yaml.lines().position(has_key).unwrap_or_default() + 1
    }
}

/// Returns the text between the delimiters, after an empty line for each line that is before it.
fn extract(text: &str, findings: &mut Vec<Finding>) -> Result<String, Finding> {
    let mut lines = text.lines().zip(1..).skip_while(|(line, _)| line.trim().is_empty());
    let Some((_, start)) = lines.next().filter(|(line, _)| line.trim() == DELIMITER) else {
        let message = "The file has no front matter. Start it with `name` and `description` between two lines of `---`.";
        return Err(Finding::skipped(1, message));
    };
    if start > 1 {
        findings.push(Finding::nonconforming(1, "Remove the empty lines before `---`."));
    }

    let mut yaml = "\n".repeat(start);
    for (line, _) in lines {
        if line.trim_end() == DELIMITER {
            return Ok(yaml);
        }
        yaml.extend([line, "\n"]);
        if yaml.len() > MAX_BYTES {
            break;
        }
    }
    let message = format!(
        "The front matter does not end within {} KiB. Close it with a line of `---`.",
        MAX_BYTES >> 10
    );
    Err(Finding::skipped(start, message))
}

fn deserialize<T: DeserializeOwned>(yaml: &str) -> Result<T, Finding> {
    let mut options = Options::default();
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_VALUES;
    options.with_snippet = false;

    serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let cause = UserMessageFormatter.format_message(&error);
        let message = format!("The front matter cannot be read as YAML: {cause:.200}.");
        Finding::skipped(line.clamp(1, yaml.lines().count().max(1)), message)
    })
}

/// Replaces the white space that editors and web pages put in, and that YAML does not take for such.
fn with_plain_spaces(yaml: &str) -> String {
    yaml.replace('\t', "  ").replace(['\u{a0}', '\u{202f}', '\u{3000}'], " ")
}

/// Splits YAML into its entries at the top level, each with its indented lines.
fn entries(yaml: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in yaml.split_inclusive('\n') {
        match entries.last_mut() {
            Some(entry) if line.starts_with(char::is_whitespace) => entry.push_str(line),
            _ => entries.push(line.into()),
        }
    }
    entries
}

/// Quotes the values that are meant as text, but that YAML takes for something else. Every line keeps
/// its number.
fn quote_loose_values(yaml: &str) -> String {
    entries(yaml).into_iter().map(|entry| quote_if_loose(&entry).unwrap_or(entry)).collect()
}

fn quote_if_loose(entry: &str) -> Option<String> {
    let (key, rest) = entry.split_once(':')?;
    let rest = rest.trim_start_matches(' ');
    let value = rest.trim_end();
    // An anchor's value may need the other entries.
    let is_loose = !key.starts_with('#')
        && !value.starts_with('&')
        && (is_cut_description(entry) || deserialize::<Fields>(entry).is_err());
    is_loose.then(|| format!("{key}: '{}'{}", value.replace('\'', "''"), &rest[value.len()..]))
}

/// Whether an entry is a description of which YAML drops a part as a comment or a tag, as it does
/// the end of `Posts to #releases`.
fn is_cut_description(entry: &str) -> bool {
    let Some(value) = entry.strip_prefix("description:").map(str::trim_start) else { return false };
    let has_hash = value.split_whitespace().any(|word| word.starts_with('#') && word.len() > 1);
    !value.starts_with(['"', '\'', '|', '>']) && (has_hash || value.starts_with('!'))
}
