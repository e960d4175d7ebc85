//! The file in which reapers note that a call's processes have ended, even after the host's death.

use std::{
    fs,
    path::PathBuf,
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

/// How long the reapers of a host that has just died get to end their trees.
const END_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The absolute path of a call's note. Each reaper of the call appends the line `started`, and later
/// the line `ended`.
#[derive(Clone)]
pub(crate) struct EndNote(pub PathBuf);

impl EndNote {
    /// Returns when the last of the call's processes ended, as a time since the Unix epoch. That is
    /// not known if the call started none, or if a reaper died with the host. This blocks.
    pub fn wait_for_end(&self) -> Option<Duration> {
        let deadline = Instant::now() + END_TIMEOUT;
        loop {
            let text = fs::read_to_string(&self.0).ok()?;
            let count = |word| text.lines().filter(|line| *line == word).count();
            if count("started") == 0 || Instant::now() > deadline {
                return None;
            }
            if count("started") == count("ended") {
                let modified = fs::metadata(&self.0).ok()?.modified().ok()?;
                return modified.duration_since(UNIX_EPOCH).ok();
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
