//! Checks each dependency, for the status, the diagnostics and the gauges. A dependency passes only if it can do the
//! work that Tidings needs of it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use futures_util::future::OptionFuture;

use crate::{
    files::FileStore,
    identity::Identity,
    model::{Error, Provider, Result, StoreFailure, Timestamp},
    notifications::Providers,
    outbox::{Queues, RabbitBus},
    platform::{Database, Redis, StateKey, Txn, check_free_space},
    push::{DeliveryHealth, Mailboxes},
    search::OptionalIndex,
};

/// The services that this replica uses.
#[derive(Clone)]
pub struct ServiceProbes {
    pub database: Database,
    /// Set if the database is SQLite.
    pub data_dir: Option<PathBuf>,
    pub redis: Option<Redis>,
    pub rabbit: Option<Arc<RabbitBus>>,
    pub index: OptionalIndex,
    pub files: Arc<FileStore>,
    pub identity: Arc<Identity>,
    pub providers: Arc<Providers>,
}

/// The result of each check. It is `None` for a service that this replica is not set up to use.
pub struct Checks {
    pub database: Result<()>,
    pub redis: Option<Result<()>>,
    pub rabbitmq: Option<Result<Queues>>,
    pub opensearch: Option<Result<()>>,
    pub files: Result<()>,
    pub jwks: Option<Result<()>>,
    pub providers: BTreeMap<Provider, Result<()>>,
}

impl ServiceProbes {
    /// Resolves once Redis and RabbitMQ have each had a first attempt to connect. Until then, a check would fail.
    pub async fn tried(&self) {
        tokio::join!(
            OptionFuture::from(self.redis.as_ref().map(Redis::tried)),
            OptionFuture::from(self.rabbit.as_ref().map(|rabbit| rabbit.tried())),
        );
    }

    pub async fn check_all(&self) -> Checks {
        let (database, redis, rabbitmq, opensearch, files) = tokio::join!(
            self.check_database(),
            OptionFuture::from(self.redis.as_ref().map(Redis::check)),
            OptionFuture::from(self.rabbit.as_ref().map(|rabbit| rabbit.queues())),
            self.index.check(),
            self.files.check(),
        );
        Checks {
            database,
            redis,
            rabbitmq,
            opensearch,
            files,
            jwks: self.identity.provider_health(),
            providers: self.providers.check_all(),
        }
    }

    pub async fn check_database(&self) -> Result<()> {
        if let Some(folder) = &self.data_dir {
            check_free_space(folder).await.map_err(|error| Error::store(StoreFailure::Disk, error))?;
        }
        self.database.ping().await?;
        // A replica renews its lease every few seconds, so the last write is recent. It is repeated only if it failed.
        if self.database.write_health.last_failed() {
            let write = |txn: Txn| async move {
                StateKey::WriteProbe.set(&txn, Timestamp::now().millis());
                Ok(())
            };
            let written = self.database.transaction(write).await;
            self.database.write_health.check_disk().and(written)?;
        }
        self.database.write_health.check_disk()
    }
}

impl Checks {
    /// The name of each dependency that is in use, and its error if it has one.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, Option<&Error>)> {
        fn error<T>(check: Option<&Result<T>>) -> Option<Option<&Error>> {
            check.map(|result| result.as_ref().err())
        }
        let all = [
            ("database", error(Some(&self.database))),
            ("redis", error(self.redis.as_ref())),
            ("rabbitmq", error(self.rabbitmq.as_ref())),
            ("opensearch", error(self.opensearch.as_ref())),
            ("files", error(Some(&self.files))),
            ("jwks", error(self.jwks.as_ref())),
        ];
        let providers =
            self.providers.iter().map(|(provider, check)| (provider.name(), check.as_ref().err()));
        all.into_iter().filter_map(|(name, error)| Some((name, error?))).chain(providers)
    }
}

/// This replica's sessions.
#[derive(Clone)]
pub struct SessionProbes {
    pub mailboxes: Arc<Mailboxes>,
    pub health: Arc<DeliveryHealth>,
}
