//! Charges the model requests that a tool makes to the run of the tool's call.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::caller::{Caller, SessionCall, Supervisor};
use crate::{
    context::{ExecuteContext, ScopeGuard},
    error::BuildError,
    model::{DynModel, Payer, Payment},
    policy::Quotas,
    protocol::{Charge, RequestId},
    store::ChainBudget,
};

const CALL_ENDED: &str = "The call that made the request has ended.";

impl DynModel {
    /// Returns this model for use inside a tool. Each of its requests counts towards the budgets and
    /// quotas of the call's run, and fails once one of them is used up or the call has ended.
    ///
    /// This fails if the run has a limit on cost and the model has no [prices](Self::prices).
    ///
    /// ```
    /// use haltable::{Agent, ExecuteContext, ToolError, model::DynModel};
    ///
    /// async fn summarise(text: &str, model: DynModel, cx: &ExecuteContext) -> Result<String, ToolError> {
    ///     let agent = Agent::builder(model.charged_to(cx)?).instructions("Summarise.").build()?;
    ///     Ok(agent.spawn().run(text).await?.text)
    /// }
    /// ```
    pub fn charged_to(self, cx: &ExecuteContext) -> Result<Self, BuildError> {
        let Some(caller) = cx.value::<Caller>() else { return Ok(self) };
        self.validate(caller.policy.limits())?;

        let session = match &caller.supervisor {
            Supervisor::Session(session) => Some(session.clone()),
            Supervisor::Standalone(_) => None,
        };
        let mut quotas = caller.policy.quotas();
        if let Some(chain_budget) = cx.value::<ChainBudget>() {
            quotas.add_all(&chain_budget.quotas);
        }
        let payer: Arc<dyn Payer> = Arc::new(CallPayer { cx: cx.clone(), session, quotas });
        Ok(self.with_payer(&payer))
    }
}

struct CallPayer {
    cx: ExecuteContext,
    /// This is `None` for a call outside a session, which has quotas but no run.
    session: Option<Arc<dyn SessionCall>>,
    quotas: Quotas,
}

impl Payer for CallPayer {
    fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    fn token(&self) -> &CancellationToken {
        self.cx.token()
    }

    fn admit(&self) -> BoxFuture<'_, Result<Box<dyn Payment>, String>> {
        Box::pin(async {
            let mut payment = CallPayment {
                id: RequestId::new(),
                session: self.session.clone(),
                charge: None,
                _scope_guard: self.cx.scope().enter("a model request").ok_or(CALL_ENDED)?,
            };
            if let Some(session) = &self.session {
                session.begin_request(payment.id).await.map_err(|_| CALL_ENDED)??;
            }
            payment.charge = Some(Charge::default());
            Ok(Box::new(payment) as Box<dyn Payment>)
        })
    }
}

struct CallPayment {
    id: RequestId,
    session: Option<Arc<dyn SessionCall>>,
    /// This is `None` until the request has been admitted.
    charge: Option<Charge>,
    /// Keeps the call's result from overtaking the charge.
    _scope_guard: ScopeGuard,
}

impl Payment for CallPayment {
    fn set_charge(&mut self, charge: Charge) {
        self.charge = Some(charge);
    }
}

impl Drop for CallPayment {
    fn drop(&mut self) {
        if let Some(session) = &self.session {
            session.end_request(self.id, self.charge);
        }
    }
}
