//! The host's rules, which allow, ask about, deny or halt on calls.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
};

use serde_json::Value;

use super::{
    footprint::Subject,
    path_arguments::{PathArguments, normalise},
    pattern::{Pattern, PatternError},
};
use crate::{protocol::ToolCall, text::suggest::hint};

/// What a rule decides, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allow,
    Ask,
    Deny,
    Halt,
}

/// Why a rule can match no call of its tool.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleError {
    #[error("Only a rule that asks can name a role.")]
    MisplacedRole,
    #[error("Only a rule that asks can send a call to the background.")]
    MisplacedBackground,
    #[error(transparent)]
    Pattern(#[from] PatternError),
    /// The tool has no such action. The hint names those that it has.
    #[error("{hint}")]
    UnknownAction { hint: String },
    #[error("The tool has no `action` parameter.")]
    NoActionParameter,
}

type Predicate = dyn Fn(&Value) -> bool + Send + Sync;

/// Allows, asks about, denies or halts on the calls of a tool. The strictest rule that matches
/// wins.
///
/// ```
/// use haltable::Rule;
///
/// let rules = [
///     Rule::allow("eval_tool").pattern("cargo test"),
///     Rule::allow("disk_tool").pattern("src/**"),
///     Rule::halt("disk_tool").action("directory_delete"),
///     Rule::ask("refund").when(|arguments| arguments["euros"].as_u64() > Some(100)),
/// ];
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rule {
    pub(crate) verdict: Verdict,
    pub(crate) tool: String,
    action: Option<String>,
    pattern: Option<Pattern>,
    predicate: Option<Arc<Predicate>>,
    pub(crate) role: Option<String>,
    pub(crate) in_background: bool,
}

impl Rule {
    /// The tool's calls run without approval.
    pub fn allow(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Allow, tool.into())
    }

    /// The tool's calls need approval, even those that only read.
    pub fn ask(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Ask, tool.into())
    }

    /// The tool's calls are refused. The model is told, and goes on.
    pub fn deny(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Deny, tool.into())
    }

    /// A call of the tool halts the run before any call of its batch starts.
    pub fn halt(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Halt, tool.into())
    }

    /// Narrows the rule to calls whose `action` argument is this.
    pub fn action(self, action: impl Into<String>) -> Self {
        Self { action: Some(action.into()), ..self }
    }

    /// Narrows the rule by a glob for the call's [paths](crate::tool::ToolBuilder::paths), or by the
    /// first words of the shell command in `code`, `command` or `commands`.
    ///
    /// A rule that allows needs every path to match, or every simple command to be covered by some
    /// rule that allows: `cargo test` covers `cargo test 2>&1`, but not `cargo test; rm x`. Any other
    /// rule needs one path to match, or one command that may have those words, as `git -C . commit`
    /// has `git commit`.
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(Pattern::new(pattern.into())), ..self }
    }

    /// Narrows the rule to calls whose validated arguments pass this test, which must be quick. If
    /// it panics, a rule that allows does not match, and any other rule does.
    pub fn when(self, predicate: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Self {
        Self { predicate: Some(Arc::new(predicate)), ..self }
    }

    /// Names the role that a [`Sender`](crate::Sender) needs to approve what this rule asks about.
    /// [`approve_all`](crate::AgentBuilder::approve_all) does not approve it.
    pub fn role(self, role: impl Into<String>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// Lets a call that this rule asks about wait for its approval in the background, even across
    /// restarts. The agent goes on meanwhile, and is told when the call has run or been denied.
    ///
    /// A call still blocks its run if a sub-agent or a tool makes it, or if its tool is a client's,
    /// a sub-agent, a handoff or has an instance for each session.
    pub fn in_background(self) -> Self {
        Self { in_background: true, ..self }
    }

    /// Whether the rule applies to the text of this call. An agent also judges what the call's
    /// paths [lead to](crate::tool::ToolBuilder::resolve_paths).
    pub fn matches(&self, call: &ToolCall) -> bool {
        self.applies_to(&Subject::new(call, &PathArguments::Conventional, None))
    }

    pub(crate) fn applies_to(&self, subject: &Subject<'_>) -> bool {
        self.matches_action(subject.call)
            && self.matches_pattern(subject)
            && self.matches_predicate(&subject.call.arguments)
    }

    /// Returns the pattern, which may be a glob for paths.
    pub(crate) fn path_pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref()
    }

    /// Returns the pattern of the paths that this rule keeps from a call that looks through `folder`.
    pub(crate) fn restriction_within(
        &self,
        call: &ToolCall,
        root: &Path,
        folder: &Path,
        other_actions: &[&str],
    ) -> Option<&Pattern> {
        let pattern = self.pattern.as_ref().filter(|_| self.verdict != Verdict::Allow)?;
        let restricts = if self.matches_action(call) {
            let was_asked = self.verdict == Verdict::Ask
                && (pattern.may_touch(Some(root), &normalise(folder)) || self.matches(call));
            !was_asked
        } else {
            self.tool == *call.tool
                && self.action.as_deref().is_some_and(|action| other_actions.contains(&action))
        };
        (restricts && self.matches_predicate(&call.arguments)).then_some(pattern)
    }

    /// Whether this is a halt, deny or ask rule that names this action, and no path.
    pub(crate) fn restricts_action(&self, tool: &str, action: &str) -> bool {
        self.verdict != Verdict::Allow
            && self.pattern.is_none()
            && self.tool == tool
            && self.action.as_deref() == Some(action)
    }

    /// Whether the rule is for the call's tool and action.
    fn matches_action(&self, call: &ToolCall) -> bool {
        self.tool == *call.tool
            && self.action.as_ref().is_none_or(|action| call.arguments["action"] == *action)
    }

    fn matches_pattern(&self, subject: &Subject<'_>) -> bool {
        match &self.pattern {
            Some(pattern) if self.verdict == Verdict::Allow => pattern.surely_matches(subject),
            Some(pattern) => pattern.may_match(subject),
            None => true,
        }
    }

    fn matches_predicate(&self, arguments: &Value) -> bool {
        let Some(predicate) = &self.predicate else { return true };

        // A panic must neither allow a call nor lift a restriction.
        let matches_on_panic = self.verdict != Verdict::Allow;
        catch_unwind(AssertUnwindSafe(|| predicate(arguments))).unwrap_or(matches_on_panic)
    }

    fn new(verdict: Verdict, tool: String) -> Self {
        Self {
            verdict,
            tool,
            action: None,
            pattern: None,
            predicate: None,
            role: None,
            in_background: false,
        }
    }

    /// Returns the strictest rule that matches the call. Of two that ask, one with a role is
    /// stricter.
    ///
    /// Rules that allow can also match together, if each covers some of a call's simple commands,
    /// as `cargo test` and `tail` do in `cargo test | tail`. One of them is then returned.
    pub(crate) fn strictest<'a>(
        rules: impl Iterator<Item = &'a Self>,
        subject: &Subject<'_>,
    ) -> Option<&'a Self> {
        let call = subject.call;
        let rules: Vec<&Self> = rules.collect();
        let matching = rules.iter().copied().filter(|rule| rule.applies_to(subject));
        if let Some(rule) = matching.max_by_key(|rule| (rule.verdict, rule.role.is_some())) {
            return Some(rule);
        }

        let (allowing, patterns): (Vec<&Self>, Vec<&Pattern>) = rules
            .into_iter()
            .filter(|rule| rule.verdict == Verdict::Allow && rule.tool == *call.tool)
            .filter_map(|rule| Some((rule, rule.pattern.as_ref()?)))
            .filter(|&(rule, _)| Self { pattern: None, ..rule.clone() }.matches(call))
            .unzip();
        Pattern::cover_together(&patterns, subject).map(|index| allowing[index])
    }

    /// Whether the rule applies to all calls of its tool, whatever their arguments.
    pub(crate) fn covers_every_call(&self) -> bool {
        self.action.is_none() && self.pattern.is_none() && self.predicate.is_none()
    }

    /// Whether this rule is known to apply to all the calls that `other` applies to.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let is_same = self.predicate.is_none() && self.to_string() == other.to_string();
        is_same || (self.tool == other.tool && self.covers_every_call())
    }

    /// Checks that the rule can match some call of a tool with this schema.
    pub(crate) fn check(&self, schema: &Value, paths: &PathArguments) -> Result<(), RuleError> {
        if self.role.is_some() && self.verdict != Verdict::Ask {
            return Err(RuleError::MisplacedRole);
        }
        if self.in_background && self.verdict != Verdict::Ask {
            return Err(RuleError::MisplacedBackground);
        }
        if let Some(pattern) = &self.pattern {
            pattern.check(schema, paths)?;
        }
        if let Some(action) = &self.action {
            check_action(action, schema)?;
        }
        Ok(())
    }
}

/// Checks that a tool with this schema can be called with `action`.
fn check_action(action: &str, schema: &Value) -> Result<(), RuleError> {
    let parameter = &schema["properties"]["action"];
    match parameter["enum"].as_array() {
        Some(actions) if !actions.iter().any(|name| name == action) => {
            let hint = hint(action, "actions", actions.iter().filter_map(Value::as_str));
            Err(RuleError::UnknownAction { hint })
        }
        None if parameter.is_null() && schema["additionalProperties"] == false => {
            Err(RuleError::NoActionParameter)
        }
        _ => Ok(()),
    }
}

/// Shows what the rule covers: `TOOL[:ACTION][(PATTERN)]`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tool)?;
        if let Some(action) = &self.action {
            write!(f, ":{action}")?;
        }
        if let Some(pattern) = &self.pattern {
            write!(f, "({})", pattern.text)?;
        }
        if self.predicate.is_some() {
            f.write_str(" with these arguments")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rule({:?} {self})", self.verdict)
    }
}
