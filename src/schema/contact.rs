//! One user's side of a contact.

use sea_orm::entity::prelude::*;

use crate::model::{ContactState, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "contacts")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub other_key: UserKey,
    pub state: ContactState,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
