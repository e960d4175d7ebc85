//! The user and host of one session. They look at it in the store, and open it only to send a
//! command, so that nothing but the runtime keeps it going.

use haltable::{
    Agent, CallId, CallStage, Command, Decision, Error, OpenCall, Runtime, Sender, Session,
    SessionId, store::Snapshot,
};
use serde_json::json;

use super::agent::{mark, schedule_for, tag_in};
use crate::runtime::simulation::{
    trace::{Fact, HaltSource, SessionIndex, Tag},
    world::World,
};

pub struct User<'a> {
    pub world: &'a World,
    pub runtime: &'a Runtime,
    /// A runtime on the same store without its faults, which only reads.
    pub reader: &'a Runtime,
    pub index: SessionIndex,
    pub id: SessionId,
    pub agent: Agent,
}

impl User<'_> {
    /// Does a few things at random. `may_close` is false if nothing would resume the session.
    pub async fn act_randomly(&self, may_close: bool) {
        let world = self.world;
        let mut _held: Option<Session> = None;
        for _ in 0..world.pick(&[4, 8, 16]) {
            world.random_delay().await;
            match world.below(16) {
                0..4 => _ = self.send(Sender::new("ann"), Command::prompt("Go.")).await,
                4 | 5 => self.send_event(world.new_key(self.index)).await,
                // The source of an event may not have seen the acknowledgement.
                6 => {
                    if let Some(tag) = self.any_of(world.keys(self.index)) {
                        self.send_event(tag).await;
                    }
                }
                7 => {
                    let tag = world.next_id();
                    if self.command(Command::schedule(schedule_for(tag))).await {
                        world.note(self.index, Fact::ScheduleAccepted(tag));
                    }
                }
                8..12 => {
                    if let Some(call) = self.any_of(self.open_calls().await) {
                        self.answer(&call).await;
                    }
                }
                12 | 13 => self.cancel().await,
                14 if may_close && world.one_in(2) => {
                    world.note(self.index, Fact::StopSent);
                    self.runtime.close(self.id).await;
                }
                _ => _held = if world.one_in(2) { self.open().await.ok() } else { None },
            }
        }
    }

    /// Answers all that waits for a person, and ends the cron lines. Returns whether there was any.
    pub async fn tidy_up(&self) -> bool {
        let snapshot = self.snapshot().await;
        let calls = [snapshot.questions(), snapshot.approvals()].concat();
        for call in &calls {
            self.answer(call).await;
        }

        let mut schedules = snapshot.schedules();
        schedules.retain(|schedule| schedule.cron.is_some());
        for schedule in &schedules {
            self.command(Command::unschedule(&schedule.id)).await;
        }
        !calls.is_empty() || !schedules.is_empty()
    }

    /// The tags of all that the model has been told.
    pub async fn heard(&self) -> Vec<Tag> {
        self.snapshot().await.transcript().iter().filter_map(tag_in).collect()
    }

    pub async fn snapshot(&self) -> Snapshot {
        self.reader.snapshot(self.id).await.unwrap()
    }

    /// Sends a command of the host's, and returns whether it was acknowledged.
    pub async fn command(&self, command: Command) -> bool {
        self.send(Sender::new("host"), command).await
    }

    async fn send(&self, sender: Sender, command: Command) -> bool {
        let Ok(session) = self.open().await else { return false };
        session.send_as(sender, command).await.is_ok()
    }

    async fn open(&self) -> Result<Session, Error> {
        self.runtime.open(self.agent.clone(), self.id).await
    }

    async fn send_event(&self, tag: Tag) {
        let sender = Sender::new("shop").idempotency_key(tag.to_string());
        if self.send(sender, Command::event("shop", json!(mark(tag)))).await {
            self.world.note(self.index, Fact::EventAccepted(tag));
        }
    }

    async fn answer(&self, open: &OpenCall) {
        let (world, call) = (self.world, open.call.id);
        let decision = match open.stage {
            CallStage::Question | CallStage::Waiting if self.halts() => {
                Decision::Halt(self.halt_message(call))
            }
            CallStage::Question => {
                let answer = world.next_id();
                if self.command(Command::result(call, Ok(json!(answer)))).await {
                    world.note(self.index, Fact::AnswerAccepted(call, answer));
                }
                return;
            }
            CallStage::Waiting if world.one_in(4) => Decision::Deny("No.".into()),
            CallStage::Waiting => {
                world.note(self.index, Fact::ApprovalSent(call));
                Decision::Approve
            }
            _ => return,
        };
        self.command(Command::answer(call, decision)).await;
    }

    fn halts(&self) -> bool {
        self.world.config.halts && !self.world.is_calm() && self.world.one_in(8)
    }

    fn halt_message(&self, call: CallId) -> String {
        self.world.halt(self.index, HaltSource::User(call)).to_string()
    }

    async fn cancel(&self) {
        let call = self.any_of(self.open_calls().await).filter(|_| self.world.one_in(2));
        self.world.note(self.index, Fact::StopSent);
        self.command(call.map_or_else(Command::cancel, |open| Command::cancel_call(open.call.id)))
            .await;
    }

    /// The open calls of the session and of its sub-agents.
    async fn open_calls(&self) -> Vec<OpenCall> {
        let own = self.snapshot().await.open_calls();
        own.iter().flat_map(|open| open.calls.clone()).chain(own.clone()).collect()
    }

    fn any_of<T>(&self, mut items: Vec<T>) -> Option<T> {
        let count = items.len() as u64;
        (count > 0).then(|| items.swap_remove(self.world.below(count) as usize))
    }
}
