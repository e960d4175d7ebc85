//! `haltable sessions list`, which prints one line for each session.

use std::collections::HashSet;

use haltable::{RunStatus, Runtime, SessionStatus, store::SessionInfo};
use haltable_agents::__private::{ListQuery, ListStatus, Listed, has_words};
use serde_json::json;

use crate::{
    cli::ListArgs,
    commands::OutputFormat,
    exit::CliError,
    session::saved::{SavedSettings, agent_of},
    stdio::{console::Console, escape::one_line},
    ui::wording::{self, age, key_of},
};

const DEFAULT_LIMIT: usize = 50;
const TITLE_CHARS: usize = 50;

pub(super) async fn run(
    runtime: &Runtime,
    args: &ListArgs,
    format: OutputFormat,
    console: &Console,
) -> Result<(), CliError> {
    let sessions = find(runtime, args).await?;
    let width = |column: fn(&SessionInfo) -> String| {
        sessions.iter().map(|it| column(&it.info).chars().count()).max().unwrap_or_default()
    };
    // The column of wake-ups is left out if no session has one.
    let (key_width, wakeup_width) = (width(key_of), width(wakeup_of));

    for session in &sessions {
        let Listed { info, summary } = session;
        // Only the journals of the sessions that are printed are read, to check them.
        let is_damaged = runtime.snapshot(info.id).await.is_err();
        let status =
            if is_damaged { "damaged" } else { wording::status(status_with_failure(session)) };
        let root = SavedSettings::read(&info.metadata).unwrap_or_default().root.unwrap_or_default();
        let title = one_line(title_of(session).unwrap_or_default());
        let title: String = title.chars().take(TITLE_CHARS).collect();

        let line = match format {
            OutputFormat::Json => json!({
                "id": info.id,
                "name": info.name,
                "agent": agent_of(info),
                "status": status,
                "failure": summary.failure,
                "background_calls": summary.background_calls.len(),
                "updated": wording::millis(info.updated) / 1000,
                "wakes": info.wakes.map(|time| wording::millis(time) / 1000),
                "root": root,
                "title": title,
            })
            .to_string(),
            OutputFormat::Text => format!(
                "{:<key_width$}  {:<10}  {:>8}  {:<wakeup_width$}{}  {title}{}",
                key_of(info),
                if status == "unfinished" && summary.failure.is_some() { "failed" } else { status },
                age(info.updated),
                wakeup_of(info),
                one_line(&root.to_string_lossy()),
                notes_on(session),
            ),
        };
        console.out(line + "\n").await;
    }
    Ok(())
}

async fn find(runtime: &Runtime, args: &ListArgs) -> Result<Vec<Listed>, CliError> {
    let matches = |session: &Listed| {
        let fields = [session.info.name.as_deref(), title_of(session)];
        args.text.as_ref().is_none_or(|text| has_words(text, &fields))
            && (args.agent.is_none() || args.agent == agent_of(&session.info))
            && (args.status != Some(ListStatus::Idle)
                || status_with_failure(session) == SessionStatus::Idle)
    };
    let limit = args.limit.unwrap_or(DEFAULT_LIMIT);
    let mut query = ListQuery { status: args.status, order: args.order, ..ListQuery::default() };
    let (mut sessions, mut seen) = (Vec::new(), HashSet::new());
    loop {
        let page = query.page(runtime, limit - sessions.len(), matches).await?;
        // A session that was written to meanwhile can come a second time.
        sessions.extend(page.sessions.into_iter().filter(|session| seen.insert(session.info.id)));
        query.after = page.next;
        if query.after.is_none() || sessions.len() == limit {
            return Ok(sessions);
        }
    }
}

/// The store lists a session whose last run has failed as idle, but that run can be resumed.
fn status_with_failure(Listed { info, summary }: &Listed) -> SessionStatus {
    match info.status {
        SessionStatus::Idle if summary.failure.is_some() => SessionStatus::Interrupted,
        status => status,
    }
}

/// A service's session may have been given a title in place of its first prompt.
fn title_of(Listed { info, summary }: &Listed) -> Option<&str> {
    info.metadata["service"]["title"].as_str().or(summary.title.as_deref())
}

/// Returns the column for a session's next wake-up, with the gap after it.
fn wakeup_of(info: &SessionInfo) -> String {
    let column = |time| format!("wakes {}  ", wording::time_until(wording::millis(time)));
    info.wakes.map(column).unwrap_or_default()
}

/// Returns the end of a session's line, which tells of its background calls and its failure.
fn notes_on(Listed { summary, .. }: &Listed) -> String {
    let background = match summary.background_calls.len() {
        0 => String::new(),
        1 => "  [1 background call]".into(),
        count => format!("  [{count} background calls]"),
    };
    let failure = summary.failure.as_ref().map(|failure| {
        let what = if failure.status == RunStatus::Limit { "limit" } else { "error" };
        format!("  [{what}: {}]", one_line(&failure.reason))
    });
    background + &failure.unwrap_or_default()
}
