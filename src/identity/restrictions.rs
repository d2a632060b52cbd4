//! Bans, revocations and erasures. Each replica holds them all, so that a request costs no read, and looks for
//! changes every second.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sea_orm::{FromQueryResult, Value};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Identity, accounts::end_logins};
use crate::{
    model::{Caller, Error, Reason, Result, Timestamp, UserId, UserKey},
    platform::{Sql, Txn, every, sql},
};

const PAUSE: Duration = Duration::from_secs(1);
/// How far an issuer's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_millis(250);
const USERS_PER_READ: usize = 10_000;

/// What restrictions ask about a token.
#[derive(Clone, Copy)]
pub struct Pass {
    pub(super) user: UserKey,
    pub(super) issued_at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Restrictions {
    /// The last change that is known. `server_state` counts them.
    change: i64,
    by_user: HashMap<UserKey, Restriction>,
}

#[derive(FromQueryResult)]
pub(super) struct Restriction {
    banned_until: Option<Timestamp>,
    tokens_revoked_at: Option<Timestamp>,
    pub being_erased: bool,
    pub erased: bool,
}

impl Restrictions {
    pub fn check(&self, Pass { user, issued_at }: Pass) -> Result<()> {
        let Some(restriction) = self.of(user) else { return Ok(()) };
        if restriction.being_erased || restriction.tokens_revoked_at.is_some_and(|at| issued_at <= Some(at)) {
            return Err(Error::TokenRevoked);
        }
        self.check_not_banned(user)
    }

    pub(super) fn check_not_banned(&self, user: UserKey) -> Result<()> {
        if self.of(user).is_some_and(|restriction| restriction.banned_until > Some(Timestamp::now())) {
            return Err(Error::Forbidden(Reason::Banned, "you are banned"));
        }
        Ok(())
    }

    pub(super) fn of(&self, user: UserKey) -> Option<&Restriction> {
        self.by_user.get(&user)
    }
}

impl Identity {
    /// For a connection that outlasts its sign-in, and may replace its pass meanwhile.
    pub async fn until_refused(&self, pass: &Mutex<Pass>) -> Error {
        let mut restrictions = self.restrictions.subscribe();
        loop {
            if let Err(refusal) = restrictions.borrow_and_update().check(*pass.lock()) {
                return refusal;
            }
            restrictions.changed().await.expect("the sender is borrowed");
        }
    }

    /// Voids every token of the user so far, and none that is signed after it returns.
    pub async fn revoke(&self, caller: &Caller, id: UserId) -> Result<()> {
        if caller.user().is_some_and(|user| user.id != id) {
            return Err(Error::Forbidden(Reason::Role, "you can revoke only your own tokens"));
        }
        // One who has not been seen yet may hold a token all the same.
        let user = match self.find_any([&id]).await?.remove(&id) {
            Some(user) => user,
            None => self.ensure_one(id, None).await?.key,
        };
        self.database.transaction(|txn: Txn| async move { revoke(&txn, user).await }).await?;
        self.settle_revocation().await
    }

    /// Call after the commit. Most issuers round `iat` down, so it waits for the next second.
    pub(super) async fn settle_revocation(&self) -> Result<()> {
        let next_second =
            sleep(CLOCK_SKEW + Duration::from_millis(1000 - Timestamp::now().millis() as u64 % 1000));
        self.refresh_restrictions().await?;
        next_second.await;
        Ok(())
    }

    pub async fn run_restrictions(&self, stop: &CancellationToken) {
        every(PAUSE, "bans and revocations", stop, || self.refresh_restrictions()).await;
    }

    /// Call before serving.
    pub async fn refresh_restrictions(&self) -> Result<()> {
        #[derive(FromQueryResult)]
        struct Row {
            user_key: UserKey,
            restricted_in: i64,
            #[sea_orm(nested)]
            restriction: Restriction,
        }
        loop {
            let known = self.restrictions.borrow().change;
            let changed = sql!(
                "SELECT user_key, restricted_in, banned_until, tokens_revoked_at, \
                 erasure_begun_at IS NOT NULL AS being_erased, erased_at IS NOT NULL AS erased \
                 FROM users WHERE restricted_in > ? ORDER BY restricted_in LIMIT {USERS_PER_READ}",
                known
            );
            let rows: Vec<Row> = self.database.rows(changed).await?;
            let is_all = rows.len() < USERS_PER_READ;
            self.restrictions.send_if_modified(|all| {
                // Another refresh may have come further meanwhile.
                let before = all.change;
                for row in rows.into_iter().filter(|row| row.restricted_in > before) {
                    all.by_user.insert(row.user_key, row.restriction);
                    all.change = row.restricted_in;
                }
                all.change > before
            });
            if is_all {
                return Ok(());
            }
        }
    }
}

pub(super) async fn revoke(txn: &Txn, user: UserKey) -> Result<()> {
    // Before the clock is read, so that no refresh can sign a later token and yet commit first.
    lock_row(txn, user).await?;
    // A replica whose clock is behind must not move it back.
    let greatest = txn.dialect().pick("MAX", "GREATEST");
    let raise = format!("tokens_revoked_at = {greatest}(COALESCE(tokens_revoked_at, 0), ?)");
    restrict(txn, user, &raise, [Timestamp::now().into()]).await?;
    end_logins(txn, user).await
}

/// Changes a user's row so that every replica learns of it. The counter's lock makes changes commit in their order.
pub(super) async fn restrict<const N: usize>(
    txn: &Txn,
    user: UserKey,
    assignments: &str,
    values: [Value; N],
) -> Result<()> {
    lock_row(txn, user).await?;
    let raise = txn.dialect().on_conflict("value = CAST(value AS SIGNED) + 1");
    txn.execute(sql!("INSERT INTO server_state (name, value) VALUES ('restrictions', '1') {raise}")).await?;
    let change = "SELECT CAST(value AS SIGNED) FROM server_state WHERE name = 'restrictions'";
    let update = format!("UPDATE users SET {assignments}, restricted_in = ({change}) WHERE user_key = ?");
    txn.execute(Sql::new(update, values.into_iter().chain([user.into()]).collect())).await.map(drop)
}

async fn lock_row(txn: &Txn, user: UserKey) -> Result<()> {
    let lock = txn.dialect().for_update();
    txn.tuple::<UserKey>(sql!("SELECT user_key FROM users WHERE user_key = ? {lock}", user)).await.map(drop)
}
