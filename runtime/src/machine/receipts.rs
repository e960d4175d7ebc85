//! The latest commands that came with an idempotency key.

use std::{collections::VecDeque, sync::Arc};

use crate::{entry::Receipt, sender::Sender};

const MAX_RECEIPTS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Receipts(VecDeque<Arc<Receipt>>);

impl Receipts {
    pub fn find(&self, sender: &Sender) -> Option<&Receipt> {
        let key = sender.key.as_ref()?;
        let mut receipts = self.0.iter().map(|receipt| &**receipt);
        receipts.find(|receipt| receipt.by == sender.name && receipt.key == *key)
    }

    pub(super) fn add(&mut self, receipt: &Arc<Receipt>) {
        self.0.push_back(receipt.clone());
        if self.0.len() > MAX_RECEIPTS {
            self.0.pop_front();
        }
    }
}
