//! Checks the patterns and the substrings that the shell applies to its own values.

use bashkit::parser::{Command, CompoundCommand, ParameterOp, Word, WordPart};

use super::{
    MAX_EXPANSION_BYTES, Origin, ast,
    values::{self, Candidates, SOME_LINE, SOME_TEXT, UNKNOWN, Values},
};
use crate::bash::{
    doubts::{Doubts, Fact, LONG_TEXT},
    error::Unsupported,
    longest_match::{self, Syntax},
    patterns::{LazyRegex, compile},
};

const COUNTS_CHARACTERS: &str = "bash: in this shell, substrings and patterns work on characters even \
    in the C locale, and some of the data is not ASCII. Set the locale only for the commands that \
    need it, as in `LC_ALL=C sort`, and use `cut -b` for bytes.";
/// The depth to which expansions inside expansions are checked.
const MAX_NESTING: usize = 8;

/// The length of a variable at which bashkit gives up applying a pattern to it.
pub(in crate::bash) struct LengthLimit {
    pub variable: String,
    pub characters: usize,
}

pub(super) struct ExpansionCheck<'a> {
    /// The commands of the script, without those that are nested in them.
    pub script: &'a [Command],
    /// All commands that the script may run.
    pub commands: &'a [&'a Command],
    pub origin: Origin,
    pub values: &'a Values,
    pub doubts: &'a mut Doubts,
    pub length_limits: &'a mut Vec<LengthLimit>,
}

impl ExpansionCheck<'_> {
    pub fn run(mut self) -> Result<(), Unsupported> {
        for command in self.commands {
            ast::word_parts(command).try_for_each(|part| self.check_nested(part, 0))?;
            self.check_matches(command);
        }
        Ok(())
    }

    /// Checks an expansion and those in its operand, as in `${x:-${y:0:2}}`.
    fn check_nested(&mut self, part: &WordPart, depth: usize) -> Result<(), Unsupported> {
        if let WordPart::ParameterExpansion { operand, .. } = part
            && operand.contains("${")
            && depth < MAX_NESTING
        {
            let script = ast::parse(&format!(": {operand}"));
            for inner in script.commands.iter().flat_map(ast::word_parts) {
                self.check_nested(inner, depth + 1)?;
            }
        }
        self.check_part(part)
    }

    fn check_part(&mut self, part: &WordPart) -> Result<(), Unsupported> {
        use ParameterOp::*;

        let (name, operator, operand) = match part {
            WordPart::ParameterExpansion { name, operator, operand, .. } => {
                (name, operator, operand)
            }
            // `${@:2}` and `${array[@]:2}` count words.
            WordPart::Substring { name, .. } if !name.contains(['@', '*']) => {
                self.doubt_in_c_locale(&self.values.of_variable(name));
                return Ok(());
            }
            _ => return Ok(()),
        };

        let is_sensitive = match operator {
            ReplaceAll { pattern, .. } | ReplaceFirst { pattern, .. } => {
                let patterns = self.operand_values(pattern);
                self.check_replacement(name, &patterns)?;
                patterns.iter().any(|pattern| depends_on_locale(pattern))
            }
            RemovePrefixShort | RemovePrefixLong | RemoveSuffixShort | RemoveSuffixLong => {
                let patterns = self.operand_values(operand);
                self.check_removal(name, &patterns);
                patterns.iter().any(|pattern| depends_on_locale(pattern))
            }
            UpperFirst | UpperAll | LowerFirst | LowerAll | ToggleFirst | ToggleAll => true,
            _ => false,
        };
        if is_sensitive {
            self.doubt_in_c_locale(&self.values.of_variable(name));
        }
        Ok(())
    }

    /// Returns the values of the pattern in `${name#pattern}`, which bashkit leaves unparsed.
    fn operand_values(&self, operand: &str) -> Candidates {
        /// Matches quoted text, which is no pattern, or an unquoted variable with its name as group 1.
        static VARIABLE: LazyRegex =
            LazyRegex::new(|| compile(r#"'[^']*'|"\$\{?\w+\}?"|\$\{?(\w+)\}?"#));

        let mut word = Word::literal("");
        let mut start = 0;
        for variable in VARIABLE.captures_iter(operand) {
            let whole = variable.get_match();
            word.parts.push(WordPart::Literal(operand[start..whole.start()].into()));
            word.parts.extend(variable.get(1).map(|name| WordPart::Variable(name.as_str().into())));
            start = whole.end();
        }
        word.parts.push(WordPart::Literal(operand[start..].into()));
        self.values.of(&word)
    }

    /// Checks `${name/pattern/text}`, where bashkit soon gives up on an extended pattern.
    fn check_replacement(&mut self, name: &str, patterns: &Candidates) -> Result<(), Unsupported> {
        for pattern in patterns {
            if is_extended(pattern) {
                return Err(Unsupported::new(format!(
                    "this shell cannot replace the extended pattern `{}` in a variable. Use sed.",
                    shown(pattern)
                )));
            }
            if pattern.contains(UNKNOWN) {
                let message = format!(
                    "bash: this shell cannot replace an extended pattern in ${name}, and the pattern \
                     may be one. Quote the pattern's variables, or use sed."
                );
                self.doubts.raise([Fact::ExtendedPatterns, Fact::PatternOpening], message);
            }
        }
        self.limit_length(name, MAX_EXPANSION_BYTES as usize);
        Ok(())
    }

    /// Checks `${name#pattern}` and its relatives, where bashkit gives up on a long value.
    fn check_removal(&mut self, name: &str, patterns: &Candidates) {
        // bashkit searches directly for a lone `*`, and without any the match is short.
        let is_slow = |pattern: &String| {
            let stars = pattern.matches('*').count();
            stars > 1 || (stars == 1 && pattern.contains(['[', '?'])) || is_extended(pattern)
        };
        if !patterns.iter().any(is_slow) {
            return;
        }
        self.limit_length(name, LONG_TEXT);
        if self.keeps_value(name) {
            return;
        }

        let message = format!(
            "bash: ${name} may have {LONG_TEXT} characters or more, which is too long for its pattern \
             in this shell. Use sed or awk."
        );
        let values = self.values.of_variable(name);
        for (unknown, fact) in [(SOME_LINE, Fact::LongLine), (SOME_TEXT, Fact::LongText)] {
            if values.iter().any(|value| value.contains(unknown)) {
                self.doubts.raise([fact], &message);
            }
        }
    }

    fn limit_length(&mut self, name: &str, characters: usize) {
        self.length_limits.push(LengthLimit { variable: name.into(), characters });
    }

    /// Whether a variable is set just once, and so can be measured when the call has ended.
    fn keeps_value(&self, name: &str) -> bool {
        let count = |commands: &[&Command]| {
            let assigned = commands.iter().copied().flat_map(values::assignments);
            assigned.filter(|(assigned, _)| assigned == name).count()
        };
        let outermost = self.script.iter().flat_map(|command| match command {
            Command::List(_) => ast::children(command),
            _ => vec![command],
        });
        let outermost: Vec<_> =
            outermost.filter(|command| matches!(command, Command::Simple(_))).collect();
        self.origin == Origin::Call && count(&outermost) == 1 && count(self.commands) == 1
    }

    /// Checks the patterns of `[[ ]]`, of `case` and of file names.
    fn check_matches(&mut self, command: &Command) {
        match command {
            Command::Compound(CompoundCommand::Conditional(words), _) => {
                for [subject, operator, pattern] in words.array_windows() {
                    match ast::literal(operator) {
                        Some("=~") => self.check_regex(subject, pattern),
                        Some("=" | "==" | "!=") => self.check_glob(subject, pattern),
                        _ => {}
                    }
                }
            }
            Command::Compound(CompoundCommand::Case(case), _) => {
                for pattern in case.cases.iter().flat_map(|item| &item.patterns) {
                    self.check_glob(&case.word, pattern);
                }
            }
            _ => {
                for word in ast::listed_words(command) {
                    if word.parts.iter().any(
                        |part| matches!(part, WordPart::Literal(text) if depends_on_locale(text)),
                    ) {
                        self.check_glob(&Word::literal(SOME_LINE), word);
                    }
                }
            }
        }
    }

    fn check_glob(&mut self, subject: &Word, pattern: &Word) {
        if (!pattern.quoted || pattern.has_unquoted_glob)
            && self.values.of(pattern).iter().any(|pattern| depends_on_locale(pattern))
        {
            self.doubt_in_c_locale(&self.values.of(subject));
        }
    }

    fn check_regex(&mut self, subject: &Word, pattern: &Word) {
        for pattern in self.values.of(pattern) {
            if pattern.contains('.') || depends_on_locale(&pattern) {
                self.doubt_in_c_locale(&self.values.of(subject));
            }

            // Whether there is a match does not depend on its length, so only `BASH_REMATCH` can differ.
            let check =
                |text| longest_match::check(&pattern.replace(UNKNOWN, text), Syntax::Extended, "");
            if let Err(error) = check("…") {
                self.doubts.raise([Fact::MatchIsUsed], format!("bash: {error}"));
            } else if pattern.contains(UNKNOWN) && check("(x|xy)").is_err() {
                self.doubts.raise(
                    [Fact::MatchIsUsed, Fact::Bar],
                    "bash: this shell takes the first alternative of a pattern that matches, not the \
                     longest, and cannot check a pattern for `=~` that comes from the data. Write the \
                     pattern in the script, or use awk or `grep -o`.",
                );
            }
        }
    }

    fn doubt_in_c_locale(&mut self, subjects: &Candidates) {
        if subjects.iter().any(|subject| !subject.is_ascii()) {
            self.doubts.raise([Fact::CLocale], COUNTS_CHARACTERS);
        } else if subjects.iter().any(|subject| subject.contains(UNKNOWN)) {
            self.doubts.raise([Fact::CLocale, Fact::NonAscii], COUNTS_CHARACTERS);
        }
    }
}

fn is_extended(pattern: &str) -> bool {
    ["+(", "*(", "?(", "@(", "!("].iter().any(|opening| pattern.contains(opening))
}

/// Whether a pattern may have an element that matches a single character which is not ASCII.
fn depends_on_locale(pattern: &str) -> bool {
    pattern.contains('?')
        || pattern.contains(UNKNOWN)
        || ["[!", "[^", "[:"].iter().any(|opening| pattern.contains(opening))
        || (pattern.contains('[') && !pattern.is_ascii())
}

fn shown(pattern: &str) -> String {
    pattern.replace(UNKNOWN, "…")
}
