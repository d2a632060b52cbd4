//! Computes the search terms and username skeletons of the users from before an upgrade.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{accounts::skeletons, names::index_name};
use crate::{
    cluster::{FOLDING_AND_THUMBNAILS, FeatureGate, ResumableTask, Schedule, TaskLease},
    model::{Result, UserKey},
    platform::{Database, StateKey, Txn, fault_point},
    schema::{account, user},
    text::username_keys,
};

const PAUSE: Duration = Duration::from_secs(1);
const USERS_PER_STEP: u64 = 64;

pub struct NameUpgrade {
    pub database: Database,
    pub features: Arc<FeatureGate>,
}

impl NameUpgrade {
    pub const SCHEDULE: Schedule =
        Schedule { poll: PAUSE, lease_time: Duration::from_secs(10), longest_retry: Duration::from_secs(10) };
}

#[async_trait]
impl ResumableTask for NameUpgrade {
    const NAME: &str = "name upgrade";
    type Work = ();

    /// Waits until the last older replica has gone, since that one changes names without their terms.
    async fn pending(&self) -> Result<Vec<()>> {
        if self.features.level() < FOLDING_AND_THUMBNAILS {
            return Ok(Vec::new());
        }
        Ok(Vec::from_iter(StateKey::StaleNames.get::<i64>(&self.database).await?.map(drop)))
    }

    async fn resume(&self, (): &(), lease: &TaskLease<'_>) -> Result<()> {
        while self.database.transaction(step).await? {
            fault_point!("names.after_step");
            lease.renew().await?;
        }
        Ok(())
    }
}

/// Returns false once every user is done.
async fn step(txn: Txn) -> Result<bool> {
    let Some(after) = StateKey::StaleNames.lock::<i64>(&txn).await? else { return Ok(false) };
    let users = user::Entity::find()
        .select_only()
        .columns([user::Column::UserKey, user::Column::Name])
        .filter(user::Column::UserKey.gt(after))
        .order_by_asc(user::Column::UserKey)
        .limit(USERS_PER_STEP);
    let users: Vec<(UserKey, Option<String>)> = users.lock_exclusive().into_tuple().all(&txn).await?;
    let Some(&(last, _)) = users.last() else {
        StateKey::StaleNames.remove(&txn);
        return Ok(false);
    };
    let accounts = account::Entity::find().filter(account::Column::UserKey.between(after + 1, last.0));
    for account in accounts.all(&txn).await? {
        // The username is stored in lower case. The user's name has it as it was typed, unless they have changed that.
        let name =
            users.iter().find(|(user, _)| *user == account.user_key).and_then(|(_, name)| name.as_ref());
        let typed =
            name.filter(|name| username_keys(name)[0] == account.username).unwrap_or(&account.username);
        let update = account::Entity::update_many().set(skeletons(typed));
        txn.defer(update.filter(account::Column::UserKey.eq(account.user_key)));
    }
    users.iter().for_each(|(user, name)| index_name(&txn, *user, name.as_deref()));
    StateKey::StaleNames.set(&txn, last.0);
    Ok(true)
}
