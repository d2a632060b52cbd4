//! A server process, and when its lease expires.

use sea_orm::entity::prelude::*;

use crate::model::{ReplicaId, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "replicas")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub replica_id: ReplicaId,
    pub version: String,
    pub redis: bool,
    pub rabbitmq: bool,
    pub started_at: Timestamp,
    pub expires_at: Timestamp,
    pub feature_level: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
