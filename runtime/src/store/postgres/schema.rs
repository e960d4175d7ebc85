//! Makes the tables, or brings those of an earlier release up to date.

use deadpool_postgres::{GenericClient, Object};
use tokio_postgres::Error;

use super::super::{columns, format::VERSION};
use crate::postgres::explain;

/// "haltable" in ASCII. Processes that start together migrate one after the other.
const LOCK: i64 = 0x6861_6c74_6162_6c65;

/// Each leads to the next version of the format. One that has been released is never changed.
const MIGRATIONS: [&str; VERSION as usize] = [include_str!("1.sql")];

pub(super) async fn migrate(mut client: Object) -> Result<(), String> {
    let failed = |error: Error| explain(&error.into());
    let encoding = client.query_one("SHOW server_encoding", &[]).await.map_err(failed)?;
    if encoding.try_get::<_, &str>(0).map_err(failed)? != "UTF8" {
        return Err("its encoding is not UTF8; make a database with `ENCODING 'UTF8'`".into());
    }
    // One that is up to date takes no lock, and needs no right to make tables.
    let found = version(&client).await.map_err(failed)?;
    columns::check_version(found.into())?;
    if found < VERSION as i32 {
        upgrade(&mut client).await.map_err(failed)?;
    }
    Ok(())
}

async fn upgrade(client: &mut Object) -> Result<(), Error> {
    let change = client.transaction().await?;
    change.execute("SELECT pg_advisory_xact_lock($1)", &[&LOCK]).await?;
    let found = version(&change).await?;
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        change.batch_execute(migration).await?;
        change.execute("UPDATE haltable.format SET version = $1", &[&version]).await?;
    }
    change.commit().await
}

async fn version(client: &impl GenericClient) -> Result<i32, Error> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'haltable' AND tablename = 'format'";
    match client.query_opt(exists, &[]).await? {
        Some(_) => client.query_one("SELECT version FROM haltable.format", &[]).await?.try_get(0),
        None => Ok(0),
    }
}
