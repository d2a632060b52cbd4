//! When and how a user wants to be notified.

use sea_orm::entity::prelude::*;

use crate::model::{NotifyLevel, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "notification_preferences")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    pub level: NotifyLevel,
    pub preview: bool,
    pub paused_until: Option<Timestamp>,
    pub quiet_hours: Option<String>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
