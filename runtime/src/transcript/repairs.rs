//! What a session has learnt about the requests that each of its models accepts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The number of models that a session keeps a record of. The one that answered longest ago is
/// forgotten first.
const MAX_MODELS: usize = 8;

/// What the requests to one model go without. The transcript itself stays whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Repairs {
    /// The body fields that haltable would have added.
    pub fields: Vec<String>,
    /// The limit on output tokens that replaces haltable's default.
    pub max_output_tokens: Option<u64>,
    pub tools: Vec<OmittedTool>,
    /// Whether the model is left to decide where the agent would force a call.
    pub without_forced_call: bool,
    /// Whether the signed or encrypted reasoning of earlier replies is left out.
    pub without_reasoning: bool,
    pub images: ImageRepair,
    /// The digests of single images that are left out.
    pub refused_images: Vec<u32>,
}

/// A tool that is not offered. It is offered again once its declaration has another digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OmittedTool {
    pub name: Box<str>,
    pub digest: u32,
}

/// Which images a request has. Each variant gives up all that the ones before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ImageRepair {
    #[default]
    Unchanged,
    /// Large images are scaled down, and those that cannot be decoded are left out.
    Smaller,
    OnlyLatest,
    NoImages,
}

/// The records of the models that have answered in a session, the latest first. Clones share them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ModelRecords(Arc<Vec<ModelRecord>>);

#[derive(Clone, Debug, PartialEq)]
struct ModelRecord {
    model: Arc<str>,
    repairs: Option<Box<Repairs>>,
    /// The estimated tokens in the messages of the largest request that the model has accepted.
    largest_accepted: usize,
}

impl ModelRecords {
    /// Returns the model that gave the latest reply.
    pub fn latest(&self) -> Option<&str> {
        self.0.first().map(|record| &*record.model)
    }

    pub fn repairs(&self, model: &str) -> Repairs {
        self.find(model).and_then(|record| record.repairs.as_deref()).cloned().unwrap_or_default()
    }

    /// Returns the estimated tokens in the messages of the largest request that the model has
    /// accepted.
    pub fn largest_accepted(&self, model: &str) -> usize {
        self.find(model).map_or(0, |record| record.largest_accepted)
    }

    /// Records that this model has answered. The methods below then apply to it.
    pub fn set_latest(&mut self, model: &Arc<str>) {
        let records = Arc::make_mut(&mut self.0);
        let record = match records.iter().position(|record| record.model == *model) {
            Some(position) => records.remove(position),
            None => ModelRecord { model: model.clone(), repairs: None, largest_accepted: 0 },
        };
        records.truncate(MAX_MODELS - 1);
        records.reserve_exact(1);
        records.insert(0, record);
    }

    pub fn set_repairs(&mut self, repairs: &Repairs) {
        if let Some(record) = Arc::make_mut(&mut self.0).first_mut() {
            record.repairs = Some(Box::new(repairs.clone()));
        }
    }

    pub fn record_accepted(&mut self, estimated_tokens: usize) {
        if let Some(record) = Arc::make_mut(&mut self.0).first_mut() {
            record.largest_accepted = record.largest_accepted.max(estimated_tokens);
        }
    }

    /// Forgets the accepted sizes after a request has failed. They are only estimates, and a server
    /// may since have been given a smaller context, so they must not rule out a compaction for good.
    pub fn forget_accepted(&mut self) {
        for record in Arc::make_mut(&mut self.0) {
            record.largest_accepted = 0;
        }
    }

    fn find(&self, model: &str) -> Option<&ModelRecord> {
        self.0.iter().find(|record| *record.model == *model)
    }
}
