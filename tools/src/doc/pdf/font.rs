//! What a font's codes mean, and how wide they are.

use std::collections::BTreeMap;

use lopdf::{Dictionary, Document, Encoding, Object};

use super::load::too_large;
use crate::doc::{fault::Result, limits};

/// The codes of a font with two bytes to each.
const CODES: usize = 1 << 16;

pub(super) struct Font<'a> {
    /// `None` if the font does not say what its glyphs mean.
    encoding: Option<Encoding<'a>>,
    code_bytes: usize,
    /// By a range's first code: its last, and their width.
    widths: BTreeMap<usize, (usize, f32)>,
    default_width: f32,
    /// The size of a unit of width, for a font size of 1.
    unit: f32,
}

impl<'a> Font<'a> {
    pub fn read(font: &'a Dictionary, document: &'a Document) -> Result<Self> {
        let get = |of: &'a Dictionary, key: &[u8]| of.get_deref(key, document).ok();
        let plain = |object: &'a Object| document.dereference(object).map_or(object, |(_, to)| to);
        let list = |of, key| {
            get(of, key).and_then(|list| list.as_array().ok()).map_or(&[][..], |list| list)
        };
        let name = |key| get(font, key).and_then(|name| name.as_name().ok()).unwrap_or_default();
        let number = |object| plain(object).as_float().ok();
        let each = |first: f32, widths: &'a [Object]| {
            let codes = first as usize..CODES;
            codes.zip(widths).filter_map(move |(code, width)| Some((code, (code, number(width)?))))
        };

        let encoding = match font.get_font_encoding_with_limit(document, limits::PIECE as usize) {
            Ok(encoding) => Some(encoding),
            Err(error) => too_large(&error).map_or(Ok(None), Err)?,
        };
        let unit = list(font, b"FontMatrix").first().and_then(number).unwrap_or(0.001);
        let descendant = list(font, b"DescendantFonts").first();
        let Some(descendant) = descendant.and_then(|font| plain(font).as_dict().ok()) else {
            let first = get(font, b"FirstChar").and_then(number).unwrap_or(0.0);
            let widths = each(first, list(font, b"Widths")).collect();
            // The standard fonts come without widths.
            let default_width =
                if name(b"BaseFont").starts_with(b"Courier") { 600.0 } else { 520.0 };
            return Ok(Self { encoding, code_bytes: 1, widths, default_width, unit });
        };

        let (mut widths, mut items) = (BTreeMap::new(), list(descendant, b"W").iter().take(CODES));
        while let (Some(first), Some(next)) = (items.next().and_then(number), items.next()) {
            match plain(next) {
                Object::Array(listed) if !widths.contains_key(&(first as usize)) => {
                    widths.extend(each(first, listed));
                }
                Object::Array(_) => {}
                last => {
                    let range = number(last).zip(items.next().and_then(number));
                    widths.extend(
                        range.map(|(last, width)| (first as usize, (last as usize, width))),
                    );
                }
            }
        }
        // lopdf falls back to a Latin encoding, which would turn these codes into wrong letters.
        let encoding = encoding.filter(|known| !matches!(known, Encoding::OneByteEncoding(_)));
        let default_width = get(descendant, b"DW").and_then(number).unwrap_or(1000.0);
        Ok(Self { encoding, code_bytes: 2, widths, default_width, unit })
    }

    /// The text, with U+FFFD for each glyph whose meaning is not known.
    pub fn decode(&self, bytes: &[u8]) -> String {
        let text = self.encoding.as_ref().and_then(|encoding| encoding.bytes_to_string(bytes).ok());
        text.unwrap_or_else(|| "\u{fffd}".repeat(bytes.len().div_ceil(self.code_bytes)))
    }

    /// Each glyph's width for a font size of 1, and whether it counts as a space between words.
    pub fn glyphs(&self, bytes: &[u8]) -> impl Iterator<Item = (f32, bool)> {
        bytes.chunks(self.code_bytes).map(|bytes| {
            let code = bytes.iter().fold(0, |code, byte| code << 8 | usize::from(*byte));
            let range =
                self.widths.range(..=code).next_back().filter(|(_, (last, _))| code <= *last);
            (range.map_or(self.default_width, |(_, (_, width))| *width) * self.unit, bytes == b" ")
        })
    }
}
