//! Tells code, placeholders and prose from the secrets that they resemble. A value that could be
//! either, such as the `swordfish` of `password = swordfish`, counts as a secret.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// How much of a line before a name is looked at.
const MAX_CONTEXT_BYTES: usize = 200;
/// A name as programmers write it: words in any case convention, each perhaps with a short number.
const NAME: &str = concat!(
    r"[$@#_]*(?:[a-z]+|[A-Z]+|[A-Z]+[a-z]{2,})[0-9]{0,3}",
    r"(?:(?:_+[a-z]+|_+[A-Z]+|[A-Z]{1,5}[a-z]{2,}|Id|By|To|Of|Or|In)[0-9]{0,3})*[A-Z]{0,4}_*",
);

/// Compiles `pattern`, in which `NAME` stands for [`NAME`], when it is first used.
macro_rules! pattern {
    ($(#[$comment:meta])* $name:ident = $($pattern:literal)+) => {
        $(#[$comment])*
        static $name: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = concat!("(?-u)", $($pattern),+).replace("NAME", &format!("(?:{NAME})"));
            Regex::new(&pattern).expect("the pattern is fixed")
        });
    };
}

pattern! {
    /// A variable of a shell or a template, an instruction to the reader, or a mask.
    PLACEHOLDER = r"^(?:(?:Bearer|Basic|Token) ?)?(?:"
        r"[$#]?\{NAME(?:(?:\.|\?\.)NAME)*(?:\(\))?\}|\$?\{\{[ -|]*(?:\}\})?|\$\([a-z]+(?: [ -~]*)?\)?"
        r"|\$(?:env:)?[A-Z]+(?:_[A-Z0-9]+)*|\$(?i:[a-z_]*(?:token|key|secret|password))|%[A-Z_]+%|%s"
        r"|<[A-Za-z _-]+>|\*+|\.{3}|(?i:x{3,})|(?i:(?:your|insert|replace)(?:[ _-][a-z]+)+)"
        r"|(?:[A-Z]+_)+(?:TOKEN|KEY|SECRET|PASSWORD)(?:_HERE)?"
    r")?$"
}
pattern! {
    /// A keyword or a common type.
    KEYWORD = r"^(?:await|yield|async|function|lambda|typeof|match|self|this|null|None|NULL|undefined"
        r"|[Tt]rue|[Ff]alse|[Ss]tring|number|bool|boolean|bytes|object|unknown|void|str|int|Option"
        r"|Optional|Promise|Buffer|Uint8Array|SecretStr|SecretString|SecureString|required|optional"
        r"|read|write|none|value|input|\$this-)(?:$|[\[|])"
}
pattern! {
    /// The start of a call, an index or a literal of a type, with the name in the first group.
    CALL = r"^[!*(\[{]*(NAME(?:(?:\.|\?\.|::)[A-Za-z_][0-9A-Za-z_]*)*)(?:!|::)?[(\[]"
        r"[0-9A-Za-z_.,:;()\[\]{}$=*+/?!|`-]*$"
}
pattern! {
    /// A variable, or a path to one.
    VARIABLE = r"^[!*]?NAME(?:(?:\.|\?\.|::)NAME)*$"
}
pattern! {
    /// A field of a well-known object.
    KNOWN_FIELD = r"^(?:self|this|process|os|env|ENV|config|settings|args|options|props|req|request"
        r"|res|response|data|params|var|secrets)(?:\.|\?\.)"
}
pattern! {
    /// A variable that says what it is.
    TELLING_VARIABLE = r"::|^[a-z]+(?:Token|Key)$|^[A-Z][a-z]+Token$"
        r"|\.(?i:[a-z_]*(?:token|key|secret|password))$|^(?:token|Token)$"
}
pattern! {
    /// The start of a line up to a name that is being declared or is a field of an object.
    DECLARATION = r"(?:\b(?:const|let|var|val|mut|final|String|string) |\b(?:self|this)\.)[0-9A-Za-z_#]*$"
}
pattern! {
    /// The start of a line up to a name in a list of arguments or fields.
    LIST_ITEM = r"(?:^[ \t]+|[({,] ?)[0-9A-Za-z_]*$"
}

pattern! {
    /// A call of an object's method, or of a function with no arguments.
    PLAIN_CALL = r"^[a-z_]+(?:\.[A-Za-z_][0-9A-Za-z_]*)+\(|^[a-z][A-Za-z_]*\(\)"
}
pattern! {
    /// The name of a variable or a function that is about a password.
    ABOUT_PASSWORD = r"^[a-z_$][A-Za-z_.]*(?i:pass|pwd)[A-Za-z_]*|^pass[A-Za-z_]*"
}
pattern! {
    /// A variable of one word, such as `$UPERMAN` or `{Winter}`, which a password can look like too.
    ONE_WORD_VARIABLE = r"^(?:[$%][A-Za-z]+%?|#?\{[0-9A-Za-z$@#]+\})$"
}

/// A value that follows a name such as `password`, with the text around it.
pub(super) struct Assignment<'a> {
    /// The line up to the name.
    before: &'a str,
    /// The name, and the `=` or `:` after it.
    label: &'a str,
    value: &'a str,
    after: &'a str,
}

impl<'a> Assignment<'a> {
    pub fn new(text: &'a str, start: usize, value: Range<usize>) -> Self {
        let context =
            &text[text.floor_char_boundary(start.saturating_sub(MAX_CONTEXT_BYTES))..start];
        Self {
            before: context.rsplit('\n').next().unwrap_or_default(),
            label: &text[start..value.start],
            after: &text[value.end..],
            value: &text[value],
        }
    }

    pub fn is_harmless(&self) -> bool {
        let unprefixed = self.value.strip_prefix(['b', 'f', 'r']).unwrap_or(self.value);
        for quote in ['"', '\'', '`'] {
            if let Some(inner) =
                unprefixed.strip_prefix(quote).and_then(|it| it.strip_suffix(quote))
            {
                return self.is_placeholder(inner) || self.closes_string(quote, inner);
            }
        }
        let bare = self.value.trim_end_matches([';', ',', ')', '`', '\\']);
        self.is_placeholder(bare) || self.is_code() || self.is_sentence()
    }

    /// People choose passwords, so one can have any shape. Keys and tokens are random characters.
    fn is_password(&self) -> bool {
        self.label.to_lowercase().starts_with("pass")
    }

    fn is_placeholder(&self, text: &str) -> bool {
        if self.is_password() { stands_for_password(text) } else { is_placeholder(text) }
    }

    fn is_declared(&self) -> bool {
        self.label.contains(":=")
            || (self.label.ends_with("= ") && DECLARATION.is_match(self.before))
    }

    /// Whether more than the shape of `name` shows that it is code, as a password needs.
    fn is_amid_code(&self, name: &str) -> bool {
        let opens_string = self.value.ends_with(['(', '[']) && self.after.starts_with(['"', '\'']);
        let is_expression =
            self.label.ends_with(" = ") || self.value.ends_with([',', ';', ')', '}']);
        let is_about_password = ABOUT_PASSWORD.is_match(name);
        self.is_declared()
            || opens_string
            || self.after.starts_with(" }")
            || (is_about_password && KNOWN_FIELD.is_match(name))
            || (is_expression
                && (PLAIN_CALL.is_match(self.value) || (is_about_password && !has_digit(name))))
    }

    /// Whether the quote ends a string that the name is in, as in `input("Password: ") or "x"`.
    fn closes_string(&self, quote: char, inner: &str) -> bool {
        let quotes = self.before.matches(quote).count() + self.label.matches(quote).count();
        quotes % 2 == 1 && inner.starts_with([')', ',', ';', ' ', '+'])
    }

    fn is_code(&self) -> bool {
        // After `==` or `::`, nothing is assigned to the name.
        let sign = self.label.chars().last().filter(|sign| matches!(sign, ':' | '='));
        let operand = sign.and_then(|sign| self.value.strip_prefix(sign));
        let value = operand.unwrap_or(self.value);

        // A word with a number in brackets, such as `Summer(2030)`, is a likely password.
        let is_call = CALL.captures(value).is_some_and(|call| {
            call[1].len() > 2
                && (call[1].contains(['.', '_', ':'])
                    || call[1].chars().skip(1).any(char::is_uppercase)
                    || self.label.ends_with(" = ")
                    || !has_digit(value))
        });
        let name =
            value.trim_start_matches(['=', '(']).trim_end_matches(|c| ";,:)]}!?`".contains(c));
        let is_variable = VARIABLE.is_match(name) && (operand.is_some() || self.is_variable(name));
        if self.is_password() && operand.is_none() && !self.is_amid_code(name) {
            // A keyword is no password, but one may start with a keyword and a bracket.
            return KEYWORD.is_match(name) && !has_digit(name);
        }
        is_call || is_variable || KEYWORD.is_match(name)
    }

    /// Whether `name`, which a password could look like too, is used as only a variable is.
    fn is_variable(&self, name: &str) -> bool {
        if has_digit(name) {
            return false;
        }
        let is_assigned = self.label.ends_with("= ");
        let is_statement = is_assigned && (self.value.ends_with(';') || name.ends_with("_token"));
        let is_listed = LIST_ITEM.is_match(self.before)
            && (self.value.ends_with([',', ')', '}', ';']) || self.after.starts_with(" }"));

        let has_words = name.contains(['_', '.']) || name.chars().skip(1).any(char::is_uppercase);
        let repeats_label = self.label.to_lowercase().starts_with(&name.to_lowercase());
        self.is_declared()
            || KNOWN_FIELD.is_match(name)
            || TELLING_VARIABLE.is_match(name)
            || ((is_statement || is_listed) && (has_words || repeats_label))
    }

    /// Whether the value is part of a sentence, such as `The secret: always preheat the oven`.
    fn is_sentence(&self) -> bool {
        let continues =
            matches!(self.after.as_bytes(), [b' ', b'a'..=b'z', b'a'..=b'z' | b' ', ..]);
        // A password may itself be a word, or several.
        !self.is_password()
            && self.label.contains(": ")
            && looks_like_words(self.value)
            && continues
            && looks_like_words(self.after.split_whitespace().next().unwrap_or_default())
    }
}

/// Whether `text` only stands for a secret, as `${TOKEN}` and `YOUR_API_KEY` do.
pub(super) fn is_placeholder(text: &str) -> bool {
    PLACEHOLDER.is_match(text)
}

/// Like [`is_placeholder`], but a variable of one word must say that it is a password.
pub(super) fn stands_for_password(text: &str) -> bool {
    let lower_case = text.to_lowercase();
    let says_so = text == "%s" || ["pass", "pwd"].iter().any(|word| lower_case.contains(word));
    is_placeholder(text) && (!ONE_WORD_VARIABLE.is_match(text) || (says_so && !has_digit(text)))
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

/// Whether `text` is ordinary words, such as `authentication.` or `sk-telecom-results-2030`.
pub(super) fn looks_like_words(text: &str) -> bool {
    text.trim_end_matches(['.', ',']).split('-').all(|word| match word.as_bytes() {
        [b'a'..=b'z' | b'A'..=b'Z', rest @ ..] => {
            rest.len() < 15 && rest.iter().all(u8::is_ascii_lowercase)
        }
        number => number.len() <= 4 && number.iter().all(u8::is_ascii_digit),
    })
}
