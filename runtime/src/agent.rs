//! An agent: a model, instructions, tools, rules and limits.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use crate::{
    approval::{Approver, DynApprover, NOBODY_TO_ASK},
    context::Values,
    error::BuildError,
    machine::{Gate, Review},
    message::ToolCall,
    model::{DynModel, Model},
    policy::{Limits, Rule, Verdict},
    spelling::hint,
    tool::{DynTool, IntoTool},
};

/// The least output limit that leaves room for a result beside the runtime's own notes.
const MIN_OUTPUT_BYTES: usize = 1024;
const MAX_GRACE: Duration = Duration::from_secs(3600);

/// A model with its instructions, tools, rules and limits. It is immutable and cheap to clone, and
/// any number of sessions can run it at once.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Config>);

pub(crate) struct Config {
    pub model: Box<dyn DynModel>,
    pub instructions: String,
    pub tools: Vec<DynTool>,
    pub rules: Vec<Rule>,
    pub limits: Limits,
    pub approvals: Approvals,
    pub values: Values,
    pub trace_content: bool,
}

/// Who answers for a call that needs approval.
pub(crate) enum Approvals {
    Nobody,
    AllApproved,
    Commands,
    Approver(Arc<dyn DynApprover>),
}

/// Sets up an [`Agent`].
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
#[must_use]
pub struct AgentBuilder {
    config: Config,
    first_fault: Option<BuildError>,
}

impl Agent {
    /// Starts an agent on this model.
    pub fn builder(model: impl Model) -> AgentBuilder {
        let config = Config {
            model: Box::new(model),
            instructions: String::new(),
            tools: Vec::new(),
            rules: Vec::new(),
            limits: Limits::default(),
            approvals: Approvals::Nobody,
            values: Values::default(),
            trace_content: false,
        };
        AgentBuilder { config, first_fault: None }
    }

    /// Its tool of this name.
    pub fn tool(&self, name: &str) -> Option<&DynTool> {
        self.0.tool(name)
    }
}

impl AgentBuilder {
    /// Sets the system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.config.instructions = instructions.into();
        self
    }

    /// Adds a tool. If it cannot be built or its name is taken, [`build`](Self::build) says so.
    #[track_caller]
    pub fn tool<Shape>(mut self, tool: impl IntoTool<Shape>) -> Self {
        let unique = |tool: DynTool| match self.config.tool(tool.name()) {
            Some(first) => Err(first.clash(&tool)),
            None => Ok(tool),
        };
        match tool.into_tool().and_then(unique) {
            Ok(tool) => self.config.tools.push(tool),
            Err(fault) => self.first_fault = self.first_fault.or(Some(fault)),
        }
        self
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.config.rules.push(rule);
        self
    }

    /// Has `approver` answer for calls that need approval. By default they are denied.
    pub fn approver(self, approver: impl Approver) -> Self {
        self.approvals(Approvals::Approver(Arc::new(approver)))
    }

    /// Has calls that need approval wait for a [`Command`](crate::Command) that answers them.
    pub fn approve_by_command(self) -> Self {
        self.approvals(Approvals::Commands)
    }

    /// Approves all that would be asked. Deny and halt rules still hold.
    pub fn approve_all(self) -> Self {
        self.approvals(Approvals::AllApproved)
    }

    /// Adds a value that tools find with [`ExecuteContext::value`](crate::ExecuteContext::value).
    pub fn value(mut self, value: impl Any + Send + Sync) -> Self {
        self.config.values.insert(value);
        self
    }

    /// Sets the most model requests in one run. The default is 1,000.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.config.limits.steps = steps;
        self
    }

    /// Sets the most calls that one session runs at once. The default is 64.
    pub fn max_parallel_calls(mut self, calls: usize) -> Self {
        self.config.limits.parallel_calls = calls;
        self
    }

    /// Sets the most bytes of a call's text, and of its data. The default is 64 KiB.
    pub fn max_output_bytes(mut self, bytes: usize) -> Self {
        self.config.limits.call.output_bytes = bytes;
        self
    }

    /// Sets the longest that a call may run, unless its tool sets its own. The default is 10 minutes.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.config.limits.call.timeout = timeout;
        self
    }

    /// Sets how long a tool has to return once its token has fired. The default is 2 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.config.limits.call.grace = grace;
        self
    }

    /// Puts each call's arguments and output in its `tracing` span. They may hold private data.
    pub fn trace_content(mut self) -> Self {
        self.config.trace_content = true;
        self
    }

    /// Checks the tools, rules and limits.
    pub fn build(self) -> Result<Agent, BuildError> {
        let Self { config, first_fault } = self;
        first_fault.map_or(Ok(()), Err)?;
        config.rules.iter().try_for_each(|rule| config.check_rule(rule))?;
        let Limits { steps, parallel_calls, call } = config.limits;
        let bounds = [
            (steps > 0, "max_steps must be at least 1"),
            (parallel_calls > 0, "max_parallel_calls must be at least 1"),
            (call.output_bytes >= MIN_OUTPUT_BYTES, "max_output_bytes must be at least 1024"),
            (!call.timeout.is_zero(), "tool_timeout must be more than 0"),
            (call.grace <= MAX_GRACE, "grace must be at most an hour"),
        ];
        match bounds.into_iter().find(|(holds, _)| !holds) {
            Some((_, fault)) => Err(BuildError::new(fault)),
            None => Ok(Agent(Arc::new(config))),
        }
    }

    fn approvals(mut self, approvals: Approvals) -> Self {
        self.config.approvals = approvals;
        self
    }
}

impl Config {
    pub fn tool(&self, name: &str) -> Option<&DynTool> {
        self.tools.iter().find(|tool| tool.name() == name)
    }

    /// A misspelt rule would match nothing, and so forbid nothing.
    fn check_rule(&self, rule: &Rule) -> Result<(), BuildError> {
        let fault = |fault: String| {
            BuildError::new(format!("the rule for `{rule}` can never match. {fault}"))
        };
        let tool = self
            .tool(&rule.tool)
            .ok_or_else(|| fault(DynTool::unknown(&rule.tool, &self.tools)))?;
        let Some(action) = &rule.action else { return Ok(()) };
        let schema = tool.parameters();
        let declared = &schema["properties"]["action"];
        match declared["enum"].as_array() {
            Some(known) if !known.iter().any(|name| name == action) => {
                Err(fault(hint(action, "actions", known.iter().filter_map(|name| name.as_str()))))
            }
            None if declared.is_null() && schema["additionalProperties"] == false => {
                Err(fault("The tool has no `action` parameter.".into()))
            }
            _ => Ok(()),
        }
    }
}

impl Gate for Config {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn review(&self, call: &ToolCall) -> Review {
        let Some(tool) = self.tool(&call.tool) else {
            return Review::Invalid(DynTool::unknown(&call.tool, &self.tools));
        };
        let (call, nature) = match tool.validate(call) {
            Ok(valid) => valid,
            Err(invalid) => return Review::Invalid(invalid.to_string()),
        };
        let needs_approval = match Rule::strictest(&self.rules, &call) {
            Some(rule) if rule.verdict == Verdict::Halt => {
                return Review::Halt(format!("A rule halts the run on {rule}."));
            }
            Some(rule) if rule.verdict == Verdict::Deny => {
                return Review::Deny(format!("A rule forbids {rule}."));
            }
            Some(rule) => rule.verdict == Verdict::Ask,
            None => nature.needs_approval(),
        };
        match (needs_approval, &self.approvals) {
            (false, _) | (true, Approvals::AllApproved) => Review::Allow(call, nature),
            (true, Approvals::Nobody) => Review::Deny(NOBODY_TO_ASK.into()),
            (true, Approvals::Commands | Approvals::Approver(_)) => Review::Ask(call, nature),
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { model, tools, .. } = &*self.0;
        f.debug_struct("Agent")
            .field("model", &model.name())
            .field("tools", tools)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").finish_non_exhaustive()
    }
}
