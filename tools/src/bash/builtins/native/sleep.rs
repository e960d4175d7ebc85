//! `sleep`, which waits for the sum of its operands.

use std::time::Duration;

use super::{CommandResult, Invocation};

/// Each suffix of an interval, with its length in seconds.
const UNITS: [(char, f64); 4] = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];

pub async fn sleep(call: &Invocation<'_>) -> CommandResult {
    let mut seconds = 0.0;
    for text in call.required_operands()? {
        seconds += parse_seconds(text).ok_or_else(|| format!("invalid time interval '{text}'"))?;
    }
    tokio::time::sleep(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).await;
    Ok(())
}

pub fn parse_seconds(text: &str) -> Option<f64> {
    let (number, unit) = UNITS
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1.0));
    let number: f64 = number.parse().ok()?;
    (number >= 0.0).then_some(number * unit)
}
