//! Runs a private Redis, RabbitMQ, MySQL, S3, HAProxy or Prometheus for one test, which can kill, freeze and restart
//! it.

use std::{
    fs::{self, File},
    net::TcpListener,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use fred::{
    prelude::{Builder, ClientLike, Config, FromValue},
    types::{ClusterHash, CustomCommand},
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use sea_orm::ConnectionTrait;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{
    eventually_within, finish,
    snapshot::{self, Watched},
};

/// RabbitMQ needs 8 s of CPU time to start, and gets only a small share of a core in the chaos test.
const START_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Returns a free port, with the port before it and the nine after it also free. It is below the ephemeral range, so no
/// outgoing connection takes it while a service is stopped.
pub fn free_port() -> u16 {
    let free = |port: &u16| (port - 1..port + 10).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::iter::repeat_with(|| rand::random_range(25_100..30_000)).find(free).unwrap()
}

pub struct Service {
    pub port: u16,
    name: &'static str,
    options: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
    watched: Option<Arc<Watched>>,
}

impl Service {
    pub async fn redis() -> Self {
        Self::start("redis", |_| Vec::new()).await
    }

    pub async fn rabbitmq() -> Self {
        Self::start("rabbitmq", |_| Vec::new()).await
    }

    pub async fn mysql() -> Self {
        Self::start("mysql", |_| Vec::new()).await
    }

    /// Starts another MySQL server from a snapshot, with the same `server_uuid`.
    pub async fn mysql_from(snapshot: TempDir) -> Self {
        Self::start_in(snapshot, "mysql", |_| Vec::new()).await
    }

    pub async fn s3() -> Self {
        Self::start("seaweedfs", |_| Vec::new()).await
    }

    /// Starts a service. `options` receives its port, and may also use the port before that one.
    pub async fn start(name: &'static str, options: impl Fn(u16) -> Vec<String>) -> Self {
        Self::start_in(TempDir::new().unwrap(), name, options).await
    }

    async fn start_in(folder: TempDir, name: &'static str, options: impl Fn(u16) -> Vec<String>) -> Self {
        let port = free_port();
        let mut service = Self { port, name, options: options(port), folder, process: None, watched: None };
        service.start_again().await;
        service
    }

    pub fn url(&self) -> String {
        let start = match self.name {
            "mysql" => "mysql://root@",
            "rabbitmq" => "amqp://",
            _ => "redis://",
        };
        format!("{start}127.0.0.1:{}", self.port)
    }

    /// The settings for a server that stores its files in this S3.
    pub fn s3_settings(endpoint: &str) -> [(&str, &str); 4] {
        [
            ("S3__BUCKET", "tidings"),
            ("S3__ENDPOINT", endpoint),
            ("S3__ACCESS_KEY", "tidings"),
            ("S3__SECRET_KEY", "the-s3-secret-of-the-tests"),
        ]
    }

    pub async fn start_empty(&mut self) {
        self.folder = TempDir::new().unwrap();
        self.start_again().await;
    }

    /// Starts the service with the data that it has on disk.
    pub async fn start_again(&mut self) {
        snapshot::begin();
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/service"));
        command
            .args(["run", self.name])
            .arg(self.folder.path())
            .arg(self.port.to_string())
            .args(&self.options);
        command.process_group(0).stdin(Stdio::null()).stderr(log.try_clone().unwrap()).stdout(log);
        let pid = self.process.insert(command.spawn().unwrap()).id().unwrap();
        self.watched = Some(snapshot::watch(Watched { name: self.name, pid, replica: None }));
        eventually_within(START_TIME_LIMIT, self.name, async || {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "{log}");
            [
                "Ready to accept connections",
                "Sentinel ID is",
                "bucket made",
                "Loading success.",
                "Server startup complete",
                "mysqld: ready for connections",
                "Server is ready to receive web requests",
                "indices into cluster_state",
            ]
            .iter()
            .any(|line| log.contains(line))
        })
        .await;
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.process.take().unwrap().wait().await.unwrap();
    }

    /// Copies MySQL's files at one moment, to simulate a disk snapshot or a lagging standby.
    pub async fn snapshot(&self) -> TempDir {
        let copy = TempDir::new().unwrap();
        self.freeze();
        finish(Command::new("cp").arg("-a").arg(self.folder.path().join("data")).arg(copy.path()))
            .await
            .unwrap();
        self.thaw();
        // The lock file names a process that is still running, which would stop the copy from starting.
        let _ = fs::remove_file(copy.path().join("data/mysql.sock.lock"));
        copy
    }

    /// Kills the service if it is running, and restarts it from the snapshot at the same address.
    pub async fn go_back_to(&mut self, snapshot: TempDir) {
        if self.process.is_some() {
            self.kill().await;
        }
        self.folder = snapshot;
        self.start_again().await;
    }

    /// Runs a MySQL statement.
    pub async fn execute(&self, sql: &str) {
        super::store::connect(&self.url()).await.execute_unprepared(sql).await.unwrap();
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Runs a Redis command.
    pub async fn ask<T: FromValue>(&self, words: &[&str]) -> T {
        ask_redis(&self.url(), words).await
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.process.as_ref().and_then(Child::id) {
            killpg(Pid::from_raw(id as i32), signal).unwrap();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

pub async fn ask_redis<T: FromValue>(url: &str, words: &[&str]) -> T {
    let client = Builder::from_config(Config::from_url(url).unwrap()).build().unwrap();
    let connection = client.init().await.unwrap();
    let command = CustomCommand::new(words[0].to_owned(), ClusterHash::FirstKey, false);
    let answer = client.custom(command, words[1..].to_vec()).await.unwrap();
    connection.abort();
    answer
}
