//! Exact decimal numbers, which round toward zero, as those of `bc` do.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};

/// The number `digits / 10^scale`.
#[derive(Clone, Default)]
pub struct Decimal {
    pub digits: BigInt,
    pub scale: u32,
}

pub fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Decimal {
    pub fn integer(number: impl Into<BigInt>) -> Self {
        Self { digits: number.into(), scale: 0 }
    }

    /// Parses a number such as `-1.50` or `1e6`.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: BigInt = format!("{integer}{fraction}").parse().ok()?;

        // A negative scale, as that of `1e6`, is turned into trailing zeros.
        let scale = i32::try_from(fraction.len()).ok()? - i32::from(exponent.parse::<i16>().ok()?);
        Some(Self {
            digits: digits * power_of_ten(scale.min(0).unsigned_abs()),
            scale: scale.max(0).unsigned_abs(),
        })
    }

    pub fn is_zero(&self) -> bool {
        self.digits.sign() == Sign::NoSign
    }

    pub fn is_negative(&self) -> bool {
        self.digits.sign() == Sign::Minus
    }

    /// Returns the number with this many decimal places, truncated if it had more.
    pub fn with_scale(&self, scale: u32) -> Self {
        let digits = match scale.cmp(&self.scale) {
            Ordering::Equal => self.digits.clone(),
            Ordering::Greater => &self.digits * power_of_ten(scale - self.scale),
            Ordering::Less => &self.digits / power_of_ten(self.scale - scale),
        };
        Self { digits, scale }
    }

    pub fn negated(&self) -> Self {
        Self { digits: -&self.digits, scale: self.scale }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self { digits: self.with_scale(scale).digits + other.with_scale(scale).digits, scale }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn times(&self, other: &Self) -> Self {
        Self { digits: &self.digits * &other.digits, scale: self.scale + other.scale }
    }

    /// Returns the quotient to `scale` decimal places, or `None` if `other` is zero.
    pub fn divided_by(&self, other: &Self, scale: u32) -> Option<Self> {
        let digits = self.with_scale(scale + other.scale).digits.checked_div(&other.digits)?;
        Some(Self { digits, scale })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        self.with_scale(scale).digits.cmp(&other.with_scale(scale).digits)
    }

    /// Formats the number with at least `min_integer_digits` before the point.
    pub fn format(&self, min_integer_digits: usize) -> String {
        let scale = self.scale as usize;
        let digits = self.digits.magnitude().to_string();
        let mut text =
            "0".repeat((scale + min_integer_digits).saturating_sub(digits.len())) + &digits;
        if scale > 0 {
            text.insert(text.len() - scale, '.');
        }
        if self.is_negative() { format!("-{text}") } else { text }
    }
}
