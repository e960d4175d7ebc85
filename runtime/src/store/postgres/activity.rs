//! The SQL for the table `activity`.

use super::connection::{PostgresPool, column};
use crate::{
    error::StoreError,
    store::{ActivityReport, columns},
};

/// Returns the statement that adds to the activity of the sessions in `source`. The parameters from
/// number `first` on are the hour, which may be null, the counts and the cost.
///
/// A row stays locked until its commit is on disk. The sessions of one user and agent are therefore
/// spread over 16 rows, so that they seldom wait for each other.
pub(super) fn add_statement(source: &str, first: usize) -> String {
    let [hour, counts, cost] = [first, first + 1, first + 2];
    format!(
        r#"INSERT INTO haltable.activity AS kept
        SELECT ${hour}::int8, coalesce("user", ''), agent, get_byte(uuid_send(id), 15) % 16,
            counts[1], counts[2], counts[3], counts[4], counts[5], ${cost}::float8
        FROM {source}, (SELECT ${counts}::int8[]) AS given (counts)
        WHERE agent IS NOT NULL AND ${hour}::int8 IS NOT NULL
        ON CONFLICT (hour, "user", agent, shard) DO UPDATE SET {}"#,
        columns::ADD_ACTIVITY
    )
}

pub(super) async fn report(
    database: &PostgresPool,
    user: Option<&str>,
    first_hour: i64,
) -> Result<ActivityReport, StoreError> {
    // No user's name contains a NUL, and the server would refuse the query.
    if user.is_some_and(|user| user.contains('\0')) {
        return Ok(ActivityReport::default());
    }
    let of_user = if user.is_some() { r#""user" = $2"# } else { "$2::text IS NULL" };
    let source = format!("haltable.activity WHERE hour >= $1 AND {of_user}");
    let rows = database.query(&columns::select_activity(&source), &[&first_hour, &user]).await?;

    let mut report = ActivityReport::default();
    for row in &rows {
        let counts =
            [column(row, 3)?, column(row, 4)?, column(row, 5)?, column(row, 6)?, column(row, 7)?];
        let activity = columns::decode_activity(counts, column(row, 8)?);
        report.add(column(row, 0)?, column(row, 1)?, column(row, 2)?, activity);
    }
    Ok(report)
}
