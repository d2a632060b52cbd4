//! Who is banned. Each replica holds the whole list, so that a request costs no read, and looks for a new one
//! every second.

use std::{collections::HashMap, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Identity;
use crate::{
    model::{Error, Reason, Result, Timestamp, UserKey},
    platform::{Txn, every, sql},
};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Bans {
    /// Raised in `server_state` by each change.
    version: i64,
    until: HashMap<UserKey, Timestamp>,
}

impl Bans {
    pub fn check(&self, user: UserKey) -> Result<()> {
        if self.until.get(&user).is_some_and(|until| *until > Timestamp::now()) {
            return Err(Error::Forbidden(Reason::Banned, "you are banned"));
        }
        Ok(())
    }
}

impl Identity {
    /// For a connection that outlasts its sign-in.
    pub fn watch_bans(&self) -> watch::Receiver<Bans> {
        self.bans.subscribe()
    }

    pub async fn run_bans(&self, stop: &CancellationToken) {
        every(PAUSE, "bans", stop, || self.refresh_bans()).await;
    }

    /// Call before serving.
    pub async fn refresh_bans(&self) -> Result<()> {
        let version = sql!("SELECT CAST(value AS SIGNED) FROM server_state WHERE name = 'bans'");
        let version: i64 = self.database.tuple(version).await?.unwrap_or(0);
        if version > self.bans.borrow().version {
            // Read second, so the list is at least as new as its version.
            let banned =
                sql!("SELECT user_key, banned_until FROM users WHERE banned_until > ?", Timestamp::now());
            let until = self.database.tuples(banned).await?.into_iter().collect();
            self.bans.send_if_modified(|bans| {
                (version > bans.version).then(|| *bans = Bans { version, until }).is_some()
            });
        }
        Ok(())
    }
}

pub(super) async fn store(txn: &Txn, user: UserKey, until: Option<Timestamp>) -> Result<()> {
    txn.execute(sql!("UPDATE users SET banned_until = ? WHERE user_key = ?", until, user)).await?;
    let raise = txn.dialect().on_conflict("value = CAST(value AS SIGNED) + 1");
    txn.execute(sql!("INSERT INTO server_state (name, value) VALUES ('bans', '1') {raise}")).await.map(drop)
}
