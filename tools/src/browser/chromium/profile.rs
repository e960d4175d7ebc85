//! The temporary folders that hold everything Chromium writes, and the copies of uploads.

use std::{env, fs, io, path::Path};

use crate::claim::Claim;

const PREFIX: &str = "haltable-chromium-";

/// A temporary profile folder, which is removed on drop.
pub(super) struct Profile(Claim);

impl Profile {
    pub fn create() -> io::Result<Self> {
        Claim::create(&env::temp_dir(), PREFIX).map(Self)
    }

    /// Removes the folders of hosts that were killed.
    pub fn remove_abandoned() {
        for claim in Claim::abandoned(&env::temp_dir(), PREFIX) {
            drop(Self(claim));
        }
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(self.path()) {
            tracing::warn!(path = %self.path().display(), %error, "Chromium's folder is left");
        }
    }
}
