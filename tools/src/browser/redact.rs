//! Takes secrets out of what a page says.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

const MARK: &str = "[redacted]";
/// The ends of names whose values are secret.
const NAMES: &str =
    "(?i-u:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[ _-]?key)";

/// Of a pattern with a group, only the group is taken out.
static KNOWN: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        concat!(
            r"(?-u:\b)(?:eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]*",
            r"|(?:AKIA|ASIA)[0-9A-Z]{16}",
            r"|(?:sk-|[sr]k_live_|[sr]k_test_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)[0-9A-Za-z_-]{16,})",
        ),
        r"(?:Bearer|(?i-u:authorization: *(?:basic|bearer|token))) +([0-9A-Za-z._~+/=-]{12,})",
        r"://[^\s/:@]*:([^\s/@]+)@",
        &format!(r#"{NAMES}["']?[ \t]*[:=][ \t]*("[^"\n]+"|'[^'\n]+'|[^\s"'&<>]{{4,}})"#),
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is fixed"))
});
static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("{NAMES}s?$")).expect("the pattern is fixed"));

/// The known shapes of keys, tokens and passwords, and the host's own patterns.
#[derive(Debug, Default)]
pub(super) struct Redactor(pub Vec<Regex>);

impl Redactor {
    pub fn text(&self, text: &mut String) {
        for pattern in &self.0 {
            replace(pattern, text, |found| if found[0].is_empty() { "" } else { MARK }.into());
        }
        for pattern in &*KNOWN {
            replace(pattern, text, |found| {
                let whole = found.get_match();
                let secret = found.get(1).unwrap_or(whole);
                let mut kept = whole.as_str().to_owned();
                let range = secret.start() - whole.start()..secret.end() - whole.start();
                kept.replace_range(range, MARK);
                kept
            });
        }
    }

    /// Redacts every text, and all that stands under a name such as `password`.
    pub fn value(&self, value: &mut Value) {
        self.walk(value, false);
    }

    fn walk(&self, value: &mut Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret => *text = MARK.into(),
            Value::String(text) => self.text(text),
            Value::Number(number) if self.0.iter().any(|own| own.is_match(&number.to_string())) => {
                *value = MARK.into();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item, is_secret)),
            Value::Object(fields) => {
                *fields = FromIterator::from_iter(std::mem::take(fields).into_iter().map(
                    |(mut name, mut field)| {
                        self.walk(&mut field, is_secret || SECRET_NAME.is_match(&name));
                        self.text(&mut name);
                        (name, field)
                    },
                ));
            }
            _ => {}
        }
    }
}

fn replace(pattern: &Regex, text: &mut String, with: impl Fn(&Captures<'_>) -> String) {
    if let Cow::Owned(changed) = pattern.replace_all(text, with) {
        *text = changed;
    }
}
