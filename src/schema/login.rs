//! A family of refresh tokens, of which only the latest is valid. Both parts are stored as SHA-256.

use sea_orm::entity::prelude::*;

use crate::model::{Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "logins")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub family: Vec<u8>,
    pub latest: Vec<u8>,
    pub user_key: UserKey,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::user::Entity",
        from = "Column::UserKey",
        to = "super::user::Column::UserKey"
    )]
    User,
}

impl Related<super::user::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::User.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}
