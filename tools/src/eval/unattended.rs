//! The environment that keeps code from waiting for a person: in an editor, a pager or a prompt.
//!
//! Variables reach every process that the code starts, in any language and under any driver, and
//! need no file. The host's own variables are set after these, and so win.

use haltable::process::Command;

/// What a model is told in place of an editor. It goes between quotes of either kind.
macro_rules! advice {
    () => {
        "No editor can open here. Write the file in another way, or give the text to the command \
        (git commit -m, git tag -m, --no-edit, crontab FILE). GIT_EDITOR=true accepts the text \
        that Git proposes, and GIT_SEQUENCE_EDITOR can be a sed command that edits a rebase."
    };
}

pub(super) const VARIABLES: [(&str, &str); 10] = [
    // `VISUAL` stays unset, because it would override an `EDITOR` that the code sets.
    ("EDITOR", concat!("sh -c 'echo \"", advice!(), "\" >&2; exit 1' editor")),
    ("GIT_EDITOR", r#"sh -c "$HALTABLE_GIT_EDITOR" core.editor"#),
    ("GIT_SEQUENCE_EDITOR", r#"sh -c "$HALTABLE_GIT_EDITOR" sequence.editor"#),
    ("HALTABLE_GIT_EDITOR", GIT_EDITOR),
    ("HALTABLE_SHELL_SETUP", SHELL_SETUP),
    ("HGEDITOR", r#"sh -c 'eval "${VISUAL:-$EDITOR} \"\$@\""' editor"#),
    ("VIMINIT", VIM_SETUP),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

/// Picks Git's editor for the setting `$0`. It passes over the settings in files, which are a
/// person's, but honours `git -c` and the variables, with which code chooses a script.
const GIT_EDITOR: &str = concat!(
    r#"editor=$(git config --show-scope --get "$0" 2>/dev/null); case $0,$editor in "#,
    r#""$0",command*) editor=${editor#command?} ;; "#,
    r#"sequence.*) editor=$GIT_EDITOR ;; "#,
    r#"*) editor=${VISUAL:-${EDITOR:-false}} ;; "#,
    r#"esac; eval "$editor \"\$@\"""#,
);

/// Makes the shell refuse the installed editors. One that is given an option or a command may be
/// running a script, and so is started.
const SHELL_SETUP: &str = concat!(
    "unset HALTABLE_SHELL_SETUP; ",
    "haltable_editor() { case \" $*\" in *' -'* | *' +'*) command \"$@\" ;; ",
    "*) echo \"$1: ",
    advice!(),
    "\" >&2; return 1 ;; esac; }; ",
    "for haltable_name in vi vim nvim nano emacs; do command -v $haltable_name >/dev/null && ",
    "eval \"$haltable_name() { haltable_editor $haltable_name \\\"\\$@\\\"; }\"; ",
    "done; unset haltable_name",
);

/// Makes Vim quit once it has run the commands on its command line. Unlike other editors, it would
/// wait for keys even without a terminal. A headless Neovim is left to work, with its settings.
const VIM_SETUP: &str = concat!(
    "if has('nvim') && index(v:argv, '--headless') >= 0 | execute 'runtime init.lua init.vim' | ",
    "execute 'autocmd VimEnter * autocmd! haltable' | endif | ",
    "augroup haltable | autocmd VimEnter * silent! call writefile(['",
    advice!(),
    "'], '/dev/stderr', 'a') | cquit",
);

/// Gives a command the [`VARIABLES`].
pub(super) fn apply(command: Command) -> Command {
    VARIABLES.into_iter().fold(command, |command, (name, value)| command.env(name, value))
}
