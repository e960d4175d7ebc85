//! Splits names and descriptions into the words that a search compares.

use std::iter;

/// Chinese and Japanese start here. They have no spaces, so each character counts as a word.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// Words that say nothing about a tool, however few descriptions have them.
const STOP_WORDS: [&str; 20] = [
    "a", "an", "and", "at", "for", "from", "i", "in", "is", "it", "me", "my", "of", "on", "or",
    "that", "the", "this", "to", "with",
];

pub(super) fn is_meaningful(word: &str) -> bool {
    !STOP_WORDS.iter().any(|stop| stop.eq_ignore_ascii_case(word))
}

/// Splits text at all that is no letter or digit, and within `camelCase`.
pub(super) fn split(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let end = pairs.find(|&(last, (_, next))| {
            !next.is_alphanumeric()
                || (last.is_lowercase() && next.is_uppercase())
                || last.max(next) >= FIRST_IDEOGRAPH
        });
        let (word, rest) = text.split_at(end.map_or(text.len(), |(_, (offset, _))| offset));
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

/// Returns a word in lower case and without the commonest English endings, so that `Creates`,
/// `created` and `creating` are the same.
pub(super) fn stem(word: &str) -> String {
    let mut stem = word.to_lowercase();
    for endings in [&["s"][..], &["ing", "ed", "e", "y"]] {
        let strip = |ending: &&str| stem.strip_suffix(*ending).filter(|rest| rest.len() >= 3);
        if let Some(rest) = endings.iter().find_map(strip).filter(|_| !stem.ends_with("ss")) {
            // `queries` and `query` meet in `queri`.
            stem = if stem.ends_with('y') { format!("{rest}i") } else { rest.into() };
        }
    }
    stem
}
