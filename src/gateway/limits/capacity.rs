//! How many connections this replica takes, and how much memory they may hold.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::budget::{Budget, Holder};
use crate::{
    config::Limits,
    model::{Error, FileId, Result, UserKey},
    platform::every,
    telemetry::metric,
};

/// File descriptors reserved for downloads, uploads and connections to other services. At most a quarter of the
/// process's limit is reserved.
const RESERVED_FILES: usize = 2048;
/// File descriptors that WebSockets must leave free for HTTP connections.
const HTTP_CONNECTIONS_MIN: usize = 64;
const NO_ROOM_FOR_SOCKETS: Error = Error::Unavailable("this replica has all the sockets that it may");

pub struct Capacity {
    /// The budget for all connections except signed-in WebSockets.
    pub connections: Arc<Budget>,
    pub memory: Arc<Budget>,
    sockets: Semaphore,
    sockets_max: usize,
    connections_max: usize,
    /// File descriptors available to WebSockets and other connections together.
    files: usize,
    downloads: RunningDownloads,
    downloads_max: usize,
}

/// The number of downloads in progress, by address and file.
type RunningDownloads = Arc<Mutex<HashMap<(Holder, FileId), usize>>>;

/// Counts a download until it is dropped.
pub struct Download(RunningDownloads, (Holder, FileId));

impl Drop for Download {
    fn drop(&mut self) {
        let mut downloads = self.0.lock();
        match downloads.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(downloads.remove(&self.1)),
        }
    }
}

impl Capacity {
    pub fn new(limits: &Limits) -> Self {
        let files = open_files_max();
        let files = files - RESERVED_FILES.min(files / 4);
        let sockets_max = limits.sockets.get().min(files.saturating_sub(HTTP_CONNECTIONS_MIN));
        let total = limits.memory_bytes.get();
        let per_user = limits.user_memory_bytes.get();
        // An address gets a large share, because all clients may be behind one proxy.
        let share = move |holder| match holder {
            Holder::User(_) => per_user,
            Holder::Address(_) => total / 2,
            Holder::System => total,
        };
        let connections_max = limits.http_connections.get();
        Self {
            connections: Budget::new("connections", connections_max, |_| usize::MAX),
            memory: Budget::new("memory", total, share),
            sockets: Semaphore::new(sockets_max),
            sockets_max,
            connections_max,
            files,
            downloads: RunningDownloads::default(),
            downloads_max: limits.file_downloads.get(),
        }
    }

    /// Fits the connection budget to the file descriptors that WebSockets leave free. Call this before each new
    /// connection: a replica that runs out of descriptors cannot accept a client, even to refuse it.
    pub fn fit_connections(&self) {
        let sockets = self.sockets_max - self.sockets.available_permits();
        self.connections.set_total(self.connections_max.min(self.files - sockets));
    }

    pub async fn run_gauge(&self, pause: Duration, stop: &CancellationToken) {
        every(pause, "gauges", stop, || async {
            metric::CLIENT_MEMORY.set(Some(self.memory.used() as f64));
            Ok(())
        })
        .await;
    }

    pub fn take_socket(&self) -> Result<SemaphorePermit<'_>> {
        self.sockets.try_acquire().or(Err(NO_ROOM_FOR_SOCKETS))
    }

    /// Limits concurrent downloads by address, because a signed URL does not identify a user. The count is also per
    /// file, so that one client cannot use up the limit of an address that many share.
    pub fn begin_download(&self, address: Holder, file: FileId) -> Result<Download> {
        let key = (address, file);
        let mut downloads = self.downloads.lock();
        let count = downloads.entry(key.clone()).or_default();
        if *count >= self.downloads_max {
            metric::RATE_LIMITED.add_to(["downloads", "local"], 1);
            let what = "too many downloads of this file to your address are under way";
            return Err(Error::RateLimited { what, retry_after: Duration::ZERO });
        }
        *count += 1;
        Ok(Download(self.downloads.clone(), key))
    }

    /// Refuses a user's reads once they hold half of their memory share, well before their connections would be
    /// evicted.
    pub fn check_room(&self, user: UserKey) -> Result<()> {
        if !self.memory.is_half_spent_by(Holder::User(user)) {
            return Ok(());
        }
        metric::RATE_LIMITED.add_to(["memory", "local"], 1);
        Err(Error::RateLimited {
            what: "too much that you asked for is still unread",
            retry_after: Duration::ZERO,
        })
    }
}

#[cfg(unix)]
fn open_files_max() -> usize {
    rlimit::Resource::NOFILE.get_soft().map_or(usize::MAX, |soft| soft.try_into().unwrap_or(usize::MAX))
}

#[cfg(not(unix))]
fn open_files_max() -> usize {
    usize::MAX
}
