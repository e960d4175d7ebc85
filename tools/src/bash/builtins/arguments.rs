//! Checks a command's arguments before it runs, and rewrites those that bashkit would misread.

use jiff::{Timestamp, tz::TimeZone};
use regex::{Captures, Regex};

use super::{
    Builtins,
    options::{self, Options},
    printf,
    registry::{self, Implementation},
};
use crate::bash::{
    doubts::Fact,
    error::Unsupported,
    escapes,
    fs::device::EndlessDevice,
    lint::Origin,
    locale::Locale,
    monitor::Monitor,
    patterns::{LazyRegex, compile},
};

const NO_HARD_LINKS: &str = "this shell has no hard links. Use `ln -s` or cp.";

/// Matches a format of `find -printf` with a time that depends on the zone, and `-ls`.
static FIND_TIME: LazyRegex = LazyRegex::new(|| compile(r"%[-0-9.]*([act]|[ABCT][^@])|^-ls$"));

/// Replacements for jq functions, each of which is put in front of a filter that mentions its name.
///
/// For example, bashkit's `del` removes an array's items one after another, so that later indices
/// are off, and it changes the order of an object's keys.
const JQ_DEFINITIONS: [(&str, &str); 3] = [
    (
        "del",
        r#"def delpaths($paths):
            if any($paths[]; . == []) then null elif . == null then . else
              reduce ($paths | map(select(length > 1)) | group_by(.[0])[]) as $group (.;
                $group[0][0] as $key
                | if .[$key] == null then . else .[$key] |= delpaths($group | map(.[1:])) end)
              | . as $all | [$paths[] | select(length == 1) | .[0]] as $keys
              | if $keys == [] then .
                elif type == "object" then reduce (keys_unsorted - $keys)[] as $key ({}; .[$key] = $all[$key])
                else keys as $indices | [($indices - ([$indices[$keys[]]] | flatten))[] | $all[.]] end
            end;
          def del(paths): delpaths([path(paths)]);"#,
    ),
    (
        "INDEX",
        "def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
         def INDEX(key): INDEX(.[]; key);",
    ),
    (
        "tonumber",
        r#"def _numbers: [tonumber];
           def tonumber: _numbers as $all
             | if ($all | length) == 1 then $all[0] else error("Cannot parse \(tojson) as a number") end;"#,
    ),
];

/// Checks the arguments of the command `name`, and rewrites them in place where that is needed.
pub(super) fn prepare(
    name: &str,
    args: &mut [String],
    builtins: &Builtins,
) -> Result<(), Unsupported> {
    let monitor = &builtins.monitor;
    for arg in &*args {
        monitor.check_no_lost_bytes(name, arg.as_bytes());
    }
    if options::is_help_or_version(args) {
        return Ok(());
    }

    // A native command parses its options itself.
    let option_spec = registry::find(name)
        .filter(|spec| !matches!(spec.implementation, Implementation::Native(_)))
        .and_then(|spec| spec.options);
    match option_spec {
        Some(spec) => prepare_with_options(name, &Options::parse(spec, args)?, args, builtins),
        None => prepare_without_options(name, args, monitor),
    }
}

/// Prepares a command whose arguments have a grammar of their own.
fn prepare_without_options(
    name: &str,
    args: &mut [String],
    monitor: &Monitor,
) -> Result<(), Unsupported> {
    match name {
        "eval" => monitor.check_script(name, &args.join(" "), Origin::SameShell),
        "trap" => {
            if let Some(script) = args.first() {
                monitor.check_script(name, script, Origin::SameShell);
            }
        }
        "." | "source" => check_script_argument(name, args, Origin::SameShell, monitor),
        "bash" | "sh" => check_script_argument(name, args, Origin::NewShell, monitor),
        "printf" => printf::rewrite(args),
        "find" if args.iter().any(|arg| FIND_TIME.is_match(arg)) => monitor.raise_doubt(
            Fact::OtherTimeZone,
            "find: in this shell, it can print times only if TZ is unset or `UTC`. Unset TZ, or \
             print seconds with `%T@`.",
        ),
        "expr" if args.len() > 3 && !(args.len() == 4 && args[0] == "substr") => {
            return Err(Unsupported::new(
                "it takes one operator at a time in this shell. Use `$((...))`.",
            ));
        }
        "expr" if has_hard_pattern(args) => {
            return Err(Unsupported::new(
                "it knows only plain text, `.` and a final `.*` in this shell. Use sed or `[[ =~ ]]`.",
            ));
        }
        "umask" if args.iter().any(|arg| is_other_umask(arg)) => {
            return Err(Unsupported::new("the mask is always 022 in this shell. Use chmod."));
        }
        "chgrp" | "chown" => {
            return Err(Unsupported::new("files have no owners in this shell. Leave it out."));
        }
        "link" => return Err(Unsupported::new(NO_HARD_LINKS)),
        _ => {}
    }
    Ok(())
}

/// Prepares a command whose `args` have been parsed into `options`.
fn prepare_with_options(
    name: &str,
    options: &Options,
    args: &mut [String],
    builtins: &Builtins,
) -> Result<(), Unsupported> {
    match name {
        "ln" if !options.has("s") => return Err(Unsupported::new(NO_HARD_LINKS)),
        "date" | "touch" => rewrite_date(options, args),
        "hexdump" | "od" | "xxd" => {
            let has_length = options.has_any(&["n", "N", "l"]);
            let reads_device =
                options.operands.iter().any(|path| EndlessDevice::from_path(path).is_some());
            if has_length && reads_device {
                builtins.monitor.expect_device_prefix();
            }
        }
        "grep" | "egrep" | "fgrep" => check_grep(options, args, builtins)?,
        "sed" => {
            for index in options.script_indices() {
                args[index] = rewrite_sed_texts(&decode_byte_escapes(&args[index])?);
            }
        }
        "awk" | "gawk" if !options.has("f") => {
            if let Some(index) = options.first_operand {
                args[index] = decode_byte_escapes(&args[index])?;
            }
        }
        "jq" => {
            if let Some(index) = options.first_operand {
                prepend_jq_definitions(&mut args[index]);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Whether `expr` is given a pattern that is too much for bashkit's simple matcher.
fn has_hard_pattern(args: &[String]) -> bool {
    static EASY: LazyRegex = LazyRegex::new(|| {
        let plain = r"[^.*^$\[\\]";
        let run = format!(r"({plain}|\.)*(\.\*)?");
        compile(&format!(r"^({run}|{plain}*\\\({run}\\\))$"))
    });

    matches!(args, [first, second, pattern] if (first == "match" || second == ":") && !EASY.is_match(pattern))
}

fn is_other_umask(arg: &str) -> bool {
    !arg.starts_with('-') && arg.trim_start_matches('0') != "22"
}

/// Has the monitor lint the script that follows a shell's options. Later arguments are only data.
fn check_script_argument(name: &str, args: &[String], origin: Origin, monitor: &Monitor) {
    let mut is_inline = false;
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        if !arg.starts_with(['-', '+']) {
            if is_inline {
                monitor.check_script(name, arg, origin);
            } else {
                monitor.expect_script(arg, origin);
            }
            return;
        }

        if !arg.starts_with("--") {
            is_inline |= arg.contains('c');
            // `-o` and `-O` take a value.
            if arg.contains(['o', 'O']) {
                args.next();
            }
        }
    }
}

/// Replaces the value of `-d` with a timestamp, because bashkit knows few forms of dates, and takes
/// a month for 30 days and a year for 365.
fn rewrite_date(options: &Options, args: &mut [String]) {
    let Some(option) = options.last_of(&["d"]) else { return };
    let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    let parsed = parse_datetime::parse_datetime_at_date(now, option.value.as_str());
    // An invalid date is left for the command to report, as scripts test dates that way.
    let Some(date) = parsed.ok().and_then(|date| date.into_zoned()) else { return };

    let arg = &mut args[option.index];
    let value_start = arg.len() - option.value.len();
    arg.replace_range(value_start.., &date.timestamp().to_string());
}

fn check_grep(options: &Options, args: &[String], builtins: &Builtins) -> Result<(), Unsupported> {
    // Where `grep` is wrapped, the wrapper sees the locale and checks the input.
    if builtins.predicted_locale == Locale::Utf8 {
        builtins.monitor.raise_doubt(
            Fact::CLocale,
            "grep: in this shell, the script's own text must select the C locale. Use `LC_ALL=C grep`.",
        );
        if grep_may_print_invalid_bytes(options, args) {
            return Err(Unsupported::new(
                "with -ao, a wildcard can match a byte that is not UTF-8 in this shell. Use \
                 `LC_ALL=C grep` to match bytes, or leave out -a.",
            ));
        }
    }
    if options.has("a") && options.has("x") {
        return Err(Unsupported::new(
            "-ax cannot find bytes that are not UTF-8 in this shell. Use `iconv -f utf-8 -t utf-8`.",
        ));
    }
    if options.has_any(&["include", "exclude"]) && !options.has("r") {
        return Err(Unsupported::new("--include and --exclude need -r in this shell."));
    }
    Ok(())
}

/// Whether `grep` prints matches from binary data, with a pattern that can match any character.
pub(super) fn grep_may_print_invalid_bytes(options: &Options, args: &[String]) -> bool {
    static WILDCARD: LazyRegex = LazyRegex::new(|| compile(r"(^|[^\\])\.|\[\^|\\[DSW]"));

    let has_wildcard = options.script_indices().any(|index| WILDCARD.is_match(&args[index]));
    (options.has("a") || options.value("binary-files") == Some("text"))
        && options.has("o")
        && !options.has("F")
        && (has_wildcard || options.has("f"))
}

fn prepend_jq_definitions(filter: &mut String) {
    for (name, definition) in JQ_DEFINITIONS {
        if filter.contains(name) {
            *filter = format!("{} {filter}", definition.replace('\n', " "));
        }
    }
}

fn decode_byte_escapes(script: &str) -> Result<String, Unsupported> {
    escapes::decode_non_ascii(script).ok_or_else(|| {
        Unsupported::new(
            "it cannot match or write bytes that are not UTF-8 in this shell. Use tr or iconv.",
        )
    })
}

/// Puts real newlines and tabs into the text of sed's `a`, `i` and `c` commands, where bashkit
/// would take `\n` and `\t` for letters.
fn rewrite_sed_texts(script: &str) -> String {
    /// Matches such a command with its addresses as group 1, and its text as group 2.
    static COMMAND: LazyRegex = LazyRegex::new(|| {
        let address = r"(?:[0-9]+|\$|/(?:\\.|[^/\\])*/I?)";
        compile(&format!(
            r"(?m)((?:^|[;{{]) *(?:{address}(?:,{address})?)?[ !]*[aic] *(?:\\\n?)?)((?:\\(?s:.)|[^\\\n])*)"
        ))
    });
    static ESCAPE: LazyRegex = LazyRegex::new(|| compile(r"\\."));

    if !script.contains(r"\n") && !script.contains(r"\t") {
        return script.into();
    }
    replace_all(&COMMAND, script, |command| {
        let text = replace_all(&ESCAPE, &command[2], |escape| match &escape[0] {
            r"\n" => "\\\n".into(),
            r"\t" => "\\\t".into(),
            other => other.into(),
        });
        format!("{}{text}", &command[1])
    })
}

fn replace_all(pattern: &Regex, text: &str, replace: impl Fn(&Captures<'_>) -> String) -> String {
    pattern.replace_all(text, |found: &Captures<'_>| replace(found)).into()
}
