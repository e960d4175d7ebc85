//! The list of commands, and of the options that each is known to handle as the real one does.
//!
//! The tests compare each command with the real program. The shell hides any that is not listed.

use std::{collections::HashMap, sync::LazyLock};

use super::{
    native::{self, RunFn},
    timeout, xargs,
};

pub(super) struct CommandSpec {
    /// The names of the commands that share this spec, separated by spaces.
    names: &'static str,
    /// The supported options, in the notation of [`super::options`]. It is `None` for a command that
    /// has a grammar of its own, and itself reports what it does not understand.
    pub options: Option<&'static str>,
    pub implementation: Implementation,
}

#[derive(Clone, Copy)]
pub(super) enum Implementation {
    /// bashkit's command, unchanged.
    Bashkit,
    /// bashkit's command, behind a check for input that it would mangle.
    Wrapped,
    /// `Wrapped` in a call that might use the C locale. Other calls get `Bashkit`, which is faster and
    /// can stream.
    WrappedInCLocale,
    /// A replacement for bashkit's command, from [`native`].
    Native(RunFn),
    /// The replacement in [`timeout`], which cannot be native because it runs another command.
    Timeout,
    /// The replacement in [`xargs`], which runs other commands too.
    Xargs,
}

impl CommandSpec {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_whitespace()
    }
}

pub(super) fn find(name: &str) -> Option<&'static CommandSpec> {
    static BY_NAME: LazyLock<HashMap<&str, &CommandSpec>> = LazyLock::new(|| {
        COMMANDS.iter().flat_map(|spec| spec.names().map(move |name| (name, spec))).collect()
    });
    BY_NAME.get(name).copied()
}

const fn bashkit(names: &'static str, options: &'static str) -> CommandSpec {
    CommandSpec { names, options: Some(options), implementation: Implementation::Bashkit }
}

const fn wrapped(names: &'static str, options: &'static str) -> CommandSpec {
    CommandSpec { names, options: Some(options), implementation: Implementation::Wrapped }
}

const fn wrapped_in_c_locale(names: &'static str, options: &'static str) -> CommandSpec {
    CommandSpec { names, options: Some(options), implementation: Implementation::WrappedInCLocale }
}

/// Describes commands of bashkit whose options are not checked.
const fn unchecked(names: &'static str) -> CommandSpec {
    CommandSpec { names, options: None, implementation: Implementation::Bashkit }
}

macro_rules! native {
    ($names:literal, $run:path, $options:literal) => {
        CommandSpec {
            names: $names,
            options: Some($options),
            implementation: Implementation::Native(|call| Box::pin($run(call))),
        }
    };
}

#[rustfmt::skip]
pub(super) static COMMANDS: &[CommandSpec] = &[
    unchecked(". : [ alias break caller cd compgen continue dirs echo eval exit export false hash \
        jobs kill local mapfile popd printf pushd pwd read readarray readonly return set shift \
        shopt source test trap true type umask unalias unset wait"),
    unchecked("chgrp chown dd expr find link"),

    // Files
    native!("chmod", native::chmod::chmod, "R|recursive"),
    native!("cp", native::copy::cp, "r|R|recursive a|archive p f|force n|no-clobber u|update v|verbose \
        L|dereference P|d|no-dereference t|target-directory= T|no-target-directory parents"),
    native!("ls", native::ls::ls, "1 l a|all A|almost-all d|directory F|classify p h|human-readable \
        r|reverse R|recursive S t color?"),
    native!("mkdir", native::mkdir::mkdir, "p|parents m|mode= v|verbose"),
    native!("mv", native::copy::mv, "f|force n|no-clobber u|update v|verbose t|target-directory= \
        T|no-target-directory"),
    native!("realpath", native::realpath::realpath, "e|canonicalize-existing m|canonicalize-missing \
        s|no-symlinks relative-to="),
    native!("rm", native::rm::rm, "r|R|recursive f|force d|dir v|verbose"),
    native!("stat", native::stat::stat, "c|format= printf= L|dereference"),
    bashkit("basename", "a s="),
    bashkit("dirname file mkfifo sync unlink", ""),
    bashkit("du", "a b c h k s d|max-depth="),
    bashkit("install", "d D m= t="),
    bashkit("ln", "s f n"),
    wrapped("mktemp", "d|directory p= t u suffix="),
    bashkit("readlink", "e f m n"),
    bashkit("rmdir", "p"),
    bashkit("touch", "c m d|date= r= t="),
    bashkit("tree", "a d L= I= noreport"),
    bashkit("truncate", "c s|size="),

    // Text
    native!("diff", native::diff::diff, "u U= unified? q|brief s|report-identical-files r|recursive \
        N|new-file a|text i|ignore-case w|ignore-all-space b|ignore-space-change \
        Z|ignore-trailing-space strip-trailing-cr label= color?"),
    native!("head", native::head::head, "# n|lines= c|bytes= q|quiet v|verbose"),
    native!("iconv", native::iconv::iconv, "f|from-code= t|to-code= o|output= c"),
    native!("join", native::join::join, "1= 2= a= e= i|ignore-case j= o= t= v= header nocheck-order"),
    native!("split", native::split::split, "l|lines= b|bytes= n|number= d a|suffix-length= additional-suffix="),
    native!("tee", native::tee::tee, "a|append"),
    native!("tr", native::tr::tr, "+ c|C|complement d|delete s|squeeze-repeats t|truncate-set1"),
    native!("yes", native::yes::yes, ""),
    bashkit("cat", "A b e E n s t T u v"),
    bashkit("cmp", "l s|silent|quiet n= i="),
    wrapped_in_c_locale("grep egrep fgrep", "# E|extended-regexp F|fixed-strings G P|perl-regexp e|regexp= f|file= \
        i|ignore-case v|invert-match w|word-regexp x|line-regexp c|count l|files-with-matches \
        L|files-without-match m|max-count= o|only-matching q|quiet|silent s|no-messages b|byte-offset \
        H|with-filename h|no-filename n|line-number Z|null z|null-data A|after-context= \
        B|before-context= C|context= a|text I r|R|recursive include= exclude= exclude-dir= \
        color|colour? line-buffered no-group-separator binary-files="),
    bashkit("rg", "e= F i S w v n N c l o q g|glob= t|type= A= B= C= m= files hidden no-heading"),
    bashkit("strings", "a n="),
    bashkit("tail", "# n|lines= c|bytes= q v"),
    wrapped("awk gawk", "+ F= v= f="),
    wrapped("column", "t s= o="),
    wrapped("comm", "1 2 3 nocheck-order output-delimiter="),
    wrapped("cut", "b|bytes= c|characters= f|fields= d|delimiter= s|only-delimited z complement output-delimiter="),
    wrapped("envsubst rev tsort", ""),
    wrapped("expand", "i t="),
    wrapped("fmt", "s u w="),
    wrapped("fold", "b s w="),
    wrapped("jq", "c|compact-output r|raw-output j|join-output a|ascii-output n|null-input \
        R|raw-input s|slurp S|sort-keys e|exit-status M|monochrome-output tab indent= arg== argjson== \
        slurpfile== rawfile== args jsonargs stream"),
    wrapped("nl", "b= i= n= s= v= w="),
    wrapped("paste", "d|delimiters= s|serial"),
    wrapped("patch", "p= R|reverse dry-run"),
    wrapped("pr", "# t n? w= l= m s?"),
    wrapped("sed", "n|quiet|silent e|expression= f|file= E|r|regexp-extended i|in-place? s|separate \
        z|null-data u"),
    wrapped("shuf", "e i= n= r"),
    wrapped("sort", "b d f|ignore-case g|general-numeric-sort h|human-numeric-sort M n|numeric-sort \
        R r|reverse V|version-sort c C m s|stable u|unique z k|key= t|field-separator= o|output="),
    wrapped("tac", "s="),
    wrapped("unexpand", "a t="),
    wrapped("uniq", "c|count d|repeated D u|unique i|ignore-case z f= s= w="),
    wrapped("wc", "c|bytes l|lines w|words m|chars L"),
    wrapped("yq", "r c e n i I= o|output-format= p|input-format="),

    // Bytes and archives
    native!("gzip gunzip zcat", native::gzip::gzip, "# c|stdout d|decompress f|force k|keep n t|test"),
    native!("tar", native::tar::tar, "c|create t|list x|extract f|file= C|directory= z|gzip j|bzip2 \
        v|verbose O|to-stdout p exclude= strip-components="),
    bashkit("b2sum md5sum sha1sum sha224sum sha256sum sha384sum sha512sum", "c|check quiet status"),
    bashkit("base32 base64", "d|decode w|wrap="),
    bashkit("basenc", "d|decode w= base16 base32 base64 base64url"),
    bashkit("bzip2 bunzip2 bzcat", "c d f k"),
    bashkit("cksum sum", ""),
    bashkit("hexdump", "C n= s="),
    bashkit("od", "A= t= j= N= w? b c d o x v"),
    wrapped("xxd", "p r c= g= l= s="),

    // Numbers and time
    native!("bc", native::bc::bc, "l|mathlib q|quiet"),
    native!("seq", native::seq::seq, "+ - s|separator= w|equal-width f|format="),
    native!("sleep", native::sleep::sleep, ""),
    wrapped("date", "d|date= r= u|utc R I|iso-8601? rfc-3339="),
    bashkit("factor", ""),
    bashkit("numfmt", "from= to= suffix= padding= format= field= d|delimiter= round="),

    // Running other commands
    bashkit("env", "+ i u="),
    bashkit("nice", "+ n="),
    bashkit("nohup", "+"),
    CommandSpec { names: "timeout", options: Some(timeout::OPTIONS), implementation: Implementation::Timeout },
    CommandSpec { names: "xargs", options: Some(xargs::OPTIONS), implementation: Implementation::Xargs },

    // The machine
    bashkit("hostname nproc printenv whoami", ""),
    bashkit("id", "u g n"),
    bashkit("uname", "a m n r s"),
    bashkit("which", "a"),
];
