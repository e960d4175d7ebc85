//! The commands that a user can type after a slash, and how a line is told to be one.

use std::path::Path;

use haltable_agents::__private::ServerPrompt;

use crate::ui::format;

/// How much of a prompt's or a skill's description is shown as its help.
pub(super) const HELP_COLUMNS: usize = 100;

#[derive(Clone, PartialEq)]
pub enum Action {
    Model,
    Compact,
    Clear,
    Cost,
    Resume,
    Runs,
    Diff,
    Undo,
    Redo,
    Rewind,
    Stop,
    Schedules,
    Unschedule,
    Approvals,
    Help,
    Exit,
    Prompt(ServerPrompt),
    /// Applies the skill with this name.
    Skill(String),
}

const BUILT_IN: &[(Action, &str, &str)] = &[
    (Action::Model, "/model [NAME]", "Shows the model, or switches to another."),
    (Action::Compact, "/compact", "Replaces the conversation with a summary, to make room."),
    (Action::Clear, "/clear", "Starts a new conversation."),
    (Action::Cost, "/cost", "Shows the tokens and the cost of this session."),
    (Action::Resume, "/resume [SESSION]", "Lists the stored sessions, or switches to one."),
    (Action::Runs, "/runs", "Lists the runs, each with a number."),
    (Action::Diff, "/diff [NUMBER]", "Shows what a run has changed in files."),
    (Action::Undo, "/undo [NUMBER]", "Brings the files back to before a run."),
    (Action::Redo, "/redo", "Takes the last undo back."),
    (Action::Rewind, "/rewind [NUMBER]", "Goes on in a fork from before an earlier prompt."),
    (Action::Stop, "/stop NUMBER", "Stops a call, such as one in the background."),
    (Action::Schedules, "/schedules", "Lists the schedules, each with a number."),
    (Action::Unschedule, "/unschedule NUMBER", "Stops a schedule."),
    (Action::Approvals, "/approvals", "Asks about the calls that wait in the background."),
    (Action::Help, "/help", "Lists the commands."),
    (Action::Exit, "/exit", "Stops what is running, and ends the chat."),
];

/// The commands that can be typed now. Parsing, completion and `/help` all read this list.
pub struct SlashCommands(pub Vec<Definition>);

#[derive(Clone)]
pub struct Definition {
    pub action: Action,
    /// The name with its slash, followed by a space and the arguments if there are any.
    pub usage: String,
    pub help: String,
}

/// A line that is meant for the program, and not for the model.
pub struct SlashCommand {
    /// `None` stands for a name that no command has.
    pub definition: Option<Definition>,
    pub name: String,
    pub argument: String,
}

impl Definition {
    pub fn name(&self) -> &str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    pub fn help_line(&self) -> String {
        format!("{:<19} {}", self.usage, self.help)
    }
}

impl SlashCommand {
    /// Whether the name may be that of a prompt that a server has added since its list was fetched.
    pub fn may_be_new_prompt(&self) -> bool {
        self.definition.is_none() && self.name.contains(':')
    }

    pub fn look_up(&mut self, commands: &SlashCommands) {
        self.definition = commands.parse(&self.name).and_then(|command| command.definition);
    }

    /// Returns what the command does, or else a sentence that says what is wrong with it.
    pub fn action(&self) -> Result<Action, String> {
        let Some(definition) = &self.definition else {
            let name = format::detail(&self.name);
            let hint =
                "/help lists the commands. To send the line as it is, start it with a space.";
            return Err(format!("There is no command {name}. {hint}"));
        };
        if definition.usage == self.name && !self.argument.is_empty() {
            return Err(format!("{} takes no argument.", self.name));
        }
        Ok(definition.action.clone())
    }
}

impl SlashCommands {
    pub fn built_in() -> Self {
        let define = |(action, usage, help): &(Action, &str, &str)| Definition {
            action: action.clone(),
            usage: (*usage).into(),
            help: (*help).into(),
        };
        Self(BUILT_IN.iter().map(define).collect())
    }

    /// Returns the commands whose names start with `text`, if that starts with a slash.
    pub fn starting_with(&self, text: &str) -> impl Iterator<Item = &Definition> {
        self.0.iter().filter(move |command| !text.is_empty() && command.name().starts_with(text))
    }

    /// Returns `None` for a line that is meant for the model, such as one that starts with a path.
    pub fn parse(&self, line: &str) -> Option<SlashCommand> {
        let text = line.trim_end();
        let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let word = name.strip_prefix('/')?;
        let definition = self.0.iter().find(|command| command.name() == name).cloned();

        let is_misspelt = || {
            word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
                && !text.contains('\n')
                && (text == "/" || !Path::new(name).exists())
        };
        (definition.is_some() || is_misspelt()).then(|| SlashCommand {
            definition,
            name: name.into(),
            argument: argument.trim().into(),
        })
    }

    /// Parses as [`parse`](Self::parse) does, but takes no unknown name for a command.
    pub fn parse_known(&self, line: &str) -> Option<SlashCommand> {
        self.parse(line).filter(|command| command.definition.is_some())
    }
}
