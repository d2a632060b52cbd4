//! The `devices` table: each device's cursor and connection number.

use std::collections::HashMap;

use sea_orm::FromQueryResult;

use crate::{
    model::{DeviceId, DeviceKey, Result, Timestamp, UserKey, UserSeq},
    platform::{Conn, Sql, Txn, sql},
};

const COLUMNS: &str = "user_key, device_key, device_id, acked, connection, last_seen_at";
/// Of one device.
const SKIPS_MAX: usize = 64;

#[derive(Clone, FromQueryResult)]
pub(super) struct Device {
    pub user_key: UserKey,
    pub device_key: DeviceKey,
    pub device_id: DeviceId,
    pub acked: UserSeq,
    pub connection: i64,
    pub last_seen_at: Timestamp,
}

/// Bounded by `limits.user_devices` for each user.
pub(super) async fn of_users(conn: &Conn, users: impl IntoIterator<Item = UserKey>) -> Result<Vec<Device>> {
    conn.rows(sql!("SELECT {COLUMNS} FROM devices WHERE user_key IN (..)").among(users)).await
}

/// The first `count` past `after`, in key order.
pub(super) async fn after(conn: &Conn, after: DeviceKey, count: i64) -> Result<Vec<Device>> {
    conn.rows(sql!(
        "SELECT {COLUMNS} FROM devices WHERE device_key > ? ORDER BY device_key LIMIT ?",
        after,
        count
    ))
    .await
}

/// Waits out a cursor that is being stored, so that the row read is the latest.
pub(super) async fn lock(txn: &Txn, user: UserKey, id: &DeviceId) -> Result<Option<Device>> {
    let lock = txn.dialect().for_update();
    txn.row(sql!(
        "SELECT {COLUMNS} FROM devices WHERE user_key = ? AND device_id = ? {lock}",
        user,
        id.clone()
    ))
    .await
}

pub(super) async fn insert(txn: &Txn, user: UserKey, id: &DeviceId, cursor: UserSeq) -> Result<DeviceKey> {
    let now = Timestamp::now();
    let insert = sql!(
        "INSERT INTO devices (user_key, device_id, acked, connection, created_at, last_seen_at) VALUES (?, ?, ?, 1, ?, ?)",
        user,
        id.clone(),
        cursor,
        now,
        now
    );
    txn.insert_one(insert).await.map(DeviceKey)
}

/// The row must be locked, and `cursor` no lower than it has, unless that is past the head.
pub(super) async fn reconnect(txn: &Txn, device: DeviceKey, cursor: UserSeq, connection: i64) -> Result<()> {
    let update = sql!(
        "UPDATE devices SET acked = ?, connection = ?, last_seen_at = ? WHERE device_key = ?",
        cursor,
        connection,
        Timestamp::now(),
        device
    );
    txn.execute(update).await.map(drop)
}

/// Notes that the cursor passed these events without their being sent.
pub(super) async fn note_skip(txn: &Txn, device: DeviceKey, after: UserSeq, through: UserSeq) -> Result<()> {
    let widen = txn.dialect().on_conflict("after_seq = new(after_seq)");
    let insert = sql!(
        "INSERT INTO device_skips (device_key, after_seq, through_seq) VALUES (?, ?, ?) {widen}",
        device,
        after,
        through
    );
    txn.execute(insert).await?;
    let all = sql!(
        "SELECT after_seq, through_seq FROM device_skips WHERE device_key = ? ORDER BY through_seq",
        device
    );
    let all: Vec<(UserSeq, UserSeq)> = txn.tuples(all).await?;
    if let Some(excess @ 1..) = all.len().checked_sub(SKIPS_MAX) {
        // The oldest become one. What lay between them then counts as skipped, which claims no false delivery.
        let (start, through) = (all[..=excess].iter().map(|skip| skip.0).min(), all[excess].1);
        txn.defer(sql!("DELETE FROM device_skips WHERE device_key = ? AND through_seq < ?", device, through));
        txn.defer(sql!(
            "UPDATE device_skips SET after_seq = ? WHERE device_key = ? AND through_seq = ?",
            start,
            device,
            through
        ));
    }
    Ok(())
}

/// Leaves out users who have no device.
pub(super) async fn last_seen(conn: &Conn, users: Vec<UserKey>) -> Result<HashMap<UserKey, Timestamp>> {
    let query =
        sql!("SELECT user_key, MAX(last_seen_at) FROM devices WHERE user_key IN (..) GROUP BY user_key");
    Ok(conn.tuples(query.among(users)).await?.into_iter().collect())
}

/// Each skip's device, and the numbers after and through which it went.
pub(super) async fn skips(
    conn: &Conn,
    devices: Vec<DeviceKey>,
) -> Result<Vec<(DeviceKey, UserSeq, UserSeq)>> {
    let query = sql!("SELECT device_key, after_seq, through_seq FROM device_skips WHERE device_key IN (..)");
    conn.tuples(query.among(devices)).await
}

pub(super) async fn delete(txn: &Txn, devices: &[DeviceKey]) -> Result<()> {
    txn.execute(sql!("DELETE FROM devices WHERE device_key IN (..)").among(devices.to_vec())).await?;
    txn.execute(sql!("DELETE FROM device_skips WHERE device_key IN (..)").among(devices.to_vec()))
        .await
        .map(drop)
}

/// Never lowers a cursor, and never brings back a device that has been deleted. Give them in key order.
pub(super) async fn raise_cursors(txn: &Txn, cursors: &[(DeviceKey, UserSeq)]) -> Result<()> {
    let (greatest, index) = (txn.dialect().pick("MAX", "GREATEST"), txn.dialect().by_primary_key());
    for chunk in cursors.chunks(128) {
        // Padded like the key list, to keep the shapes few. A repeated WHEN is never reached.
        let count = chunk.len().next_power_of_two();
        let cases = "WHEN ? THEN ? ".repeat(count);
        let mut values = vec![Timestamp::now().into()];
        values.extend(
            chunk.iter().cycle().take(count).flat_map(|&(device, cursor)| [device.into(), cursor.into()]),
        );
        let update = format!(
            "UPDATE devices {index} SET last_seen_at = ?, acked = {greatest}(acked, CASE device_key {cases} END) \
             WHERE device_key IN (..)"
        );
        txn.execute(Sql::new(update, values).among(chunk.iter().map(|(device, _)| *device))).await?;
    }
    Ok(())
}

/// Each device's connection number. A device that has been deleted has none.
pub(super) async fn connections(conn: &Conn, devices: Vec<DeviceKey>) -> Result<HashMap<DeviceKey, i64>> {
    let query = sql!("SELECT device_key, connection FROM devices WHERE device_key IN (..)").among(devices);
    Ok(conn.tuples(query).await?.into_iter().collect())
}
