//! Decides when an interface is done with its session, and says what the session leaves behind.

use std::{cell::Cell, time::Duration};

use haltable::{CallStage, OpenCall, Schedule, Session, SessionStatus};
use tokio::time::sleep;

use crate::ui::{
    context::{UiContext, WhenUnattended, asks_for_background},
    wording::{counted, time_until},
};

/// How often a session is looked at while it waits for something that no event reports.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a session still had ahead of it when it was closed.
#[derive(Default)]
pub struct Leftovers {
    schedules: Vec<Schedule>,
    /// How many calls wait for approval in the background.
    deferred_calls: usize,
}

impl UiContext<'_> {
    /// Closes the session once its runs are over, and the calls that were approved in the
    /// background have ended. While `can_answer` holds, it also waits for those approvals.
    pub async fn close_when_idle(self, can_answer: &Cell<bool>) {
        loop {
            self.session.idle().await;
            let can_answer = can_answer.get();
            let calls = self.session.open_calls().await.unwrap_or_default();
            let is_awaited = |open: &OpenCall| match open.stage {
                CallStage::Waiting => open.background && can_answer,
                CallStage::Background => !asks_for_background(&open.call),
                _ => open.background,
            };
            if !calls.iter().any(is_awaited) {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }

        // Closing would cancel the run of a schedule that falls due just now.
        self.runtime.pause_wakeups();
        self.session.idle().await;
        self.close().await;
    }

    /// Closes the session once its run waits for something that cannot come while nobody is there.
    pub async fn close_when_blocked(self) {
        while !self.is_blocked().await {
            sleep(POLL_INTERVAL).await;
        }
        self.close().await;
    }

    async fn is_blocked(self) -> bool {
        if self.session.settled().await.is_ok_and(|status| status != SessionStatus::Waiting) {
            return false;
        }
        let awaits_peer =
            all_open_calls(self.session).await.iter().any(|open| open.stage == CallStage::Message);
        let is_blocked = if awaits_peer {
            self.obstacle.borrow().is_some()
        } else {
            self.when_unattended == WhenUnattended::Wait
        };
        // The other session's answer may have come since the first look.
        is_blocked
            && self.session.status().await.is_ok_and(|status| status == SessionStatus::Waiting)
    }

    /// Notes the [`Leftovers`], and closes the session.
    pub async fn close(self) {
        if let Ok(schedules) = self.session.schedules().await {
            let approvals = self.session.approvals().await.unwrap_or_default();
            let deferred_calls = approvals.iter().filter(|open| open.background).count();
            self.leftovers.set(Leftovers { schedules, deferred_calls });
        }
        self.session.close().await;
    }
}

impl Leftovers {
    /// Says what becomes of them. `key` is the session's name or id, if it is stored.
    pub fn describe(&self, key: Option<&str>) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(next) = self.schedules.first() {
            let schedules = counted(self.schedules.len(), "schedule");
            lines.push(match key {
                Some(key) => format!(
                    "The store keeps {schedules}, and the next is due {}. Schedules fire while \
                     `haltable chat --session {key}` runs, and `haltable resume --session {key}` \
                     fires those that are overdue.",
                    time_until(next.due)
                ),
                None => format!(
                    "Lost: {schedules}, because the session is not stored. Pass --session NAME to \
                     keep schedules."
                ),
            });
        }
        if self.deferred_calls > 0 {
            let requests = counted(self.deferred_calls, "request");
            lines.push(match key {
                Some(key) => format!(
                    "The store keeps {requests} for approval. `haltable resume --session {key}` \
                     asks again."
                ),
                None => {
                    format!("Lost: {requests} for approval, because the session is not stored.")
                }
            });
        }
        lines
    }
}

/// Says what becomes of the envelopes that have not reached the session with this name.
pub fn describe_unreached(name: &str) -> String {
    format!(
        "A message, an answer or a cancel has not reached the session `{name}`. The store keeps it, \
         and it is delivered when that session is next opened."
    )
}

/// Lists a session's open calls, with those of its sub-agents. A closed session has none.
pub async fn all_open_calls(session: &Session) -> Vec<OpenCall> {
    flatten(session.open_calls().await.unwrap_or_default())
}

/// Turns trees of calls into one list.
pub fn flatten(trees: Vec<OpenCall>) -> Vec<OpenCall> {
    let mut calls = Vec::new();
    for mut call in trees {
        let below = std::mem::take(&mut call.calls);
        calls.push(call);
        calls.extend(flatten(below));
    }
    calls
}
