//! Warns of a team that may not work as its host expects.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::config::Agent;
use crate::{
    pipeline::{ApprovalMode, Policy},
    policy::{Exposure, Rule, Verdict},
    tool::DynTool,
};

impl Agent {
    /// Returns what looks wrong with the agent or its team, one warning a line. The warnings are
    /// also logged when the agent is built. There are two kinds:
    ///
    /// - The team reads private data, takes in untrusted content, and can send data out without
    ///   approval.
    /// - A sub-agent or a handoff target has an allow rule, which has no effect below the root.
    pub fn warning(&self) -> Option<String> {
        let warnings: Vec<String> =
            self.exposure_warning().into_iter().chain(self.allow_rule_warnings()).collect();
        (!warnings.is_empty()).then(|| warnings.join("\n"))
    }

    /// Warns of each member's allow rule, unless the root allows the same calls anyway.
    fn allow_rule_warnings(&self) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        let root = &self.config.policy;
        if matches!(root.approvals(), ApprovalMode::AllApproved) {
            return warnings;
        }

        let allows = |rule: &&Rule| rule.verdict == Verdict::Allow;
        for member in self.config.team() {
            let Some(name) = member.policy.agent_name() else { continue };
            for rule in member.policy.own_link().rules.iter().filter(allows) {
                if !root.rules().filter(allows).any(|own| own.covers(rule)) {
                    warnings.insert(format!(
                        "The rule of `{name}` that allows {rule} has no effect, because only a \
                         team's first agent can allow calls. Add the rule to that agent."
                    ));
                }
            }
        }
        warnings
    }

    /// Warns of a team that untrusted content, such as a web page, could trick into leaking private
    /// data.
    fn exposure_warning(&self) -> Option<String> {
        let private = self.usable_tools(|_, tool| tool.has_exposure(Exposure::PrivateData))?;
        let untrusted =
            self.usable_tools(|_, tool| tool.has_exposure(Exposure::UntrustedContent))?;
        let outbound = self.usable_tools(|rules, tool| rules.can_send_without_approval(tool))?;
        Some(format!(
            "This agent reads private data ({private}), takes in untrusted content ({untrusted}), \
             and can send data out without approval ({outbound}). That content could make it give \
             the data away; have a rule ask before the last, or take a tool away."
        ))
    }

    /// Lists the names of the team's tools that satisfy `predicate` and that no rule forbids
    /// outright. Returns `None` if there are none.
    fn usable_tools(&self, predicate: impl Fn(&ToolRules<'_>, &DynTool) -> bool) -> Option<String> {
        let mut names = Vec::new();
        for member in self.config.team() {
            let rules = ToolRules::of(&member.policy);
            for tool in &member.reachable_tools() {
                if !rules.forbids(tool) && predicate(&rules, tool) {
                    names.push(tool.name().to_owned());
                }
            }
        }

        names.sort();
        names.dedup();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

/// What an agent's policy says of whole tools.
struct ToolRules<'a> {
    /// The strictest verdict of the rules that cover every call of a tool.
    verdicts: HashMap<&'a str, Verdict>,
    /// The tools of which a rule allows some calls.
    allowed: HashSet<&'a str>,
    approves_all: bool,
}

impl<'a> ToolRules<'a> {
    fn of(policy: &'a Policy) -> Self {
        let allow_rules = policy.rules().filter(|rule| rule.verdict == Verdict::Allow);
        Self {
            verdicts: policy.blanket_verdicts(),
            allowed: allow_rules.map(|rule| rule.tool.as_str()).collect(),
            approves_all: matches!(policy.approvals(), ApprovalMode::AllApproved),
        }
    }

    fn forbids(&self, tool: &DynTool) -> bool {
        self.verdicts.get(tool.name()).is_some_and(|verdict| *verdict >= Verdict::Deny)
    }

    fn can_send_without_approval(&self, tool: &DynTool) -> bool {
        let sends_by_default = tool.has_exposure(Exposure::WayOut);
        if !sends_by_default && !tool.has_exposure(Exposure::WayOutIfApproved) {
            return false;
        }

        let always_asks = self.verdicts.get(tool.name()) == Some(&Verdict::Ask);
        self.approves_all
            || (!always_asks && (sends_by_default || self.allowed.contains(tool.name())))
    }
}
