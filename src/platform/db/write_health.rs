//! Remembers how the latest transactions ended, so that the status can tell a database that only answers reads.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::{Error, Result, StoreFailure};

/// A full disk still takes writes that reuse space, so a success does not clear its error. Only time does.
const DISK_ERROR_COUNTS_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct WriteHealth(Mutex<Outcomes>);

#[derive(Default)]
struct Outcomes {
    last_failed: bool,
    disk_error: Option<(Instant, String)>,
}

impl WriteHealth {
    pub fn note<T>(&self, outcome: &Result<T>) {
        let mut outcomes = self.0.lock();
        match outcome.as_ref().map_err(|error| (error.failure(), error)) {
            Ok(_) => outcomes.last_failed = false,
            Err((Some(StoreFailure::Unavailable), _)) => outcomes.last_failed = true,
            Err((Some(StoreFailure::Disk), error)) => {
                *outcomes = Outcomes { last_failed: true, disk_error: Some((Instant::now(), error.cause())) }
            }
            Err(_) => {}
        }
    }

    pub fn last_failed(&self) -> bool {
        self.0.lock().last_failed
    }

    pub fn check_disk(&self) -> Result<()> {
        match &self.0.lock().disk_error {
            Some((at, cause)) if at.elapsed() < DISK_ERROR_COUNTS_FOR => {
                Err(Error::store(StoreFailure::Disk, format!("its disk is full or failing: {cause}")))
            }
            _ => Ok(()),
        }
    }
}
