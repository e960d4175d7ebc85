//! Schedules: when they fire, what withdraws them, and what is refused.

use std::time::Duration;

use haltable::{
    CallStatus, Command, DynTool, ExecuteContext, NewSchedule, SubAgent, ToolError,
    tool::{Arguments, Nature},
};
use serde_json::json;
use tokio::time::sleep;

use super::desk::*;
use crate::support::assert_has;

fn by_host(text: &str, after: Duration) -> Command {
    Command::schedule(NewSchedule::after(after, text))
}

#[tokio::test(start_paused = true)]
async fn a_schedule_fires_once_at_its_time_whatever_restarts() {
    let mut desk = Desk::new(clerk());
    desk.prompt("desk", [remind("Chase 5521.", 3 * DAY)]).await;
    let due = desk.runtime.find("desk").await.unwrap().unwrap().wakes.unwrap();
    desk.restart(3 * DAY - MINUTE).await;
    assert_eq!(desk.causes("desk").await, ["prompt"]);

    sleep(MINUTE).await;
    let times = desk.fields("desk", "schedule_fired", "time").await;
    assert_eq!(times, [due.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64]);
    desk.restart(DAY).await;
    assert_eq!(desk.causes("desk").await, ["prompt", "schedule"]);
    let heard = &desk.heard("desk").await[1];
    assert_has(
        heard,
        "which you set, and not the user speaking. It is 2035-01-04T00:00:00Z.]\nChase",
    );
    assert_eq!(desk.runtime.find("desk").await.unwrap().unwrap().wakes, None);
}

#[tokio::test(start_paused = true)]
async fn a_missed_cron_line_fires_once_and_late() {
    let mut desk = Desk::new(clerk());
    let digest = NewSchedule::cron("0 9 * * *", "Digest.").zone("Europe/Oslo").id("digest");
    desk.send("desk", Command::schedule(digest.clone())).await;
    desk.restart(5 * DAY).await;
    let heard = desk.heard("desk").await;
    assert_eq!(heard.len(), 1);
    assert_has(&heard[0], "it was due at 2035-01-01T08:00:00Z");

    // Declaring it again, as a host does at each start, does not skip a time that is due.
    desk.runtime.pause_wakeups();
    desk.pass(DAY).await;
    desk.send("desk", Command::schedule(digest)).await;
    assert_eq!(desk.causes("desk").await, ["schedule"]);
    desk.runtime.resume_wakeups();
    settle().await;
    assert_eq!(desk.causes("desk").await, ["schedule"; 2]);
}

#[tokio::test(start_paused = true)]
async fn what_is_due_during_a_run_waits_for_its_end_and_fires_once() {
    let desk = Desk::new(clerk());
    desk.send("desk", Command::schedule(NewSchedule::cron("* * * * *", "Tick."))).await;
    desk.prompt("desk", [work("long", 310)]).await;
    sleep(5 * MINUTE).await;
    assert_eq!(desk.causes("desk").await, ["prompt"]);
    sleep(MINUTE / 2).await;
    assert_eq!(desk.causes("desk").await, ["prompt", "schedule"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_prompt_calls_off_a_reminder() {
    let desk = Desk::new(clerk());
    let nudge = json!(["schedule", {"text": "Nudge.", "after": 3600, "unless_prompted": true}]);
    desk.prompt("desk", [nudge.clone(), remind("Stays.", DAY)]).await;
    desk.send("desk", Command::event("mail", json!(1))).await;
    assert_eq!(desk.schedules("desk").await, ["Nudge.", "Stays."]);

    desk.prompt("desk", []).await;
    assert_eq!(desk.schedules("desk").await, ["Stays."]);
    assert_eq!(desk.fields("desk", "unscheduled", "reason").await, ["prompted"]);

    desk.prompt("desk", [nudge]).await;
    desk.pass(HOUR).await;
    assert_eq!(desk.fields("desk", "schedule_fired", "text").await, ["Nudge."]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_withdraws_its_runs_schedules_and_a_halt_all_of_the_models() {
    let desk = Desk::new(clerk());
    desk.send("desk", by_host("Host's.", 3 * HOUR)).await;
    desk.prompt("desk", [remind("Earlier.", HOUR)]).await;
    desk.prompt("desk", [remind("Cancelled.", HOUR), work("long", 99)]).await;
    desk.send("desk", Command::cancel()).await;
    assert_eq!(desk.schedules("desk").await, ["Earlier.", "Host's."]);

    desk.prompt("desk", [remind("Halted.", HOUR), halt_after(0)]).await;
    let withdrawn = desk.fields("desk", "run_finished", "withdrawn").await;
    let texts = withdrawn.iter().map(|list| list.as_array().unwrap().iter().map(|it| &it["text"]));
    let texts: Vec<Vec<_>> = texts.map(Iterator::collect).collect();
    assert_eq!(json!(texts), json!([[], ["Cancelled."], ["Earlier.", "Halted."]]));

    desk.pass(DAY).await;
    assert_eq!(desk.fields("desk", "schedule_fired", "text").await, ["Host's."]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_meets_a_limit_or_fails_keeps_its_schedules() {
    let desk = Desk::new(clerk().max_time(MINUTE));
    desk.prompt("slow", [remind("Stays.", HOUR), work("long", 99)]).await;
    desk.prompt("failing", [remind("Stays.", HOUR), work("short", 5)]).await;
    desk.send("failing", Command::steer(BREAK)).await;
    sleep(MINUTE).await;
    desk.pass(HOUR).await;
    assert_eq!(desk.endings("slow").await, ["limit", "completed"]);
    assert_eq!(desk.endings("failing").await[0], "failed");
    assert_eq!(desk.causes("failing").await, ["prompt", "schedule"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_a_sub_agent_withdraws_only_what_that_has_set_up() {
    let desk =
        Desk::new(clerk().sub_agent(SubAgent::new("aide", "Helps.", clerk().build().unwrap())));
    let delegate = |calls: Vec<_>| json!(["aide", {"task": order(calls)}]);
    let finished = delegate(vec![remind("Finished.", HOUR)]);
    let stopped = delegate(vec![remind("Stopped.", HOUR), work("long", 99)]);
    desk.prompt("desk", [remind("Own.", MINUTE), finished, stopped]).await;
    assert_eq!(desk.schedules("desk").await.len(), 3);

    desk.send("desk", Command::cancel_call(desk.open_call("desk").await)).await;
    assert_eq!(desk.endings("desk").await, ["completed"]);
    assert_eq!(desk.schedules("desk").await, ["Own.", "Finished."]);
}

#[tokio::test(start_paused = true)]
async fn the_host_can_end_any_schedule_and_a_tool_none_of_the_hosts() {
    let desk = Desk::new(clerk());
    desk.send("desk", Command::schedule(NewSchedule::after(HOUR, "Host's.").id("host"))).await;
    let named = |id| json!(["schedule", {"id": id, "text": "Mine.", "after": 60}]);
    for attempt in [named("host"), json!(["unschedule", {"name": "host"}])] {
        desk.prompt("desk", [attempt]).await;
        desk.assert_result("desk", CallStatus::Error, "only the host can change it").await;
    }

    desk.prompt("desk", [named("a"), named("b"), json!(["unschedule", {"name": "a"}])]).await;
    desk.send("desk", Command::unschedule("b")).await;
    assert_eq!(desk.schedules("desk").await, ["Host's."]);
    assert_has(&desk.refusal("desk", Command::unschedule("b")).await, "no schedule `b`");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_repeated_after_a_crash_sets_up_nothing_twice() {
    let plan = DynTool::declare("plan", async |_: Arguments, cx: ExecuteContext| {
        let mut schedule = NewSchedule::after(HOUR, "Once.");
        (schedule.after, schedule.at) = (None, Some("2035-01-01T01:00:00Z".into()));
        cx.schedule(schedule).await?;
        cx.send_message("peer", "Once.").await?;
        cx.or_cancelled(sleep(MINUTE)).await?;
        Ok::<_, ToolError>(cx.now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs())
    });
    let mut desk = Desk::new(clerk().tool(plan.nature(|_| Nature::reads().repeatable())));
    desk.create(&["peer"]).await;
    desk.prompt("desk", [json!(["plan", {}])]).await;
    desk.restart(DAY).await;
    sleep(MINUTE).await;

    // The tool's own time is that of the desk's clock, on the second day.
    desk.assert_result("desk", CallStatus::Ok, "20513088").await;
    assert_eq!(desk.causes("desk").await, ["prompt", "schedule"]);
    assert_eq!(desk.causes("peer").await, ["message"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_schedule_gets_an_error_that_names_what_is_wrong() {
    let desk = Desk::new(clerk());
    for (mut fields, error) in [
        (json!({"cron": "61 * * * *"}), "`61 * * * *` cannot be read"),
        (json!({"cron": "* * * * * *"}), "it has 6 fields"),
        (json!({"cron": "@daily"}), "`@daily`"),
        (json!({"cron": "*/0 * * * *"}), "`*/0 * * * *` cannot be read"),
        (json!({"cron": "0 0 30 2 *"}), "`0 0 30 2 *` matches no date"),
        (json!({"cron": "é".repeat(600)}), "over 1024 bytes"),
        (json!({"cron": "0 9 * * *", "zone": "Europe/Olso"}), "no time zone `Europe/Olso`"),
        (json!({"cron": "0 9 * * *", "zone": "../UTC"}), "no time zone `../UTC`"),
        (json!({"at": "tomorrow"}), "`tomorrow` cannot be read"),
        (json!({"at": "2036-01-01T09:00:00"}), "write it with its offset"),
        (json!({"at": "2034-01-01T09:00:00Z"}), "`2034-01-01T09:00:00Z` is not ahead"),
        (json!({"at": "1900-01-01T09:00:00Z"}), "is not ahead"),
        (json!({"after": 0}), "`after` is 0"),
        (json!({"after": u64::MAX}), "before the year 9999"),
        (json!({}), "exactly one of"),
        (json!({"after": 1, "cron": "* * * * *"}), "exactly one of"),
        (json!({"after": 1, "id": "a\nb"}), "one line of 1 to 200 bytes"),
        (json!({"after": 1, "text": " "}), "empty"),
        (json!({"after": 1, "text": "x".repeat(65 * 1024)}), "over 64 KiB"),
    ] {
        fields.as_object_mut().unwrap().entry("text").or_insert("Go.".into());
        let command = Command::schedule(serde_json::from_value(fields).unwrap());
        assert_has(&desk.refusal("desk", command).await, error);
    }
    assert!(desk.schedules("desk").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_model_that_has_all_its_schedules_does_not_crowd_the_host_out() {
    let flood = DynTool::declare("flood", async |_: Arguments, cx: ExecuteContext| {
        for _ in 0..300 {
            cx.schedule(NewSchedule::after(DAY, "More.")).await?;
        }
        Ok::<_, ToolError>(())
    });
    let desk = Desk::new(clerk().tool(flood));
    desk.prompt("desk", [json!(["flood", {}])]).await;
    desk.assert_result("desk", CallStatus::Error, "256 such schedules").await;
    desk.send("desk", by_host("Host's.", HOUR)).await;
    assert_eq!(desk.schedules("desk").await.len(), 257);
}
