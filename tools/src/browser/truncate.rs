//! Shrinks an observation to a byte limit, and keeps the parts that matter most.

use std::{cmp::Reverse, mem};

use haltable::__private::json_len;

use super::observation::{Element, Observation};

/// Text that does not fit is split into passages of at most this size, which stay or go as a whole.
pub(super) const MAX_PASSAGE_BYTES: usize = 400;
/// Stands in for passages that were left out.
const GAP_MARKER: &str = "[...]\n";
const MAX_TOPIC_WORDS: usize = 16;

/// A passage or an element that competes for space.
struct Candidate<'a> {
    text: &'a str,
    /// The bytes that it would add to the JSON.
    size: usize,
}

impl Observation {
    /// Shrinks the observation until its JSON takes at most `limit` bytes. Parts that mention the
    /// words of `topic` are kept first, and then those that come first on the page.
    pub(super) fn truncate(&mut self, limit: usize, topic: &str) {
        if json_len(self) <= limit {
            return;
        }
        self.is_cut = true;
        let text = mem::take(&mut self.text);
        let elements = mem::take(&mut self.elements);

        // The notes and the title may take up to half of the limit.
        while json_len(self) > limit / 2 && !self.notes.is_empty() {
            self.notes.pop();
        }
        if json_len(self) > limit / 2 {
            self.title.clear();
        }
        let budget = limit.saturating_sub(json_len(self) + r#","text":"","elements":[]"#.len());

        // The elements get a third of the rest, or more if the text does not need it.
        let element_budget = (budget / 3).max(budget.saturating_sub(json_len(&text)));
        let order = links_last(&elements);
        let candidates: Vec<_> = order
            .iter()
            .map(|&index| &elements[index])
            .map(|element| Candidate { text: &element.label, size: json_len(element) + 1 })
            .collect();
        let selected = select_within(&candidates, element_budget, topic);
        let kept = order.into_iter().zip(selected).filter(|(_, is_selected)| *is_selected);
        self.elements = in_page_order(&elements, kept.map(|(index, _)| index).collect());

        self.text = excerpt(&text, budget.saturating_sub(json_len(&self.elements)), topic);
    }
}

/// Returns the positions of the elements in the order in which they get space. A page's many links
/// must not crowd out its fields and buttons.
pub(super) fn links_last(elements: &[Element]) -> Vec<usize> {
    let mut order: Vec<_> = (0..elements.len()).collect();
    order.sort_by_key(|&index| elements[index].kind == "link");
    order
}

pub(super) fn in_page_order(elements: &[Element], mut positions: Vec<usize>) -> Vec<Element> {
    positions.sort_unstable();
    positions.into_iter().map(|index| elements[index].clone()).collect()
}

/// Returns the most relevant passages of `text` that fit in `budget`, with the gaps marked.
fn excerpt(text: &str, budget: usize, topic: &str) -> String {
    let marker_size = json_len(&GAP_MARKER);
    let passages: Vec<_> = split_passages(text, MAX_PASSAGE_BYTES.min(budget / 4).max(8))
        .map(|passage| Candidate { text: passage, size: json_len(&passage) + marker_size })
        .collect();
    let selected = select_within(&passages, budget.saturating_sub(marker_size), topic);

    let mut excerpt = String::new();
    for (passage, is_selected) in passages.iter().zip(selected) {
        if is_selected {
            excerpt += passage.text;
        } else if !excerpt.ends_with(GAP_MARKER) && budget >= marker_size {
            excerpt += GAP_MARKER;
        }
    }
    excerpt
}

/// Splits text into passages of at most `max_bytes`, after a line or else a word where possible.
pub(super) fn split_passages(mut rest: &str, max_bytes: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let window = &rest[..rest.floor_char_boundary(max_bytes)];
        let end = match window.rfind('\n').or_else(|| window.rfind(' ')) {
            Some(separator) if rest.len() > max_bytes => separator + 1,
            _ => window.len(),
        };
        let (passage, after) = rest.split_at(end);
        rest = after;
        (!passage.is_empty()).then_some(passage)
    })
}

/// Picks candidates in order of relevance until one does not fit in `budget`, and returns for each
/// whether it was picked.
fn select_within(candidates: &[Candidate<'_>], mut budget: usize, topic: &str) -> Vec<bool> {
    let scores = relevance_scores(candidates, topic);
    // A match may be a heading or the start of a sentence, so what follows it gets half its score.
    let score = |index: usize| {
        let inherited = index.checked_sub(1).map_or(0, |previous| scores[previous] / 2);
        scores[index].max(inherited)
    };
    let mut ranking: Vec<_> = (0..candidates.len()).collect();
    ranking.sort_by_key(|&index| Reverse(score(index)));

    let mut selected = vec![false; candidates.len()];
    for index in ranking {
        let Some(remaining) = budget.checked_sub(candidates[index].size) else { break };
        selected[index] = true;
        budget = remaining;
    }
    selected
}

/// Scores each candidate by the words of `topic` that it contains.
fn relevance_scores(candidates: &[Candidate<'_>], topic: &str) -> Vec<usize> {
    let mut scores = vec![0; candidates.len()];
    if topic.is_empty() {
        return scores;
    }

    let topic = topic.to_lowercase();
    let words = topic.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1);
    let texts: Vec<_> = candidates.iter().map(|candidate| candidate.text.to_lowercase()).collect();
    for word in words.take(MAX_TOPIC_WORDS) {
        let matching: Vec<_> =
            (0..texts.len()).filter(|&index| texts[index].contains(word)).collect();
        // Rare words weigh more, and a word that is everywhere weighs nothing.
        let weight = (texts.len() / matching.len().max(1)).saturating_sub(1);
        for index in matching {
            scores[index] += weight;
        }
    }
    scores
}

pub(super) fn truncate_with_ellipsis(text: &mut String, limit: usize) {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
}
