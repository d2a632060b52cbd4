//! The handle through which modules read the database and run transactions, both with time limits.

use std::{fs::File, ops::Deref, path::Path, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use sea_orm::{
    DatabaseConnection, EntityTrait, IdenStatic, Iterable, SqliteTransactionMode, TransactionOptions,
    TransactionTrait,
};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    conn::{Conn, ReadPools, Target, connection_by_deref},
    dialect::Dialect,
    failover::{CommitCounters, CounterUse, Fence, RecentCommits},
    failure::{on_a_live_connection, with_timeout},
    mysql_url,
    open_transaction::OpenTransaction,
    pools::{self, PoolPurpose},
    sql::{ROWS_PER_STATEMENT, sql},
    txn::Txn,
    write_health::WriteHealth,
};
use crate::{
    config::Settings,
    model::{Error, Result, StoreFailure, UserKey},
    platform::data_dir::DataDir,
    schema::server_state,
};

/// Two connections for each of the two batch writers, so that a writer has a spare while the pool resets the connection
/// that it last used.
const SEND_CONNECTIONS: u32 = 4;
/// How long a transaction may wait for a write permit. This is separate from the transaction's own time limit, so that
/// under overload work is refused before it starts instead of timing out half way.
const PERMIT_WAIT: Duration = Duration::from_millis(1500);

/// Cheap to clone. It derefs to a [`Conn`] for reads, and all writes go through [`Database::transaction`].
#[derive(Clone)]
pub struct Database {
    reads: Conn,
    pub(super) writes: DatabaseConnection,
    sends: DatabaseConnection,
    /// One permit for each connection in `writes`. On SQLite, where sends share the only write connection, this also
    /// means that a send waits behind at most one other transaction.
    write_permits: Arc<Semaphore>,
    location: Arc<str>,
    pub(super) fence: Arc<Fence>,
    pub(super) counters: Arc<CommitCounters>,
    /// The result of the monitor's last check for [`Database::durability_risk`].
    pub(super) risk: Arc<Mutex<Option<String>>>,
    pub write_health: Arc<WriteHealth>,
    folder_lock: Option<Arc<File>>,
}

impl Database {
    /// Opens the database without migrating it. MySQL is not contacted until it is first used.
    pub async fn open(settings: &Settings) -> anyhow::Result<Self> {
        let connections = settings.database.connections.nonzero().get();
        match &settings.database_url {
            Some(url) => Self::mysql(url.expose(), connections),
            None => Self::sqlite(&settings.data_dir, connections).await,
        }
    }

    /// Opens the same database with new connections and a new fence, for an in-process restart.
    pub async fn reopen(&self, settings: &Settings) -> anyhow::Result<Self> {
        if self.folder_lock.is_none() {
            return Self::open(settings).await;
        }
        // Only SQLite may open the file from now on. Closing any other descriptor for it would release this process's
        // POSIX locks on it.
        let file = self.writes.get_sqlite_connection_pool().connect_options().get_filename().to_owned();
        let reopened = Self::sqlite_in(&file, settings.database.connections.nonzero().get()).await?;
        Ok(Self { folder_lock: self.folder_lock.clone(), ..reopened })
    }

    fn mysql(url: &str, connections: u32) -> anyhow::Result<Self> {
        let options = mysql_url::parse(url)?;
        let name = options.get_database().unwrap_or_default();
        let fence = Arc::<Fence>::default();
        let pool = |purpose, connections| pools::mysql(options.clone(), purpose, connections, fence.clone());
        let own = pool(PoolPurpose::Reads, connections);
        let for_clients = pool(PoolPurpose::ClientReads, connections);
        Ok(Self {
            location: format!("MySQL at {}:{}/{name}", options.get_host(), options.get_port()).into(),
            reads: Conn::new(
                Dialect::MySql,
                Target::Pools(Arc::new(ReadPools { own, for_clients, fence: fence.clone() })),
            ),
            writes: pool(PoolPurpose::Writes, connections),
            sends: pool(PoolPurpose::Writes, SEND_CONNECTIONS),
            write_permits: Arc::new(Semaphore::new(connections as usize)),
            fence,
            counters: Arc::default(),
            risk: Arc::default(),
            write_health: Arc::default(),
            folder_lock: None,
        })
    }

    async fn sqlite(folder: &Path, connections: u32) -> anyhow::Result<Self> {
        let folder = DataDir::open(folder)?;
        let lock = folder.lock().await?;
        folder.check_not_being_restored()?;
        Ok(Self { folder_lock: Some(Arc::new(lock)), ..Self::sqlite_under_lock(&folder, connections).await? })
    }

    /// Opens the SQLite database for a caller that already holds the folder's lock.
    pub async fn sqlite_under_lock(folder: &DataDir, connections: u32) -> anyhow::Result<Self> {
        Self::sqlite_in(&folder.database_file()?, connections).await
    }

    async fn sqlite_in(file: &Path, connections: u32) -> anyhow::Result<Self> {
        // SQLite allows one writer at a time. A pool of one connection queues writers fairly, whereas SQLite's busy
        // handler would poll.
        let writes = pools::sqlite(file, PoolPurpose::Writes, 1).await?;
        let fence = Arc::<Fence>::default();
        let own = pools::sqlite(file, PoolPurpose::Reads, connections).await?;
        let for_clients = pools::sqlite(file, PoolPurpose::ClientReads, connections).await?;
        Ok(Self {
            location: format!("SQLite in {}", file.display()).into(),
            reads: Conn::new(
                Dialect::Sqlite,
                Target::Pools(Arc::new(ReadPools { own, for_clients, fence: fence.clone() })),
            ),
            sends: writes.clone(),
            writes,
            write_permits: Arc::new(Semaphore::new(1)),
            fence,
            counters: Arc::default(),
            risk: Arc::default(),
            write_health: Arc::default(),
            folder_lock: None,
        })
    }

    /// Where the data is, without credentials.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Whether this process is certain to be the only one that serves this database.
    pub fn is_exclusive(&self) -> bool {
        self.dialect() == Dialect::Sqlite
    }

    /// Whether the monitor has recently verified that the database holds every commit that this replica knows of.
    pub fn is_verified(&self) -> bool {
        self.fence.is_passable()
    }

    pub fn recent_commits(&self) -> RecentCommits {
        self.counters.recent()
    }

    /// Makes this replica notice if the database loses another replica's commits, without waiting for its monitor to
    /// read them.
    pub fn rely_on(&self, commits: RecentCommits) {
        self.counters.learn_recent(commits);
    }

    /// Describes the MySQL setting, if any, under which a crash can lose commits.
    pub fn durability_risk(&self) -> Option<String> {
        self.risk.lock().clone()
    }

    pub(super) fn reads(&self) -> &DatabaseConnection {
        &self.read_pools().own
    }

    fn read_pools(&self) -> &ReadPools {
        self.reads.pools().expect("a database reads from pools")
    }

    /// Returns a handle whose transactions have their own permits and, on MySQL, connections reserved for sends.
    pub fn for_sends(&self) -> Self {
        let write_permits = Arc::new(Semaphore::new(SEND_CONNECTIONS as usize));
        Self { writes: self.sends.clone(), write_permits, ..self.clone() }
    }

    /// Runs `work` in a transaction, and commits only if it returns `Ok`.
    ///
    /// `work` runs again after a deadlock or a duplicate key, so it must have no other side effects. After
    /// [`StoreFailure::Unavailable`] the commit may or may not have happened.
    pub async fn transaction<T, F>(&self, work: impl Fn(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(2)).with_max_times(5);
        let lost_a_race =
            |error: &Error| matches!(error.failure(), Some(StoreFailure::Deadlock | StoreFailure::Duplicate));
        let turn = timeout(PERMIT_WAIT, self.write_permits.acquire()).await;
        let _turn = turn.map_err(|_| Error::Unavailable("too many writes are waiting for the database"))?;
        let outcome =
            with_timeout((|| self.attempt(&work)).retry(backoff.with_jitter()).when(lost_a_race)).await;
        self.write_health.note(&outcome);
        outcome
    }

    async fn attempt<T, F>(&self, work: &impl Fn(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        // Use BEGIN IMMEDIATE, since a deferred SQLite transaction that reads and then writes fails at once on
        // contention.
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..TransactionOptions::default()
        };
        self.fence.pass().await?;
        let transaction = on_a_live_connection(|| self.writes.begin_with_options(options)).await?;
        let tally = CounterUse::new(&self.counters);
        let open = OpenTransaction::new(self.dialect(), transaction, tally);
        let value = work(Txn::new(open.clone())).await.inspect_err(|error| open.abandon(error))?;
        open.commit().await.map(|()| value)
    }

    /// Deletes a user's rows from a table whose primary key starts with `user_key`, a few hundred per transaction.
    pub async fn delete_rows_of<E: EntityTrait>(&self, user: UserKey, entity: E) -> Result<()> {
        self.delete_rows(entity, "user_key = ?", user.0).await
    }

    /// Like [`Self::delete_rows_of`], for the rows that meet a condition with one parameter.
    pub async fn delete_rows<E: EntityTrait>(&self, entity: E, condition: &str, value: i64) -> Result<()> {
        let table = entity.table_name();
        let key = Vec::from_iter(E::PrimaryKey::iter().map(|column| column.as_str())).join(", ");
        let some = format!("{table} WHERE {condition} LIMIT {ROWS_PER_STATEMENT}");
        // SQLite's DELETE takes no LIMIT.
        let by_key = format!("{table} WHERE ({key}) IN (SELECT {key} FROM {some})");
        let rows = &self.dialect().pick(by_key, some);
        let delete = |txn: Txn| async move { txn.execute(sql!("DELETE FROM {rows}", value)).await };
        while self.transaction(delete).await? > 0 {}
        Ok(())
    }

    /// The total time that MySQL's transactions have waited for row locks since the server started.
    pub async fn lock_wait_time(&self) -> Result<Duration> {
        let status = sql!("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_time'");
        let millis = self.tuple::<(String, String)>(status).await?.and_then(|(_, value)| value.parse().ok());
        Ok(Duration::from_millis(millis.unwrap_or(0)))
    }

    pub async fn ping(&self) -> Result<()> {
        server_state::Entity::find().one(self).await?;
        Ok(())
    }

    #[cfg(test)]
    pub fn write_pool(&self) -> &DatabaseConnection {
        &self.writes
    }

    /// Closes the read pools first, so that SQLite's last connection is the writer, which can checkpoint the log.
    pub async fn close(&self) {
        for pool in [&self.read_pools().for_clients, self.reads(), &self.writes, &self.sends] {
            let _ = with_timeout(async { Ok(pool.close_by_ref().await?) }).await;
        }
    }
}

connection_by_deref!(Database);

impl Deref for Database {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.reads
    }
}
