//! Reads the files that only the command takes: instructions, images, exported sessions and folders
//! of agent files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use haltable::{__private::masked, Image, store::Snapshot};
use haltable_agents::{
    __private::files::{decode, read_text, unreadable},
    config::ConfigError,
};

/// How much of an image is read. It is more than an image may have, so that [`Image`] reports the
/// excess.
const MAX_IMAGE_BYTES: u64 = 32 << 20;
const MAX_SNAPSHOT_BYTES: usize = 1 << 30;
const SQLITE_HEADER: &[u8] = b"SQLite format 3\0";
/// The name under which a service offers the agent that its options alone describe.
pub const DEFAULT_AGENT: &str = "default";

pub fn read_instructions(path: &Path) -> Result<String, ConfigError> {
    Ok(masked(read_text(path)?.trim()).into())
}

pub fn read_image(path: &Path) -> Result<Image, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_IMAGE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, error))?;
    Image::new(bytes).map_err(|error| unreadable(path, error))
}

pub fn read_snapshot(path: &Path) -> Result<Snapshot, ConfigError> {
    let text = File::open(path)
        .and_then(|file| {
            let mut file = BufReader::new(file);
            if file.fill_buf()?.starts_with(SQLITE_HEADER) {
                return Err(io::Error::other("it is a store and no export; pass it as --store"));
            }
            decode(file, MAX_SNAPSHOT_BYTES)
        })
        .map_err(|error| unreadable(path, error))?;
    Snapshot::from_json(&text).map_err(|error| unreadable(path, error))
}

/// Returns the name of the agent that a file describes.
pub fn agent_name(file: &Path) -> String {
    file.file_stem().unwrap_or(DEFAULT_AGENT.as_ref()).to_string_lossy().into_owned()
}

/// Returns the files of `--agent` and `--agents`. The former comes first, which makes it the default.
pub fn agent_files(
    first: Option<&Path>,
    folder: Option<&Path>,
) -> Result<Vec<PathBuf>, ConfigError> {
    let mut paths = folder.map(toml_files_in).transpose()?.unwrap_or_default();
    if let Some(first) = first {
        paths.retain(|path| path.canonicalize().ok() != first.canonicalize().ok());
        paths.insert(0, first.into());
    }
    Ok(paths)
}

fn toml_files_in(folder: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let entries = folder.read_dir().map_err(|error| unreadable(folder, error))?;
    let mut paths: Vec<_> = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .collect();
    if paths.is_empty() {
        return Err(unreadable(folder, "it has no .toml file"));
    }
    paths.sort();
    Ok(paths)
}
