//! Rewrites the arguments of `printf` that bashkit would print otherwise than bash does.

use num_bigint::BigInt;
use regex::Captures;

use super::native::decimal::{Decimal, power_of_ten};
use crate::bash::patterns::{LazyRegex, compile};

/// The precision of a `long double` on x86-64, which is the type in which bash holds a number.
const MANTISSA_BITS: u64 = 64;

pub(super) fn rewrite(args: &mut [String]) {
    let format_index = match args.first().map(String::as_str) {
        Some("-v") => 2 + usize::from(args.get(2).is_some_and(|arg| arg == "--")),
        Some("--") => 1,
        _ => 0,
    };
    let Some([format, values @ ..]) = args.get_mut(format_index..) else { return };
    rewrite_nuls(format);

    // bashkit rounds the decimal number that it is given, so it is given the binary one.
    for (value, is_float) in values.iter_mut().zip(float_arguments(format).into_iter().cycle()) {
        if is_float
            && !value.contains('_')
            && let Some(number) = Decimal::parse(value.trim_start())
            && let Some(binary) = nearest_binary(&number)
        {
            *value = binary.format(1);
        }
    }
}

/// Writes each NUL of the format in octal, because bashkit drops one that is written in hex.
fn rewrite_nuls(format: &mut String) {
    static ESCAPE: LazyRegex = LazyRegex::new(|| compile(r"\\x0[0-9a-fA-F]?|\\."));

    if format.contains(r"\x0") {
        let rewrite = |escape: &Captures<'_>| match &escape[0] {
            r"\x0" | r"\x00" => r"\000".to_owned(),
            other => other.to_owned(),
        };
        *format = ESCAPE.replace_all(format, rewrite).into();
    }
}

/// Returns for each argument that the format takes whether it is a floating-point number.
fn float_arguments(format: &str) -> Vec<bool> {
    static DIRECTIVE: LazyRegex =
        LazyRegex::new(|| compile(r"%%|%[-+ #0-9'.*]*(?:\([^)]*\))?[hjlLtz]*[a-zA-Z]"));

    let mut arguments = Vec::new();
    for directive in DIRECTIVE.find_iter(format).map(|found| found.as_str()) {
        if directive != "%%" {
            arguments.extend(directive.matches('*').map(|_| false));
            arguments.push(directive.ends_with(['e', 'E', 'f', 'F', 'g', 'G']));
        }
    }
    arguments
}

/// Returns the exact value of the `long double` that is nearest to `number`, or `None` for zero.
fn nearest_binary(number: &Decimal) -> Option<Decimal> {
    let magnitude = BigInt::from(number.digits.magnitude().clone());
    let divisor = power_of_ten(number.scale);

    // This shift leaves the quotient with more bits than are kept.
    let shift = u32::try_from(MANTISSA_BITS + 1 + divisor.bits()).ok()?;
    let scaled = magnitude << shift;
    let quotient = &scaled / &divisor;
    let excess = quotient.bits().checked_sub(MANTISSA_BITS)?;

    let mut mantissa = &quotient >> excess;
    let is_tie = quotient.trailing_zeros() == Some(excess - 1) && &quotient * divisor == scaled;
    if quotient.bit(excess - 1) && (!is_tie || mantissa.bit(0)) {
        mantissa += 1;
    }

    let digits = (mantissa << excess) * BigInt::from(5).pow(shift);
    let binary = Decimal { digits, scale: shift };
    Some(if number.is_negative() { binary.negated() } else { binary })
}
