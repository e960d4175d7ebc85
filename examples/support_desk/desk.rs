//! The desk's operations. In a web server, each would be the body of one route.

use haltable::model::{Message, Model, Role};
use haltable::store::{Filter, SessionInfo, Store, StoreError};
use haltable::{
    CallId, Clock, Command, Decision, Error, NewSchedule, OpenCall, RunId, Runtime, Sender,
    Session, SessionId,
};
use serde_json::{Value, json};

use crate::agents::{Agents, Ticket};
use crate::shop::Shop;

pub struct Desk {
    pub runtime: Runtime,
    agents: Agents,
}

impl Desk {
    pub fn new(store: impl Store, model: impl Model, shop: Shop) -> Self {
        Self { runtime: Runtime::with_store(store), agents: Agents::new(model, shop) }
    }

    pub fn with_clock(self, clock: Clock) -> Self {
        Self { runtime: self.runtime.clock(clock), ..self }
    }

    /// Resumes the work that a crash has cut off, and from then on wakes each ticket when it is due.
    pub fn start(&self) -> Result<(), Error> {
        self.runtime.wake_sessions(self.agents.clone())
    }

    pub async fn open_ticket(&self, customer: &str, language: &str) -> Result<SessionId, Error> {
        let ticket = Ticket { language: language.to_owned() };
        self.runtime.save(SessionInfo::new().user(customer).metadata(json!(ticket))).await
    }

    pub async fn tickets_of(&self, customer: &str) -> Result<Vec<SessionInfo>, Error> {
        self.runtime.list(&Filter::new().user(customer), 50).await
    }

    pub async fn session(&self, ticket: SessionId) -> Result<Session, Error> {
        self.runtime.open(self.agents.clone(), ticket).await
    }

    /// Passes a customer's message to the agent, and returns the run that will answer it.
    pub async fn receive(
        &self,
        customer: &str,
        ticket: SessionId,
        message_id: &str,
        text: &str,
    ) -> Result<Option<RunId>, Error> {
        self.check_owner(customer, ticket).await?;
        let sender = Sender::new(customer).idempotency_key(message_id);
        self.session(ticket).await?.send_as(sender, Command::prompt(text)).await
    }

    /// Waits until the agent can do no more, and returns its reply to the latest message, if any.
    pub async fn reply(&self, ticket: SessionId) -> Result<Option<String>, Error> {
        let session = self.session(ticket).await?;
        session.settled().await?;

        let transcript = session.transcript().await?;
        let is_reply = |message: &&Message| {
            message.role() == Role::Assistant && message.calls().next().is_none()
        };
        Ok(transcript.last().filter(is_reply).map(Message::text))
    }

    pub async fn approvals(&self, ticket: SessionId) -> Result<Vec<OpenCall>, Error> {
        let session = self.session(ticket).await?;
        session.settled().await?;
        session.approvals().await
    }

    pub async fn approve(&self, by: Sender, ticket: SessionId, call: CallId) -> Result<(), Error> {
        let session = self.session(ticket).await?;
        session.send_as(by, Command::answer(call, Decision::Approve)).await?;
        Ok(())
    }

    /// Passes the parcel service's webhook on to a ticket.
    pub async fn parcel_delivered(
        &self,
        ticket: SessionId,
        webhook_id: &str,
        parcel: Value,
    ) -> Result<(), Error> {
        let sender = Sender::new("parcel service").idempotency_key(webhook_id);
        let event = Command::event("parcel_delivered", parcel);
        self.session(ticket).await?.send_as(sender, event).await?;
        Ok(())
    }

    /// Answers the question that the ticket's agent has asked the customer.
    pub async fn answer(&self, customer: &str, ticket: SessionId, text: &str) -> Result<(), Error> {
        self.check_owner(customer, ticket).await?;
        let session = self.session(ticket).await?;
        let question = session.questions().await?.pop().ok_or(StoreError::NotFound)?;
        let answer = Command::result(question.call.id, Ok(json!(text)));
        session.send_as(Sender::new(customer), answer).await?;
        Ok(())
    }

    /// Gives the customer's tickets a stock agent to ask, which counts the stock every Monday.
    pub async fn add_stock_agent(&self, customer: &str) -> Result<SessionId, Error> {
        let info = SessionInfo::new().name(format!("{customer}/stock")).user(customer);
        let stock = self.runtime.open_or_create(self.agents.clone(), info).await?;
        let count = NewSchedule::cron("0 9 * * MON", "Count the stock.").zone("Europe/Oslo");
        stock.send(Command::schedule(count.id("weekly count"))).await?;
        Ok(stock.id())
    }

    pub fn renew_allowance(&self, customer: &str) {
        self.agents.allowances.of(customer).renew();
    }

    /// Fails alike for another customer's ticket and for a ticket that does not exist.
    async fn check_owner(&self, customer: &str, ticket: SessionId) -> Result<(), Error> {
        match self.runtime.find(&ticket.to_string()).await? {
            Some(info) if info.user.as_deref() == Some(customer) => Ok(()),
            _ => Err(StoreError::NotFound.into()),
        }
    }
}
