//! Commits entries that are not part of another transaction, lists the log, and deletes its old entries.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Value};
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::sleep};
use utoipa::{IntoParams, ToSchema};

use super::entry::{NewAction, write_all};
use crate::{
    model::{
        ActionKind, ConversationId, Cursor, Error, Limit, Page, Result, Timestamp, UserId, even_if_empty,
    },
    platform::{Database, Sql, Txn},
    schema::action,
};

const WAITING_MAX: usize = 4096;
const ENTRIES_PER_DELETE: u64 = 256;
/// The pause between deletions, which gives sends a turn at the database.
const DELETE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ActionQuery {
    /// The name of an API key.
    #[serde(default, deserialize_with = "even_if_empty")]
    pub key: Option<String>,
    /// The user who was acted on, or acted as.
    #[serde(default, deserialize_with = "even_if_empty")]
    pub user: Option<UserId>,
    pub cursor: Option<Cursor>,
    #[serde(default)]
    pub limit: Limit,
}

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Action {
    #[serde(skip)]
    action_key: i64,
    at: Timestamp,
    /// The name of the API key.
    key: String,
    action: ActionKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation_id: Option<ConversationId>,
    /// Of a request that ran as a user, as in `POST /v1/conversations/{c}/messages`.
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    trace_id: String,
}

type Waiting = Vec<(NewAction, oneshot::Sender<Result<()>>)>;

pub struct ActionLog {
    database: Database,
    /// `None` while no task is committing.
    waiting: Mutex<Option<Waiting>>,
}

impl ActionLog {
    pub fn new(database: Database) -> Self {
        Self { database, waiting: Mutex::default() }
    }

    /// Returns once the entry is committed. Entries that come during a commit share the next one, since every request
    /// that runs as a user has an entry.
    pub async fn commit(self: &Arc<Self>, action: NewAction) -> Result<()> {
        let (reply, committed) = oneshot::channel();
        match &mut *self.waiting.lock() {
            Some(waiting) if waiting.len() >= WAITING_MAX => {
                return Err(Error::Unavailable("too many entries are waiting for the action log"));
            }
            Some(waiting) => waiting.push((action, reply)),
            idle @ None => {
                *idle = Some(vec![(action, reply)]);
                tokio::spawn(self.clone().commit_waiting());
            }
        }
        committed.await.map_err(Error::fault)?
    }

    async fn commit_waiting(self: Arc<Self>) {
        while let Some(batch) = self.take_waiting() {
            let (actions, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let actions = &actions;
            let write = |txn: Txn| async move {
                write_all(&txn, actions.clone());
                Ok(())
            };
            let outcome = self.database.transaction(write).await;
            replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }

    /// Returns `None` if nothing is waiting, after which the next entry starts a new task.
    fn take_waiting(&self) -> Option<Waiting> {
        let mut waiting = self.waiting.lock();
        let batch = waiting.take().filter(|batch| !batch.is_empty())?;
        *waiting = Some(Vec::new());
        Some(batch)
    }

    /// Returns a page of entries, newest first.
    pub async fn list(&self, ActionQuery { key, user, cursor, limit }: ActionQuery) -> Result<Page<Action>> {
        let dialect = self.database.dialect();
        let index = match (&user, &key) {
            (Some(_), _) => dialect.by_index("actions_by_user"),
            (None, Some(_)) => dialect.by_index("actions_by_key"),
            (None, None) => String::new(),
        };
        let mut conditions = "action_key < ?".to_owned();
        let mut values = vec![Cursor::position(cursor.as_ref())?.unwrap_or(i64::MAX).into()];
        for (column, value) in [("key_name", key.map(Value::from)), ("user_id", user.map(Value::from))] {
            if let Some(value) = value {
                conditions += &format!(" AND {column} = ?");
                values.push(value);
            }
        }
        values.push(limit.probe().into());
        let query = format!(
            "SELECT action_key, created_at AS at, key_name AS `key`, kind AS action, user_id AS user, conversation_id, \
             route, trace_id FROM actions {index} WHERE {conditions} ORDER BY action_key DESC LIMIT ?"
        );
        let actions = self.database.rows(Sql::new(query, values)).await?;
        Ok(Page::from_probe(actions, limit, |action: &Action| action.action_key))
    }

    /// Deletes the entries that are older than `kept`. Keys rise with time, so this needs no index on time.
    pub async fn delete_old(&self, kept: Duration) -> Result<()> {
        let cutoff = Timestamp::now().minus(kept);
        loop {
            let oldest = action::Entity::find()
                .select_only()
                .columns([action::Column::ActionKey, action::Column::CreatedAt])
                .order_by_asc(action::Column::ActionKey)
                .limit(ENTRIES_PER_DELETE);
            let oldest: Vec<(i64, Timestamp)> = oldest.into_tuple().all(&self.database).await?;
            let Some(&(last, _)) = oldest.iter().take_while(|(_, at)| *at < cutoff).last() else {
                return Ok(());
            };
            let delete = |txn: Txn| async move {
                Ok(action::Entity::delete_many()
                    .filter(action::Column::ActionKey.lte(last))
                    .exec(&txn)
                    .await?)
            };
            self.database.transaction(delete).await?;
            sleep(DELETE_PAUSE).await;
        }
    }
}
