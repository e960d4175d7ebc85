//! Finds the effects that a read-only transaction lets through.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;

use super::{super::driver::DatabaseError, wire::Wire};

/// The server marks each function that may have an effect as volatile. Those written in SQL or a
/// procedural language are held to the transaction's mode, but those in C need not be.
const ACTING_FUNCTION: &str = "
    SELECT proname FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language l ON l.oid = prolang
    WHERE proname = ANY ($1) AND provolatile = 'v' AND lanname IN ('internal', 'c')
        AND NOT 'pg_catalog.internal'::pg_catalog.regtype = ANY (proargtypes)
    LIMIT 1";

/// Volatile functions that only look, or that do obey the transaction's mode.
const HARMLESS: &str = "
    clock_timestamp current_query currval gen_random_bytes gen_random_uuid lastval nextval
    pg_blocking_pids pg_current_wal_flush_lsn pg_current_wal_insert_lsn pg_current_wal_lsn
    pg_database_size pg_indexes_size pg_is_in_recovery pg_last_wal_receive_lsn
    pg_last_wal_replay_lsn pg_last_xact_replay_timestamp pg_partition_ancestors pg_partition_tree
    pg_relation_size pg_sequence_last_value pg_sleep pg_stat_statements pg_stat_statements_info
    pg_table_size pg_tablespace_size pg_total_relation_size random random_normal setval timeofday
    uuid_generate_v4 uuidv4 uuidv7";

/// A transaction or savepoint takes an id with its first write, and holds a lock on it.
const TRANSACTION_IDS: &str = "
    SELECT count(*) FROM pg_catalog.pg_locks
    WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL
        AND locktype = 'transactionid' AND pid = pg_catalog.pg_backend_pid()";

/// The longest name that the server has.
const NAME_BYTES: usize = 63;

/// Fails if `sql` names a function such as `pg_terminate_backend` or `set_config`.
///
/// Every word counts, even in a string or a comment, so that no way of quoting hides a call.
pub(super) async fn refuse_acting_functions(wire: &Wire, sql: &str) -> Result<(), DatabaseError> {
    let lower = sql.to_ascii_lowercase();
    if lower.contains("u&\"") {
        return Err(DatabaseError::WouldWrite("a name with escapes could be any function".into()));
    }
    let words = [sql, &lower]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let mut names = BTreeSet::from_iter(words.filter(|word| word.len() <= NAME_BYTES));
    for name in HARMLESS.split_whitespace() {
        names.remove(name);
    }
    let names = Vec::from_iter(names);
    let found = wire.client.query_typed(ACTING_FUNCTION, &[(&names, Type::NAME_ARRAY)]).await;
    match found.map_err(|error| wire.explain(error))?.first() {
        Some(row) => {
            let name: &str = row.try_get(0).unwrap_or_default();
            Err(DatabaseError::WouldWrite(format!("the function `{name}` may have effects")))
        }
        None => Ok(()),
    }
}

/// A mark that differs after any write in a new savepoint, even to a temporary table or a large
/// object.
pub(super) async fn write_mark(wire: &Wire) -> Result<Option<String>, DatabaseError> {
    wire.value(TRANSACTION_IDS).await
}
