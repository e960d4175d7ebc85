//! Recognises families of models by name. Their rules come from the model or its chat template, and
//! so apply on any server.

/// The parts of names that mark Claude 3 and 4, whose thinking is valid in any conversation.
const EARLY_CLAUDES: &[&str] = &["claude-3", "claude-4", "haiku-4", "sonnet-4", "opus-4"];
/// The parts of names that mark the Claude models that think without being asked to.
const THINKING_CLAUDES: &[&str] = &["haiku-5", "sonnet-5", "opus-5", "fable-5", "mythos"];

const NAME_PARTS: [(Family, &[&str]); 6] = [
    // These come first, because a distilled model may also be named after its teacher.
    (Family::OtherMaker, &["deepseek", "glm", "gpt", "grok", "mimo", "minimax", "qwen"]),
    (Family::Kimi, &["kimi"]),
    (Family::Gemma, &["gemma"]),
    // Mistral, Codestral, Devstral and so on.
    (Family::Mistral, &["stral"]),
    (Family::Gemini, &["gemini"]),
    (Family::Claude, &["claude"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Claude,
    Gemini,
    Gemma,
    Kimi,
    Mistral,
    /// A well-known model that has no rules of its own.
    OtherMaker,
    /// The name says nothing, as that of a deployment or an alias may.
    Unknown,
}

impl Family {
    pub fn of(model: &str) -> Self {
        // The parts before the last slash name a publisher or a route.
        let name = model.rsplit('/').next().unwrap_or(model);
        let find = |text| NAME_PARTS.iter().find(|(_, parts)| contains_any(text, parts));
        find(name).or_else(|| find(model)).map_or(Self::Unknown, |(family, _)| *family)
    }
}

pub(super) fn is_early_claude(model: &str) -> bool {
    contains_any(model, EARLY_CLAUDES)
}

pub(super) fn is_claude_that_thinks_unasked(model: &str) -> bool {
    Family::of(model) == Family::Claude && contains_any(model, THINKING_CLAUDES)
}

fn contains_any(model: &str, parts: &[&str]) -> bool {
    let model = model.to_lowercase();
    parts.iter().any(|part| model.contains(part))
}
