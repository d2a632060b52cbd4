//! A user's membership of a conversation, with their read mark and personal settings.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, NotifyLevel, Role, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "members")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    pub role: Role,
    pub in_channel: bool,
    pub joined_seq: Seq,
    pub first_seq: Seq,
    pub read_seq: Seq,
    pub cleared_seq: Seq,
    pub silenced_until: Option<Timestamp>,
    pub muted: bool,
    pub pinned: bool,
    pub archived: bool,
    pub draft: Option<String>,
    pub delivered_seq: Seq,
    pub notify: Option<NotifyLevel>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::conversation::Entity",
        from = "Column::ConversationKey",
        to = "super::conversation::Column::ConversationKey"
    )]
    Conversation,
}

impl Related<super::conversation::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Conversation.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}
