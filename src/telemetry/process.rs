//! The resource usage of this process, read from procfs.

use std::fs;

use serde::Serialize;

/// This process's memory and threads, and its limit on open files.
#[derive(Serialize)]
pub struct Usage {
    pub resident_bytes: u64,
    threads: u64,
    open_files_max: u64,
}

impl Usage {
    /// `None` where there is no procfs.
    pub fn read() -> Option<Self> {
        let number = |file: &str, label: &str| {
            let text = fs::read_to_string(format!("/proc/self/{file}")).ok()?;
            text.lines()
                .find_map(|line| line.strip_prefix(label))?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        };
        Some(Self {
            resident_bytes: number("status", "VmRSS:")? * 1024,
            threads: number("status", "Threads:")?,
            open_files_max: number("limits", "Max open files")?,
        })
    }
}
