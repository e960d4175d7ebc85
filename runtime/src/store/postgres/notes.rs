//! The SQL behind the store's methods for notes.

use tokio_postgres::Row;

use super::connection::{PostgresPool, column};
use crate::{error::StoreError, store::Note};

pub(super) async fn write(db: &PostgresPool, user: &str, note: &Note) -> Result<(), StoreError> {
    // The server's own parser would keep `INV-2031` or an address whole, unlike a query's words.
    let words = note.words().collect::<Vec<_>>().join(" ");
    // The words are also indexed as they are, because English leaves out those such as "no".
    let sql = r#"INSERT INTO haltable.notes
        VALUES ($1, $2, $3, to_tsvector('english', $4) || to_tsvector('simple', $4))
        ON CONFLICT ("user", name) DO UPDATE SET text = $3, words = excluded.words, updated = now()"#;
    db.query(sql, &[&user, &note.name, &note.text, &words]).await.map(drop)
}

pub(super) async fn read(
    db: &PostgresPool,
    user: &str,
    name: &str,
) -> Result<Option<Note>, StoreError> {
    let sql = r#"SELECT name, text FROM haltable.notes WHERE "user" = $1 AND name = $2"#;
    db.query(sql, &[&user, &name]).await?.first().map(decode).transpose()
}

pub(super) async fn delete(db: &PostgresPool, user: &str, name: &str) -> Result<bool, StoreError> {
    let sql = r#"DELETE FROM haltable.notes WHERE "user" = $1 AND name = $2 RETURNING name"#;
    Ok(!db.query(sql, &[&user, &name]).await?.is_empty())
}

pub(super) async fn search(
    db: &PostgresPool,
    user: &str,
    words: &[String],
    limit: usize,
) -> Result<Vec<Note>, StoreError> {
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let rows = if words.is_empty() {
        let sql = r#"SELECT name, text FROM haltable.notes WHERE "user" = $1
            ORDER BY updated DESC LIMIT $2"#;
        db.query(sql, &[&user, &limit]).await?
    } else {
        let sql = r#"SELECT name, text
            FROM haltable.notes, to_tsquery('english', $3) AS stems, to_tsquery('simple', $3) AS exact
            WHERE "user" = $1 AND words @@ (stems || exact)
            ORDER BY ts_rank(words, stems) DESC, ts_rank(words, exact) DESC, updated DESC LIMIT $2"#;
        db.query(sql, &[&user, &limit, &words.join(" | ")]).await?
    };
    rows.iter().map(decode).collect()
}

pub(super) async fn count(db: &PostgresPool, user: &str) -> Result<usize, StoreError> {
    let sql = r#"SELECT count(*) FROM haltable.notes WHERE "user" = $1"#;
    let rows = db.query(sql, &[&user]).await?;
    let Some(row) = rows.first() else { return Ok(0) };
    Ok(column::<i64>(row, 0)? as usize)
}

fn decode(row: &Row) -> Result<Note, StoreError> {
    Ok(Note { name: column(row, 0)?, text: column(row, 1)? })
}
