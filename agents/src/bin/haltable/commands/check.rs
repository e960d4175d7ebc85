//! `haltable check`, which lists the faults of an agent file, of skills or of the user's settings.

use std::{
    env,
    path::{Path, PathBuf},
};

use haltable_agents::{
    __private::{
        AgentSpec, SkillWarning, UserSettings,
        files::{read_text, settings_file},
    },
    config::{AgentFile, ConfigError},
    team::Team,
};
use haltable_tools::skill::Skills;

use crate::{
    exit::{CliError, Exit},
    stdio::{console::Console, escape::one_line},
};

/// What a check has found.
#[derive(Default)]
struct Report {
    /// The faults and the warnings.
    findings: Vec<String>,
    has_faults: bool,
    /// What is said if there is no fault.
    verdicts: Vec<String>,
}

/// Checks a file or a folder. With neither, it checks the user's settings and the skills that a run in
/// this folder would find.
pub async fn run(path: Option<PathBuf>, console: &Console) -> Result<Exit, CliError> {
    let mut report = Report::default();
    match path {
        Some(path) if is_of_skills(&path) => {
            // A project's folder stands for its skills, which a search passes over as hidden.
            let skills = if path.join(".agents/skills").exists() {
                Skills::new(&path).with_project()
            } else {
                Skills::new(".").with_folder(&path)
            };
            report.add_skills(&skills);
        }
        Some(path) => report.check_file(&path)?,
        None => report.check_defaults()?,
    }

    for finding in &report.findings {
        console.err(one_line(finding) + "\n").await;
    }
    if report.has_faults {
        return Ok(Exit::Usage);
    }
    for verdict in &report.verdicts {
        console.out(one_line(verdict) + "\n").await;
    }
    Ok(Exit::Success)
}

fn is_of_skills(path: &Path) -> bool {
    path.is_dir() || path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
}

impl Report {
    fn check_defaults(&mut self) -> Result<(), CliError> {
        let skills = match env::home_dir() {
            Some(home) => Skills::new(".").with_project_and_home(home),
            None => Skills::new(".").with_project(),
        };
        let has_skills = !skills.is_empty() || !skills.problems().is_empty();

        match settings_file() {
            Some(file) if file.symlink_metadata().is_ok() || !has_skills => {
                self.check_file(&file)?
            }
            None if !has_skills => {
                let message = "there is no home folder for a settings file; name a file";
                return Err(CliError::usage(message));
            }
            _ => {}
        }
        if has_skills {
            self.add_skills(&skills);
        }
        Ok(())
    }

    /// Checks an agent file or the user's settings, with the skills that they name and the project's.
    fn check_file(&mut self, path: &Path) -> Result<(), CliError> {
        let name = path.display().to_string();
        let lead = if settings_file().as_deref() == Some(path) {
            let missing =
                || CliError::usage(format!("there is no {name}; write it, or name a file"));
            UserSettings::load(path).transpose().ok_or_else(missing)?.map(UserSettings::into_spec)
        } else {
            AgentFile::parse(&name, &read_text(path)?).map(AgentFile::into_spec)
        };

        if let Err(errors) = lead.and_then(|lead| self.check_team(lead)) {
            self.findings.extend(errors.all().iter().map(ConfigError::to_string));
            self.has_faults = true;
        }
        self.verdicts.push(format!("{name} has no faults."));
        Ok(())
    }

    fn check_team(&mut self, lead: AgentSpec) -> Result<(), ConfigError> {
        for warning in Team::from_spec(lead.clone())?.skill_problems(Path::new(".")) {
            self.add_warning(warning);
        }
        self.findings.extend(Team::validate(lead)?);
        Ok(())
    }

    fn add_skills(&mut self, skills: &Skills) {
        for problem in skills.problems() {
            self.add_warning(SkillWarning::new(&problem, &AgentSpec::default()));
        }
        let verdicts =
            skills.iter().map(|skill| format!("The skill `{}` has no faults.", skill.name()));
        self.verdicts.extend(verdicts);
    }

    fn add_warning(&mut self, warning: SkillWarning) {
        self.has_faults |= warning.is_fault();
        if !self.findings.contains(&warning.text) {
            self.findings.push(warning.text);
        }
    }
}
