//! Runs the real binary on its own port. A [`Server`] is one process, or all the replicas of the profile treated as
//! one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use futures_util::future::join_all;
use jsonwebtoken::{EncodingKey, Header};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{
    Client, Conversation, Fault, Profile, Store, Value,
    client::Balancer,
    fault::Armed,
    json,
    snapshot::{self, Watched},
    unix_time, within,
};

pub const ADMIN_KEY: &str = "the-admin-key-of-the-test-suite-0123";
pub const JWT_SECRET: &str = "the-jwt-secret-of-the-test-suite-0123";

pub fn sign(claims: &Value, secret: &str) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap())
        .unwrap()
}

pub fn token_for(user: &str, seconds: f64) -> String {
    sign(&json!({"sub": user, "exp": unix_time() + seconds}), JWT_SECRET)
}

const OWN_PROGRAM: &str = env!("CARGO_BIN_EXE_tidings");

/// `tidings`, with no settings at all.
pub fn binary() -> Command {
    bare(OWN_PROGRAM.as_ref())
}

fn bare(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Runs a command to its end. Gives its standard output if it succeeded, and its standard error if not.
pub async fn finish(command: &mut Command) -> Result<String, String> {
    let output = within("the command to end", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

impl Store {
    /// `tidings`, set up for this database.
    pub fn command(&self) -> Command {
        self.command_of(OWN_PROGRAM.as_ref())
    }

    fn command_of(&self, program: &Path) -> Command {
        let mut command = bare(program);
        command.env("TIDINGS_DATA_DIR", self.data_dir()).env("TIDINGS_LISTEN", "127.0.0.1:0");
        command.env("TIDINGS_ADMIN_KEY", ADMIN_KEY).env("TIDINGS_JWT_SECRET", JWT_SECRET);
        command.envs(self.database_url().map(|url| ("TIDINGS_DATABASE_URL", url)));
        command
    }
}

pub struct Server {
    pub store: Arc<Store>,
    pub banner: String,
    program: PathBuf,
    /// Keyed by environment variable name, without `TIDINGS_`. An empty value unsets the variable.
    settings: BTreeMap<String, String>,
    replicas: usize,
    /// Shared with the clients, so that they find the new ports after a restart.
    balancer: Arc<Balancer>,
    processes: Vec<Child>,
    watched: Vec<Arc<Watched>>,
    log: PathBuf,
    fault_points: PathBuf,
}

impl Server {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(settings: &[(&str, &str)]) -> Self {
        Self::of_profile(Profile::current().replicas(), settings).await
    }

    /// One replica on any profile, for a test of what each replica does by itself.
    pub async fn alone(settings: &[(&str, &str)]) -> Self {
        Self::of_profile(1, settings).await
    }

    /// One process, with no service but the database unless `settings` name one.
    pub async fn on(store: Arc<Store>, settings: &[(&str, &str)]) -> Self {
        Self::of_program(OWN_PROGRAM.into(), store, settings).await
    }

    /// Like [`Server::on`], but runs another build.
    pub async fn of_program(program: PathBuf, store: Arc<Store>, settings: &[(&str, &str)]) -> Self {
        Self::new(program, store, 1, settings).await
    }

    /// Starts two single-process servers on one new MySQL database.
    pub async fn two(settings: &[(&str, &str)]) -> (Self, Self) {
        let store = Store::mysql().await;
        tokio::join!(Self::on(store.clone(), settings), Self::on(store, settings))
    }

    async fn of_profile(replicas: usize, settings: &[(&str, &str)]) -> Self {
        let services = Profile::current().settings();
        let all: Vec<_> =
            services.iter().map(|(name, url)| (*name, &**url)).chain(settings.iter().copied()).collect();
        Self::new(OWN_PROGRAM.into(), Store::new().await, replicas, &all).await
    }

    async fn new(program: PathBuf, store: Arc<Store>, replicas: usize, settings: &[(&str, &str)]) -> Self {
        let defaults = [("PUSH__SWEEP", "false"), ("LIMITS__RATE", "false"), ("SEARCH__ENABLED", "false")];
        let folder = store.folder.path().join(format!("{:x}", rand::random::<u64>()));
        fs::create_dir(&folder).unwrap();
        let mut server = Self {
            log: folder.join("log"),
            fault_points: folder,
            watched: Vec::new(),
            settings: defaults
                .iter()
                .chain(settings)
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            replicas,
            balancer: Arc::default(),
            banner: String::new(),
            processes: Vec::new(),
            program,
            store,
        };
        server.launch().await;
        server
    }

    /// Takes effect at the next launch.
    pub fn set(&mut self, name: &str, value: &str) {
        self.settings.insert(name.into(), value.into());
    }

    /// `tidings`, with this server's settings and fault points.
    pub fn command(&self) -> Command {
        let mut command = self.store.command_of(&self.program);
        command.env("FAULT_POINTS_DIR", &self.fault_points);
        for (name, value) in &self.settings {
            let is_standard = matches!(&**name, "SSL_CERT_FILE" | "LD_PRELOAD" | "FLUSH_RECORD")
                || name.starts_with("OTEL_")
                || name.starts_with("AWS_");
            let name = if is_standard { name.clone() } else { format!("TIDINGS_{name}") };
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        command
    }

    pub async fn launch(&mut self) {
        let mut command = self.command();
        for _ in 0..self.replicas {
            let log = File::options().create(true).append(true).open(&self.log).unwrap();
            self.processes.push(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        }
        let mut addresses = Vec::new();
        let outputs =
            self.processes.iter_mut().map(|process| (process.id().unwrap(), process.stdout.take().unwrap()));
        self.watched.clear();
        for (pid, output) in Vec::from_iter(outputs) {
            let mut lines = BufReader::new(output).lines();
            // The address is unknown until the banner is printed. Nothing listens on port 0, so a snapshot has only the
            // log.
            let watch = |address| {
                snapshot::watch(Watched { name: "tidings", pid, replica: Some((address, self.log.clone())) })
            };
            let starting = watch(([127, 0, 0, 1], 0).into());
            self.banner.clear();
            while !self.banner.ends_with("\n\n") {
                let line = within("the banner", lines.next_line())
                    .await
                    .unwrap()
                    .expect("the server exited; TEST_LOGS=1 shows why");
                self.banner += &(line + "\n");
            }
            addresses.push(self.banner_address("serving on"));
            let has_own = self.settings.contains_key("ADMIN_LISTEN");
            self.watched.push(watch(self.banner_address(if has_own { "  admin  " } else { "serving on" })));
            drop(starting);
        }
        *self.balancer.addresses.lock() = addresses;
    }

    pub fn banner_address(&self, label: &str) -> SocketAddr {
        let line = self.banner.lines().find(|line| line.contains(label)).unwrap();
        line.split_once("http://").unwrap().1.parse().unwrap()
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.balancer.addresses.lock().clone()
    }

    /// The address of the first replica.
    pub fn address(&self) -> SocketAddr {
        self.addresses()[0]
    }

    pub fn signal(&self, signal: Signal) {
        for process in &self.processes {
            kill(Pid::from_raw(process.id().unwrap() as i32), signal).unwrap();
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let ends = join_all(self.processes.drain(..).map(async |mut process| process.wait().await.unwrap()));
        let statuses = within("the server to exit", ends).await;
        // Point the clients at port 0, where nothing listens, because another test's server may take the old port.
        self.balancer.addresses.lock().iter_mut().for_each(|address| address.set_port(0));
        assert!(statuses.iter().all(|status| *status == statuses[0]), "{statuses:?}");
        statuses[0]
    }

    /// Arms a fault point. The fault fires in the first replica that reaches it.
    pub fn arm(&self, point: &str, fault: Fault) -> Armed {
        Armed::new(&self.fault_points, point, fault)
    }

    /// Waits for a fault point to abort the server.
    pub async fn aborted(&mut self) {
        assert_eq!(self.exited().await.signal(), Some(Signal::SIGABRT as i32));
    }

    /// The peak resident memory of the first replica since it started.
    #[cfg(target_os = "linux")]
    pub fn peak_resident_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.processes[0].id().unwrap())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }

    pub fn is_running(&mut self) -> bool {
        !self.processes.is_empty()
            && self.processes.iter_mut().all(|process| process.try_wait().unwrap().is_none())
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.exited().await;
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.exited().await.success());
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.launch().await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// A client with this bearer token, or with none if it is empty.
    pub fn client(&self, bearer: &str) -> Client {
        Client::new(self.balancer.clone(), "", bearer)
    }

    pub fn system(&self) -> Client {
        self.client(ADMIN_KEY)
    }

    /// A client for the user, with a token that lasts `seconds`.
    pub fn client_for(&self, id: &str, seconds: f64) -> Client {
        Client::new(self.balancer.clone(), id, &token_for(id, seconds))
    }

    /// A client for the user, with a token that names this tenant. It does not sign in.
    pub fn client_in(&self, tenant: &str, id: &str) -> Client {
        let claims = json!({"sub": id, "tenant": tenant, "exp": unix_time() + 3600.0});
        Client::new(self.balancer.clone(), id, &sign(&claims, JWT_SECRET))
    }

    pub async fn user(&self, id: &str) -> Client {
        let client = self.client_for(id, 3600.0);
        client.get("/v1/me").await.ok();
        client
    }

    pub async fn users<const N: usize>(&self, ids: [&str; N]) -> [Client; N] {
        let mut clients = Vec::new();
        for id in ids {
            clients.push(self.user(id).await);
        }
        clients.try_into().ok().unwrap()
    }

    /// Ann, Bo, and a group of the two that Ann owns.
    pub async fn chatting(&self) -> (Client, Client, Conversation) {
        let [ann, bo] = self.users(["ann", "bo"]).await;
        let chat = ann.group(&[&bo]).await;
        (ann, bo, chat)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.log();
        // The log is printed only on request, because it may contain ids.
        if std::env::var_os("TEST_LOGS").is_some() {
            eprintln!("a server's log:\n{log}");
        }
        if !std::thread::panicking() {
            assert!(!log.contains("panicked"), "the server panicked at {:?}", snapshot::panic_site(&log));
        }
    }
}
