//! `haltable chat`, which goes on in another session whenever a slash command asks for that.

use std::mem;

use haltable::Command;

use crate::{
    cli::{AgentArgs, SessionArgs},
    commands::run::with_interface,
    exit::{CliError, Exit},
    session::{
        chat::ChatSession,
        open::{OpenSession, Purpose},
    },
    stdio::{
        console::{Console, print_error},
        escape::one_line,
        signals::Signals,
    },
    ui::{
        context::{Mode, UiContext},
        json,
        terminal::{ChatEnd, Opening, Switch, Terminal},
    },
};

pub async fn run(
    prompt: Option<String>,
    mut args: AgentArgs,
    mut which: SessionArgs,
    mut purpose: Purpose,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let mut opening = prompt.map(Opening::Prompt).unwrap_or_default();
    // Where the chat goes back to, if the session that it has been sent to cannot be opened.
    let mut way_back = None;
    loop {
        let open = match signals.unless_raised(OpenSession::open(&args, &which, purpose)).await {
            Ok(Ok(open)) => open,
            Ok(Err(error)) => {
                let Some(previous) = way_back.take() else { return Err(error) };
                print_error(&error.message);
                which = previous;
                continue;
            }
            Err(exit) => return Ok(exit),
        };
        let host = ChatSession::new(&open);
        let chat = async |context: UiContext<'_>| {
            let opening = mem::take(&mut opening);
            if args.json {
                relay(context, opening).await
            } else {
                Terminal::open(context, Some(&host)).await.chat(opening).await
            }
        };
        let end = with_interface(&open, &which, purpose, Mode::Chat, console, signals, chat).await;
        host.apply_to(&mut args);

        let info = open.info().await;
        let key = open.key.clone().filter(|_| !open.is_empty());
        open.close().await;
        let switch = match end? {
            ChatEnd::Exit(exit) => return Ok(exit),
            ChatEnd::Switch(switch) => switch,
        };

        // A new session keeps this one's rules and limits, and not only those of the options.
        let (name, metadata) = info?.map(|info| (info.name, info.metadata)).unwrap_or_default();
        let fresh = SessionArgs { metadata, ..which };
        let named = |session| SessionArgs { session, ..fresh.clone() };
        let mut note = String::new();
        which = match switch {
            Switch::New => named(None),
            Switch::Stored(other) => named(Some(other)),
            Switch::Fork { fork, prompt } => {
                note = format!("The chat goes on in the fork {fork}.\n");
                opening = Opening::Draft(prompt);
                named(Some(fork))
            }
        };
        note += &match name.as_deref().map(one_line) {
            _ if key.is_none() => String::new(),
            Some(name) => {
                format!("`/resume {name}` goes back to the conversation that you left.\n")
            }
            None => "/resume lists the conversation that you left.\n".into(),
        };
        let _ = signals.run_or_abandon(console.err(note), async {}).await;
        way_back = Some(named(key));
        purpose = Purpose::Chat;
    }
}

/// Holds the chat in JSON lines.
async fn relay(context: UiContext<'_>, opening: Opening) -> Result<ChatEnd, CliError> {
    let events = context.session.subscribe();
    let run = match opening {
        Opening::Prompt(text) => context.session.send(Command::prompt(text)).await?,
        _ => None,
    };
    context.runtime.resume_wakeups();
    json::serve(context, events, run).await;
    Ok(ChatEnd::Exit(context.signals.current().unwrap_or(Exit::Success)))
}
