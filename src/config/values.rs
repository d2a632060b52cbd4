//! The value types of settings, which reject invalid values when they are deserialised.

use std::{fmt, net::IpAddr, num::NonZeroU32, time::Duration};

use ipnet::IpNet;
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

/// One IP address, or a range of them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Network(IpNet);

impl Network {
    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network =
            text.parse().or_else(|_| text.parse::<IpAddr>().map(|address| address.to_canonical().into()));
        network.map(Self).map_err(|_| {
            format!("expected an address like 10.0.0.2 or a range like 10.0.0.0/24, not {text:?}")
        })
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.0.to_string()
    }
}

/// A list of names, which may be written as one name without brackets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct Names(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected quoted text, or a list of it")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Names {
    fn from(given: OneOrMany) -> Self {
        Self(match given {
            OneOrMany::One(name) => vec![name],
            OneOrMany::Many(names) => names,
        })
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
