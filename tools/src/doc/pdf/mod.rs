//! `pdf_read`: the text of a PDF's pages.

mod font;
mod layout;
mod load;
mod page;

use haltable::{__private::json_len, tool::Output};
use serde_json::json;

use super::{
    fault::{Fault, Result},
    lines::Lines,
    selection::Selection,
    source::Source,
    window::{PAGE, Window, annotated},
};
use page::Pages;

pub(super) fn read(source: &Source, wanted: Selection, rows: Selection) -> Result<Output> {
    let document = load::load(source)?;
    let ids: Vec<_> = document.page_iter().collect();
    let total = ids.len() as u64;
    let mut window = Window::new(PAGE, wanted, source.cx.max_output_bytes());
    window.check(total)?;

    let mut pages = Pages::new(&document, source.cx);
    let (mut text, mut has_text, mut is_damaged) = (String::new(), false, false);
    for (number, id) in (1..).zip(ids) {
        if !window.wants(number) {
            continue;
        }
        let page = pages.read(id)?;
        let heading = annotated(format!("[Page {number}]\n"), &page.notes());
        let mut block = heading.clone() + &page.text;
        let mut bytes = json_len(&block);
        if window.shown().is_empty() && (bytes > window.room() || !rows.is_all()) {
            let mut lines = Lines::new(rows.clone(), window.room());
            lines.push(&page.text);
            let kept = lines.finish()?;
            let note =
                kept.note.map(|note| format!("{note} `rows` goes with `pages` \"{number}\"."));
            block = annotated(heading + &kept.text, note.as_slice());
            bytes = window.room();
        }
        if window.admit(number, bytes) {
            text += &block;
            has_text |= page.has_text();
            is_damaged |= page.is_damaged;
        }
    }

    if !has_text {
        let place =
            format!("page{} {}", if window.shown().is_one() { "" } else { "s" }, window.shown());
        return Err(match is_damaged {
            true => Fault::damaged(format!("nothing can be read of {place}")),
            false => Fault::new(format!(
                "has no readable text on {place} of {total}, so it may be a scan. Run OCR on it."
            )),
        });
    }
    let data = json!({"text": text, "total_pages": total, "rest": window.rest(total)});
    Ok(Output::new(data).text(annotated(text, window.note(total).as_slice())))
}
