//! Saves diagnostic snapshots of the services and processes, before the suite starts and when a test fails.
//!
//! A failure's snapshot is taken in the panic hook, which runs before anything is dropped. A snapshot holds no token,
//! id or message text.

use std::{
    cell::RefCell,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Once, Weak},
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use url::Url;

use super::{ADMIN_KEY, Value, client::http, failure_category::FailureCategory, json, unix_time};

pub const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/snapshots");
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(2);
pub const TIME_LIMIT: Duration = Duration::from_secs(20);
const LOG_LINES: usize = 30;
/// The bytes that make each shared service reply at once. Connecting is not enough, because a hung service still
/// accepts connections.
const GREETINGS: [(&str, &[u8]); 5] = [
    ("MYSQL", b""),
    ("REDIS", b"PING\r\n"),
    ("REDIS_CLUSTER", b"PING\r\n"),
    ("AMQP", b"AMQP\0\0\x09\x01"),
    ("OPENSEARCH", b"GET / HTTP/1.0\r\n\r\n"),
];

/// A process that a test has started.
pub struct Watched {
    pub name: &'static str,
    pub pid: u32,
    /// For a replica: where its admin routes are, and its log.
    pub replica: Option<(SocketAddr, PathBuf)>,
}

thread_local! {
    /// Each test runs on one thread, so these are the current test's processes.
    static WATCHED: RefCell<Vec<Weak<Watched>>> = const { RefCell::new(Vec::new()) };
}

/// Includes the process in this test's snapshot for as long as the result is kept.
pub fn watch(process: Watched) -> Arc<Watched> {
    let process = Arc::new(process);
    WATCHED.with_borrow_mut(|watched| watched.push(Arc::downgrade(&process)));
    process
}

/// The first call takes the initial snapshot, and installs the panic hook that takes one for each failure.
pub fn begin() {
    static BEGUN: Once = Once::new();
    BEGUN.call_once(|| {
        fs::create_dir_all(FOLDER).unwrap();
        delete_old(Path::new(FOLDER));
        save("before", &take(Vec::new()));
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            let watched = WATCHED.take().iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
            let snapshot = take(watched);
            let file = save(&thread::current().name().unwrap_or("test").replace("::", "."), &snapshot);
            // Also print a summary, because the file may be lost with the CI machine.
            eprintln!("snapshot: {}\nservices: {}", file.display(), snapshot["services"]);
            for process in snapshot["processes"].as_array().into_iter().flatten() {
                let dependencies = &process["diagnostics"]["dependencies"];
                eprintln!("{} {} {dependencies} {}", process["name"], process["status"], process["log"]);
            }
        }));
    });
}

pub fn delete_old(folder: &Path) {
    for file in fs::read_dir(folder).unwrap().flatten() {
        let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
        if age > Some(KEPT_FOR) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn save(label: &str, snapshot: &Value) -> PathBuf {
    let label = &label[..label.len().min(200)];
    let file = Path::new(FOLDER).join(format!("{:.0}-{}-{label}.json", unix_time(), std::process::id()));
    // A panic inside the hook would abort every test.
    if let Err(error) = fs::write(&file, format!("{snapshot:#}\n")) {
        eprintln!("cannot save a snapshot: {error}");
    }
    file
}

/// Takes a snapshot on a separate thread, because the panic hook blocks the test's runtime.
fn take(watched: Vec<Arc<Watched>>) -> Value {
    let probes = async move {
        let services = GREETINGS.map(service);
        let (processes, services) =
            tokio::join!(join_all(watched.iter().map(|one| process(one))), join_all(services));
        let load = fs::read_to_string("/proc/loadavg")
            .map_or_else(|_| unreadable("no_procfs"), |load| json!(load.trim()));
        json!({"load": load, "services": Value::from_iter(services.into_iter().flatten()), "processes": processes})
    };
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(async { timeout(TIME_LIMIT, probes).await.ok() })
    };
    thread::spawn(run).join().ok().flatten().unwrap_or_else(|| unreadable("timed_out"))
}

/// Probes a service that the whole suite shares. Returns `None` if this run does not use it.
async fn service((name, greeting): (&str, &[u8])) -> Option<(String, Value)> {
    let url = Url::parse(&std::env::var(format!("TEST_{name}_URL")).ok()?).ok()?;
    let connect = TcpStream::connect((url.host_str()?, url.port()?));
    let greet = async {
        let mut stream = connect.await?;
        stream.write_all(greeting).await?;
        Ok(stream.read_u8().await.map(|_| json!("answers"))?)
    };
    Some((name.to_lowercase(), probe(greet).await))
}

async fn process(watched: &Watched) -> Value {
    let status = fs::read_to_string(format!("/proc/{}/status", watched.pid)).map_or_else(
        |_| unreadable("gone"),
        |status| {
            let fields = status.lines().filter_map(|line| line.split_once(':'));
            let wanted = fields.filter(|(name, _)| ["State", "VmRSS", "Threads"].contains(name));
            wanted.map(|(name, value)| (name, value.trim())).collect()
        },
    );
    let mut process = json!({"name": watched.name, "pid": watched.pid, "status": status});
    if let Some((address, log)) = &watched.replica {
        let ask = http().get(format!("http://{address}/admin/v1/diagnostics")).bearer_auth(ADMIN_KEY).send();
        process["diagnostics"] = probe(async { Ok(ask.await?.error_for_status()?.json().await?) }).await;
        process["log"] = fs::read_to_string(log).map_or_else(|_| unreadable("gone"), |log| last_errors(&log));
    }
    process
}

/// Extracts the last warnings and errors from a log, which works even if the replica is dead or frozen.
fn last_errors(log: &str) -> Value {
    let plain = |line: &str| {
        let Ok(line) = serde_json::from_str::<Value>(line) else {
            return panic_site(line).map(|site| json!({"panicked_at": site}));
        };
        let is_error = line["level"] == "WARN" || line["level"] == "ERROR";
        let fields = ["timestamp", "message", "code", "task", "trace_id"].into_iter();
        let fields = fields.filter_map(|field| Some((field, line.get(field)?.clone())));
        let trouble = line["cause"].as_str().map(|cause| ("trouble", json!(FailureCategory::of(cause))));
        (is_error && line["target"].as_str()?.starts_with("tidings")).then(|| fields.chain(trouble).collect())
    };
    log.lines().rev().filter_map(plain).take(LOG_LINES).collect::<Vec<_>>().into_iter().rev().collect()
}

/// Returns only the location of a panic, because its message could contain anything.
pub fn panic_site(log: &str) -> Option<&str> {
    log.split_once(" panicked at ")?.1.lines().next()
}

async fn probe(read: impl Future<Output = anyhow::Result<Value>>) -> Value {
    match timeout(PROBE_TIME_LIMIT, read).await {
        Ok(value) => {
            value.unwrap_or_else(|error| json!({"unreadable": FailureCategory::of(&format!("{error:#}"))}))
        }
        Err(_) => unreadable("timed_out"),
    }
}

fn unreadable(why: &str) -> Value {
    json!({"unreadable": why})
}
