//! The cache of member lists, in this process and in Redis. It only saves work, and a stale entry grants nothing.
//!
//! Each list has a `member_version`, which a writer compares with SQL under the conversation's lock. The version is a
//! time and not a count. After a loss of commits that no replica saw, a count would repeat while Redis still held
//! another list under it.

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
pub use snapshot::{BLOCKED, Snapshot, Standing};
pub use warm::CacheWarmer;
