//! A two-level cache of member lists, in this process and in Redis. Start at [`MemberCache`]. The cache is only an
//! optimisation, and a stale entry never grants access.
//!
//! Each list has a `member_version`, which a writer compares with SQL under the conversation's lock. The version is a
//! timestamp rather than a counter: if the database lost commits and no replica noticed, a counter would repeat a
//! version while Redis still held a different list under it.

mod current;
mod local;
mod redis;
mod repair;
mod snapshot;
mod warm;

pub use current::{Involved, Locked, MemberCache};
pub use local::LocalCache;
pub use redis::RedisCache;
pub use repair::CacheRepair;
pub use snapshot::{BLOCKED, MemberStatus, Snapshot};
pub use warm::CacheWarmer;
