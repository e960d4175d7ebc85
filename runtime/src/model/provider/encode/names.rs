//! Gives tools and their parameters other names on the wire, if the provider refuses their own.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    model::provider::endpoint::Endpoint,
    protocol::{Message, Part, ToolCall},
    schema::{NameRule, Renamed},
    tool::{DynTool, is_legal_name},
};

/// Gives the names under which a model knows the tools of one request.
pub(super) struct WireNames<'a> {
    /// The tools' own names, if the provider refuses some legal names. Only Gemini does: those that
    /// start with a digit or a hyphen.
    taken: Option<HashSet<&'a str>>,
}

impl<'a> WireNames<'a> {
    pub fn new(tools: &'a [DynTool], endpoint: &Endpoint) -> Self {
        let renames = endpoint.name_rule == Some(NameRule::Gemini);
        Self { taken: renames.then(|| tools.iter().map(DynTool::name).collect()) }
    }

    pub fn of<'n>(&self, name: &'n str) -> Cow<'n, str> {
        let starts_well =
            name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        let Some(taken) = self.taken.as_ref().filter(|_| !starts_well && is_legal_name(name))
        else {
            return name.into();
        };

        let is_taken = |candidate: &str| taken.contains(candidate);
        let prefixed = format!("_{name}");
        if is_legal_name(&prefixed) && !is_taken(&prefixed) {
            prefixed.into()
        } else {
            NameRule::Gemini.substitute(name, is_taken).into()
        }
    }
}

/// Returns a tool's schema with other property names, if the provider refuses any of its own.
pub(super) fn renamed_parameters<'a>(
    tool: &'a DynTool,
    endpoint: &Endpoint,
) -> Option<&'a Renamed> {
    tool.renamed_parameters(endpoint.quirks.schema_flavor, endpoint.name_rule?)
}

/// Translates calls between the tools' own names and those on the wire.
pub(crate) struct Renaming<'a> {
    tools: &'a [DynTool],
    names: WireNames<'a>,
    /// The tools that have renamed properties, by their own names.
    schemas: HashMap<&'a str, &'a Renamed>,
}

impl<'a> Renaming<'a> {
    pub fn new(tools: &'a [DynTool], endpoint: &'a Endpoint) -> Self {
        let schemas = tools
            .iter()
            .filter_map(|tool| Some((tool.name(), renamed_parameters(tool, endpoint)?)))
            .collect();
        Self { tools, names: WireNames::new(tools, endpoint), schemas }
    }

    /// Gives earlier calls the names on the wire, because a model imitates them.
    pub fn rename_calls(&self, messages: &mut Cow<'_, [Message]>) {
        for position in 0..messages.len() {
            let message = &messages[position];
            if !message.calls().any(|call| self.affects(call)) {
                continue;
            }

            let mut parts = message.parts().to_vec();
            for call in calls_in(&mut parts) {
                if let Some(schema) = self.schema(&call.tool) {
                    schema.rename_arguments(Arc::make_mut(&mut call.arguments));
                }
                call.tool = self.names.of(&call.tool).into();
            }
            let renamed = Message::new(message.role(), parts);
            messages.to_mut()[position] = renamed;
        }
    }

    /// Gives a reply's calls the tools' own names.
    pub fn restore_calls(&self, parts: &mut [Part]) {
        for call in calls_in(parts) {
            let mut names = self.tools.iter().map(DynTool::name);
            if let Some(name) = names.find(|name| self.names.of(name) == *call.tool) {
                call.tool = name.into();
            }
            if let Some(schema) = self.schema(&call.tool) {
                schema.restore_arguments(Arc::make_mut(&mut call.arguments));
            }
        }
    }

    fn affects(&self, call: &ToolCall) -> bool {
        self.schema(&call.tool).is_some() || self.names.of(&call.tool) != *call.tool
    }

    fn schema(&self, tool: &str) -> Option<&'a Renamed> {
        self.schemas.get(tool).copied()
    }
}

fn calls_in(parts: &mut [Part]) -> impl Iterator<Item = &mut ToolCall> {
    parts.iter_mut().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
}
