//! Refresh tokens. Each is `FAMILY.SECRET`, and a login keeps its family for life.
//!
//! Only a holder of one of its tokens knows a family. So with any secret but the latest it shows that a token was used
//! twice, however long ago, and one row is enough.

use super::{Accounts, Login, RefreshToken, sha256};
use crate::{
    identity::{lock_users, restrictions::check_not_banned},
    model::{Error, Result, Timestamp, User, UserKey, random_token},
    platform::{Txn, sql},
};

const PART_LENGTH: usize = 32;

impl Accounts {
    /// `owner` is what [`Accounts::owner`] found.
    pub async fn refresh(&self, owner: Option<User>, given: RefreshToken) -> Result<Login> {
        let (family, secret) = parts(&given);
        let user = &owner.ok_or_else(unknown)?;
        // The inner result is for a refusal that must still commit.
        let refresh = |txn: Txn| async move {
            lock_users(&txn, [user.key]).await?;
            let lock = txn.dialect().for_update();
            let login = sql!("SELECT latest, expires_at FROM logins WHERE family = ? {lock}", sha256(family));
            match txn.tuple::<(Vec<u8>, Timestamp)>(login).await?.ok_or_else(unknown)? {
                (_, expires_at) if expires_at <= Timestamp::now() => Err(Error::TokenExpired),
                (latest, _) if latest == sha256(secret) => {
                    self.issue(&txn, user.clone(), family).await.map(Ok)
                }
                _ => end_login(&txn, family).await.map(|()| Err(Error::TokenRevoked)),
            }
        };
        self.identity.database.transaction(refresh).await?
    }

    /// Safe to repeat. The last access token lasts until it expires.
    pub async fn log_out(&self, given: RefreshToken) -> Result<()> {
        let (family, _) = parts(&given);
        self.identity.database.transaction(|txn: Txn| async move { end_login(&txn, family).await }).await
    }

    /// Ask this first. It is a read, so a stranger's request takes no turn among the writes.
    pub async fn owner(&self, given: &RefreshToken) -> Result<Option<User>> {
        self.check_enabled()?;
        let (family, _) = parts(given);
        let owner = sql!(
            "SELECT l.user_key, u.user_id FROM logins l JOIN users u ON u.user_key = l.user_key WHERE l.family = ?",
            sha256(family)
        );
        Ok(self.identity.database.tuple(owner).await?.map(|(key, id)| User { key, id }))
    }

    /// A user has as many logins as devices, and the one longest unused makes room.
    pub(super) async fn begin_login(&self, txn: &Txn, user: User) -> Result<Login> {
        lock_users(txn, [user.key]).await?;
        let others = sql!("SELECT family FROM logins WHERE user_key = ? ORDER BY expires_at DESC", user.key);
        let others = txn.tuples::<(Vec<u8>,)>(others).await?.into_iter();
        let excess =
            others.skip(self.identity.settings.limits.user_devices.get() - 1).map(|(family,)| family);
        txn.execute(sql!("DELETE FROM logins WHERE family IN (..)").among(excess)).await?;
        self.issue(txn, user, &random_token(PART_LENGTH)).await
    }

    /// The user must be locked, so that a revocation comes either before this or after its token's `iat`.
    async fn issue(&self, txn: &Txn, user: User, family: &str) -> Result<Login> {
        let ban = sql!("SELECT banned_until FROM users WHERE user_key = ?", user.key);
        check_not_banned(txn.tuple::<Option<Timestamp>>(ban).await?.flatten())?;
        let (settings, secret) = (&self.identity.settings.accounts, random_token(PART_LENGTH));
        let lapses_at = Timestamp::now().plus(settings.refresh_seconds.get());
        let row = [sha256(family).into(), sha256(&secret).into(), user.key.into(), lapses_at.into()];
        let rotate = txn.dialect().on_conflict("latest = new(latest), expires_at = new(expires_at)");
        txn.insert("logins (family, latest, user_key, expires_at)", [row], &rotate);
        let issued = self.identity.keys.issue(&user.id, None, Some(settings.token_seconds.get() as u64))?;
        let refresh_token = format!("{family}.{secret}");
        Ok(Login { user: user.id, token: issued.token, expires_at: issued.expires_at, refresh_token })
    }
}

fn parts(given: &RefreshToken) -> (&str, &str) {
    given.refresh_token.split_once('.').unwrap_or_default()
}

fn unknown() -> Error {
    Error::Unauthenticated("the refresh token is not known, or its login has ended".to_owned())
}

async fn end_login(txn: &Txn, family: &str) -> Result<()> {
    txn.execute(sql!("DELETE FROM logins WHERE family = ?", sha256(family))).await.map(drop)
}

pub(in crate::identity) async fn end_logins(txn: &Txn, user: UserKey) -> Result<()> {
    txn.execute(sql!("DELETE FROM logins WHERE user_key = ?", user)).await.map(drop)
}
