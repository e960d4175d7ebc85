//! What several tests share.

pub mod probe;
pub mod program;
pub mod pty;
pub mod server;
pub mod tree;

/// How long a wait in real time may take before it counts as a hang. No test judges speed.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
