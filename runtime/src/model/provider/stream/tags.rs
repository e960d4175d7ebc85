//! Separates the answer from reasoning that a model wrote between tags, such as `<think>`.
//!
//! Only a block at the start of a reply counts, so an answer can mention the tags.

use std::mem;

use crate::{
    model::Request,
    protocol::{Part, Role},
};

/// An opening tag and its closing tag.
pub(super) type Tags = [&'static str; 2];

const THINK: Tags = ["<think>", "</think>"];
const KNOWN_TAGS: [Tags; 7] = [
    THINK,
    ["<thought>", "</thought>"],
    ["<thinking>", "</thinking>"],
    ["<reasoning>", "</reasoning>"],
    ["<seed:think>", "</seed:think>"],
    ["◁think▷", "◁/think▷"],
    ["[THINK]", "[/THINK]"],
];
/// The tags that people also ask a model to use. The others are special tokens of some model.
const REQUESTABLE_TAGS: [&str; 3] = ["<thought>", "<thinking>", "<reasoning>"];
/// The most bytes of white space that are held back in case a tag follows them.
const MAX_LEADING_SPACE: usize = 256;

/// Which of [`KNOWN_TAGS`] a request asks for. A block in such tags is part of the answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestedTags([bool; KNOWN_TAGS.len()]);

impl RequestedTags {
    /// Finds the tags that the instructions or a prompt name.
    pub fn of(request: Request<'_>) -> Self {
        let prompts = request.messages.iter().filter(|message| message.role() == Role::User);
        let texts = prompts.flat_map(|message| message.parts()).filter_map(text_of);

        let mut requested = Self::default();
        for text in texts.chain([request.instructions]).filter(|text| text.contains('<')) {
            for (is_requested, [opening_tag, _]) in requested.0.iter_mut().zip(KNOWN_TAGS) {
                *is_requested |=
                    REQUESTABLE_TAGS.contains(&opening_tag) && text.contains(opening_tag);
            }
        }
        requested
    }

    /// Returns the other tags, which mark reasoning.
    fn others(self) -> impl Iterator<Item = Tags> {
        let all = KNOWN_TAGS.into_iter().zip(self.0);
        all.filter_map(|(tags, is_requested)| (!is_requested).then_some(tags))
    }
}

pub(super) enum Piece<'a> {
    Reasoning(&'a str),
    Answer(&'a str),
}

/// Splits a reply's text as it arrives. How the text is cut into chunks makes no difference.
#[derive(Default)]
pub(super) struct TagSplitter {
    requested: RequestedTags,
    state: State,
    /// The text that may turn out to belong to a tag.
    held: String,
    /// The tags of the latest block.
    tags: Option<Tags>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BeforeAnswer,
    InBlock {
        closing_tag: &'static str,
    },
    InAnswer,
}

impl TagSplitter {
    pub fn new(requested: RequestedTags) -> Self {
        Self { requested, ..Self::default() }
    }

    pub fn push(&mut self, text: &str, emit: &mut impl FnMut(Piece<'_>)) {
        if self.state == State::InAnswer {
            emit(Piece::Answer(text));
            return;
        }

        let text = mem::take(&mut self.held) + text;
        let mut rest = text.as_str();
        while let Some(next) = self.advance(rest, emit) {
            rest = next;
        }
    }

    /// Emits the text that is still held back.
    pub fn finish(&mut self, emit: &mut impl FnMut(Piece<'_>)) {
        let held = mem::take(&mut self.held);
        match self.state {
            State::InBlock { .. } => emit(Piece::Reasoning(&held)),
            State::BeforeAnswer | State::InAnswer => emit(Piece::Answer(self.answer_in(&held))),
        }
    }

    /// Reads up to the end of the next tag, and returns the text after it, if there is such a tag.
    fn advance<'t>(&mut self, text: &'t str, emit: &mut impl FnMut(Piece<'_>)) -> Option<&'t str> {
        if let State::InBlock { closing_tag } = self.state {
            if let Some((reasoning, rest)) = text.split_once(closing_tag) {
                emit(Piece::Reasoning(reasoning));
                self.state = State::BeforeAnswer;
                return Some(rest);
            }
            let (reasoning, held) = text.split_at(text.len() - overlap(text, closing_tag));
            emit(Piece::Reasoning(reasoning));
            self.held = held.into();
            return None;
        }

        let trimmed = text.trim_start();
        if text.len() - trimmed.len() <= MAX_LEADING_SPACE {
            for tags @ [opening_tag, closing_tag] in self.requested.others() {
                if let Some(rest) = trimmed.strip_prefix(opening_tag) {
                    self.state = State::InBlock { closing_tag };
                    self.tags = Some(tags);
                    return Some(rest);
                }
                if opening_tag.starts_with(trimmed) {
                    self.held = text.into();
                    return None;
                }
            }
        }
        emit(Piece::Answer(self.answer_in(text)));
        self.state = State::InAnswer;
        None
    }

    fn answer_in<'t>(&self, text: &'t str) -> &'t str {
        if self.tags.is_some() { without_separator(text) } else { text }
    }
}

/// Returns the length of the longest end of `text` that `tag` starts with.
fn overlap(text: &str, tag: &str) -> usize {
    let mut lengths = tag.char_indices().rev().map(|(length, _)| length);
    lengths.find(|length| text.ends_with(&tag[..*length])).unwrap_or(0)
}

/// Removes the white space between a block and the answer, but not the indent of the first line.
fn without_separator(text: &str) -> &str {
    let answer = text.trim_start();
    let space = &text[..text.len() - answer.len()];
    space.rfind('\n').map_or(answer, |line_break| &text[line_break + 1..])
}

/// What a block that was never closed is taken for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpenBlock {
    /// A limit on tokens or a call came before the closing tag.
    Reasoning,
    /// The model ended by itself, so its answer merely starts with a tag.
    Answer,
}

/// Turns the tagged reasoning in a whole reply's text into parts of its own, and returns its tags.
pub(super) fn extract_reasoning(
    parts: &mut Vec<Part>,
    open_block: OpenBlock,
    requested: RequestedTags,
) -> Option<Tags> {
    let first = parts.iter().position(|part| matches!(part, Part::Text(_)))?;
    let mut splitter = TagSplitter::new(requested);
    let mut reasoning = String::new();
    let mut answers = Vec::new();

    let mut texts = parts.iter().filter_map(text_of).peekable();
    while let Some(text) = texts.next() {
        let answer = answers.push_mut(String::new());
        let mut emit = |piece: Piece<'_>| match piece {
            Piece::Reasoning(text) => reasoning.push_str(text),
            Piece::Answer(text) => answer.push_str(text),
        };
        splitter.push(text, &mut emit);
        if texts.peek().is_none() {
            splitter.finish(&mut emit);
        }
    }

    let Some(tags) = splitter.tags else { return extract_unopened_block(parts, first) };
    let is_open = matches!(splitter.state, State::InBlock { .. });
    let is_answer = is_open && open_block == OpenBlock::Answer;
    if is_answer || starts_with_mention(text_of(&parts[first])?, tags) {
        return None;
    }

    let mut answers = answers.into_iter();
    parts.retain_mut(|part| {
        let Part::Text(text) = part else { return true };
        *text = answers.next().unwrap_or_default();
        !text.is_empty()
    });
    insert_reasoning(parts, first, reasoning).then_some(tags)
}

/// Returns whether a text starts with a sentence about the tags, as `<think> and </think> are` does.
fn starts_with_mention(text: &str, [opening_tag, closing_tag]: Tags) -> bool {
    let block = text.trim_start().strip_prefix(opening_tag);
    let Some((inside, after)) = block.and_then(|block| block.split_once(closing_tag)) else {
        return false;
    };
    let is_placeholder = matches!(inside.trim_matches(' '), "" | "and" | "/" | "..." | "…");
    is_placeholder
        && after.strip_prefix(' ').is_some_and(|word| word.starts_with(char::is_lowercase))
}

/// Extracts a block whose opening tag the chat template has put in the prompt.
fn extract_unopened_block(parts: &mut Vec<Part>, position: usize) -> Option<Tags> {
    // A server that reports reasoning by itself has left none in the text.
    if parts.iter().any(|part| matches!(part, Part::Reasoning(_))) {
        return None;
    }

    let [opening_tag, closing_tag] = THINK;
    let (before, after) = text_of(&parts[position])?.split_once(closing_tag)?;
    let has_calls = parts.iter().any(|part| matches!(part, Part::Call(_)));
    let has_sequel = has_calls || !after.trim().is_empty();
    if !has_sequel || before.contains(opening_tag) || is_mention(before, after) {
        return None;
    }

    let reasoning = before.to_owned();
    let answer = without_separator(after).to_owned();
    if answer.is_empty() {
        parts.remove(position);
    } else {
        parts[position] = Part::Text(answer);
    }
    insert_reasoning(parts, position, reasoning).then_some(THINK)
}

/// Returns whether a tag between these two texts is in code, in quotes or in a sentence.
fn is_mention(before: &str, after: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default();
    let is_fence = |line: &&str| ["```", "~~~"].iter().any(|mark| line.trim().starts_with(mark));
    let is_in_code =
        before.lines().filter(is_fence).count() % 2 == 1 || line.matches('`').count() % 2 == 1;

    let ends_line = after.is_empty() || after.starts_with(['\n', '\r']);
    let is_set_off = if line.is_empty() {
        ends_line || after.starts_with(char::is_alphanumeric)
    } else {
        let ends_sentence = line.ends_with(['.', '!', '?', '。', '！', '？']);
        let is_quoted = after.starts_with(['"', '\'']);
        (ends_sentence && !is_quoted) || (ends_line && line.ends_with(char::is_alphanumeric))
    };
    is_in_code || !is_set_off
}

/// Inserts reasoning unless it is blank, and returns whether it did.
fn insert_reasoning(parts: &mut Vec<Part>, position: usize, reasoning: String) -> bool {
    let has_content = !reasoning.trim().is_empty();
    if has_content {
        parts.insert(position, Part::Reasoning(reasoning));
    }
    has_content
}

pub(super) fn text_of(part: &Part) -> Option<&str> {
    if let Part::Text(text) = part { Some(text) } else { None }
}
