//! A test's own database, which outlives the servers that it starts on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, Statement,
    TransactionTrait, TryGetableMany,
};
use tempfile::TempDir;
use url::Url;

use super::{Profile, Proxy, Service, files_in, service_url, snapshot};

pub struct Store {
    pub folder: TempDir,
    /// Servers reach MySQL through the proxy; the test itself goes directly.
    mysql: Option<(Mutex<Url>, Proxy)>,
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
    /// Creates a database of the kind that the current profile uses.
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
        let mut url = Url::parse(url).unwrap();
        let name = format!("suite_{:x}", rand::random::<u64>());
        // Use the worst default, so that the schema cannot rely on it: no emoji, and comparisons that ignore case,
        // accents and trailing spaces.
        let create = format!("CREATE DATABASE {name} CHARACTER SET latin1 COLLATE latin1_swedish_ci");
        connect(url.as_str()).await.execute_unprepared(&create).await.unwrap();
        url.set_path(&name);
        let proxy = Proxy::to(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(3306))).await;
        Arc::new(Self { folder: TempDir::new().unwrap(), mysql: Some((url.into(), proxy)) })
    }

    /// Sends new connections to another MySQL server, and leaves those that are open where they are.
    pub fn follow(&self, primary: &Service) {
        let (url, proxy) = self.mysql.as_ref().unwrap();
        url.lock().set_port(Some(primary.port)).unwrap();
        proxy.retarget(format!("127.0.0.1:{}", primary.port));
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// `None` on SQLite.
    pub fn database_url(&self) -> Option<String> {
        let (mut url, proxy) = self.mysql.as_ref().map(|(url, proxy)| (url.lock().clone(), proxy))?;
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

    /// A table for a `FROM` clause, whose column `n` has the numbers from 0 to below `count`.
    pub fn numbers(count: usize) -> String {
        let digits = Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d"))).join(" UNION ALL ");
        let places = 0..=count.ilog10();
        let sum = Vec::from_iter(places.clone().map(|place| format!("p{place}.d * {}", 10_u32.pow(place))))
            .join(" + ");
        let tables = Vec::from_iter(places.map(|place| format!("({digits}) p{place}"))).join(", ");
        format!("(SELECT {sum} AS n FROM {tables} WHERE {sum} < {count}) numbers")
    }

    /// The uploaded files in the data folder, including partial ones.
    pub fn uploads(&self) -> Vec<PathBuf> {
        files_in(&self.data_dir().join("files"))
            .into_iter()
            .filter(|path| !path.to_string_lossy().contains("/store."))
            .collect()
    }

    /// The files of the data folder, and the columns in MySQL, that hold this text.
    pub async fn places_with(&self, text: &str) -> Vec<String> {
        let holds = |path: &PathBuf| {
            fs::read(path).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
        };
        let mut places = Vec::from_iter(
            files_in(&self.data_dir()).into_iter().filter(holds).map(|path| path.display().to_string()),
        );
        if self.mysql.is_some() {
            let columns = "SELECT CAST(table_name AS CHAR), CAST(column_name AS CHAR) FROM information_schema.columns \
                           WHERE table_schema = DATABASE() AND data_type NOT LIKE '%int'";
            for (table, column) in self.tuples::<(String, String)>(columns).await {
                let count = self
                    .number(&format!("SELECT COUNT(*) FROM `{table}` WHERE `{column}` LIKE '%{text}%'"))
                    .await;
                places.extend((count > 0).then(|| format!("{table}.{column}")));
            }
        }
        places
    }

    /// Runs a write and keeps its locks until the transaction is dropped.
    pub async fn hold(&self, sql: &str) -> DatabaseTransaction {
        let transaction = self.connect().await.begin().await.unwrap();
        transaction.execute_unprepared(sql).await.unwrap();
        transaction
    }

    /// Makes MySQL stop answering. On SQLite, it holds the write lock instead.
    pub async fn hang(&self) -> Outage<'_> {
        self.fail(Proxy::freeze).await
    }

    /// Breaks the connections to MySQL. On SQLite, it holds the write lock instead.
    pub async fn cut(&self) -> Outage<'_> {
        self.fail(Proxy::cut).await
    }

    /// Lets MySQL run statements, but withholds its responses.
    pub async fn withhold_responses(&self) -> Outage<'_> {
        self.fail(Proxy::withhold_responses).await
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

    /// Asserts the journal's invariants in SQL: no gaps, and no event without its timeline entries and its job.
    pub async fn assert_invariants(&self) {
        for broken in [
            "conversation_heads h WHERE h.last_seq <> \
                 (SELECT COUNT(*) FROM events e WHERE e.conversation_key = h.conversation_key AND e.seq <= h.last_seq)",
            "events e WHERE NOT EXISTS (SELECT 1 FROM outbox o WHERE o.commit_id = e.commit_id)",
            "outbox WHERE commit_id NOT IN (SELECT commit_id FROM events UNION SELECT commit_id FROM private_events)",
        ] {
            assert_eq!(self.number(&format!("SELECT COUNT(*) FROM {broken}")).await, 0, "{broken}");
        }
        let [heads, events, private] = [
            "user_key, head FROM timeline_heads",
            "conversation_key, seq FROM events",
            "user_key, user_seq FROM private_events",
        ]
        .map(async |pairs| BTreeSet::<(i64, i64)>::from_iter(self.tuples(&format!("SELECT {pairs}")).await));
        let heads = heads.await;
        let events = events.await;
        let private = private.await;
        let entries = self.entries().await;
        let expected =
            heads.into_iter().flat_map(|(user, head)| (1..=head).map(move |user_seq| (user, user_seq)));
        assert!(entries.keys().copied().eq(expected), "a timeline does not match its head");
        for (slot, event) in entries {
            assert!(if event.1 == 0 { private.contains(&slot) } else { events.contains(&event) }, "{slot:?}");
        }
    }

    /// Every stored timeline entry, as a map from (user key, `user_seq`) to (conversation key, `seq`).
    pub async fn entries(&self) -> BTreeMap<(i64, i64), (i64, i64)> {
        let blocks = "SELECT user_key, head - head % 32, tail FROM timeline_heads \
                      UNION ALL SELECT user_key, through_seq - 32, entries FROM timeline_blocks";
        let mut entries = BTreeMap::new();
        for (user, after, block) in self.tuples::<(i64, i64, Vec<u8>)>(blocks).await {
            let block: Vec<(i64, i64)> = postcard::from_bytes(&block[1..]).unwrap();
            entries.extend((after + 1..).map(|user_seq| (user, user_seq)).zip(block));
        }
        entries
    }

    /// Replaces the entries past the user's last whole block.
    pub async fn set_tail(&self, user: i64, entries: &[(i64, i64)]) {
        let hex: String =
            postcard::to_stdvec(entries).unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        self.execute(&format!("UPDATE timeline_heads SET tail = x'01{hex}' WHERE user_key = {user}")).await;
    }

    /// Makes events older than any retention period. `logged` and `private` are SQL conditions on `events` and
    /// `private_events`.
    pub async fn age(&self, logged: &str, private: &str) {
        self.execute(&format!("UPDATE events SET created_at = 0 WHERE {logged}")).await;
        self.execute(&format!("UPDATE private_events SET created_at = 0 WHERE {private}")).await;
        self.execute("UPDATE timeline_heads SET kept_since = 0").await;
    }

    pub async fn tuples<T: TryGetableMany>(&self, sql: &str) -> Vec<T> {
        let connection = self.connect().await;
        let rows =
            connection.query_all_raw(Statement::from_string(connection.get_database_backend(), sql)).await;
        connection.close().await.unwrap();
        rows.unwrap().iter().map(|row| row.try_get_many_by_index().unwrap()).collect()
    }

    async fn connect(&self) -> DatabaseConnection {
        match &self.mysql {
            Some((url, _)) => {
                let url = url.lock().clone();
                connect(url.as_str()).await
            }
            None => connect(&format!("sqlite://{}", self.data_dir().join("tidings.db").display())).await,
        }
    }
}

pub(super) async fn connect(url: &str) -> DatabaseConnection {
    let mut options = ConnectOptions::new(url);
    options.max_connections(1).sqlx_logging(false);
    // Without `secure_delete`, a row that a test rewrites would leave a copy of its text in the file.
    options
        .map_sqlx_sqlite_opts(|options| options.busy_timeout(super::PATIENCE).pragma("secure_delete", "ON"));
    Database::connect(options).await.unwrap()
}
