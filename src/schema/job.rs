//! An outbox job.

use sea_orm::entity::prelude::*;

use crate::model::{CommitId, JobId, JobState, ReplicaId, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "outbox")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub job_id: JobId,
    pub commit_id: CommitId,
    pub destination: String,
    pub state: JobState,
    pub events: Vec<u8>,
    pub messages: i64,
    pub attempts: i64,
    #[sea_orm(column_name = "strikes")]
    pub failures: i64,
    pub takeovers: i64,
    pub lease_owner: Option<ReplicaId>,
    pub due_at: Timestamp,
    pub last_error: Option<String>,
    pub traceparent: Option<String>,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
