//! Tells the model which files a walk has passed over.

/// Counts the files that were passed over, by reason.
#[derive(Default)]
pub(super) struct SkippedFiles {
    pub restricted: usize,
    pub secret: usize,
    pub database: usize,
    pub unreadable: usize,
}

impl SkippedFiles {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let reasons = [
            (self.restricted, "Files that a rule covers"),
            (self.secret, "Files that usually hold secrets, which file_read asks about"),
            (self.database, "Files of a SQLite database that this program has open"),
            (self.unreadable, "Files and directories that could not be read"),
        ];
        let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
        reasons.map(|(count, reason)| format!("[{reason}: {count} passed over.]"))
    }
}
