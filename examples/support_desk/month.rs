//! Runs the desk through March 2031. Each day is a process of its own, which is killed as soon as
//! the desk has acknowledged that day's input.

use std::io::{BufRead, BufReader, stdin};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use haltable::model::{Message, Role, ScriptedModel, Turn};
use haltable::store::{Filter, SessionInfo, SqliteStore};
use haltable::{Clock, Sender, SessionId, SessionStatus};
use serde_json::json;

use crate::desk::Desk;
use crate::shop::Shop;
use crate::steps::Result;

const DAY: u64 = 24 * 3600;
/// Noon on the last day of February 2031, in seconds since 1970.
const EVE: u64 = 1_930_046_400;

pub async fn run() -> Result {
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("desk.db");
    let desk = open_desk(&store, clock_on(0))?;
    let ticket = desk.open_ticket("ann", "English").await?;
    let stock = desk.add_stock_agent("ann").await?;
    desk.runtime.shutdown().await;

    for day in 1..=31 {
        run_and_kill(&store, ticket, day)?;
    }

    let replies = replies_in(&desk, ticket).await?;
    assert_eq!(
        replies,
        [
            "A manager has to approve the replacement.",
            "Your new router is on its way.",
            "Your parcel has arrived.",
            "Does the new router work?",
            "I am glad to hear it.",
        ]
    );
    let stock_replies = replies_in(&desk, stock).await?;
    let counts = stock_replies.iter().filter(|reply| *reply == "I have counted.").count();
    assert_eq!((counts, stock_replies.len()), (5, 6));

    println!("In March, Ann was told:\n  {}", replies.join("\n  "));
    println!("The desk was killed 31 times, and counted its stock on {counts} Mondays.");
    Ok(())
}

/// Catches up on what is left or due, takes the day's input, and then waits to be killed.
pub async fn work_one_day(store: &str, ticket: SessionId, day: u64) -> Result {
    let clock = clock_on(day);
    let desk = open_desk(store.as_ref(), clock.clone())?;
    desk.start()?;
    catch_up(&desk, &clock).await?;

    match day {
        1 => _ = desk.receive("ann", ticket, "message-1", "My router is broken.").await?,
        3 => desk.answer("ann", ticket, "white").await?,
        6 => {
            let call = desk.approvals(ticket).await?[0].call.id;
            desk.approve(Sender::new("mia").role("manager"), ticket, call).await?;
        }
        // The parcel service repeats its webhook.
        10 | 11 => desk.parcel_delivered(ticket, "webhook-1", json!({"order": 1001})).await?,
        18 => _ = desk.receive("ann", ticket, "message-2", "Yes, it works.").await?,
        _ => {}
    }

    println!("acknowledged");
    // The input closes if the month's process ends without killing this one.
    stdin().read_line(&mut String::new())?;
    Ok(())
}

fn run_and_kill(store: &Path, ticket: SessionId, day: u64) -> Result {
    let mut process = Command::new(std::env::current_exe()?)
        .arg(store)
        .args([ticket.to_string(), day.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = process.stdout.take().ok_or("the process has no output")?;
    let line = BufReader::new(output).lines().next().transpose()?;
    process.kill()?;
    process.wait()?;
    assert_eq!(line.as_deref(), Some("acknowledged"), "day {day} has failed");
    Ok(())
}

/// Waits until no session is at work or due.
async fn catch_up(desk: &Desk, clock: &Clock) -> Result {
    let has_work = |session: &SessionInfo| {
        session.status == SessionStatus::Running
            || session.wakes.is_some_and(|time| time <= clock.now())
    };
    while desk.runtime.list(&Filter::new(), 100).await?.iter().any(has_work) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn clock_on(day: u64) -> Clock {
    Clock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(EVE + day * DAY))
}

fn open_desk(store: &Path, clock: Clock) -> Result<Desk> {
    Ok(Desk::new(SqliteStore::open(store)?, model(), Shop::sample()).with_clock(clock))
}

async fn replies_in(desk: &Desk, session: SessionId) -> Result<Vec<String>> {
    let transcript = desk.runtime.snapshot(session).await?.transcript();
    let is_reply =
        |message: &&Message| message.role() == Role::Assistant && message.calls().next().is_none();
    Ok(transcript.iter().filter(is_reply).map(Message::text).collect())
}

/// Plays both agents. It goes by the conversation alone, because it remembers nothing after a kill.
fn model() -> ScriptedModel {
    let remind = |days: u64, text: &str| {
        let reminder =
            json!({"action": "create", "after": days * DAY, "text": text, "unless_prompted": true});
        Turn::call("schedule_tool", reminder)
    };

    ScriptedModel::by_prompt([
        (
            "is broken",
            vec![
                Turn::call(
                    "message_tool",
                    json!({"action": "send", "to": "stock", "text": "Any X1 left?", "wait": true}),
                ),
                Turn::call(
                    "ask_tool",
                    json!({"question": "Which colour?", "choices": ["black", "white"]}),
                ),
                Turn::call("replace_order", json!({"order": 1001, "colour": "white"})),
                Turn::text("A manager has to approve the replacement."),
            ],
        ),
        ("Any X1 left?", vec![Turn::text("Yes, in black and in white.")]),
        ("has left the warehouse", vec![Turn::text("Your new router is on its way.")]),
        ("parcel_delivered", vec![remind(3, "Follow up."), Turn::text("Your parcel has arrived.")]),
        ("Follow up.", vec![remind(7, "Ask again."), Turn::text("Does the new router work?")]),
        ("it works", vec![Turn::text("I am glad to hear it.")]),
        ("Count the stock.", vec![Turn::text("I have counted.")]),
    ])
}
