//! Helpers that several tests share: mock servers, real services, child processes and a test tool.

pub mod fixtures;
pub mod mcp;
pub mod oauth;
pub mod postgres;
pub mod probe;
pub mod program;
pub mod project;
pub mod pty;
pub mod server;
pub mod site;
pub mod socks;
pub mod store;
pub mod temporal;
pub mod tree;

/// How long a wait in real time may take before it counts as a hang. It is generous, because no
/// test measures speed.
pub const TEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

/// The API key that the tests configure.
pub const KEY: &str = "sk-test-7c41d09be6";
/// The PNG signature, which is enough for a file to be detected as an image.
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
pub const PNG_BASE64: &str = "iVBORw0KGgo=";

/// Asserts that `text` contains `part`.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
