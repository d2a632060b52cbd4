//! The rules for passwords, and their hashing with Argon2id. Each hash takes 19 MiB and a whole core, so only a few run at once, on blocking
//! threads.

use std::{sync::Arc, thread::available_parallelism, time::Duration};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use sea_orm::EntityTrait;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{
    model::{Error, Result, UserKey},
    platform::Conn,
    schema::account,
    text::nfc,
};

const PERMIT_WAIT: Duration = Duration::from_secs(3);
const AT_ONCE_MAX: usize = 8;
const CHARACTERS_MIN: usize = 8;
const BYTES_MAX: usize = 1024;

pub struct Passwords(Arc<Semaphore>);

impl Default for Passwords {
    /// Uses at most half of the cores, so that a flood of logins leaves the rest for chat.
    fn default() -> Self {
        let cores = available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Semaphore::new((cores / 2).clamp(1, AT_ONCE_MAX))))
    }
}

impl Passwords {
    /// Returns a PHC string, which includes the salt and the cost parameters.
    pub async fn hash(&self, password: &str) -> Result<String> {
        let hash = |password: &[u8]| Argon2::default().hash_password(password).map(|hash| hash.to_string());
        self.with_permit(password, hash).await?.map_err(Error::fault)
    }

    /// Checks a password. Without a hash it does the same work and returns false, so timing does not reveal unknown
    /// users.
    pub async fn verify(&self, password: &str, hash: Option<String>) -> Result<bool> {
        let Some(hash) = hash else { return self.hash(password).await.map(|_| false) };
        let hash = PasswordHash::new(&hash).map_err(Error::fault)?;
        self.with_permit(password, move |password| Argon2::default().verify_password(password, &hash).is_ok())
            .await
    }

    async fn with_permit<T: Send + 'static>(
        &self,
        password: &str,
        work: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T> {
        // Normalise to NFC, because keyboards differ in how they compose accents.
        let password = nfc(password).into_owned();
        let turn = timeout(PERMIT_WAIT, self.0.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Error::Unavailable("too many passwords are being checked"))?;
        let run = move || {
            let _turn = turn;
            work(password.as_bytes())
        };
        spawn_blocking(run).await.map_err(Error::fault)
    }
}

pub fn check_password_size(field: &str, password: &str) -> Result<()> {
    if password.len() > BYTES_MAX {
        return Err(Error::invalid(format!("{field}: must have at most {BYTES_MAX} bytes")));
    }
    Ok(())
}

pub fn check_new_password(password: &str) -> Result<()> {
    if password.chars().count() < CHARACTERS_MIN {
        return Err(Error::invalid(format!("password: must have at least {CHARACTERS_MIN} characters")));
    }
    check_password_size("password", password)
}

/// `None` if the user has no account.
pub async fn password_hash(conn: &Conn, user: UserKey) -> Result<Option<String>> {
    Ok(account::Entity::find_by_id(user).one(conn).await?.map(|account| account.password_hash))
}
