//! Classifies a server's errors. The kind decides whether to retry, to compact, or to give up.
//!
//! This file sees only the error. `diagnosis.rs` then finds the part of the request that it blames.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::retry_after;
use crate::error::{ModelError, ModelErrorKind, Refusal};

/// The ways in which providers say that the input does not fit. Only some have a code for it.
const CONTEXT_EXCEEDED_PHRASES: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "input token count",
    "input tokens exceed",
    "reduce the length of the messages",
    "range of input length",
    "prompt token count",
    "model token limit",
];
/// How OpenAI and Groq begin the error for a request that is above the tokens allowed in a minute.
/// It may have the status of a rate limit, but only a smaller request helps.
const TOO_LARGE_PHRASE: &str = "request too large";
/// Errors about billing or a day's quota have the status of a rate limit, but a short wait does not
/// help. `perday` is part of the ids of Gemini's daily quotas.
const SPENT_QUOTA_PHRASES: &[&str] = &[
    "insufficient_quota",
    "spend_limit",
    "credit_balance",
    "credit balance",
    "billing_error",
    "usage_limit_reached",
    "usage_not_included",
    "api usage limits",
    "billing_hard_limit",
    "billing_not_active",
    "exceeded_current_quota",
    "insufficient balance",
    "arrearage",
    "per-day",
    "perday",
];
/// The ways in which providers say that their usage policy forbids a request.
const POLICY_PHRASES: &[&str] = &[
    "policy_violation",
    "content_policy",
    "cyber_policy",
    "bio_policy",
    "content_filter",
    "content filtering policy",
    "usage policy",
    "usage policies",
    "data_inspection_failed",
    "content exists risk",
    "requires moderation",
    "moderation_blocked",
    "prohibited_content",
    "safety reasons",
    "safety system",
    "usage guidelines",
];
/// The ways in which providers say that the key is bad, without the status 401.
const BAD_KEY_PHRASES: &[&str] =
    &["invalid_api_key", "incorrect api key", "api key not valid", "api key expired"];
/// The ways in which an error about a tool's declaration begins. The rest may quote any name.
pub(super) const DECLARATION_PHRASES: &[&str] =
    &["schema for function", "input_schema", "function_declarations["];
/// The ways in which Groq, Ollama and llama.cpp say that they cannot parse a call of the model's.
const MALFORMED_CALL_PHRASES: &[&str] =
    &["tool_use_failed", "error parsing tool call", "failed to parse tool call"];
/// The types of error that mean a bad API key, for errors that have no status.
const UNAUTHORIZED_PHRASES: &[&str] = &["authentication_error", "permission_error"];
/// The types and codes of error that the request itself caused, for errors that have no status.
const INVALID_REQUEST_PHRASES: &[&str] = &[
    "invalid_",
    "badrequest",
    "validationexception",
    "not_found_error",
    "image_",
    "unsupported_",
    "data_residency_mismatch",
];
/// A wait in a body is rounded down, even to 0, and assumes that no other request comes first.
const MIN_WAIT_IN_BODY: Duration = Duration::from_secs(1);
/// The status with which Groq's flex tier says that it has no capacity at the moment.
const NO_CAPACITY_STATUS: u16 = 498;

/// Builds the error for a response from `url` whose status is not a success.
pub(super) fn from_response(
    url: &str,
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
) -> ModelError {
    let body = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));

    let (kind, refusal) = classify(Some(status.as_u16()), &body);
    let should_retry = headers.get("x-should-retry").and_then(|value| value.to_str().ok());
    let kind = match (kind, should_retry.map(str::trim)) {
        (ModelErrorKind::Unavailable, Some("false")) => ModelErrorKind::Rejected,
        (ModelErrorKind::Rejected, Some("true")) if refusal != Refusal::PolicyBlock => {
            ModelErrorKind::Unavailable
        }
        (kind, _) => kind,
    };

    let remedy = if refusal == Refusal::PolicyBlock { "" } else { remedy(status) };
    let mut message = format!("{url} answered {status}{remedy}");
    let provider_message = provider_message(&body);
    if !provider_message.trim().is_empty() {
        message.push_str(". It said: ");
        message.push_str(&provider_message);
    }

    let error = ModelError::new(kind, message)
        .with_http_status(status.as_u16())
        .with_refusal(Some(refusal));
    match retry_after::from_headers(headers).or_else(|| wait_in(&body)) {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    }
}

/// Builds the error for an error object inside a response that began as a success.
pub(super) fn from_event(event: &Value) -> ModelError {
    let status = error_objects(event)
        .into_iter()
        .flat_map(|object| [&object["code"], &object["status"], &object["status_code"]])
        .find_map(as_error_status);
    let (kind, refusal) = classify(status, event);

    let message = format!("the model server failed in mid-reply: {}", provider_message(event));
    let mut error = ModelError::new(kind, message).with_refusal(Some(refusal));
    if let Some(status) = status {
        error = error.with_http_status(status);
    }
    match wait_in(event) {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    }
}

fn wait_in(error: &Value) -> Option<Duration> {
    let in_field = error_objects(error).into_iter().find_map(retry_after::from_fields);
    let wait = in_field.max(retry_after::from_message(&provider_message(error)))?;
    Some(wait.max(MIN_WAIT_IN_BODY))
}

fn remedy(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check the API key",
        StatusCode::NOT_FOUND => {
            "; check the model's name, the wire format, and that the base URL ends in /v1"
        }
        _ if status.is_redirection() => "; use the URL that it redirects to",
        _ => "",
    }
}

/// Reads a number, or a string of digits, as an HTTP error status.
fn as_error_status(code: &Value) -> Option<u16> {
    let code = code.as_u64().or_else(|| code.as_str()?.parse().ok())?;
    (400..600).contains(&code).then_some(code as u16)
}

fn classify(status: Option<u16>, error: &Value) -> (ModelErrorKind, Refusal) {
    let codes = codes(error);
    let words = format!("{codes} {}", provider_message(error).to_lowercase());
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));

    let kind = match status {
        Some(401) => ModelErrorKind::Unauthorized,
        _ if mentions(MALFORMED_CALL_PHRASES) => {
            return (ModelErrorKind::Malformed, Refusal::MalformedCall);
        }
        None | Some(400 | 422) if mentions(DECLARATION_PHRASES) => ModelErrorKind::Rejected,
        _ if mentions(BAD_KEY_PHRASES) => ModelErrorKind::Unauthorized,
        _ if mentions(POLICY_PHRASES) => return (ModelErrorKind::Rejected, Refusal::PolicyBlock),
        Some(403) => ModelErrorKind::Unauthorized,
        _ if mentions(SPENT_QUOTA_PHRASES) => {
            return (ModelErrorKind::Rejected, Refusal::Unrepairable);
        }
        _ if words.contains(TOO_LARGE_PHRASE) && words.contains("per min") => {
            return (ModelErrorKind::ContextExceeded, Refusal::OverMinuteBudget);
        }
        _ if words.contains(TOO_LARGE_PHRASE) => ModelErrorKind::ContextExceeded,
        Some(429 | NO_CAPACITY_STATUS) => ModelErrorKind::Unavailable,
        Some(413) => ModelErrorKind::ContextExceeded,
        _ if mentions(CONTEXT_EXCEEDED_PHRASES) => ModelErrorKind::ContextExceeded,
        Some(408 | 409 | 500 | 502..) => ModelErrorKind::Unavailable,
        Some(_) => ModelErrorKind::Rejected,
        None if mentions(UNAUTHORIZED_PHRASES) => ModelErrorKind::Unauthorized,
        None if INVALID_REQUEST_PHRASES.iter().any(|phrase| codes.contains(phrase)) => {
            ModelErrorKind::Rejected
        }
        None => ModelErrorKind::Unavailable,
    };
    (kind, Refusal::Undiagnosed(words.into()))
}

/// Returns an error's codes and the parameter that it names, in lower case. Of the rest, only the
/// message is searched, because other fields may quote the prompt, which could contain any phrase.
fn codes(error: &Value) -> String {
    let mut codes = String::new();
    for object in error_objects(error) {
        let own = [
            &object["code"],
            &object["type"],
            &object["details"]["error_code"],
            &object["metadata"]["error_type"],
        ];
        let quota_ids = items(&object["details"])
            .flat_map(|detail| items(&detail["violations"]))
            .map(|violation| &violation["quotaId"]);
        for code in own.into_iter().chain(quota_ids).filter_map(Value::as_str) {
            codes.extend([code, " "]);
        }

        if let Some(parameter) = object["param"].as_str() {
            codes.extend(["param=", parameter, " "]);
        }
        // A server that validates with pydantic, as Mistral's does, gives the path of the field.
        for detail in items(&object["detail"]).chain(items(&object["message"]["detail"])) {
            codes.extend(items(&detail["loc"]).filter_map(Value::as_str).flat_map(|at| [at, " "]));
        }
    }
    codes.to_lowercase()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the places in which providers put the object that describes an error.
fn error_objects(error: &Value) -> [&Value; 3] {
    [error, &error["error"], &error[0]["error"]]
}

/// Finds the provider's own message, wherever it is nested. Without one, it returns the JSON.
fn provider_message(error: &Value) -> String {
    if let Value::String(text) = error {
        return text.clone();
    }

    let candidates =
        [&error["message"], &error["error"], &error["detail"], &error["msg"], &error[0]];
    let Some(inner) = candidates.into_iter().find(|inner| !inner.is_null()) else {
        return error.to_string();
    };

    let message = provider_message(inner);
    // OpenRouter's message says only that the upstream provider failed. The reason is in `raw`.
    match error["metadata"]["raw"].as_str() {
        Some(raw) => format!("{message}: {raw}"),
        None => message,
    }
}
