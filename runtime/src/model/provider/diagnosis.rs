//! Finds the part of a refused request that the provider's error blames.
//!
//! A part is blamed only if the request really has it, so that a repair always changes something.

use std::sync::LazyLock;

use fancy_regex::Regex;

use super::{encode::ToolOffer, endpoint::Endpoint, errors::DECLARATION_PHRASES};
use crate::{
    error::{Culprit, ModelError, ModelErrorKind, Refusal},
    model::Request,
    protocol::Message,
};

/// The ways in which servers say that a model takes no images. Some say it with 404 or 500.
const NO_VISION_PHRASES: &[&str] = &[
    "unknown variant `image_url`",
    "image_url is only supported by certain models",
    "image input is not supported",
    "image inputs are not supported",
    "support image",
    "required for image input",
    "not a multimodal model",
    "not support vision",
];
/// The words which show that an error is about a kind of image, and not about all of them.
const IMAGE_KIND_PHRASES: &[&str] = &["larger", "pixel", "size", "dimension", "format", "image/"];
/// The ways in which providers name reasoning that they cannot verify or do not take back.
const REASONING_PHRASES: &[&str] = &[
    "invalid_encrypted_content",
    "encrypted content for item",
    "`signature`",
    "thought signature",
    "thought_signature",
    "redacted_thinking",
    "`thinking` block",
    "of type 'reasoning'",
    "reasoning_details",
];
/// The ways in which servers refuse a summary of the reasoning, or the whole field that asks for it.
const NO_SUMMARY_PHRASES: &[&str] = &[
    "reasoning.summary",
    "reasoning summar",
    "reasoning.effort",
    "param=reasoning ",
    "'reasoning'",
    "`reasoning`",
    "\"reasoning\"",
    "not support reasoning",
    "not support thinking",
];
const TOOL_CHOICE_PHRASES: &[&str] = &["tool_choice", "tool choice", "toolchoice"];

/// The body fields that haltable may add and can do without, each with the words that name it.
const OPTIONAL_FIELDS: [(&str, &[&str]); 6] = [
    ("stream_options", &["stream_options", "include_usage"]),
    ("cache_control", &["cache_control"]),
    (
        "include",
        &[
            "param=include",
            "'include'",
            "`include`",
            "encrypted content is not supported",
            "reasoning.encrypted_content",
        ],
    ),
    ("reasoning.summary", NO_SUMMARY_PHRASES),
    ("thinking.display", &["thinking.display", "thinking.adaptive.display"]),
    ("store", &["param=store ", "'store'", "`store`", "\"store\""]),
];

/// Matches a tool's position in the request, such as `tools.2.custom` or `tools[2].function`.
/// Gemini counts the tools in `function_declarations`, inside a single item of `tools`.
static TOOL_POSITION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?:tools\[0\]\.)?function_declarations\[([0-9]+)|tools[.\[]([0-9]+)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Matches the limit on output tokens in Anthropic's error about a higher one.
static OUTPUT_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("max_tokens: [0-9]+ > ([1-9][0-9]*)").expect("the pattern is valid")
});

/// Replaces the words that `errors.rs` has left in an error with what they mean for this request.
pub(super) fn diagnose(error: ModelError, request: Request<'_>, endpoint: &Endpoint) -> ModelError {
    let Some(Refusal::Undiagnosed(words)) = error.refusal() else { return error };
    let diagnosis = Diagnosis { words, request, endpoint };

    let has_images = request.messages.iter().any(Message::has_images);
    let is_busy = matches!(error.http_status(), Some(429 | 503));
    if has_images
        && !is_busy
        && diagnosis.mentions(NO_VISION_PHRASES)
        && !diagnosis.mentions(IMAGE_KIND_PHRASES)
    {
        let refusal = Refusal::Invalid(Culprit::AllImages);
        return error.with_kind(ModelErrorKind::Rejected).with_refusal(Some(refusal));
    }

    let refusal = match (error.kind(), error.http_status()) {
        (ModelErrorKind::ContextExceeded, Some(413)) if has_images => {
            Refusal::Invalid(Culprit::Size)
        }
        (ModelErrorKind::Rejected, None | Some(400 | 415 | 422)) => match diagnosis.culprit() {
            Some(culprit) => Refusal::Invalid(culprit),
            None if diagnosis.blames_a_setting() => Refusal::Unrepairable,
            None if has_images && words.contains("image") => Refusal::Invalid(Culprit::SomeImages),
            None => Refusal::Invalid(Culprit::Unknown),
        },
        // The error stays retryable, so the repair comes only when the retries are used up.
        (ModelErrorKind::Unavailable, Some(500)) if has_images && words.contains("image") => {
            Refusal::Invalid(Culprit::SomeImages)
        }
        _ => Refusal::Unrepairable,
    };
    error.with_refusal(Some(refusal))
}

struct Diagnosis<'a> {
    words: &'a str,
    request: Request<'a>,
    endpoint: &'a Endpoint,
}

impl Diagnosis<'_> {
    fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    fn culprit(&self) -> Option<Culprit> {
        // An error about a tool may quote any name in its schema, such as `store`. Only the marker
        // for the cache is a field of haltable's inside a tool.
        let is_about_a_tool = self.mentions(DECLARATION_PHRASES) || self.tool_position().is_some();
        if is_about_a_tool && !self.mentions(&["cache_control"]) {
            return self.blamed_tool().map(Culprit::Tool);
        }

        let has_reasoning = self.request.messages.iter().any(Message::has_opaque_parts);
        if has_reasoning && self.mentions(REASONING_PHRASES) {
            return Some(Culprit::Reasoning);
        }

        if self.request.tool_choice.forces_call() && self.mentions(TOOL_CHOICE_PHRASES) {
            return Some(Culprit::ForcedCall);
        }

        let output_limit = self.lower_output_limit().map(Culprit::OutputLimit);
        output_limit.or_else(|| self.blamed_field().map(Culprit::Field))
    }

    fn lower_output_limit(&self) -> Option<u64> {
        let captures = OUTPUT_LIMIT.captures(self.words).ok()??;
        let limit = captures.get(1)?.as_str().parse().ok()?;
        let sent = self.request.max_output_tokens.or(self.endpoint.max_output_tokens)?;
        (self.endpoint.picks_output_limit && limit < sent).then_some(limit)
    }

    fn blamed_field(&self) -> Option<&'static str> {
        let (field, _) = OPTIONAL_FIELDS.into_iter().find(|(field, phrases)| {
            let is_omitted = self.request.omitted_fields.iter().any(|omitted| omitted == field);
            self.mentions(phrases) && self.endpoint.has_added(field) && !is_omitted
        })?;
        Some(field)
    }

    fn blamed_tool(&self) -> Option<Box<str>> {
        // A server that takes no tools at all may blame the first one, and then each of the others.
        let is_about_declaration =
            self.mentions(&["schema", "parameters", "properties", "name", "description"]);
        if !is_about_declaration {
            return None;
        }

        let tools = ToolOffer::new(self.request, self.endpoint).tools;
        let tool = match self.tool_position() {
            Some(position) => tools.get(position),
            None => tools.iter().find(|tool| {
                let name = tool.name.to_lowercase();
                self.words.contains(&format!("schema for function '{name}'"))
            }),
        };
        Some(tool?.own_name.into())
    }

    fn tool_position(&self) -> Option<usize> {
        let captures = TOOL_POSITION.captures(self.words).ok()??;
        captures.get(1).or(captures.get(2))?.as_str().parse().ok()
    }

    /// Returns whether the error names a body field as the parameter at fault. The limits on tokens
    /// do not count, because errors about an overflow name them too.
    fn blames_a_setting(&self) -> bool {
        let mut fields = self.endpoint.body_fields.keys().filter(|name| !name.contains("tokens"));
        fields.any(|name| self.mentions(&[&format!("param={name} "), &format!("param={name}.")]))
    }
}
