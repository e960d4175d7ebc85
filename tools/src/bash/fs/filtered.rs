//! A file system whose reads and writes pass a filter.

use std::{
    borrow::Cow,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use bashkit::{
    DirEntry, FileSystem, FileSystemExt, FsLimits, FsUsage, Metadata, Result, async_trait,
};

/// A hook that inspects or converts the contents of files.
pub trait FileFilter: Send + Sync {
    /// Turns the stored `bytes` of the file at `path` into what its reader gets.
    fn read(&self, path: &Path, bytes: Vec<u8>) -> Vec<u8>;

    /// Turns the `bytes` that are written to a file into what is stored, or rejects them.
    fn write<'a>(&self, path: &Path, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>>;

    /// Sees the entries of a folder that is listed.
    fn note_entries(&self, _entries: &[DirEntry]) {}

    /// Sees the target of a link that is read or followed.
    fn note_link(&self, _target: &Path) {}

    /// Returns the paths that must not be links if `path` is to be used.
    fn forbidden_links(&self, _path: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Decides whether a path may be used, given whether one of its forbidden links exists.
    fn admit(&self, _has_forbidden_link: bool) -> io::Result<()> {
        Ok(())
    }
}

pub struct FilteredFs {
    inner: Arc<dyn FileSystem>,
    filter: Arc<dyn FileFilter>,
}

impl FilteredFs {
    pub fn wrap(inner: Arc<dyn FileSystem>, filter: Arc<dyn FileFilter>) -> Arc<dyn FileSystem> {
        Arc::new(Self { inner, filter })
    }

    async fn admit(&self, path: &Path) -> Result<()> {
        let mut has_forbidden_link = false;
        for link in self.filter.forbidden_links(path) {
            has_forbidden_link |= self.inner.read_link(&link).await.is_ok();
        }
        Ok(self.filter.admit(has_forbidden_link)?)
    }
}

#[async_trait]
impl FileSystemExt for FilteredFs {
    fn usage(&self) -> FsUsage {
        self.inner.usage()
    }

    fn limits(&self) -> FsLimits {
        self.inner.limits()
    }

    async fn mkfifo(&self, path: &Path, mode: u32) -> Result<()> {
        self.inner.mkfifo(path, mode).await
    }
}

#[async_trait]
impl FileSystem for FilteredFs {
    async fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        self.admit(path).await?;
        Ok(self.filter.read(path, self.inner.read_file(path).await?))
    }

    async fn write_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.admit(path).await?;
        let old = self.inner.stat(path).await;
        self.inner.write_file(path, &self.filter.write(path, bytes)?).await?;
        // bashkit resets the mode of a file that it overwrites.
        match old {
            Ok(old) if old.file_type.is_file() && !path.starts_with("/dev") => {
                self.inner.chmod(path, old.mode).await
            }
            _ => Ok(()),
        }
    }

    async fn append_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.admit(path).await?;
        self.inner.append_file(path, &self.filter.write(path, bytes)?).await
    }

    async fn mkdir(&self, path: &Path, recursive: bool) -> Result<()> {
        self.admit(path).await?;
        self.inner.mkdir(path, recursive).await
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        self.admit(path).await?;
        self.inner.remove(path, recursive).await
    }

    async fn stat(&self, path: &Path) -> Result<Metadata> {
        self.admit(path).await?;
        self.inner.stat(path).await
    }

    async fn lstat(&self, path: &Path) -> Result<Metadata> {
        self.inner.lstat(path).await
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        self.admit(path).await?;
        let entries = self.inner.read_dir(path).await?;
        self.filter.note_entries(&entries);
        Ok(entries)
    }

    async fn exists(&self, path: &Path) -> Result<bool> {
        self.inner.exists(path).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.admit(from).await?;
        self.admit(to).await?;
        self.inner.rename(from, to).await
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.inner.copy(from, to).await
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        self.admit(link).await?;
        self.inner.symlink(target, link).await
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.admit(path).await?;
        let target = self.inner.read_link(path).await?;
        self.filter.note_link(&target);
        Ok(target)
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        self.inner.chmod(path, mode).await
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        self.inner.set_modified_time(path, time).await
    }
}
