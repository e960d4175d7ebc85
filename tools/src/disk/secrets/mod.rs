//! Requires approval for reading a file that usually holds secrets, whichever path leads to it.

#[cfg(target_os = "linux")]
mod link_cache;
mod scan;

use std::{
    collections::HashMap,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use haltable::{
    __private::{PRIVATE_KEY_HEAD_BYTES, holds_private_key, is_secret_file},
    ExecuteContext, ToolError,
    tool::Nature,
};

use super::driver::{DiskDriver, EntryKind, FileDetails};

/// Reads the start of a file, or returns `None` if it holds a private key.
pub(super) fn read_head_unless_private_key(file: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut head = Vec::new();
    file.take(PRIVATE_KEY_HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok((!holds_private_key(&head)).then_some(head))
}

/// Returns the nature of a call that reads `path`. Reading a secret file is declared as a change,
/// so that it needs approval.
pub(crate) fn nature_of_reading(disk: &dyn DiskDriver, path: &Path) -> Nature {
    match secret_path(disk, path) {
        Some(_) => Nature::changes().repeatable(),
        None => Nature::reads().repeatable(),
    }
}

/// Explains to the approver why a call that only reads needs approval.
pub(crate) fn preview_of_reading(disk: &dyn DiskDriver, path: &Path) -> Option<String> {
    secret_path(disk, path).map(|secret| warning(disk, path, &secret))
}

/// Asks for approval if `path` holds secrets that [`nature_of_reading`] could not see: a private
/// key under an ordinary name, a hard link to a secret file, the target of a symbolic link with a
/// secret's name, or a symbolic link that has changed since.
pub(crate) async fn approve_reading(
    disk: Arc<dyn DiskDriver>,
    path: PathBuf,
    cx: &ExecuteContext,
) -> Result<(), ToolError> {
    if cx.is_approved() {
        return Ok(());
    }
    let question = cx.blocking(move |_| {
        let secret = SecretFiles::default().find(&*disk, &path)?;
        Some(format!("{} Read it?", warning(&*disk, &path, &secret)))
    });
    if let Some(question) = question.await? {
        cx.ask(question).await?;
    }
    Ok(())
}

/// Recognises secret files under any of their names.
#[derive(Debug, Default)]
pub struct SecretFiles {
    /// The secret files that have hard links, by file id. Finding them takes a scan of the root, so
    /// that waits until a file with hard links comes up.
    hard_linked: OnceLock<HashMap<u128, PathBuf>>,
    /// The symbolic links that may give a file a secret's name, each with its resolved target.
    symbolic_links: OnceLock<Vec<(PathBuf, PathBuf)>>,
}

impl SecretFiles {
    /// Returns the secret file that `path` names or links to, if there is one.
    pub fn find(&self, disk: &dyn DiskDriver, path: &Path) -> Option<PathBuf> {
        let holds_key =
            || matches!(disk.read(path).and_then(read_head_unless_private_key), Ok(None));
        secret_path(disk, path)
            .or_else(|| self.find_hard_link(disk, &disk.details(path).ok()??))
            .or_else(|| self.find_symbolic_link(disk, &disk.resolve(path).ok()?))
            .or_else(|| holds_key().then(|| path.to_owned()))
    }

    /// Returns the secret's name that a symbolic link gives to the file at `resolved`, if any does.
    pub fn find_symbolic_link(&self, disk: &dyn DiskDriver, resolved: &Path) -> Option<PathBuf> {
        let links = self.symbolic_links.get_or_init(|| resolved_links(disk));
        links.iter().find_map(|(link, target)| {
            let inner = resolved.strip_prefix(target).ok()?;
            let name: PathBuf = link.components().chain(inner.components()).collect();
            is_secret_file(&name).then_some(name)
        })
    }

    /// Returns the secret file to which `file` is a hard link, if there is one.
    pub fn find_hard_link(&self, disk: &dyn DiskDriver, file: &FileDetails) -> Option<PathBuf> {
        if file.hard_links < 2 {
            return None;
        }
        self.hard_linked.get_or_init(|| scan::hard_linked_secrets(disk)).get(&file.id).cloned()
    }
}

/// Returns `path`, or else the path that it resolves to, if that has the name of a secret file.
fn secret_path(disk: &dyn DiskDriver, path: &Path) -> Option<PathBuf> {
    if is_secret_file(path) {
        return Some(path.to_owned());
    }
    disk.resolve(path).ok().filter(|resolved| is_secret_file(resolved))
}

/// Returns each suspect link with its target. The targets are never cached, because they can change
/// through links in folders that are not scanned.
fn resolved_links(disk: &dyn DiskDriver) -> Vec<(PathBuf, PathBuf)> {
    let with_target = |link: PathBuf| {
        // The driver follows no link with an absolute target, but other programs do.
        let on_this_machine = || disk.local_root()?.join(&link).canonicalize().ok();
        let target = disk.resolve(&link).ok().or_else(on_this_machine)?;
        Some((link, target))
    };
    suspect_links(disk).into_iter().filter_map(with_target).collect()
}

fn suspect_links(disk: &dyn DiskDriver) -> Vec<PathBuf> {
    #[cfg(target_os = "linux")]
    if let Some(Ok(links)) = disk.local_root().map(|root| link_cache::suspect_links(&root)) {
        return links;
    }
    scan::suspect_links(|folder| disk.list(folder).unwrap_or_default())
}

fn warning(disk: &dyn DiskDriver, path: &Path, secret: &Path) -> String {
    let subject = match secret.file_name() {
        Some(name) if Some(name) != path.file_name() => {
            let is_target = disk.kind(secret).is_ok_and(|kind| kind == EntryKind::Link);
            let relation = if is_target { "the target of the link" } else { "a link to" };
            format!("`{}` is {relation} `{}`, which", path.display(), name.display())
        }
        _ => format!("`{}`", path.display()),
    };
    format!("{subject} usually holds secrets. The model would see them.")
}
