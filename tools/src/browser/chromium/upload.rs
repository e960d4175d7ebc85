//! Copies the files of an upload to where Chromium can read them.

use std::{fs, io, path::Path};

use super::profile::Profile;
use crate::browser::{
    driver::UploadFile,
    error::{BrowserError, ErrorCode},
};

/// Copies of files, which are removed on drop. Chromium is not given the originals, because it opens
/// a path only later, when that may lead elsewhere.
pub(super) struct UploadCopy {
    pub paths: Vec<String>,
    _folder: Profile,
}

impl UploadCopy {
    pub async fn create(files: Vec<UploadFile>) -> Result<Self, BrowserError> {
        let written = tokio::task::spawn_blocking(move || Self::write(&files)).await;
        written.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            let message = format!("The files could not be copied for the browser: {error}.");
            BrowserError::new(ErrorCode::UploadRefused, message)
        })
    }

    fn write(files: &[UploadFile]) -> io::Result<Self> {
        let folder = Profile::create()?;
        let mut paths = Vec::new();
        for (index, file) in files.iter().enumerate() {
            // Each file has a folder of its own, because two may have the same name.
            let parent = folder.path().join(index.to_string());
            let name = Path::new(&file.name).file_name().ok_or(io::ErrorKind::InvalidFilename)?;
            fs::create_dir(&parent)?;
            fs::write(parent.join(name), &file.contents)?;
            paths.push(parent.join(name).to_string_lossy().into_owned());
        }
        Ok(Self { paths, _folder: folder })
    }
}
