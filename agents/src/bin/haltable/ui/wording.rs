//! Describes times, schedules and stored sessions in the same words for all commands.

use std::time::SystemTime;

use haltable::{
    __private::format_time,
    Schedule, SessionStatus,
    model::Message,
    store::{SessionInfo, Snapshot},
};

use crate::stdio::escape::one_line;

const TEXT_CHARS: usize = 200;
const TITLE_CHARS: usize = 50;

/// Converts to milliseconds since the Unix epoch, in which schedules give their times.
pub fn millis(time: SystemTime) -> u64 {
    let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Says how long it is until a time, as in `in 5m`, or `now` if the time has come.
pub fn time_until(due: u64) -> String {
    let seconds = due.saturating_sub(millis(SystemTime::now())).div_ceil(1000);
    let rounded = |unit: u64| (seconds + unit / 2) / unit;
    match seconds {
        0 => "now".into(),
        1..120 => format!("in {seconds}s"),
        120..7200 => format!("in {}m", rounded(60)),
        7200..172_800 => format!("in {}h", rounded(3600)),
        _ => format!("in {}d", rounded(86_400)),
    }
}

/// Describes a schedule on one line, without its id.
pub fn schedule(schedule: &Schedule) -> String {
    let due = schedule.due;
    let mut line = format!("due {} ({})", time_until(due), format_time(due - due % 1000));
    if let Some(cron) = &schedule.cron {
        line += &format!(", repeats by `{cron}` in {}", schedule.zone.as_deref().unwrap_or("UTC"));
    }
    if schedule.unless_prompted {
        line += ", unless you write first";
    }

    let text: String = schedule.text.chars().take(TEXT_CHARS).collect();
    let more = if text.len() < schedule.text.len() { "…" } else { "" };
    one_line(&format!("{line}: {text}{more}"))
}

/// Says how long ago a time was, as in `5m ago`.
pub fn age(time: SystemTime) -> String {
    match time.elapsed().unwrap_or_default().as_secs() / 60 {
        0 => "now".into(),
        minutes @ ..120 => format!("{minutes}m ago"),
        minutes @ ..2880 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}

/// Names the status of a stored session. A run that goes on in another process looks like one that
/// was interrupted, and so does one that has failed and can be resumed.
pub fn status(status: SessionStatus) -> &'static str {
    match status {
        SessionStatus::Idle => "idle",
        SessionStatus::Waiting => "waiting",
        _ => "unfinished",
    }
}

/// Returns a session's name, or else its id.
pub fn key_of(info: &SessionInfo) -> String {
    match &info.name {
        Some(name) => one_line(name),
        None => info.id.to_string(),
    }
}

/// Returns the start of a session's first message.
pub fn title_of(snapshot: &Snapshot) -> String {
    let first = snapshot.transcript().first().map(Message::text).unwrap_or_default();
    let start: String = first.chars().take(4 * TITLE_CHARS).collect();
    one_line(&start).chars().take(TITLE_CHARS).collect()
}

/// Counts things, as in `1 schedule` or `2 schedules`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
