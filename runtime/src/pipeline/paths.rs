//! Looks at what a call really touches: before its verdict, and again just before it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{caller::Caller, policy::Policy};
use crate::{
    context::ExecuteContext,
    machine::{Approval, CallFacts, CallVerdict, VerdictBasis},
    policy::{Footprint, PathReport, RestrictedPaths, Verdict},
    protocol::{CallResult, CallStatus, ToolCall},
    tool::{DynTool, StartCheck},
};

const PATHS_CHANGED: &str = "Error: What the call's paths lead to changed after the approval or \
    the rules were applied, so it did not run. Make the call again.";

impl Policy {
    /// Has a tool report what a call would touch. Returns `None` if the tool cannot tell, if the
    /// call is invalid, or if no verdict can depend on the report.
    pub async fn footprint(&self, tool: &DynTool, call: &ToolCall) -> Option<Arc<Footprint>> {
        if !tool.resolves_paths() {
            return None;
        }
        let (call, nature) = tool.validate(call).ok()?;
        let rules = || self.rules().filter(|rule| rule.tool == *call.tool);
        if !nature.needs_approval() && rules().all(|rule| rule.path_pattern().is_none()) {
            return None;
        }

        let restricting = rules().filter(|rule| rule.verdict != Verdict::Allow);
        let patterns = restricting.filter_map(|rule| rule.path_pattern().cloned()).collect();
        let token = CancellationToken::new();
        let _cancel_guard = token.clone().drop_guard();
        let report = PathReport::new(&call, patterns, self.protected_paths(), token);
        Some(Arc::new(Box::pin(tool.footprint(&call, report)).await))
    }

    /// Returns a line for each of a call's paths that leads somewhere other than it says.
    pub(super) async fn describe_links(&self, tool: &DynTool, call: &ToolCall) -> Vec<String> {
        if !tool.resolves_paths() {
            return Vec::new();
        }
        let no_contents = CancellationToken::new();
        no_contents.cancel();
        let report = PathReport::new(call, Vec::new(), self.protected_paths(), no_contents);
        let links = Box::pin(tool.footprint(call, report)).await.links.into_iter();
        links
            .map(|(path, target)| {
                format!("`{path}` leads through a link to `{}`.", target.display())
            })
            .collect()
    }

    /// Returns the check that an allowed call passes just before it runs. An earlier call, or anyone
    /// else, may have changed a link or a folder since the verdict.
    pub fn start_check(
        &self,
        tool: &DynTool,
        call: &ToolCall,
        basis: VerdictBasis,
    ) -> Option<StartCheck> {
        if !tool.resolves_paths() {
            return None;
        }
        let policy = self.clone();
        let tool = tool.clone();
        let call = call.clone();
        Some(Box::new(move || {
            Box::pin(async move { policy.review_again(&tool, &call, basis).await })
        }))
    }

    /// Reviews a call once more if it touches something other than its verdict assumed. Returns the
    /// new verdict's word on whether the call is approved, if there is a new verdict.
    async fn review_again(
        &self,
        tool: &DynTool,
        call: &ToolCall,
        basis: VerdictBasis,
    ) -> Result<Option<bool>, Box<CallResult>> {
        let Some(current) = self.footprint(tool, call).await else { return Ok(None) };
        let approval = match basis.footprint.filter(|judged| judged.is_of(call)) {
            Some(judged) if judged == current => return Ok(None),
            // An approval of amended arguments holds, unless their paths call for another role.
            None if self.roles(tool, call, Some(&current)) == self.roles(tool, call, None) => {
                basis.approval
            }
            _ => Approval::NotGranted,
        };

        let facts = CallFacts { remembered: basis.remembered.rules(), footprint: Some(&current) };
        Err(Box::new(match self.review(tool, call, approval, facts) {
            CallVerdict::Allow(_, nature) => return Ok(Some(nature.approved)),
            CallVerdict::Deny(reason) => CallResult::denied(&reason),
            CallVerdict::Halt(message) => CallResult::new(CallStatus::Halted, message),
            _ => CallResult::new(CallStatus::Error, PATHS_CHANGED),
        }))
    }
}

impl ExecuteContext {
    /// Returns the paths that this call must pass over while it searches or lists `folder`, which is
    /// relative to the tool's `root`. This looks at the file system, so it blocks.
    ///
    /// They are the paths that the patterns of the tool's halt, deny and ask rules cover. Rules for
    /// `other_actions` count as well, so that a search shows nothing that may not be read. An ask
    /// rule that covers the call itself does not count, because the call has been approved.
    ///
    /// ```
    /// use std::path::Path;
    ///
    /// fn visible<'a>(found: &[&'a Path], cx: &haltable::ExecuteContext) -> Vec<&'a Path> {
    ///     let restricted = cx.restricted_paths(Path::new("/srv/notes"), Path::new("."), &["read"]);
    ///     found.iter().copied().filter(|path| !restricted.contains(path)).collect()
    /// }
    /// ```
    pub fn restricted_paths(
        &self,
        root: &Path,
        folder: &Path,
        other_actions: &[&str],
    ) -> RestrictedPaths {
        let rules = self.value::<Caller>().into_iter().flat_map(|caller| caller.policy.rules());
        let patterns = rules
            .filter_map(|rule| rule.restriction_within(self.call(), root, folder, other_actions));
        RestrictedPaths::new(root, patterns.cloned().collect())
    }
}

/// Returns the absolute paths that a call's agent and its ancestors [protect](crate::AgentBuilder::protect).
pub fn protected_paths(cx: &ExecuteContext) -> Vec<PathBuf> {
    let caller = cx.value::<Caller>();
    caller.map(|caller| caller.policy.protected_paths().into_paths()).unwrap_or_default()
}

/// Whether a halt, deny or ask rule may hold for another action of a call's tool, whatever its path.
pub fn is_action_restricted(cx: &ExecuteContext, action: &str) -> bool {
    let mut rules = cx.value::<Caller>().into_iter().flat_map(|caller| caller.policy.rules());
    rules.any(|rule| rule.restricts_action(&cx.call().tool, action))
}
