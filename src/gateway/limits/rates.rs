//! Each user's rate limits.

use super::reads::Reads;
use crate::{
    config::{Count, Settings},
    platform::{Database, RateLimit},
};

const IDLE_FRAMES_PER_SECOND: Count = Count::new(100);

const IDLE_FRAMES_BURST: Count = Count::new(1000);

pub struct RateLimits {
    pub writes: RateLimit,
    pub reads: Reads,
    /// Limits frames that no other limit counts, such as pings and refused frames.
    pub(in crate::gateway) idle_frames: RateLimit,
}

impl RateLimits {
    pub fn new(settings: &Settings, database: Database) -> Self {
        let limits = &settings.limits;
        Self {
            writes: RateLimit::new(
                limits.rate,
                limits.writes_per_second,
                limits.writes_burst,
                "too many writes",
            )
            .named("writes"),
            reads: Reads::new(settings, database),
            // This limit is always on, because it also bounds the pongs queued for a client that does not read.
            idle_frames: RateLimit::new(true, IDLE_FRAMES_PER_SECOND, IDLE_FRAMES_BURST, "too many frames"),
        }
    }
}
