//! Folds away the differences between texts that are easy to overlook.

use unicode_normalization::char::decompose_compatible;

/// A way in which two texts can differ and still be taken for each other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Difference {
    Whitespace,
    Punctuation,
    Case,
    UnicodeForm,
}

impl Difference {
    pub const ALL: [Self; 4] = [Self::Whitespace, Self::Punctuation, Self::Case, Self::UnicodeForm];
}

/// Returns a text in a form that is the same for all that look like it.
pub(crate) fn fold(text: &str) -> String {
    fold_except(text, None)
}

/// Like [`fold`], but one kind of difference may be kept.
pub(super) fn fold_except(text: &str, kept: Option<Difference>) -> String {
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        push_folded(&mut folded, c, kept);
    }
    folded
}

/// Appends the folded form of one character.
pub(super) fn push_folded(folded: &mut String, c: char, kept: Option<Difference>) {
    if c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{ad}') {
        if kept == Some(Difference::Whitespace) {
            folded.push(c);
        }
        return;
    }

    let mut push = |c: char| match c {
        '"' | '\'' | '`' | '\u{2018}'..='\u{201f}' if kept != Some(Difference::Punctuation) => {
            folded.push('\'');
        }
        '\u{2010}'..='\u{2015}' | '\u{2212}' if kept != Some(Difference::Punctuation) => {
            folded.push('-');
        }
        _ if kept == Some(Difference::Case) => folded.push(c),
        _ if c.is_ascii() => folded.push(c.to_ascii_lowercase()),
        _ => folded.extend(c.to_lowercase()),
    };
    if c.is_ascii() || kept == Some(Difference::UnicodeForm) {
        push(c);
    } else {
        decompose_compatible(c, push);
    }
}
