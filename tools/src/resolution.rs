//! Follows a path step by step, as the system does.

use std::path::{Component, Path, PathBuf};

/// How many symbolic links are followed in one path, which is as many as Linux follows.
const MAX_LINKS: usize = 40;

/// The steps by which the system resolves a path. The canonical path would not be enough, because a
/// link on the way can be replaced too, and the file may not exist yet.
#[derive(Debug, Default)]
pub struct Resolution {
    /// Each folder in which a name is looked up.
    pub folders: Vec<PathBuf>,
    /// Each link that is followed, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Where the path leads.
    pub end: PathBuf,
}

impl Resolution {
    /// Resolves an absolute path.
    pub fn of(absolute_path: &Path) -> Self {
        let mut resolution = Self::default();
        resolution.follow(absolute_path);
        resolution
    }

    /// Whether someone who can write to `folder` could change where the path leads, or what is there.
    pub fn enters(&self, folder: &Path) -> bool {
        self.folders.iter().chain([&self.end]).any(|step| step.starts_with(folder))
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.end.pop();
                }
                Component::RootDir | Component::Prefix(_) => self.end.push(component),
                Component::Normal(name) => {
                    self.folders.push(self.end.clone());
                    let step = self.end.join(name);
                    match step.read_link() {
                        Ok(target) if self.links.len() < MAX_LINKS => {
                            self.links.push((step, target.clone()));
                            self.follow(&target);
                        }
                        _ => self.end = step,
                    }
                }
            }
        }
    }
}
