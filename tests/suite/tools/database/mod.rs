//! `database_tool`: what holds for every engine. Each engine's module runs these on it.

mod connecting;
mod functions;
mod postgres;
mod psql;
mod sqlite;
mod strings;
mod transactions;

use std::sync::{Arc, Mutex};

use haltable::{
    Agent, AgentBuilder, ApprovalRequest, CallResult, CallStatus, Decision, ExecuteContext,
    Toolbox, model::ScriptedModel,
};
use haltable_tools::database::DatabaseTool;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::{TEST_TIMEOUT, assert_has};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

/// One session's use of the tool.
struct Client(Toolbox);

impl Client {
    /// No test judges how soon a cancel works, so the grace period is long.
    fn new(tool: DatabaseTool) -> Self {
        Self::with(tool, |agent| agent.grace(TEST_TIMEOUT).tool_timeout(TEST_TIMEOUT))
    }

    fn with(tool: DatabaseTool, set: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Self {
        Self(set(Agent::builder(ScriptedModel::new([])).tool(tool)).build().unwrap().toolbox())
    }

    async fn call(&self, statements: &[&str], cx: ExecuteContext) -> CallResult {
        let execution = self.0.execution("database_tool", json!({"statements": statements}));
        execution.unwrap().run_with(&cx).await
    }

    async fn approved(&self, statements: &[&str]) -> CallResult {
        self.call(statements, approving()).await
    }

    /// The result of the last statement, when all is approved and all must work.
    async fn ok(&self, statements: &[&str]) -> Value {
        last(&self.approved(statements).await)
    }

    /// The rows of a query that must work with nobody to ask.
    async fn rows(&self, query: &str) -> Value {
        last(&self.call(&[query], ExecuteContext::default()).await)["rows"].take()
    }

    /// Answers every request with `decision`, and gives each one's question.
    async fn asked(
        &self,
        statements: &[&str],
        decision: Decision,
    ) -> (CallResult, Vec<Option<String>>) {
        let questions = Arc::new(Mutex::new(Vec::new()));
        let heard = questions.clone();
        let cx = ExecuteContext::default().with_approver(move |request: ApprovalRequest| {
            heard.lock().unwrap().push(request.question);
            std::future::ready(decision.clone())
        });
        let result = self.call(statements, cx).await;
        (result, questions.lock().unwrap().clone())
    }

    async fn assert_asks(&self, statement: &str) {
        let (result, questions) = self.asked(&[statement], Decision::Deny("No.".into())).await;
        assert!(
            questions.len() == 1 && result.status != CallStatus::Ok,
            "{statement}: {}",
            result.output
        );
    }

    async fn assert_fails(&self, statement: &str, reason: &str) {
        let result = self.approved(&[statement]).await;
        assert_eq!(result.status, CallStatus::Error, "{statement}: {}", result.output);
        assert_has(result.data[0]["result"].as_str().unwrap(), reason);
    }

    /// Runs approved statements, and cancels them once `ready` is.
    async fn cancelled(&self, statements: &[&str], ready: impl Future) -> CallResult {
        let token = CancellationToken::new();
        let cancel = async {
            ready.await;
            token.cancel();
        };
        tokio::join!(self.call(statements, approving().with_token(&token)), cancel).0
    }
}

fn approving() -> ExecuteContext {
    ExecuteContext::default().with_approver(async |_| Decision::Approve)
}

#[track_caller]
fn last(result: &CallResult) -> Value {
    assert_eq!(result.status, CallStatus::Ok, "{}", result.output);
    result.data.as_array().unwrap().last().unwrap()["result"].clone()
}

/// Looks until it is so, for a state that announces itself in no way.
async fn until(holds: impl AsyncFn() -> bool) {
    let looking = async {
        while !holds().await {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, looking).await.unwrap();
}

async fn statements_stop_at_the_first_failure(tool: DatabaseTool) {
    let client = Client::new(tool);
    let script = [
        "CREATE TABLE stops (n int)",
        "INSERT INTO stops VALUES (1), (2);",
        "CREATE INDEX i ON stops (n)",
        "SELECT n FROM stops WHERE n > 2 -- none",
        "OOPS",
        "DROP TABLE stops",
    ];
    let result = client.approved(&script).await;
    assert_eq!(result.status, CallStatus::Error);
    assert_has(&result.output, "statement 5 of 6 failed, and the rest were not run");
    let results = [json!(0), json!(2), json!(0), json!({"columns": ["n"], "rows": []})];
    let steps = result.data.as_array().unwrap();
    for ((step, statement), result) in steps.iter().zip(script).zip(results) {
        assert_eq!(*step, json!({"status": "ok", "statement": statement, "result": result}));
    }
    assert_eq!((steps.len(), &steps[4]["status"]), (5, &json!("error")));
    assert_has(steps[4]["result"].as_str().unwrap(), "syntax error");

    client.assert_fails("SELECT 1; DELETE FROM stops", "several statements").await;
    client.assert_fails("COMMIT; DELETE FROM stops", "several statements").await;
    assert_eq!(client.ok(&["-- nothing"]).await, 0);
    assert_eq!(client.rows("SELECT count(*) FROM stops").await, json!([[2]]));
}

async fn a_transaction_spans_calls_and_outlives_a_failure(tool: DatabaseTool) {
    let client = Client::new(tool.clone());
    let other = Client::new(tool);
    let count = "SELECT count(*) FROM spans";
    client.ok(&["CREATE TABLE spans (n int PRIMARY KEY)", "BEGIN"]).await;
    assert_has(&client.approved(&["INSERT INTO spans VALUES (1)"]).await.output, "is open");
    for failing in ["INSERT INTO spans VALUES (1)", "SELECT nothing", "COMMIT NOW PLEASE"] {
        assert_has(&client.approved(&[failing]).await.output, "A transaction is open");
    }
    client.assert_asks("WITH x AS (SELECT 1) DELETE FROM spans").await;
    client.ok(&["SAVEPOINT s", "INSERT INTO spans VALUES (2)", "ROLLBACK TO s"]).await;
    assert_eq!((client.rows(count).await, other.rows(count).await), (json!([[1]]), json!([[0]])));
    assert!(!client.approved(&["COMMIT"]).await.output.contains("is open"));
    assert_eq!(other.rows(count).await, json!([[1]]));

    client.ok(&["BEGIN", "DELETE FROM spans"]).await;
    client.0.close().await;
    assert_eq!(other.ok(&["DELETE FROM spans"]).await, 1);
}

async fn a_write_is_asked_about_once(tool: DatabaseTool) {
    let client = Client::new(tool);
    let hidden = "WITH x AS (SELECT 1) INSERT INTO asks VALUES (1)";
    let script = ["/* first */ create TABLE asks (n int)", hidden];
    let (result, questions) = client.asked(&script, Decision::Approve).await;
    assert_eq!((last(&result), questions), (json!(1), vec![None]));

    let (result, questions) = client.asked(&["SELECT 1", hidden], Decision::Approve).await;
    assert_eq!((last(&result), questions.len()), (json!(1), 1));
    assert_has(questions[0].as_ref().unwrap(), hidden);

    let (result, _) = client.asked(&["SELECT 1", hidden], Decision::Deny("Not now.".into())).await;
    assert_eq!((result.status, &result.data[0]["status"]), (CallStatus::Error, &json!("ok")));
    assert_has(result.data[1]["result"].as_str().unwrap(), "Not now.");
    let (result, _) = client.asked(&[hidden], Decision::Halt("Enough.".into())).await;
    assert_eq!(result.status, CallStatus::Halted);
    assert_eq!(client.rows("SELECT count(*) FROM asks").await, json!([[2]]));
}

async fn rows_are_capped_and_writes_are_not(tool: DatabaseTool) {
    let client = Client::new(tool.clone().max_rows(2));
    let capped = json!({"columns": ["i"], "rows": [[1], [2]], "truncated": true});
    let endless = format!("{ENDLESS} SELECT i FROM n");
    assert_eq!(client.ok(&["CREATE TABLE caps (i int)", &endless]).await, capped);
    assert_eq!(client.ok(&["BEGIN", &endless]).await, capped);
    let insert = format!("INSERT INTO caps {endless} LIMIT 5000 RETURNING i");
    assert_eq!(client.ok(&["COMMIT", &insert]).await, capped);
    assert_eq!(client.rows("SELECT count(*) FROM caps").await, json!([[5000]]));
    assert_eq!(client.ok(&["VALUES (1), (2)"]).await.get("truncated"), None);

    // Each query gets a share of the bytes, and the runtime has nothing left to cut.
    let client = Client::new(tool);
    let wide = format!("{ENDLESS} SELECT i, '{}' FROM n", "é".repeat(200));
    let result = client.approved(&[&wide, &wide]).await;
    assert!(!result.output.contains("omitted") && result.output.contains("rows are left out"));
    for step in result.data.as_array().unwrap() {
        let rows = step["result"]["rows"].as_array().unwrap();
        assert!(rows.len() > 50 && rows[rows.len() - 1][0] == rows.len());
    }
    let long = format!("WITH t(v) AS (SELECT 'a{}z') SELECT v", "é".repeat(50_000));
    for (query, width) in [(format!("{long} FROM t"), 1), (format!("{long},v,v,v,v FROM t"), 5)] {
        let rows = client.rows(&query).await;
        let value = rows[0][width - 1].as_str().unwrap();
        assert!(value.len() <= 16 * 1024 && value.starts_with('a') && value.ends_with('z'));
        assert_has(value, "bytes omitted");
    }
}

/// None of `switches` lets a write through, whether it fails or not.
async fn read_only_mode_holds(tool: DatabaseTool, switches: &[&str]) {
    let owner = Client::new(tool.clone());
    let client = Client::new(tool.read_only());
    owner.ok(&["CREATE TABLE holds (n int)", "INSERT INTO holds VALUES (1)"]).await;
    for switch in switches {
        client.approved(&[switch]).await;
        client.assert_fails("DELETE FROM holds", "read-only").await;
        client.assert_fails("WITH x AS (SELECT 1) DELETE FROM holds", "read-only").await;
        client.assert_fails("CREATE TEMP TABLE t (n int)", "read-only").await;
    }
    assert_eq!(client.rows("SELECT n FROM holds").await, json!([[1]]));
}

/// The cancel comes a little later each time, from before the call until into the statement.
async fn no_cancel_is_missed_or_hits_a_later_statement(client: &Client, after: impl AsyncFn()) {
    client.ok(&["CREATE TEMP TABLE kept AS SELECT 66 AS n"]).await;
    let endless = format!("{ENDLESS} SELECT count(*) AS racing FROM n");
    for round in 0..30 {
        let turns = async {
            for _ in 0..round * round {
                tokio::task::yield_now().await;
            }
        };
        let result = client.cancelled(&[&endless], turns).await;
        assert_eq!(result.status, CallStatus::Cancelled, "{}", result.output);
        after().await;
        assert_eq!(client.rows("SELECT n FROM kept").await, json!([[66]]));
    }
}
