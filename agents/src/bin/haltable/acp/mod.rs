//! `haltable acp`, through which an editor holds chats in the Agent Client Protocol, version 1.
//!
//! The `server` routes the editor's messages. Each open session is a `conversation`, which turns
//! prompts into runs, and has a `relay`, which turns the session's events into updates and requests.
//! All of them are futures of one task.

mod answer_text;
mod calls;
mod commands;
mod connection;
mod content;
mod conversation;
mod diffs;
mod forms;
mod mcp;
mod prompt;
mod relay;
mod requests;
mod server;
mod stored;
mod updates;

use crate::{
    cli::{AgentArgs, SessionArgs},
    exit::{CliError, Exit},
    stdio::{console::Console, signals::Signals},
};
use connection::Connection;
use server::Server;

/// Serves an editor until it goes or a signal arrives, and then stops the work of all its sessions.
pub async fn serve(
    args: &AgentArgs,
    which: &SessionArgs,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    if which.session.is_some() || args.json {
        return Err(CliError::usage(
            "the editor chooses the sessions and has its own protocol; leave out --session and --json",
        ));
    }

    let (connection, writer) = Connection::open(console, signals);
    let exit = Server::new(args, which, connection).run(signals).await;
    let _ = signals.run_or_abandon(writer, async {}).await;
    Ok(exit)
}
