//! Compares a request with the one that today's agent would make of the same conversation.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use regex::{Captures, Regex};

use super::{
    ReplayError,
    difference::{DifferenceKind, Finding},
    hooks::vetoed,
    player::{Place, Player},
    real_model,
};
use crate::{
    agent::{Agent, Offer, SEARCH_TOOL, describe_choice, describe_message},
    hook::{Draft, Veto},
    journal::{Capacity, Edits, OfferedTool, Setup},
    machine::AgentView,
    model::Request,
    protocol::Message,
    text::secret::MASK,
    tool::DynTool,
};

const SENT: &str = "The request is sent.";

impl Player<'_> {
    pub fn recorded_setup(&self, place: &Place<'_>) -> Option<Arc<Setup>> {
        self.outline.setups.get(&self.state(place).requests.setup?).cloned()
    }

    /// Compares the request to which the model gave this reply.
    pub async fn compare_request(
        &mut self,
        place: &Place<'_>,
        reply: Option<&Message>,
    ) -> Result<(), ReplayError> {
        let config = &*place.agent.config;
        let cx = self.hook_context(place, &place.agent);
        let (offer, max_tools) = self.offer(place);
        let state = self.state(place);
        let parts = config.request_parts(offer.as_ref(), state.history(), max_tools);
        let request = parts.request(state.history(), state.progress());

        let draft = match config.policy.before_request(request, &cx).await {
            Ok(draft) => draft,
            Err(veto) => {
                self.report(place, vetoed("request", SENT, &veto));
                return Ok(());
            }
        };
        if self.replay.uses_real_model {
            let request = Draft::or(draft.as_ref(), request);
            let finding = real_model::compare(&place.agent, state, request, &cx, reply).await?;
            if let Some(finding) = finding {
                self.report(place, finding);
            }
            return Ok(());
        }

        // Format 1 has recorded nothing to compare with.
        let Some((digest, recorded)) = state.requests.setup.zip(self.recorded_setup(place)) else {
            return Ok(());
        };
        let today = config.describe_request(offer.as_ref(), request, draft.as_ref());
        let mut edit_findings = Vec::new();
        if today.edits != state.requests.edits {
            let again: Result<Option<Draft>, Veto> =
                config.policy.before_request(request, &cx).await;
            let again = again.ok().flatten();
            let edits = ComparedEdits {
                recorded: state.requests.edits,
                today: today.edits,
                again: config.describe_request(offer.as_ref(), request, again.as_ref()).edits,
                has_same_setup: digest == today.digest,
            };
            edit_findings = edits.findings(request, Draft::or(draft.as_ref(), request));
        }

        // A changed setup is reported once, and not for each of its requests.
        let mut findings = Vec::new();
        if let Some(setup) = &today.setup
            && digest != today.digest
            && self.compared_setups.insert((digest, today.digest))
        {
            let stand_ins = &self.replay.stand_ins;
            let (recorded, setup) = (without(stand_ins, &recorded), without(stand_ins, setup));
            findings = compare_setups(&recorded, &setup, &place.agent);
        }
        for finding in findings.into_iter().chain(edit_findings) {
            self.report(place, finding);
        }
        Ok(())
    }

    /// Checks that the hooks still keep a request from the model.
    pub async fn compare_withheld_request(&mut self, place: &Place<'_>) {
        let config = &*place.agent.config;
        let cx = self.hook_context(place, &place.agent);
        let (offer, max_tools) = self.offer(place);
        let state = self.state(place);
        let parts = config.request_parts(offer.as_ref(), state.history(), max_tools);
        let request = parts.request(state.history(), state.progress());

        // The hooks may have refused the request for a summary instead, which has no tools.
        for request in [request, Request::new(request.messages)] {
            if config.policy.before_request(request, &cx).await.is_err() {
                return;
            }
        }
        let summary = "A hook kept the request from the model, and no longer does.";
        let finding = Finding::new(DifferenceKind::Decision, summary, "It is withheld.", SENT);
        self.report(place, finding.with_statuses("denied", "allowed"));
    }

    /// Returns what today's agent offers on the recorded date to a model of the recorded size, with
    /// the most tools that this model takes.
    fn offer(&self, place: &Place<'_>) -> (Option<Offer>, usize) {
        let config = &*place.agent.config;
        let recorded = self.recorded_setup(place).and_then(|setup| setup.capacity);
        let capacity: Capacity = recorded.unwrap_or_else(|| Offer::capacity_of(&config.model));

        let state = self.state(place);
        let offer = config.has_varying_offer().then(|| {
            let date = config.date(Duration::from_millis(place.time));
            let date = state.date.as_deref().or(date.as_deref());
            config.offer_within(capacity, date, &state.found_tools)
        });
        (offer, capacity.max_tools)
    }
}

/// Leaves out of a setup what depends on the servers of these stand-ins.
fn without(stand_ins: &BTreeSet<String>, setup: &Setup) -> Setup {
    let mut setup = setup.clone();
    if !stand_ins.is_empty() {
        setup.tools.retain(|tool| tool.name != SEARCH_TOOL && !stand_ins.contains(&tool.name));
        setup.server_instructions.clear();
    }
    setup
}

fn compare_setups(recorded: &Setup, today: &Setup, agent: &Agent) -> Vec<Finding> {
    let by_name = |setup: &Setup| -> HashMap<String, OfferedTool> {
        setup.tools.iter().map(|tool| (tool.name.clone(), tool.clone())).collect()
    };
    let (old_tools, new_tools) = (by_name(recorded), by_name(today));
    let mut findings = Vec::new();

    for OfferedTool { name, description, parameters } in &recorded.tools {
        let finding = match (new_tools.get(name), agent.config.tool(name)) {
            (_, None) => {
                let summary = format!("The tool {name} was offered, and is now missing.");
                Finding::new(DifferenceKind::Missing, summary, name, "")
                    .with_statuses("offered", "missing")
            }
            (None, Some(_)) => changed(format!("The tool {name} is no longer offered."), name, "")
                .with_statuses("offered", "missing"),
            (Some(new), Some(tool)) if new.parameters != *parameters => changed(
                format!("The parameters of {name} have changed."),
                "(other parameters, of which only a digest is recorded)",
                format!("{:#}", tool.parameters()),
            ),
            (Some(new), Some(tool)) if new.description != *description => changed(
                format!("The description of {name} has changed."),
                "(another description, of which only a digest is recorded)",
                tool.description(),
            ),
            (Some(_), Some(_)) => continue,
        };
        findings.push(finding.of_tool(name));
    }
    for OfferedTool { name, .. } in &today.tools {
        if !old_tools.contains_key(name) {
            let finding = changed(format!("The tool {name} is now offered too."), "", name);
            findings.push(finding.of_tool(name).with_statuses("missing", "offered"));
        }
    }

    let old = instructions_of(recorded);
    let new = masked_like(&old, instructions_of(today));
    if old != new {
        findings.push(changed("The instructions have changed.", old, new));
    }
    if recorded.tool_choice != today.tool_choice {
        let summary = "The tool choice has changed.";
        findings.push(changed(summary, &recorded.tool_choice, &today.tool_choice));
    }
    findings
}

fn instructions_of(setup: &Setup) -> String {
    let date = if setup.tells_date { "(today's date)" } else { "" };
    let mut paragraphs = vec![&*setup.instructions, date, &*setup.server_instructions];
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}

/// Masks in today's text what is masked in the recorded one, since this process may lack the secret.
fn masked_like(recorded: &str, mut today: String) -> String {
    for line in recorded.lines().filter(|line| line.contains(MASK)) {
        let parts: Vec<_> = line.split(MASK).map(regex::escape).collect();
        if let Ok(pattern) = Regex::new(&format!("(?mR)^{}$", parts.join(r"\S{16,}"))) {
            // Another line may fit the pattern too.
            let mask = |found: &Captures<'_>| {
                recorded.lines().find(|other| *other == &found[0]).unwrap_or(line)
            };
            today = pattern.replace_all(&today, mask).into_owned();
        }
    }
    today
}

/// What the hooks changed in a request then, and what they change today in each of two tries.
struct ComparedEdits {
    recorded: Edits,
    today: Edits,
    again: Edits,
    has_same_setup: bool,
}

impl ComparedEdits {
    /// `before` is today's request as the hooks get it, and `after` as they leave it.
    fn findings(&self, before: Request<'_>, after: Request<'_>) -> Vec<Finding> {
        type Digest = fn(&Edits) -> Option<u32>;
        type Render = fn(Request<'_>) -> String;
        let parts: [(&str, Digest, Render); 4] = [
            ("instructions", |edits| edits.instructions, |request| request.instructions.into()),
            ("tools", |edits| edits.tools, |request| tool_names(request.tools)),
            ("tool choice", |edits| edits.tool_choice, |it| describe_choice(it.tool_choice)),
            ("messages", |edits| edits.messages, |it| transcript(it.messages)),
        ];

        let mut findings = Vec::new();
        for (part, digest, render) in parts {
            let (old, new) = (digest(&self.recorded), digest(&self.today));
            // The same hook makes something else of another setup, which has been reported. A hook
            // that adds a time or an id of its own never gives the same request twice.
            let is_comparable =
                (self.has_same_setup || part == "messages") && new == digest(&self.again);
            let summary = match (old, new) {
                (None, Some(_)) => format!("A hook now changes the request's {part}."),
                (Some(_), None) => format!("No hook changes the request's {part} any more."),
                _ if old != new && is_comparable => {
                    format!("The hooks now change the request's {part} in another way.")
                }
                _ => continue,
            };

            let mut recorded = render(before);
            if old.is_some() {
                recorded.push_str("\n(and a change by a hook, of which only a digest is recorded)");
            }
            findings.push(changed(summary, recorded, render(after)));
        }
        findings
    }
}

fn tool_names(tools: &[DynTool]) -> String {
    let lines: Vec<_> =
        tools.iter().map(|tool| format!("{}: {}", tool.name(), tool.description())).collect();
    lines.join("\n")
}

fn transcript(messages: &[Message]) -> String {
    messages.iter().map(describe_message).collect::<String>().trim_end().into()
}

fn changed(
    summary: impl Into<String>,
    recorded: impl Into<String>,
    today: impl Into<String>,
) -> Finding {
    Finding::new(DifferenceKind::Request, summary, recorded, today)
}
