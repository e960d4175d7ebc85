//! Names that every provider takes, for tools that MCP lets be called anything.

/// The longest name of a tool.
const MAX_BYTES: usize = 64;

/// `SERVER_TOOL`, with `_` for each character that is not allowed. If that is too long or taken,
/// it ends in a digest of the real name, and so is the same at the next start.
pub(super) fn alias(server: &str, tool: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let real = format!("{server}_{tool}");
    let plain = real.replace(|c| !is_allowed(c), "_");
    let (mut alias, mut digest) = (plain.clone(), fnv1a(&real));
    while alias.len() > MAX_BYTES || is_taken(&alias) {
        alias = format!("{plain:.*}_{digest:08x}", MAX_BYTES - 9);
        digest = digest.wrapping_add(1);
    }
    alias
}

/// Whether a tool's name needs no change. Such a tool has the first claim to its alias.
pub(super) fn is_plain(tool: &str) -> bool {
    tool.chars().all(is_allowed)
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

/// Unlike the standard library's hash, this stays the same between builds.
fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
