//! Divides a long observation into pages, which together hold all of its text and elements.

use std::{iter::Peekable, mem};

use haltable::__private::json_len;

use super::{
    error::{BrowserError, ErrorCode},
    observation::Observation,
    truncate::{MAX_PASSAGE_BYTES, in_page_order, links_last, split_passages},
};

/// The most room that is kept for the title and the notes. It does not depend on them, because the
/// pages must begin at the same places in each call.
const MAX_HEAD_BYTES: usize = 2048;

impl Observation {
    /// Keeps only the page with this number, counted from 1. Its JSON takes at most `limit` bytes,
    /// unless a single element does not fit.
    pub(super) fn keep_page(&mut self, number: usize, limit: usize) -> Result<(), BrowserError> {
        if number == 1 && json_len(self) <= limit {
            return Ok(());
        }
        let head_bytes = (limit / 4).min(MAX_HEAD_BYTES);
        let budget = (limit - head_bytes).saturating_sub(r#","text":"","elements":[]"#.len());
        let (text, elements) = (mem::take(&mut self.text), mem::take(&mut self.elements));

        let quotes = r#""""#.len();
        let mut text_left = json_len(&text) - quotes;
        let mut passages = split_passages(&text, MAX_PASSAGE_BYTES.min(budget / 10).max(8))
            .map(|passage| (passage, json_len(&passage) - quotes))
            .peekable();
        let order = links_last(&elements).into_iter();
        let mut positions = order.map(|index| (index, json_len(&elements[index]) + 1)).peekable();

        let mut count = 0;
        let mut wanted = None;
        while count == 0 || passages.peek().is_some() || positions.peek().is_some() {
            // The elements get a third of each page, or more if the text does not need it.
            let share = (budget / 3).max(budget.saturating_sub(text_left));
            let (kept, size) = take_within(&mut positions, share, text_left == 0);
            let (parts, size) = take_within(&mut passages, budget.saturating_sub(size), size == 0);
            text_left -= size;
            count += 1;
            if count == number {
                wanted = Some((parts.concat(), in_page_order(&elements, kept)));
            }
        }

        let content = wanted.ok_or_else(|| {
            let message = format!("There is no page {number}. The last one is page {count}.");
            BrowserError::new(ErrorCode::InvalidRequest, message)
        })?;
        if count > 1 {
            self.is_cut = true;
            self.notes
                .insert(0, format!("This is page {number} of {count}. Set `page` for another."));
        }
        while json_len(self) > head_bytes && self.notes.len() > 1 {
            self.notes.pop();
        }
        (self.text, self.elements) = content;
        Ok(())
    }
}

/// Takes the next items whose sizes fit in `budget`, and returns them with their total size. With
/// `needs_one`, the first is taken even if it does not fit.
fn take_within<T>(
    items: &mut Peekable<impl Iterator<Item = (T, usize)>>,
    budget: usize,
    needs_one: bool,
) -> (Vec<T>, usize) {
    let mut taken = Vec::new();
    let mut total = 0;
    while let Some((item, size)) =
        items.next_if(|(_, size)| total + size <= budget || (needs_one && total == 0))
    {
        taken.push(item);
        total += size;
    }
    (taken, total)
}
