//! The commands' part of the fuzz target for the shell's own parsers.

use std::sync::Arc;

use bashkit::{ExecutionLimits, MemoryLimits};

use super::{
    Builtins, arguments, byte_text, native,
    options::Options,
    registry, sed_script,
    xargs::{self, command_lines::CommandLines},
};
use crate::bash::{locale::Locale, longest_match::Syntax, monitor::Monitor};

/// Gives the words of one command to the checks of arguments, and to the commands' parsers.
pub fn fuzz_command(name: &str, args: &[String], input: &str, monitor: &Arc<Monitor>) {
    let builtins = Builtins {
        monitor: monitor.clone(),
        execution_limits: ExecutionLimits::default(),
        memory_limits: MemoryLimits::default(),
        user: String::new(),
        has_yq: true,
        predicted_locale: Locale::Utf8,
    };
    let _ = arguments::prepare(name, &mut args.to_vec(), &builtins);
    native::fuzzing::fuzz_arguments(args);

    let spec = registry::find(name);
    let Some(Ok(options)) = spec.and_then(|spec| Some(Options::parse(spec.options?, args))) else {
        return;
    };
    match name {
        "join" => native::fuzzing::fuzz_join(&options, input),
        "seq" => native::fuzzing::fuzz_seq(&options),
        "xargs" => {
            xargs::write_script(&CommandLines::build(&options, input.as_bytes()), &options);
        }
        _ => {}
    }
}

/// Parses `text` as each kind of program, pattern and value that a command takes.
pub fn fuzz_word(text: &str, monitor: &Monitor) {
    let _ = byte_text::encode_escapes(text);
    assert_eq!(byte_text::decode(byte_text::encode(text.as_bytes()).as_bytes()), text.as_bytes());
    let _ = sed_script::check(text, Syntax::Basic);
    let _ = sed_script::check(text, Syntax::Extended);
    native::fuzzing::fuzz_word(text, monitor);
}
