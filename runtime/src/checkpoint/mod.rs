//! Checkpoints of the folders that tools change, and the undo that rests on them.
//!
//! A root is scanned before each call that can change it, and again when the call's work is over.
//! What differs between two scans is a *step* of the calls that were open in between. If none was
//! open, it is somebody else's work, and only updates the index. An undo folds the steps of some
//! runs into one change for each path, and reverses those that nobody else has touched.
//!
//! The checkpoints know only calls. The session's journal says which run a call belongs to.
//!
//! - `session.rs` is what a session and its calls use. Everything below it blocks.
//! - `tracker.rs` follows one root, with `presence.rs`, `waits.rs` and `crash.rs` to say whose a
//!   change is.
//! - `scan.rs` finds the changes. `walk.rs` compares metadata, with `coverage.rs`, `sqlite.rs` and
//!   `queue.rs`, and `contents.rs` reads and copies files.
//! - `undo.rs` plans an undo from `history.rs` and `net.rs`, and `restore.rs` carries it out.
//! - `review.rs` lists runs and their diffs.
//! - `folder.rs`, `log.rs` and `copies.rs` keep the data, and `root.rs` reaches the root's files.

mod contents;
mod copies;
mod coverage;
mod crash;
mod folder;
mod history;
mod log;
mod net;
mod node;
mod presence;
mod queue;
mod restore;
mod review;
mod root;
mod scan;
mod session;
mod sqlite;
mod tracker;
mod undo;
mod waits;
mod walk;

pub(crate) use folder::CheckpointFolder;
pub(crate) use history::RunHistory;
pub(crate) use review::{diff_run, list_runs};
pub(crate) use session::{CallCheckpoints, Checkpoint, SessionCheckpoints};
pub(crate) use undo::UndoError;
