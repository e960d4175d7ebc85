//! Keeps one person's sign-in to one server in files that only their owner can read.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use haltable::__private::TOKEN_FILE_EXTENSION;
use reqwest::Url;
use rmcp::transport::auth::StoredAuthorizationState;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::grant::{Registration, Tokens};
use crate::mcp::client::error::ServerError;

const TOOLS_EXTENSION: &str = "tools";
const LOCK_EXTENSION: &str = "lock";
/// How long the lock is waited for. Its holder makes one request, which may take 30 seconds.
const LOCK_TIMEOUT: Duration = Duration::from_secs(40);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// The contents of a [`TokenFile`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub grant: Option<Grant>,
    pub pending: Option<PendingLogin>,
    /// The scopes for the next sign-in, after the server has found those of the grant too few.
    pub wanted_scopes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub registration: Registration,
    pub tokens: Tokens,
}

/// A sign-in that waits for the person's consent. It is in the file so that any process can finish it.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingLogin {
    pub registration: Registration,
    pub state: StoredAuthorizationState,
}

#[derive(Clone)]
pub(crate) struct TokenFile {
    folder: PathBuf,
    /// The name of the files, without an extension.
    stem: String,
    /// Whether the file is a user's in a service, who must not learn the host's paths.
    is_for_user: bool,
}

/// The right to change a [`TokenFile`], which one task in one process has at a time.
pub(super) struct LockedFile {
    file: TokenFile,
    _lock: File,
}

impl TokenFile {
    /// Names the file by the server's whole URL, so that no other server can be sent its tokens.
    pub(super) fn new(folder: &Path, url: &Url, user: Option<&str>) -> Self {
        let digest = Sha256::digest(json!([url.as_str(), user]).to_string());
        let stem = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Self { folder: folder.into(), stem, is_for_user: user.is_some() }
    }

    /// Reads the file. One that is missing or damaged is empty, so that a new sign-in replaces it.
    pub(super) async fn read(&self) -> Result<Record, ServerError> {
        self.blocking(|file| Ok(file.read_json(TOKEN_FILE_EXTENSION)?.unwrap_or_default())).await
    }

    pub(super) async fn update<T>(
        &self,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Result<T, ServerError> {
        let locked = self.lock().await?;
        let mut record = self.read().await?;
        let result = change(&mut record);
        locked.write(record).await?;
        Ok(result)
    }

    /// Removes the tokens and the list of tools, and returns whether there were tokens.
    pub(super) async fn remove(&self) -> Result<bool, ServerError> {
        if !self.blocking(|file| file.path(TOKEN_FILE_EXTENSION).try_exists()).await? {
            return Ok(false);
        }
        // The lock keeps a refresh that is under way from writing the tokens again.
        let _locked = self.lock().await?;
        let had_tokens = self.read().await?.grant.is_some();
        self.blocking(|file| {
            unless_missing(fs::remove_file(file.path(TOOLS_EXTENSION)))?;
            unless_missing(fs::remove_file(file.path(TOKEN_FILE_EXTENSION)))
        })
        .await?;
        Ok(had_tokens)
    }

    pub(super) async fn lock(&self) -> Result<LockedFile, ServerError> {
        let lock = self
            .blocking(|file| {
                DirBuilder::new().recursive(true).mode(0o700).create(&file.folder)?;
                File::options()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(file.path(LOCK_EXTENSION))
            })
            .await?;

        // A blocking wait could not be cancelled.
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(LockedFile { file: self.clone(), _lock: lock }),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_INTERVAL).await;
                }
                Err(error) => return Err(self.error(error.into())),
            }
        }
    }

    /// Keeps the tools that the server lists for this person.
    pub(super) async fn write_tools(&self, listings: Vec<Value>) -> Result<(), ServerError> {
        self.blocking(move |file| file.write_json(TOOLS_EXTENSION, &listings)).await
    }

    /// Returns when the tools were kept, if any are. This blocks.
    pub fn tools_written(&self) -> Option<SystemTime> {
        self.path(TOOLS_EXTENSION).metadata().and_then(|file| file.modified()).ok()
    }

    /// Returns the tools that are kept. This blocks.
    pub fn read_tools(&self) -> Vec<Value> {
        self.read_json(TOOLS_EXTENSION).ok().flatten().unwrap_or_default()
    }

    fn read_json<T: DeserializeOwned>(&self, extension: &str) -> io::Result<Option<T>> {
        let bytes = unless_missing(fs::read(self.path(extension)))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Replaces a file atomically. The temporary file has the mode 0600.
    fn write_json(&self, extension: &str, value: &impl Serialize) -> io::Result<()> {
        let suffix = format!(".{extension}");
        let mut temporary = tempfile::Builder::new().suffix(&suffix).tempfile_in(&self.folder)?;
        temporary.write_all(&serde_json::to_vec(value)?)?;
        temporary.as_file().sync_all()?;
        temporary.persist(self.path(extension))?;
        File::open(&self.folder)?.sync_all()
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.folder.join(&self.stem).with_extension(extension)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ServerError> {
        let file = self.clone();
        let result = spawn_blocking(move || work(&file)).await;
        result.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.error(error))
    }

    fn error(&self, error: io::Error) -> ServerError {
        let (folder, cause) = match self.is_for_user {
            true => ("a folder".into(), error.kind().to_string()),
            false => (self.folder.display().to_string(), error.to_string()),
        };
        ServerError::new(format!(
            "has its tokens in {folder}, which cannot be used ({cause}); check that folder, and try again"
        ))
    }
}

impl LockedFile {
    /// Writes the record and then unlocks the file, even if the future is dropped.
    pub async fn write(self, record: Record) -> Result<(), ServerError> {
        let Self { file, _lock: lock } = self;
        file.blocking(move |file| {
            let _lock = lock;
            file.write_json(TOKEN_FILE_EXTENSION, &record)
        })
        .await
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
