//! Timestamps, which are stored as Unix milliseconds and shown as RFC 3339.

use std::{fmt, time::Duration};

use chrono::{DateTime, Datelike, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use utoipa::ToSchema;

use super::column::column_type;

/// An instant, as RFC 3339 in UTC with milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(i64);

/// The end of the year 9999: RFC 3339 can write nothing later.
const MILLIS_MAX: i64 = 253_402_300_799_999;

column_type!(Timestamp, i64, |time| time.0, |millis| Some(Timestamp::from_millis(millis)));

impl Timestamp {
    pub fn now() -> Self {
        Self(Utc::now().timestamp_millis())
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(0, MILLIS_MAX))
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    pub fn plus(self, time: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(time.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    pub fn minus(self, time: Duration) -> Self {
        Self::from_millis(self.0.saturating_sub(time.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis((self.0 - earlier.0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.0).expect("a timestamp is clamped to chrono's range");
        f.write_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?)
            .ok()
            .filter(|time| time.to_utc().year() >= 1970)
            .map(|time| Self::from_millis(time.timestamp_millis()))
            .ok_or_else(|| {
                D::Error::custom("expected an RFC 3339 time from 1970 on, like 2030-01-31T09:00:00Z")
            })
    }
}
