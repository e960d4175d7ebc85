//! The memory that 100 rows of a ten-million-row query take. See docs/benchmarks.md.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/support/postgres.rs"]
mod postgres;

use haltable::tool::IntoTool;
use haltable_tools::database::DatabaseTool;
use serde_json::json;

const QUERY: &str = "
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000000)
    SELECT i, 'the row with the number ' || i FROM n";

fn memory_mib(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

async fn measure(engine: &str, tool: DatabaseTool) {
    let tool = tool.max_rows(100).into_tool().unwrap();
    let before = memory_mib("VmRSS:");
    let result = tool.call(json!({"statements": [QUERY]})).await;
    assert_eq!(result.data[0]["result"]["rows"][99][0], 100, "{}", result.output);
    println!("{engine}: {before:.1} MiB before, {:.1} MiB at the peak", memory_mib("VmHWM:"));
}

#[tokio::main]
async fn main() {
    measure("SQLite", DatabaseTool::sqlite(":memory:")).await;
    let cluster = postgres::Postgres::start();
    measure("PostgreSQL", DatabaseTool::postgres(cluster.url())).await;
}
