//! `haltable run`, `chat` and `resume`, which run a session in this process.

use std::{cell::Cell, time::SystemTime};

use haltable::Command;

use crate::{
    cli::{AgentArgs, SessionArgs},
    exit::{CliError, Exit},
    session::{
        open::{OpenSession, Purpose},
        peers::Peers,
    },
    stdio::{console::Console, escape::one_line, signals::Signals},
    ui::{
        closing::describe_unreached,
        context::{Ending, Mode, UiContext},
        json,
        terminal::{ChatEnd, Terminal},
    },
};

/// Opens the session, and shows the run that `command` starts. With no command, it holds a chat,
/// which goes on in a fork whenever the user rewinds.
pub async fn run_session(
    args: &AgentArgs,
    which: &SessionArgs,
    purpose: Purpose,
    command: Option<Command>,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let mut end = open_and_show(args, which, purpose, command, "", console, signals).await?;
    loop {
        let rewind = match end {
            ChatEnd::Exit(exit) => return Ok(exit),
            ChatEnd::Rewind(rewind) => rewind,
        };
        let fork = SessionArgs { session: Some(rewind.fork.to_string()), ..which.clone() };
        let draft = &rewind.prompt;
        end = open_and_show(args, &fork, Purpose::Chat, None, draft, console, signals).await?;
    }
}

/// Works on one session, and closes it. A chat's first prompt starts out as `draft`.
async fn open_and_show(
    args: &AgentArgs,
    which: &SessionArgs,
    purpose: Purpose,
    command: Option<Command>,
    draft: &str,
    console: &Console,
    signals: &Signals,
) -> Result<ChatEnd, CliError> {
    let open = match signals.unless_raised(OpenSession::open(args, which, purpose)).await {
        Ok(open) => open?,
        Err(exit) => return Ok(ChatEnd::Exit(exit)),
    };
    let OpenSession { session, runtime, .. } = &open;
    let mut peers = Peers::new(runtime, session, which.store.as_deref(), purpose == Purpose::Run);
    let leftovers = Cell::default();
    let context = UiContext {
        session,
        runtime,
        console,
        signals,
        mode: if command.is_some() { Mode::Run } else { Mode::Chat },
        when_unattended: open.when_unattended,
        obstacle: &peers.obstacle(),
        leftovers: &leftovers,
    };

    let show = async {
        match command {
            Some(command) => send_and_show(context, command, args).await.map(ChatEnd::Exit),
            None if args.json => {
                let events = session.subscribe();
                runtime.resume_wakeups();
                json::serve(context, events, None).await;
                Ok(ChatEnd::Exit(signals.current().unwrap_or(Exit::Success)))
            }
            None => Terminal::new(context).chat(draft).await,
        }
    };
    let end = tokio::select! {
        end = show => end,
        never = peers.serve() => match never {},
    };

    peers.close(signals).await;
    let mut lines = leftovers.take().describe(open.key.as_deref());
    // Closing gives the session's last envelopes their time to arrive.
    session.close().await;
    let unreached = runtime.unreached_sessions(session.id()).await.unwrap_or_default();
    lines.extend(unreached.iter().map(|name| describe_unreached(name)));
    if let (Ok(ChatEnd::Rewind(rewind)), Some(key)) = (&end, &open.key) {
        lines.push(format!("The chat goes on in the fork {}.", rewind.fork));
        lines.push(format!(
            "`haltable chat --session {key}` has all that came after, in the same store."
        ));
    }
    for line in lines {
        let _ = signals.run_or_abandon(console.err(one_line(&line) + "\n"), async {}).await;
    }
    open.close().await;
    end
}

/// Sends a command that starts a run, and shows that run to its end. After the command `resume`, it
/// also shows the runs that are overdue.
pub async fn send_and_show(
    context: UiContext<'_>,
    command: Command,
    args: &AgentArgs,
) -> Result<Exit, CliError> {
    let mut events = context.session.subscribe();
    let is_resume = matches!(command, Command::Resume { .. });
    let run = context.session.send(command).await?;
    if run.is_none() && !has_pending_work(context).await? {
        context.close().await;
        context.console.err("There is nothing to resume.\n".into()).await;
        return Ok(Exit::Success);
    }
    if is_resume {
        context.runtime.resume_wakeups();
    }

    let ending = if args.json {
        json::serve(context, events, run).await
    } else {
        Terminal::new(context).show(&mut events, run).await?
    };
    Ok(match ending {
        Ending::Finished(status) => Exit::for_run(status, context.signals.current()),
        Ending::NoOutcome if run.is_none() => context.signals.current().unwrap_or(Exit::Success),
        Ending::NoOutcome => Exit::Failed,
        Ending::Abandoned(exit) => exit,
    })
}

/// Whether a stored session with no run to resume is due to wake, or has a call in the background.
async fn has_pending_work(context: UiContext<'_>) -> Result<bool, CliError> {
    let info = context.runtime.find(&context.session.id().to_string()).await?;
    let is_due = info.and_then(|info| info.wakes).is_some_and(|time| time <= SystemTime::now());
    Ok(is_due || !context.session.open_calls().await?.is_empty())
}
