//! Suggests what a path that does not exist was meant to be.

use std::{
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use haltable::{
    __private::{is_action_restricted, is_secret_file},
    ExecuteContext,
};

use super::{
    driver::DiskDriver,
    reach::{self, REVEALING_ACTIONS, Restrictions},
    text::lookalike::fold,
    walk::{Walk, display_path, list_sorted},
};

const MAX_SUGGESTIONS: usize = 3;
/// How many entries are looked at in one folder, and in the search of other folders.
const MAX_ENTRIES: usize = 20_000;
/// The longest name that Linux takes. A longer one is no slip.
const MAX_NAME_BYTES: usize = 255;

/// Returns a sentence that starts with a space, if `path` is missing and others are like it.
/// Otherwise the text is empty. It names nothing that is secret or that a rule covers.
pub(crate) fn hint(disk: &dyn DiskDriver, path: &Path, cx: &ExecuteContext) -> String {
    let is_missing = disk.kind(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    if !is_missing || is_action_restricted(cx, "directory_list") {
        return String::new();
    }

    let path = path.strip_prefix(reach::root_name(disk)).unwrap_or(path);
    let restrictions = Restrictions::new(disk, Path::new("."), REVEALING_ACTIONS, cx);
    let is_visible = |path: &Path| {
        let is_hidden = |path: &Path| is_secret_file(path) || restrictions.cover(path);
        !is_hidden(path) && reach::target(disk, path).is_some_and(|target| !is_hidden(&target))
    };

    let mut found: Vec<PathBuf> = respell(disk, path, &is_visible).into_iter().collect();
    let folded = |path: &Path| fold(&path.to_string_lossy());
    let looks_the_same = found.first().is_some_and(|near| folded(near) == folded(path));
    if !looks_the_same && let Some(name) = path.file_name() {
        let name = folded(name.as_ref());
        let walk = Walk::new(disk, Path::new("."), cx).take(MAX_ENTRIES);
        let paths = walk.take_while(|_| cx.check().is_ok()).flatten().map(|found| found.path);
        let namesakes = paths
            .filter(|other| other.file_name().is_some_and(|other| folded(other.as_ref()) == name))
            .map(|other| display_path(&other).to_owned())
            .filter(|other| !found.contains(other) && is_visible(other));
        let namesakes: Vec<_> = namesakes.take(MAX_SUGGESTIONS - found.len()).collect();
        found.extend(namesakes);
    }

    let names: Vec<_> = found.iter().map(|path| format!("`{}`", path.display())).collect();
    match found.as_slice() {
        [] => String::new(),
        [near] if looks_the_same && !near.as_os_str().is_ascii() => format!(
            " Did you mean {}? Its characters differ, though they may look the same. In JSON it is \"{}\".",
            names[0],
            escaped(&near.to_string_lossy())
        ),
        _ => format!(" Did you mean {}?", names.join(" or ")),
    }
}

/// Replaces each name of the path that is missing with the nearest one in its folder.
fn respell(
    disk: &dyn DiskDriver,
    path: &Path,
    is_visible: &dyn Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let mut respelt = PathBuf::new();
    for part in path.components() {
        let as_given = respelt.join(part);
        respelt = match part {
            Component::Normal(name) if disk.kind(&as_given).is_err() => {
                let name = name.to_str().filter(|name| name.len() <= MAX_NAME_BYTES)?;
                let name = fold(name);
                let entries = list_sorted(disk, &Path::new(".").join(&respelt)).ok()?;
                let mut near: Vec<_> = (entries.iter().take(MAX_ENTRIES))
                    .filter_map(|entry| {
                        let distance = distance(&name, &fold(entry.name.to_str()?))?;
                        Some((distance, respelt.join(&entry.name)))
                    })
                    .collect();
                near.sort();
                near.into_iter().map(|(_, path)| path).find(|path| is_visible(path))?
            }
            _ => as_given,
        };
    }
    is_visible(&respelt).then_some(respelt)
}

/// Returns how many slips lie between two folded names, unless they are too many.
fn distance(given: &str, real: &str) -> Option<usize> {
    let stem = Path::new(given).file_stem()?;
    let allowed = (stem.to_string_lossy().chars().count() / 3).min(3);
    let is_close = given.chars().count().abs_diff(real.chars().count()) <= allowed;
    let slips = is_close.then(|| strsim::osa_distance(given, real));
    let has_same_stem = Path::new(real).file_stem() == Some(stem);
    slips.filter(|slips| *slips <= allowed).or(has_same_stem.then_some(allowed + 1))
}

/// Spells a text in ASCII, as the inside of a JSON string. A model may be unable to type it otherwise.
fn escaped(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(spell).collect()
}
