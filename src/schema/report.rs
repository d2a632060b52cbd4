//! A member's report of a message, with a copy of that message.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, ReportId, ReportState, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "reports")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub report_key: ReportId,
    pub conversation_key: ConversationKey,
    pub seq: Seq,
    pub sender_key: UserKey,
    pub author_key: UserKey,
    pub reporter_key: UserKey,
    pub state: ReportState,
    pub created_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    pub file_bytes: i64,
    pub reason: String,
    pub message: String,
    pub files: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
