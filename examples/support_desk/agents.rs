//! Builds the agent that works on a ticket. Each feature of the desk adds one statement here.

use std::time::Duration;

use haltable::model::{DynModel, Model, Prices};
use haltable::store::SessionInfo;
use haltable::{Agent, AgentSource, BuildError, Rule};
use haltable_tools::ask::AskTool;
use haltable_tools::eval::EvalTool;
use haltable_tools::message::MessageTool;
use haltable_tools::schedule::ScheduleTool;

use crate::allowance::Allowances;
use crate::cards::HideCards;
use crate::router::Router;
use crate::shop::Shop;
use crate::tools::{Account, look_up_order, refund_tool, replace_order_tool};

/// What the desk stores as a session's metadata.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Ticket {
    pub language: String,
}

#[derive(Clone)]
pub struct Agents {
    model: DynModel,
    shop: Shop,
    pub allowances: Allowances,
}

impl AgentSource for Agents {
    async fn agent(&self, session: SessionInfo) -> Result<Agent, BuildError> {
        let customer = session.user.ok_or(BuildError::new("the ticket has no customer"))?;
        if session.name == Some(format!("{customer}/stock")) {
            return self.build_stock_agent(&customer);
        }
        let ticket: Ticket = serde_json::from_value(session.metadata)
            .map_err(|error| BuildError::new(format!("the metadata is not a ticket: {error}")))?;
        self.build(&customer, &ticket)
    }
}

impl Agents {
    pub fn new(model: impl Model, shop: Shop) -> Self {
        let model = DynModel::new(model).prices(Prices::per_million(3.0, 15.0));
        Self { model, shop, allowances: Allowances::default() }
    }

    fn build(&self, customer: &str, ticket: &Ticket) -> Result<Agent, BuildError> {
        let agent = Agent::builder(self.model.clone())
            .instructions(format!("You work at a router shop. Answer in {}.", ticket.language))
            .value(Account { customer: customer.to_owned(), shop: self.shop.clone() })
            .tool(look_up_order);

        let agent = agent
            .tool(refund_tool())
            .rule(Rule::ask("refund").role("manager"))
            .approve_by_command();

        let agent = agent.hook(HideCards).without_deltas();

        let agent = agent.max_cost(0.50).quota(self.allowances.of(customer));

        let agent = agent
            .tool(EvalTool::with_driver(Router { customer: customer.to_owned() }))
            .rule(Rule::allow("eval_tool"))
            .tool_timeout(Duration::from_secs(30));

        let agent = agent.tool(ScheduleTool::new());

        let agent = agent.tool(AskTool::new()).tool(MessageTool::new());

        let agent = agent
            .tool(replace_order_tool())
            .rule(Rule::ask("replace_order").role("manager").in_background());

        agent.build()
    }

    fn build_stock_agent(&self, customer: &str) -> Result<Agent, BuildError> {
        Agent::builder(self.model.clone())
            .instructions("You keep track of what a router shop has in stock.")
            .quota(self.allowances.of(customer))
            .build()
    }
}
