//! Reads and edits the text in a file's bytes, with no access to the file system.

pub(super) mod encoding;
pub(super) mod line_endings;
pub(super) mod lines;
pub(super) mod lookalike;
pub(super) mod nearest;
pub(super) mod replace;

pub(super) const RECREATE_HINT: &str =
    "To change a file's encoding or line ends, delete and create it";
const CONVERT_HINT: &str =
    "Use file_replace on ASCII text alone, or have the file converted to UTF-8";

/// Why an edit was refused. Each message completes the sentence "`path` was not changed: …".
#[derive(Debug, thiserror::Error)]
pub(crate) enum EditError {
    #[error("it is binary, or text that is neither UTF-8 nor valid UTF-16 with a BOM")]
    NotEditable,
    #[error("its encoding is unknown, and cannot be kept. {}", RECREATE_HINT)]
    EncodingNotPreservable,
    #[error(
        "its encoding is unknown, so each \u{fffd} would destroy the character that it was shown for. {}",
        CONVERT_HINT
    )]
    ReplacementCharacter,
    #[error("its encoding is unknown, so only ASCII text can be put into it. {}", CONVERT_HINT)]
    NonAsciiNewText,
    #[error("its encoding is unknown, so `old_text` can match only ASCII text")]
    NonAsciiOldText,
    #[error(
        "its encoding is unknown, and a match may start inside a character; start `old_text` at another place"
    )]
    MaySplitCharacter,
    #[error("`old_text` does not occur in it; read it, and copy the text exactly")]
    NoMatch,
    #[error("`old_text` occurs {count} times in it; give more of the text around it, or set `all`")]
    Ambiguous { count: usize },
    #[error("an edit keeps line ends as they are. {}", RECREATE_HINT)]
    OnlyLineEndingsDiffer,
    #[error("it would grow past {max_mib} MiB")]
    TooLarge { max_mib: usize },
}
