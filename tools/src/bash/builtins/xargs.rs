//! Prepares the input of bashkit's `xargs`, which would end a word at a carriage return.
//!
//! A command in a [`BuiltinRegistry`] hides bashkit's command of that name, but not the file in
//! `/usr/bin` that runs it. So this command can change stdin and then hand over to the original.

use std::sync::Arc;

use bashkit::{
    Builtin, BuiltinContext, BuiltinRegistry, ExecResult, ExecutionPlan, SubCommand, async_trait,
};

use super::options::Options;

pub(super) const OPTIONS: &str =
    "+ 0|null d|delimiter= I= L= n|max-args= P|max-procs= r|no-run-if-empty t";

pub(super) fn registry() -> BuiltinRegistry {
    let registry = BuiltinRegistry::new();
    registry.insert("xargs", Arc::new(Xargs));
    registry
}

struct Xargs;

#[async_trait]
impl Builtin for Xargs {
    async fn execution_plan(
        &self,
        cx: &BuiltinContext<'_>,
    ) -> bashkit::Result<Option<ExecutionPlan>> {
        let options = Options::parse(OPTIONS, cx.args).unwrap_or_default();
        let stdin = match cx.stdin {
            Some(stdin) if !options.has_any(&["0", "d"]) => {
                Some(escape_controls(stdin.as_bytes(), options.has("I")).into())
            }
            stdin => stdin.cloned(),
        };
        let name = "/usr/bin/xargs".into();
        let command = SubCommand { name, args: cx.args.into(), stdin, assignments: Vec::new() };
        Ok(Some(ExecutionPlan::Batch { commands: vec![command] }))
    }

    async fn execute(&self, _: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        unreachable!("bashkit runs the plan instead")
    }
}

/// Escapes each carriage return, form feed and vertical tab that continues a word outside quotes.
fn escape_controls(input: &[u8], takes_whole_lines: bool) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(input.len());
    let (mut quote, mut is_escaped, mut is_in_word) = (None, false, false);
    for &byte in input {
        match byte {
            _ if is_escaped => is_escaped = false,
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != byte),
            b'\n' => is_in_word = false,
            b' ' | b'\t' => is_in_word &= takes_whole_lines,
            b'\r' | b'\x0b' | b'\x0c' => escaped.extend(is_in_word.then_some(b'\\')),
            _ => {
                is_in_word = true;
                is_escaped = byte == b'\\';
                quote = matches!(byte, b'\'' | b'"').then_some(byte);
            }
        }
        escaped.push(byte);
    }
    escaped
}
