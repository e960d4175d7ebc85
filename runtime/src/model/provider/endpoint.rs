//! What every request to one model has in common: its server, wire format and fixed body fields.

use std::{borrow::Cow, sync::Arc};

use async_openai::types::chat::ChatCompletionStreamOptions;
use serde_json::{Map, Value, json};

use super::{
    dialect::{Dialect, Quirks},
    family::{self, Family},
    server::ModelServer,
    settings::{EndpointSettings, WireFormat},
    vertex,
};
use crate::{error::BuildError, model::Request, schema::NameRule};

/// The body fields that a user cannot set, because each request fills them in or the reader relies
/// on them.
const RESERVED_FIELDS: [&str; 7] =
    ["messages", "input", "system", "instructions", "tools", "tool_choice", "stream"];
/// The names under which the wire formats and dialects take the limit on output tokens.
const MAX_TOKENS_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// The default limit on output tokens for Anthropic, which requires one.
const ANTHROPIC_MAX_TOKENS: u64 = 16_384;
/// The least that the default limit leaves for the answer, once a thinking budget is used up.
const MIN_ANSWER_TOKENS: u64 = 4000;

/// A model's settings after they have been checked.
pub(super) struct Endpoint {
    pub model: String,
    pub format: WireFormat,
    pub quirks: &'static Quirks,
    pub family: Family,
    /// The property names that the model accepts, if it does not accept all.
    pub name_rule: Option<NameRule>,
    /// Whether the model refuses thinking that was made under other instructions or tools.
    pub binds_thinking: bool,
    pub thinking_budget: Option<u64>,
    pub server: ModelServer,
    /// The fields of a request's body, other than the conversation and the tools.
    pub body_fields: Map<String, Value>,
    /// The body fields that the user has set.
    user_fields: Vec<String>,
    pub max_output_tokens: Option<u64>,
    /// Whether that limit is a default of haltable's, and not the user's setting.
    pub picks_output_limit: bool,
    /// The label on this model's opaque data, which is never sent to another model.
    pub origin: Arc<str>,
    /// The key of cached encodings. Two endpoints share it only if they encode every message alike.
    pub encoding_key: Arc<str>,
}

impl Endpoint {
    pub fn new(mut settings: EndpointSettings) -> Result<Self, BuildError> {
        if settings.model.trim().is_empty() {
            return Err(BuildError::new("the model's name is empty; give one, such as gpt-4o"));
        }
        for field in RESERVED_FIELDS {
            if settings.body_fields.contains_key(field) {
                return Err(BuildError::new(format!(
                    "the body field `{field}` is the runtime's own, and cannot be set"
                )));
            }
        }

        let server = ModelServer::new(&settings)?;
        if settings.format == WireFormat::Messages && server.is_vertex() {
            vertex::adapt_messages_fields(&mut settings.body_fields);
        }
        let quirks = server.dialect.quirks();
        let body_fields = body_fields(&settings, quirks);
        // The limit is read back from the fields, because the user may have set it there.
        let max_output_tokens =
            MAX_TOKENS_FIELDS.iter().find_map(|name| body_fields.get(*name)?.as_u64());
        let picks_output_limit = settings.format == WireFormat::Messages
            && settings.max_output_tokens.is_none()
            && !settings.body_fields.contains_key("max_tokens");
        let thinking_budget = thinking_budget(&settings);
        check_thinking_budget(&settings, thinking_budget, max_output_tokens)?;

        let family = Family::of(&settings.model);
        let has_claudes_api =
            settings.format == WireFormat::Messages || quirks.dialect == Dialect::Anthropic;
        let may_be_claude =
            family == Family::Claude || (family == Family::Unknown && has_claudes_api);
        let binds_thinking = may_be_claude && !family::is_early_claude(&settings.model);
        let name_rule = if family == Family::Gemini || quirks.dialect == Dialect::Gemini {
            Some(NameRule::Gemini)
        } else {
            (may_be_claude || has_claudes_api).then_some(NameRule::Anthropic)
        };

        let host = server.base_url().host_str().unwrap_or_default();
        let origin = format!("{} {host} {}", settings.format.stored_name(), settings.model);
        let encoding_key = format!("{:?} {origin}", quirks.dialect);

        Ok(Self {
            model: settings.model,
            format: settings.format,
            quirks,
            family,
            name_rule,
            binds_thinking,
            thinking_budget,
            server,
            body_fields,
            user_fields: settings.body_fields.keys().cloned().collect(),
            max_output_tokens,
            picks_output_limit,
            origin: origin.into(),
            encoding_key: encoding_key.into(),
        })
    }

    /// Returns the provider's name for traces.
    pub fn provider(&self) -> &'static str {
        match (self.format, self.quirks.dialect) {
            (WireFormat::Messages, Dialect::Generic) => Dialect::Anthropic.quirks().trace_name(),
            _ => self.quirks.trace_name(),
        }
    }

    /// Returns a name that tells this model from the same one on another server.
    pub fn id(&self) -> String {
        match self.server.base_url().port() {
            Some(port) => format!("{} {port}", self.origin),
            None => self.origin.to_string(),
        }
    }

    /// Returns whether requests have this field without the user having set it. A dot leads to a
    /// nested field.
    pub fn has_added(&self, path: &str) -> bool {
        let (name, nested) = split_path(path);
        let Some(value) = self.body_fields.get(name) else { return false };
        let exists = nested.is_none_or(|nested| value.get(nested).is_some());
        exists && !self.user_fields.iter().any(|field| field == name)
    }

    /// Returns the body fields for a request. They lack the ones that its repairs leave out, and
    /// the `conflicting` one that does not go with the rest of the request, if any.
    pub fn body_fields_for(
        &self,
        request: Request<'_>,
        conflicting: Option<&str>,
    ) -> Cow<'_, Map<String, Value>> {
        let mut fields = Cow::Borrowed(&self.body_fields);
        if let Some(name) = conflicting
            && fields.contains_key(name)
        {
            fields.to_mut().shift_remove(name);
        }

        // A repair may be older than the user's setting of its field.
        for path in request.omitted_fields.iter().filter(|path| self.has_added(path)) {
            remove_field(fields.to_mut(), path);
        }
        if let Some(limit) = request.max_output_tokens.filter(|_| self.picks_output_limit) {
            fields.to_mut().insert("max_tokens".into(), limit.into());
        }
        fields
    }
}

fn split_path(path: &str) -> (&str, Option<&str>) {
    match path.split_once('.') {
        Some((name, nested)) => (name, Some(nested)),
        None => (path, None),
    }
}

/// Removes a field, and also the object around it if that has no other.
fn remove_field(fields: &mut Map<String, Value>, path: &str) {
    let (name, nested) = split_path(path);
    if let Some(nested) = nested
        && let Some(Value::Object(object)) = fields.get_mut(name)
    {
        object.shift_remove(nested);
        if !object.is_empty() {
            return;
        }
    }
    fields.shift_remove(name);
}

/// Returns the tokens that the user has allowed for thinking, in Anthropic's field or, for Claude,
/// in OpenRouter's.
fn thinking_budget(settings: &EndpointSettings) -> Option<u64> {
    let field = |name: &str| settings.body_fields.get(name).unwrap_or(&Value::Null);
    if field("thinking")["type"] == "enabled" {
        return field("thinking")["budget_tokens"].as_u64();
    }
    let is_claude = Family::of(&settings.model) == Family::Claude;
    field("reasoning")["max_tokens"].as_u64().filter(|_| is_claude)
}

fn check_thinking_budget(
    settings: &EndpointSettings,
    budget: Option<u64>,
    limit: Option<u64>,
) -> Result<(), BuildError> {
    // With this beta feature, the budget covers all the replies of a turn.
    let spans_replies =
        settings.headers.iter().any(|(_, value)| value.contains("interleaved-thinking"));
    match budget.zip(limit) {
        Some((budget, limit)) if budget >= limit && !spans_replies => {
            Err(BuildError::new(format!(
                "the thinking budget of {budget} tokens must be below the limit of {limit} output \
             tokens; lower the budget, or raise the limit"
            )))
        }
        _ => Ok(()),
    }
}

/// Merges the wire format's fields with the user's, which take precedence. Null removes a field.
fn body_fields(settings: &EndpointSettings, quirks: &Quirks) -> Map<String, Value> {
    let mut fields = Map::new();
    fields.insert("model".into(), settings.model.as_str().into());
    fields.insert("stream".into(), true.into());
    if let Value::Object(format_fields) = format_fields(settings, quirks) {
        fields.extend(format_fields);
    }
    // Claude caches nothing unless it is asked to. At the top level, this field puts a breakpoint
    // at the end of the conversation. Marking the last message instead would change that message's
    // bytes in the next request.
    let is_routed_claude =
        quirks.dialect == Dialect::OpenRouter && Family::of(&settings.model) == Family::Claude;
    if settings.format == WireFormat::Messages || is_routed_claude {
        fields.insert("cache_control".into(), json!({"type": "ephemeral"}));
    }
    fields.extend(settings.body_fields.clone());

    fields.retain(|_, value| !value.is_null());
    fields
}

fn format_fields(settings: &EndpointSettings, quirks: &Quirks) -> Value {
    let max_tokens = settings.max_output_tokens;
    let effort = settings.reasoning_effort.as_deref();

    match settings.format {
        WireFormat::Chat => {
            let with_usage = ChatCompletionStreamOptions {
                include_usage: Some(true),
                include_obfuscation: None,
            };
            json!({
                "stream_options": quirks.accepts_stream_options.then_some(with_usage),
                quirks.max_tokens_field: max_tokens,
                "reasoning_effort": effort,
            })
        }
        WireFormat::Responses => {
            // Models that do not reason refuse both encrypted reasoning and summaries.
            let may_reason = !settings.model.starts_with("gpt-4");
            // Without summaries, nothing arrives while a model reasons, which looks like a stall.
            let reasoning = match effort {
                Some(effort) => Some(json!({"effort": effort, "summary": "auto"})),
                None => may_reason.then(|| json!({"summary": "auto"})),
            };
            json!({
                "store": false,
                "include": may_reason.then_some(["reasoning.encrypted_content"]),
                "max_output_tokens": max_tokens,
                "reasoning": reasoning,
            })
        }
        WireFormat::Messages => {
            let budget = thinking_budget(settings).unwrap_or(0);
            let default_limit = ANTHROPIC_MAX_TOKENS.max(budget.saturating_add(MIN_ANSWER_TOKENS));
            let thinks = effort.is_some() || family::is_claude_that_thinks_unasked(&settings.model);
            json!({
                "max_tokens": max_tokens.unwrap_or(default_limit),
                "thinking": thinks.then(|| json!({"type": "adaptive", "display": "summarized"})),
                "output_config": effort.map(|effort| json!({"effort": effort})),
            })
        }
    }
}
