//! Watches a running script, and stops it where bashkit would silently give a wrong answer.
//!
//! Such a refusal ends the whole script, and its message bypasses the script's redirections. If the
//! command merely failed, nobody would notice in a pipeline, in `$(...)` or after `2>/dev/null`.

mod links;
mod outputs;

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use bashkit::{DirEntry, ShellState};
use memchr::memmem;
use parking_lot::Mutex;

use super::{
    builtins,
    doubts::{Doubts, Fact},
    fs::{device::EndlessDevice, filtered::FileFilter},
    lint::{self, Functions, LengthLimit, Origin, Values},
    patterns::{LazyRegex, compile},
};
use links::{LinkWatch, PARENT_OF_LINK};
use outputs::OutputWatch;

/// How many bytes of an endless device a command gets if it reads the device as a whole file.
const DEVICE_BYTES: usize = 1 << 20;
const DEVICE_ENDED: &str = "bash: /dev/zero and /dev/urandom end after 1 MiB here, unless they are \
    read with `head -c BYTES DEVICE` or `dd if=DEVICE`. Use one of those.";
const PIPE_BESIDE_JOBS: &str = "bash: a nested script that pipes into a loop, a group or a function \
    cannot run in a call that also has `&` or pipes from `seq` or `yes`. Run it in a call of its own.";
/// The character that bashkit puts in place of a byte that is not UTF-8.
const REPLACEMENT_CHARACTER: &str = "\u{fffd}";
pub(super) const CONVERT_HINT: &str = "Convert it first, as with `iconv -f latin1 -t utf-8`.";

/// The monitor of one call, which its interpreters, commands and file system share.
pub(super) struct Monitor {
    state: Mutex<MonitorState>,
    functions: Functions,
}

#[derive(Default)]
struct MonitorState {
    is_stopped: bool,
    /// The cancel flags of the running interpreters, which poll them between commands and in long
    /// ones.
    cancel_flags: Vec<Weak<AtomicBool>>,
    refusal: Option<String>,
    /// The names of the files that the script executes. Each is linted when it is read.
    script_files: HashMap<OsString, Origin>,
    /// Whether any file may be executed, because a command's name is known only at run time.
    has_unknown_command: bool,
    needs_wrapped_grep: bool,
    /// See [`lint::Findings::known_readers`].
    known_readers: HashSet<String>,
    values: Values,
    doubts: Doubts,
    links: LinkWatch,
    outputs: OutputWatch,
    length_limits: Vec<LengthLimit>,
    /// Whether the input already held U+FFFD, in which case it is no sign of a lost byte.
    input_has_replacement: bool,
    device_read: DeviceRead,
    /// Whether the call runs its jobs concurrently. It is `None` until a script has passed the lint.
    is_concurrent: Option<bool>,
}

impl MonitorState {
    /// Notes that the command or script of this name reads stdin.
    fn note_reader(&mut self, name: &str) {
        if !self.known_readers.contains(name) {
            self.doubts.note(Fact::HiddenReader(Some(name.into())));
            self.doubts.note(Fact::HiddenReader(None));
        }
    }
}

/// Tracks whether the script may have seen the artificial end of an endless device.
#[derive(Default, PartialEq)]
enum DeviceRead {
    #[default]
    Harmless,
    /// The next command to read a device wants only its first bytes.
    PrefixExpected,
    /// A device was read to its artificial end, and no `head` has discarded that end yet.
    ReachedEnd,
}

impl Monitor {
    /// Starts to monitor a call by linting its script, which may use what earlier calls have defined.
    pub fn new(script: &str, functions: Functions, variables: &[(&String, &String)]) -> Self {
        let mut state = MonitorState::default();
        for (name, value) in variables {
            state.values.insert(name, value);
            state.doubts.note_data(value.as_bytes());
        }
        let mut sources = functions.values().filter_map(|function| function.source.as_deref());
        if sources.any(|source| source.contains("BASH_REMATCH")) {
            state.doubts.note(Fact::MatchIsUsed);
        }

        let monitor = Self { state: Mutex::new(state), functions };
        monitor.check_script("", script, Origin::Call);
        monitor
    }

    /// Registers an interpreter's cancel flag, so that [`Self::stop`] stops that interpreter too.
    pub fn register_cancel_flag(&self, flag: &Arc<AtomicBool>) {
        let mut state = self.state.lock();
        flag.store(state.is_stopped, Ordering::Relaxed);
        state.cancel_flags.retain(|flag| flag.strong_count() > 0);
        state.cancel_flags.push(Arc::downgrade(flag));
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        for flag in state.cancel_flags.iter().filter_map(Weak::upgrade) {
            flag.store(true, Ordering::Relaxed);
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    /// Stops the script with a message for the model. Only the first message is kept.
    pub fn refuse(&self, message: String) {
        self.state.lock().refusal.get_or_insert(message);
        self.stop();
    }

    pub fn take_refusal(&self) -> Option<String> {
        self.state.lock().refusal.take()
    }

    /// Changes the state, and refuses the script if that confirms a doubt.
    fn update<T>(&self, change: impl FnOnce(&mut MonitorState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let refusal = state.doubts.confirmed().cloned();
        drop(state);
        if let Some(message) = refusal {
            self.refuse(message);
        }
        result
    }

    /// Refuses the script as soon as `fact` is known.
    pub fn raise_doubt(&self, fact: Fact, message: &str) {
        self.update(|state| state.doubts.raise([fact], message));
    }

    /// Notes the output of a command.
    pub fn note_data(&self, bytes: &[u8]) {
        self.update(|state| state.doubts.note_data(bytes));
    }

    /// Notes that a command starts.
    pub fn note_command(&self, name: &str, args: &[String]) {
        static NON_ASCII_ESCAPE: LazyRegex =
            LazyRegex::new(|| compile(r"\\(x[89a-fA-F]|0?[23][0-7]{2}|[uU])"));

        let mut inputs = builtins::input_files(name, args);
        self.update(|state| {
            for arg in args {
                state.doubts.note_data(arg.as_bytes());
                match name {
                    "bash" | "shopt" if arg == "extglob" => {
                        state.doubts.note(Fact::ExtendedPatterns)
                    }
                    "export" if let Some((variable, value)) = arg.split_once('=') => {
                        state.doubts.note_variable(variable, value)
                    }
                    "echo" | "printf" if NON_ASCII_ESCAPE.is_match(arg) => {
                        state.doubts.note(Fact::NonAscii)
                    }
                    _ => {}
                }
            }
            if inputs.iter().any(|input| input == "-") {
                state.note_reader(name);
            }
            if builtins::edits_in_place(name, args) {
                inputs.clear();
            }
            state.outputs.note_command(name, inputs);
            state.links.note_command(name, args);
        });
    }

    /// Lints a script, and either refuses it or records what to watch while it runs.
    ///
    /// The `name` is that of the script's file, or of the command that was given its text.
    pub fn check_script(&self, name: &str, script: &str, origin: Origin) {
        self.note_input(script.as_bytes());
        let linted = self.update(|state| {
            if script.contains("BASH_REMATCH") {
                state.doubts.note(Fact::MatchIsUsed);
            }
            lint::check(script, origin, &self.functions, &mut state.values, &mut state.doubts)
        });
        let findings = match linted {
            Ok(findings) => findings,
            Err(error) => return self.refuse(format!("bash: {error}")),
        };

        for path in &findings.script_paths {
            self.expect_script(path, Origin::NewShell);
        }
        if findings.reads_stdin && origin != Origin::Call {
            self.update(|state| state.note_reader(name));
        }

        let mut state = self.state.lock();
        // The call's own script is checked first, and decides for all the scripts that it runs.
        let is_concurrent = *state.is_concurrent.get_or_insert(findings.is_concurrent());
        state.length_limits.extend(findings.length_limits);
        state.has_unknown_command |= findings.has_unknown_command;
        state.needs_wrapped_grep |= findings.needs_wrapped_grep;
        state.known_readers.extend(findings.known_readers);
        for redirection in findings.redirections {
            state.outputs.add(redirection);
        }
        for path in &findings.parent_paths {
            state.links.note_script_word(path);
        }
        drop(state);

        if is_concurrent && findings.pipes_into_shell_code {
            self.refuse(PIPE_BESIDE_JOBS.into());
        }
    }

    /// See [`lint::Findings::is_concurrent`].
    pub fn is_concurrent(&self) -> bool {
        self.state.lock().is_concurrent == Some(true)
    }

    /// See [`lint::Findings::needs_wrapped_grep`].
    pub fn needs_wrapped_grep(&self) -> bool {
        self.state.lock().needs_wrapped_grep
    }

    /// Notes that the file at `path` will be executed, so that it is linted when it is read.
    pub fn expect_script(&self, path: &str, origin: Origin) {
        if let Some(name) = Path::new(path).file_name() {
            self.state.lock().script_files.insert(name.into(), origin);
        }
    }

    fn note_input(&self, bytes: &[u8]) {
        if has_replacement_character(bytes) {
            self.state.lock().input_has_replacement = true;
        }
    }

    /// Refuses the script if `text` shows that bashkit has replaced a byte that is not UTF-8.
    pub fn check_no_lost_bytes(&self, command: &str, text: &[u8]) {
        if has_replacement_character(text) && !self.state.lock().input_has_replacement {
            self.refuse(format!(
                "{command}: some of the data is not UTF-8, and this shell would change it. {CONVERT_HINT}"
            ));
        }
    }

    /// Notes that the next command to read an endless device wants only its first bytes.
    pub fn expect_device_prefix(&self) {
        self.state.lock().device_read = DeviceRead::PrefixExpected;
    }

    /// Notes that `head` stopped before the end of its input, so a device's early end did no harm.
    pub fn note_input_truncated(&self) {
        self.state.lock().device_read = DeviceRead::Harmless;
    }

    /// Notes that `head` wanted more than its input had, which is wrong if that was a device.
    pub fn note_input_exhausted(&self) {
        if self.state.lock().device_read == DeviceRead::ReachedEnd {
            self.refuse(DEVICE_ENDED.into());
        }
    }

    /// Returns the refusal for a problem that can be seen only after the script has ended.
    pub fn check_final_state(&self, shell: &ShellState) -> Option<String> {
        let state = self.state.lock();
        if state.device_read == DeviceRead::ReachedEnd {
            return Some(DEVICE_ENDED.into());
        }

        let exceeded = state.length_limits.iter().find(|limit| {
            let value = shell.variables.get(&limit.variable).or(shell.env.get(&limit.variable));
            value.is_some_and(|value| value.chars().count() >= limit.characters)
        })?;
        Some(format!(
            "bash: ${} has {} characters or more, which is too long for its pattern in this shell, \
             so the result may be wrong. Use sed or awk.",
            exceeded.variable, exceeded.characters
        ))
    }

    fn note_device_read(&self) {
        let mut state = self.state.lock();
        state.device_read = match state.device_read {
            DeviceRead::PrefixExpected => DeviceRead::Harmless,
            DeviceRead::Harmless | DeviceRead::ReachedEnd => DeviceRead::ReachedEnd,
        };
    }

    /// Returns how the file at `path` is executed, or `None` if it is not known to be a script.
    fn script_origin(&self, path: &Path, bytes: &[u8]) -> Option<Origin> {
        let state = self.state.lock();
        let may_be_run = state.has_unknown_command
            && bytes.starts_with(b"#!")
            && !state.outputs.is_operand(path);
        state
            .script_files
            .get(path.file_name()?)
            .copied()
            .or(may_be_run.then_some(Origin::NewShell))
    }

    /// Fails once the script has been refused, so that the refused command changes no file.
    fn require_no_refusal(&self) -> io::Result<()> {
        match self.state.lock().refusal {
            Some(_) => Err(io::Error::other("stopped")),
            None => Ok(()),
        }
    }
}

impl FileFilter for Monitor {
    fn read(&self, path: &Path, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(device) = path.to_str().and_then(EndlessDevice::from_path) {
            bytes.resize(DEVICE_BYTES, 0);
            device.fill(&mut bytes);
            self.note_device_read();
            return bytes;
        }

        self.note_input(&bytes);
        match self.script_origin(path, &bytes) {
            Some(origin) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                self.check_script(&name, &String::from_utf8_lossy(&bytes), origin);
            }
            None => self.note_data(&bytes),
        }
        self.state.lock().outputs.note_read(path);
        bytes
    }

    fn write<'a>(&self, path: &Path, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        self.check_no_lost_bytes("bash", bytes);
        let was_read = self.state.lock().outputs.note_write(path);
        // An empty write can be a `> FILE` that follows the command.
        if was_read && !bytes.is_empty() {
            self.refuse(format!(
                "bash: {} is both an input and the output of a command, group or function. Write to \
                 another file, and then rename that with mv.",
                path.display()
            ));
        }
        self.require_no_refusal()?;
        Ok(bytes.into())
    }

    fn note_entries(&self, entries: &[DirEntry]) {
        if entries.iter().any(|entry| !entry.name.is_ascii()) {
            self.update(|state| state.doubts.note(Fact::NonAscii));
        }
    }

    fn note_link(&self, target: &Path) {
        self.state.lock().links.note_link(target);
    }

    fn forbidden_links(&self, path: &Path) -> Vec<PathBuf> {
        self.state.lock().links.dropped_folders(path)
    }

    fn admit(&self, has_forbidden_link: bool) -> io::Result<()> {
        if has_forbidden_link || self.state.lock().links.leaves_link() {
            self.refuse(PARENT_OF_LINK.into());
            return self.require_no_refusal();
        }
        Ok(())
    }
}

/// Whether `bytes` are text with U+FFFD in it. Binary data can hold the same bytes by chance.
fn has_replacement_character(bytes: &[u8]) -> bool {
    memmem::find(bytes, REPLACEMENT_CHARACTER.as_bytes()).is_some() && str::from_utf8(bytes).is_ok()
}
