//! Turns options and an agent file into an agent, with its team.

use haltable::{
    Agent, AgentBuilder, DynTool, SubAgent,
    model::{DynModel, ScriptedModel},
};

use crate::{
    agent_file::Member,
    exit::Failure,
    files,
    kept::Kept,
    library::Library,
    models,
    options::{AgentOptions, ModelOptions, ToolOptions},
    terminal,
};

type Connect = fn(&ModelOptions) -> Result<DynModel, Failure>;

/// The agent of `run`, `chat` and `resume`. With `can_wait`, a call that nobody is there to approve
/// stays pending.
pub fn agent(
    options: &AgentOptions,
    file: Member,
    kept: &Kept,
    can_wait: bool,
) -> Result<Agent, Failure> {
    let project =
        if kept.is_chat { files::project_instructions(options.tools.root())? } else { None };
    let instructions = kept.instructions.clone().or(file.instructions);
    let lead = Member {
        instructions: Some(Vec::from_iter(instructions.into_iter().chain(project)).join("\n\n")),
        output_schema: kept.output_schema.clone().or(file.output_schema),
        options: options.clone().over(&file.options),
        ..file
    };
    let (agent, _) = team(&lead, &lead.options, models::model)?;
    Ok(approving(agent, &lead.options.tools, can_wait).build()?)
}

/// The agent of `call`.
pub fn caller(
    model: ScriptedModel,
    tool: DynTool,
    library: &Library,
    options: &ToolOptions,
) -> Result<Agent, Failure> {
    let rules = library.rules(options, &[tool.name().into()])?;
    let agent = rules.into_iter().fold(Agent::builder(model).tool(tool), AgentBuilder::rule);
    let agent = options.tool_timeout.into_iter().fold(agent, AgentBuilder::tool_timeout);
    Ok(approving(agent, options, false).build()?)
}

/// Builds a file's team on a model that needs no server and no key.
pub fn rehearse(lead: &Member) -> Result<Agent, Failure> {
    let offline: Connect = |options| {
        Ok(options.prices.into_iter().fold(DynModel::new(ScriptedModel::new([])), DynModel::prices))
    };
    team(lead, &lead.options, offline)?.0.build().map_err(|error| lead.blame(error.into()))
}

fn approving(agent: AgentBuilder, options: &ToolOptions, can_wait: bool) -> AgentBuilder {
    let agent = options.approval_expiry.into_iter().fold(agent, AgentBuilder::approval_expiry);
    match options {
        ToolOptions { yes: true, .. } => agent.approve_all(),
        _ if can_wait || options.json || terminal::is_attended() => agent.approve_by_command(),
        _ => agent,
    }
}

/// One agent, with all below it, and the names of all their tools.
fn team(
    member: &Member,
    options: &AgentOptions,
    connect: Connect,
) -> Result<(AgentBuilder, Vec<String>), Failure> {
    let AgentOptions { model, budgets, tools: settings, .. } = options;
    if budgets.max_cost.is_some() && model.prices.is_none() {
        return Err(member.blame(Failure::usage(
            "a limit on cost needs prices; pass --prices, or set `prices`",
        )));
    }
    let library = Library::new(settings)?;
    let (mut agent, tools) = (Agent::builder(connect(model)?), library.offered(settings)?);
    let mut names = Vec::from_iter(tools.iter().map(|tool| tool.name().to_owned()));
    for other in &member.below {
        let (built, theirs) = team(other, &other.options.clone().under(options), connect)?;
        let built = built.build().map_err(|error| other.blame(error.into()))?;
        let hired = SubAgent::new(&other.name, &other.description, built);
        let hired = if other.contain_halt { hired.contain_halt() } else { hired };
        agent = if other.is_handoff { agent.handoff(hired) } else { agent.sub_agent(hired) };
        names.extend(theirs.into_iter().chain([other.tool_name()]));
    }
    let choice = library.choice(options, &names)?;
    let agent = library.rules(settings, &names)?.into_iter().fold(agent, AgentBuilder::rule);
    let agent = tools.into_iter().fold(agent.tool_choice(choice), AgentBuilder::tool);
    let agent = member.instructions.iter().fold(agent, AgentBuilder::instructions);
    let agent = member.output_schema.iter().cloned().fold(agent, AgentBuilder::output_schema);
    let agent = settings.tool_timeout.into_iter().fold(agent, AgentBuilder::tool_timeout);
    let agent = budgets.max_steps.into_iter().fold(agent, AgentBuilder::max_steps);
    let agent = budgets.max_tokens.into_iter().fold(agent, AgentBuilder::max_tokens);
    let agent = budgets.max_cost.into_iter().fold(agent, AgentBuilder::max_cost);
    let agent = budgets.max_time.into_iter().fold(agent, AgentBuilder::max_time);
    let parallel = budgets.max_parallel_calls.map(usize::from);
    Ok((parallel.into_iter().fold(agent, AgentBuilder::max_parallel_calls), names))
}
