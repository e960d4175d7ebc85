//! Evaluates a `bc` program, with POSIX's rules for the scale of each result.

use std::{collections::HashMap, ops::RangeInclusive};

use num_bigint::BigInt;

use super::ast::{Expression, Function, Loop, Operator, PrintItem, Statement, Variable};
use crate::bash::{
    builtins::native::decimal::{Decimal, power_of_ten},
    monitor::Monitor,
};

/// The limit on `scale`, and on the digits of a power.
const MAX_DIGITS: u32 = 1_000_000;
const MAX_CALL_DEPTH: usize = 2_000;

#[derive(Debug, thiserror::Error)]
pub enum EvalError {
    #[error("divide by zero")]
    DivideByZero,
    #[error("square root of a negative number")]
    NegativeSquareRoot,
    #[error("an exponent must be whole; use e(y*l(x)) with -l")]
    FractionalExponent,
    #[error("a power has over {MAX_DIGITS} digits")]
    PowerTooLarge,
    #[error("an index is out of range")]
    IndexOutOfRange,
    #[error("{name} must be from {min} to {max}")]
    SettingOutOfRange { name: String, min: u32, max: u32 },
    #[error("{name} is not defined for {arguments} arguments")]
    UndefinedFunction { name: String, arguments: usize },
    #[error("calls are nested over {MAX_CALL_DEPTH} deep")]
    CallsTooDeep,
    #[error("break, continue or return is out of place")]
    MisplacedJump,
}

/// Why a statement did not run to its end. It is passed up to the construct that handles it.
enum Unwind {
    Break,
    Continue,
    Return(Decimal),
    Halt,
    Error(EvalError),
}

impl From<EvalError> for Unwind {
    fn from(error: EvalError) -> Self {
        Self::Error(error)
    }
}

type EvalResult<T = ()> = Result<T, Unwind>;

/// Identifies a simple variable, or one element of an array.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct VariableKey<'a> {
    name: &'a str,
    index: Option<u32>,
}

impl<'a> VariableKey<'a> {
    fn simple(name: &'a str) -> Self {
        Self { name, index: None }
    }
}

pub struct Evaluator<'a> {
    pub output: String,
    monitor: &'a Monitor,
    /// The length at which an output line is continued after a backslash, or 0 for no limit.
    line_length: usize,
    column: usize,
    variables: HashMap<VariableKey<'a>, Decimal>,
    functions: HashMap<&'a str, &'a Function<'a>>,
    call_depth: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(monitor: &'a Monitor, line_length: usize) -> Self {
        let bases =
            ["ibase", "obase"].map(|name| (VariableKey::simple(name), Decimal::integer(10)));
        Self {
            output: String::new(),
            monitor,
            line_length,
            column: 0,
            variables: bases.into(),
            functions: HashMap::new(),
            call_depth: 0,
        }
    }

    pub fn run(&mut self, program: &'a [Statement<'a>]) -> Result<(), EvalError> {
        match self.execute_block(program) {
            Ok(()) | Err(Unwind::Halt) => Ok(()),
            Err(Unwind::Error(error)) => Err(error),
            Err(Unwind::Break | Unwind::Continue | Unwind::Return(_)) => {
                Err(EvalError::MisplacedJump)
            }
        }
    }

    fn execute_block(&mut self, statements: &'a [Statement<'a>]) -> EvalResult {
        for statement in statements {
            self.execute(statement)?;
        }
        Ok(())
    }

    fn execute(&mut self, statement: &'a Statement<'a>) -> EvalResult {
        if self.monitor.is_stopped() {
            return Err(Unwind::Halt);
        }

        match statement {
            Statement::Expression(assignment @ Expression::Assign { .. }) => {
                self.evaluate(assignment)?;
            }
            Statement::Expression(expression) => {
                self.print_value(expression)?;
                self.print("\n");
            }
            Statement::Text(text) => self.print(text),
            Statement::Print(items) => {
                for item in items {
                    match item {
                        PrintItem::Text(text) => self.print(&unescape(text)),
                        PrintItem::Value(expression) => self.print_value(expression)?,
                    }
                }
            }
            Statement::Block(statements) => self.execute_block(statements)?,
            Statement::If { condition, then, otherwise } => {
                if !self.evaluate(condition)?.is_zero() {
                    self.execute(then)?;
                } else if let Some(otherwise) = otherwise {
                    self.execute(otherwise)?;
                }
            }
            Statement::Loop(repeated) => self.execute_loop(repeated)?,
            Statement::Define(function) => {
                self.functions.insert(function.name, function);
            }
            Statement::Return(value) => {
                let value = self.evaluate_optional(value)?.unwrap_or_default();
                return Err(Unwind::Return(value));
            }
            Statement::Break => return Err(Unwind::Break),
            Statement::Continue => return Err(Unwind::Continue),
            Statement::Halt => return Err(Unwind::Halt),
        }
        Ok(())
    }

    fn execute_loop(&mut self, Loop { start, condition, step, body }: &'a Loop<'a>) -> EvalResult {
        self.evaluate_optional(start)?;
        while self.evaluate_optional(condition)?.is_none_or(|value| !value.is_zero()) {
            match self.execute(body) {
                Ok(()) | Err(Unwind::Continue) => {}
                Err(Unwind::Break) => break,
                Err(unwind) => return Err(unwind),
            }
            self.evaluate_optional(step)?;
        }
        Ok(())
    }

    fn evaluate_optional(
        &mut self,
        expression: &'a Option<Expression<'a>>,
    ) -> EvalResult<Option<Decimal>> {
        expression.as_ref().map(|expression| self.evaluate(expression)).transpose()
    }

    fn evaluate(&mut self, expression: &'a Expression<'a>) -> EvalResult<Decimal> {
        Ok(match expression {
            Expression::Number(text) => parse_number(text, self.setting("ibase")),
            Expression::Variable(variable) => {
                let key = self.resolve(variable)?;
                self.get(key)
            }
            Expression::Call { name, arguments } => {
                let mut values = Vec::new();
                for argument in arguments {
                    values.push(self.evaluate(argument)?);
                }
                self.call(name, values)?
            }
            Expression::Negate(operand) => self.evaluate(operand)?.negated(),
            Expression::Not(operand) => from_bool(self.evaluate(operand)?.is_zero()),
            Expression::Parenthesized(inner) => self.evaluate(inner)?,
            Expression::Chain { first, rest } => {
                let mut value = self.evaluate(first)?;
                for (operator, right) in rest {
                    value = self.evaluate_binary(*operator, &value, right)?;
                }
                value
            }
            Expression::Assign { variable, operator, value } => {
                let key = self.resolve(variable)?;
                let mut value = self.evaluate(value)?;
                if let Some(operator) = operator {
                    value = apply(*operator, &self.get(key), &value, self.setting("scale"))?;
                }
                self.set(key, value.clone())?;
                value
            }
            Expression::Increment { variable, delta, is_postfix } => {
                let key = self.resolve(variable)?;
                let old = self.get(key);
                let new = old.plus(&Decimal::integer(*delta));
                self.set(key, new.clone())?;
                if *is_postfix { old } else { new }
            }
        })
    }

    /// Applies an operator. The right operand of `&&` and `||` is evaluated only if it matters.
    fn evaluate_binary(
        &mut self,
        operator: Operator,
        left: &Decimal,
        right: &'a Expression<'a>,
    ) -> EvalResult<Decimal> {
        match operator {
            Operator::And if left.is_zero() => Ok(from_bool(false)),
            Operator::Or if !left.is_zero() => Ok(from_bool(true)),
            _ => {
                let right = self.evaluate(right)?;
                Ok(apply(operator, left, &right, self.setting("scale"))?)
            }
        }
    }

    /// Evaluates a variable's index, if it has one, and returns the key of its value.
    fn resolve(&mut self, variable: &'a Variable<'a>) -> EvalResult<VariableKey<'a>> {
        let Some(index) = &variable.index else { return Ok(VariableKey::simple(variable.name)) };
        let index = to_u32(&self.evaluate(index)?).ok_or(EvalError::IndexOutOfRange)?;
        Ok(VariableKey { name: variable.name, index: Some(index) })
    }

    fn get(&self, key: VariableKey<'a>) -> Decimal {
        self.variables.get(&key).cloned().unwrap_or_default()
    }

    fn set(&mut self, key: VariableKey<'a>, mut value: Decimal) -> EvalResult {
        if let Some(range) = setting_range(key.name) {
            let Some(setting) = to_u32(&value).filter(|setting| range.contains(setting)) else {
                let (min, max) = range.into_inner();
                return Err(EvalError::SettingOutOfRange { name: key.name.into(), min, max }.into());
            };
            value = Decimal::integer(setting);
        }
        self.variables.insert(key, value);
        Ok(())
    }

    /// Returns the value of `scale`, `ibase` or `obase`.
    fn setting(&self, name: &'a str) -> u32 {
        to_u32(&self.get(VariableKey::simple(name))).unwrap_or(0)
    }

    fn call(&mut self, name: &str, arguments: Vec<Decimal>) -> EvalResult<Decimal> {
        match (name, &*arguments) {
            ("sqrt", [value]) => Ok(square_root(value, self.setting("scale"))?),
            ("scale", [value]) => Ok(Decimal::integer(value.scale)),
            ("length", [value]) => {
                let digits = value.digits.magnitude().to_string().len();
                Ok(Decimal::integer(digits.max(value.scale as usize)))
            }
            _ => match self.functions.get(name) {
                Some(&function) if function.parameters.len() == arguments.len() => {
                    self.call_function(function, arguments)
                }
                _ => {
                    let arguments = arguments.len();
                    Err(EvalError::UndefinedFunction { name: name.into(), arguments }.into())
                }
            },
        }
    }

    fn call_function(
        &mut self,
        function: &'a Function<'a>,
        arguments: Vec<Decimal>,
    ) -> EvalResult<Decimal> {
        if self.call_depth == MAX_CALL_DEPTH {
            return Err(EvalError::CallsTooDeep.into());
        }

        // Scope is dynamic: parameters and locals shadow the caller's variables until the return.
        let mut arguments = arguments.into_iter();
        let mut shadowed = Vec::new();
        for name in function.parameters.iter().chain(&function.locals) {
            let key = VariableKey::simple(name);
            let previous = self.variables.insert(key, arguments.next().unwrap_or_default());
            shadowed.push((key, previous.unwrap_or_default()));
        }

        self.call_depth += 1;
        let result = self.execute_block(&function.body);
        self.call_depth -= 1;
        self.variables.extend(shadowed);

        match result {
            Ok(()) => Ok(Decimal::default()),
            Err(Unwind::Return(value)) => Ok(value),
            Err(unwind) => Err(unwind),
        }
    }

    fn print_value(&mut self, expression: &'a Expression<'a>) -> EvalResult {
        let value = self.evaluate(expression)?;
        self.print(&format_number(&value, self.setting("obase")));
        self.set(VariableKey::simple("last"), value)
    }

    fn print(&mut self, text: &str) {
        for character in text.chars() {
            if character == '\n' {
                self.column = 0;
            } else if self.line_length > 2 && self.column == self.line_length - 2 {
                // The backslash and the newline count towards the line's length.
                self.output += "\\\n";
                self.column = 1;
            } else {
                self.column += 1;
            }
            self.output.push(character);
        }
    }
}

/// Returns the values that a special variable may have, or `None` for an ordinary variable.
fn setting_range(name: &str) -> Option<RangeInclusive<u32>> {
    match name {
        "scale" => Some(0..=MAX_DIGITS),
        "ibase" | "obase" => Some(2..=16),
        _ => None,
    }
}

/// Returns the integer part of a number, if that fits.
fn to_u32(value: &Decimal) -> Option<u32> {
    value.with_scale(0).digits.try_into().ok()
}

fn from_bool(is_true: bool) -> Decimal {
    Decimal::integer(u8::from(is_true))
}

fn apply(
    operator: Operator,
    left: &Decimal,
    right: &Decimal,
    scale: u32,
) -> Result<Decimal, EvalError> {
    Ok(match operator {
        Operator::Add => left.plus(right),
        Operator::Subtract => left.minus(right),
        Operator::Multiply => {
            let product = left.times(right);
            let max_scale = scale.max(left.scale).max(right.scale);
            product.with_scale(product.scale.min(max_scale))
        }
        Operator::Divide => divide(left, right, scale)?,
        Operator::Remainder => left.minus(&divide(left, right, scale)?.times(right)),
        Operator::Power => power(left, right, scale)?,
        Operator::Less => from_bool(left.compare(right).is_lt()),
        Operator::LessOrEqual => from_bool(left.compare(right).is_le()),
        Operator::Greater => from_bool(left.compare(right).is_gt()),
        Operator::GreaterOrEqual => from_bool(left.compare(right).is_ge()),
        Operator::Equal => from_bool(left.compare(right).is_eq()),
        Operator::NotEqual => from_bool(left.compare(right).is_ne()),
        Operator::And => from_bool(!left.is_zero() && !right.is_zero()),
        Operator::Or => from_bool(!left.is_zero() || !right.is_zero()),
    })
}

fn divide(dividend: &Decimal, divisor: &Decimal, scale: u32) -> Result<Decimal, EvalError> {
    dividend.divided_by(divisor, scale).ok_or(EvalError::DivideByZero)
}

fn power(base: &Decimal, exponent: &Decimal, scale: u32) -> Result<Decimal, EvalError> {
    let integer_exponent = exponent.with_scale(0);
    if integer_exponent.compare(exponent).is_ne() {
        return Err(EvalError::FractionalExponent);
    }

    let factors = u32::try_from(integer_exponent.digits.magnitude());
    let factors = factors.map_err(|_| EvalError::PowerTooLarge)?;
    let digits_per_factor = (base.digits.bits() as f64 * 2f64.log10()).max(base.scale.into());
    if f64::from(factors) * digits_per_factor > f64::from(MAX_DIGITS) {
        return Err(EvalError::PowerTooLarge);
    }

    let exact = Decimal { digits: base.digits.pow(factors), scale: base.scale * factors };
    if integer_exponent.is_negative() {
        return divide(&Decimal::integer(1), &exact, scale);
    }
    Ok(exact.with_scale(exact.scale.min(scale.max(base.scale))))
}

fn square_root(value: &Decimal, scale: u32) -> Result<Decimal, EvalError> {
    if value.is_negative() {
        return Err(EvalError::NegativeSquareRoot);
    }
    // GNU's bc gives the roots of 0 and 1 without decimal places.
    if value.is_zero() || value.compare(&Decimal::integer(1)).is_eq() {
        return Ok(value.with_scale(0));
    }

    let scale = scale.max(value.scale);
    Ok(Decimal { digits: value.with_scale(2 * scale).digits.sqrt(), scale })
}

/// Returns the value of a number's token in the input base. A digit that is too large is clamped.
fn parse_number(text: &str, base: u32) -> Decimal {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let scale = fraction.chars().filter(char::is_ascii_hexdigit).count() as u32;
    // One digit alone means itself in every base, so that `ibase=A` always works.
    let highest_digit = if text.len() == 1 { 15 } else { base - 1 };

    let mut digits = BigInt::ZERO;
    for digit in text.chars().filter_map(|digit| digit.to_digit(16)) {
        digits = digits * base + digit.min(highest_digit);
    }
    Decimal { digits: digits * power_of_ten(scale) / BigInt::from(base).pow(scale), scale }
}

/// Formats a number in the output base. As in GNU's bc, there is no 0 before the point.
fn format_number(value: &Decimal, base: u32) -> String {
    if value.is_zero() {
        return "0".into();
    }
    if base == 10 {
        return value.format(0);
    }

    let one = power_of_ten(value.scale);
    let magnitude = BigInt::from(value.digits.magnitude().clone());
    let mut text = String::from(if value.is_negative() { "-" } else { "" });
    text += (&magnitude / &one).to_str_radix(base).trim_start_matches('0');
    if value.scale > 0 {
        text += ".";
    }

    // Digits are added until they are as precise as the decimal places were.
    let mut fraction = magnitude % &one;
    let mut precision = BigInt::from(1);
    while precision < one {
        fraction *= base;
        text += &(&fraction / &one).to_str_radix(base);
        fraction %= &one;
        precision *= base;
    }
    text.to_uppercase()
}

/// Interprets the escapes in a string of `print`, where `\q` is a double quote.
fn unescape(text: &str) -> String {
    let parts: Vec<_> = text
        .split(r"\\")
        .map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t").replace(r"\q", "\""))
        .collect();
    parts.join("\\")
}
