//! A counter that write transactions increment. If it goes down, the database has lost commits.

use sea_orm::entity::prelude::*;

use crate::model::{ReplicaId, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "commit_counters")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub counter_id: i64,
    pub replica_id: ReplicaId,
    pub commits: i64,
    pub messages: i64,
    pub committed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
