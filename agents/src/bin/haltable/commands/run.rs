//! `haltable run` and `resume`, which run a session in this process.

use std::{cell::Cell, time::SystemTime};

use haltable::{Command, Image};

use crate::{
    cli::{AgentArgs, SessionArgs},
    exit::{CliError, Exit},
    session::{
        open::{OpenSession, Purpose},
        peers::Peers,
    },
    stdio::{
        console::{Console, print_error},
        escape::one_line,
        piped::{PipedInput, UNREAD_NOTE, has_waiting_data},
        signals::Signals,
    },
    ui::{
        closing::describe_unreached,
        context::{Ending, Mode, UiContext},
        json,
        terminal::Terminal,
    },
};

/// Answers one prompt, with the `input` if there is any. Otherwise it leaves standard input unread, for
/// instance for the shell's loop that the command is in, and says so if data waits there.
pub async fn run_prompt(
    args: &AgentArgs,
    which: &SessionArgs,
    mut prompt: String,
    images: Vec<Image>,
    input: Option<PipedInput>,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    // With `--json`, standard input has the commands.
    let mut owes_note = input.is_none() && !args.json;
    let mut note_unread_data = || {
        if owes_note && has_waiting_data() {
            owes_note = false;
            print_error(UNREAD_NOTE);
        }
    };
    if let Some(input) = input {
        let own = Some(prompt.as_str()).filter(|prompt| *prompt != "-");
        match signals.unless_raised(input.append_to(own)).await {
            Ok(whole) => prompt = whole?,
            Err(exit) => return Ok(exit),
        }
    }

    note_unread_data();
    let command = Command::prompt_with(prompt, images);
    let exit = run_session(args, which, Purpose::Run, command, console, signals).await;
    // A slow program before the pipe may have written only by now.
    if signals.current().is_none() {
        console.flush().await?;
        note_unread_data();
    }
    exit
}

/// Opens the session, shows the run that `command` starts, and closes the session.
pub async fn run_session(
    args: &AgentArgs,
    which: &SessionArgs,
    purpose: Purpose,
    command: Command,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let open = match signals.unless_raised(OpenSession::open(args, which, purpose)).await {
        Ok(open) => open?,
        Err(exit) => return Ok(exit),
    };
    let show = async |context: UiContext<'_>| send_and_show(context, command, args).await;
    let exit = with_interface(&open, which, purpose, Mode::Run, console, signals, show).await;
    open.close().await;
    exit
}

/// Runs an interface on a session, beside the sessions whose answers that waits for. It then says
/// what the session leaves behind.
pub async fn with_interface<T>(
    open: &OpenSession,
    which: &SessionArgs,
    purpose: Purpose,
    mode: Mode,
    console: &Console,
    signals: &Signals,
    interface: impl AsyncFnOnce(UiContext<'_>) -> T,
) -> T {
    let OpenSession { session, runtime, root, edits, .. } = open;
    let mut peers = Peers::new(runtime, session, which.store.as_deref(), purpose == Purpose::Run);
    let leftovers = Cell::default();
    let context = UiContext {
        session,
        runtime,
        console,
        signals,
        root,
        edits,
        mode,
        when_unattended: open.when_unattended,
        obstacle: &peers.obstacle(),
        leftovers: &leftovers,
    };
    let end = tokio::select! {
        end = Box::pin(interface(context)) => end,
        never = peers.serve() => match never {},
    };

    peers.close(signals).await;
    let mut lines = leftovers.take().describe(open.key.as_deref());
    // Closing gives the session's last envelopes their time to arrive.
    session.close().await;
    let unreached = runtime.unreached_sessions(session.id()).await.unwrap_or_default();
    lines.extend(unreached.iter().map(|name| describe_unreached(name)));
    for line in lines {
        let _ = signals.run_or_abandon(console.err(one_line(&line) + "\n"), async {}).await;
    }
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
        Terminal::open(context, None).await.show(&mut events, run).await?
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
