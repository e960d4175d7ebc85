//! Checks and reads the files that `browser_tool` uploads.

use std::{io::Read, path::Path};

use haltable::__private::{holds_private_key, is_secret_file, masked};

use crate::{
    browser::{
        driver::UploadFile,
        error::{BrowserError, ErrorCode},
    },
    disk::{DiskDriver, secrets::SecretFiles},
};

const MAX_FILES: usize = 20;
/// The size limit of all the files of one upload.
const MAX_MIB: u64 = 64;

/// Returns the disk to read from, or refuses an upload that is sure to fail, so that nobody is asked
/// to approve it. This reads no file.
pub(super) fn check<'a>(
    disk: Option<&'a dyn DiskDriver>,
    paths: &[String],
) -> Result<&'a dyn DiskDriver, BrowserError> {
    let disk =
        disk.ok_or_else(|| refusal("The host has given no folder to upload from.".into()))?;
    if paths.len() > MAX_FILES {
        return Err(refusal(format!("Upload at most {MAX_FILES} files at a time.")));
    }
    match paths.iter().find(|path| is_secret_file(Path::new(path))) {
        Some(path) => Err(secret_refusal(path)),
        None => Ok(disk),
    }
}

/// Reads the files. This blocks.
pub(super) fn read(
    disk: Option<&dyn DiskDriver>,
    paths: &[String],
) -> Result<Vec<UploadFile>, BrowserError> {
    let disk = check(disk, paths)?;
    let secrets = SecretFiles::default();
    let mut room = MAX_MIB << 20;
    let mut files = Vec::new();

    for given in paths {
        let path = Path::new(given);
        let mut contents = Vec::new();
        disk.read(path)
            .and_then(|file| file.take(room + 1).read_to_end(&mut contents))
            .map_err(|error| refusal(format!("`{given:.200}` cannot be uploaded: {error}.")))?;
        room = room
            .checked_sub(contents.len() as u64)
            .ok_or_else(|| refusal(format!("An upload can have at most {MAX_MIB} MiB.")))?;

        let text = String::from_utf8_lossy(&contents);
        let holds_hosts_key = masked(&text) != text;
        if holds_hosts_key || holds_private_key(&contents) || secrets.find(disk, path).is_some() {
            return Err(secret_refusal(given));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        files.push(UploadFile { name, contents: contents.into() });
    }
    Ok(files)
}

fn secret_refusal(path: &str) -> BrowserError {
    refusal(format!("`{path:.200}` may hold secrets, so it is never uploaded."))
}

fn refusal(message: String) -> BrowserError {
    BrowserError::new(ErrorCode::UploadRefused, message)
}
