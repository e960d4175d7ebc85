//! Wraps those of bashkit's commands that would mangle some input, so that such input is refused.
//!
//! bashkit does not export its commands, so they cannot be called directly. Each wrapped command
//! therefore runs in a small interpreter of its own, whose stdin and files pass a filter.

use std::{borrow::Cow, collections::HashMap, io, path::Path, sync::Arc};

use bashkit::{
    Bash, Builtin, BuiltinContext, Command, CommandContext, CommandStatus, Error, ExecOptions,
    ExecResult, FileSystem, FsLimits, InMemoryFs, async_trait, normalize_path,
};
use regex::Regex;

use super::{
    Builtins, arguments, byte_text, input_files, options::Options, registry::CommandSpec,
    sed_script,
};
use crate::bash::{
    error::Unsupported,
    fs::filtered::{FileFilter, FilteredFs},
    locale::Locale,
    longest_match::Syntax,
    monitor::{CONVERT_HINT, Monitor},
    patterns::{LazyRegex, compile},
    time_zone,
};

/// The folder in which the inner interpreter finds the files of process substitutions.
const PIPES_FOLDER: &str = "/dev/pipe";

pub(super) struct WrappedBuiltin {
    pub name: &'static str,
    pub spec: &'static CommandSpec,
    pub builtins: Arc<Builtins>,
}

/// What a wrapped command is run with.
struct Call<'a> {
    args: &'a [String],
    env: &'a HashMap<String, String>,
    cwd: &'a Path,
    fs: Arc<dyn FileSystem>,
    stdin: Option<&'a [u8]>,
}

#[async_trait]
impl Builtin for WrappedBuiltin {
    async fn execute(&self, cx: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let stdin = cx.stdin.map(|stdin| stdin.as_bytes());
        self.run(Call { args: cx.args, env: cx.env, cwd: cx.cwd, fs: cx.fs, stdin }).await
    }
}

/// This form is for `grep`. In a concurrent pipeline, bashkit gives any command of that name its input
/// as a stream, which only a [`Command`] can read.
#[async_trait]
impl Command for WrappedBuiltin {
    async fn execute(&self, cx: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        let inputs = input_files(self.name, cx.args);
        let reads_stdin =
            inputs.iter().chain(cx.args).any(|word| matches!(&**word, "-" | "-f-" | "/dev/stdin"));
        let mut bytes = Vec::new();
        while reads_stdin && let Some(chunk) = cx.stdin.read_chunk().await? {
            bytes.extend(chunk);
            if bytes.len() > self.builtins.execution_limits.max_stdout_bytes {
                self.builtins.monitor.refuse(format!(
                    "{}: its input is over the limit on memory. Work on less at a time.",
                    self.name
                ));
                return Err(Error::Cancelled);
            }
        }

        let stdin = reads_stdin.then_some(&*bytes);
        let result =
            self.run(Call { args: cx.args, env: cx.env, cwd: cx.cwd, fs: cx.fs, stdin }).await?;
        cx.stdout.write_all(result.stdout.as_bytes()).await?;
        cx.stderr.write_all(result.stderr.as_bytes()).await?;
        Ok(CommandStatus::with_code(result.exit_code))
    }
}

impl WrappedBuiltin {
    async fn run(&self, cx: Call<'_>) -> bashkit::Result<ExecResult> {
        let name = self.name;
        let monitor = &self.builtins.monitor;
        let option_spec = self.spec.options.unwrap_or_default();
        let options = Options::parse(option_spec, cx.args).unwrap_or_default();
        let accepted = AcceptedInput::of(name, &options, cx.args, Locale::of(cx.env));
        let filter = InputFilter { command: name, accepted, monitor: monitor.clone() };

        if name == "date"
            && let Err(error) = time_zone::require_utc(cx.env)
        {
            monitor.refuse(format!("date: {error}"));
        }

        if name == "sed"
            && let Err(error) = check_sed_scripts(&cx, &options).await
        {
            monitor.refuse(format!("sed: {error}"));
        }

        let mut args = cx.args.to_vec();
        if accepted == AcceptedInput::EncodedBytes && (name == "sed" || name.ends_with("grep")) {
            encode_scripts(&mut args, &options);
        }
        let pipes = copy_process_substitutions(&mut args, &*cx.fs, &filter).await?;

        let mut exec_options = ExecOptions::new().positional(args);
        // `comm` may inherit the stdin of a loop around it, which need not be sorted.
        let uses_stdin = name != "comm" || cx.args.iter().any(|arg| arg == "-");
        if uses_stdin && let Some(stdin) = cx.stdin {
            let bytes = filter.read(Path::new("the input"), stdin.into());
            exec_options = exec_options.stdin(bytes);
        }

        let mut bash = self.build_interpreter(&cx, filter);
        bash.mount(PIPES_FOLDER, Arc::new(pipes))?;
        monitor.register_cancel_flag(&bash.cancellation_token());
        let result = bash.exec_with_options(&format!("{name} \"$@\""), exec_options).await?;

        self.check_result(&result);
        if monitor.is_stopped() {
            return Err(Error::Cancelled);
        }
        // bashkit's `mktemp` lets everybody read what it makes.
        if name == "mktemp" && result.exit_code == 0 && !options.has("u") {
            let path = normalize_path(&cx.cwd.join(result.stdout.trim_end_matches('\n')));
            let _ = cx.fs.chmod(&path, if options.has("d") { 0o700 } else { 0o600 }).await;
        }
        let stdout = match accepted {
            AcceptedInput::EncodedBytes => byte_text::decode(result.stdout.as_bytes()).into(),
            _ => result.stdout,
        };
        Ok(ExecResult {
            stdout,
            stderr: result.stderr,
            exit_code: result.exit_code,
            ..ExecResult::default()
        })
    }

    /// Builds the inner interpreter, which has bashkit's own version of this command.
    fn build_interpreter(&self, cx: &Call<'_>, filter: InputFilter) -> Bash {
        let mut builder = Bash::builder()
            .fs(FilteredFs::wrap(cx.fs.clone(), Arc::new(filter)))
            .rootfs(false)
            .concurrent_jobs(false)
            .follow_symlinks(false)
            .cwd(cx.cwd);
        builder = self.builtins.apply_limits(builder);

        for (variable, value) in cx.env {
            // `TZ` has been checked to mean UTC, which bashkit knows by only one of its names.
            if self.name == "date" && variable == "TZ" {
                continue;
            }
            builder = builder.env(variable, value);
        }

        // awk runs other commands, through `system` and through pipes.
        if matches!(self.name, "awk" | "gawk") {
            builder = self.builtins.install_commands(builder, Some(self.name));
        }
        builder.build()
    }

    /// Refuses the script if the command's output is damaged or incomplete.
    fn check_result(&self, result: &ExecResult) {
        let name = self.name;
        let monitor = &self.builtins.monitor;

        monitor.note_data(result.stdout.as_bytes());
        monitor.check_no_lost_bytes(name, result.stdout.as_bytes());
        if result.stdout_truncated {
            monitor.refuse(format!(
                "{name}: its output is over the limit on memory. Work on less at a time."
            ));
        }

        // bashkit has limits of its own, at which the real command would have gone on.
        let hit_limit = result.exit_code != 0
            && result.stderr.contains(" exceed")
            && result.stderr.starts_with(name);
        if hit_limit {
            monitor.refuse(result.stderr.trim_end().into());
        }
    }
}

/// Checks the scripts that `sed` gets in its arguments and in files.
async fn check_sed_scripts(cx: &Call<'_>, options: &Options) -> Result<(), Unsupported> {
    let mut scripts: Vec<String> = options.values("e").map(String::from).collect();
    for file in options.values("f") {
        let bytes = match file {
            "-" => cx.stdin.map(Vec::from),
            _ => cx.fs.read_file(&normalize_path(&cx.cwd.join(file))).await.ok(),
        };
        scripts.push(String::from_utf8_lossy(&bytes.unwrap_or_default()).into());
    }
    if scripts.is_empty() {
        scripts.extend(options.operands.first().cloned());
    }

    let syntax = if options.has("E") { Syntax::Extended } else { Syntax::Basic };
    sed_script::check(&scripts.join("\n"), syntax)
}

/// Encodes `sed`'s scripts or `grep`'s patterns as [`byte_text`], so that they match the input.
fn encode_scripts(args: &mut [String], options: &Options) {
    for index in options.script_indices() {
        args[index] = byte_text::encode(args[index].as_bytes());
        if options.has("P") {
            args[index] = byte_text::encode_escapes(&args[index]);
        }
    }
}

/// Copies the file of each `<(...)` into a new file system, and points its argument at the copy.
///
/// The inner interpreter has a `/dev/fd` of its own, so it cannot read the originals.
async fn copy_process_substitutions(
    args: &mut [String],
    files: &dyn FileSystem,
    filter: &InputFilter,
) -> bashkit::Result<InMemoryFs> {
    let pipes = InMemoryFs::with_limits(FsLimits::unlimited());
    for arg in args {
        let Some(Ok(fd)) = arg.strip_prefix("/dev/fd/").map(str::parse::<u32>) else { continue };
        let path = Path::new(arg.as_str());
        let Ok(bytes) = files.read_file(path).await else { continue };

        let bytes = filter.read(path, bytes);
        pipes.write_file(Path::new(&format!("/{fd}")), &bytes).await?;
        *arg = format!("{PIPES_FOLDER}/{fd}");
    }
    Ok(pipes)
}

/// The input that a wrapped command handles correctly.
#[derive(Clone, Copy, PartialEq)]
enum AcceptedInput {
    Any,
    Utf8,
    /// UTF-8, for a command that can also take bytes in the C locale.
    Utf8OrCLocale,
    /// UTF-8 whose lines do not end in CRLF.
    UnixLines,
    /// UTF-8 whose lines are in order.
    SortedLines,
    /// Only ASCII, because the command counts characters where the real one counts bytes.
    Ascii,
    /// Any bytes, provided that they are encoded as [`byte_text`].
    EncodedBytes,
}

impl AcceptedInput {
    fn of(command: &str, options: &Options, args: &[String], locale: Locale) -> Self {
        /// Matches sed's `l` command.
        static SED_LIST: LazyRegex =
            LazyRegex::new(|| compile(r"(?m)(^|[;{]) *[0-9$,]*l *[0-9]* *($|[;}])"));
        /// Matches the parts of a pattern for grep that may depend on what counts as a character.
        static GREP_CLASS: LazyRegex = LazyRegex::new(|| compile(r"[.\[\\[:^ascii:]]"));
        /// Matches the features of awk that depend on what counts as a character.
        static AWK_CHARACTERS: LazyRegex = LazyRegex::new(|| {
            compile(
                r#"length|substr|index|match|toupper|tolower|sub *\(|%-?[0-9.*]+s|%c|\[[:^]|, *"" *\)|FS *= *"""#,
            )
        });

        let is_c_locale = locale == Locale::C;
        let script_has =
            |pattern: &Regex| options.script_indices().any(|index| pattern.is_match(&args[index]));
        match command {
            // GNU's `cut` and `fold` count bytes in every locale.
            "cut" if options.has_any(&["b", "c"]) => Self::EncodedBytes,
            "fold" if options.has("b") => Self::Ascii,
            "fold" => Self::EncodedBytes,
            "sort" | "uniq" if is_c_locale => Self::EncodedBytes,
            // `sed l` and `grep -b` would report on the encoded text, and not on the bytes.
            "sed" if is_c_locale && !script_has(&SED_LIST) => Self::EncodedBytes,
            "grep" | "egrep" | "fgrep" if is_c_locale && options.has("b") => {
                let is_plain = !options.has_any(&["f", "i", "w"]) && !script_has(&GREP_CLASS);
                if is_plain { Self::Any } else { Self::Ascii }
            }
            "grep" | "egrep" | "fgrep" if is_c_locale => Self::EncodedBytes,
            "grep" | "egrep" if arguments::grep_may_print_invalid_bytes(options, args) => {
                Self::Utf8OrCLocale
            }
            "awk" | "gawk" if is_c_locale && (options.has("f") || script_has(&AWK_CHARACTERS)) => {
                Self::Ascii
            }
            "wc" if options.has_any(&["m", "L"]) => match locale {
                Locale::C => Self::Ascii,
                Locale::Utf8 => Self::Utf8,
            },
            "date" | "grep" | "egrep" | "fgrep" | "mktemp" | "wc" | "xxd" => Self::Any,
            "comm" if !options.has("nocheck-order") => Self::SortedLines,
            "jq" if options.has("R") && !options.has("s") => Self::UnixLines,
            "column" | "fmt" | "nl" | "patch" | "tsort" => Self::UnixLines,
            _ => Self::Utf8,
        }
    }

    /// Checks one input. The error's message is written to follow the name of that input.
    fn check(self, bytes: &[u8]) -> Result<(), Unsupported> {
        if matches!(self, Self::Any | Self::EncodedBytes) {
            return Ok(());
        }
        let Ok(text) = str::from_utf8(bytes) else {
            let hint = match self {
                Self::Utf8OrCLocale => "Use `LC_ALL=C grep` to match bytes.",
                _ => CONVERT_HINT,
            };
            return Err(Unsupported::new(format!(
                "is not UTF-8, which this command needs in this shell. {hint}"
            )));
        };

        let problem = match self {
            Self::UnixLines if text.contains("\r\n") => {
                "has CRLF line ends, which this command would lose. Remove them first, with `tr -d '\\r'`."
            }
            Self::SortedLines if !text.split_terminator('\n').is_sorted() => {
                "is not in sorted order. Sort it first."
            }
            Self::Ascii if !text.is_ascii() => {
                "is not ASCII, and this command cannot count its bytes in this shell. Use `wc -c` \
                 or `cut -b` for bytes, or LC_ALL=C.UTF-8 for characters."
            }
            _ => return Ok(()),
        };
        Err(Unsupported::new(problem))
    }
}

/// Checks what a wrapped command reads, and converts to and from [`byte_text`] if it needs that.
struct InputFilter {
    command: &'static str,
    accepted: AcceptedInput,
    monitor: Arc<Monitor>,
}

impl FileFilter for InputFilter {
    fn read(&self, path: &Path, bytes: Vec<u8>) -> Vec<u8> {
        if let Err(error) = self.accepted.check(&bytes) {
            self.monitor.refuse(format!("{}: {} {error}", self.command, path.display()));
        }
        match self.accepted {
            AcceptedInput::EncodedBytes => byte_text::encode(&bytes).into(),
            _ => bytes,
        }
    }

    fn write<'a>(&self, _: &Path, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        match self.accepted {
            AcceptedInput::EncodedBytes => Ok(byte_text::decode(bytes).into()),
            _ => Ok(bytes.into()),
        }
    }
}
