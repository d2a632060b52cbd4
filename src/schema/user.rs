//! A user. An erased user keeps a minimal row, so that events can still name their sender and old tokens stay revoked.

use sea_orm::entity::prelude::*;

use crate::model::{LoginId, Metadata, Tenant, Timestamp, UserId, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "users")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = true)]
    pub user_key: UserKey,
    pub user_id: UserId,
    pub name: Option<String>,
    pub name_folded: Option<String>,
    pub avatar_url: Option<String>,
    pub metadata: Option<Metadata>,
    pub banned_until: Option<Timestamp>,
    pub tokens_revoked_at: Option<Timestamp>,
    pub erasure_begun_at: Option<Timestamp>,
    pub erased_at: Option<Timestamp>,
    pub restricted_in: Option<i64>,
    pub created_at: Timestamp,
    pub tenant: Tenant,
    pub kept_login: Option<LoginId>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
