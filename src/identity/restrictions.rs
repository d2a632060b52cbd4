//! Bans, revocations and erasures. Each change has a number, and every replica looks for new ones every second.

use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::{FromQueryResult, Value};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Identity,
    accounts::end_logins,
    directory::{COLUMNS, Known, Listed},
};
use crate::{
    model::{Caller, Error, Reason, Result, Timestamp, User, UserId, UserKey},
    platform::{Sql, Txn, every, sql},
};

const PAUSE: Duration = Duration::from_secs(1);
/// How far an issuer's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_millis(250);
const USERS_PER_READ: usize = 10_000;
/// Reads the number of the last change.
const LAST_CHANGE: &str = "SELECT CAST(value AS SIGNED) FROM server_state WHERE name = 'restrictions'";

/// What restrictions ask about a token.
#[derive(Clone, Copy)]
pub struct Pass {
    pub(super) issued_at: Option<Timestamp>,
}

impl Known {
    pub(super) fn check(&self, Pass { issued_at }: Pass) -> Result<()> {
        if self.being_erased || self.tokens_revoked_at.is_some_and(|at| issued_at <= Some(at)) {
            return Err(Error::TokenRevoked);
        }
        check_not_banned(self.banned_until)
    }
}

pub(super) fn check_not_banned(until: Option<Timestamp>) -> Result<()> {
    if until > Some(Timestamp::now()) {
        return Err(Error::Forbidden(Reason::Banned, "you are banned"));
    }
    Ok(())
}

impl Identity {
    /// For a connection that outlasts its sign-in, and may replace its pass meanwhile.
    pub async fn until_refused(&self, user: &User, pass: &Mutex<Pass>) -> Error {
        let mut changes = self.directory.subscribe(user.key);
        loop {
            // Boxed, so that an idle connection does not hold the room for a read.
            match Box::pin(self.find_any([&user.id])).await.map(|mut found| found.remove(&user.id)) {
                Ok(known) => {
                    if let Some(refusal) = known.and_then(|known| known.check(*pass.lock()).err()) {
                        return refusal;
                    }
                }
                Err(_) => {
                    Box::pin(sleep(PAUSE)).await;
                    continue;
                }
            }
            changes.changed().await.expect("the sender is borrowed");
        }
    }

    /// Voids every token of the user so far, and none that is signed after it returns.
    pub async fn revoke(&self, caller: &Caller, id: UserId) -> Result<()> {
        if caller.user().is_some_and(|user| user.id != id) {
            return Err(Error::Forbidden(Reason::Role, "you can revoke only your own tokens"));
        }
        // One who has not been seen yet may hold a token all the same.
        let user = match self.find_any([&id]).await?.remove(&id) {
            Some(known) => known.key,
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
            restricted_in: i64,
            #[sea_orm(nested)]
            user: Listed,
        }
        loop {
            let Some(known) = self.directory.change() else {
                self.directory.start_at(self.database.tuple(sql!("{LAST_CHANGE}")).await?.unwrap_or(0));
                continue;
            };
            let changed = sql!(
                "SELECT {COLUMNS}, restricted_in FROM users WHERE restricted_in > ? ORDER BY restricted_in LIMIT {USERS_PER_READ}",
                known
            );
            let rows: Vec<Row> = self.database.rows(changed).await?;
            let is_all = rows.len() < USERS_PER_READ;
            self.directory.apply(rows.into_iter().map(|row| (row.restricted_in, row.user)));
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
    let update =
        format!("UPDATE users SET {assignments}, restricted_in = ({LAST_CHANGE}) WHERE user_key = ?");
    txn.execute(Sql::new(update, values.into_iter().chain([user.into()]).collect())).await.map(drop)
}

async fn lock_row(txn: &Txn, user: UserKey) -> Result<()> {
    let lock = txn.dialect().for_update();
    txn.tuple::<UserKey>(sql!("SELECT user_key FROM users WHERE user_key = ? {lock}", user)).await.map(drop)
}
