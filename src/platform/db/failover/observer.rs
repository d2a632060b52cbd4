//! The monitor's dedicated database connection, and the queries that it runs.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, MySqlConnection, SqliteConnection};

use super::counters::{CounterValue, StoredCounts};
use crate::{
    model::{ReplicaId, Timestamp, random_token},
    platform::db::{
        database::Database, dialect::Dialect, failure::is_missing_table, migrate::SchemaVersion,
        pools::SESSION_IDLE, requirements::ServerSettings, state::StateKey,
    },
};

/// The prefix of the named lock that a replica holds on a MySQL server where it has found no loss. The replica's id
/// follows it.
const VERIFIED_LOCK: &str = "tidings.verified.";

pub struct Observer {
    /// The named lock that identifies this server. It is held for the whole session, and its name is never reused.
    pub lock: Arc<str>,
    session: MonitorSession,
    has_announced: bool,
}

enum MonitorSession {
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
}

pub struct Observation {
    pub epoch: String,
    pub counters: StoredCounts,
    /// `tidings migrate --to` has taken the schema below this build's.
    pub is_rolled_back: bool,
    /// The replicas that have found no loss in this server.
    pub verified_by: Vec<String>,
    /// Describes the setting, if any, under which the server can lose commits.
    pub risk: Option<String>,
}

/// Runs a query on either kind of session, and returns all its rows.
macro_rules! rows {
    ($session:expr, $query:expr) => {
        match $session {
            MonitorSession::Sqlite(connection) => sqlx::query_as($query).fetch_all(connection).await,
            MonitorSession::MySql(connection) => sqlx::query_as($query).fetch_all(connection).await,
        }
    };
}

impl Observer {
    pub async fn connect(database: &Database) -> Result<Self> {
        let lock = format!("tidings.monitor.{}", random_token(20));
        let session = match database.dialect() {
            Dialect::Sqlite => MonitorSession::Sqlite(
                database.reads().get_sqlite_connection_pool().connect_options().connect().await?,
            ),
            Dialect::MySql => {
                let mut connection =
                    database.reads().get_mysql_connection_pool().connect_options().connect().await?;
                // `wait_timeout` releases the locks of a replica that is frozen or disconnected.
                let settings = format!(
                    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                     SET SESSION autocommit = 1, lock_wait_timeout = 1, wait_timeout = {}",
                    SESSION_IDLE.as_secs()
                );
                sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut connection).await?;
                ensure!(try_lock(&mut connection, &lock).await?, "it does not grant named locks");
                MonitorSession::MySql(connection)
            }
        };
        Ok(Self { lock: lock.into(), session, has_announced: false })
    }

    /// Reads the counters and the server state. Fails on a read-only server, since that may be a former primary.
    pub async fn observe(&mut self) -> Result<Observation> {
        let mut verified_by = Vec::new();
        let mut risk = None;
        if let MonitorSession::MySql(connection) = &mut self.session {
            let settings = ServerSettings::read(connection).await?;
            settings.check_writable()?;
            risk = settings.risk();
            let holders =
                "SELECT replica_id FROM replicas WHERE IS_USED_LOCK(CONCAT(?, replica_id)) IS NOT NULL";
            let holders: Vec<Vec<u8>> =
                sqlx::query_scalar(holders).bind(VERIFIED_LOCK).fetch_all(connection).await?;
            verified_by = holders.into_iter().map(String::from_utf8).collect::<Result<_, _>>()?;
        }
        // Read the counters first, so that `PrunedBefore` covers every counter that was pruned before that read.
        let counts = self.counts().await?;
        let notes: Vec<(Vec<u8>, Vec<u8>)> =
            rows!(&mut self.session, "SELECT name, value FROM server_state")?;
        let note = |name: &str| {
            notes.iter().find(|note| note.0 == name.as_bytes()).and_then(|note| str::from_utf8(&note.1).ok())
        };
        let pruned_before = note(StateKey::PrunedBefore.name()).map(str::parse).transpose()?;
        let rolled_back_to: Option<i64> = note(StateKey::RolledBackTo.name()).map(str::parse).transpose()?;
        Ok(Observation {
            is_rolled_back: rolled_back_to.is_some_and(|version| version < SchemaVersion::LATEST.0),
            // A restore from a dump empties `server_state` for a moment, so a missing epoch only fails this check.
            epoch: note(StateKey::Epoch.name()).context("it has no epoch")?.to_owned(),
            counters: StoredCounts { counts, pruned_before: pruned_before.map(Timestamp::from_millis) },
            verified_by,
            risk,
        })
    }

    /// Tells the other replicas that this one has found no loss on this server, by taking its named lock.
    ///
    /// An earlier session of this replica may hold the lock until it times out, which tells them the same thing.
    pub async fn announce(&mut self, replica: &ReplicaId) -> Result<()> {
        if let (MonitorSession::MySql(connection), false) = (&mut self.session, self.has_announced) {
            self.has_announced = try_lock(connection, &format!("{VERIFIED_LOCK}{replica}")).await?;
        }
        Ok(())
    }

    /// Makes a test write. A former primary that resumes after a freeze claims to be writable and lacks the latest
    /// commits, which looks like a loss, but it cannot commit.
    pub async fn prove_it_commits(&mut self) -> Result<()> {
        if let MonitorSession::MySql(connection) = &mut self.session {
            let write = "REPLACE INTO leases (name, owner, expires_at) VALUES ('monitor', ?, 0)";
            sqlx::query(write).bind(random_token(20)).execute(connection).await?;
        }
        Ok(())
    }

    pub async fn close(self) {
        let _ = match self.session {
            MonitorSession::Sqlite(connection) => connection.close().await,
            MonitorSession::MySql(connection) => connection.close().await,
        };
    }

    async fn counts(&mut self) -> Result<HashMap<i64, CounterValue>> {
        let all = "SELECT counter_id, commits, messages, committed_at FROM commit_counters";
        let rows: Vec<(i64, i64, i64, i64)> = match rows!(&mut self.session, all) {
            // The database has gone back to before the migration that created this table.
            Err(error) if is_missing_table(&error) => Vec::new(),
            rows => rows?,
        };
        let count = |(id, commits, messages, at)| {
            (id, CounterValue { commits, messages, committed_at: Timestamp::from_millis(at) })
        };
        Ok(rows.into_iter().map(count).collect())
    }
}

async fn try_lock(connection: &mut MySqlConnection, name: &str) -> Result<bool> {
    let taken: Option<i64> =
        sqlx::query_scalar("SELECT GET_LOCK(?, 0)").bind(name).fetch_one(connection).await?;
    Ok(taken == Some(1))
}
