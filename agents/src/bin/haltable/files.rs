//! Reads the files that only the command takes: instructions, images and exported sessions.

use std::{fs::File, io::Read, path::Path};

use haltable::{__private::masked, Image, store::Snapshot};
use haltable_agents::{
    __private::files::{decode, read_text, unreadable},
    config::ConfigError,
};

/// How much of an image is read. It is more than an image may have, so that [`Image`] reports the
/// excess.
const MAX_IMAGE_BYTES: u64 = 32 << 20;
const MAX_SNAPSHOT_BYTES: usize = 1 << 30;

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
        .and_then(|file| decode(file, MAX_SNAPSHOT_BYTES))
        .map_err(|error| unreadable(path, error))?;
    Snapshot::from_json(&text).map_err(|error| unreadable(path, error))
}
