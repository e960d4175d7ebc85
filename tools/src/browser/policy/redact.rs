//! Removes secrets from the content of a page.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use super::harmless::{Assignment, is_placeholder, looks_like_words, stands_for_password};

const REDACTED: &str = "[redacted]";
/// A longer value is always redacted. This also bounds how often a text is searched again.
const MAX_HARMLESS_BYTES: usize = 200;
/// Matches the end of a name whose value is secret.
const SECRET_NAMES: &str =
    "(?i-u:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[ _-]?key)";
/// Matches what turns `token` into a paging cursor, which must stay so that the next page can open.
const PAGING_PREFIX: &str = "(?:page|next|continuation)[_-]?";

/// The shapes of keys, tokens and passwords that are always redacted.
static BUILT_IN_PATTERNS: LazyLock<[SecretPattern; 7]> = LazyLock::new(|| {
    // A header with no key below it must not match, or the rest of the page would be lost.
    let private_key = concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?s:.*?)-----END [A-Z ]*PRIVATE KEY-----",
        r"|[[:ascii:]]{0,100}[0-9A-Za-z+/]{20}(?s:.*))",
    );
    let prefixed_token = concat!(
        r"(?-u:\b)(?:eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]*",
        r"|(?:AKIA|ASIA)[0-9A-Z]{16}",
        r"|(?:sk-|[sr]k_live_|[sr]k_test_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)[0-9A-Za-z_-]{16,})",
    );
    let authorization = r"(?i-u:authorization: *(?:basic|bearer|token)) +([0-9A-Za-z._~+/=-]{12,})";
    let bearer_token = r"Bearer +([0-9A-Za-z._~+/=-]{12,})";
    let url_password = r#"://[^\s/:@"<>]*:([^\s/@"<>]+)@"#;
    let quoted = r#"[bfr]?"[^"\n]+"|[bfr]?'[^'\n]+'|`[^`\s][^`\n]*`"#;
    let assignment = format!(
        r#"(?i-u:{PAGING_PREFIX})?{SECRET_NAMES}["']?[ \t]*(?::=|[:=])[ \t]*({quoted}|[^\s"'&<>]{{4,}})"#
    );
    // A type stands between the name and the value, as in `password: str = "..."`.
    let typed_assignment = format!(
        r"(?i-u:{PAGING_PREFIX})?{SECRET_NAMES}: [0-9A-Za-z_&'<>\[\]|?. ]{{1,40}} = ({quoted})"
    );
    let is_no_secret: IsHarmless = |captures, text| {
        let value = captures.get(1).map_or(0..0, |value| value.range());
        PAGING_TOKEN.is_match(&captures[0])
            || Assignment::new(text, captures.get_match().start(), value).is_harmless()
    };

    [
        SecretPattern::new(private_key),
        SecretPattern::new(prefixed_token).unless(|captures, _| looks_like_words(&captures[0])),
        SecretPattern::new(authorization).unless(|captures, _| is_placeholder(&captures[1])),
        SecretPattern::new(bearer_token)
            .unless(|captures, _| looks_like_words(&captures[1]) || is_placeholder(&captures[1])),
        SecretPattern::new(url_password).unless(|captures, _| stands_for_password(&captures[1])),
        SecretPattern::new(&typed_assignment).unless(is_no_secret),
        SecretPattern::new(&assignment).unless(is_no_secret),
    ]
});
static PAGING_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!("(?i-u)^{PAGING_PREFIX}token")));
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| compile(&format!("{SECRET_NAMES}s?$")));

/// Redacts the host's own patterns, and then the built-in ones.
#[derive(Debug)]
pub(crate) struct Redactor {
    custom: Vec<Regex>,
}

impl Redactor {
    pub fn new(custom: Vec<Regex>) -> Self {
        Self { custom }
    }

    pub fn redact_text(&self, text: &mut String) {
        for regex in &self.custom {
            let replace = |found: &Captures<'_>| if found[0].is_empty() { "" } else { REDACTED };
            if let Cow::Owned(changed) = regex.replace_all(text, replace) {
                *text = changed;
            }
        }
        for pattern in &*BUILT_IN_PATTERNS {
            pattern.redact(text);
        }
    }

    /// Redacts every text in `value`. A string below a key such as `password` is replaced whole.
    pub fn redact_value(&self, value: &mut Value) {
        self.redact_nested(value, Scope::Ordinary);
    }

    fn redact_nested(&self, value: &mut Value, scope: Scope) {
        match value {
            Value::String(text) if scope == Scope::Secret => *text = REDACTED.into(),
            Value::String(text) => self.redact_text(text),
            Value::Number(number)
                if self.custom.iter().any(|regex| regex.is_match(&number.to_string())) =>
            {
                *value = REDACTED.into();
            }
            Value::Array(items) => {
                for item in items {
                    self.redact_nested(item, scope);
                }
            }
            Value::Object(fields) => {
                // The keys are redacted too, so the map is rebuilt.
                for (mut key, mut field) in std::mem::take(fields) {
                    let scope = if SECRET_NAME.is_match(&key) { Scope::Secret } else { scope };
                    self.redact_nested(&mut field, scope);
                    self.redact_text(&mut key);
                    fields.insert(key, field);
                }
            }
            _ => {}
        }
    }
}

/// Whether a JSON value lies below a key that names a secret.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Ordinary,
    Secret,
}

/// Decides whether a match is no secret after all, given the match and the whole text.
type IsHarmless = fn(&Captures<'_>, &str) -> bool;

/// One built-in shape of secret.
struct SecretPattern {
    /// If the regex has a capture group, only that group is redacted.
    regex: Regex,
    is_harmless: IsHarmless,
}

impl SecretPattern {
    fn new(pattern: &str) -> Self {
        Self { regex: compile(pattern), is_harmless: |_, _| false }
    }

    fn unless(self, is_harmless: IsHarmless) -> Self {
        Self { is_harmless, ..self }
    }

    fn redact(&self, text: &mut String) {
        let mut redacted = String::new();
        let (mut copied, mut position) = (0, 0);
        while let Some(captures) = self.regex.captures_at(text, position) {
            let whole = captures.get_match();
            let secret = captures.get(1).unwrap_or(whole);
            if secret.len() <= MAX_HARMLESS_BYTES && (self.is_harmless)(&captures, text) {
                // Code can hold a secret of its own, as `token = login(password="...")` does.
                position = captures.get(1).map_or(whole.end(), |value| value.start());
                continue;
            }
            redacted += &text[copied..secret.start()];
            redacted += REDACTED;
            (copied, position) = (secret.end(), whole.end());
        }
        if copied > 0 {
            *text = redacted + &text[copied..];
        }
    }
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}
