//! Finds the place in a file that is most like a text which does not occur in it.
//!
//! Every step takes time in proportion to the file, whatever the length of the text.

use std::{ops::Range, sync::LazyLock};

use haltable::__private::masked;
use regex::Regex;

use super::lookalike::{Difference, fold, fold_except, push_folded};

/// The largest file that is searched for a near match.
const MAX_FILE_BYTES: usize = 8 << 20;
/// How much of a line is shown before and after the match.
const CONTEXT_BYTES: usize = 200;
const MAX_QUOTED_BYTES: usize = 2000;
/// How many equal lines are quoted before the first one that differs.
const LEADING_LINES: usize = 2;

/// The number before a line, as `file_read`, `cat -n` or an editor shows it.
static LINE_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^ *[0-9]+(\t|: ?|→| ?\| ?)").expect("the pattern is valid"));

/// Describes the nearest match for `old`: where it is, how it differs, and its exact text.
pub(crate) fn describe(file: &[u8], old: &str) -> Option<String> {
    if file.len() > MAX_FILE_BYTES {
        return None;
    }
    // Secrets are masked first. Otherwise a series of near matches could spell one out.
    let file = masked(&String::from_utf8_lossy(file)).replace("\r\n", "\n");
    let old = old.replace("\r\n", "\n");
    let folded_file = fold(&file);

    let has_numbers = old.lines().all(|line| line.is_empty() || LINE_NUMBER.is_match(line))
        && !folded_file.contains(&fold(&old));
    let old = if has_numbers { LINE_NUMBER.replace_all(&old, "").into_owned() } else { old };
    let folded_old = Some(fold(&old)).filter(|folded| !folded.is_empty())?;

    let alike = folded_file.find(&folded_old).map(|start| start..start + folded_old.len());
    let is_alike = alike.is_some();
    let range = alike.or_else(|| most_similar(folded_file.as_bytes(), folded_old.as_bytes()))?;
    let range = with_whole_lines(&file, unfolded(&file, range));
    let found = &file[range.clone()];

    let difference = if has_numbers {
        "`old_text` has line numbers, which are not in the file. Leave them out of `new_text` too"
            .into()
    } else if is_alike {
        format!("It differs in {}", differences(found, &old))
    } else {
        "Its text differs".into()
    };

    let pairs = found.split_inclusive('\n').zip(old.trim_start_matches('\n').lines());
    let equal = pairs.take_while(|(line, old)| line.strip_suffix('\n') == Some(old)).count();
    let skipped =
        if found.len() > MAX_QUOTED_BYTES { equal.saturating_sub(LEADING_LINES) } else { 0 };
    let quote = found.splitn(skipped + 1, '\n').last().unwrap_or(found);
    let end = quote.floor_char_boundary(MAX_QUOTED_BYTES);
    let more = if end < quote.len() { "\n[More follows.]" } else { "" };

    let line = file[..range.start].matches('\n').count() + 1 + skipped;
    Some(format!(
        "The nearest match is at line {line}. {difference}. The file has:\n{}{more}",
        &quote[..end]
    ))
}

/// Returns the stretch of `file` that has the most sequences of three bytes in common with `old`,
/// if that is at least half of them.
fn most_similar(file: &[u8], old: &[u8]) -> Option<Range<usize>> {
    let slot = |bytes: &[u8]| {
        let trigram = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
        // Fibonacci hashing, to 16 bits.
        (trigram.wrapping_mul(0x9e37_79b9) >> 16) as usize
    };
    let width = old.len().checked_sub(2).filter(|width| *width > 2)?;
    let mut wanted = vec![0_usize; 1 << 16];
    for trigram in old.windows(3) {
        wanted[slot(trigram)] += 1;
    }

    let mut present = vec![0_usize; 1 << 16];
    let mut shared = 0;
    let mut best = (0, 0);
    for (index, trigram) in file.windows(3).enumerate() {
        if let Some(left) = index.checked_sub(width) {
            let leaving = slot(&file[left..]);
            shared -= usize::from(present[leaving] <= wanted[leaving]);
            present[leaving] -= 1;
        }
        let entering = slot(trigram);
        present[entering] += 1;
        shared += usize::from(present[entering] <= wanted[entering]);
        if shared > best.0 {
            best = (shared, index);
        }
    }

    // The best stretch ends in a shared sequence, but may start in the line before the match.
    let (shared, last) = best;
    let first = (last + 1).saturating_sub(width);
    (shared * 2 >= width).then_some(())?;
    let first = (first..=last).find(|index| wanted[slot(&file[*index..])] > 0)?;
    Some(first..last + 3)
}

/// Maps a range of the folded file back to the file.
fn unfolded(file: &str, range: Range<usize>) -> Range<usize> {
    let mut folded = String::new();
    let mut start = 0;
    for (index, c) in file.char_indices() {
        if folded.len() <= range.start {
            start = index;
        }
        push_folded(&mut folded, c, None);
        if folded.len() >= range.end {
            return start..index + c.len_utf8();
        }
    }
    start..file.len()
}

/// Widens a range to the ends of its lines, unless those are far away.
fn with_whole_lines(file: &str, Range { start, end }: Range<usize>) -> Range<usize> {
    let earliest = file.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
    let latest = file.ceil_char_boundary(end + CONTEXT_BYTES);
    let start = file[earliest..start].rfind('\n').map_or(earliest, |index| earliest + index + 1);
    start..file[end..latest].find('\n').map_or(latest, |index| end + index)
}

/// Names the ways in which `found`, which has `old` once both are folded, differs from it.
fn differences(found: &str, old: &str) -> String {
    let old = old.trim_matches('\n');
    let differs = |kind: &Difference| {
        !fold_except(found, Some(*kind)).contains(&fold_except(old, Some(*kind)))
    };
    let name = |kind: Difference| match kind {
        Difference::Whitespace => whitespace_difference(found, old),
        Difference::Punctuation => "quotes or dashes".into(),
        Difference::Case => "upper and lower case".into(),
        Difference::UnicodeForm => "the Unicode form of a character".into(),
    };
    let names: Vec<String> = Difference::ALL.into_iter().filter(differs).map(name).collect();
    if names.is_empty() { "the line breaks around it".into() } else { names.join(", and in ") }
}

fn whitespace_difference(found: &str, old: &str) -> String {
    let [found, old] = [found, old].map(|text| fold_except(text, Some(Difference::Whitespace)));
    let matches_after = |trim: fn(&str) -> &str| {
        let trimmed = |text: &str| text.split('\n').map(trim).collect::<Vec<_>>().join("\n");
        trimmed(&found).contains(&trimmed(&old))
    };
    let unusual = |c: &char| !c.is_ascii() && fold(&c.to_string()).is_empty();

    if let Some(c) = found.chars().find(unusual) {
        format!("whitespace (the file has U+{:04X})", u32::from(c))
    } else if matches_after(str::trim_start) {
        let has_tabs = found.lines().any(|line| line.starts_with('\t'));
        format!("indentation (the file has {})", if has_tabs { "tabs" } else { "spaces" })
    } else if matches_after(str::trim_end) {
        "whitespace at the end of a line".into()
    } else {
        "whitespace or line breaks".into()
    }
}
