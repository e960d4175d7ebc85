//! Reads the text files that hold settings, however an editor has saved them.

use std::{
    env,
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf, absolute},
};

use serde_json::Value;

use crate::spec::error::ConfigError;

/// The size of the largest file of settings or instructions.
pub const MAX_BYTES: usize = 1 << 20;

/// Returns the folder in which haltable keeps its stores, its history and the browser's operations.
pub fn state_folder() -> Option<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state")
}

/// Returns the path of the user's settings file, which need not exist.
pub fn settings_file() -> Option<PathBuf> {
    Some(own_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"))
}

/// Returns haltable's folder in the one that `variable` names, or else in `default` below the home folder.
fn own_folder(variable: &str, default: &str) -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = match absolute(variable) {
        Some(folder) => folder,
        None => absolute("HOME")?.join(default),
    };
    Some(base.join("haltable"))
}

/// Returns the absolute path of the folder that a file is in.
pub fn folder_of(file: &Path) -> PathBuf {
    let file = absolute(file).unwrap_or_else(|_| file.into());
    file.parent().map(PathBuf::from).unwrap_or_default()
}

/// Reads a text file of up to [`MAX_BYTES`].
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    File::open(path)
        .and_then(|file| decode(file, MAX_BYTES))
        .map_err(|error| unreadable(path, error))
}

/// Reads a JSON file of up to [`MAX_BYTES`].
pub fn read_json(path: &Path) -> Result<Value, ConfigError> {
    serde_json::from_str(&read_text(path)?)
        .map_err(|error| unreadable(path, format!("it is not JSON: {error}")))
}

/// Decodes UTF-8, or UTF-16 with a BOM, and turns every line end into `\n`.
pub fn decode(file: impl Read, max_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::other(format!("it is over {} MiB; shorten it", max_bytes >> 20)));
    }

    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("it is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Creates the error for a file that cannot be read.
pub fn unreadable(path: &Path, cause: impl Display) -> ConfigError {
    ConfigError::new(format!("{} cannot be read: {cause}", path.display()))
}
