//! A user's device, with its cursor.

use sea_orm::entity::prelude::*;

use crate::model::{ConnectionNumber, DeviceId, DeviceKey, Timestamp, UserKey, UserSeq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "devices")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = true)]
    pub device_key: DeviceKey,
    pub user_key: UserKey,
    pub device_id: DeviceId,
    pub acked: UserSeq,
    pub connection: ConnectionNumber,
    pub created_at: Timestamp,
    pub last_seen_at: Timestamp,
    pub seen: Option<UserSeq>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
