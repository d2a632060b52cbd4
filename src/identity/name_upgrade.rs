//! Computes the search terms and username skeletons of the users from before an upgrade.

use async_trait::async_trait;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{accounts::skeletons, names::index_name};
use crate::{
    cluster::{Backfill, FOLDING_AND_THUMBNAILS},
    model::{Result, UserKey},
    platform::{StateKey, Txn},
    schema::{account, user},
    text::username_keys,
};

const USERS_PER_STEP: u64 = 64;

pub struct NameUpgrade;

#[async_trait]
impl Backfill for NameUpgrade {
    const NAME: &str = "name upgrade";
    const LEVEL: i64 = FOLDING_AND_THUMBNAILS;
    const PROGRESS: StateKey = StateKey::StaleNames;

    async fn fill(txn: &Txn, after: i64) -> Result<Option<i64>> {
        let users = user::Entity::find()
            .select_only()
            .columns([user::Column::UserKey, user::Column::Name])
            .filter(user::Column::UserKey.gt(after))
            .order_by_asc(user::Column::UserKey)
            .limit(USERS_PER_STEP);
        let users: Vec<(UserKey, Option<String>)> = users.lock_exclusive().into_tuple().all(txn).await?;
        let Some(&(last, _)) = users.last() else { return Ok(None) };
        let accounts = account::Entity::find().filter(account::Column::UserKey.between(after + 1, last.0));
        for account in accounts.all(txn).await? {
            // The username is stored in lower case. The user's name has it as it was typed, unless they have changed that.
            let name =
                users.iter().find(|(user, _)| *user == account.user_key).and_then(|(_, name)| name.as_ref());
            let typed =
                name.filter(|name| username_keys(name)[0] == account.username).unwrap_or(&account.username);
            let update = account::Entity::update_many().set(skeletons(typed));
            txn.defer(update.filter(account::Column::UserKey.eq(account.user_key)));
        }
        users.iter().for_each(|(user, name)| index_name(txn, *user, name.as_deref()));
        Ok(Some(last.0))
    }
}
