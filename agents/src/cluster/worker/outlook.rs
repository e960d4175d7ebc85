//! Works out from the store when a session next needs a worker.

use std::time::{Duration, SystemTime};

use haltable::{CallStage, Error, OpenCall, Runtime, SessionId, SessionStatus, store::Snapshot};

/// What a stored session has ahead of it, if no command comes.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    /// It has nothing to do, or has been deleted.
    Idle,
    /// It has work that is under way or has been cut off.
    Working,
    /// It waits for an approval or an answer, with no deadline.
    Waiting,
    /// It has something to do after this time, which is zero if that is overdue.
    DueIn(Duration),
}

impl Outlook {
    pub async fn of(runtime: &Runtime, session: SessionId) -> Result<Self, Error> {
        let Some(info) = runtime.find(&session.to_string()).await? else { return Ok(Self::Idle) };
        let (deadline, without_deadline) = match info.status {
            SessionStatus::Idle => (info.wakes, Self::Idle),
            SessionStatus::Waiting => {
                // A session is listed as waiting if any call waits, even while others run.
                let snapshot = runtime.snapshot(session).await?;
                let calls = snapshot.open_calls();
                if has_work(&snapshot, &calls) {
                    return Ok(Self::Working);
                }
                // The index lacks the expiry of an approval that a store of format 1 had.
                (info.wakes.into_iter().chain(earliest_expiry(&calls)).min(), Self::Waiting)
            }
            _ => return Ok(Self::Working),
        };

        let delay = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
        Ok(deadline.map(delay).map_or(without_deadline, Self::DueIn))
    }

    /// Whether the session can do something now.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Working | Self::DueIn(Duration::ZERO))
    }
}

/// Whether the run could go on, or a call runs in the background or has been approved to.
fn has_work(snapshot: &Snapshot, calls: &[OpenCall]) -> bool {
    let has_run = snapshot.open_usage().is_some();
    let is_background_work = |call: &OpenCall| {
        call.stage == CallStage::Background || (call.background && call.stage != CallStage::Waiting)
    };
    (has_run && snapshot.status() != SessionStatus::Waiting) || calls.iter().any(is_background_work)
}

/// Finds when the first approval in a tree of calls expires.
fn earliest_expiry(calls: &[OpenCall]) -> Option<SystemTime> {
    let time = |millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis));
    let expiries = |call: &OpenCall| [call.expires.and_then(time), earliest_expiry(&call.calls)];
    calls.iter().flat_map(expiries).flatten().min()
}
