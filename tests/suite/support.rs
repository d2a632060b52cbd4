//! The test harness. Start at [`Server`], which runs the binary and creates [`Client`]s.
//!
//! Rate limits, search and the sweep are off unless a test turns them on. The sweep would hide faults of the outbox or
//! the ledger, and search adds jobs that most tests would then have to count.

mod answer;
mod backend;
mod certificate;
mod check_hook;
mod client;
mod expo;
mod fault;
mod operations;
mod operator;
mod pair;
mod profile;
mod proxy;
mod scene;
mod server;
mod service;
pub mod snapshot;
mod socket;
mod store;
// Reuse the server's code for classifying a failure without quoting its text.
#[path = "../../src/telemetry/failure_category.rs"]
mod failure_category;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

pub use answer::Answer;
pub use backend::{Backend, Hooks};
pub use certificate::Certificate;
pub use check_hook::CheckHook;
pub use client::{Client, Conversation, escaped};
pub use expo::ExpoStandIn;
pub use fault::Fault;
pub use operations::Operation;
pub use pair::Pair;
pub use profile::{Profile, service_url};
pub use proxy::Proxy;
pub use scene::Scene;
pub use serde_json::{Value, json};
pub use server::{ADMIN_KEY, JWT_SECRET, Server, binary, finish, sign, token_for};
pub use service::{Service, ask_redis, free_port};
pub use socket::Socket;
pub use store::Store;

/// How long a test waits for anything before it fails.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls until `holds` is true. Use it for conditions that cannot be awaited directly.
pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, holds).await;
}

pub async fn eventually_within(limit: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(limit, poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

/// The value at a JSON pointer in each item, as an array.
pub fn pluck<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    items.into_iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Asserts that `actual` has every field of `expected`, at any depth. It may have more.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(_), Value::Object(fields)) if !fields.is_empty() => {
                fields.iter().all(|(name, value)| has(&actual[name], value))
            }
            (Value::Array(items), Value::Array(wanted)) => {
                items.len() == wanted.len() && items.iter().zip(wanted).all(|(item, value)| has(item, value))
            }
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected}\n      in {actual}");
}

/// The files under `folder`, at any depth.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_in(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

pub fn unix_time() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}
