//! `haltable check`, which lists the errors in an agent file or in the user's settings.

use std::path::PathBuf;

use haltable_agents::{
    __private::{
        UserSettings,
        files::{read_text, settings_file},
    },
    config::AgentFile,
    team::Team,
};

use crate::{
    exit::{CliError, Exit},
    stdio::{console::Console, escape::one_line},
};

/// Checks a file, or with none the user's settings.
pub async fn run(file: Option<PathBuf>, console: &Console) -> Result<Exit, CliError> {
    let settings = settings_file();
    let Some(path) = file.or(settings.clone()) else {
        return Err(CliError::usage("there is no home folder for a settings file; name a file"));
    };
    let name = path.display().to_string();

    let lead = if Some(&path) == settings.as_ref() {
        let missing = || CliError::usage(format!("there is no {name}; write it, or name a file"));
        UserSettings::load(&path).transpose().ok_or_else(missing)?.map(UserSettings::into_spec)
    } else {
        AgentFile::parse(&name, &read_text(&path)?).map(AgentFile::into_spec)
    };
    match lead.and_then(Team::validate) {
        Ok(warnings) => {
            for warning in warnings {
                console.err(one_line(&warning) + "\n").await;
            }
            console.out(one_line(&format!("{name} has no faults.")) + "\n").await;
            Ok(Exit::Success)
        }
        Err(errors) => {
            for error in errors.all() {
                console.err(one_line(&error.to_string()) + "\n").await;
            }
            Ok(Exit::Usage)
        }
    }
}
