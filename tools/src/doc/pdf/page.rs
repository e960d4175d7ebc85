//! Follows a page's drawing commands, as far as they place text.
//!
//! lopdf's own extraction runs lines together, skips embedded forms and cannot be cancelled.

use std::{collections::HashMap, iter, ptr, rc::Rc};

use haltable::ExecuteContext;
use lopdf::{Dictionary, Document, Object, ObjectId, Stream, content::Content, decode_text_string};

use super::{
    font::Font,
    layout::{Layout, Matrix},
    load::too_large,
};
use crate::doc::{
    fault::Result,
    limits::{self, Budget},
};

/// How deep forms may be drawn within forms.
const FORM_DEPTH: usize = 16;
/// What each stream costs beyond its size, so that forms which multiply use up the budget.
const STREAM_BYTES: usize = 1024;
const CACHED_FONTS: usize = 64;
/// A code may stand for a long text, so a string is decoded in pieces.
const STRING_BYTES: usize = 4096;
/// Put after a page's commands, since the parser stops silently at one that it cannot read.
const END: &str = "end";

pub(super) struct Page {
    pub text: String,
    pub is_damaged: bool,
}

impl Page {
    pub fn has_text(&self) -> bool {
        self.text.chars().any(|c| !c.is_whitespace() && c != '\u{fffd}')
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = [
            (self.is_damaged, "This page is damaged, and text may be missing."),
            (self.text.is_empty(), "It has no text. If it is a scan, it needs OCR."),
            (self.text.contains('\u{fffd}'), "\u{fffd} stands for a glyph of unknown meaning."),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }
}

/// Reads the pages of one document.
pub(super) struct Pages<'a> {
    document: &'a Document,
    cx: &'a ExecuteContext,
    fonts: HashMap<*const Dictionary, Rc<Font<'a>>>,
    unpacked: Budget,
    layout: Layout,
    is_damaged: bool,
}

/// What `q` saves and `Q` restores.
#[derive(Clone)]
struct State<'a> {
    to_page: Matrix,
    font: Option<Rc<Font<'a>>>,
    size: f32,
    letter_spacing: f32,
    word_spacing: f32,
    stretch: f32,
    leading: f32,
    /// Where the line began, and where the next glyph goes.
    line: Matrix,
    cursor: Matrix,
}

impl State<'_> {
    const START: Self = Self {
        to_page: Matrix::IDENTITY,
        font: None,
        size: 1.0,
        letter_spacing: 0.0,
        word_spacing: 0.0,
        stretch: 1.0,
        leading: 0.0,
        line: Matrix::IDENTITY,
        cursor: Matrix::IDENTITY,
    };

    fn start_line(&mut self, at: Matrix) {
        (self.line, self.cursor) = (at, at);
    }

    fn move_line(&mut self, x: f32, y: f32) {
        self.start_line(Matrix::shift(x, y).then(self.line));
    }

    fn advance(&mut self, by: f32) {
        self.cursor = Matrix::shift(by * self.stretch, 0.0).then(self.cursor);
    }
}

impl<'a> Pages<'a> {
    pub fn new(document: &'a Document, cx: &'a ExecuteContext) -> Self {
        let unpacked = Budget::new("it unpacks to", limits::UNPACKED);
        let (fonts, layout) = (HashMap::new(), Layout::new());
        Self { document, cx, fonts, unpacked, layout, is_damaged: false }
    }

    pub fn read(&mut self, id: ObjectId) -> Result<Page> {
        let document = self.document;
        self.is_damaged = document.get_dictionary(id).is_err();
        if let Ok(page) = document.get_dictionary(id) {
            let (mut commands, mut budget) = (Vec::new(), Budget::new("a page has", limits::PAGE));
            for id in document.get_page_contents(id) {
                let more = self.unpack(document.get_object(id).and_then(Object::as_stream).ok())?;
                budget.spend(more.len())?;
                commands.extend(more);
            }
            let resources = self.inherited(page, b"Resources").and_then(|all| all.as_dict().ok());
            self.draw(commands, resources, State::START, 0)?;
            self.annotations(page)?;
        }
        let text = std::mem::replace(&mut self.layout, Layout::new()).finish();
        Ok(Page { text, is_damaged: self.is_damaged })
    }

    fn unpack(&mut self, stream: Option<&Stream>) -> Result<Vec<u8>> {
        self.cx.check()?;
        let unpacked = stream.map(|it| it.get_plain_content_with_limit(limits::PAGE as usize));
        if let Some(fault) = unpacked.as_ref().and_then(|it| too_large(it.as_ref().err()?)) {
            return Err(fault);
        }
        let bytes = unpacked.and_then(Result::ok);
        self.is_damaged |= bytes.is_none();
        let mut bytes = bytes.unwrap_or_default();
        bytes.push(b'\n');
        self.unpacked.spend(STREAM_BYTES + bytes.len()).map(|()| bytes)
    }

    fn draw(
        &mut self,
        mut commands: Vec<u8>,
        resources: Option<&'a Dictionary>,
        mut state: State<'a>,
        depth: usize,
    ) -> Result<()> {
        commands.extend(END.bytes());
        let (mut saved, mut has_ended) = (Vec::new(), false);
        for command in Content::decode_iter(&commands).map_while(Result::ok) {
            self.cx.check()?;
            let operands = &command.operands[..];
            let number =
                |at: usize| operands.get(at).and_then(|it| it.as_float().ok()).unwrap_or(0.0);
            has_ended = command.operator == END;
            match &*command.operator {
                "q" if saved.len() < limits::DEPTH => saved.push(state.clone()),
                "Q" => state = saved.pop().unwrap_or(state),
                "cm" => state.to_page = matrix(operands).then(state.to_page),
                "BT" => state.start_line(Matrix::IDENTITY),
                "Tm" => state.start_line(matrix(operands)),
                "Td" => state.move_line(number(0), number(1)),
                "TD" => {
                    state.leading = -number(1);
                    state.move_line(number(0), number(1));
                }
                "TL" => state.leading = number(0),
                "Tc" => state.letter_spacing = number(0),
                "Tw" => state.word_spacing = number(0),
                "Tz" => state.stretch = number(0) / 100.0,
                "Tf" => {
                    let font = self.resource(resources, b"Font", operands);
                    (state.font, state.size) = (self.font(font)?, number(1));
                }
                "Tj" | "TJ" => self.show(operands, &mut state)?,
                "T*" | "'" | "\"" => {
                    if operands.len() == 3 {
                        (state.word_spacing, state.letter_spacing) = (number(0), number(1));
                    }
                    state.move_line(0.0, -state.leading);
                    self.show(&operands[operands.len().saturating_sub(1)..], &mut state)?;
                }
                "Do" => {
                    if let Some(Object::Stream(form)) =
                        self.resource(resources, b"XObject", operands)
                    {
                        self.form(form, resources, state.clone(), depth + 1)?;
                    }
                }
                _ => {}
            }
        }
        self.is_damaged |= !has_ended;
        Ok(())
    }

    fn form(
        &mut self,
        form: &'a Stream,
        outer: Option<&'a Dictionary>,
        mut state: State<'a>,
        depth: usize,
    ) -> Result<()> {
        let get = |key| form.dict.get_deref(key, self.document);
        if get(b"Subtype").and_then(Object::as_name).ok() != Some(b"Form") {
            return Ok(());
        }
        if let Ok(own) = get(b"Matrix").and_then(Object::as_array) {
            state.to_page = matrix(own).then(state.to_page);
        }
        let resources = get(b"Resources").and_then(Object::as_dict).ok().or(outer);
        let commands = self.unpack((depth <= FORM_DEPTH).then_some(form))?;
        self.draw(commands, resources, state, depth)
    }

    fn show(&mut self, items: &[Object], state: &mut State<'a>) -> Result<()> {
        for item in items {
            match (item, state.font.clone()) {
                (Object::Array(items), _) => self.show(items, state)?,
                (Object::String(..), None) => self.is_damaged = true,
                (Object::String(bytes, _), Some(font)) => {
                    for bytes in bytes.chunks(STRING_BYTES) {
                        let start = state.cursor.then(state.to_page);
                        for (width, is_space) in font.glyphs(bytes) {
                            let spacing = if is_space { state.word_spacing } else { 0.0 };
                            state.advance(width * state.size + state.letter_spacing + spacing);
                        }
                        let end = state.cursor.then(state.to_page);
                        self.layout.place(&font.decode(bytes), state.size, start, end)?;
                    }
                }
                _ => state.advance(item.as_float().unwrap_or(0.0) / -1000.0 * state.size),
            }
        }
        Ok(())
    }

    /// Adds what was filled into a form's fields, and comments.
    fn annotations(&mut self, page: &'a Dictionary) -> Result<()> {
        let all = page.get_deref(b"Annots", self.document).and_then(Object::as_array);
        for annotation in all.into_iter().flatten() {
            self.cx.check()?;
            let Ok((_, Object::Dictionary(annotation))) = self.document.dereference(annotation)
            else {
                continue;
            };
            let text = |key: &[u8]| self.inherited(annotation, key).map(words).unwrap_or_default();
            let (label, value) = match &*text(b"Subtype") {
                "Widget" => (format!("Field {}", text(b"T")), text(b"V")),
                "Link" | "Popup" => continue,
                _ => ("Comment".into(), text(b"Contents")),
            };
            if !value.is_empty() {
                self.layout.line(&format!("[{label}: {value}]"))?;
            }
        }
        Ok(())
    }

    fn font(&mut self, font: Option<&'a Object>) -> Result<Option<Rc<Font<'a>>>> {
        let Some(Object::Dictionary(font)) = font else { return Ok(None) };
        let key = ptr::from_ref(font);
        if !self.fonts.contains_key(&key) {
            if self.fonts.len() == CACHED_FONTS {
                self.fonts.clear();
            }
            self.fonts.insert(key, Rc::new(Font::read(font, self.document)?));
        }
        Ok(self.fonts.get(&key).cloned())
    }

    /// The resource that a command's first operand names.
    fn resource(
        &self,
        resources: Option<&'a Dictionary>,
        kind: &[u8],
        operands: &[Object],
    ) -> Option<&'a Object> {
        let of_kind = self.document.get_dict_in_dict(resources?, kind).ok()?;
        of_kind.get_deref(operands.first()?.as_name().ok()?, self.document).ok()
    }

    /// An entry of a page or field, or else of its nearest ancestor that has one.
    fn inherited(&self, node: &'a Dictionary, key: &[u8]) -> Option<&'a Object> {
        let parent = |node: &&'a Dictionary| self.document.get_dict_in_dict(node, b"Parent").ok();
        let mut line = iter::successors(Some(node), parent).take(limits::DEPTH);
        line.find_map(|node| node.get_deref(key, self.document).ok())
    }
}

fn matrix(numbers: &[Object]) -> Matrix {
    let numbers = Vec::from_iter(numbers.iter().take(6).filter_map(|it| it.as_float().ok()));
    numbers.try_into().map_or(Matrix::IDENTITY, Matrix)
}

fn words(value: &Object) -> String {
    match value {
        Object::Name(name) => String::from_utf8_lossy(name).into_owned(),
        Object::Array(choices) => Vec::from_iter(choices.iter().map(words)).join(", "),
        _ => decode_text_string(value).unwrap_or_default(),
    }
}
