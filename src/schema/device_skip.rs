//! A range of a timeline that was never sent to a device, because a reset moved its cursor past it.

use sea_orm::entity::prelude::*;

use crate::model::{DeviceKey, UserSeq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "device_skips")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub device_key: DeviceKey,
    pub after_seq: UserSeq,
    #[sea_orm(primary_key, auto_increment = false)]
    pub through_seq: UserSeq,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
