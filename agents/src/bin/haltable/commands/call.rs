//! `haltable call`, which calls one tool with no model.

use std::cell::Cell;

use haltable::{
    CallStatus, Command, EventKind, Runtime,
    model::{Part, Reply, ScriptedModel, ToolCall},
};
use haltable_agents::team::Team;
use tokio::sync::watch;

use crate::{
    cli::AgentArgs,
    commands::run::send_and_show,
    exit::{CliError, Exit},
    session::setup::{
        check_confinement, refuse_model_budgets, refuse_session_tools, with_approval,
        with_protection,
    },
    stdio::{console::Console, escape::one_line, signals::Signals},
    ui::{
        context::{Mode, UiContext, WhenUnattended},
        edits::Edits,
        json,
    },
};

/// Makes the call in a run with a scripted model, so that rules and approval work as in any other.
pub async fn run(
    team: &Team,
    args: &AgentArgs,
    tool: &str,
    arguments: &str,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    refuse_model_budgets(args)?;
    let tool = team.tool(tool)?;
    refuse_session_tools(&[tool.name()], "call")?;
    if tool.name() == "eval_tool" {
        check_confinement(team).await?;
    }
    let call = Reply::new().with_part(Part::Call(ToolCall::parse(tool.name(), arguments)));
    let model = ScriptedModel::new([call.into(), Reply::new().into()]);
    let when_unattended = WhenUnattended::Deny;
    let builder = with_protection(team.builder_with_only(vec![tool], model)?, args, None);
    let agent = with_approval(builder, args, when_unattended).build()?;

    let runtime = Runtime::new();
    let session = runtime.spawn(&agent);
    let mut events = session.subscribe();
    let context = UiContext {
        session: &session,
        runtime: &runtime,
        console,
        signals,
        root: team.lead().settings.tools.root(),
        edits: &Edits::default(),
        mode: Mode::Call,
        when_unattended,
        obstacle: &watch::channel(None).1,
        leftovers: &Cell::default(),
    };
    send_and_show(context, Command::prompt("Call the tool."), args).await?;
    session.close().await;

    let mut exit = Exit::Failed;
    while let Some(event) = events.next().await {
        match &event.kind {
            EventKind::CallFinished { result, .. } => {
                exit = if result.status == CallStatus::Ok { Exit::Success } else { Exit::Failed };
                let _ = signals.run_or_abandon(json::print(console, &event), async {}).await;
            }
            EventKind::Warning { message, .. } => console.err(one_line(message) + "\n").await,
            _ => {}
        }
    }
    Ok(exit)
}
