//! The `haltable` command: agents in a terminal, behind a pipe, or as a service.

#![forbid(unsafe_code)]

// Each module imports only from those above it.
mod exit;

mod cli;
mod files;
mod stdio;

mod ui;

mod session;

#[cfg(feature = "acp")]
mod acp;

mod commands;
#[cfg(any(feature = "otlp", feature = "service"))]
mod logging;

use std::{
    env,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{WaitOptions, wait};

use exit::{CliError, Exit};
use stdio::{
    console::{Console, print_error},
    job_control,
    piped::PipedInput,
    signals::Signals,
    tty,
};

/// How long a thread that is still reading stdin may delay the exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a forced exit waits for the processes that are being killed.
const REAP_TIMEOUT: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    protect_environment();
    let exit = cli::parse().and_then(run).unwrap_or_else(|error| {
        print_error(&error.message);
        error.exit
    });
    ExitCode::from(exit as u8)
}

/// Has the keys in the environment masked, even those of unused providers, and hides the
/// environment from the tools' processes.
fn protect_environment() {
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.ends_with("_API_KEY") || matches!(&*name, "HALTABLE_TOKEN" | "PGPASSWORD") {
            haltable::add_secret(&value.to_string_lossy());
        }
    }
    #[cfg(target_os = "linux")]
    haltable::__private::hide_environment();
}

fn run(command: cli::Command) -> Result<Exit, CliError> {
    #[cfg(any(feature = "otlp", feature = "service"))]
    let _logging = logging::start(&command)?;
    let input = match &command {
        cli::Command::Run { prompt, dash, args, .. } if prompt == "-" || dash.is_some() => {
            Some(PipedInput::take(!args.json)?)
        }
        _ => None,
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let _mode = tty::SavedMode::save();

    let mut is_forced = false;
    let exit = runtime.block_on(async {
        let signals = Signals::listen()?;
        job_control::listen()?;
        let console = Console::open(signals.clone());
        let work = async {
            // A debug build keeps several copies of an unboxed future on the stack, at each level.
            let exit = Box::pin(commands::dispatch(command, input, &console, &signals)).await;
            #[cfg(feature = "mcp")]
            haltable_tools::mcp::finish_token_refreshes().await;
            console.flush().await?;
            exit
        };
        tokio::select! {
            exit = work => exit,
            exit = signals.forced() => {
                is_forced = true;
                Ok(exit)
            }
        }
    });

    // After a forced exit this drops the calls' tasks, and their reapers then kill their processes.
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    if is_forced {
        wait_for_children();
    }
    exit
}

fn wait_for_children() {
    let deadline = Instant::now() + REAP_TIMEOUT;
    while wait(WaitOptions::NOHANG).is_ok() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
