//! Deletes reports with their copies of files, a few at a time. Every function is idempotent.

use std::time::Duration;

use super::read::decode;
use crate::{
    files::release_copies,
    model::{FileFacts, LogPosition, ReportId, ReportState, Result, Timestamp, UserKey},
    platform::{Database, Sql, Txn, sql},
};

const REPORTS_PER_COMMIT: usize = 32;
const REPORTS: &str = "SELECT report_key, files FROM reports WHERE";

/// Deletes the reports of these messages, which must have expired or been recalled, so that they can get no more.
pub async fn delete_reports_on(database: &Database, messages: &[LogPosition]) -> Result<()> {
    let select = || {
        sql!("{REPORTS} (conversation_key, seq) IN (..) LIMIT {REPORTS_PER_COMMIT}").among(messages.to_vec())
    };
    delete_all(database, select).await
}

/// Deletes the reports that the user has made, and those of their messages.
pub async fn erase_reports(database: &Database, user: UserKey) -> Result<()> {
    delete_all(database, || sql!("{REPORTS} reporter_key = ? LIMIT {REPORTS_PER_COMMIT}", user)).await?;
    delete_all(database, || sql!("{REPORTS} sender_key = ? LIMIT {REPORTS_PER_COMMIT}", user)).await
}

/// Deletes the reports that were closed longer ago than `kept`.
pub async fn prune_reports(database: &Database, kept: Duration) -> Result<()> {
    let cutoff = Timestamp::now().minus(kept);
    let select = || {
        sql!("{REPORTS} state > ? AND closed_at < ? LIMIT {REPORTS_PER_COMMIT}", ReportState::Open, cutoff)
    };
    delete_all(database, select).await
}

/// `select` is run until it finds nothing.
async fn delete_all(database: &Database, select: impl Fn() -> Sql) -> Result<()> {
    loop {
        let some: &Vec<(ReportId, String)> = &database.tuples(select()).await?;
        if some.is_empty() {
            return Ok(());
        }
        let delete = |txn: Txn| async move {
            for (_, files) in some {
                // A damaged list must not keep the text from being deleted.
                release_copies(&txn, &decode::<Vec<FileFacts>>(files).unwrap_or_default());
            }
            txn.execute(
                sql!("DELETE FROM reports WHERE report_key IN (..)").among(some.iter().map(|(id, _)| *id)),
            )
            .await
        };
        database.transaction(delete).await?;
    }
}
