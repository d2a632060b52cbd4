//! Samples the CPU time and memory of local processes during a run, from Linux's `/proc`.

use std::{fs, str::FromStr};

use anyhow::{Context, Result};

/// The unit of CPU times in `/proc` (`USER_HZ`), which does not depend on the kernel's tick rate.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone)]
pub struct WatchedProcess {
    pub name: String,
    id: u32,
    /// One for each second of the window, and one for its end.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
}

impl FromStr for WatchedProcess {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let process = |(name, id): (&str, &str)| {
            Some(Self { name: name.to_owned(), id: id.parse().ok()?, samples: Vec::new() })
        };
        text.split_once('=').and_then(process).ok_or("expected a name and a process id, as in mysql=1234")
    }
}

impl WatchedProcess {
    fn read(&self) -> Result<Sample> {
        let read = || {
            let file = |name| fs::read_to_string(format!("/proc/{}/{name}", self.id)).ok();
            let (stat, status) = (file("stat")?, file("status")?);
            // The program's name comes first, in parentheses, and may contain any character.
            let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<f64>);
            let ticks = fields.next()?.ok()? + fields.next()?.ok()?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
            let kibibytes: u64 = resident.split_whitespace().next()?.parse().ok()?;
            Some(Sample { cpu_seconds: ticks / TICKS_PER_SECOND, resident_bytes: kibibytes * 1024 })
        };
        read().with_context(|| {
            format!("--process {}={}: there is no such process in /proc", self.name, self.id)
        })
    }
}

pub struct ResourceUsage {
    named: Vec<WatchedProcess>,
    /// `None` where there is no procfs.
    driver: Option<WatchedProcess>,
}

impl ResourceUsage {
    pub fn new(named: Vec<WatchedProcess>) -> Result<Self> {
        named.iter().try_for_each(|process| process.read().map(drop))?;
        let driver =
            WatchedProcess { name: "driver".to_owned(), id: std::process::id(), samples: Vec::new() };
        Ok(Self { named, driver: Some(driver).filter(|driver| driver.read().is_ok()) })
    }

    /// The resident bytes of the first process that was named.
    pub fn of_server(&self) -> Result<Option<u64>> {
        self.named.first().map(|server| Ok(server.read()?.resident_bytes)).transpose()
    }

    pub fn sample(&mut self) -> Result<()> {
        for process in self.named.iter_mut().chain(&mut self.driver) {
            let sample = process.read()?;
            process.samples.push(sample);
        }
        Ok(())
    }

    pub fn processes(&self) -> impl Iterator<Item = &WatchedProcess> {
        self.named.iter().chain(&self.driver)
    }
}
