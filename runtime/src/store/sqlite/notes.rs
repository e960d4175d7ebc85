//! The SQL behind the store's methods for notes.

use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::store::Note;

pub(super) fn write(db: &Connection, user: &str, note: &Note) -> rusqlite::Result<()> {
    delete(db, user, &note.name)?;
    db.prepare_cached("INSERT INTO notes (user, name, text) VALUES (?, ?, ?)")?
        .execute([user, &note.name, &note.text])?;
    Ok(())
}

pub(super) fn read(db: &Connection, user: &str, name: &str) -> rusqlite::Result<Option<Note>> {
    db.prepare_cached("SELECT name, text FROM notes WHERE user = ? AND name = ?")?
        .query_row([user, name], decode)
        .optional()
}

pub(super) fn delete(db: &Connection, user: &str, name: &str) -> rusqlite::Result<bool> {
    let sql = "DELETE FROM notes WHERE user = ? AND name = ?";
    Ok(db.prepare_cached(sql)?.execute([user, name])? > 0)
}

pub(super) fn search(
    db: &Connection,
    user: &str,
    words: &[String],
    limit: usize,
) -> rusqlite::Result<Vec<Note>> {
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    if words.is_empty() {
        let sql = "SELECT name, text FROM notes WHERE user = ? ORDER BY key DESC LIMIT ?";
        return db.prepare_cached(sql)?.query_map(params![user, limit], decode)?.collect();
    }

    let phrases: Vec<_> =
        words.iter().map(|word| format!("\"{}\"", word.replace('"', "\"\""))).collect();
    // A word in the name counts three times as much as one in the text.
    let sql =
        "SELECT notes.name, notes.text FROM note_words CROSS JOIN notes ON key = note_words.rowid
        WHERE note_words MATCH 'owner: u' || hex(?1) || ' AND {name text}: (' || ?2 || ')'
            AND user = ?1
        ORDER BY bm25(note_words, 0, 3, 1), key DESC LIMIT ?3";
    db.prepare_cached(sql)?.query_map(params![user, phrases.join(" OR "), limit], decode)?.collect()
}

pub(super) fn count(db: &Connection, user: &str) -> rusqlite::Result<usize> {
    let count: i64 = db
        .prepare_cached("SELECT count(*) FROM notes WHERE user = ?")?
        .query_row([user], |row| row.get(0))?;
    Ok(count as usize)
}

fn decode(row: &Row<'_>) -> rusqlite::Result<Note> {
    Ok(Note { name: row.get(0)?, text: row.get(1)? })
}
