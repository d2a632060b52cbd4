//! The database as modules see it: reads, and transactions that end in bounded time.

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
    failover::{CommitCounters, CounterUse, Fence},
    failure::{in_time, on_a_live_connection},
    mysql_url,
    open_transaction::OpenTransaction,
    pools::{self, PoolPurpose},
    sql::{ROWS_PER_STATEMENT, sql},
    txn::Txn,
};
use crate::{
    config::Settings,
    model::{Error, Result, StoreFailure, UserKey},
    platform::data_dir::DataDir,
    schema::server_state,
};

/// Two writers, each with a spare while its last connection is being reset.
const SEND_CONNECTIONS: u32 = 4;
/// Apart from a transaction's own time limit, so that overload refuses work and does not cut it short.
const TURN_WAIT: Duration = Duration::from_millis(1500);

/// Cheap to clone. Used directly, as a [`Conn`], it reads; all writing goes through [`Database::transaction`].
#[derive(Clone)]
pub struct Database {
    reads: Conn,
    pub(super) writes: DatabaseConnection,
    sends: DatabaseConnection,
    /// One for each of the `writes` connections. On SQLite, where sends share the only one, it also means
    /// that a send waits behind one other transaction at most.
    turns: Arc<Semaphore>,
    location: Arc<str>,
    pub(super) fence: Arc<Fence>,
    pub(super) counters: Arc<CommitCounters>,
    /// As the monitor last found it.
    pub(super) risk: Arc<Mutex<Option<String>>>,
    folder_lock: Option<Arc<File>>,
}

impl Database {
    /// Nothing is migrated, and MySQL is not contacted yet.
    pub async fn open(settings: &Settings) -> anyhow::Result<Self> {
        let connections = settings.database.connections.nonzero().get();
        match &settings.database_url {
            Some(url) => Self::mysql(url.expose(), connections),
            None => Self::sqlite(&settings.data_dir, connections).await,
        }
    }

    /// The same database with new connections and a new fence, for a replica that starts again.
    pub async fn reopen(&self, settings: &Settings) -> anyhow::Result<Self> {
        if self.folder_lock.is_none() {
            return Self::open(settings).await;
        }
        // Only SQLite may open the file now. Closing any other handle of it would drop this process's locks on it.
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
            turns: Arc::new(Semaphore::new(connections as usize)),
            fence,
            counters: Arc::default(),
            risk: Arc::default(),
            folder_lock: None,
        })
    }

    async fn sqlite(folder: &Path, connections: u32) -> anyhow::Result<Self> {
        let folder = DataDir::open(folder)?;
        let lock = folder.lock().await?;
        folder.check_not_being_restored()?;
        Ok(Self { folder_lock: Some(Arc::new(lock)), ..Self::sqlite_under_lock(&folder, connections).await? })
    }

    /// For a caller that holds the folder's lock itself.
    pub async fn sqlite_under_lock(folder: &DataDir, connections: u32) -> anyhow::Result<Self> {
        Self::sqlite_in(&folder.database_file()?, connections).await
    }

    async fn sqlite_in(file: &Path, connections: u32) -> anyhow::Result<Self> {
        // SQLite has one writer. A pool of one queues them fairly, where its busy handler would poll.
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
            turns: Arc::new(Semaphore::new(1)),
            fence,
            counters: Arc::default(),
            risk: Arc::default(),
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

    /// Whether the database has just been found to hold every commit that this replica knows of.
    pub fn is_verified(&self) -> bool {
        self.fence.is_passable()
    }

    /// Names the setting of the server, if any, under which a crash loses commits.
    pub fn durability_risk(&self) -> Option<String> {
        self.risk.lock().clone()
    }

    pub(super) fn reads(&self) -> &DatabaseConnection {
        &self.read_pools().own
    }

    fn read_pools(&self) -> &ReadPools {
        self.reads.pools().expect("a database reads from pools")
    }

    /// The same database, writing on connections that nothing but sends may use.
    pub fn for_sends(&self) -> Self {
        let turns = Arc::new(Semaphore::new(SEND_CONNECTIONS as usize));
        Self { writes: self.sends.clone(), turns, ..self.clone() }
    }

    /// Commits what `work` did if it returns `Ok`, and nothing otherwise.
    ///
    /// `work` runs again after a deadlock or a duplicate key, so it must have no other effects.
    /// After [`StoreFailure::Unavailable`] the commit may or may not have happened.
    pub async fn transaction<T, F>(&self, work: impl Fn(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(2)).with_max_times(5);
        let lost_a_race =
            |error: &Error| matches!(error.failure(), Some(StoreFailure::Deadlock | StoreFailure::Duplicate));
        let turn = timeout(TURN_WAIT, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| Error::Unavailable("too many writes are waiting for the database"))?;
        in_time((|| self.attempt(&work)).retry(backoff.with_jitter()).when(lost_a_race)).await
    }

    async fn attempt<T, F>(&self, work: &impl Fn(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        // A deferred SQLite transaction that reads and then writes fails at once on contention.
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

    /// Deletes the user's rows of a table whose primary key starts with `user_key`, a few hundred to a transaction.
    pub async fn delete_rows_of<E: EntityTrait>(&self, user: UserKey, entity: E) -> Result<()> {
        let table = entity.table_name();
        let key = Vec::from_iter(E::PrimaryKey::iter().map(|column| column.as_str())).join(", ");
        let some = format!("{table} WHERE user_key = ? LIMIT {ROWS_PER_STATEMENT}");
        // SQLite's DELETE takes no LIMIT.
        let by_key = format!("{table} WHERE ({key}) IN (SELECT {key} FROM {some})");
        let rows = &self.dialect().pick(by_key, some);
        let delete = |txn: Txn| async move { txn.execute(sql!("DELETE FROM {rows}", user)).await };
        while self.transaction(delete).await? > 0 {}
        Ok(())
    }

    pub async fn ping(&self) -> Result<()> {
        server_state::Entity::find().one(self).await?;
        Ok(())
    }

    #[cfg(test)]
    pub fn write_pool(&self) -> &DatabaseConnection {
        &self.writes
    }

    /// Readers go first, so that SQLite's last connection is the one that can fold its log into the file.
    pub async fn close(&self) {
        for pool in [&self.read_pools().for_clients, self.reads(), &self.writes, &self.sends] {
            let _ = in_time(async { Ok(pool.close_by_ref().await?) }).await;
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
