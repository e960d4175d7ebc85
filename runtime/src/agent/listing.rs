//! What an agent's registries hold. It is worked out once for each change, and not for each request.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::{
    config::AgentConfig,
    search::{self, Source},
};
use crate::{
    policy::Verdict,
    tool::{DynTool, Registry},
    transcript::tokens::BYTES_PER_TOKEN,
};

/// The contents of an agent's registries at one moment.
pub(super) struct Listing {
    /// The version of each registry.
    versions: Vec<u64>,
    /// The tools whose names no fixed tool and no earlier registry has.
    pub tools: Vec<DynTool>,
    /// The estimated size of those tools' definitions.
    pub tokens: usize,
    /// The tools of which a rule forbids every call.
    pub forbidden: HashSet<String>,
    /// The registries that have any tool which is not forbidden, each with those tools.
    pub sources: Arc<[Source]>,
    search_tool: OnceLock<Option<DynTool>>,
}

/// An agent's latest listing. A clone starts empty, because it may be for another place in a team,
/// where other rules hold.
#[derive(Default)]
pub(crate) struct ListingCache(Mutex<Option<Arc<Listing>>>);

impl Clone for ListingCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Listing {
    /// Returns the tool that searches this listing, unless there is nothing to find.
    pub fn search_tool(&self) -> Option<&DynTool> {
        let declare = || search::tool(self.sources.clone()).ok();
        if self.sources.is_empty() { None } else { self.search_tool.get_or_init(declare).as_ref() }
    }
}

impl AgentConfig {
    pub(super) fn listing(&self) -> Arc<Listing> {
        // The versions are read first, so that a change during the listing makes it stale.
        let versions: Vec<u64> = self.registries.iter().map(Registry::version).collect();
        let cached = self.listing.0.lock().clone();
        if let Some(listing) = cached.filter(|listing| listing.versions == versions) {
            return listing;
        }

        let listing = Arc::new(self.list_registries(versions));
        // Dropping the old listing can drop tools, so that happens after the lock is released.
        let _old = self.listing.0.lock().replace(listing.clone());
        listing
    }

    fn list_registries(&self, versions: Vec<u64>) -> Listing {
        let verdicts = self.policy.blanket_verdicts().into_iter();
        let forbidden: HashSet<String> = verdicts
            .filter(|(_, verdict)| *verdict >= Verdict::Deny)
            .map(|(tool, _)| tool.into())
            .collect();

        let mut names = HashSet::new();
        let mut tools = Vec::new();
        let mut sources = Vec::new();
        for registry in &self.registries {
            let mut own = registry.list();
            own.retain(|tool| {
                self.tools.find(tool.name()).is_none() && names.insert(tool.name().to_owned())
            });
            tools.extend_from_slice(&own);

            own.retain(|tool| !forbidden.contains(tool.name()));
            if !own.is_empty() {
                sources.push(Source { server: registry.server(), tools: own });
            }
        }

        Listing {
            versions,
            tokens: tools.iter().map(DynTool::definition_bytes).sum::<usize>() / BYTES_PER_TOKEN,
            tools,
            forbidden,
            sources: sources.into(),
            search_tool: OnceLock::new(),
        }
    }
}
