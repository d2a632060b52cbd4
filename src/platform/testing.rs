//! Connects unit tests to real services, which `scripts/test-services` starts.

use fred::{
    prelude::{ClientLike, FromValue},
    types::{ClusterHash, CustomCommand},
};
use sea_orm::{ConnectionTrait, Statement};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tempfile::TempDir;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    db::{Database, migrate, reads_of},
    redis::Redis,
};
use crate::{
    config::{Secret, Settings},
    model::{Epoch, random_token},
};

/// Runs `work`, and returns the database's plan for each query that it ran.
pub async fn plans(database: &Database, work: impl Future) -> Vec<String> {
    let reads = reads_of(work).await;
    let (explain, column) = database.dialect().pick(("EXPLAIN QUERY PLAN", 3), ("EXPLAIN FORMAT=TREE", 0));
    let mut plans = Vec::new();
    for read in reads {
        let read = Statement { sql: format!("{explain} {}", read.sql), ..read };
        let steps = database.write_pool().query_all_raw(read).await.unwrap();
        plans
            .push(steps.iter().map(|step| step.try_get_by_index::<String>(column).unwrap() + "\n").collect());
    }
    plans
}

/// Creates a migrated database: on MySQL if `TEST_MYSQL_URL` is set, and otherwise on SQLite. Keep the folder for as
/// long as the database is in use.
pub async fn database() -> (Database, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut settings = Settings { data_dir: folder.path().to_owned(), ..Settings::default() };
    if let Ok(url) = std::env::var("TEST_MYSQL_URL") {
        let name = format!("unit_{}", random_token(12));
        let mut server = MySqlConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut server).await.unwrap();
        let mut url = url::Url::parse(&url).unwrap();
        url.set_path(&name);
        settings.database_url = Some(Secret::new(url.into()));
    }
    let database = Database::open(&settings).await.unwrap();
    migrate(&database).await.unwrap();
    (database, folder)
}

pub fn service_url(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("this test needs {variable}: run scripts/test-services"))
}

/// Connects to a single Redis server and to a cluster of three, each under a new epoch. A connection lasts until its
/// handle is dropped.
pub async fn each_redis() -> Vec<(Redis, AbortOnDropHandle<()>)> {
    let mut connected = Vec::new();
    for variable in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        let redis = Redis::new(&service_url(variable), &Epoch::generate()).unwrap();
        let runner = redis.clone();
        let link = tokio::spawn(async move { runner.run(&[], &CancellationToken::new()).await });
        redis.tried().await;
        connected.push((redis, AbortOnDropHandle::new(link)));
    }
    connected
}

/// Runs a command whose first argument is its key.
pub async fn command<T: FromValue>(redis: &Redis, words: &[&str]) -> T {
    let command = CustomCommand::new(words[0].to_owned(), ClusterHash::FirstKey, false);
    redis.call(async |client| client.custom(command, words[1..].to_vec()).await).await.unwrap()
}
