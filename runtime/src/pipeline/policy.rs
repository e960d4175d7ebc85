//! An agent's policy, which is a chain of its own settings and those of its ancestors.

use std::{collections::HashMap, iter, path::PathBuf, sync::Arc};

use crate::{
    context::Extensions,
    hook::Hooks,
    policy::{
        DynApprover, LimitSettings, Limits, ProtectedPaths, Quotas, Rule, ToolInstance, Verdict,
    },
    tool::{DynTool, Registry, ToolList},
};

/// What one agent sets for itself and for everything below it.
#[derive(Clone, Default)]
pub(crate) struct PolicyLink {
    pub rules: Vec<Rule>,
    pub hooks: Hooks,
    pub limits: LimitSettings,
    pub quotas: Quotas,
    pub without_deltas: bool,
    pub approvals: ApprovalMode,
    pub values: Extensions,
    /// The absolute paths that no remembered approval covers.
    pub protected: Vec<PathBuf>,
    /// The agent's fixed tools and its registries, by which a tool's instance is recognised.
    pub tools: ToolList,
    pub registries: Vec<Registry>,
}

impl PolicyLink {
    /// Returns the name of the agent's tool that declares that it calls `tool`, and the place of
    /// `tool` among the tools of its name that are called.
    fn caller_of(&self, tool: &DynTool) -> Option<String> {
        self.tools.iter().find_map(|caller| {
            let called = caller.with_nested_tools();
            let mut namesakes = called.iter().filter(|known| known.name() == tool.name());
            let index = namesakes.position(|known| known.id() == tool.id())?;
            Some(format!("{}/{index}", caller.name()))
        })
    }
}

/// Who decides on a call that needs approval.
#[derive(Clone, Default)]
pub(crate) enum ApprovalMode {
    /// Nobody does, so the call is denied.
    #[default]
    Nobody,
    /// The call is approved without asking.
    AllApproved,
    /// The call waits for a command that answers it.
    Commands,
    /// The host's approver is asked.
    Approver(Arc<dyn DynApprover>),
}

impl ApprovalMode {
    pub fn approver(&self) -> Option<&Arc<dyn DynApprover>> {
        match self {
            Self::Approver(approver) => Some(approver),
            Self::Nobody | Self::AllApproved | Self::Commands => None,
        }
    }
}

/// An agent's link, followed by its parent's policy. Work must pass every link, so an agent can
/// only tighten what its ancestors have set. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Policy {
    node: Arc<Node>,
}

#[derive(Clone)]
struct Node {
    link: Arc<PolicyLink>,
    parent: Option<Policy>,
    /// The name under which the parent knows the agent. The root has none.
    agent_name: Option<Arc<str>>,
    /// The tightest limits of the chain. They are worked out once, as every step reads them.
    limits: Limits,
    /// The link's registries or, in a [snapshot](Policy::snapshot), their frozen copies.
    registries: Vec<Registry>,
}

impl Node {
    /// Returns the tool of this name that the agent's model is offered.
    fn offered(&self, name: &str) -> Option<DynTool> {
        let fixed = self.link.tools.find(name).cloned();
        fixed.or_else(|| self.registries.iter().find_map(|registry| registry.find(name)))
    }

    /// Whether the agent's model is offered this very tool.
    fn offers(&self, tool: &DynTool) -> bool {
        self.offered(tool.name()).is_some_and(|offered| offered.id() == tool.id())
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::root(PolicyLink::default())
    }
}

impl Policy {
    pub fn root(link: PolicyLink) -> Self {
        Self::new(Arc::new(link), None, None)
    }

    /// Returns the policy of the same agent when it works below `parent`.
    pub fn below(&self, parent: &Self, agent_name: Option<Arc<str>>) -> Self {
        Self::new(self.node.link.clone(), Some(parent.clone()), agent_name)
    }

    fn new(link: Arc<PolicyLink>, parent: Option<Self>, agent_name: Option<Arc<str>>) -> Self {
        let inherited = parent.iter().flat_map(Self::links).map(|link| link.limits);
        let settings: Vec<LimitSettings> = inherited.chain([link.limits]).collect();
        let limits = Limits::tightest(&settings);
        let registries = link.registries.clone();
        Self { node: Arc::new(Node { link, parent, agent_name, limits, registries }) }
    }

    /// Returns this policy with the tools that its registries have now.
    pub fn snapshot(&self) -> Self {
        if self.nodes().all(|node| node.registries.is_empty()) {
            return self.clone();
        }
        let mut node = Node::clone(&self.node);
        node.parent = node.parent.as_ref().map(Self::snapshot);
        node.registries = node.registries.iter().map(Registry::frozen).collect();
        Self { node: Arc::new(node) }
    }

    /// Returns what the agent itself has set.
    pub fn own_link(&self) -> &PolicyLink {
        &self.node.link
    }

    pub fn agent_name(&self) -> Option<&Arc<str>> {
        self.node.agent_name.as_ref()
    }

    pub fn limits(&self) -> &Limits {
        &self.node.limits
    }

    /// Returns the root's way of approving, which is the whole tree's.
    pub fn approvals(&self) -> &ApprovalMode {
        &self.links().last().unwrap_or(self.own_link()).approvals
    }

    /// Returns the rules that count. Only the root's can allow a call, because a child's would
    /// spare it an approval that the root requires.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.nodes().flat_map(|node| {
            let is_root = node.parent.is_none();
            node.link.rules.iter().filter(move |rule| is_root || rule.verdict != Verdict::Allow)
        })
    }

    /// Returns, for each tool that has any, the strictest verdict of the rules that cover all its calls.
    pub fn blanket_verdicts(&self) -> HashMap<&str, Verdict> {
        let mut verdicts = HashMap::new();
        for rule in self.rules().filter(|rule| rule.covers_every_call()) {
            let strictest = verdicts.entry(rule.tool.as_str()).or_insert(rule.verdict);
            *strictest = rule.verdict.max(*strictest);
        }
        verdicts
    }

    pub fn protected_paths(&self) -> ProtectedPaths {
        self.links().flat_map(|link| link.protected.iter().cloned()).collect()
    }

    /// Identifies a tool by the highest agent that has it, so that agents which share a tool share
    /// its remembered approvals. A tool that no agent declares is known only in this process.
    pub fn instance_of(&self, tool: &DynTool) -> ToolInstance {
        let mut nodes: Vec<&Node> = self.nodes().collect();
        nodes.reverse();
        let found = nodes.iter().enumerate().find_map(|(depth, node)| {
            let variant = if node.offers(tool) { None } else { Some(node.link.caller_of(tool)?) };
            Some((depth, variant))
        });

        let (depth, variant) = found.unwrap_or_else(|| (0, Some(tool.id().to_string())));
        let owners = nodes.iter().skip(1).take(depth);
        let owner = owners.map(|node| node.agent_name.clone().unwrap_or_default()).collect();
        ToolInstance { owner, variant, resource: tool.resource.clone() }
    }

    /// Returns the tool that a nested call of this name is taken to have: the nearest agent's own,
    /// or else the first that one of its tools declares that it calls.
    pub fn find_tool(&self, name: &str) -> Option<DynTool> {
        self.nodes().find_map(|node| {
            let mut called = node.link.tools.iter().flat_map(DynTool::with_nested_tools);
            node.offered(name).or_else(|| called.find(|tool| tool.name() == name))
        })
    }

    pub fn has_hooks(&self) -> bool {
        self.links().any(|link| !link.hooks.is_empty())
    }

    /// Returns all hooks. The root's come last, so that the root has the last word.
    pub fn hooks(&self) -> Hooks {
        let mut hooks = Hooks::default();
        for link in self.links() {
            hooks.extend(&link.hooks);
        }
        hooks
    }

    pub fn quotas(&self) -> Quotas {
        let mut quotas = Quotas::default();
        for link in self.links() {
            quotas.add_all(&link.quotas);
        }
        quotas
    }

    /// Whether subscribers may see only what has passed the hooks.
    pub fn without_deltas(&self) -> bool {
        self.links().any(|link| link.without_deltas)
    }

    /// Returns the host's values. They restrict nothing, so an agent's own hide its ancestors'.
    pub fn values(&self) -> Extensions {
        match &self.node.parent {
            Some(parent) => parent.values().merged_with(&self.node.link.values),
            None => self.node.link.values.clone(),
        }
    }

    /// Returns the links, from the agent's own to the root's.
    fn links(&self) -> impl Iterator<Item = &PolicyLink> {
        self.nodes().map(|node| &*node.link)
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        iter::successors(Some(&*self.node), |node| Some(&*node.parent.as_ref()?.node))
    }
}
