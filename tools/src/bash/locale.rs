//! Tells the C locale, in which each byte is a character, from the UTF-8 locale that is the default.

use std::collections::HashMap;

use super::lint::Functions;

/// The variables that choose the character set, from the strongest to the weakest.
pub(super) const LOCALE_VARIABLES: [&str; 3] = ["LC_ALL", "LC_CTYPE", "LANG"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locale {
    Utf8,
    C,
}

impl Locale {
    /// Returns the locale of a command that has this environment.
    pub fn of(env: &HashMap<String, String>) -> Self {
        let value = LOCALE_VARIABLES
            .iter()
            .filter_map(|name| env.get(*name))
            .find(|value| !value.is_empty());
        if value.is_some_and(|value| names_c_locale(value)) { Self::C } else { Self::Utf8 }
    }

    /// Returns `C` if any command of a call might run in that locale.
    ///
    /// That is so if one of the `variables` already chooses it, or if the `script` or one of the
    /// `functions` mentions a variable that could.
    pub fn predict<'a>(
        script: &str,
        mut variables: impl Iterator<Item = (&'a String, &'a String)>,
        functions: &Functions,
    ) -> Self {
        let is_set = variables.any(|(name, value)| {
            LOCALE_VARIABLES.contains(&name.as_str()) && names_c_locale(value)
        });

        let mut sources =
            functions.values().filter_map(|function| function.source.as_deref()).chain([script]);
        let is_mentioned =
            sources.any(|source| LOCALE_VARIABLES.iter().any(|name| source.contains(name)));

        if is_set || is_mentioned { Self::C } else { Self::Utf8 }
    }
}

pub(super) fn names_c_locale(value: &str) -> bool {
    matches!(value, "C" | "POSIX")
}
