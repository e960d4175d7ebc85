//! A crash test finds a refund that is declared repeatable, but ignores its idempotency key.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use haltable::model::{ScriptedModel, Turn};
use haltable::testing::{CrashTest, Trial};
use haltable::tool::{Nature, ToolBuilder};
use haltable::{Agent, BuildError, DynTool, ExecuteContext, ToolError};
use serde_json::json;

/// A stand-in for the payment provider. Clones share the same books.
#[derive(Clone, Default)]
struct Payments(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    keys: HashSet<String>,
    euros_refunded: u32,
}

impl Payments {
    /// Pays, unless an earlier request has had the same key.
    fn refund(&self, euros: u32, key: Option<String>) {
        let mut books = self.0.lock().unwrap();
        if key.is_none_or(|key| books.keys.insert(key)) {
            books.euros_refunded += euros;
        }
    }
}

/// Refunds an order.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    euros: u32,
}

async fn careless_refund(args: Refund, cx: ExecuteContext) -> Result<&'static str, ToolError> {
    let payments = cx.value::<Payments>().ok_or("there is no payment provider")?;
    payments.refund(args.euros, None);
    Ok("Refunded.")
}

async fn fixed_refund(args: Refund, cx: ExecuteContext) -> Result<&'static str, ToolError> {
    let payments = cx.value::<Payments>().ok_or("there is no payment provider")?;
    payments.refund(args.euros, Some(cx.idempotency_key()));
    Ok("Refunded.")
}

fn agent(payments: &Payments, refund: ToolBuilder<Refund>) -> Result<Agent, BuildError> {
    let turns = [Turn::call("refund", json!({"euros": 40})), Turn::text("It is on its way.")];
    Agent::builder(ScriptedModel::by_prompt([("money back", turns)]))
        .tool(refund.nature(|_| Nature::changes().repeatable()))
        .value(payments.clone())
        .approve_by_command()
        .build()
}

fn crash_test(refund: fn() -> ToolBuilder<Refund>) -> CrashTest<Payments> {
    CrashTest::new(async || Payments::default(), move |payments| agent(payments, refund()))
        .prompt("I want my money back.")
        .approve("refund")
}

async fn pays_what_it_reports(payments: &Payments, trial: &Trial) {
    let reported = trial.results("refund").iter().filter(|result| result.is_ok()).count() as u32;
    let paid = payments.0.lock().unwrap().euros_refunded;
    assert!(paid == 40 * reported, "{paid} euros are paid for {reported} refund of 40");
}

#[tokio::main]
async fn main() {
    // In a test, `check` in place of `try_check` panics with this report.
    let careless = crash_test(|| DynTool::builder(careless_refund));
    let failure = careless.try_check(pays_what_it_reports).await.expect_err("the bug is found");
    println!("{failure}\n");

    let fixed = crash_test(|| DynTool::builder(fixed_refund));
    let report = fixed.check(pays_what_it_reports).await;
    println!("With its idempotency key, the refund passes all {} trials.", report.trials);
}
