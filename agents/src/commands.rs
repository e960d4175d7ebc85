//! What each subcommand does.

use std::path::{Path, PathBuf};

use haltable::{
    Agent, CallStatus, DynTool, EventKind, RunStatus, Session,
    model::{Part, Reply, ScriptedModel, ToolCall},
};
use serde_json::json;

use crate::{
    cli::{AgentOptions, Command, ToolOptions},
    console::Console,
    exit::{Exit, Failure},
    files,
    json::{self, Mode},
    setup::{self, Library},
    signals::Signals,
    terminal::Terminal,
};

pub async fn run(command: Command, console: &Console, signals: &Signals) -> Result<Exit, Failure> {
    let program = Program { console, signals };
    match command {
        Command::Run { prompt, image, options } => program.run(prompt, &image, &options).await,
        Command::Chat { options } => program.chat(&options).await,
        Command::Call { tool, arguments, options } => {
            program.call(&tool, &arguments, &options).await
        }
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
        options: &AgentOptions,
    ) -> Result<Exit, Failure> {
        let images = images.iter().map(|path| files::image(path)).collect::<Result<Vec<_>, _>>()?;
        let prompt = haltable::Command::prompt_with(prompt, images);
        let agent = setup::agent(options, None)?;
        let session = agent.spawn();
        let exit = self.answer(&agent, &session, prompt, options.tools.json, Mode::Run).await;
        session.close().await;
        exit
    }

    async fn chat(&self, options: &AgentOptions) -> Result<Exit, Failure> {
        let agent = setup::agent(options, files::project_instructions(&options.tools.root)?)?;
        let session = agent.spawn();
        let exit = if options.tools.json {
            let _ = json::serve(
                &session,
                session.subscribe(),
                None,
                Mode::Chat,
                self.console,
                self.signals,
            )
            .await;
            Ok(self.signals.current().unwrap_or(Exit::Success))
        } else {
            Terminal::new(&agent, &session, self.console, self.signals).chat().await
        };
        session.close().await;
        exit
    }

    /// The call is a run with a scripted model, so that rules and approval work as in any other.
    async fn call(
        &self,
        tool: &str,
        arguments: &str,
        options: &ToolOptions,
    ) -> Result<Exit, Failure> {
        let library = Library::new(&options.root, &options.env)?;
        let tool = library.offered(options).and_then(|_| library.get(tool))?;
        let reply = Reply::new().part(Part::Call(ToolCall::parse(tool.name(), arguments)));
        let model = ScriptedModel::new([reply.into(), Reply::new().into()]);
        let agent = library.agent(model, &[tool], options)?.build()?;
        let session = agent.spawn();
        let mut events = session.subscribe();
        self.answer(
            &agent,
            &session,
            haltable::Command::prompt("Call the tool."),
            options.json,
            Mode::Call,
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
        agent: &Agent,
        session: &Session,
        prompt: haltable::Command,
        json: bool,
        mode: Mode,
    ) -> Result<Exit, Failure> {
        let status: Result<Option<RunStatus>, Exit> = if json {
            let events = session.subscribe();
            let run = session.send(prompt).await?;
            json::serve(session, events, run, mode, self.console, self.signals).await
        } else {
            let terminal = Terminal::new(agent, session, self.console, self.signals);
            let mut terminal = if mode == Mode::Call { terminal.for_one_call() } else { terminal };
            terminal.answer(prompt).await?
        };
        Ok(status.map_or_else(
            |exit| exit,
            |status| status.map_or(Exit::Failed, |status| Exit::of(status, self.signals.current())),
        ))
    }

    async fn tools(&self, json: bool) -> Result<Exit, Failure> {
        for tool in Library::new(Path::new("."), &[])?.all() {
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
