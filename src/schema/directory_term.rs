//! A search term of an open conversation's name or description.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Tenant};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "directory_terms")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub term: String,
    pub tenant: Tenant,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
