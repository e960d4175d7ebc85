//! What each subcommand does.

use std::path::{Path, PathBuf};

use haltable::{
    Agent, CallStatus, DynTool, EventKind, Session,
    model::{Part, Reply, ScriptedModel, ToolCall},
};
use serde_json::json;

use crate::{
    agent_file::Source,
    cli::Command,
    console::Console,
    escape::one_line,
    exit::{Exit, Failure},
    files,
    job::{Job, Mode},
    json,
    library::Library,
    options::{AgentOptions, ToolOptions},
    sessions, setup,
    signals::Signals,
    state::{Opened, Purpose},
    terminal::Terminal,
};

pub async fn run(command: Command, console: &Console, signals: &Signals) -> Result<Exit, Failure> {
    let program = Program { console, signals };
    match command {
        Command::Run { prompt, image, options } => program.run(prompt, &image, options).await,
        Command::Chat { go_on, options } => {
            program.converse(options, Purpose::Chat { go_on }, None).await
        }
        Command::Resume { options } => {
            program.converse(options, Purpose::Resume, Some(haltable::Command::resume())).await
        }
        Command::Sessions { action, store, json } => {
            sessions::run(action, store.as_deref(), json, console).await
        }
        Command::Call { tool, arguments, options } => {
            program.call(&tool, &arguments, &options).await
        }
        Command::Check { file } => program.check(&file).await,
        Command::Tools { json } => program.tools(json).await,
    }
}

struct Program<'a> {
    console: &'a Console,
    signals: &'a Signals,
}

impl Program<'_> {
    async fn run(
        &self,
        prompt: String,
        images: &[PathBuf],
        options: AgentOptions,
    ) -> Result<Exit, Failure> {
        let images = images.iter().map(|path| files::image(path)).collect::<Result<Vec<_>, _>>()?;
        self.converse(options, Purpose::Run, Some(haltable::Command::prompt_with(prompt, images)))
            .await
    }

    /// Opens the session, and sees `first` through or else chats.
    async fn converse(
        &self,
        mut options: AgentOptions,
        purpose: Purpose,
        first: Option<haltable::Command>,
    ) -> Result<Exit, Failure> {
        let opened = Opened::open(&mut options, purpose).await?;
        let mode = if first.is_some() { Mode::Run } else { Mode::Chat };
        let job = Job { can_wait: opened.is_named, ..self.job(&opened.session, mode) };
        let exit = match first {
            Some(command) => self.answer(job, &opened.agent, command, options.tools.json).await,
            None if options.tools.json => {
                let _ = json::serve(job, job.session.subscribe(), None).await;
                Ok(self.signals.current().unwrap_or(Exit::Success))
            }
            None => Terminal::new(job, &opened.agent).chat().await,
        };
        opened.close().await;
        exit
    }

    /// The call is a run with a scripted model, so that rules and approval work as in any other.
    async fn call(
        &self,
        tool: &str,
        arguments: &str,
        options: &ToolOptions,
    ) -> Result<Exit, Failure> {
        let library = Library::new(options)?;
        let tool = library.offered(options).and_then(|_| library.get(tool))?;
        let reply = Reply::new().part(Part::Call(ToolCall::parse(tool.name(), arguments)));
        let model = ScriptedModel::new([reply.into(), Reply::new().into()]);
        let agent = setup::caller(model, tool, &library, options)?;
        let session = agent.spawn();
        let mut events = session.subscribe();
        self.answer(
            self.job(&session, Mode::Call),
            &agent,
            haltable::Command::prompt("Call the tool."),
            options.json,
        )
        .await?;
        session.close().await;

        let mut exit = Exit::Failed;
        while let Some(event) = events.next().await {
            if let EventKind::CallFinished { result, .. } = &event.kind {
                exit = if result.status == CallStatus::Ok { Exit::Success } else { Exit::Failed };
                let _ = self.signals.guard(json::print(self.console, &event), async {}).await;
            }
        }
        Ok(exit)
    }

    async fn answer(
        &self,
        job: Job<'_>,
        agent: &Agent,
        command: haltable::Command,
        json: bool,
    ) -> Result<Exit, Failure> {
        let mut events = job.session.subscribe();
        let Some(run) = job.session.send(command).await? else {
            self.console.err("There is nothing to resume.\n".into()).await;
            return Ok(Exit::Success);
        };
        let status = if json {
            json::serve(job, events, Some(run)).await
        } else {
            Terminal::new(job, agent).show(&mut events, Some(run)).await?
        };
        Ok(match status {
            Ok(Some(status)) => Exit::of(status, self.signals.current()),
            Ok(None) => Exit::Failed,
            Err(exit) => exit,
        })
    }

    fn job<'a>(&'a self, session: &'a Session, mode: Mode) -> Job<'a> {
        Job { session, console: self.console, signals: self.signals, mode, can_wait: false }
    }

    async fn check(&self, file: &Path) -> Result<Exit, Failure> {
        let faults = match Source::read(file)?.parse() {
            Ok(lead) => Vec::from_iter(setup::rehearse(&lead).err().map(|failure| failure.message)),
            Err(faults) => faults,
        };
        for fault in &faults {
            self.console.err(one_line(fault) + "\n").await;
        }
        if !faults.is_empty() {
            return Ok(Exit::Usage);
        }
        self.console.out(one_line(&format!("{} has no faults.", file.display())) + "\n").await;
        Ok(Exit::Success)
    }

    async fn tools(&self, json: bool) -> Result<Exit, Failure> {
        for tool in Library::new(&ToolOptions::default())?.all() {
            self.console.out(if json { as_json(&tool) } else { as_text(&tool) } + "\n").await;
        }
        Ok(Exit::Success)
    }
}

fn as_json(tool: &DynTool) -> String {
    let description = json!({
        "name": tool.name(),
        "version": tool.version(),
        "description": tool.description(),
        "parameters": tool.parameters(),
        "output_schema": tool.output_schema(),
    });
    description.to_string()
}

fn as_text(tool: &DynTool) -> String {
    let schema = tool.parameters();
    let mut text = format!("{}: {}\n", tool.name(), tool.description());
    for (name, parameter) in schema["properties"].as_object().into_iter().flatten() {
        let required = schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|listed| listed == name));
        let kind = format!(
            "{}{}",
            parameter["type"].as_str().unwrap_or("any"),
            if required { ", required" } else { "" }
        );
        let values =
            parameter["enum"].as_array().into_iter().flatten().filter_map(|value| value.as_str());
        let about = Vec::from_iter(values).join(", ")
            + parameter["description"].as_str().unwrap_or_default();
        text += format!("  {name:<13}{kind:<18}{about}").trim_end();
        text.push('\n');
    }
    text
}
