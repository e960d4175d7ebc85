//! The native commands' part of the fuzz target for the shell's own parsers.

use super::{
    bc::{evaluator::Evaluator, parser},
    chmod,
    decimal::Decimal,
    iconv::Charset,
    join::JoinFormat,
    seq::{NumberFormat, Sequence},
    sleep, tar, tr, units,
};
use crate::bash::{builtins::options::Options, monitor::Monitor};

/// The parts of a `bc` program that can rightly make it run for a long time.
const SLOW_IN_BC: [&str; 6] = ["while", "for", "define", "scale", "^", "*"];

pub fn fuzz_word(text: &str, monitor: &Monitor) {
    let _ = chmod::apply_mode(text, 0o644, 0);
    let _ = Charset::from_name(text);
    let _ = Decimal::parse(text).map(|number| number.format(1));
    let _ = sleep::parse_seconds(text);
    let _ = tr::expand_set(text, 256);
    let _ = units::parse_amount(text);

    if let Ok(program) = parser::parse_program(text)
        && !SLOW_IN_BC.iter().any(|part| text.contains(part))
    {
        let _ = Evaluator::new(monitor, 70).run(&program);
    }
}

pub fn fuzz_arguments(args: &[String]) {
    chmod::protect_mode_operand(args);
    tar::expand_old_style(args);
}

pub fn fuzz_join(options: &Options, input: &str) {
    if let Ok(format) = JoinFormat::new(options) {
        let files = [input; 2].map(|text| format.split_lines(text.as_bytes()));
        let _ = format.parse_columns(&files);
    }
}

pub fn fuzz_seq(options: &Options) {
    if let Ok(sequence) = Sequence::parse(&options.operands)
        && let Ok(format) = NumberFormat::choose(options, &sequence)
    {
        format.write(&sequence.first, &mut String::new());
    }
}
