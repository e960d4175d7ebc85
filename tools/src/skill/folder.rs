//! One skill, and the way to the files in its folder.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    front_matter::FrontMatter,
    problem::{Finding, SkillProblem},
    validation::{Properties, validate},
};
use crate::disk::{DiskDriver, LocalDisk, secrets::SecretFiles};

/// The size of the largest `SKILL.md`.
const MAX_MAIN_FILE_BYTES: usize = 1 << 20;
/// The size of the largest other file that can be read.
const MAX_FILE_BYTES: usize = 16 << 20;

/// A folder with a `SKILL.md`. [`Skills`](super::Skills) finds them.
#[derive(Clone, Debug)]
pub struct Skill {
    pub(super) properties: Properties,
    folder: PathBuf,
    /// The name of its `SKILL.md`, whose letter case may differ.
    pub(super) main_file: PathBuf,
}

impl Skill {
    /// Returns the name by which the model loads the skill.
    pub fn name(&self) -> &str {
        &self.properties.name
    }

    /// Returns what the skill is for, as one line that is safe for a terminal.
    pub fn description(&self) -> &str {
        &self.properties.description
    }

    /// Returns the absolute path of the skill's folder, without links.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Reads the skill in `folder`, a path without links. `found_at` is the path by which the user
    /// knows that folder.
    pub(super) fn load(
        folder: &Path,
        main_file: &Path,
        found_at: &Path,
        problems: &mut Vec<SkillProblem>,
    ) -> Option<Self> {
        let path = found_at.join(main_file);
        let bytes = match read_file(folder, main_file, MAX_MAIN_FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => {
                problems.push(SkillProblem::skipped(&path, format!("It cannot be read: {error}.")));
                return None;
            }
        };

        let mut findings = Vec::new();
        let folder_name = found_at.file_name().or(folder.file_name()).unwrap_or_default();
        let parsed = parse(&bytes, &folder_name.to_string_lossy(), &mut findings);
        let properties = parsed.map_err(|finding| findings.push(finding)).ok();
        findings.sort_by_key(|finding| finding.line);
        problems.extend(findings.into_iter().map(|finding| finding.in_file(&path)));
        Some(Self { properties: properties?, folder: folder.into(), main_file: main_file.into() })
    }

    /// Returns a driver that reaches only the files in the skill's folder.
    pub(super) fn disk(&self) -> LocalDisk {
        LocalDisk::pinned(&self.folder)
    }

    /// Reads one of the skill's files as it is now.
    pub(super) fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        read_file(&self.folder, path, MAX_FILE_BYTES)
    }
}

fn read_file(folder: &Path, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let disk = LocalDisk::pinned(folder);
    let file = disk.read(path)?;
    if SecretFiles::default().find(&disk, path).is_some() {
        return Err(io::Error::other("it may hold secrets, which a skill never shows"));
    }

    let mut bytes = Vec::new();
    if file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::other(format!("it is over {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

fn parse(
    bytes: &[u8],
    folder_name: &str,
    findings: &mut Vec<Finding>,
) -> Result<Properties, Finding> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let not_utf8 = |marker: char| {
        let line = text.lines().position(|line| line.contains(marker)).unwrap_or_default() + 1;
        (line, "This is not UTF-8 text. Save the file as UTF-8.")
    };
    if text.contains('\0') {
        let (line, message) = not_utf8('\0');
        return Err(Finding::skipped(line, message));
    }
    if is_malformed {
        let (line, message) = not_utf8(char::REPLACEMENT_CHARACTER);
        findings.push(Finding::nonconforming(line, message));
    }

    let front_matter = FrontMatter::parse(&text, findings)?;
    validate(&front_matter, folder_name, findings)
}
