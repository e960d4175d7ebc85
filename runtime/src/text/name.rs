//! The rule for names that are shown to people and to models.

/// Whether `name` is one line that is not blank and takes at most `max_bytes`.
pub(crate) fn is_valid_name(name: &str, max_bytes: usize) -> bool {
    !name.trim().is_empty() && name.len() <= max_bytes && !name.contains(char::is_control)
}
