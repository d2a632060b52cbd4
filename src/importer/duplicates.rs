//! Settles the staged messages that share an id, so that each id is left with one message.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::params;
use serde_json::json;

use super::{
    ids::fingerprint,
    report::{Problem, Report},
    stage::{Stage, parse},
};
use crate::model::MessageRecord;

/// Of the copies of one message, it keeps the latest version. A different message gets an id of its own.
pub fn settle_duplicates(stage: &Stage, report: &mut Report) -> Result<()> {
    let database = &stage.database;
    database.execute_batch(
        "CREATE TABLE repeated AS SELECT m.rowid AS later, first FROM \
         (SELECT id, conversation, MIN(rowid) AS first FROM messages GROUP BY id, conversation HAVING COUNT(*) > 1) \
         JOIN messages m USING (id, conversation) WHERE m.rowid > first ORDER BY first, later",
    )?;
    let read = |row: i64| -> rusqlite::Result<(String, MessageRecord)> {
        let mut select = database.prepare_cached("SELECT place, record FROM messages WHERE rowid = ?")?;
        select.query_row([row], |row| Ok((row.get(0)?, parse(row, 1)?)))
    };
    let write = |row: i64, record: &MessageRecord| -> Result<()> {
        let mut update = database.prepare_cached("UPDATE messages SET id = ?, record = ? WHERE rowid = ?")?;
        Ok(update.execute(params![record.id, serde_json::to_string(record)?, row]).map(drop)?)
    };
    let (mut group, mut renamed) = (0, HashSet::new());
    let mut repeated = database.prepare("SELECT first, later FROM repeated ORDER BY rowid")?;
    for rows in repeated.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))? {
        let (first_row, later_row) = rows?;
        if std::mem::replace(&mut group, first_row) != first_row {
            renamed.clear();
        }
        let ((first_place, first), (place, later)) = (read(first_row)?, read(later_row)?);
        let own_id = format!(
            "{}#{}",
            later.id,
            fingerprint(&json!([later.sender, later.text, later.files]).to_string())
        );
        if !is_same_message(&first, &later) && renamed.insert(own_id.clone()) {
            report.note(Problem::SharedId, &place, format!("the other is at {first_place}"));
            write(later_row, &MessageRecord { id: own_id, ..later })?;
            continue;
        }
        report.note(Problem::Duplicate, &place, format!("the first is at {first_place}"));
        if is_same_message(&first, &later) && version(&later) > version(&first) {
            write(first_row, &MessageRecord { created_at: first.created_at, thread: first.thread, ..later })?;
        }
        stage.remove_message(later_row)?;
    }
    Ok(())
}

fn is_same_message(one: &MessageRecord, other: &MessageRecord) -> bool {
    let is_changed = one.edited_at != other.edited_at;
    one.recalled_at.or(other.recalled_at).is_some()
        || one.sender == other.sender && (one.text == other.text && one.files == other.files || is_changed)
}

fn version(message: &MessageRecord) -> impl PartialOrd {
    (
        message.recalled_at.is_some(),
        message.edited_at,
        message.reactions.values().map(Vec::len).sum::<usize>(),
    )
}
