//! Finds how long a server wants the client to wait before a retry.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use fancy_regex::Regex;
use http::HeaderMap;
use jiff::SignedDuration;
use serde_json::Value;

/// Matches a wait in an error's message, such as "try again in 1m2.5s" or "retry after 8 seconds".
static WAIT_IN_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let unit = "milliseconds?|minutes?|seconds?|hours?|ms|[hms]";
    let pattern =
        format!("(?:(?:try again|retry) (?:in|after)|wait(?: for)?) ((?:[0-9.]+ ?(?:{unit}) ?)+)");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Reads the wait from a response's headers, as milliseconds, as seconds or as a date.
pub(super) fn from_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(milliseconds) = header("retry-after-ms")
        && let Some(delay) = parse_number(milliseconds, 0.001)
    {
        return Some(delay);
    }

    let value = header("retry-after")?;
    parse_number(value, 1.0).or_else(|| time_until(value))
}

/// Reads the wait from an error object: Google's `RetryInfo`, or a number of seconds.
pub(super) fn from_fields(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array().into_iter().flatten();
    if let Some(delay) = details.find_map(|detail| detail["retryDelay"].as_str()) {
        return parse_with_units(delay);
    }

    let fields = [&error["retry_after"], &error["metadata"]["retry_after_seconds"]];
    Duration::try_from_secs_f64(fields.into_iter().find_map(Value::as_f64)?).ok()
}

/// Reads the wait from the words of an error's message.
pub(super) fn from_message(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    let captures = WAIT_IN_MESSAGE.captures(&message).ok()??;
    parse_with_units(captures.get(1)?.as_str().trim())
}

fn parse_with_units(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

fn parse_number(number: &str, seconds_per_unit: f64) -> Option<Duration> {
    let units: f64 = number.parse().ok()?;
    Duration::try_from_secs_f64(units * seconds_per_unit).ok()
}

fn time_until(http_date: &str) -> Option<Duration> {
    let time = httpdate::parse_http_date(http_date).ok()?;
    Some(time.duration_since(SystemTime::now()).unwrap_or_default())
}
