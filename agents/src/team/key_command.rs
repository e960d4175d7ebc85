//! Gets a model's key from a shell command, such as `gcloud auth print-access-token`.
//!
//! No error quotes the command or its output, because either may hold a secret.

use std::{collections::HashMap, env, error::Error, path::Path, time::Duration};

use haltable::{
    model::{Credentials, CredentialsReason},
    process::Command,
};
use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt};

use crate::spec::settings::ModelSettings;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// How long the processes that a command leaves behind have to end.
const GRACE: Duration = Duration::from_millis(200);
/// The command gets the whole environment, as a cloud's tools need, but for haltable's own secrets.
const WITHHELD_VARIABLES: [&str; 4] =
    ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HALTABLE_TOKEN", "PGPASSWORD"];
/// The variable that tells the command that the server has refused its last key.
const REFUSED_VARIABLE: &str = "HALTABLE_KEY_REFUSED";

type BoxError = Box<dyn Error + Send + Sync>;

/// A team's commands. All agents and sessions that name the same command share its key.
#[derive(Default)]
pub struct KeyCommands(Mutex<HashMap<String, Credentials>>);

impl KeyCommands {
    /// Returns the key of the command that the settings name, if they name one. It is not run yet.
    pub fn credentials(&self, settings: &ModelSettings) -> Option<Credentials> {
        let line = settings.api_key_command.as_ref()?;
        let mut commands = self.0.lock();
        let credentials = commands.entry(line.clone()).or_insert_with(|| {
            let line = line.clone();
            Credentials::key(move |reason| read_key(shell(&line, reason)))
        });
        Some(match settings.api_key_max_age {
            Some(age) => credentials.clone().max_age(age),
            None => credentials.clone(),
        })
    }
}

/// Returns the words of a command that name files. Whoever can change one can run code unasked.
pub fn named_files(line: &str) -> impl Iterator<Item = &Path> {
    let words = line.split(|c: char| c.is_whitespace() || "'\";|&<>()".contains(c));
    words.map(Path::new).filter(|path| path.is_file())
}

fn shell(line: &str, reason: CredentialsReason) -> Command {
    let mut command = Command::new("/bin/sh").args(["-c", line]);
    for (name, value) in env::vars_os() {
        if !WITHHELD_VARIABLES.iter().any(|withheld| name == *withheld) {
            command = command.env(name, value);
        }
    }
    if reason == CredentialsReason::Refused {
        command = command.env(REFUSED_VARIABLE, "1");
    }
    command
}

/// Runs the command. Dropping the future, as a timeout or a cancel does, kills its process tree.
async fn read_key(command: Command) -> Result<String, BoxError> {
    // `Command::run` would mask a key that has been printed before.
    let mut process = command.start()?;
    process.stdin = None;
    let (stdout, mut stderr) =
        process.stdout.take().zip(process.stderr.take()).ok_or("the key command has no output")?;

    let read_output = async {
        let mut output = Vec::new();
        stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await?;
        if output.len() > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 10;
            return Err(format!("the key command printed more than {limit} KiB").into());
        }
        Ok::<_, BoxError>(output)
    };
    let discard_errors = async { Ok::<_, BoxError>(io::copy(&mut stderr, &mut io::sink()).await?) };
    let wait = async {
        let code = process.exited().await?;
        process.end(GRACE).await?;
        Ok::<_, BoxError>(code)
    };
    let (output, _, code) = tokio::try_join!(read_output, discard_errors, wait)?;

    if code != 0 {
        let message =
            format!("the key command exited with code {code}; run it yourself to see why");
        return Err(message.into());
    }
    match str::from_utf8(output.trim_ascii()) {
        Ok(key) if !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(key.into())
        }
        _ => Err("the key command must print the key, and nothing else".into()),
    }
}
