//! `computer_tool`.

mod contract;
pub mod display;
mod x11;

use haltable::{Agent, CallResult, CallStatus, ExecuteContext, Toolbox, model::ScriptedModel};
use haltable_tools::computer::ComputerTool;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::support::TEST_TIMEOUT;

/// A session whose calls are all approved.
struct User(Toolbox);

impl User {
    fn of(tool: ComputerTool) -> Self {
        let agent =
            Agent::builder(ScriptedModel::new([])).tool(tool).approve_all().grace(TEST_TIMEOUT);
        Self(agent.build().unwrap().toolbox())
    }

    async fn call(&self, arguments: Value) -> CallResult {
        self.0.execution("computer_tool", arguments).unwrap().run().await
    }

    /// A call that must succeed.
    async fn does(&self, arguments: Value) -> CallResult {
        let result = self.call(arguments).await;
        assert_eq!(result.status, CallStatus::Ok, "{}", result.output);
        result
    }

    /// A call that is cancelled once `moment` has come.
    async fn cancels(&self, arguments: Value, moment: impl Future<Output = ()>) -> CallResult {
        let token = CancellationToken::new();
        let cx = ExecuteContext::default().with_token(&token);
        let call = self.0.execution("computer_tool", arguments).unwrap().run_with(&cx);
        let cancel = async {
            moment.await;
            token.cancel();
        };
        let (result, ()) = tokio::join!(call, cancel);
        assert_eq!(result.status, CallStatus::Cancelled, "{}", result.output);
        result
    }
}
