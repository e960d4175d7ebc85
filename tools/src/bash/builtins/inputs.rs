//! Works out from a command's arguments which files it reads, so that the lint can follow them.

use super::{
    options::{self, Options},
    registry,
};
use crate::bash::patterns::{LazyRegex, compile};

const STDIN: &str = "-";

/// Returns the files that a command reads, with `-` for stdin. A doubtful file is left out.
pub(in crate::bash) fn input_files(command: &str, args: &[String]) -> Vec<String> {
    let name = command.trim_start_matches("/usr").trim_start_matches("/bin/");
    if name == "dd" {
        let input = args.iter().find_map(|arg| arg.strip_prefix("if=")).unwrap_or(STDIN);
        return vec![input.into()];
    }
    let Some(options) = parse_options(name, args) else { return Vec::new() };

    let operands = &*options.operands;
    let after_first = operands.get(1..).unwrap_or_default();
    let after_script = if options.has_any(&["e", "f"]) { operands } else { after_first };

    // An empty list means stdin. A command that reads nothing returns early.
    let files = match name {
        "command" | "env" | "nice" | "nohup" => {
            let assignments = operands.iter().take_while(|word| word.contains('=')).count();
            return inner_command_inputs(&operands[assignments..]);
        }
        "timeout" => return inner_command_inputs(after_first),
        "envsubst" | "tee" | "tr" | "xargs" => Vec::new(),
        "jq" | "yq" if !options.has_any(&["n", "args", "jsonargs"]) => after_first.to_vec(),
        "awk" | "gawk" if options.has("f") && !operands.is_empty() => operands.to_vec(),
        "awk" | "gawk" if operands.first().is_some_and(|program| awk_reads_input(program)) => {
            after_first.to_vec()
        }
        "grep" | "egrep" | "fgrep" if options.has("r") && after_script.is_empty() => {
            return Vec::new();
        }
        "grep" | "egrep" | "fgrep" | "sed" => after_script.to_vec(),
        "shuf" if options.has_any(&["e", "i"]) => return Vec::new(),
        "factor" | "numfmt" if !operands.is_empty() => return Vec::new(),
        "cp" => {
            return operands.split_last().map(|(_, sources)| sources.to_vec()).unwrap_or_default();
        }
        "b2sum" | "base32" | "base64" | "basenc" | "bc" | "bunzip2" | "bzcat" | "bzip2" | "cat"
        | "cksum" | "cmp" | "column" | "comm" | "cut" | "diff" | "expand" | "factor" | "fmt"
        | "fold" | "gunzip" | "gzip" | "head" | "hexdump" | "iconv" | "join" | "md5sum" | "nl"
        | "numfmt" | "od" | "paste" | "patch" | "pr" | "rev" | "sha1sum" | "sha224sum"
        | "sha256sum" | "sha384sum" | "sha512sum" | "shuf" | "sort" | "split" | "strings"
        | "sum" | "tac" | "tail" | "tsort" | "unexpand" | "uniq" | "wc" | "xxd" | "zcat" => {
            operands.to_vec()
        }
        _ => return Vec::new(),
    };

    if files.is_empty() {
        return vec![STDIN.into()];
    }
    files.into_iter().map(|file| if file == "/dev/stdin" { STDIN.into() } else { file }).collect()
}

/// Whether a command may itself write to a file that it reads.
pub(in crate::bash) fn edits_in_place(name: &str, args: &[String]) -> bool {
    let has = |option| parse_options(name, args).is_some_and(|options| options.has(option));
    match name {
        "sed" | "yq" => has("i"),
        "iconv" | "sort" => has("o"),
        _ => matches!(name, "cp" | "dd" | "patch"),
    }
}

fn parse_options(name: &str, args: &[String]) -> Option<Options> {
    if options::is_help_or_version(args) {
        return None;
    }
    let spec = if name == "command" { "+" } else { registry::find(name)?.options? };
    Options::parse(spec, args).ok()
}

/// Returns the inputs of the command that a wrapper such as `env` or `timeout` runs.
fn inner_command_inputs(words: &[String]) -> Vec<String> {
    match words {
        [name, args @ ..] => input_files(name, args),
        [] => Vec::new(),
    }
}

/// Whether an awk program certainly reads its input.
///
/// A program that has only a `BEGIN` block reads nothing, and one in a variable might be such.
fn awk_reads_input(program: &str) -> bool {
    static VARIABLE: LazyRegex = LazyRegex::new(|| compile(r"^\$\{?\w+\}?$"));
    static LATER_RULE: LazyRegex =
        LazyRegex::new(|| compile(r"\}\s*(\{|END\b|NR\b|/[^/]*/\s*\{|\$[0-9]|1\s*$)"));

    if program.contains("BEGIN") {
        LATER_RULE.is_match(program)
    } else {
        !VARIABLE.is_match(program)
    }
}
