//! A test's own database, which outlives the servers that it starts on it.

use std::{path::PathBuf, sync::Arc};

use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, Statement,
    TransactionTrait,
};
use tempfile::TempDir;
use url::Url;

use super::{Profile, Proxy, service_url, snapshot};

pub struct Store {
    pub folder: TempDir,
    /// Servers reach MySQL through the proxy; the test itself goes directly.
    mysql: Option<(Url, Proxy)>,
}

/// The database takes no writes until this is dropped.
pub struct Outage<'a> {
    proxy: Option<&'a Proxy>,
    _lock: Option<DatabaseTransaction>,
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.proxy.inspect(|proxy| proxy.restore());
    }
}

impl Store {
    /// Of the profile that the suite is running on.
    pub async fn new() -> Arc<Self> {
        if Profile::current() >= Profile::MySql { Self::mysql().await } else { Self::sqlite() }
    }

    pub fn sqlite() -> Arc<Self> {
        snapshot::begin();
        Arc::new(Self { folder: TempDir::new().unwrap(), mysql: None })
    }

    pub async fn mysql() -> Arc<Self> {
        Self::mysql_at(&service_url("MYSQL_URL")).await
    }

    pub async fn mysql_at(url: &str) -> Arc<Self> {
        snapshot::begin();
        let (mut url, name) = (Url::parse(url).unwrap(), format!("suite_{:x}", rand::random::<u64>()));
        // The least helpful default: no emoji, and blind to case, accents and trailing spaces.
        let create = format!("CREATE DATABASE {name} CHARACTER SET latin1 COLLATE latin1_swedish_ci");
        connect(url.as_str()).await.execute_unprepared(&create).await.unwrap();
        url.set_path(&name);
        let proxy = Proxy::to(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(3306))).await;
        Arc::new(Self { folder: TempDir::new().unwrap(), mysql: Some((url, proxy)) })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// `None` on SQLite.
    pub fn database_url(&self) -> Option<String> {
        let (mut url, proxy) = self.mysql.as_ref().map(|(url, proxy)| (url.clone(), proxy))?;
        url.set_ip_host(proxy.address.ip()).and(url.set_port(Some(proxy.address.port()))).unwrap();
        Some(url.into())
    }

    pub fn pick<T>(&self, sqlite: T, mysql: T) -> T {
        if self.mysql.is_some() { mysql } else { sqlite }
    }

    pub async fn execute(&self, sql: &str) {
        let connection = self.connect().await;
        connection.execute_unprepared(sql).await.unwrap();
        connection.close().await.unwrap();
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let connection = self.connect().await;
        let row =
            connection.query_one_raw(Statement::from_string(connection.get_database_backend(), sql)).await;
        connection.close().await.unwrap();
        row.unwrap().unwrap().try_get_by_index(0).unwrap()
    }

    /// Runs a write and keeps its locks until the transaction is dropped.
    pub async fn hold(&self, sql: &str) -> DatabaseTransaction {
        let transaction = self.connect().await.begin().await.unwrap();
        transaction.execute_unprepared(sql).await.unwrap();
        transaction
    }

    /// MySQL stops answering. SQLite is held by another writer.
    pub async fn hang(&self) -> Outage<'_> {
        self.fail(Proxy::freeze).await
    }

    /// MySQL's connections break. SQLite, which cannot go away, is held by another writer.
    pub async fn cut(&self) -> Outage<'_> {
        self.fail(Proxy::cut).await
    }

    /// MySQL runs what it is sent, and its answers are lost.
    pub async fn deafen(&self) -> Outage<'_> {
        self.fail(Proxy::deafen).await
    }

    async fn fail(&self, how: fn(&Proxy)) -> Outage<'_> {
        match &self.mysql {
            Some((_, proxy)) => {
                how(proxy);
                Outage { proxy: Some(proxy), _lock: None }
            }
            None => {
                Outage { proxy: None, _lock: Some(self.hold("UPDATE server_state SET value = value").await) }
            }
        }
    }

    /// The journal's invariants, checked in SQL: no gaps, and no event without its timeline rows and its job.
    pub async fn assert_sound(&self) {
        for broken in [
            "conversation_heads h WHERE h.last_seq <> \
                 (SELECT COUNT(*) FROM events e WHERE e.conversation_key = h.conversation_key AND e.seq <= h.last_seq)",
            "timeline_heads h WHERE h.head <> \
                 (SELECT COUNT(*) FROM timeline t WHERE t.user_key = h.user_key AND t.user_seq <= h.head)",
            "timeline t WHERE t.seq > 0 AND NOT EXISTS \
                 (SELECT 1 FROM events e WHERE e.conversation_key = t.conversation_key AND e.seq = t.seq)",
            "events e WHERE NOT EXISTS (SELECT 1 FROM outbox o WHERE o.commit_id = e.commit_id)",
            "outbox WHERE commit_id NOT IN (SELECT commit_id FROM events UNION SELECT commit_id FROM private_events)",
            "timeline t WHERE t.seq = 0 AND NOT EXISTS \
                 (SELECT 1 FROM private_events p WHERE p.user_key = t.user_key AND p.user_seq = t.user_seq)",
        ] {
            assert_eq!(self.number(&format!("SELECT COUNT(*) FROM {broken}")).await, 0, "{broken}");
        }
    }

    async fn connect(&self) -> DatabaseConnection {
        match &self.mysql {
            Some((url, _)) => connect(url.as_str()).await,
            None => connect(&format!("sqlite://{}", self.data_dir().join("tidings.db").display())).await,
        }
    }
}

async fn connect(url: &str) -> DatabaseConnection {
    let mut options = ConnectOptions::new(url);
    options.max_connections(1).sqlx_logging(false);
    options.map_sqlx_sqlite_opts(|options| options.busy_timeout(super::PATIENCE));
    Database::connect(options).await.unwrap()
}
