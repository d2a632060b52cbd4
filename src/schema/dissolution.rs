//! A dissolved conversation whose members or files have not all been deleted yet.

use sea_orm::entity::prelude::*;

use crate::model::ConversationKey;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "dissolutions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
