//! Finds the regular expressions for which bashkit's `sed` and `[[ =~ ]]` can match too little.
//!
//! POSIX takes the longest match, whereas they take the first alternative that leads to a match.

use std::collections::HashSet;

use regex_automata::{Anchored, MatchKind, hybrid::dfa::DFA, util::start};

use super::{
    error::Unsupported,
    patterns::{LazyRegex, compile},
};

/// The most pairs of states that are compared before a pattern counts as too complex.
const MAX_STATES: usize = 20_000;

/// Matches one element of a POSIX pattern: a bracket expression, an escape or a character.
pub(super) static TOKEN: LazyRegex =
    LazyRegex::new(|| compile(r"(?s)\[\^?\]?(?:\[:[a-z]+:\]|[^\]])*\]|\\.|."));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Basic,
    Extended,
}

/// Refuses a pattern if there is any text in which its first match is not its longest.
///
/// The `flags` are those of the `regex` crate, such as `i`.
pub(super) fn check(pattern: &str, syntax: Syntax, flags: &str) -> Result<(), Unsupported> {
    let has_choice = pattern.contains('|')
        || [")?", ")*", ")+", "){", r")\?", r")\+", r")\{"].iter().any(|end| pattern.contains(end));
    if !has_choice {
        return Ok(());
    }
    if first_is_longest(&format!("(?s{flags}){}", translate(pattern, syntax))) == Some(true) {
        return Ok(());
    }
    Err(Unsupported::new(format!(
        "this shell takes the first match of `{pattern}`, which may not be the longest. Put longer \
         alternatives first, or use awk or `grep -o`."
    )))
}

/// Runs an automaton for each of the two rules side by side, on all texts at once.
///
/// Returns `None` if the pattern is invalid or too complex.
fn first_is_longest(pattern: &str) -> Option<bool> {
    // A cleared cache would invalidate the states that are held here, so it counts as an error.
    let config = DFA::config().minimum_cache_clear_count(Some(0));
    let build =
        |kind| DFA::builder().configure(config.clone().match_kind(kind)).build(pattern).ok();
    let (first, all) = (build(MatchKind::LeftmostFirst)?, build(MatchKind::All)?);
    let (mut first_cache, mut all_cache) = (first.create_cache(), all.create_cache());

    let mut pending = Vec::new();
    for previous in [None, Some(b'\n'), Some(b' '), Some(b'a')] {
        let start = start::Config::new().anchored(Anchored::Yes).look_behind(previous);
        pending.push((
            first.start_state(&mut first_cache, &start).ok()?,
            all.start_state(&mut all_cache, &start).ok()?,
        ));
    }

    let mut seen = HashSet::new();
    while let Some((in_first, in_all)) = pending.pop() {
        for unit in all.byte_classes().representatives(..) {
            let step = |dfa: &DFA, cache, state| match unit.as_u8() {
                Some(byte) => dfa.next_state(cache, state, byte).ok(),
                None => dfa.next_eoi_state(cache, state).ok(),
            };
            let next =
                (step(&first, &mut first_cache, in_first)?, step(&all, &mut all_cache, in_all)?);
            if next.1.is_match() && !next.0.is_match() {
                return Some(false);
            }
            if !unit.is_eoi() && !next.1.is_dead() && seen.insert(next) {
                pending.push(next);
            }
        }
        if seen.len() > MAX_STATES {
            return None;
        }
    }
    Some(true)
}

/// Translates a POSIX pattern to the syntax of the `regex` crate, closely enough for the check.
fn translate(pattern: &str, syntax: Syntax) -> String {
    let translate_token = |token: &str| match token {
        "." | "*" | "^" | "$" | r"\n" | r"\r" | r"\t" | r"\x" | r"\s" | r"\S" => token.into(),
        // The automata cannot follow Unicode's word boundaries.
        r"\b" | r"\<" | r"\>" => r"(?-u:\b)".into(),
        r"\B" => r"(?-u:\B)".into(),
        r"\w" => "[[:word:][:^ascii:]]".into(),
        r"\W" => "[[:^word:]]".into(),
        _ if token.starts_with('[') && token.len() > 1 => translate_bracket(token),
        _ => {
            let escaped = token.strip_prefix('\\');
            let character = escaped.unwrap_or(token);
            if "(){}|+?".contains(character) && escaped.is_some() == (syntax == Syntax::Basic) {
                character.into()
            } else if escaped.is_some_and(|digit| digit.parse::<u8>().is_ok()) {
                // An automaton has no back-references.
                ".".into()
            } else {
                regex::escape(character)
            }
        }
    };
    TOKEN.find_iter(pattern).map(|token| translate_token(token.as_str())).collect()
}

/// Escapes the members of a bracket expression that are special only to the `regex` crate.
fn translate_bracket(bracket: &str) -> String {
    static MEMBER: LazyRegex = LazyRegex::new(|| compile(r"(\[:[a-z]+:\]|\\[nrtx])|[\\\[&~]"));

    let members = MEMBER.replace_all(&bracket[1..], |member: &regex::Captures<'_>| {
        let escape = if member.get(1).is_some() { "" } else { "\\" };
        format!("{escape}{}", &member[0])
    });
    format!("[{members}")
}
