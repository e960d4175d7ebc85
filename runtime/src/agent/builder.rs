//! The builder that sets an agent up, and checks that it can work.

use std::{
    any::Any,
    fmt,
    path::{self, Path},
    sync::Arc,
    time::Duration,
};

use jiff::tz::TimeZone;
use serde_json::Value;

use super::{
    background_tool,
    config::{Agent, AgentConfig},
    listing::ListingCache,
    offer::overhead_tokens,
    search::ToolSearch,
    setup::SetupCache,
    snapshot::SnapshotCache,
    structured_output::StructuredOutput,
    sub_agent::SubAgent,
};
use crate::{
    error::BuildError,
    hook::Hook,
    model::{DynModel, ToolChoice},
    pipeline::{ApprovalMode, HostAnswers, Policy, PolicyLink},
    policy::{Approver, Limits, MIN_OUTPUT_BYTES, Quota, Rule},
    protocol::Event,
    text::secret::mask_text,
    tool::{Args, DynTool, IntoTool, Registry, ToolList},
};

const MAX_GRACE: Duration = Duration::from_secs(3600);

/// A builder for an [`Agent`].
///
/// ```
/// use std::time::Duration;
/// use haltable::{Agent, model::ScriptedModel};
///
/// let agent = Agent::builder(ScriptedModel::new([]))
///     .instructions("You answer in one sentence.")
///     .tool_timeout(Duration::from_secs(30))
///     .build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct AgentBuilder {
    config: AgentConfig,
    /// What the agent sets for itself and its team, which `build` makes its policy.
    link: PolicyLink,
    /// The first error of any method, which `build` returns.
    first_error: Option<BuildError>,
}

impl Agent {
    /// Starts to build an agent on a [`Model`](crate::model::Model), or on a [`DynModel`] with its
    /// settings.
    pub fn builder(model: impl Into<DynModel>) -> AgentBuilder {
        let config = AgentConfig {
            model: model.into(),
            sub_agents: Vec::new(),
            handoffs: Vec::new(),
            handoff_tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            structured_output: None,
            overhead_tokens: 0,
            instructions: String::new(),
            date_zone: None,
            tools: ToolList::default(),
            registries: Vec::new(),
            listing: ListingCache::default(),
            setup: SetupCache::default(),
            snapshot: SnapshotCache::default(),
            tool_search: ToolSearch::default(),
            policy: Policy::default(),
            is_sub_agent: false,
            contains_halt: false,
            trace_content: false,
            observer: None,
        };
        AgentBuilder { config, link: PolicyLink::default(), first_error: None }
    }
}

impl AgentBuilder {
    /// Sets the system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.config.instructions = instructions.into();
        self
    }

    /// Tells the model the date in the system's time zone, in a line after the instructions.
    ///
    /// The date is journalled whenever it changes, so a session's journal shows what each request was
    /// told. It has no time of day, which would defeat the provider's prompt cache.
    pub fn tell_date(mut self) -> Self {
        self.config.date_zone = Some(TimeZone::try_system().unwrap_or(TimeZone::UTC));
        self
    }

    /// Adds a tool. If it cannot be built or its name is taken, [`build`](Self::build) fails.
    #[track_caller]
    pub fn tool<Shape>(mut self, tool: impl IntoTool<Shape>) -> Self {
        let tool = match tool.into_tool() {
            Ok(tool) => tool,
            Err(error) => return self.with_error(error),
        };
        if let Some(first) = self.config.declared_tool(tool.name()) {
            return self.with_error(first.duplicate_name_error(&tool));
        }
        self.config.tools.push(tool);
        self
    }

    /// Adds a registry, for a list of tools that changes. Each request offers the tools that the
    /// registry has at that moment, or a [search](Self::tool_search) for them if they are many.
    ///
    /// If two tools have the same name, one that was added with [`tool`](Self::tool) wins, and
    /// otherwise that of the earlier registry.
    pub fn tools_from(mut self, registry: &Registry) -> Self {
        self.config.registries.push(registry.clone());
        self
    }

    /// Sets when the model gets a search in place of the registries' tools. By default it does if
    /// they would take more than a tenth of the context window.
    pub fn tool_search(mut self, when: ToolSearch) -> Self {
        self.config.tool_search = when;
        self
    }

    /// Adds an agent to which this one can give tasks.
    ///
    /// This agent's rules, hooks, limits, values and way of approving apply to the sub-agent too,
    /// and to all agents below it. The sub-agent can only tighten them, so its allow rules have no
    /// effect, and a different way of approving is an error.
    #[track_caller]
    pub fn sub_agent(mut self, member: SubAgent) -> Self {
        let tool = member.tool();
        self.config.sub_agents.push(member);
        match tool {
            Ok(tool) => self.tool(tool),
            Err(error) => self.with_error(error),
        }
    }

    /// Adds an agent to which the model can hand the whole conversation. That agent stays in charge
    /// until it hands the conversation back, or on to another handoff target.
    ///
    /// This agent's rules, hooks, limits, values and way of approving continue to apply.
    pub fn handoff(mut self, target: SubAgent) -> Self {
        self.config.handoffs.push(target);
        self
    }

    /// Sets whether the model must call a tool. A call is forced only on a run's first request.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.config.tool_choice = choice;
        self
    }

    /// Makes each run end with a `T`. The model is asked to correct an answer that is not one.
    ///
    /// ```
    /// use haltable::{Agent, model::{ScriptedModel, Turn}};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Verdict { spam: bool }
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let model = ScriptedModel::new([Turn::call("final_answer", serde_json::json!({"spam": true}))]);
    /// let agent = Agent::builder(model).output::<Verdict>().build()?;
    ///
    /// let outcome = agent.spawn().run("You have won a prize!").await?;
    /// assert!(outcome.output::<Verdict>().is_some_and(|verdict| verdict.spam));
    /// # Ok(()) }
    /// ```
    pub fn output<T: Args>(self) -> Self {
        self.structured_output(StructuredOutput::of_type::<T>())
    }

    /// Like [`output`](Self::output), but for a JSON Schema that is known only at run time.
    pub fn output_schema(self, schema: Value) -> Self {
        self.structured_output(StructuredOutput::of_schema(schema))
    }

    /// Adds a hook, which runs for the whole team.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.link.hooks.push(hook);
        self
    }

    /// Shows subscribers only what has passed the hooks. A reply's text then comes as one delta,
    /// and reasoning and call output do not come at all.
    pub fn without_deltas(mut self) -> Self {
        self.link.without_deltas = true;
        self
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.link.rules.push(rule);
        self
    }

    /// Keeps [remembered approvals](crate::Decision::ApproveAlways) from covering a file or a
    /// folder, such as the agent's settings or its store. A relative path starts at the current folder.
    pub fn protect(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.link.protected.push(path::absolute(path).unwrap_or_else(|_| path.into()));
        self
    }

    /// Sets the approver that decides on calls that need approval. By default they are denied.
    pub fn approver(self, approver: impl Approver) -> Self {
        self.approvals(ApprovalMode::Approver(Arc::new(approver)))
    }

    /// Makes calls that need approval wait for a [`Command`](crate::Command) that answers them.
    pub fn approve_by_command(self) -> Self {
        self.approvals(ApprovalMode::Commands)
    }

    /// Approves every call that needs approval. Deny and halt rules still apply.
    pub fn approve_all(self) -> Self {
        self.approvals(ApprovalMode::AllApproved)
    }

    /// Makes [the question of a running tool](crate::ExecuteContext::answer_to), such as an MCP
    /// server's, wait for a [`Command`](crate::Command) that answers it. By default the tool is told
    /// that there is nobody to ask. [`approve_by_command`](Self::approve_by_command) includes this.
    pub fn answer_by_command(self) -> Self {
        self.value(HostAnswers)
    }

    /// Denies a call that has waited this long for approval, even across restarts. By default a
    /// call waits for ever.
    pub fn approval_expiry(mut self, expiry: Duration) -> Self {
        self.link.limits.approval = Some(expiry);
        self
    }

    /// Adds a value that tools find with [`ExecuteContext::value`](crate::ExecuteContext::value).
    pub fn value(mut self, value: impl Any + Send + Sync) -> Self {
        self.link.values.insert(value);
        self
    }

    /// Sets the maximum number of model requests in one run. The default is 1,000.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.link.limits.steps = Some(steps);
        self
    }

    /// Sets the number of input and output tokens after which a run makes no more requests.
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.link.limits.tokens = Some(tokens);
        self
    }

    /// Adds a quota on which the agent and its whole team draw.
    pub fn quota(mut self, quota: impl Quota) -> Self {
        if quota.needs_prices() {
            // Any limit on cost makes the build check that each model of the team has prices.
            self.link.limits.cost.get_or_insert(f64::MAX);
        }
        self.link.quotas.add(quota);
        self
    }

    /// Sets the cost after which a run makes no more requests. The model needs
    /// [prices](DynModel::prices).
    pub fn max_cost(mut self, cost: f64) -> Self {
        self.link.limits.cost = Some(cost);
        self
    }

    /// Sets how long a run may take, including waits for approval. Its work is then cancelled.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.link.limits.time = Some(time);
        self
    }

    /// Sets how often the same call may fail before the run is stopped. The default is 5.
    pub fn max_repeats(mut self, repeats: u32) -> Self {
        self.link.limits.repeats = Some(repeats);
        self
    }

    /// Sets how many calls one session runs at once, including those of sub-agents. The default is
    /// 64.
    pub fn max_parallel_calls(mut self, calls: usize) -> Self {
        self.link.limits.parallel_calls = Some(calls);
        self
    }

    /// Sets the maximum size of a result's text, and of its data. The default is 64 KiB. The limit
    /// is never more than one byte for each token of the model's context window.
    pub fn max_output_bytes(mut self, bytes: usize) -> Self {
        self.link.limits.output_bytes = Some(bytes);
        self
    }

    /// Sets how long a call may run, unless its tool has its own timeout. The default is 10
    /// minutes.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.link.limits.timeout = Some(timeout);
        self
    }

    /// Sets how long a tool has to return once its token has been cancelled. The default is 2
    /// seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.link.limits.grace = Some(grace);
        self
    }

    /// Records each call's arguments and output in its `tracing` span. They may hold private data.
    pub fn trace_content(mut self) -> Self {
        self.config.trace_content = true;
        self
    }

    /// Calls `observe` with each event that the journal keeps, including those of the team, once
    /// the store has it.
    ///
    /// This is meant for metering and logs. It runs inside the session, so it must not block.
    pub fn on_event(mut self, observe: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let earlier = self.config.observer.take();
        self.config.observer = Some(Arc::new(move |event| {
            if let Some(earlier) = &earlier {
                earlier(event);
            }
            observe(event);
        }));
        self
    }

    /// Checks the tools, rules and limits, and builds the agent.
    pub fn build(self) -> Result<Agent, BuildError> {
        let Self { mut config, mut link, first_error } = self.add_built_in_tools()?;
        if let Some(error) = first_error {
            return Err(error);
        }
        link.tools.clone_from(&config.tools);
        link.registries.clone_from(&config.registries);
        config.policy = Policy::root(link);
        config.add_handoff_tools()?;

        config.check_team()?;
        config.check_rules()?;
        config.check_tool_choice()?;
        check_limits(config.policy.limits())?;

        config.place_members();
        mask_text(&mut config.instructions);
        config.overhead_tokens = overhead_tokens(&config.instructions, &config.tools);

        let agent = Agent { config: Arc::new(config) };
        if let Some(warning) = agent.warning() {
            tracing::warn!("{warning}");
        }
        Ok(agent)
    }

    /// Adds the tools for structured output and for managing background calls, if they are needed.
    fn add_built_in_tools(mut self) -> Result<Self, BuildError> {
        if let Some(output) = self.config.structured_output.clone() {
            self = self.tool(output.tool);
        }
        if self.config.tools.iter().any(DynTool::allows_background) {
            self = self.tool(background_tool::tool()?);
        }
        Ok(self)
    }

    fn structured_output(mut self, output: Result<StructuredOutput, BuildError>) -> Self {
        match output {
            Ok(output) => {
                self.config.structured_output = Some(output);
                self
            }
            Err(error) => self.with_error(error),
        }
    }

    fn with_error(mut self, error: BuildError) -> Self {
        self.first_error.get_or_insert(error);
        self
    }

    fn approvals(mut self, approvals: ApprovalMode) -> Self {
        self.link.approvals = approvals;
        self
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").finish_non_exhaustive()
    }
}

impl AgentConfig {
    /// Rejects a rule that can never match. A misspelt rule would otherwise silently forbid
    /// nothing.
    fn check_rules(&self) -> Result<(), BuildError> {
        let rules = &self.policy.own_link().rules;
        if rules.is_empty() {
            return Ok(());
        }

        let reachable = self.team().flat_map(Self::reachable_tools);
        let tools: ToolList = reachable.chain(self.output_reader().cloned()).collect();
        for rule in rules {
            self.check_rule(rule, &tools).map_err(|reason| {
                BuildError::new(format!("the rule for `{rule}` can never match. {reason}"))
            })?;
        }
        Ok(())
    }

    /// Checks a rule against the team's `tools`. The error says why it can never match.
    fn check_rule(&self, rule: &Rule, tools: &ToolList) -> Result<(), String> {
        let Some(tool) = tools.find(&rule.tool) else {
            let unknown = DynTool::unknown_tool_message(&rule.tool, &self.all_tools());
            return Err(format!(
                "{unknown} If only another tool calls it, declare that with `ToolBuilder::calls`."
            ));
        };

        let is_answer = |member: &Self| member.structured_output_for(&rule.tool).is_some();
        if self.team().filter(|member| member.tool(&rule.tool).is_some()).all(is_answer)
            && self.team().any(is_answer)
        {
            return Err("Rules do not apply to a structured answer. Check it in a hook.".into());
        }
        rule.check(tool.parameters(), tool.path_arguments()).map_err(|error| error.to_string())
    }

    fn check_tool_choice(&self) -> Result<(), BuildError> {
        if let ToolChoice::Tool(name) = &self.tool_choice
            && self.tool(name).is_none()
        {
            let reason = DynTool::unknown_tool_message(name, &self.tools);
            return Err(BuildError::new(format!("the tool choice cannot be met. {reason}")));
        }
        Ok(())
    }
}

fn check_limits(limits: &Limits) -> Result<(), BuildError> {
    let require =
        |holds: bool, error: &str| if holds { Ok(()) } else { Err(BuildError::new(error)) };
    let call = &limits.call;

    require(limits.steps > 0, "max_steps must be at least 1")?;
    require(limits.tokens > 0, "max_tokens must be at least 1")?;
    require(limits.cost.is_none_or(|cost| cost > 0.0), "max_cost must be more than 0")?;
    require(limits.time != Some(Duration::ZERO), "max_time must be more than 0")?;
    require(limits.approval != Some(Duration::ZERO), "approval_expiry must be more than 0")?;
    require(limits.repeats > 1, "max_repeats must be at least 2")?;
    require(limits.parallel_calls > 0, "max_parallel_calls must be at least 1")?;
    require(call.output_bytes >= MIN_OUTPUT_BYTES, "max_output_bytes must be at least 1024")?;
    require(!call.timeout.is_zero(), "tool_timeout must be more than 0")?;
    require(call.grace <= MAX_GRACE, "grace must be at most an hour")
}
