//! Cron lines are due when Python's `cronsim` says, also across changes of daylight time.

use std::{
    process,
    time::{Duration, SystemTime},
};

use haltable::{Clock, Command, NewSchedule, Runtime};

use super::desk::clerk;
use crate::support::{fixtures::fixture, program::cached_python};

/// A zone, a time, and for each cron line when it is next due. Times are in seconds since 1970.
type Case = (String, u64, Vec<(String, Option<u64>)>);

#[tokio::test(start_paused = true)]
#[cfg_attr(not(service = "cronsim"), ignore = "needs cronsim")]
async fn each_line_is_due_when_cronsim_says() {
    let mut python = process::Command::new(cached_python("haltable-cronsim"));
    let output = python.arg(fixture("cron_cases.py")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases: Vec<Case> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(cases.len() > 100);

    let agent = clerk().build().unwrap();
    let mut differences = Vec::new();
    for (zone, now, lines) in cases {
        let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(now));
        let session = Runtime::new().clock(clock).spawn(&agent);
        for (line, expected) in lines {
            let schedule = NewSchedule::cron(&line, "Go.").zone(&zone).id("only");
            let due = match session.send(Command::schedule(schedule)).await {
                Ok(_) => Some(session.schedules().await.unwrap()[0].due / 1000),
                Err(_) => None,
            };
            if due != expected {
                differences.push(format!("`{line}` in {zone} at {now}: {due:?}, not {expected:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
