//! The clock, for deadlines that must outlast a process.

use std::{
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use tokio::{sync::watch, time::timeout};

/// A smaller difference between the wall clock and the monotonic clock is only the time between
/// reading the one and the other.
const MAX_JITTER: Duration = Duration::from_millis(250);
/// How often a sleeper looks at the clock, which may have been set, or run on during a suspend.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// The time by which a [`Runtime`](crate::Runtime) fires schedules and ends waits. Clones are the
/// same clock.
///
/// The clock runs with the system's, and a test can move it forward. It also follows tokio's paused
/// time.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// use haltable::{Clock, Runtime};
///
/// let clock = Clock::new();
/// let runtime = Runtime::new().clock(clock.clone());
/// clock.advance(Duration::from_secs(3 * 24 * 3600));
/// assert!(clock.now() > SystemTime::now());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// How many milliseconds the clock is ahead of the system's.
    offset: watch::Sender<i64>,
}

impl Clock {
    /// Creates a clock that shows the system's time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a clock that nobody can move, without making a new one.
    pub(crate) fn system() -> Self {
        static SYSTEM: LazyLock<Clock> = LazyLock::new(Clock::new);
        SYSTEM.clone()
    }

    /// Creates a clock that shows `time` now, and runs on from there.
    pub fn starting_at(time: SystemTime) -> Self {
        let offset = from_system_time(time).cast_signed() - (now().as_millis() as i64);
        Self { offset: watch::Sender::new(offset) }
    }

    /// Moves the clock forward. Whatever has become due is then carried out in the background.
    pub fn advance(&self, time: Duration) {
        let step = i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        self.offset.send_modify(|offset| *offset = offset.saturating_add(step));
    }

    /// Returns the clock's time.
    pub fn now(&self) -> SystemTime {
        to_system_time(self.millis())
    }

    /// Returns the clock's time in milliseconds since the Unix epoch.
    pub(crate) fn millis(&self) -> u64 {
        (now().as_millis() as u64).saturating_add_signed(*self.offset.borrow()).min(END_OF_TIME)
    }

    pub(crate) fn since_epoch(&self) -> Duration {
        Duration::from_millis(self.millis())
    }

    /// Waits until the clock shows `time`, in milliseconds since the Unix epoch.
    pub(crate) async fn sleep_until(&self, time: u64) {
        let mut offset = self.offset.subscribe();
        while let left @ 1.. = time.saturating_sub(self.millis()) {
            let _ = timeout(Duration::from_millis(left).min(MAX_SLEEP), offset.changed()).await;
        }
    }
}

/// The start of the year 9999, in milliseconds since the Unix epoch. A later deadline never comes.
pub(crate) const END_OF_TIME: u64 = 253_370_764_800_000;

/// Returns the system's time since the Unix epoch.
///
/// It is counted on tokio's clock, so that it stands still and jumps with paused time.
pub(crate) fn now() -> Duration {
    fn wall_time() -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
    static START: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), wall_time()));

    let (start, first_reading) = *START;
    // The readings differ once the wall clock has been set, or the machine has been suspended.
    let new_reading = || {
        let reading = wall_time().saturating_sub(start.elapsed());
        Some(reading).filter(|reading| reading.abs_diff(first_reading) >= MAX_JITTER)
    };
    // They also differ if the thread was preempted between the two clocks, so it looks again.
    let at_start = new_reading().and_then(|_| new_reading()).unwrap_or(first_reading);

    let now = tokio::time::Instant::now().into_std();
    (at_start + now.duration_since(start)).saturating_sub(start.duration_since(now))
}

/// Converts to whole milliseconds, rounding up so that a deadline is never early.
pub(crate) fn to_millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

pub(crate) fn to_system_time(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis.min(END_OF_TIME))
}

pub(crate) fn from_system_time(time: SystemTime) -> u64 {
    to_millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()).min(END_OF_TIME)
}
