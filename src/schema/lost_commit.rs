//! How many commits one commit counter lost, in the loss that began the current epoch.

use sea_orm::entity::prelude::*;

use crate::model::Timestamp;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "lost_commits")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub counter_id: i64,
    pub commits: i64,
    pub messages: i64,
    pub last_kept_at: Option<Timestamp>,
    pub last_lost_at: Timestamp,
    pub found_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
