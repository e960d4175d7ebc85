//! The call that the benchmarks of `eval_tool` time.

use std::time::Instant;

use haltable::Toolbox;
use serde_json::json;

use crate::measure::milliseconds;

/// The milliseconds from the arguments to the result, for a command that takes next to none.
pub async fn time_eval_call(session: &Toolbox) -> f64 {
    let arguments = json!({"action": "shell", "code": "echo ping"});
    let started = Instant::now();
    let result = session.execution("eval_tool", arguments).unwrap().run().await;
    assert_eq!(&*result.output, "ping\n");
    milliseconds(started.elapsed())
}
