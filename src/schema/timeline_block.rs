//! A block of 32 consecutive entries of a user's timeline.

use sea_orm::entity::prelude::*;

use crate::model::{UserKey, UserSeq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "timeline_blocks")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub through_seq: UserSeq,
    pub entries: Vec<u8>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
