//! A quota that at random takes time and refuses, and records what it is told.

use haltable::{Quota, QuotaError, Usage};

use super::{
    trace::{Record, SessionIndex},
    world::World,
};

pub const REFUSAL: &str = "The quota is used up.";

pub struct RandomQuota {
    pub world: World,
    pub session: SessionIndex,
}

impl Quota for RandomQuota {
    fn spend(&self, _: &Usage) {}

    fn check(&self) -> Result<(), String> {
        if self.world.one_in(16) { Err(REFUSAL.into()) } else { Ok(()) }
    }

    async fn reserve(&self, _: &Usage) -> Result<(), QuotaError> {
        if self.world.one_in(3) {
            self.world.random_delay().await;
        }
        self.check().map_err(QuotaError::Tokens)?;
        self.world.record(self.session, Record::Reserved);
        Ok(())
    }

    fn settle(&self, _: &Usage, _: &Usage) {
        self.world.record(self.session, Record::Settled);
    }
}
