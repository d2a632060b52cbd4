//! Where a device's push notifications go.

use sea_orm::entity::prelude::*;

use crate::model::{DeviceKey, Provider, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "push_tokens")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub device_key: DeviceKey,
    pub user_key: UserKey,
    pub provider: Provider,
    pub address: String,
    pub address_hash: Vec<u8>,
    pub login: Option<Vec<u8>>,
    pub registered_at: Timestamp,
    pub disabled_reason: Option<String>,
    pub badge: i64,
    pub ticket: Option<String>,
    pub ticket_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
