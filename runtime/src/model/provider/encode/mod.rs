//! What the three request encoders share: making past messages valid, and choosing tools to offer.

pub(super) mod binding;
pub(super) mod cache;
pub(super) mod ids;
pub(super) mod names;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use super::{dialect::ToolChoiceSupport, endpoint::Endpoint};
use crate::{
    model::{Request, ToolChoice},
    protocol::{Message, Part, ToolCall},
    text::number::quote_inexact_numbers,
    tool::is_legal_name,
};

/// Returns a legal tool name for a call, even if the model garbled it. The call's result tells the
/// model what was wrong.
pub(super) fn tool_name(call: &ToolCall) -> &str {
    if is_legal_name(&call.tool) { &call.tool } else { "invalid_tool_name" }
}

/// Returns a call's arguments as an object, even if the model sent something else.
pub(super) fn arguments_object(call: &ToolCall) -> Cow<'_, Value> {
    if call.arguments.is_object() {
        return Cow::Borrowed(&call.arguments);
    }

    // Numbers are not rounded, because the model might copy the rounded one into its next call.
    let text = quote_inexact_numbers(call.arguments.as_str().unwrap_or_default());
    Cow::Owned(Value::Object(serde_json::from_str(&text).unwrap_or_default()))
}

/// Returns a message's text unless it is blank, which providers refuse.
pub(super) fn non_blank_text(message: &Message) -> Option<Cow<'_, str>> {
    let text = match message.parts() {
        [Part::Text(text)] => Cow::from(text),
        _ => message.text().into(),
    };
    (!text.trim().is_empty()).then_some(text)
}

/// Returns whether an assistant message has more than reasoning, which no provider accepts alone.
pub(super) fn has_text_or_calls(message: &Message) -> bool {
    message.parts().iter().any(|part| matches!(part, Part::Call(_) | Part::Text(_)))
}

/// Returns a part's opaque data if it came from this endpoint's model.
pub(super) fn own_opaque_data<'a>(part: &'a Part, endpoint: &Endpoint) -> Option<&'a Value> {
    match part {
        Part::Opaque(opaque) if opaque.origin() == &*endpoint.origin => Some(opaque.data()),
        _ => None,
    }
}

/// A tool as a model is told of it.
#[derive(Serialize)]
pub(super) struct ToolDeclaration<'a> {
    /// The name on the wire.
    pub name: Cow<'a, str>,
    #[serde(skip)]
    pub own_name: &'a str,
    pub description: &'a str,
    pub parameters: &'a RawValue,
}

/// The tools that a request offers, and the tool choice that it sends.
pub(super) struct ToolOffer<'a> {
    pub tools: Vec<ToolDeclaration<'a>>,
    pub choice: ToolChoice,
}

impl<'a> ToolOffer<'a> {
    /// Adapts the request's tools and choice to the dialect. If the server cannot be told the
    /// choice, the tools that the choice rules out are not offered.
    pub fn new(request: Request<'a>, endpoint: &Endpoint) -> Self {
        let support = endpoint.quirks.tool_choice_support;
        let wire_names = names::WireNames::new(request.tools, endpoint);

        let offered = request.tools.iter().filter(|tool| match request.tool_choice {
            ToolChoice::Tool(name) => support == ToolChoiceSupport::Full || tool.name() == name,
            ToolChoice::None => support != ToolChoiceSupport::Unsupported,
            ToolChoice::Auto | ToolChoice::Required => true,
        });
        let tools: Vec<_> = offered
            .map(|tool| ToolDeclaration {
                name: wire_names.of(tool.name()),
                own_name: tool.name(),
                description: tool.description(),
                parameters: match names::renamed_parameters(tool, endpoint) {
                    Some(renamed) => &renamed.json,
                    None => tool.adapted_parameters(endpoint.quirks.schema_flavor),
                },
            })
            .collect();

        let choice = match (request.tool_choice, support) {
            _ if tools.is_empty() => ToolChoice::Auto,
            (_, ToolChoiceSupport::Unsupported) => ToolChoice::Auto,
            (ToolChoice::Tool(_), ToolChoiceSupport::WithoutNames) => ToolChoice::Required,
            (ToolChoice::Tool(name), _) => ToolChoice::Tool(wire_names.of(name).into()),
            (choice, _) => choice.clone(),
        };
        Self { tools, choice }
    }
}
