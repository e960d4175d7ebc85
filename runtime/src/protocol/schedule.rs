//! Schedules, which wake a session at a time or repeatedly.

use std::time::{Duration, SystemTime};

use jiff::{Span, Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::display_by_name;
use crate::sys::clock;

/// A request to wake a session with a text. It has exactly one of `after`, `at` and `cron`.
///
/// ```
/// use std::time::Duration;
///
/// use haltable::NewSchedule;
///
/// let three_days = Duration::from_secs(3 * 24 * 3600);
/// let reminder = NewSchedule::after(three_days, "No reply yet. Follow up.").unless_prompted();
/// let digest = NewSchedule::cron("0 9 * * MON-FRI", "Write the digest.").zone("Europe/Oslo");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct NewSchedule {
    /// The schedule's id. A schedule that has this id already is replaced. Without it, an id is
    /// made up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What the model is told when the schedule fires.
    pub text: String,
    /// Fires once, after this many seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub after: Option<u64>,
    /// Fires once, at this time in the form of RFC 3339, such as `2031-03-01T09:00:00+01:00`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// Fires whenever this cron line of five fields matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The time zone of `cron`, such as `Europe/Oslo`. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Whether the user's next prompt calls the schedule off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unless_prompted: bool,
}

impl NewSchedule {
    /// Fires once, after `delay`, which is rounded up to whole seconds.
    pub fn after(delay: Duration, text: impl Into<String>) -> Self {
        let seconds = clock::to_millis(delay).div_ceil(1000);
        Self { text: text.into(), after: Some(seconds), ..Self::default() }
    }

    /// Fires once, at `time`.
    pub fn at(time: SystemTime, text: impl Into<String>) -> Self {
        let at = format_time(clock::from_system_time(time));
        Self { text: text.into(), at: Some(at), ..Self::default() }
    }

    /// Fires whenever a cron line of five fields matches.
    pub fn cron(line: impl Into<String>, text: impl Into<String>) -> Self {
        Self { text: text.into(), cron: Some(line.into()), ..Self::default() }
    }

    /// Sets the time zone of the cron line.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Sets the schedule's id.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Makes the user's next prompt call the schedule off.
    pub fn unless_prompted(self) -> Self {
        Self { unless_prompted: true, ..self }
    }
}

/// A schedule that has yet to fire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Schedule {
    /// The id, which is unique in its session.
    pub id: String,
    /// What the model is told when the schedule fires.
    pub text: String,
    /// When it fires next, in milliseconds since 1970.
    pub due: u64,
    /// The cron line, if the schedule repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The time zone of the cron line, if one was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Whether the user's next prompt calls it off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unless_prompted: bool,
    /// Whether a command made it, and not a tool. No stop withdraws such a schedule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_host: bool,
}

/// Why a schedule has ended before it was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnscheduleReason {
    /// A command or a tool cancelled it.
    Cancelled,
    /// The run that made it was cancelled, or the session was halted.
    Withdrawn,
    /// The user sent a prompt, and the schedule had `unless_prompted`.
    Prompted,
}

display_by_name!(UnscheduleReason);

/// Parses an RFC 3339 time, a date with or without a time of day in the system's zone, or an age such
/// as `30d`.
pub fn parse_past_time(text: &str) -> Result<SystemTime, &'static str> {
    let zoned = match (text.parse::<Timestamp>(), text.parse::<DateTime>(), text.parse::<Span>()) {
        (Ok(time), ..) => Some(time.to_zoned_datetime(TimeZone::UTC)),
        (_, Ok(date), _) => date.to_zoned_datetime(TimeZone::system()).ok(),
        (.., Ok(age)) => {
            Timestamp::now().to_zoned_datetime(TimeZone::system()).checked_sub(age.abs()).ok()
        }
        _ => None,
    };
    let time = zoned.and_then(|zoned| SystemTime::try_from(zoned.timestamp()).ok());
    time.ok_or("give a date such as 2031-03-01, a time, or an age such as 30d")
}

/// Formats milliseconds since the Unix epoch as RFC 3339, in UTC.
pub fn format_time(millis: u64) -> String {
    let time = Timestamp::from_millisecond(millis.min(clock::END_OF_TIME).cast_signed());
    time.unwrap_or_default().to_string()
}
