//! The SQL for the table `activity`.

use rusqlite::{Connection, params};

use crate::store::{Activity, ActivityReport, activity::ActivityKey, columns};

pub(super) fn add(db: &Connection, key: &ActivityKey, activity: &Activity) -> rusqlite::Result<()> {
    let sql = format!(
        "INSERT INTO activity AS kept VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET {}",
        columns::ADD_ACTIVITY
    );
    let (hour, user, agent) = key;
    let [runs, failures, waits, input, output] = columns::encode_counts(activity);
    let values = params![hour, user, agent, runs, failures, waits, input, output, activity.cost];
    db.prepare_cached(&sql)?.execute(values)?;
    Ok(())
}

pub(super) fn report(
    db: &Connection,
    user: Option<&str>,
    first_hour: i64,
) -> rusqlite::Result<ActivityReport> {
    // SQLite would use no index for `?2 IS NULL OR user = ?2`.
    let of_user = if user.is_some() { "user = ?2" } else { "?2 IS NULL" };
    let source = format!("activity WHERE hour >= ?1 AND {of_user}");
    let mut select = db.prepare_cached(&columns::select_activity(&source))?;
    let mut rows = select.query(params![first_hour, user])?;

    let mut report = ActivityReport::default();
    while let Some(row) = rows.next()? {
        let counts = [row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?, row.get(7)?];
        let activity = columns::decode_activity(counts, row.get(8)?);
        report.add(row.get(0)?, row.get(1)?, row.get(2)?, activity);
    }
    Ok(report)
}
