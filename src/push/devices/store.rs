//! Queries on the `devices` and `device_skips` tables, which hold each device's cursor, connection number and skipped
//! ranges.

use std::collections::HashMap;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Set, sea_query::OnConflict};

use crate::{
    model::{ConnectionNumber, DeviceId, DeviceKey, Result, Timestamp, UserKey, UserSeq},
    platform::{Conn, Sql, Txn, key_lists, select_among, sql},
    schema::{device, device_skip, push_token},
};

/// The most skipped ranges that are stored for one device.
const SKIPS_MAX: usize = 64;

/// Returns all devices of these users. Each user has at most `limits.user_devices`.
pub async fn devices_of(conn: &Conn, users: Vec<UserKey>) -> Result<Vec<device::Model>> {
    select_among(users, |users| device::Entity::find().filter(device::Column::UserKey.is_in(users)).all(conn))
        .await
}

/// The first `count` devices past `after`, in key order.
pub async fn devices_after(conn: &Conn, after: DeviceKey, count: u64) -> Result<Vec<device::Model>> {
    let later = device::Entity::find().filter(device::Column::DeviceKey.gt(after));
    Ok(later.order_by_asc(device::Column::DeviceKey).limit(count).all(conn).await?)
}

/// Locks and reads a device's row. The lock waits for any cursor update in progress, so the row is the latest.
pub async fn lock_device(txn: &Txn, user: UserKey, id: &DeviceId) -> Result<Option<device::Model>> {
    let device = device::Entity::find()
        .filter(device::Column::UserKey.eq(user))
        .filter(device::Column::DeviceId.eq(id.clone()));
    Ok(device.lock_exclusive().one(txn).await?)
}

pub async fn insert_device(
    txn: &Txn,
    user: UserKey,
    id: &DeviceId,
    cursor: UserSeq,
    connection: ConnectionNumber,
) -> Result<DeviceKey> {
    let now = Timestamp::now();
    let row = device::ActiveModel {
        user_key: Set(user),
        device_id: Set(id.clone()),
        acked: Set(cursor),
        connection: Set(connection),
        created_at: Set(now),
        last_seen_at: Set(now),
        ..Default::default()
    };
    Ok(device::Entity::insert(row).exec(txn).await?.last_insert_id)
}

/// Stores a reconnecting device's cursor and connection number. The row must be locked. `cursor` must not be lower than
/// the stored one, unless the stored one is past the timeline's head.
pub async fn note_reconnect(
    txn: &Txn,
    device: DeviceKey,
    cursor: UserSeq,
    connection: ConnectionNumber,
) -> Result<()> {
    // A hello does not tell whether the app was in the background when it got the events that it acknowledges.
    // MySQL assigns from left to right, so `seen` must come before `acked`.
    let update = sql!(
        "UPDATE devices SET seen = CASE WHEN ? > acked THEN COALESCE(seen, acked) WHEN ? > seen THEN seen END, \
         acked = ?, connection = ?, last_seen_at = ? WHERE device_key = ?",
        cursor,
        cursor,
        cursor,
        connection,
        Timestamp::now(),
        device
    );
    txn.execute(update).await?;
    Ok(())
}

/// Records that a reset moved the cursor over the events in `(after, through]` without sending them.
pub async fn note_skip(txn: &Txn, device: DeviceKey, after: UserSeq, through: UserSeq) -> Result<()> {
    let skip = |after, through| {
        let row = device_skip::ActiveModel {
            device_key: Set(device),
            after_seq: Set(after),
            through_seq: Set(through),
        };
        let mut widen =
            OnConflict::columns([device_skip::Column::DeviceKey, device_skip::Column::ThroughSeq]);
        widen.update_column(device_skip::Column::AfterSeq);
        device_skip::Entity::insert(row).on_conflict(widen)
    };
    txn.defer(skip(after, through));
    let mut all = skips_of(txn, vec![device]).await?;
    all.sort_by_key(|skip| skip.through_seq);
    if let Some(excess @ 1..) = all.len().checked_sub(SKIPS_MAX) {
        // Merge the oldest ranges into one. The events between them then count as skipped, which can hide a delivery
        // but never reports a false one.
        let start = all[..=excess].iter().map(|skip| skip.after_seq).min().unwrap_or_default();
        let through = all[excess].through_seq;
        let merged = device_skip::Entity::delete_many().filter(device_skip::Column::DeviceKey.eq(device));
        txn.defer(merged.filter(device_skip::Column::ThroughSeq.lt(through)));
        txn.defer(skip(start, through));
    }
    Ok(())
}

/// Returns when any device of each user was last seen. Users without a device are left out.
pub async fn last_seen_times(conn: &Conn, users: Vec<UserKey>) -> Result<HashMap<UserKey, Timestamp>> {
    let among = |users| {
        device::Entity::find()
            .select_only()
            .column(device::Column::UserKey)
            .column_as(device::Column::LastSeenAt.max(), "last_seen_at")
            .filter(device::Column::UserKey.is_in(users))
            .group_by(device::Column::UserKey)
            .into_tuple()
            .all(conn)
    };
    Ok(select_among(users, among).await?.into_iter().collect())
}

pub async fn push_tokens_of(conn: &Conn, user: UserKey) -> Result<HashMap<DeviceKey, push_token::Model>> {
    let tokens = push_token::Entity::find().filter(push_token::Column::UserKey.eq(user)).all(conn).await?;
    Ok(tokens.into_iter().map(|token| (token.device_key, token)).collect())
}

pub async fn skips_of(conn: &Conn, devices: Vec<DeviceKey>) -> Result<Vec<device_skip::Model>> {
    select_among(devices, |keys| {
        device_skip::Entity::find().filter(device_skip::Column::DeviceKey.is_in(keys)).all(conn)
    })
    .await
}

pub async fn delete_devices(txn: &Txn, devices: &[DeviceKey]) -> Result<()> {
    for keys in key_lists(devices.to_vec()) {
        device::Entity::delete_many().filter(device::Column::DeviceKey.is_in(keys.clone())).exec(txn).await?;
        push_token::Entity::delete_many()
            .filter(push_token::Column::DeviceKey.is_in(keys.clone()))
            .exec(txn)
            .await?;
        device_skip::Entity::delete_many()
            .filter(device_skip::Column::DeviceKey.is_in(keys))
            .exec(txn)
            .await?;
    }
    Ok(())
}

/// Raises cursors. It never lowers one, and never recreates a deleted device. `cursors` must be in key order.
/// `are_seen` is false for acks from connections in the background.
pub async fn raise_cursors(txn: &Txn, cursors: &[(DeviceKey, UserSeq)], are_seen: bool) -> Result<()> {
    let greatest = txn.dialect().greatest();
    let index = txn.dialect().by_primary_key();
    for chunk in cursors.chunks(128) {
        // Pad the cases to a power of two, like the key list, to limit the number of distinct prepared statements. A
        // repeated WHEN is never reached.
        let count = chunk.len().next_power_of_two();
        let new = format!("CASE device_key {} END", "WHEN ? THEN ? ".repeat(count));
        let (seen, uses) = match are_seen {
            true => ("NULL".to_owned(), 1),
            false => (format!("CASE WHEN {new} > acked THEN COALESCE(seen, acked) ELSE seen END"), 2),
        };
        let cases =
            chunk.iter().cycle().take(count).flat_map(|&(device, cursor)| [device.into(), cursor.into()]);
        let mut values = vec![Timestamp::now().into()];
        values.extend(cases.cycle().take(uses * 2 * count));
        // MySQL assigns from left to right, so `seen` must come before `acked`.
        let update = format!(
            "UPDATE devices {index} SET last_seen_at = ?, seen = {seen}, acked = {greatest}(acked, {new}) \
             WHERE device_key IN (..)"
        );
        txn.execute(Sql::new(update, values).among(chunk.iter().map(|(device, _)| *device))).await?;
    }
    Ok(())
}

/// Each device's connection number. A device that has been deleted has none.
pub async fn connection_numbers(
    conn: &Conn,
    devices: Vec<DeviceKey>,
) -> Result<HashMap<DeviceKey, ConnectionNumber>> {
    let among = |keys| {
        device::Entity::find()
            .select_only()
            .columns([device::Column::DeviceKey, device::Column::Connection])
            .filter(device::Column::DeviceKey.is_in(keys))
            .into_tuple()
            .all(conn)
    };
    Ok(select_among(devices, among).await?.into_iter().collect())
}
