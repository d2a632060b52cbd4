//! One user's block of another.

use sea_orm::entity::prelude::*;

use crate::model::{Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "blocks")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub blocked_key: UserKey,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::user::Entity",
        from = "Column::BlockedKey",
        to = "super::user::Column::UserKey"
    )]
    Blocked,
}

impl Related<super::user::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Blocked.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}
