//! Estimates what a schema's regular expressions cost, and implements the `pattern` keyword.
//!
//! The regex engine cannot be interrupted or asked how much memory it uses, so the costs of
//! compiling and of matching are both worked out beforehand, from the expression's [`Shape`].

use std::sync::Arc;

use fancy_regex::{Assertion, Expr, Regex, RegexBuilder};
use jsonschema::{Keyword, ValidationError};
use jsonschema_regex::{RepeatedClass, Search, search_form, to_rust_regex};
use regex_syntax::{
    hir::{Class, HirKind},
    utf8::Utf8Sequences,
};
use serde_json::Value;

use super::{
    error::SchemaError,
    instance::{Metered, MeteredJson},
    limits::MemoryEstimate,
    meter::spend,
};
use crate::text::truncate::truncate_for_message;

/// A pattern that backtracks is tried with each of these limits in turn. Each attempt is charged in
/// full, because the engine does not say how much of a limit it used.
const BACKTRACK_LIMITS: [usize; 3] = [32, 1024, 65_536];
/// The backtrack limit for `patternProperties`, which the validator matches itself.
pub(super) const NAME_BACKTRACK_LIMIT: usize = 256;

/// The engine's memory for any compiled expression.
const REGEX_BYTES: usize = 4 << 10;
/// The engine's memory for each range of bytes that an expression distinguishes.
const RANGE_BYTES: usize = 48;
/// The number of byte ranges that it takes to match any UTF-8 character.
const ANY_CHARACTER_RANGES: usize = 28;

/// A pattern whose memory has been charged, and which is not yet compiled.
pub(super) struct PatternPlan {
    form: PatternForm,
    shape: Shape,
    /// The cost of matching a name, if the pattern is one of `patternProperties`.
    pub name_cost: NameCost,
}

enum PatternForm {
    /// A repeated class, such as `^.{0,5000}$`. Characters are counted, and nothing is compiled.
    Counted(RepeatedClass),
    /// Any other pattern, translated into the engine's syntax.
    Regex(String),
}

impl PatternPlan {
    /// Analyses a pattern, and charges its memory. Returns `None` if the pattern is not valid.
    pub fn new(pattern: &str, memory: &mut MemoryEstimate) -> Result<Option<Self>, SchemaError> {
        memory.charge(parsing_bytes(pattern))?;
        let Ok(translated) = to_rust_regex(pattern) else { return Ok(None) };
        let text = match search_form(pattern, &translated) {
            Some(Search::RepeatedClass(class)) => {
                let shape = Shape::character(1);
                return Ok(Some(Self {
                    form: PatternForm::Counted(class),
                    shape,
                    name_cost: shape.name_cost(),
                }));
            }
            Some(Search::Collapsed(text)) => text,
            None => translated.into_owned(),
        };

        let Ok(tree) = Expr::parse_tree(&text) else { return Ok(None) };
        let shape = Shape::of(&tree.expr);
        memory.charge(shape.compiled_bytes())?;
        Ok(Some(Self { form: PatternForm::Regex(text), shape, name_cost: shape.name_cost() }))
    }

    /// Compiles the pattern, which errors quote as `pattern`. Returns `None` if the engine refuses it.
    pub fn compile(self, pattern: &str) -> Option<Pattern> {
        let matcher = match self.form {
            PatternForm::Counted(class) => Matcher::Counted(class),
            PatternForm::Regex(text) => {
                let build = |&limit| RegexBuilder::new(&text).backtrack_limit(limit).build().ok();
                let limits = self.shape.backtrack_limits();
                Matcher::Regexes(limits.iter().map(build).collect::<Option<_>>()?)
            }
        };
        let compiled = CompiledPattern { text: pattern.into(), matcher, shape: self.shape };
        Some(Pattern { compiled: Arc::new(compiled) })
    }
}

/// The cost of parsing a pattern. It is expressed as memory, so that the same limit bounds it.
fn parsing_bytes(pattern: &str) -> usize {
    let count =
        |parts: &[&str]| parts.iter().map(|part| pattern.matches(part).count()).sum::<usize>();
    // The translator starts again at each of these escapes.
    let passes = 1 + count(&[r"\c", r"\0", r"\b"]);

    let has_flag_i =
        |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let ignores_case = pattern.split("(?").skip(1).any(has_flag_i);
    // Folding the case of a class goes through each of its characters.
    let is_wide = !pattern.is_ascii()
        || count(&[r"\p", r"\P", r"\S", r"\W", r"\D", r"\u", r"\U", r"\x", "[[", "[:"]) > 0;
    let folded_classes =
        if ignores_case && is_wide { count(&["[", r"\p", r"\P", r"\S", r"\W", r"\D"]) } else { 0 };

    let tables = (count(&[r"\p", r"\P"]) << 13) + (folded_classes << 19);
    (32 * pattern.len()).saturating_mul(passes).saturating_add(tables)
}

/// The properties of an expression that determine its costs.
#[derive(Clone, Copy)]
struct Shape {
    /// The number of byte ranges in the expression, with its counted repeats expanded.
    ranges: usize,
    /// How many positions in the expression a search may be at, for one character of the text.
    width: usize,
    /// The width if the expression is entered at only one offset of the text, as it is after `^`.
    aligned_width: usize,
    /// How many characters the expression matches, if that is a fixed number.
    length: Option<usize>,
    /// The number of lookarounds, backreferences and other constructs that need backtracking.
    backtracking_ops: usize,
    /// Whether such a construct is inside a repeat.
    has_backtracking_loop: bool,
    /// Whether the expression may run through the text without using up the backtrack limit.
    can_scan: bool,
}

impl Shape {
    const EMPTY: Self = Self {
        ranges: 0,
        width: 0,
        aligned_width: 0,
        length: Some(0),
        backtracking_ops: 0,
        has_backtracking_loop: false,
        can_scan: false,
    };

    /// The shape of an expression that matches one character.
    fn character(ranges: usize) -> Self {
        Self { ranges, width: 1, aligned_width: 1, length: Some(1), ..Self::EMPTY }
    }

    fn of(expr: &Expr) -> Self {
        let children = || expr.children_iter().map(Self::of).fold(Self::EMPTY, Self::or);
        match expr {
            Expr::Empty => Self::EMPTY,
            Expr::Assertion(Assertion::StartText | Assertion::EndText) => {
                Self { length: Some(0), ..Self::character(1) }
            }
            Expr::Any { .. } => Self::character(ANY_CHARACTER_RANGES),
            Expr::Literal { val, casei } => {
                let length = val.chars().count();
                let ranges = val.len() * if *casei { 4 } else { 1 };
                Self { width: length, length: Some(length), ..Self::character(ranges) }
            }
            Expr::Delegate { inner, .. } => Self::character(class_ranges(inner)),
            Expr::Concat(items) => Self::sequence(items),
            Expr::Group(inner) => Self::of(inner),
            Expr::Alt(branches) => {
                let mut shapes = branches.iter().map(Self::of);
                let first = shapes.next().unwrap_or(Self::EMPTY);
                shapes.fold(first, Self::or)
            }
            Expr::Repeat { child, lo, hi, .. } => Self::of(child).repeated(*lo, *hi),
            Expr::LookAround(..) | Expr::Assertion(_) => {
                let inner = children();
                Self {
                    length: Some(0),
                    backtracking_ops: inner.backtracking_ops.saturating_add(1),
                    ..inner
                }
            }
            // ECMA 262 has no such call, and the engine expands each one, to any size.
            Expr::SubroutineCall(_) => Self::character(usize::MAX),
            _ => {
                let inner = children();
                let backtracking_ops = inner.backtracking_ops.saturating_add(1);
                Self { length: None, backtracking_ops, can_scan: true, ..inner }
            }
        }
    }

    /// The shape of a choice between two expressions.
    fn or(self, other: Self) -> Self {
        Self {
            ranges: self.ranges.saturating_add(other.ranges),
            width: self.width.saturating_add(other.width),
            aligned_width: self.aligned_width.saturating_add(other.aligned_width),
            length: self.length.filter(|_| self.length == other.length),
            backtracking_ops: self.backtracking_ops.saturating_add(other.backtracking_ops),
            has_backtracking_loop: self.has_backtracking_loop || other.has_backtracking_loop,
            can_scan: self.can_scan || other.can_scan,
        }
    }

    /// The shape of several expressions in a row.
    fn sequence(items: &[Expr]) -> Self {
        let mut whole = Self::EMPTY;
        // As long as all the items so far have fixed lengths, a search is in only one of them at a
        // time, so only the widest counts. The widths of the other items add up.
        let mut widest_fixed = 0;
        let mut other_widths = 0_usize;
        for item in items.iter().map(Self::of) {
            match whole.length {
                Some(_) if item.length.is_some_and(|length| length > 0) => {
                    widest_fixed = item.aligned_width.max(widest_fixed);
                }
                Some(_) => other_widths = other_widths.saturating_add(item.aligned_width),
                None => other_widths = other_widths.saturating_add(item.width),
            }
            let length = whole.length.zip(item.length).map(|(a, b)| a.saturating_add(b));
            whole = Self { length, ..whole.or(item) };
        }

        whole.aligned_width = other_widths.saturating_add(widest_fixed);
        if matches!(items.first(), Some(Expr::Assertion(Assertion::StartText))) {
            whole.width = whole.aligned_width;
        }
        whole
    }

    /// The shape of this expression repeated from `min` to `max` times. `usize::MAX` is no limit.
    fn repeated(self, min: usize, max: usize) -> Self {
        let copies = if max == usize::MAX { min } else { max }.max(1);
        let width = self.width.max(1).saturating_mul(copies);
        let stays_aligned = self.length.is_some_and(|length| length > 0) || max <= 1;
        Self {
            ranges: self.ranges.saturating_add(1).saturating_mul(copies),
            width,
            aligned_width: if stays_aligned { self.aligned_width } else { width },
            length: self.length.filter(|_| min == max).map(|length| length.saturating_mul(min)),
            backtracking_ops: self.backtracking_ops,
            has_backtracking_loop: self.has_backtracking_loop
                || (self.backtracking_ops > 0 && max > 1),
            can_scan: self.can_scan || (self.backtracking_ops == 0 && max > 64),
        }
    }

    /// The memory of the compiled expression, which is compiled once for each backtrack limit.
    fn compiled_bytes(self) -> usize {
        // The engine separately compiles each stretch between two backtracking constructs.
        let expressions = self.backtracking_ops.saturating_mul(2).saturating_add(1);
        let expression_bytes = expressions.saturating_mul(REGEX_BYTES);
        let range_bytes = self.ranges.saturating_mul(RANGE_BYTES);
        expression_bytes.saturating_add(range_bytes).saturating_mul(self.backtrack_limits().len())
    }

    fn backtrack_limits(self) -> &'static [usize] {
        if self.backtracking_ops == 0 { &BACKTRACK_LIMITS[..1] } else { &BACKTRACK_LIMITS }
    }

    /// The steps of a match against `length` bytes, if it backtracks `limit` times.
    fn steps(self, length: usize, limit: usize) -> usize {
        let linear = (length + 1).saturating_mul(self.width) / 2;
        if self.backtracking_ops == 0 {
            return linear;
        }

        let rounds = if self.has_backtracking_loop { length } else { self.backtracking_ops };
        let reach = if self.can_scan { length } else { 0 }.saturating_add(self.width);
        limit.saturating_add(rounds).saturating_mul(4 + reach / 4).saturating_add(linear)
    }

    fn name_cost(self) -> NameCost {
        let steps_for = |length| self.steps(length, NAME_BACKTRACK_LIMIT);
        NameCost {
            fixed: 8 + steps_for(0),
            per_byte: steps_for(64).saturating_sub(steps_for(0)).div_ceil(64),
            is_quadratic: self.has_backtracking_loop,
        }
    }
}

/// The number of byte ranges that it takes to match a character class.
fn class_ranges(class: &str) -> usize {
    match regex_syntax::parse(class).as_ref().map(|hir| hir.kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => {
            let encodings =
                class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end()));
            let ranges: usize = encodings.map(|encoding| encoding.len()).sum();
            // The encodings of a large class, such as all letters, share most of their ranges.
            ranges.min(48 + ranges / 3)
        }
        _ => ANY_CHARACTER_RANGES,
    }
}

/// The steps of matching a name against some patterns.
#[derive(Clone, Copy, Default)]
pub(super) struct NameCost {
    fixed: usize,
    /// The steps for each byte of a name that has up to 64 bytes.
    per_byte: usize,
    /// Whether the steps grow with the square of the length.
    is_quadratic: bool,
}

impl NameCost {
    pub const NONE: Self = Self { fixed: 0, per_byte: 0, is_quadratic: false };

    #[inline]
    pub fn steps(self, length: usize) -> usize {
        let growth = if self.is_quadratic { 1 + length / 64 } else { 1 };
        self.per_byte.saturating_mul(length).saturating_mul(growth).saturating_add(self.fixed)
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }

    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            fixed: operation(self.fixed, other.fixed),
            per_byte: operation(self.per_byte, other.per_byte),
            is_quadratic: self.is_quadratic || other.is_quadratic,
        }
    }
}

/// The `pattern` keyword, which charges the meter for each match before starting it.
#[derive(Clone)]
pub(super) struct Pattern {
    compiled: Arc<CompiledPattern>,
}

struct CompiledPattern {
    text: String,
    matcher: Matcher,
    shape: Shape,
}

enum Matcher {
    Counted(RepeatedClass),
    /// One regex for each of the shape's backtrack limits.
    Regexes(Vec<Regex>),
}

impl CompiledPattern {
    fn matches(&self, text: &str) -> bool {
        let charge = |limit| spend(self.shape.steps(text.len(), limit).saturating_add(8));
        match &self.matcher {
            Matcher::Counted(class) => charge(0) && class.is_match(text),
            Matcher::Regexes(regexes) => {
                for (regex, limit) in regexes.iter().zip(BACKTRACK_LIMITS) {
                    if !charge(limit) {
                        break;
                    }
                    if let Ok(is_match) = regex.is_match(text) {
                        return is_match;
                    }
                }
                // Even the highest limit was too low, so the whole check is stopped.
                spend(usize::MAX)
            }
        }
    }
}

impl<'i> Keyword<'i, MeteredJson> for Pattern {
    fn validate(&self, value: Metered<&'i Value>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(value) {
            return Ok(());
        }
        spend(self.compiled.text.len() / 4);
        let shown = truncate_for_message(&value.0.to_string());
        Err(ValidationError::custom(format!("{shown} does not match \"{}\"", self.compiled.text)))
    }

    fn is_valid(&self, value: Metered<&'i Value>) -> bool {
        spend(1) && value.0.as_str().is_none_or(|text| self.compiled.matches(text))
    }
}
