//! Applies bans, revocations and erasures on every replica. Each change has a number, and replicas poll for new ones
//! every second.

use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Identity, changes::revoke, directory::UserRow, stamp::TokenStamp};
use crate::{
    actions::KeyUse,
    model::{ActionKind, Caller, Error, Reason, Result, Tenant, Timestamp, User, UserId},
    platform::{StateKey, Txn, every},
    schema::user,
};

const PAUSE: Duration = Duration::from_secs(1);
/// How far an issuer's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_millis(250);
const USERS_PER_READ: usize = 10_000;

impl Identity {
    /// Waits until the user's token is no longer accepted, and returns the reason. This is for long-lived connections,
    /// which may replace `pass` when they renew their token.
    pub async fn until_refused(&self, user: &User, pass: &Mutex<TokenStamp>) -> Error {
        let mut changes = self.directory.subscribe(user.key);
        let current = || pass.lock().clone();
        loop {
            // Boxed, so that the database read does not enlarge the future of an idle connection.
            match Box::pin(self.refusal(user, current())).await {
                Ok(Some(refusal)) => return refusal,
                Ok(None) => {}
                Err(_) => {
                    Box::pin(sleep(PAUSE)).await;
                    continue;
                }
            }
            changes.changed().await.expect("the sender is borrowed");
        }
    }

    /// Revokes all of the user's existing tokens. Tokens that are signed after this returns are valid.
    pub async fn revoke(&self, caller: &Caller, key_use: Option<&KeyUse>, id: UserId) -> Result<()> {
        if caller.user().is_some_and(|user| user.id != id) {
            return Err(Error::Forbidden(Reason::Role, "you can revoke only your own tokens"));
        }
        // A user whom we have never seen may still hold a token, so create their row to record the revocation.
        let user = match self.find_any([&id]).await?.remove(&id) {
            Some(known) => known.key,
            None => self.ensure_one(id.clone(), None, &Tenant::default()).await?.key,
        };
        let id = &id;
        let revoke = |txn: Txn| async move {
            key_use.inspect(|key_use| key_use.action(ActionKind::Revoke).on_user(id).write(&txn));
            revoke(&txn, user, None).await
        };
        self.database.transaction(revoke).await?;
        self.await_revocation().await
    }

    /// Applies a committed revocation on this replica, and waits for the next second. Most issuers round `iat` down, so
    /// a new token signed within the same second would count as revoked.
    pub(super) async fn await_revocation(&self) -> Result<()> {
        let next_second =
            sleep(CLOCK_SKEW + Duration::from_millis(1000 - Timestamp::now().millis() as u64 % 1000));
        self.refresh_restrictions().await?;
        next_second.await;
        Ok(())
    }

    pub async fn run_restrictions(&self, stop: &CancellationToken) {
        every(PAUSE, "bans and revocations", stop, || self.refresh_restrictions()).await;
    }

    /// Applies new changes to the directory. Call this once before serving requests.
    pub async fn refresh_restrictions(&self) -> Result<()> {
        loop {
            let Some(known) = self.directory.change() else {
                self.directory.start_at(StateKey::Restrictions.get(&self.database).await?.unwrap_or(0));
                continue;
            };
            let changed = user::Entity::find()
                .filter(user::Column::RestrictedIn.gt(known))
                .order_by_asc(user::Column::RestrictedIn)
                .limit(USERS_PER_READ as u64);
            let changed: Vec<UserRow> = changed.into_partial_model().all(&self.database).await?;
            let is_all = changed.len() < USERS_PER_READ;
            self.directory.apply(changed);
            if is_all {
                return Ok(());
            }
        }
    }
}
