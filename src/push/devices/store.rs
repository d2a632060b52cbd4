//! The `devices` table: each device's cursor and connection number.

use std::collections::HashMap;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Set, sea_query::OnConflict};

use crate::{
    model::{ConnectionNumber, DeviceId, DeviceKey, Result, Timestamp, UserKey, UserSeq},
    platform::{Conn, Sql, Txn, key_lists, select_among},
    schema::{device, device_skip},
};

/// Of one device.
const SKIPS_MAX: usize = 64;

/// Bounded by `limits.user_devices` for each user.
pub async fn devices_of(conn: &Conn, users: Vec<UserKey>) -> Result<Vec<device::Model>> {
    select_among(users, |users| device::Entity::find().filter(device::Column::UserKey.is_in(users)).all(conn))
        .await
}

/// The first `count` devices past `after`, in key order.
pub async fn devices_after(conn: &Conn, after: DeviceKey, count: u64) -> Result<Vec<device::Model>> {
    let later = device::Entity::find().filter(device::Column::DeviceKey.gt(after));
    Ok(later.order_by_asc(device::Column::DeviceKey).limit(count).all(conn).await?)
}

/// It waits for a cursor that is being stored, so the row that it reads is the latest.
pub async fn lock_device(txn: &Txn, user: UserKey, id: &DeviceId) -> Result<Option<device::Model>> {
    let device = device::Entity::find()
        .filter(device::Column::UserKey.eq(user))
        .filter(device::Column::DeviceId.eq(id.clone()));
    Ok(device.lock_exclusive().one(txn).await?)
}

pub async fn insert_device(txn: &Txn, user: UserKey, id: &DeviceId, cursor: UserSeq) -> Result<DeviceKey> {
    let now = Timestamp::now();
    let row = device::ActiveModel {
        user_key: Set(user),
        device_id: Set(id.clone()),
        acked: Set(cursor),
        connection: Set(ConnectionNumber::FIRST),
        created_at: Set(now),
        last_seen_at: Set(now),
        ..Default::default()
    };
    Ok(device::Entity::insert(row).exec(txn).await?.last_insert_id)
}

/// The row must be locked, and `cursor` no lower than it has, unless that is past the head.
pub async fn note_reconnect(
    txn: &Txn,
    device: DeviceKey,
    cursor: UserSeq,
    connection: ConnectionNumber,
) -> Result<()> {
    let columns = device::ActiveModel {
        acked: Set(cursor),
        connection: Set(connection),
        last_seen_at: Set(Timestamp::now()),
        ..Default::default()
    };
    device::Entity::update_many().set(columns).filter(device::Column::DeviceKey.eq(device)).exec(txn).await?;
    Ok(())
}

/// Notes that the cursor passed these events without their being sent.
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
        // The oldest become one. What lay between them then counts as skipped, which claims no false delivery.
        let start = all[..=excess].iter().map(|skip| skip.after_seq).min().unwrap_or_default();
        let through = all[excess].through_seq;
        let merged = device_skip::Entity::delete_many().filter(device_skip::Column::DeviceKey.eq(device));
        txn.defer(merged.filter(device_skip::Column::ThroughSeq.lt(through)));
        txn.defer(skip(start, through));
    }
    Ok(())
}

/// Leaves out users who have no device.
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

pub async fn skips_of(conn: &Conn, devices: Vec<DeviceKey>) -> Result<Vec<device_skip::Model>> {
    select_among(devices, |keys| {
        device_skip::Entity::find().filter(device_skip::Column::DeviceKey.is_in(keys)).all(conn)
    })
    .await
}

pub async fn delete_devices(txn: &Txn, devices: &[DeviceKey]) -> Result<()> {
    for keys in key_lists(devices.to_vec()) {
        device::Entity::delete_many().filter(device::Column::DeviceKey.is_in(keys.clone())).exec(txn).await?;
        device_skip::Entity::delete_many()
            .filter(device_skip::Column::DeviceKey.is_in(keys))
            .exec(txn)
            .await?;
    }
    Ok(())
}

/// Never lowers a cursor, and never brings back a device that has been deleted. Give them in key order.
pub async fn raise_cursors(txn: &Txn, cursors: &[(DeviceKey, UserSeq)]) -> Result<()> {
    let greatest = txn.dialect().greatest();
    let index = txn.dialect().by_primary_key();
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
