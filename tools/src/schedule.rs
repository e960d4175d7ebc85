//! `schedule_tool`: lets the model wake its own session later.

use haltable::{
    BuildError, DynTool, ExecuteContext, NewSchedule, Schedule, ToolError,
    tool::{IntoTool, Nature, Output},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::operation_log::OperationLog;

/// How much of each schedule's text a listing shows the model.
const LISTED_CHARACTERS: usize = 200;

/// Creates, lists and cancels the session's schedules. It needs no approval.
///
/// ```
/// use haltable::{Agent, model::{ScriptedModel, Turn}};
/// use haltable_tools::schedule::ScheduleTool;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let create = serde_json::json!({"action": "create", "text": "Follow up.", "after": 3600});
/// let model = ScriptedModel::new([Turn::call("schedule_tool", create), Turn::text("I will.")]);
/// let session = Agent::builder(model).tool(ScheduleTool::new()).build()?.spawn();
///
/// session.run("Follow up in an hour.").await?;
/// assert_eq!(session.schedules().await?[0].text, "Follow up.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScheduleTool;

impl ScheduleTool {
    /// Creates the tool.
    pub fn new() -> Self {
        Self
    }
}

impl IntoTool for ScheduleTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        DynTool::builder(call)
            .name("schedule_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .validate(Args::validate)
            .nature(Args::nature)
            .build()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    List,
    Cancel,
}

/// Wakes you later with a text, for a reminder, a follow-up or a repeated task. To create a
/// schedule, give `text` and one of `after`, `at` and `cron`, and then end your turn. `list` also
/// tells you the current time.
#[derive(Deserialize, JsonSchema)]
struct Args {
    action: Action,
    /// What you are told when you wake. Say what to do then.
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    text: Option<String>,
    /// Once, in this many seconds. An hour is 3600, and a day is 86400.
    #[schemars(range(min = 1))]
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    after: Option<u64>,
    /// Once, at a time such as 2031-03-01T09:00:00+01:00. Use `list` first to learn the date.
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    at: Option<String>,
    /// Repeatedly: minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    cron: Option<String>,
    /// The time zone of `cron`, such as Europe/Oslo. UTC by default.
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    zone: Option<String>,
    /// Call it off if the user writes first.
    #[schemars(extend("x-haltable-actions" = [Action::Create]))]
    unless_prompted: Option<bool>,
    /// The schedule to cancel.
    #[schemars(extend("x-haltable-actions" = [Action::Cancel]))]
    id: Option<String>,
}

impl Args {
    fn validate(&self) -> Result<(), ToolError> {
        let timings =
            [self.after.is_some(), given(&self.at).is_some(), given(&self.cron).is_some()];
        let problem = match self.action {
            Action::Create if given(&self.text).is_none() => {
                r#"The action "create" needs `text`, which says what to do when you wake."#
            }
            Action::Create if timings.iter().filter(|is_given| **is_given).count() != 1 => {
                r#"The action "create" needs exactly one of `after`, `at` and `cron`."#
            }
            Action::Cancel if given(&self.id).is_none() => {
                r#"The action "cancel" needs `id`. Use "list" to find it."#
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }

    fn nature(&self) -> Nature {
        match self.action {
            // The schedule's id comes from the call's, so a repeat replaces the first schedule.
            Action::Create => Nature::default().repeatable(),
            Action::List => Nature::reads().repeatable(),
            Action::Cancel => Nature::default(),
        }
    }

    fn new_schedule(&self) -> NewSchedule {
        let mut schedule = NewSchedule::default();
        schedule.text = self.text.clone().unwrap_or_default();
        schedule.after = self.after;
        schedule.at = given(&self.at);
        schedule.cron = given(&self.cron);
        schedule.zone = given(&self.zone);
        schedule.unless_prompted = self.unless_prompted == Some(true);
        schedule
    }
}

/// Leaves out an empty text, which models send for a parameter that they do not mean.
fn given(argument: &Option<String>) -> Option<String> {
    argument.clone().filter(|text| !text.trim().is_empty())
}

async fn call(args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
    let log = OperationLog::start("schedule_tool", args.action, &cx);
    log.finish(match args.action {
        Action::Create => create(args.new_schedule(), &cx).await,
        Action::List => list(&now(&cx), &cx).await,
        Action::Cancel => {
            cx.unschedule(args.id.unwrap_or_default()).await?;
            list("The schedule is cancelled.", &cx).await
        }
    })
}

async fn create(schedule: NewSchedule, cx: &ExecuteContext) -> Result<Output, ToolError> {
    let Schedule { id, due, .. } = cx.schedule(schedule).await?;
    let text = format!("{} The schedule {id:?} will wake you on {}.", now(cx), due_time(due));
    Ok(Output::new(json!({"id": id, "due": due})).text(text))
}

async fn list(opening: &str, cx: &ExecuteContext) -> Result<Output, ToolError> {
    let schedules = cx.schedules().await?;
    let heading = if schedules.is_empty() { "There are no schedules." } else { "The schedules:" };
    let mut lines = vec![format!("{opening} {heading}")];
    lines.extend(schedules.iter().map(describe));
    Ok(Output::new(json!({"schedules": schedules})).text(lines.join("\n")))
}

fn describe(schedule: &Schedule) -> String {
    let mut line = format!("- {:?} is due on {}", schedule.id, due_time(schedule.due));
    if let Some(cron) = &schedule.cron {
        let zone = schedule.zone.as_deref().unwrap_or("UTC");
        line += &format!(", and repeats by {cron:?} in {zone}");
    }
    if schedule.unless_prompted {
        line += ", unless the user writes first";
    }
    if schedule.by_host {
        line += " (the host set it, so you cannot cancel it)";
    }

    let mut text: String = schedule.text.chars().take(LISTED_CHARACTERS).collect();
    if text.len() < schedule.text.len() {
        text.push('…');
    }
    format!("{line}: {text:?}")
}

fn now(cx: &ExecuteContext) -> String {
    format!("It is now {}.", format_time(cx.now().try_into().unwrap_or_default()))
}

fn due_time(millis: u64) -> String {
    format_time(Timestamp::from_millisecond(millis.cast_signed()).unwrap_or(Timestamp::MAX))
}

/// Formats a time as RFC 3339, after its weekday, which models work out badly.
fn format_time(time: Timestamp) -> String {
    time.strftime("%A, %Y-%m-%dT%H:%M:%SZ").to_string()
}
