//! Works out when a schedule is due.

use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    protocol::{NewSchedule, format_time},
    sys::clock::{Clock, END_OF_TIME},
};

/// The longest cron line. One that lists every value of every field has under 400 bytes.
const MAX_CRON_BYTES: usize = 1024;

/// Why a schedule has no time.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TimingError {
    #[error("give exactly one of `after`, `at` and `cron`")]
    NotOneTiming,
    #[error("`after` is {0}; give a number of seconds from 1, that ends before the year 9999")]
    BadDelay(u64),
    #[error(
        "the time `{0:.80}` cannot be read; write it with its offset, as in 2031-03-01T09:00:00+01:00"
    )]
    BadTime(String),
    #[error("the time `{at:.80}` is not ahead; give one after {now}, and before the year 9999")]
    NotAhead { at: String, now: String },
    #[error(
        "the cron line `{line:.80}` cannot be read ({cause:.200}); give minute, hour, day, month \
         and weekday, as in `0 9 * * MON-FRI`"
    )]
    BadCron { line: String, cause: String },
    #[error("the cron line `{0:.80}` matches no date; check its day and month")]
    NeverMatches(String),
    #[error("there is no time zone `{0:.80}`; give a name such as Europe/Oslo or UTC")]
    UnknownZone(String),
}

impl NewSchedule {
    /// Checks the time, the cron line and the zone, as a session would now.
    #[doc(hidden)]
    pub fn check_timing(&self) -> Result<(), String> {
        let schedule = ZonedSchedule::new(self.clone());
        schedule.first_due(Clock::system().millis()).map(drop).map_err(|error| error.to_string())
    }
}

/// A new schedule with the rules of its time zone, which the machine cannot look up itself.
#[derive(Debug)]
pub(crate) struct ZonedSchedule {
    pub schedule: NewSchedule,
    /// This is `None` if the schedule names an unknown zone.
    zone: Option<TimeZone>,
}

impl ZonedSchedule {
    pub fn new(schedule: NewSchedule) -> Self {
        Self { zone: find_zone(schedule.zone.as_deref()), schedule }
    }

    /// Returns when the schedule first fires. All times are milliseconds since the Unix epoch.
    pub fn first_due(&self, now: u64) -> Result<u64, TimingError> {
        let Self { schedule, zone } = self;
        let is_ahead = |due: &u64| (now + 1..END_OF_TIME).contains(due);
        // Only a cron line uses the zone, but a misspelt one is refused in any case.
        let unknown_zone = || TimingError::UnknownZone(schedule.zone.clone().unwrap_or_default());
        let zone = zone.as_ref().ok_or_else(unknown_zone)?;

        match (schedule.after, &schedule.at, &schedule.cron) {
            (Some(seconds), None, None) => {
                let due = now.saturating_add(seconds.saturating_mul(1000));
                Some(due).filter(is_ahead).ok_or(TimingError::BadDelay(seconds))
            }
            (None, Some(at), None) => {
                let time: Timestamp = at.parse().map_err(|_| TimingError::BadTime(at.clone()))?;
                let due = u64::try_from(time.as_millisecond()).ok().filter(is_ahead);
                due.ok_or_else(|| TimingError::NotAhead { at: at.clone(), now: format_time(now) })
            }
            (None, None, Some(line)) => next_match(line, zone, now),
            _ => Err(TimingError::NotOneTiming),
        }
    }
}

/// Returns the first time after `now` that a cron line matches.
///
/// The rules are those of Debian's cron. A line with a fixed minute and hour fires once when
/// daylight time repeats or skips that hour, and any other line follows the wall clock. If the day
/// and the weekday are both restricted, either of them matches.
pub(crate) fn next_match(line: &str, zone: &TimeZone, now: u64) -> Result<u64, TimingError> {
    let bad_cron = |cause: String| TimingError::BadCron { line: line.into(), cause };
    if line.len() > MAX_CRON_BYTES {
        return Err(bad_cron(format!("it is over {MAX_CRON_BYTES} bytes")));
    }
    let fields: Vec<&str> = line.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = fields[..] else {
        return Err(bad_cron(format!("it has {} fields", fields.len())));
    };

    let is_fixed_time = !minute.starts_with('*') && !hour.starts_with('*');
    let rule = if is_fixed_time { FixedTimeRule::All } else { FixedTimeRule::NoWildcard };
    let cron = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(rule)
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
        .build()
        .parse(&[minute, hour, day, month, &close_weekday_steps(weekday)].join(" "))
        .map_err(|error| bad_cron(error.to_string()))?;

    let now = Timestamp::from_second((now / 1000).cast_signed()).unwrap_or_default();
    let next = cron.find_next_occurrence(&now.to_zoned_datetime(zone.clone()), false);
    let next = next.map_err(|_| TimingError::NeverMatches(line.into()))?;
    Ok(next.timestamp().as_millisecond().cast_unsigned())
}

/// Writes `1/2` as `1-7/2`. Cron's week ends with Sunday as 7, and the parser would end it at 6.
fn close_weekday_steps(field: &str) -> String {
    let close = |term: &str| match term.split_once('/') {
        Some((start, step)) if !start.contains(['*', '-']) => format!("{start}-7/{step}"),
        _ => term.to_owned(),
    };
    field.split(',').map(close).collect::<Vec<_>>().join(",")
}

/// Looks a time zone up, which may read the system's files. Without a name it is UTC.
pub(crate) fn find_zone(name: Option<&str>) -> Option<TimeZone> {
    let Some(name) = name else { return Some(TimeZone::UTC) };
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown())
}
