//! Moves a session from one store to another.

use super::{
    dyn_store::{DynStore, read_all},
    info::SessionInfo,
    snapshot::Snapshot,
};
use crate::{
    error::{Error, StoreError},
    journal::Entry,
    protocol::SessionId,
};

/// Moves a session. The original is deleted only once the copy is complete.
///
/// If `from` and `to` are the same storage, the second claim fails and nothing changes.
pub(crate) async fn transfer(
    from: &dyn DynStore,
    to: &dyn DynStore,
    id: SessionId,
) -> Result<(), Error> {
    let epoch = from.claim(id).await?;
    let result = copy_and_delete(from, to, id, epoch).await;
    if result.is_err() {
        let _ = from.release(id, epoch).await;
    }
    result
}

async fn copy_and_delete(
    from: &dyn DynStore,
    to: &dyn DynStore,
    id: SessionId,
    epoch: u64,
) -> Result<(), Error> {
    let info = from.find(&id.to_string()).await?.ok_or(StoreError::NotFound)?;
    let snapshot = Snapshot::new(info, read_journal(from, id).await?)?;
    copy(&snapshot, to).await?;
    from.delete(id, epoch).await?;
    Ok(())
}

async fn copy(snapshot: &Snapshot, to: &dyn DynStore) -> Result<(), Error> {
    let info = snapshot.info();
    if let Some(name) = &info.name
        && to.find(name).await?.is_some_and(|other| other.id != info.id)
    {
        return Err(StoreError::NameTaken.into());
    }

    let epoch = to.claim(info.id).await?;
    let result = write_missing(to, epoch, info, &snapshot.contents.entries).await;
    to.release(info.id, epoch).await?;
    result
}

/// Writes what `to` lacks of a session. An earlier attempt may have left a part of the journal.
async fn write_missing(
    to: &dyn DynStore,
    epoch: u64,
    info: &SessionInfo,
    entries: &[Entry],
) -> Result<(), Error> {
    let existing = read_journal(to, info.id).await?;
    let Some(missing) = entries.strip_prefix(existing.as_slice()) else {
        let reason = "it is in both stores, and has gone on in the other; delete one of the two";
        return Err(Error::Refused(reason.into()));
    };

    // The session gets its agent last, so that the journal is not counted as new activity.
    to.append(info.id, epoch, existing.len() as u64, missing, info.status).await?;
    to.save(&SessionInfo { summary: None, ..info.clone() }).await?;
    Ok(())
}

async fn read_journal(store: &dyn DynStore, id: SessionId) -> Result<Vec<Entry>, StoreError> {
    let mut entries = Vec::new();
    read_all(store, id, |entry| entries.push(entry)).await?;
    Ok(entries)
}
