//! Keeps recordings in files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tokio::task::spawn_blocking;

use super::ReplayError;
use crate::{session::Session, store::Snapshot};

/// Writes a session to a file, as an export that is indented for version control. The session needs
/// no store. Missing folders are created.
///
/// ```
/// use haltable::{Agent, model::{ScriptedModel, Turn}, testing::{assert_replays, save_recording}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("greeting.json");
/// let agent = Agent::builder(ScriptedModel::new([Turn::text("Hello.")])).build()?;
/// let session = agent.spawn();
/// session.run("Hello.").await?;
///
/// save_recording(&session, &path).await?;
/// assert_replays(&agent, &path).await;
/// # Ok(()) }
/// ```
pub async fn save_recording(session: &Session, path: impl AsRef<Path>) -> Result<(), ReplayError> {
    let path = path.as_ref().to_owned();
    let snapshot = session.snapshot().await?;
    let written = with_file(&path, move |path| {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(path, serde_json::to_string_pretty(&snapshot.contents)? + "\n")
    });
    written.await.map_err(|source| ReplayError::Write { path, source })
}

pub(super) async fn read(path: PathBuf) -> Result<Snapshot, ReplayError> {
    match with_file(&path, fs::read_to_string).await {
        Ok(json) => {
            Snapshot::from_json(&json).map_err(|source| ReplayError::Invalid { path, source })
        }
        Err(source) => Err(ReplayError::Read { path, source }),
    }
}

async fn with_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.to_owned();
    spawn_blocking(move || work(path)).await?
}
