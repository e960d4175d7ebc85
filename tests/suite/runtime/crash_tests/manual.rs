//! The documentation's examples.

mod page {
    use std::collections::HashSet;
    use std::sync::{Arc, Mutex};

    use haltable::model::{ScriptedModel, Turn};
    use haltable::testing::CrashTest;
    use haltable::tool::{Arguments, Nature};
    use haltable::{Agent, BuildError, DynTool, ExecuteContext};

    /// A stand-in for the payment provider, which pays once for each key.
    type Payments = Arc<Mutex<HashSet<String>>>;

    fn agent(payments: &Payments) -> Result<Agent, BuildError> {
        let refund = DynTool::declare("refund", async |_: Arguments, cx: ExecuteContext| {
            let payments = cx.value::<Payments>().ok_or("there is no payment provider")?;
            payments.lock().unwrap().insert(cx.idempotency_key());
            Ok("Refunded.")
        });
        let turns = [Turn::call("refund", serde_json::json!({})), Turn::text("It is on its way.")];
        Agent::builder(ScriptedModel::by_prompt([("money back", turns)]))
            .tool(refund.nature(|_| Nature::changes().repeatable()))
            .value(payments.clone())
            .approve_by_command()
            .build()
    }

    #[tokio::test] // In your tests, this is `#[tokio::test]`.
    async fn main() {
        CrashTest::new(async || Payments::default(), agent)
            .prompt("I want my money back.")
            .approve("refund")
            .check(async |payments, trial| {
                let reported =
                    trial.results("refund").iter().filter(|result| result.is_ok()).count();
                assert_eq!(payments.lock().unwrap().len(), reported);
            })
            .await;
    }
}
mod api {
    use std::sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    };

    use haltable::model::{ScriptedModel, Turn};
    use haltable::{Agent, BuildError, DynTool, testing::CrashTest, tool::Arguments};

    fn agent(sent: &Arc<AtomicU32>) -> Result<Agent, BuildError> {
        let turns = [Turn::call("mail", serde_json::json!({})), Turn::text("It is sent.")];
        let sent = sent.clone();
        let mail = DynTool::declare("mail", move |_: Arguments| {
            sent.fetch_add(1, SeqCst);
            async { Ok("Sent.") }
        });
        Agent::builder(ScriptedModel::by_prompt([("Mail", turns)])).tool(mail).build()
    }

    #[tokio::test]
    async fn main() {
        CrashTest::new(async || Arc::new(AtomicU32::new(0)), agent)
            .prompt("Mail the invoice.")
            .check(async |sent, _| assert!(sent.load(SeqCst) <= 1))
            .await;
    }
}
