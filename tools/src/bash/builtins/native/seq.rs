//! `seq`, which prints a sequence of exact decimal numbers.

use std::{cmp::Ordering, mem};

use super::{CommandError, CommandResult, Invocation, decimal::Decimal};
use crate::bash::{
    builtins::options::Options,
    patterns::{LazyRegex, compile},
};

const CHUNK_BYTES: usize = 16 << 10;

pub async fn seq(call: &Invocation<'_>) -> CommandResult {
    let sequence = Sequence::parse(call.required_operands()?)?;
    let format = NumberFormat::choose(&call.options, &sequence)?;
    let separator = call.options.value("s").unwrap_or("\n");

    let mut number = sequence.first.clone();
    let mut is_done = sequence.is_past_end(&number);
    let mut text = String::new();
    while !is_done {
        format.write(&number, &mut text);
        number = number.plus(&sequence.step);
        is_done = sequence.is_past_end(&number);
        text += if is_done { "\n" } else { separator };

        if is_done || text.len() > CHUNK_BYTES {
            call.print(mem::take(&mut text)).await?;
        }
    }
    Ok(())
}

pub(super) struct Sequence {
    pub first: Decimal,
    step: Decimal,
    last: Decimal,
}

impl Sequence {
    pub fn parse(operands: &[String]) -> CommandResult<Self> {
        let mut numbers = Vec::new();
        for text in operands {
            let number = Decimal::parse(text.trim());
            numbers.push(number.ok_or_else(|| format!("invalid number: '{text}'"))?);
        }

        let one = Decimal::integer(1);
        let (first, step, last) = match &*numbers {
            [last] => (&one, &one, last),
            [first, last] => (first, &one, last),
            [first, step, last] if !step.is_zero() => (first, step, last),
            _ => return Err("it takes up to three numbers, and the step must not be 0".into()),
        };
        Ok(Self { first: first.clone(), step: step.clone(), last: last.clone() })
    }

    fn is_past_end(&self, number: &Decimal) -> bool {
        let past = if self.step.is_negative() { Ordering::Less } else { Ordering::Greater };
        number.compare(&self.last) == past
    }

    /// Returns the number of decimal places that the numbers need.
    fn scale(&self) -> u32 {
        self.first.scale.max(self.step.scale)
    }

    /// Returns the number of characters in the longest number.
    fn width(&self) -> usize {
        let width = |number: &Decimal| number.with_scale(self.scale()).format(1).len();
        width(&self.first).max(width(&self.last))
    }
}

#[derive(Default)]
pub(super) struct NumberFormat<'a> {
    prefix: &'a str,
    suffix: &'a str,
    width: usize,
    pads_with_zeros: bool,
    scale: u32,
}

impl<'a> NumberFormat<'a> {
    pub fn choose(options: &'a Options, sequence: &Sequence) -> CommandResult<Self> {
        if let Some(format) = options.value("f") {
            return Self::parse(format, sequence).ok_or_else(|| {
                CommandError::unsupported(format!(
                    "the format '{format}' is not supported in this shell. Use `printf FORMAT $(seq ...)`."
                ))
            });
        }

        let mut format = Self { scale: sequence.scale(), ..Self::default() };
        if options.has("w") {
            format.width = sequence.width();
            format.pads_with_zeros = true;
        }
        Ok(format)
    }

    /// Parses the format of `-f`. Returns `None` if it would need rounding or an exponent.
    fn parse(format: &'a str, sequence: &Sequence) -> Option<Self> {
        static FORMAT: LazyRegex =
            LazyRegex::new(|| compile(r"^([^%]*)%(0?)([0-9]{0,3})(\.[0-9]{1,2}f|f|g)([^%]*)$"));

        let (_, [prefix, zero_flag, width, conversion, suffix]) =
            FORMAT.captures(format)?.extract();
        let scale = match conversion {
            // `%g` switches to an exponent after six digits.
            "g" if sequence.width() > 6 => return None,
            "g" => 0,
            "f" => 6,
            _ => conversion.trim_matches(['.', 'f']).parse().ok()?,
        };
        if scale < sequence.scale() {
            return None;
        }

        let width = width.parse().unwrap_or(0);
        Some(Self { prefix, suffix, width, pads_with_zeros: !zero_flag.is_empty(), scale })
    }

    pub fn write(&self, number: &Decimal, text: &mut String) {
        let number = number.with_scale(self.scale).format(1);
        let padding = self.width.saturating_sub(number.len());
        let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));

        if self.pads_with_zeros {
            text.extend([self.prefix, sign, &"0".repeat(padding), digits, self.suffix]);
        } else {
            text.extend([self.prefix, &" ".repeat(padding), sign, digits, self.suffix]);
        }
    }
}
