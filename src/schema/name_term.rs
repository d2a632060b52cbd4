//! One search term of a user's name.

use sea_orm::entity::prelude::*;

use crate::model::UserKey;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "name_terms")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub term: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
