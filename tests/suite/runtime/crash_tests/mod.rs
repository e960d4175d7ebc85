//! Crash tests of users' own agents: they find planted bugs, and let a right agent pass.

mod faults;
mod manual;
mod mistakes;
mod promises;
mod scenarios;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use haltable::{
    Agent, AgentBuilder, DynTool, ExecuteContext, ToolError,
    model::{ScriptedModel, Turn},
    testing::{CrashFailure, CrashTest, Trial},
    tool::{Arguments, Nature, ToolBuilder},
};
use serde_json::json;
use tokio::time::sleep;

use crate::support::assert_has;

/// The world of most tests: a list of what has been done.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Vec<String>>>);

impl Ledger {
    fn add(&self, line: &str) {
        self.0.lock().unwrap().push(line.into());
    }

    fn count(&self, line: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|known| *known == line).count()
    }

    /// Pays, unless it has seen this key before.
    fn pay(&self, key: &str) {
        if self.count(key) == 0 {
            self.add(key);
            self.add("paid");
        }
    }
}

async fn latency() {
    sleep(Duration::from_millis(1)).await;
}

fn tool<F>(
    name: &str,
    code: impl Fn(Ledger, ExecuteContext) -> F + Send + Sync + 'static,
) -> ToolBuilder<Arguments>
where
    F: Future<Output = Result<(), ToolError>> + Send + 'static,
{
    DynTool::declare(name, move |_: Arguments, cx: ExecuteContext| {
        code(cx.value::<Ledger>().unwrap().clone(), cx)
    })
}

/// A repeatable tool, which is right only if it uses its idempotency key.
fn pay(uses_key: bool) -> ToolBuilder<Arguments> {
    let pay = tool("pay", move |ledger, cx| async move {
        latency().await;
        match uses_key {
            true => ledger.pay(&cx.idempotency_key()),
            false => ledger.add("paid"),
        }
        Ok(())
    });
    pay.nature(|_| Nature::changes().repeatable())
}

fn call(tool: &str) -> Turn {
    Turn::call(tool, json!({}))
}

/// An agent whose model takes this turn for the prompt "Go.", and then answers.
fn agent(ledger: &Ledger, turn: Turn) -> AgentBuilder {
    let turns = [turn, Turn::text("Done."), Turn::text("Noted.")];
    Agent::builder(ScriptedModel::by_prompt([("Go.", turns)])).value(ledger.clone())
}

fn with_ledger(
    build: impl Fn(&Ledger) -> AgentBuilder + Send + Sync + 'static,
) -> CrashTest<Ledger> {
    CrashTest::new(async || Ledger::default(), move |ledger| build(ledger).build())
}

/// A test in which one prompt leads to one call of this tool, which must be named `pay`.
fn one_call(pay: impl Fn() -> ToolBuilder<Arguments> + Send + Sync + 'static) -> CrashTest<Ledger> {
    with_ledger(move |ledger| agent(ledger, call("pay")).tool(pay()).approve_all()).prompt("Go.")
}

async fn pays_at_most_once(ledger: &Ledger, trial: &Trial) {
    assert!(ledger.count("paid") <= 1, "paid twice");
    assert!(ledger.count("paid") == 1 || trial.fault.is_some(), "not paid");
}

/// Asserts that the test fails with this text, though its own check accepts everything.
async fn assert_fails(test: CrashTest<Ledger>, text: &str) -> CrashFailure {
    let failure = test.try_check(async |_, _| {}).await.unwrap_err();
    assert_has(&failure.to_string(), text);
    failure
}
