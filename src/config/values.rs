//! The types of settings, each refusing the values that would make no sense.

use std::{fmt, num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

/// A whole number from 1 to 2^31 - 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Count(NonZeroU32);

impl Count {
    pub const fn new(count: u32) -> Self {
        Self(NonZeroU32::new(count).expect("a count is at least 1"))
    }

    pub fn get(self) -> usize {
        self.0.get() as usize
    }

    pub fn signed(self) -> i64 {
        self.0.get().into()
    }

    pub fn nonzero(self) -> NonZeroU32 {
        self.0
    }
}

impl TryFrom<i64> for Count {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        match i32::try_from(count) {
            Ok(count @ 1..) => Ok(Self::new(count.unsigned_abs())),
            _ => Err(format!("expected a whole number from 1 to {}, not {count}", i32::MAX)),
        }
    }
}

/// A length of time in seconds; fractions are allowed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(f64);

impl Seconds {
    pub const fn new(seconds: u32) -> Self {
        Self(seconds as f64)
    }

    pub fn get(self) -> Duration {
        Duration::from_secs_f64(self.0)
    }
}

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if (0.01..=4e9).contains(&seconds) {
            Ok(Self(seconds))
        } else {
            Err(format!("expected seconds from 0.01 to 4000000000, not {seconds}"))
        }
    }
}

/// Text that stays out of logs and error messages.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
