//! Parses the values of settings. Options and agent files both use these functions, so they accept
//! the same values.

use std::time::Duration;

use haltable::ToolSearch;
use serde_json::Value;

use crate::spec::{error::ConfigError, files, settings::TokenPrices};

/// An integer type that a setting can have.
pub(crate) trait Integer: TryFrom<i128> {
    const MAX: i128;
}

impl Integer for u16 {
    const MAX: i128 = Self::MAX as i128;
}

impl Integer for u32 {
    const MAX: i128 = Self::MAX as i128;
}

impl Integer for u64 {
    const MAX: i128 = Self::MAX as i128;
}

pub(crate) fn integer<T: Integer>(text: &str, min: i128) -> Result<T, ConfigError> {
    let number: i128 = text.parse().map_err(ConfigError::new)?;
    match T::try_from(number) {
        Ok(integer) if number >= min => Ok(integer),
        _ => Err(ConfigError::new(format!("{number} is not in {min}..={}", T::MAX))),
    }
}

pub(crate) fn positive<T: Integer>(text: &str) -> Result<T, ConfigError> {
    integer(text, 1)
}

/// Parses a finite number that is not negative.
pub(crate) fn amount(text: &str) -> Result<f64, ConfigError> {
    match text.trim().parse::<f64>() {
        Ok(amount) if amount.is_finite() && amount >= 0.0 => Ok(amount),
        _ => Err(ConfigError::new("give a number that is not negative")),
    }
}

/// Parses a positive number of seconds, which may have a fraction.
pub fn seconds(text: &str) -> Result<Duration, ConfigError> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| ConfigError::new("give a number of seconds above 0"))
}

/// Parses `always`, `never` or a percentage, with or without its sign.
pub(crate) fn tool_search(text: &str) -> Result<ToolSearch, ConfigError> {
    match (text, text.strip_suffix('%').unwrap_or(text).trim().parse::<u8>()) {
        ("always", _) | (_, Ok(0)) => Ok(ToolSearch::Always),
        ("never", _) => Ok(ToolSearch::Never),
        (_, Ok(percent @ 1..=100)) => Ok(ToolSearch::Above(percent)),
        _ => Err(ConfigError::new("give a whole percentage up to 100, `always` or `never`")),
    }
}

/// Checks a [`tool_search`], and keeps it as the text that a session can store.
pub(crate) fn tool_search_text(text: &str) -> Result<String, ConfigError> {
    tool_search(text).map(|_| text.into())
}

pub(crate) fn variable_name(name: &str) -> Result<String, ConfigError> {
    if name.is_empty() || name.contains('=') {
        return Err(ConfigError::new(
            "give only the name; the value comes from haltable's own environment",
        ));
    }
    Ok(name.into())
}

/// Parses `IN,OUT[,CACHED[,WRITTEN]]`.
pub(crate) fn prices(text: &str) -> Result<TokenPrices, ConfigError> {
    let amounts = text.split(',').map(amount).collect::<Result<Vec<_>, _>>()?;
    match amounts[..] {
        [input, output] => Ok(TokenPrices { input, output, cached: input, cache_write: input }),
        [input, output, cached] => Ok(TokenPrices { input, output, cached, cache_write: input }),
        [input, output, cached, cache_write] => {
            Ok(TokenPrices { input, output, cached, cache_write })
        }
        _ => Err(ConfigError::new("give two to four prices, such as 3,15")),
    }
}

/// Parses `NAME=JSON`. A bare word after the `=` counts as a string.
pub(crate) fn body_field(text: &str) -> Result<(String, Value), ConfigError> {
    let Some((name, value)) = text.split_once('=').filter(|(name, _)| !name.is_empty()) else {
        return Err(ConfigError::new("write it as NAME=JSON"));
    };
    match serde_json::from_str(value) {
        Ok(json) => Ok((name.into(), json)),
        Err(error) if value.starts_with(['{', '[', '"']) => {
            Err(ConfigError::new(format!("the value is not JSON: {error}")))
        }
        Err(_) => Ok((name.into(), value.into())),
    }
}

pub(crate) fn json_file(path: &str) -> Result<Value, ConfigError> {
    files::read_json(path.as_ref())
}
